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
	outer  http.Header // as it was before the handler ran
	header http.Header // as it was when the status was written
	status int
	body   []byte
	sent   bool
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

func (b *buffer) Write(p []byte) (int, error) {
	if !b.sent {
		if b.WriteHeader(http.StatusOK); len(b.body)+len(p) <= baton.MaxValue {
			b.body = append(b.body, p...)
			return len(p), nil
		}
	}
	if err := b.send(); err != nil {
		return 0, err
	}
	return b.ResponseWriter.Write(p)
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
func (b *buffer) response(status int, returned bool) *firstResponse {
	first := &firstResponse{status: status, whole: returned && !b.sent && !hasTrailers(b.Header())}
	if !first.whole {
		return first
	}
	b.WriteHeader(status)
	first.header, first.body = b.header.Clone(), b.body
	maps.DeleteFunc(first.header, func(name string, values []string) bool {
		return slices.Contains(neverReplayed, http.CanonicalHeaderKey(name)) || slices.Equal(values, b.outer[name])
	})
	return first
}

// Unwrap serves http.ResponseController, for all but the next two.
func (b *buffer) Unwrap() http.ResponseWriter { return b.ResponseWriter }

func (b *buffer) FlushError() error {
	if err := b.send(); err != nil {
		return err
	}
	return http.NewResponseController(b.ResponseWriter).Flush()
}

func (b *buffer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if err := b.send(); err != nil {
		return nil, nil, err
	}
	return http.NewResponseController(b.ResponseWriter).Hijack()
}
