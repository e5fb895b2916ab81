package store_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/testenv"
	"github.com/batonlock/baton/store"
)

func TestOpenedStoresLock(t *testing.T) {
	for _, url := range []string{"mem://", "file://" + t.TempDir() + "/locks", testenv.StartRedis(t).URL() + "?restart_grace=0"} {
		s, err := store.Open(t.Context(), url)
		if err != nil {
			t.Fatalf("%s: %v", url, err)
		}
		for _, want := range []error{nil, baton.ErrBusy} {
			c := baton.New(s)
			t.Cleanup(func() { _ = c.Close() })
			if _, err := c.TryLock(t.Context(), "a"); !errors.Is(err, want) {
				t.Errorf("%s: got %v, want %v", url, err, want)
			}
		}
	}
}

func TestBadURLsNameTheCauseAndHideThePassword(t *testing.T) {
	for url, cause := range map[string]string{
		"":                             "no scheme",
		"user:s3cret@host":             "no scheme",
		"ftp://:s3cret@host":           "unknown scheme ftp://",
		"mem://:s3cret@host":           "takes no host",
		"file://:s3cret@host/dir":      "three slashes",
		"file:///dir?a=b":              "no parameter",
		"redis://:s3cret@h?colour=red": "colour",
		"zk://u:s3cret@h/a?layout=x":   "unknown layout",
		"zks://u:s3cret@h/a//b":        "the root must be",
	} {
		s, err := store.Open(t.Context(), url)
		if s != nil || err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: got %v, %v; want an error about %q", url, s, err, cause)
		}
	}
}
