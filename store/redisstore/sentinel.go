package redisstore

import (
	"net"
	"strings"
	"sync"
	"time"

	"github.com/batonlock/baton/store/redisstore/internal/guard"
)

// helloChannel is where each Sentinel tells its peers, through the servers that it watches,
// which one it takes for the primary. Listening there needs no address or password of theirs.
const helloChannel = "__sentinel__:hello"

// sentinels has what a node's Sentinels last said.
type sentinels struct {
	// It subscribes by pattern, since the channel's own subscribers are counted as Sentinels.
	subscriber *subscriber

	mu     sync.Mutex
	latest map[string]hello // by Sentinel's id
}

type hello struct {
	at      time.Time
	primary string
}

// listen goes on for a few seconds.
func (s *sentinels) listen() { s.subscriber.want(helloChannel, idleTimeout, s.onHello) }

// onHello reads "ip,port,id,epoch,name,primary's ip,primary's port,primary's epoch".
func (s *sentinels) onHello(message string) {
	if f := strings.Split(message, ","); len(f) == 8 {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.latest == nil {
			s.latest = map[string]hello{}
		}
		s.latest[f[2]] = hello{time.Now(), net.JoinHostPort(f[5], f[6])}
	}
}

func (s *sentinels) hellos() (hellos []guard.Hello) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, h := range s.latest {
		if age := time.Since(h.at); age > monitorFor {
			delete(s.latest, id)
		} else {
			hellos = append(hellos, guard.Hello{Age: age, Primary: h.primary})
		}
	}
	return hellos
}
