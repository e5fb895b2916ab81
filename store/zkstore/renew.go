package zkstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

// checksAtOnce is how many leased nodes one transaction checks.
const checksAtOnce = 64

// A nodeRenewal is the renewal of a leased node of this session.
type nodeRenewal struct {
	*driver.Renewal
	k    *claim
	path string
}

func (s *session) Renew(ctx context.Context, batch []driver.Renewal) {
	own := slices.Clone(batch) // the call may outlive this one
	_, err := call(ctx, s, s.limits.renewals, func() (struct{}, error) {
		s.renew(own)
		return struct{}{}, nil
	})
	for i := range batch {
		if err != nil {
			batch[i].Err = err
		} else {
			batch[i].Until, batch[i].Err = own[i].Until, s.store.classify(own[i].Err)
		}
	}
}

func (s *session) renew(batch []driver.Renewal) {
	var others []*driver.Renewal
	watched, unwatched := map[*conn][]nodeRenewal{}, map[*conn][]nodeRenewal{}
	s.mu.Lock()
	for i := range batch {
		r := &batch[i]
		switch k := s.known(r.Claim); {
		case k != nil && k.ending:
			r.Err = errGone
		case k != nil && k.held && r.For <= k.spec.Life && !k.conn.ended():
			byConn, path := watched, k.path()
			if !k.conn.unchanged(path) {
				byConn, k.ownNodeWatched = unwatched, false // a reconnection may have spent the watch
			}
			byConn[k.conn] = append(byConn[k.conn], nodeRenewal{r, k, path})
		case r.For == 0 && r.Left > 0 && slices.ContainsFunc(s.conns, func(c *pooled) bool { return !c.ended() && c.watchesTimed(r.Claim.ID) }):
			r.Until = time.Now() // nothing has changed, and the holder's deadline stands
		default:
			others = append(others, r)
		}
	}
	s.mu.Unlock()

	jobs := []func(){func() { s.renewEach(others) }}
	for c, renewals := range watched {
		jobs = append(jobs, func() { s.renewWatched(c, renewals) })
	}
	for c, renewals := range unwatched {
		for chunk := range slices.Chunk(renewals, checksAtOnce) {
			jobs = append(jobs, func() { s.renewLeases(c, chunk) })
		}
	}
	runLimited(maxConns, jobs)
}

// renewWatched needs only some write to prove that the session lives, since watches
// show that the nodes are unchanged. So long holds cost the servers nothing each.
func (s *session) renewWatched(c *conn, renewals []nodeRenewal) {
	sent := time.Now()
	err := c.proveAlive()
	var changed []nodeRenewal
	for _, r := range renewals {
		switch {
		case err == nil && c.unchanged(r.path):
			r.Until, r.Err = s.extend(r.k, sent, r.For)
		case err == nil || c.ended():
			changed = append(changed, r)
		default:
			r.Err = err
		}
	}
	for chunk := range slices.Chunk(changed, checksAtOnce) {
		s.renewLeases(c, chunk)
	}
}

// checkUnchanged proves with one write that the session lives, and that none of the nodes has
// been removed or revoked. It returns when that write was sent.
func (c *conn) checkUnchanged(paths ...string) (sent time.Time, err error) {
	var ch change
	for _, path := range paths {
		ch.check(path, 0)
	}
	return c.commitWhenConnected(ch)
}

func (s *session) renewLeases(c *conn, renewals []nodeRenewal) {
	paths := make([]string, len(renewals))
	for i, r := range renewals {
		paths[i] = r.path
	}
	sent, err := c.checkUnchanged(paths...)
	var recheck []*driver.Renewal
	for _, r := range renewals {
		switch {
		case err == nil:
			r.Until, r.Err = s.extend(r.k, sent, r.For)
		case raced(err) || c.ended():
			recheck = append(recheck, r.Renewal)
		default:
			r.Err = err
		}
	}
	s.renewEach(recheck)
}

func (s *session) renewEach(batch []*driver.Renewal) {
	if len(batch) == 0 {
		return
	}
	c, now, err := s.synced(nil)
	var jobs []func()
	for _, r := range batch {
		if r.Err = err; err != nil {
			continue
		}
		jobs = append(jobs, func() {
			k, done := s.lockClaim(r.Claim)
			defer done()
			c, now := c, now
			if k != nil && k.conn != c {
				if c, now, r.Err = s.synced(k); r.Err != nil {
					return
				}
			}
			var grant driver.Grant
			grant, r.Err = retryRaces(func() (driver.Grant, error) { return s.extendNode(c, now, k, *r, 0) })
			r.Until = grant.Until
		})
	}
	runParallel(jobs)
}

// extendNode makes a holding claim last for r.For, and starts its minimum hold of minHold.
// k is nil unless the session knows the claim.
//
// A node stays leased only while this session can keep it alive. One that is
// Fixed, extended beyond its lease, or resumed from elsewhere becomes timed.
func (s *session) extendNode(c *conn, now clockReading, k *claim, r driver.Renewal, minHold time.Duration) (grant driver.Grant, err error) {
	st, err := c.find(r.Claim, now)
	if err == nil {
		err = st.usable()
	}
	if errors.Is(err, errGone) && st.main == nil {
		s.forget(k)
	}
	if err != nil {
		return grant, err
	}
	main, rec := st.main, st.main.record
	staysLeased := k != nil && main.owner == c.SessionID() && !rec.Fixed && r.For <= k.spec.Life
	if k != nil && !k.held && main.kind == leased && k.needsPersistentNode() {
		rec.Since = now.ms
	}

	var ch change
	path := main.path
	switch rec.Span = times.Millis(r.For); {
	case staysLeased:
		ch.check(main.path, main.version)
	case main.kind == leased:
		if !rec.Fixed {
			rec.Span = max(rec.Span, rec.Life) // its first holder may count on that
		}
		path = st.dir + "/" + c.replace(&ch, st.dir, main, timed, main.mode, rec).name
	case r.For > 0:
		ch.set(main.path, rec.encode(), main.version)
	}
	// A minimum hold is made once, in the transaction that first confirms the grant.
	if confirmed := main.kind == timed || st.min != nil || k != nil && k.held; minHold > 0 && !confirmed {
		rec.Span, rec.Until = times.Millis(minHold), 0
		ch.create(st.dir+"/"+s.store.variant(main.node, minimum, main.mode).name, rec, 0, s.store.acl)
	}
	sent := time.Now()
	if len(ch) > 0 {
		if _, err := c.commit(ch); err != nil {
			return grant, err
		}
	}

	grant.Fence = main.Fence
	if staysLeased {
		s.place(k, main.node)
		grant.Until, err = s.extend(k, sent, r.For)
		return grant, err
	}
	if k != nil {
		k.timed = true
	}
	s.forget(k)
	grant.Until = sent.Add(r.For)
	if main.kind == timed {
		grant.Until = times.Later(grant.Until, now.sent.Add(times.OfMillis(main.Until-now.ms)))
	}
	if rec.Fixed {
		c.watchTimed(path, r.Claim.ID)
	}
	return grant, nil
}

// Probe watches the node of each hold. Doing that here, not at the grant, spares short holds the request.
func (s *session) Probe(context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var watches []func()
	for id, k := range s.claims {
		if !k.held || k.ownNodeWatched || k.ending {
			continue
		}
		k.ownNodeWatched = true
		c, path := k.conn, k.path()
		watches = append(watches, func() {
			if stat, err := c.watch(path, id); raced(err) || err == nil && stat != nil && stat.Version != 0 {
				s.listener.Check(id)
			}
		})
	}
	if len(watches) > 0 {
		go runParallel(watches)
	}
}
