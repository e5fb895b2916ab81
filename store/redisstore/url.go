package redisstore

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/batonlock/baton/internal/storeurl"
)

// FromURL returns a store that makes its own connections, on first use.
//
//	redis://[user:password@]host[:port][/db]
//	redis+sentinel://[user:password@]host,host,host/master[/db]
//	redis+cluster://[user:password@]host,host,host
//	unix://[user:password@]/path/to/socket
//
// With rediss in place of redis it uses TLS. docs/redis.md lists the parameters.
func FromURL(rawURL string, opts ...Option) (*Store, error) {
	cluster, urlOpts, dial, err := parseURL(rawURL)
	if err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	return newStore(cluster, append(urlOpts, opts...), func() (redis.UniversalClient, func() error) {
		rdb := dial()
		return rdb, rdb.Close
	})
}

type dialer func() redis.UniversalClient

func parseURL(rawURL string) (cluster bool, opts []Option, dial dialer, err error) {
	u, err := storeurl.Parse(rawURL)
	if err != nil {
		return false, nil, nil, err
	}
	if opts, err = takeOptions(u); err != nil {
		return false, nil, nil, err
	}
	secure, err := u.TakeTLS(strings.HasPrefix(u.Scheme, "rediss"))
	if err != nil {
		return false, nil, nil, err
	}
	if u.Params.Has("skip_verify") {
		return false, nil, nil, errors.New("skip_verify is not supported: name the server's CA with tls_ca, or its own certificate with tls_pin")
	}
	switch u.Scheme {
	case "redis", "rediss", "unix":
		dial, err = serverDialer(u, secure)
	case "redis+sentinel", "rediss+sentinel":
		dial, err = sentinelDialer(u, secure)
	case "redis+cluster", "rediss+cluster":
		cluster = true
		dial, err = clusterDialer(u, secure)
	default:
		err = fmt.Errorf("unknown scheme %q", u.Scheme)
	}
	return cluster, opts, dial, err
}

// takeOptions takes baton's parameters, and leaves those of go-redis.
func takeOptions(u *storeurl.URL) (opts []Option, err error) {
	if prefix, given := u.Take("prefix"); given {
		opts = append(opts, Prefix(prefix))
	}
	if layout, given := u.Take("layout"); layout == "redisson" {
		opts = append(opts, Redisson())
	} else if given {
		return nil, fmt.Errorf("layout=%q is unknown: the only one is redisson", layout)
	}
	if text, given := u.Take("replicas"); given {
		n, err := strconv.Atoi(text)
		if err != nil {
			return nil, fmt.Errorf("replicas=%q is not a number", text)
		}
		opts = append(opts, Replicas(n))
	}
	if text, given := u.Take("restart_grace"); given {
		d, err := time.ParseDuration(text)
		if err != nil {
			return nil, fmt.Errorf("restart_grace=%q is not a duration such as 15s", text)
		}
		opts = append(opts, RestartGrace(d))
	}
	if text, given := u.Take("server_checks"); text == "off" {
		opts = append(opts, SkipServerChecks())
	} else if given && text != "on" {
		return nil, fmt.Errorf("server_checks=%q is neither on nor off", text)
	}
	return opts, nil
}

// plainURL is what is left for go-redis to parse.
func plainURL(u *storeurl.URL, user *url.Userinfo, addrs []string, path string) string {
	u.Params["addr"] = append(u.Params["addr"], addrs[1:]...)
	return (&url.URL{Scheme: "redis", User: user, Host: addrs[0], Path: path, RawQuery: u.Params.Encode()}).String()
}

// A lock needs neither maintenance notifications nor a client identity, and each
// costs a round trip per connection.
func noMaintenance() *maintnotifications.Config {
	return &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
}

func serverDialer(u *storeurl.URL, secure *tls.Config) (dialer, error) {
	plain := (&url.URL{Scheme: "unix", User: u.User, Path: u.Path, RawQuery: u.Params.Encode()}).String()
	if u.Scheme != "unix" {
		addrs, err := u.Addrs(6379)
		if err != nil {
			return nil, err
		}
		if len(addrs) > 1 {
			return nil, errors.New("several hosts need redis+sentinel://, redis+cluster:// or redis+quorum://")
		}
		plain = plainURL(u, u.User, addrs, u.Path)
	} else if u.HasHosts() {
		return nil, errors.New("a socket's URL has three slashes: unix:///path")
	}
	opts, err := redis.ParseURL(plain)
	if err != nil {
		return nil, err
	}
	return func() redis.UniversalClient {
		o := *opts
		o.TLSConfig, o.DisableIdentity, o.MaintNotificationsConfig = secure, true, noMaintenance()
		return redis.NewClient(&o)
	}, nil
}

func sentinelDialer(u *storeurl.URL, secure *tls.Config) (dialer, error) {
	addrs, err := u.Addrs(26379)
	if err != nil {
		return nil, err
	}
	master, db, _ := strings.Cut(strings.TrimPrefix(u.Path, "/"), "/")
	if master == "" {
		return nil, errors.New("the URL names no master: redis+sentinel://host,host,host/MASTER")
	}
	user, _ := u.Take("sentinel_username")
	password, _ := u.Take("sentinel_password")
	opts, err := redis.ParseFailoverURL(plainURL(u, url.UserPassword(user, password), addrs, "/"+db))
	if err != nil {
		return nil, err
	}
	if opts.ReplicaOnly || opts.RouteByLatency || opts.RouteRandomly {
		return nil, errors.New("locks live on the primary: remove replica_only, route_by_latency and route_randomly")
	}
	opts.MasterName, opts.TLSConfig, opts.DisableIdentity = master, secure, true
	if u.User != nil {
		opts.Username = u.User.Username()
		opts.Password, _ = u.User.Password()
	}
	return func() redis.UniversalClient {
		o := *opts
		if password != "" || o.Password == "" {
			return redis.NewFailoverClient(&o)
		}
		// These two are set for the Sentinels' connections only, and reset below for the servers'.
		// CLIENT SETNAME would be sent before the password.
		o.OnConnect, o.ClientName = authenticateIfAsked(o.Username, o.Password), ""
		rdb := redis.NewFailoverClient(&o)
		rdb.Options().OnConnect, rdb.Options().ClientName = nil, opts.ClientName
		return rdb
	}, nil
}

// authenticateIfAsked gives the servers' password to a Sentinel that wants one. One that wants
// none would refuse a user that it does not know.
func authenticateIfAsked(user, password string) func(context.Context, *redis.Conn) error {
	return func(ctx context.Context, c *redis.Conn) error {
		if !redis.IsAuthError(c.Ping(ctx).Err()) || user != "" && c.AuthACL(ctx, user, password).Err() == nil {
			return nil
		}
		return c.Auth(ctx, password).Err()
	}
}

func clusterDialer(u *storeurl.URL, secure *tls.Config) (dialer, error) {
	addrs, err := u.Addrs(6379)
	if err != nil {
		return nil, err
	}
	if u.Path != "" && u.Path != "/" && u.Path != "/0" {
		return nil, errors.New("a Cluster has no database numbers")
	}
	opts, err := redis.ParseClusterURL(plainURL(u, u.User, addrs, ""))
	if err != nil {
		return nil, err
	}
	return func() redis.UniversalClient {
		o := *opts
		o.TLSConfig, o.DisableIdentity, o.MaintNotificationsConfig = secure, true, noMaintenance()
		return redis.NewClusterClient(&o)
	}, nil
}
