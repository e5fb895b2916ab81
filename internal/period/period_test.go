package period

import (
	"testing"
	"time"
	_ "time/tzdata"
)

// runs counts the ticks that run, where each comes to every host by that host's own clock.
func runs(t *testing.T, length time.Duration, ticks []time.Time) (n int) {
	var last Period
	var start time.Time
	for _, tick := range ticks {
		p := Of(tick, length)
		covered, err := p.CoveredBy(last, start)
		if err != nil {
			t.Fatal(err)
		}
		if n == 0 || !covered {
			n, last, start = n+1, p, tick
		}
	}
	return n
}

func TestDaylightSavingNeitherDoublesNorDrops(t *testing.T) {
	for _, name := range []string{"Europe/Berlin", "America/New_York", "Asia/Kolkata", "Australia/Adelaide"} {
		zone, err := time.LoadLocation(name)
		if err != nil {
			t.Fatal(err)
		}
		var hourly, daily, weekly []time.Time
		first := time.Date(2027, 1, 4, 0, 0, 0, 0, zone)
		for tick := first; tick.Before(first.AddDate(0, 0, 364)); tick = tick.Add(time.Hour) {
			// A second host fires a little later, and the first again at the end of the hour.
			hourly = append(hourly, tick, tick.Add(time.Second), tick.Add(59*time.Minute))
			daily, weekly = append(daily, tick), append(weekly, tick)
		}
		if h, d, w := runs(t, time.Hour, hourly), runs(t, 24*time.Hour, daily), runs(t, 7*24*time.Hour, weekly); h != 364*24 || d != 364 || w != 52 {
			t.Errorf("%s: %d hourly, %d daily and %d weekly runs in 52 weeks", name, h, d, w)
		}
	}
}

func TestHostsShareADate(t *testing.T) {
	var ticks []time.Time
	for day := 1; day <= 3; day++ {
		for _, hours := range []int{9, 0, -8} {
			ticks = append(ticks, time.Date(2027, 1, day, 0, 0, 0, 0, time.FixedZone("", hours*3600)))
		}
	}
	if n := runs(t, 24*time.Hour, ticks); n != 3 {
		t.Errorf("%d runs in three days", n)
	}
}

func TestLengthCanChange(t *testing.T) {
	noon := time.Date(2027, 1, 4, 12, 0, 0, 0, time.FixedZone("", 9*3600))
	for after, want := range map[time.Duration]bool{time.Minute: true, time.Hour: false} {
		if got, err := Of(noon.Add(after), time.Hour).CoveredBy(Of(noon, 24*time.Hour), noon); got != want || err != nil {
			t.Errorf("after %v: covered is %t (%v)", after, got, err)
		}
	}
}

func TestRunFromTheFarFutureIsReported(t *testing.T) {
	now := time.Now()
	wrong := now.AddDate(1, 0, 0)
	if _, err := Of(now, time.Hour).CoveredBy(Of(wrong, time.Hour), wrong); err == nil {
		t.Error("a year of runs would be skipped in silence")
	}
}
