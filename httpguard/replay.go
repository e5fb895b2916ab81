package httpguard

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/resend"
)

// The first response is the value of the key's lock. It is stored before it is sent, and before
// the lock is released, so a retry always meets the one or the other.

const defaultReplay = 24 * time.Hour

// tryAgain are the statuses below 500 that ask the client to send the same request again.
var tryAgain = []int{
	http.StatusUnauthorized, http.StatusForbidden, http.StatusRequestTimeout, http.StatusConflict, http.StatusTooEarly, http.StatusTooManyRequests,
}

// isFinal reports whether a response with that status, or zero for none, settles its request.
func isFinal(status int) bool {
	return status != 0 && status < http.StatusInternalServerError && !slices.Contains(tryAgain, status)
}

func (g *guard) serveOrReplay(w http.ResponseWriter, r *http.Request, key string) {
	ctx, name := r.Context(), lockName("http:", key)
	stored, err := g.locks.Value(ctx, name)
	if errors.Is(err, baton.ErrUnsupported) { // the retry cannot be answered, but must not run
		refusing := *g
		refusing.window = cmp.Or(g.window, defaultReplay)
		refusing.serveOrRefuse(w, r, key)
		return
	}
	if g.answer(w, r, stored, err) {
		return
	}

	hold, err := g.locks.TryLock(ctx, name)
	if errors.Is(err, baton.ErrBusy) { // perhaps with another retry, which is only looking
		if stored, _ := g.locks.Value(ctx, name); g.answer(w, r, stored, nil) {
			return
		}
	}
	if err != nil {
		g.refuseUnlocked(w, r, key, err)
		return
	}
	handedOn := false
	defer func() {
		if !handedOn {
			g.unlock(ctx, hold)
		}
	}()
	// The first request may have ended since the look above. A window has no response, but
	// is all that a server of the first version leaves.
	var processed bool
	windowErr := make(chan error, 1)
	go func() {
		var err error
		processed, err = g.processed(ctx, key)
		windowErr <- err
	}()
	stored, err = g.locks.Value(ctx, name)
	if err = cmp.Or(<-windowErr, err); g.answer(w, r, stored, err) {
		return
	} else if processed {
		refuseProcessed(w)
		return
	}

	body, buffer := hashBody(r), newBuffer(w)
	response := &recorder{ResponseWriter: buffer}
	complete := false
	defer func() { // also after a panic, which may follow a success
		if handedOn = isFinal(response.status); handedOn {
			first := buffer.response(response.status, complete)
			first.fingerprint = body.finish()
			g.storeAndUnlock(context.WithoutCancel(ctx), key, hold, first)
		}
		_ = buffer.send() // it fails only if the client has gone
	}()
	g.serve(response, r, hold)
	// A handler whose context has ended may have cut its stream short, or given up without writing anything.
	deadline, limited := ctx.Deadline()
	interrupted := limited && !time.Now().Before(deadline) || hold.Context().Err() != nil || buffer.sent && ctx.Err() != nil
	complete = !interrupted || buffer.status != 0 && !buffer.sent
}

// answer reports whether a look at the store has settled the request.
func (g *guard) answer(w http.ResponseWriter, r *http.Request, stored []byte, err error) bool {
	if err == nil && stored == nil {
		return false
	}
	var first *firstResponse
	if err == nil {
		first, err = decodeResponse(stored)
	}
	switch {
	case err != nil:
		g.refuseUnavailable(w, r, err)
	case !first.fingerprint.matches(hashBody(r).finish()):
		problem(w, http.StatusUnprocessableEntity, "key-reused", "The key was used for a request with another body or query.")
	case !first.whole:
		problem(w, http.StatusUnprocessableEntity, "response-not-kept", "The same request has been processed, but its response could not be kept.")
	default:
		first.replay(w)
	}
	return true
}

// storeAndUnlock returns once the response is stored, or the store has had its time. The
// rest goes on in the background, while hold keeps retries out.
func (g *guard) storeAndUnlock(ctx context.Context, key string, hold *baton.Hold, first *firstResponse) {
	stored := make(chan struct{})
	go func() {
		hold, err := g.store(ctx, hold, first.encode())
		close(stored)
		if err != nil {
			g.warnOfDuplicate(ctx, err)
		}
		switch {
		case hold == nil || errors.Is(err, baton.ErrClosed): // the rest of its lease is all that keeps a retry out
		case g.window > 0 && first.status < http.StatusBadRequest:
			g.openWindowAndUnlock(ctx, key, hold)
		default:
			g.unlock(ctx, hold)
		}
	}()
	select {
	case <-stored:
	case <-time.After(maxResponseDelay):
	}
}

// store sits out an outage, and takes the lock again if that has cost it. It returns the hold
// that it has in the end, if any.
func (g *guard) store(ctx context.Context, hold *baton.Hold, response []byte) (*baton.Hold, error) {
	life := max(cmp.Or(g.window, defaultReplay), 10*time.Millisecond)
	ctx, cancel := context.WithTimeout(ctx, minRetryFor)
	defer cancel()
	for name := hold.Name(); ; {
		err := hold.SetValue(ctx, response, life)
		if errors.Is(err, baton.ErrLost) {
			_ = hold.Unlock(ctx)
			for hold, err = g.locks.Lock(ctx, name); resend.IsOutage(err) && resend.Sleep(ctx, resend.OutagePoll); {
				hold, err = g.locks.Lock(ctx, name)
			}
			if err != nil {
				return nil, err
			}
			if other, err := g.locks.Value(ctx, name); err == nil && other != nil {
				return hold, nil // the lost write, or a retry that got in first
			}
		} else if !resend.IsOutage(err) || !resend.Sleep(ctx, resend.OutagePoll) {
			return hold, err
		}
	}
}
