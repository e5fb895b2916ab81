package redisstore

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/testenv"
)

func TestOneCallOfAPipelineRenewsTheVoucher(t *testing.T) {
	t.Parallel()
	cluster, ctx := testenv.StartCluster(t, 3, 0), t.Context()
	store, err := FromURL(cluster.URL(), RestartGrace(0))
	if err != nil {
		t.Fatal(err)
	}
	store.layout = edited(t, "FRESH, VOUCHED = 5, 100", "FRESH, VOUCHED = 5, 600000")
	s := store.Open(deaf{}).(*session)
	defer s.Close()
	tryAll := func() {
		s.doTogether(ctx, maxBatch, func(i int) (*op, error) {
			return s.newAcquire(&driver.Claim{Name: fmt.Sprint(i), ID: rand.Text(), Life: time.Hour}, false), nil
		}, func(_ int, _ *op, err error) {
			if err != nil {
				t.Fatal(err)
			}
		})
	}
	tryAll() // a slot's first call always asks
	admin := cluster.Nodes[0].Client()
	if err := admin.ConfigResetStat(ctx).Err(); err != nil {
		t.Fatal(err)
	}
	time.Sleep(scoutEvery)
	tryAll()
	const sections = 4
	if got := admin.InfoMap(ctx, "commandstats").Item("Commandstats", "cmdstat_info"); !strings.HasPrefix(got, fmt.Sprint("calls=", sections, ",")) {
		t.Errorf("INFO has %q, want one call for each of %d sections", got, sections)
	}
}
