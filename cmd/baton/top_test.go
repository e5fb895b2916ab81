//go:build unix

package main

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/batonlock/baton"
)

func TestTopShowsTheWorstFirstAndLsSorts(t *testing.T) {
	s := newSite(t)
	s.run("--hold-at-least", "1m", "e", "true").exits(0)
	for _, name := range []string{"c", "a", "d", "b"} {
		s.baton("acquire", "--ttl", "1m", name).exits(0)
	}
	for i := range 2 {
		s.run("d", "true")
		s.eventually("the waiter is in the queue", func() bool { return len(s.status("d").Waiters) > i })
	}
	s.baton("ls").exits(0).shows(`^NAME.*\na .*\nb .*\nc .*\nd +held.*\nd +waiting:1.*\nd +waiting:2.*\ne +released.*\n$`)
	s.baton("top").exits(0).shows(`^NAME.*\nd +2 +\S+s +held .* 1 +-\nc +0 +- .*\na .*\nb .*\ne .*released .* 0 +-\n$`)
}

func TestTopIsLiveAndFitsItsWindow(t *testing.T) {
	s := newSite(t)
	locks, stuck := s.client(), "/var/lock/"+strings.Repeat("deep/", 20)+"nightly.lock"
	for i := range 30 {
		if _, err := locks.Lock(s.Context(), fmt.Sprint("stock:", i), baton.Lease(time.Hour)); err != nil {
			t.Fatal(err)
		}
	}
	c := s.console("baton", "top").shows("21 of 30 locks")

	s.baton("acquire", "--ttl", "1m", stuck).exits(0)
	s.run(stuck, "true")
	if err := pty.Setsize(c.keyboard, &pty.Winsize{Rows: 6, Cols: 80}); err != nil {
		t.Fatal(err)
	}
	// Each row is too long for the window, so its 80 columns end in dots.
	frame := regexp.MustCompile(`NAME .{72}\.{3}\r\n/var/lock/\S{4}\.{3}\S{2}nightly\.lock  1 .{42}\.{3}\r\n(stock:.{71}\.{3}\r\n){2}3 of 31 locks, at `)
	s.eventually("the stuck lock comes first", func() bool { return frame.MatchString(c.stdout.String()) })
	c.types(ctrlC).exits(-1)
}
