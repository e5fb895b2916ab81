// Package store opens a store by its URL. It links every store; a program that
// uses one kind can import that store's package instead.
package store

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/store/filestore"
	"github.com/batonlock/baton/store/memstore"
	"github.com/batonlock/baton/store/pgstore"
	"github.com/batonlock/baton/store/quorumstore"
	"github.com/batonlock/baton/store/redisstore"
	"github.com/batonlock/baton/store/zkstore"
)

const examples = "want local, file:///dir, mem://, zk://host/root, postgres://host/db or a Redis URL such as redis://host:6379"

// Open returns the store that the URL names:
//
//	local                        this host and this user
//	file:///dir                  a directory of this host
//	mem://                       new and empty, in this process
//	redis://host                 see [redisstore.FromURL], also for TLS,
//	                             Sentinel, Cluster and Unix sockets
//	redis+quorum://h1,h2,h3      see [quorumstore.FromURL]
//	zk://h1,h2,h3/root           see [zkstore.FromURL], also for TLS
//	postgres://user@host/db      see [pgstore.FromURL]
//
// It reaches no server; a client connects on first use. An unknown parameter is
// an error, if only then, and no error shows a password.
func Open(ctx context.Context, rawURL string) (driver.Store, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if rawURL == "local" {
		return opened(filestore.Local())
	}
	switch scheme := strings.ToLower(schemePattern.FindString(rawURL)); scheme {
	case "mem://":
		if len(rawURL) > len(scheme) {
			return nil, errors.New("store: mem:// takes no host, path or parameter")
		}
		return memstore.New(), nil
	case "file://":
		u, err := url.Parse(rawURL)
		if err != nil || u.User != nil || u.Host != "" || u.Path == "" || u.RawQuery != "" || u.Fragment != "" {
			return nil, errors.New("store: want file:///dir, with three slashes, no parameter, and % ? # percent-encoded")
		}
		return opened(filestore.New(u.Path))
	case "redis://", "rediss://", "unix://", "redis+sentinel://", "rediss+sentinel://", "redis+cluster://", "rediss+cluster://":
		return opened(redisstore.FromURL(rawURL))
	case "redis+quorum://", "rediss+quorum://":
		return opened(quorumstore.FromURL(rawURL))
	case "zk://", "zks://":
		return opened(zkstore.FromURL(rawURL))
	case "postgres://", "postgresql://":
		return opened(pgstore.FromURL(rawURL))
	case "":
		return nil, errors.New("store: the URL has no scheme: " + examples)
	default:
		return nil, fmt.Errorf("store: unknown scheme %s: %s", scheme, examples)
	}
}

var schemePattern = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]*://`)

// opened keeps a nil pointer out of the interface.
func opened[S driver.Store](s S, err error) (driver.Store, error) {
	if err != nil {
		return nil, err
	}
	return s, nil
}
