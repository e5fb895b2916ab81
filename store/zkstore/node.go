package zkstore

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/batonlock/baton/driver"
)

// The tree is
//
//	<root>/%clock                                    written to read the servers' clock
//	<root>/%values/<xx>/<the key's id>               a value; xx is the start of that id
//	<root>/<name>/baton-<id>-<kind>-<mode>-<marker><sequence>
//
// A claim has one main node, which is leased or timed, and beside it a minimum
// node if it has a minimum hold. They share one sequence number, which is the
// claim's place and survives every replacement of a node.
const (
	clockNode  = "%clock" // escape never gives this
	nodePrefix = "baton-"
	// parentMark is the data of a name's node, if this package created it.
	parentMark = "baton"

	// Curator sorts by what follows these.
	mutexMarker = "lock-"
	readMarker  = "__READ__"
	writeMarker = "__WRIT__"
)

// markers has those of Curator and go-zookeeper, then those of kazoo.
var markers = []string{mutexMarker, readMarker, writeMarker, "__lock__", "__rlock__"}

type kind string

const (
	foreign kind = ""
	leased  kind = "lease" // ephemeral
	timed   kind = "ttl"   // persistent, with an expiry
	minimum kind = "min"   // likewise
)

func (k kind) expires() bool { return k == timed || k == minimum }

// A node is what a child's name says, which is enough to decide who holds.
type node struct {
	name           string
	seq            int64
	id             string
	kind           kind
	mode           driver.Mode
	permits, limit int
}

// leasedNode is the claim's first node, before it has a place.
func leasedNode(c driver.Claim) node {
	return node{id: c.ID, kind: leased, mode: c.Mode, permits: c.Permits, limit: c.Limit}
}

func (s *Store) clock() string { return s.root + "/" + clockNode }

func (s *Store) dir(name string) string { return s.root + "/" + escape(name) }

func escape(name string) string {
	var b strings.Builder
	dots := name == "." || name == ".."
	for _, c := range []byte(name) {
		if !dots && ('a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.IndexByte("-_.:", c) >= 0) {
			b.WriteByte(c)
		} else {
			fmt.Fprintf(&b, "%%%02X", c)
		}
	}
	return b.String()
}

func unescape(child string) (name string, ok bool) {
	name, err := url.PathUnescape(child)
	return name, err == nil && escape(name) == child
}

// stem is a node's name up to its sequence number.
func (s *Store) stem(n node) string {
	mode, marker := n.mode.String(), mutexMarker
	if n.mode == driver.Permit {
		mode = fmt.Sprintf("%dof%d", n.permits, n.limit)
	}
	if s.readWrite {
		if marker = writeMarker; n.mode == driver.Shared {
			marker = readMarker
		}
	}
	return nodePrefix + n.id + "-" + string(n.kind) + "-" + mode + "-" + marker
}

// variant returns a node in n's place.
func (s *Store) variant(n node, k kind, mode driver.Mode) node {
	n.kind, n.mode = k, mode
	n.name = fmt.Sprintf("%s%010d", s.stem(n), n.seq)
	return n
}

// parseNode reports false for a child that is no library's claim. One that it
// cannot read in full is foreign.
func parseNode(name string) (node, bool) {
	head := strings.TrimRight(name, "0123456789")
	if strings.HasSuffix(head, "--") || strings.HasSuffix(head, "_-") {
		head = head[:len(head)-1] // the counter has overflowed
	}
	seq, err := strconv.ParseInt(name[len(head):], 10, 32)
	i := slices.IndexFunc(markers, func(m string) bool { return strings.HasSuffix(head, m) })
	if err != nil || i < 0 || len(name)-len(head) < 10 {
		return node{}, false
	}
	other := node{name: name, seq: seq}
	if markers[i] == readMarker || markers[i] == "__rlock__" {
		other.mode = driver.Shared
	}

	rest, ours := strings.CutPrefix(head, nodePrefix)
	id, rest, _ := strings.Cut(rest, "-")
	k, rest, _ := strings.Cut(rest, "-")
	mode, _, _ := strings.Cut(rest, "-")
	n := node{name: name, seq: seq, id: id, kind: kind(k)}
	if !ours || n.kind != leased && !n.kind.expires() {
		return other, true
	}
	switch mode {
	case "exclusive":
	case "shared":
		n.mode = driver.Shared
	default:
		permits, limit, _ := strings.Cut(mode, "of")
		n.mode, n.permits, n.limit = driver.Permit, count(permits), count(limit)
		if n.permits < 1 || n.limit < n.permits {
			return other, true
		}
	}
	return n, true
}

// count is zero unless text is a number.
func count(text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		return 0
	}
	return n
}

// parseQueue orders the claims among a name's children.
func parseQueue(children []string) []node {
	queue := make([]node, 0, len(children))
	for _, child := range children {
		if n, ok := parseNode(child); ok {
			queue = append(queue, n)
		}
	}
	slices.SortFunc(queue, func(a, b node) int {
		if a.seq != b.seq {
			return cmp.Compare(a.seq, b.seq)
		}
		return strings.Compare(a.name, b.name)
	})
	return queue
}

// ahead returns the part of queue that comes before n.
func ahead(queue []node, n node) []node {
	i, _ := slices.BinarySearchFunc(queue, n.seq, func(a node, seq int64) int { return cmp.Compare(a.seq, seq) })
	return queue[:i]
}

// blockers returns the nearest nodes that are enough to keep n from holding, so
// that n need watch no other. It returns none if n holds.
func blockers(queue []node, n node) []node {
	before, used, limit := ahead(queue, n), n.permits, n.limit
	for i, other := range slices.Backward(before) {
		if n.mode == driver.Exclusive || other.mode != n.mode {
			return before[i : i+1]
		}
		if i+1 < len(before) && before[i+1].seq == other.seq {
			continue // the same claim's other node
		}
		if used, limit = used+other.permits, min(limit, other.limit); used > limit {
			return before[i:]
		}
	}
	return nil
}
