// Package peer is a client that a test drives from another process. It is also
// compiled against the first version, so it may use only that release's API.
package peer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/store"
)

// An Op is what a request asks for.
type Op string

// All but the first act on the hold that has the request's token, if they need one.
const (
	Lock      Op = "lock"
	Unlock    Op = "unlock"
	Extend    Op = "extend" // by TTL
	Downgrade Op = "downgrade"
	AwaitLoss Op = "await loss" // for as long as Wait
	Force     Op = "force"
	ForceNow  Op = "force now"
	Inspect   Op = "inspect"
	List      Op = "list"
	Work      Op = "work" // lock, write to Journal, and unlock
)

// A Request is one call. Requests run concurrently.
type Request struct {
	ID          int
	Op          Op
	Name, Token string
	Journal     string // a file
	Terms
}

// Terms are the options of a lock.
type Terms struct {
	Shared                    bool
	Permits, Limit            int
	Wait, Lease, TTL, AtLeast time.Duration
	Label                     string
}

// A Reply answers the request with its ID.
type Reply struct {
	ID      int
	Outcome Outcome
	Error   string
	Token   string
	Fence   int64
	Locks   []baton.Info
}

// An Outcome is the kind of a reply's error.
type Outcome string

// The outcomes that tests tell apart.
const (
	OK      Outcome = "ok"
	Busy    Outcome = "busy"
	Lost    Outcome = "lost"
	NotHeld Outcome = "not held"
	Failed  Outcome = "failed"
)

// An Entry is a line of a journal, written under the lock as work begins or ends.
type Entry struct {
	Begin bool
	ID    int // of the request; asking for the token would keep turns from forming
	Fence int64
	PID   int
	Terms
}

// Main opens the store whose URL is the program's argument, and answers the
// requests on standard input until they end.
func Main() {
	if err := serve(os.Args[1], os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func serve(url string, requests io.Reader, replies io.Writer) error {
	ctx := context.Background()
	opened, err := store.Open(ctx, url)
	if err != nil {
		return err
	}
	locks := baton.New(opened)
	defer locks.Close()
	p := &peer{locks: locks, holds: map[string]*baton.Hold{}}
	var writing sync.Mutex
	for in, out := json.NewDecoder(requests), json.NewEncoder(replies); ; {
		var r Request
		if err := in.Decode(&r); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		go func() {
			reply, err := p.do(ctx, r)
			reply.ID, reply.Outcome, reply.Error = r.ID, outcomeOf(err), fmt.Sprint(err)
			writing.Lock()
			defer writing.Unlock()
			_ = out.Encode(reply) // it fails only if the test has gone
		}()
	}
}

func outcomeOf(err error) Outcome {
	switch {
	case err == nil:
		return OK
	case errors.Is(err, baton.ErrBusy):
		return Busy
	case errors.Is(err, baton.ErrLost):
		return Lost
	case errors.Is(err, baton.ErrNotHeld):
		return NotHeld
	}
	return Failed
}

type peer struct {
	locks *baton.Client

	mu    sync.Mutex
	holds map[string]*baton.Hold // that it took, by token
}

func (p *peer) do(ctx context.Context, r Request) (reply Reply, err error) {
	switch r.Op {
	case Lock:
		hold, err := p.locks.Lock(ctx, r.Name, r.options()...)
		if err != nil {
			return reply, err
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.holds[hold.Token()] = hold
		return Reply{Token: hold.Token(), Fence: hold.Fence()}, nil
	case Work:
		return reply, p.locks.Do(ctx, r.Name, r.work, r.options()...)
	case Force:
		_, err = p.locks.ForceUnlock(ctx, r.Name)
	case ForceNow:
		_, err = p.locks.ForceUnlock(ctx, r.Name, baton.Now())
	case Inspect:
		info, err := p.locks.Inspect(ctx, r.Name)
		return Reply{Locks: []baton.Info{info}}, err
	case List:
		for info, err := range p.locks.List(ctx, r.Name) {
			if err != nil {
				return reply, err
			}
			reply.Locks = append(reply.Locks, info)
		}
	default:
		return p.useHold(ctx, r)
	}
	return reply, err
}

// useHold goes by the token alone if the hold is another process's.
func (p *peer) useHold(ctx context.Context, r Request) (reply Reply, err error) {
	p.mu.Lock()
	hold := p.holds[r.Token]
	p.mu.Unlock()
	if hold == nil && r.Op == Unlock {
		return reply, p.locks.Unlock(ctx, r.Name, r.Token)
	}
	if hold == nil {
		if hold, err = p.locks.Resume(ctx, r.Name, r.Token); err != nil {
			return reply, err
		}
	}
	reply.Fence = hold.Fence()
	switch r.Op {
	case Unlock:
		return reply, hold.Unlock(ctx)
	case Extend:
		return reply, hold.Extend(ctx, r.TTL)
	case Downgrade:
		return reply, hold.Downgrade(ctx)
	case AwaitLoss:
		select {
		case <-hold.Context().Done():
		case <-time.After(r.Wait):
		}
		return reply, context.Cause(hold.Context())
	}
	return reply, fmt.Errorf("unknown request %q", r.Op)
}

func (r Request) work(_ context.Context, hold *baton.Hold) error {
	journal, err := os.OpenFile(r.Journal, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	out := json.NewEncoder(journal)
	entry := Entry{Begin: true, ID: r.ID, Fence: hold.Fence(), PID: os.Getpid(), Terms: r.Terms}
	err = out.Encode(entry)
	time.Sleep(time.Millisecond)
	entry.Begin = false
	return errors.Join(err, out.Encode(entry), journal.Close())
}

func (t Terms) options() []baton.Option {
	options := []baton.Option{baton.Wait(t.Wait), baton.HoldAtLeast(t.AtLeast), baton.Label(t.Label)}
	if t.Shared {
		options = append(options, baton.Shared())
	}
	if t.Limit > 0 {
		options = append(options, baton.Permits(t.Permits, t.Limit))
	}
	if t.Lease > 0 {
		options = append(options, baton.Lease(t.Lease))
	}
	if t.TTL > 0 {
		options = append(options, baton.TTL(t.TTL))
	}
	return options
}
