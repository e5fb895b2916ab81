package redisstore

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

// A record is a claim as Redis keeps it:
//
//	baton1 ID SESSION MODE TERM MINHOLD PID "HOST" "LABEL"
//
// MODE is x, s or pN/LIMIT. TERM is l for a lease or t for a TTL, and then ms, as MINHOLD is.
// A holder's line adds its fence after a tab. Unless it is a lone exclusive
// holder with no minimum hold, whose deadline is the key's TTL, three more fields
// follow: its deadline, the end of its minimum hold, and whether it is revoked.
// The first version's scripts rely on the widths of ID and SESSION.
const sessionLen = 10

func appendRecord(b []byte, c *driver.Claim, session string) []byte {
	b = append(b, "baton1 "...)
	b = append(append(b, c.ID...), ' ')
	b = append(b, session...)
	switch c.Mode {
	case driver.Exclusive:
		b = append(b, " x "...)
	case driver.Shared:
		b = append(b, " s "...)
	case driver.Permit:
		b = fmt.Appendf(b, " p%d/%d ", c.Permits, c.Limit)
	}
	term := byte('l')
	if c.Fixed {
		term = 't'
	}
	b = append(strconv.AppendInt(append(b, term), times.Millis(c.Life), 10), ' ')
	b = append(strconv.AppendInt(b, times.Millis(c.MinHold), 10), ' ')
	b = append(strconv.AppendInt(b, int64(c.Owner.PID), 10), ' ')
	b = append(strconv.AppendQuote(b, c.Owner.Host), ' ')
	return strconv.AppendQuote(b, c.Owner.Label)
}

// appendNumber adds a field to a record, such as its fence.
func appendNumber(record []byte, n int64) []byte {
	return strconv.AppendInt(append(record, '\t'), n, 10)
}

// parseRecord returns the claim and its session.
func parseRecord(name, text string) (c driver.Claim, session string, ok bool) {
	f := strings.SplitN(text, " ", 8)
	if len(f) != 8 || f[0] != "baton1" || f[4] == "" {
		return c, "", false
	}
	var p numbers
	c = driver.Claim{Name: name, ID: f[1], Fixed: f[4][0] == 't', Life: p.millis(f[4][1:]), MinHold: p.millis(f[5])}
	c.Owner.PID = int(p.int(f[6]))
	switch f[3] {
	case "x":
	case "s":
		c.Mode = driver.Shared
	default:
		permits, limit, _ := strings.Cut(strings.TrimPrefix(f[3], "p"), "/")
		c.Mode, c.Permits, c.Limit = driver.Permit, int(p.int(permits)), int(p.int(limit))
	}
	host, err := strconv.QuotedPrefix(f[7])
	if err != nil {
		return c, "", false
	}
	c.Owner.Host, _ = strconv.Unquote(host)
	c.Owner.Label, err = strconv.Unquote(strings.TrimPrefix(f[7][len(host):], " "))
	return c, f[2], err == nil && !p.failed
}

// parseHolders reads the holders' lines in a script's reply, which have all five fields.
// Times are the server's, in milliseconds.
func parseHolders(name, lines string, now int64) (holders []driver.Entry) {
	for line := range strings.SplitSeq(lines, "\n") {
		f := strings.Split(line, "\t")
		c, _, ok := parseRecord(name, f[0])
		if !ok || len(f) != 5 {
			continue
		}
		var p numbers
		e := driver.Entry{Claim: c, Left: times.OfMillis(max(p.int(f[2])-now, 0)), Revoked: f[4] == "1"}
		e.Fence, e.MinHold = p.int(f[1]), times.OfMillis(max(p.int(f[3])-now, 0))
		if e.Age = age(e.Fence, now); !p.failed {
			holders = append(holders, e)
		}
	}
	return holders
}

// age reads a fence or a ticket as the time in microseconds when it was drawn.
func age(drawn, now int64) time.Duration { return times.OfMillis(max(now-drawn/1000, 0)) }

func foreignHolder(name string, ttl int64) []driver.Entry {
	return []driver.Entry{{Claim: driver.Claim{Name: name}, Left: times.OfMillis(ttl), Foreign: true}}
}

// numbers parses fields, and remembers whether any was bad.
type numbers struct{ failed bool }

func (p *numbers) int(s string) int64 {
	n, err := strconv.ParseUint(s, 10, 63)
	p.failed = p.failed || err != nil
	return int64(n)
}

func (p *numbers) millis(s string) time.Duration { return times.OfMillis(p.int(s)) }
