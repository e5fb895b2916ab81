package filestore

import (
	"context"
	"strings"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/varint"
)

func valueFile(k driver.Key) string {
	return strings.TrimSuffix(queueFile(k.Name), queueSuffix) + "." + k.Kind + valueSuffix
}

// Value implements queue.ValueBackend.
func (b *backend) Value(ctx context.Context, k driver.Key) (driver.Value, error) {
	b.sweeper.startIfDue(b.store)
	v, err := b.store.readValue(ctx, valueFile(k), patience)
	return v, classify(err)
}

// decodeValue returns the zero Value for one that has expired. That goes by the wall clock,
// since a value outlives the boot.
func (s *Store) decodeValue(stored []byte) (driver.Value, error) {
	in := varint.Reader{Rest: stored}
	if expiry := in.Time(); in.Err != nil || !expiry.After(s.wall()) {
		return driver.Value{}, nil
	}
	return driver.DecodeValue(in.Rest)
}

// readValue takes the file's lock only if it seems to have no value, and then removes it if so.
func (s *Store) readValue(ctx context.Context, file string, patience time.Duration) (driver.Value, error) {
	stored, err := s.dir.peek(file)
	if err != nil {
		return driver.Value{}, unlessMissing(err)
	}
	if v, err := s.decodeValue(stored); err != nil || v.Version != (driver.Version{}) {
		return v, err
	}
	return s.withValue(ctx, file, patience, func(f *lockedFile, v driver.Value) error {
		if v.Version == (driver.Version{}) {
			return f.remove(false)
		}
		return nil
	})
}

// writeValue needs the lock of the name's queue.
func (s *Store) writeValue(ctx context.Context, w *driver.Write) error {
	_, err := s.withValue(ctx, valueFile(w.Key()), patience, func(f *lockedFile, stored driver.Value) error {
		if !w.Value.Version.Follows(stored.Version) {
			return nil
		}
		var out varint.Writer
		out.Time(s.wall().Add(w.Life))
		return f.write(append(out, w.Value.Encode()...), true)
	})
	return err
}

func (s *Store) withValue(ctx context.Context, file string, patience time.Duration, use func(*lockedFile, driver.Value) error) (v driver.Value, err error) {
	f, err := s.dir.lock(ctx, file, patience)
	if err != nil {
		return v, err
	}
	defer f.unlock()
	if err = f.read(nil); err == nil {
		v, err = s.decodeValue(f.value)
	}
	if err == nil {
		err = use(f, v)
	}
	return v, err
}
