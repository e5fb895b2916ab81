package redisstore

import "strings"

// listen subscribes to the session's own channel, and reports whether its
// messages arrive.
func (s *session) listen() bool { return s.subscriber.want(s.channel, true, s.onMessage) }

func (s *session) onMessage(word string) {
	if word == "" {
		s.listener.CheckAll()
	}
	s.hear(word)
}

// hear passes on a script's word: a line for each claim, with its id alone, or
// with the fence, the span and the number of replicas of its grant.
func (s *session) hear(word string) {
	for line := range strings.Lines(word) {
		f := strings.Fields(line)
		if len(f) == 0 {
			continue
		}
		if len(f) == 4 && (s.replicas == 0 || s.replicas == anyReplica && f[3] == "0") {
			var p numbers
			if fence, span := p.int(f[1]), p.millis(f[2]); !p.failed {
				s.listener.Granted(f[0], fence, span)
				continue
			}
		}
		s.listener.Check(f[0])
	}
}
