// Package checkup makes the findings that the stores and baton doctor share.
package checkup

import (
	"fmt"
	"strings"
	"time"

	"github.com/batonlock/baton/driver"
)

// Fine returns an OK finding.
func Fine(check, detail string) driver.Finding {
	return driver.Finding{Level: driver.OK, Check: check, Detail: detail}
}

// Warning returns a Warn finding.
func Warning(check, detail, remedy string) driver.Finding {
	return driver.Finding{Level: driver.Warn, Check: check, Detail: detail, Remedy: remedy}
}

// Clock judges a reading of a server's clock, which has just come and was asked
// for at sent.
func Clock(reading, sent time.Time) driver.Finding {
	offset := reading.Sub(sent.Add(time.Since(sent) / 2)).Abs().Round(time.Millisecond)
	detail := fmt.Sprintf("%v from this host's", offset)
	if offset > time.Second {
		return Warning("clock", detail+", and a step to correct it can end holds early", "keep both in time with NTP, by slewing")
	}
	return Fine("clock", detail)
}

// A Diagnosis is an error that knows its remedy, which baton doctor shows apart.
type Diagnosis struct {
	Cause, Remedy string
	Err           error // what Cause was read from, if anything
}

func (d *Diagnosis) Error() string { return strings.TrimSuffix(d.Cause+": "+d.Remedy, ": ") }
func (d *Diagnosis) Unwrap() error { return d.Err }
