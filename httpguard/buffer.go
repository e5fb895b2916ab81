package httpguard

import (
	"bufio"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/batonlock/baton"
)

// neverReplayed are the headers that belong to one connection, one moment or one browser.
var neverReplayed = []string{"Set-Cookie", "Set-Cookie2", "Date", "Connection", "Keep-Alive", "Transfer-Encoding", "Upgrade"}

// A buffer holds a response back until it has been stored. One that is flushed, or grows too
// large to store, goes out as it comes.
type buffer struct {
	http.ResponseWriter
	outer   http.Header // as it was before the handler ran
	header  http.Header // as it was when the status was written
	status  int
	body    []byte
	sent    bool
	partial bool // body lacks some of the response
}

func newBuffer(w http.ResponseWriter) *buffer {
	return &buffer{ResponseWriter: w, outer: w.Header().Clone()}
}

func (b *buffer) WriteHeader(status int) {
	if b.sent || status < http.StatusOK {
		b.ResponseWriter.WriteHeader(status)
	} else if b.status == 0 {
		b.status, b.header = status, b.Header().Clone()
	}
}

func (b *buffer) Write(p []byte) (n int, err error) {
	if b.status == 0 {
		b.WriteHeader(http.StatusOK)
	}
	if len(b.body)+len(p) > baton.MaxValue {
		b.partial, err = true, b.send()
	}
	if n = len(p); b.sent && err == nil {
		n, err = b.ResponseWriter.Write(p)
	}
	if b.partial = b.partial || err != nil; !b.partial {
		b.body = append(b.body, p...)
	}
	return n, err
}

// send passes on what has been held back. What the handler has set in the header since its
// status stays behind, where only trailers count.
func (b *buffer) send() (err error) {
	if b.sent {
		return nil
	}
	if b.sent = true; b.status != 0 {
		header := b.Header()
		later := header.Clone()
		clear(header)
		maps.Copy(header, b.header)
		if b.ResponseWriter.WriteHeader(b.status); len(b.body) > 0 {
			_, err = b.ResponseWriter.Write(b.body)
		}
		if hasTrailers(later) {
			maps.Copy(b.Header(), later)
		}
	}
	return err
}

func hasTrailers(header http.Header) bool {
	for name := range header {
		if name == "Trailer" || strings.HasPrefix(name, http.TrailerPrefix) {
			return true
		}
	}
	return false
}

// response returns what to store. Headers that outer middleware has set are left to it.
func (b *buffer) response(status int, complete bool) *firstResponse {
	first := &firstResponse{status: status, whole: complete && !b.partial && !hasTrailers(b.Header())}
	if !first.whole {
		return first
	}
	if b.status == 0 {
		b.WriteHeader(status)
	}
	first.header, first.body = b.header.Clone(), b.body
	for name, outer := range b.outer {
		values, kept := first.header[name]
		switch {
		case !kept:
			first.header.Add(removedHeaders, name)
		case len(values) >= len(outer) && slices.Equal(values[:len(outer)], outer):
			first.header[name] = values[len(outer):]
			first.header.Add(appendedHeaders, name)
		}
	}
	maps.DeleteFunc(first.header, func(name string, _ []string) bool {
		return slices.Contains(neverReplayed, http.CanonicalHeaderKey(name))
	})
	return first
}

// Unwrap serves http.ResponseController, for all but the next two.
func (b *buffer) Unwrap() http.ResponseWriter { return b.ResponseWriter }

func (b *buffer) FlushError() error {
	if b.status == 0 {
		b.WriteHeader(http.StatusOK)
	}
	if err := b.send(); err != nil {
		return err
	}
	return http.NewResponseController(b.ResponseWriter).Flush()
}

func (b *buffer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	b.partial = true
	if err := b.send(); err != nil {
		return nil, nil, err
	}
	return http.NewResponseController(b.ResponseWriter).Hijack()
}
