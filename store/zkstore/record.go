package zkstore

import (
	"encoding/json"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/times"
)

// A record is a node's data. Times are milliseconds, on the servers' clock.
type record struct {
	Host  string `json:"host"`
	PID   int    `json:"pid"`
	Label string `json:"label,omitempty"`
	Life  int64  `json:"life"`
	Fixed bool   `json:"fixed,omitempty"`

	// Fence and Since stand in for the czxid and ctime of a node that replaced another.
	Fence int64 `json:"fence,omitempty"`
	Since int64 `json:"since,omitempty"`
	// A persistent node expires Span after its mtime, but not before Until.
	Span  int64 `json:"span,omitempty"`
	Until int64 `json:"until,omitempty"`

	Revoked bool `json:"revoked,omitempty"`
}

func recordOf(c driver.Claim) record {
	return record{Host: c.Owner.Host, PID: c.Owner.PID, Label: c.Owner.Label, Life: times.Millis(c.Life), Fixed: c.Fixed}
}

func (r record) encode() []byte {
	data, _ := json.Marshal(r) // strings and numbers cannot fail
	return data
}

// decodeRecord takes data that someone else has written, such as Curator's
// __REVOKE__, for a revocation.
func decodeRecord(data []byte) (r record) {
	if json.Unmarshal(data, &r) != nil {
		return record{Revoked: true}
	}
	return r
}
