package filestore

import (
	"context"
	"time"
)

// reserveAhead is how many fences one synced write reserves: an hour's worth.
const reserveAhead = int64(time.Hour / time.Microsecond)

// A reservation is the value of the fence file. Within its boot a fence is base
// plus the uptime in microseconds, so fences rise with no counter to share and
// nothing to keep for each name. None exceeds the ceiling, above which the next
// boot starts, whatever its wall clock says.
type reservation struct {
	boot          string
	base, ceiling int64
}

// fences gives out the fences and tickets of one update.
type fences struct {
	store    *Store
	patience time.Duration
	known    reservation
	err      error // if set, the update must not be saved
}

func (f *fences) next(ctx context.Context) int64 {
	tick := f.store.tick()
	if f.err == nil && !f.covers(tick) {
		f.err = f.reserve(ctx, tick)
	}
	return f.known.base + tick
}

func (f *fences) covers(tick int64) bool {
	return f.known.boot == f.store.boot && f.known.base+tick <= f.known.ceiling
}

// tick returns the uptime in microseconds, once no later call can read the same.
func (s *Store) tick() int64 {
	tick := s.uptime().Microseconds()
	for s.uptime().Microseconds() == tick {
		continue
	}
	return tick
}

// reserve takes the lock of the fence file only to change it, so that names do
// not wait for each other.
func (f *fences) reserve(ctx context.Context, tick int64) (err error) {
	s := f.store
	if value, err := s.dir.peek(fenceFile); err == nil {
		if known, err := decodeReservation(value); err == nil {
			if f.known = known; f.covers(tick) {
				return nil
			}
		}
	}

	file, err := s.dir.lock(ctx, fenceFile, f.patience)
	if err != nil {
		return err
	}
	defer file.unlock()
	if err := file.read(nil); err != nil {
		return err
	}
	if file.value != nil {
		if f.known, err = decodeReservation(file.value); err != nil {
			return unsafeFile(file.file.Name(), err)
		}
		if f.covers(tick) {
			return nil
		}
	}
	if f.known.boot != s.boot {
		// Another process may have read an earlier tick than this one, so even
		// the start of the boot must map above the old ceiling.
		f.known.boot, f.known.base = s.boot, max(s.wall().UnixMicro()-tick, f.known.ceiling+1)
	}
	f.known.ceiling = f.known.base + tick + reserveAhead
	return file.write(f.known.encode(), true)
}
