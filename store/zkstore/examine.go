package zkstore

import (
	"context"
	"fmt"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/checkup"
)

var _ driver.Examiner = (*session)(nil)

func (s *session) Examine(ctx context.Context) []driver.Finding {
	findings, err := call(ctx, s, s.limits.arrivals, func() ([]driver.Finding, error) {
		c, err := s.connFor(driver.DefaultLease)
		if err != nil {
			return nil, err
		}
		now, err := c.sync()
		if err != nil {
			return nil, err
		}
		return []driver.Finding{examineTimeout(c.sessionTimeout()), checkup.Clock(time.UnixMilli(now.ms), now.sent)}, nil
	})
	if err != nil {
		return []driver.Finding{checkup.Warning("settings", "cannot be read: "+err.Error(), "check that the ensemble has a leader")}
	}
	return findings
}

func examineTimeout(negotiated time.Duration) driver.Finding {
	const check = "session timeout"
	if negotiated != driver.DefaultLease {
		return checkup.Warning(check, fmt.Sprintf("%v was negotiated, and is the lease in place of %v", negotiated, driver.DefaultLease),
			fmt.Sprintf("let minSessionTimeout and maxSessionTimeout allow %d ms", driver.DefaultLease.Milliseconds()))
	}
	return checkup.Fine(check, fmt.Sprintf("%v was negotiated", negotiated))
}
