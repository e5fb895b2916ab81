// Package quorumstore keeps each lock on a majority of independent Redis servers,
// so that no minority of them matters. It has exclusive locks only, and promises
// no order among waiters. See docs/quorum.md.
package quorumstore

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/batonlock/baton/internal/storeurl"
	"github.com/batonlock/baton/store/redisstore"
)

// A Store is a set of servers. It holds no connections of its own.
type Store struct {
	servers []server
}

type server struct {
	addr  string
	store *redisstore.Store
}

// New returns a store on the program's own clients, one for each of three or more
// servers that do not replicate each other. Every process must name the same
// servers, in any order. The options apply to each server.
func New(clients []*redis.Client, opts ...redisstore.Option) (*Store, error) {
	servers := make([]server, len(clients))
	for i, rdb := range clients {
		s, err := redisstore.New(rdb, opts...)
		if err != nil {
			return nil, fmt.Errorf("quorumstore: client %d: %w", i+1, err)
		}
		if servers[i] = (server{rdb.Options().Addr, s}); servers[i].addr == "FailoverClient" {
			return nil, fmt.Errorf("quorumstore: client %d uses Sentinel, and a quorum takes single servers", i+1)
		}
	}
	return newStore(servers)
}

// FromURL returns a store that makes its own connections, on first use.
//
//	redis+quorum://[user:password@]host,host,host[/db]
//
// With rediss in place of redis it uses TLS. The user, the database and the
// parameters, which are those of [redisstore.FromURL], apply to each server.
func FromURL(rawURL string, opts ...redisstore.Option) (*Store, error) {
	servers, err := parseURL(rawURL, opts)
	if err != nil {
		return nil, fmt.Errorf("quorumstore: %w", err)
	}
	return newStore(servers)
}

func parseURL(rawURL string, opts []redisstore.Option) ([]server, error) {
	u, err := storeurl.Parse(rawURL)
	if err != nil {
		return nil, err
	}
	if u.Scheme != "redis+quorum" && u.Scheme != "rediss+quorum" {
		return nil, fmt.Errorf("unknown scheme %q", u.Scheme)
	}
	if u.Params.Has("layout") {
		return nil, errors.New("a quorum has no layout parameter")
	}
	addrs, err := u.Addrs(6379)
	if err != nil {
		return nil, err
	}
	servers := make([]server, len(addrs))
	for i, addr := range addrs {
		one := url.URL{Scheme: strings.TrimSuffix(u.Scheme, "+quorum"), User: u.User, Host: addr, Path: u.Path, RawQuery: u.Params.Encode()}
		s, err := redisstore.FromURL(one.String(), opts...)
		if err != nil {
			return nil, err
		}
		servers[i] = server{addr, s}
	}
	return servers, nil
}

func newStore(servers []server) (*Store, error) {
	if len(servers) < 3 {
		return nil, fmt.Errorf("quorumstore: a quorum needs three or more servers, and has %d", len(servers))
	}
	// One order makes all clients queue on the same server.
	slices.SortFunc(servers, func(a, b server) int { return strings.Compare(strings.ToLower(a.addr), strings.ToLower(b.addr)) })
	for i, s := range servers[1:] {
		if strings.EqualFold(s.addr, servers[i].addr) {
			return nil, fmt.Errorf("quorumstore: server %s is listed twice", s.addr)
		}
	}
	return &Store{servers}, nil
}
