package zkstore

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/testenv"
)

func clientFor(t *testing.T, rawURL string) *baton.Client {
	t.Helper()
	s, err := FromURL(rawURL)
	ok(t, err)
	return clientOf(t, s)
}

func TestAccess(t *testing.T) {
	t.Parallel()
	z := testenv.StartTLSZooKeeper(t)

	t.Run("DigestKeepsNodesPrivate", func(t *testing.T) {
		link := testenv.StartProxy(t, z.Addr)
		c := clientFor(t, "zk://app:s3cret@"+link.Addr+"/private/locks")
		h := take(t, c, "job", baton.HoldAtLeast(time.Minute))

		owner := operator(t, z.Addr)
		ok(t, owner.AddAuth("digest", []byte("app:s3cret")))
		paths := []string{"/private", "/private/locks", "/private/locks/%clock", "/private/locks/job"}
		for _, child := range children(t, owner, "/private/locks/job") {
			paths = append(paths, "/private/locks/job/"+child)
		}
		for _, path := range paths {
			acl, _, err := owner.GetACL(path)
			if err != nil || !slices.Equal(acl, zk.DigestACL(zk.PermAll, "app", "s3cret")) {
				t.Errorf("%s has the ACL %v, with error %v", path, acl, err)
			}
		}
		for _, user := range []string{"", "app:s3cret2@"} {
			_, err := clientFor(t, "zk://"+user+z.Addr+"/private/locks").TryLock(t.Context(), "other")
			is(t, err, zk.ErrNoAuth)
			if errors.Is(err, baton.ErrUnavailable) || strings.Contains(err.Error(), "s3cret") {
				t.Errorf("as %q: %v", user, err)
			}
		}
		link.Reset()
		ok(t, h.Extend(t.Context(), time.Second))
		ok(t, h.Unlock(t.Context()))
	})

	t.Run("TLS", func(t *testing.T) {
		base := "zks://" + z.TLSAddr + "/secure?" + url.Values{"tls_cert": {z.CertFile}, "tls_key": {z.KeyFile}}.Encode()
		take(t, clientFor(t, base+"&tls_ca="+url.QueryEscape(z.CertFile)), "job")
		_, err := clientFor(t, z.URL("/secure")).TryLock(t.Context(), "job")
		is(t, err, baton.ErrBusy)

		_, err = clientFor(t, base).TryLock(t.Context(), "other")
		if !errors.Is(err, baton.ErrUnavailable) || !strings.Contains(err.Error(), "tls_ca=FILE") {
			t.Errorf("with an unknown authority: %v", err)
		}
	})

	t.Run("NodesAreAsDocumented", func(t *testing.T) { nodesAreAsDocumented(t, z) })
	t.Run("OtherLibrariesAreRespected", func(t *testing.T) { otherLibrariesAreRespected(t, z) })
}

func TestAbsentServerIsUnavailable(t *testing.T) {
	t.Parallel()
	_, err := clientFor(t, fmt.Sprint("zk://127.0.0.1:", testenv.ReservePort(t))).Lock(t.Context(), "job")
	if !errors.Is(err, baton.ErrUnavailable) || !strings.Contains(err.Error(), "refused") {
		t.Fatalf("got %v, want the refused connection", err)
	}
}

func TestURLs(t *testing.T) {
	for rawURL, want := range map[string]string{
		"zk://h":                          "ZooKeeper h:2181/baton",
		"zk://u:s3cret@a:1,[::1]/x/y/":    "ZooKeeper a:1,[::1]:2181/x/y",
		"zks://h/x?layout=rw":             "ZooKeeper h:2181/x",
		"zk:///x":                         "no host",
		"redis://h":                       "want a zk://",
		"zk://u:s3cret@h/zookeeper/x":     "the root must be",
		"zk://u:s3cret@h/a/../b":          "the root must be",
		"zk://u:s3cret@h/%00":             "the root must be",
		"zk://:s3cret@h":                  "needs a user",
		"zk://u:s3cret@h?layout=":         "unknown layout",
		"zk://u:s3cret@h?colour=red":      "colour",
		"zk://u:s3cret@h?tls_ca=/any.pem": "need TLS",
	} {
		s, err := FromURL(rawURL)
		got := fmt.Sprint(err)
		if err == nil {
			got = s.String()
		}
		if !strings.Contains(got, want) || strings.Contains(got, "s3cret") {
			t.Errorf("%s: got %q, want %q", rawURL, got, want)
		}
	}
}
