package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/batonlock/baton/driver"
)

var (
	errOverlap = errors.New("conflicting holds overlap")
	errLimit   = errors.New("permit limit exceeded")
	errFence   = errors.New("fence did not rise")
	errUnknown = errors.New("the checker reached no verdict")
)

const (
	checkTimeout = time.Minute
	// partEvents is the size from which a name's history is cut at the next quiet
	// point. Porcupine's memory grows with the square of a part.
	partEvents = 200
)

// A class is the holds that conflict with the same others: those of one mode and
// number of permits.
type class struct {
	mode    driver.Mode
	permits int
}

var classes = [...]class{{driver.Exclusive, 0}, {driver.Shared, 0}, {driver.Permit, 1}, {driver.Permit, 2}, {driver.Permit, permitLimit}}

func (c class) conflicts(o class) bool {
	return c.mode != o.mode || c.mode == driver.Exclusive || c.permits+o.permits > permitLimit
}

// A lock is the model of one name: for each class, its live holds and highest fence.
type lock struct {
	Live   [len(classes)]int
	Fences [len(classes)]int64
}

// An event is the start or the end of a hold.
type event struct {
	hold
	ends bool
}

func (e event) at() time.Duration {
	if e.ends {
		return e.end()
	}
	return e.From
}

func (e event) String() string {
	if e.ends {
		return "end " + e.hold.String()
	}
	return "start " + e.hold.String()
}

// step returns the lock after e, and the promise that e breaks, if any.
func (l lock) step(e event) (lock, error) {
	own := class{e.Mode, e.Permits}
	index := slices.Index(classes[:], own)
	if e.ends {
		l.Live[index]--
		return l, nil
	}
	var overlap, fallen bool
	permits := own.permits
	for i, other := range classes {
		permits += l.Live[i] * other.permits
		overlap = overlap || l.Live[i] > 0 && (own.mode != other.mode || own.mode == driver.Exclusive)
		fallen = fallen || own.conflicts(other) && e.Fence <= l.Fences[i]
	}
	l.Live[index]++
	l.Fences[index] = max(l.Fences[index], e.Fence)
	switch {
	case overlap:
		return l, errOverlap
	case permits > permitLimit:
		return l, errLimit
	case fallen:
		return l, errFence
	}
	return l, nil
}

// A part is a stretch of one name's history that starts and ends with no holder.
type part struct {
	start  lock // it carries the fences of the parts before
	events []event
}

func partition(holds []hold) []part {
	byName := map[string][]event{}
	for _, h := range holds {
		byName[h.Name] = append(byName[h.Name], event{h, false}, event{h, true})
	}
	var parts []part
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		events := byName[name]
		slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at(), b.at()) })
		var start, l lock
		first := 0
		for i, e := range events {
			l, _ = l.step(e) // the verdict is Porcupine's
			if quiet := l.Live == (lock{}).Live; quiet && i-first >= partEvents || i == len(events)-1 {
				parts = append(parts, part{start, events[first : i+1]})
				start, first = l, i+1
			}
		}
	}
	return parts
}

func (p part) model() porcupine.Model {
	return porcupine.Model{
		Init: func() any { return p.start },
		Step: func(state, input, _ any) (bool, any) {
			next, err := state.(lock).step(input.(event))
			return err == nil && slices.Min(next.Live[:]) >= 0, next
		},
		DescribeOperation: func(input, _ any) string { return input.(event).String() },
		DescribeState:     func(state any) string { return fmt.Sprintf("%+v", state) },
	}
}

func (p part) operations() []porcupine.Operation {
	ops := make([]porcupine.Operation, len(p.events))
	for i, e := range p.events {
		ops[i] = porcupine.Operation{ClientId: e.Client*workerCount + e.Worker, Input: e, Call: int64(e.at()), Return: int64(e.at())}
	}
	return ops
}

// explain names the first broken promise of a part that Porcupine rejected.
func (p part) explain() error {
	l := p.start
	var live []hold
	for _, e := range p.events {
		var err error
		before := l
		if l, err = l.step(e); err != nil {
			return fmt.Errorf("%w on %q: [%v] met the holders %v and the fences %v", err, e.Name, e.hold, live, before.Fences)
		}
		if live = slices.DeleteFunc(live, func(h hold) bool { return h == e.hold }); !e.ends {
			live = append(live, e.hold)
		}
	}
	return errUnknown
}

// check returns nil if the holds keep the promises. If not, it writes Porcupine's
// view of the first part that fails to the file named view.
func check(holds []hold, view string) error {
	for _, p := range partition(holds) {
		verdict, info := porcupine.CheckOperationsVerbose(p.model(), p.operations(), checkTimeout)
		if verdict == porcupine.Ok {
			continue
		}
		failure := errUnknown
		if verdict == porcupine.Illegal {
			failure = p.explain()
		}
		if err := porcupine.VisualizePath(p.model(), info, view); err != nil {
			return errors.Join(failure, err)
		}
		return fmt.Errorf("%w; see %s", failure, view)
	}
	return nil
}
