package quorumstore

import (
	"context"
	"slices"
	"sync"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/checkup"
)

var _ driver.Examiner = (*session)(nil)

func (s *session) Examine(ctx context.Context) []driver.Finding {
	findings := make([][]driver.Finding, len(s.members))
	var examining sync.WaitGroup
	for i, m := range s.members {
		examining.Go(func() {
			if _, err := m.Inspect(ctx, "baton"); err != nil {
				findings[i] = []driver.Finding{checkup.Warning("reach", err.Error(), "bring this server back before another fails")}
			} else {
				findings[i] = m.Voter.(driver.Examiner).Examine(ctx)
			}
			for j := range findings[i] {
				findings[i][j].Detail = m.addr + ": " + findings[i][j].Detail
			}
		})
	}
	examining.Wait()
	return slices.Concat(findings...)
}
