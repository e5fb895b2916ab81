// Package storeurl parses the URLs of stores that have servers. These may list
// several hosts, which net/url does not allow, and may have a password, which no
// error here repeats.
package storeurl

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// A URL is scheme://[user:password@]host[,host...][/path][?params].
type URL struct {
	Scheme string
	User   *url.Userinfo
	Path   string
	// Params has the parameters that have not been taken.
	Params url.Values
	hosts  []string
}

// Parse splits a URL.
func Parse(raw string) (*URL, error) {
	scheme, rest, ok := strings.Cut(raw, "://")
	if !ok {
		return nil, errors.New(`the URL has no "://"`)
	}
	end := strings.IndexAny(rest+"/", "/?#")
	authority, tail := rest[:end], rest[end:]
	if strings.ContainsAny(tail, "@#") {
		// Part of a password may have ended up there.
		return nil, errors.New(`the URL has a misplaced "@" or "#": in a password or parameter, write / ? # @ as %2F %3F %23 %40`)
	}
	hostsAt := strings.LastIndexByte(authority, '@') + 1
	u, err := url.Parse(scheme + "://" + authority[:hostsAt] + "host" + tail)
	if err != nil {
		return nil, errors.New("the URL has a character that must be percent-encoded, or a bad percent escape")
	}
	params, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errors.New("the URL's parameters have a semicolon or a bad percent escape")
	}
	for name, values := range params {
		if len(values) > 1 && name != "addr" {
			return nil, fmt.Errorf("parameter %q is given twice", name)
		}
	}
	parsed := &URL{Scheme: u.Scheme, User: u.User, Path: u.Path, Params: params}
	if hosts := authority[hostsAt:]; hosts != "" {
		parsed.hosts = strings.Split(hosts, ",")
	}
	return parsed, nil
}

// HasHosts reports whether the URL names any host.
func (u *URL) HasHosts() bool { return len(u.hosts) > 0 }

// Addrs returns each host as host:port.
func (u *URL) Addrs(defaultPort int) ([]string, error) {
	if len(u.hosts) == 0 {
		return nil, errors.New("the URL names no host")
	}
	addrs := make([]string, len(u.hosts))
	for i, text := range u.hosts {
		h, err := url.Parse("http://" + text)
		if err != nil || h.Hostname() == "" {
			return nil, fmt.Errorf("host %d of the URL is not a host or host:port", i+1)
		}
		port := uint64(defaultPort)
		if h.Port() != "" {
			if port, err = strconv.ParseUint(h.Port(), 10, 16); err != nil || port == 0 {
				return nil, fmt.Errorf("the port of host %d of the URL is not 1 to 65535", i+1)
			}
		}
		addrs[i] = net.JoinHostPort(h.Hostname(), strconv.FormatUint(port, 10))
	}
	return addrs, nil
}

// Take removes a parameter, and returns its value.
func (u *URL) Take(name string) (value string, given bool) {
	value, given = u.Params.Get(name), u.Params.Has(name)
	u.Params.Del(name)
	return value, given
}

// CheckAllTaken returns an error that names a parameter nobody has taken.
func (u *URL) CheckAllTaken() error {
	if len(u.Params) > 0 {
		return fmt.Errorf("unknown parameter %q", slices.Min(slices.Collect(maps.Keys(u.Params))))
	}
	return nil
}

// WithPassword puts a password into the URL of a store that has servers, unless
// it has one already.
func WithPassword(raw, password string) string {
	u, err := Parse(raw)
	if password == "" || err != nil || !u.HasHosts() && u.Scheme != "unix" && !strings.HasPrefix(u.Scheme, "postgres") || u.Scheme == "file" {
		return raw
	}
	if _, has := u.User.Password(); has {
		return raw
	}
	_, rest, _ := strings.Cut(raw, "://")
	return u.Scheme + "://" + url.UserPassword(u.User.Username(), password).String() + "@" + rest[strings.LastIndexByte(rest, '@')+1:]
}
