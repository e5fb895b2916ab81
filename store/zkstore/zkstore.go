// Package zkstore keeps locks in ZooKeeper 3.5 or later, as sequential nodes
// that Apache Curator's locks also respect.
//
//	s, err := zkstore.FromURL("zk://zk1,zk2,zk3/locks")
//	...
//	locks := baton.New(s)
package zkstore

import (
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/internal/storeurl"
)

const (
	defaultPort = 2181
	defaultRoot = "/baton"
	maxRootLen  = 512
	// lastSequence stops well short of the number at which a parent's counter
	// overflows, and after which ZooKeeper repeats numbers.
	lastSequence = math.MaxInt32 - 1<<24
)

// A Store describes an ensemble and a root node. It owns no resources.
type Store struct {
	servers      []string
	root         string
	readWrite    bool
	tls          *tls.Config
	digest       []byte // user:password
	acl          []zk.ACL
	lastSequence int64
	pruneWait    time.Duration
}

// An Option configures a [Store].
type Option func(*Store) error

// WithDigest authenticates with ZooKeeper's digest scheme, and keeps every node
// that the store creates private to that user and password.
func WithDigest(user, password string) Option {
	return func(s *Store) error {
		if user == "" || password == "" || strings.Contains(user, ":") {
			return errors.New("digest authentication needs a user without a colon, and a password")
		}
		s.digest, s.acl = []byte(user+":"+password), zk.DigestACL(zk.PermAll, user, password)
		return nil
	}
}

// WithTLS connects with TLS.
func WithTLS(config *tls.Config) Option {
	return func(s *Store) error {
		if config == nil {
			return errors.New("WithTLS needs a configuration")
		}
		s.tls = config.Clone()
		return nil
	}
}

// WithReadWriteLayout names nodes for Curator's InterProcessReadWriteLock,
// rather than for its InterProcessMutex.
func WithReadWriteLayout() Option {
	return func(s *Store) error {
		s.readWrite = true
		return nil
	}
}

var (
	rootPattern   = regexp.MustCompile(`^(/[!-.0-~]+)+$`)
	reservedRoots = regexp.MustCompile(`/\.\.?(/|$)|^/zookeeper(/|$)`)
)

// New returns the store under root, a path such as "/locks", on the ensemble
// whose servers are given as host:port. It reaches no server.
func New(servers []string, root string, opts ...Option) (*Store, error) {
	if len(servers) == 0 {
		return nil, errors.New("zkstore: no server is given")
	}
	for i, server := range servers {
		if host, port, err := net.SplitHostPort(server); err != nil || host == "" || port == "" || strings.Contains(host, "@") {
			return nil, fmt.Errorf("zkstore: server %d is not host:port", i+1)
		}
	}
	if len(root) > maxRootLen || !rootPattern.MatchString(root) || reservedRoots.MatchString(root) {
		return nil, fmt.Errorf("zkstore: the root must be a path such as /locks: printable ASCII, at most %d bytes, no empty, . or .. part, and outside /zookeeper", maxRootLen)
	}
	s := &Store{servers: slices.Clone(servers), root: root, acl: zk.WorldACL(zk.PermAll), lastSequence: lastSequence, pruneWait: pruneWait}
	for _, opt := range opts {
		if err := opt(s); err != nil {
			return nil, fmt.Errorf("zkstore: %w", err)
		}
	}
	return s, nil
}

// FromURL is [New] for
//
//	zk://[user:password@]host[:port][,host...][/root][?layout=rw]
//
// The port is 2181 and the root /baton unless given. The scheme zks uses TLS,
// and takes the parameters tls_ca, tls_pin, tls_cert, tls_key and tls_server_name. opts
// override the URL. An unknown parameter is an error, and no error shows the
// password.
func FromURL(rawURL string, opts ...Option) (*Store, error) {
	servers, root, given, err := parseURL(rawURL)
	if err != nil {
		return nil, fmt.Errorf("zkstore: %w", err)
	}
	return New(servers, root, append(given, opts...)...)
}

func parseURL(rawURL string) (servers []string, root string, opts []Option, err error) {
	u, err := storeurl.Parse(rawURL)
	if err != nil {
		return nil, "", nil, err
	}
	if u.Scheme != "zk" && u.Scheme != "zks" {
		return nil, "", nil, errors.New("want a zk:// or zks:// URL")
	}
	if servers, err = u.Addrs(defaultPort); err != nil {
		return nil, "", nil, err
	}
	if root = strings.TrimSuffix(u.Path, "/"); root == "" {
		root = defaultRoot
	}
	if u.User != nil {
		password, _ := u.User.Password()
		opts = append(opts, WithDigest(u.User.Username(), password))
	}
	config, err := u.TakeTLS(u.Scheme == "zks")
	if err != nil {
		return nil, "", nil, err
	}
	if config != nil {
		opts = append(opts, WithTLS(config))
	}
	switch layout, given := u.Take("layout"); {
	case layout == "rw":
		opts = append(opts, WithReadWriteLayout())
	case given:
		return nil, "", nil, fmt.Errorf("unknown layout %q: want rw, or no layout", layout)
	}
	return servers, root, opts, u.CheckAllTaken()
}

// Open implements [driver.Store].
func (s *Store) Open(l driver.Listener) driver.Session { return newSession(s, l) }

// String describes the store without its password.
func (s *Store) String() string { return "ZooKeeper " + strings.Join(s.servers, ",") + s.root }
