package httpguard

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"maps"
	"net/http"
	"net/textproto"
	"slices"
	"sync"

	"github.com/batonlock/baton"
)

const (
	// maxHashed is how much of a request's body is compared.
	maxHashed = 16 << 20
	// unknown stands for the hash of a body that could not be read.
	unknown = "-"
	// In a stored header, these name the headers of outer middleware that the handler added to, and removed.
	appendedHeaders, removedHeaders = "Baton-Appended", "Baton-Removed"
)

// A firstResponse is stored as a line with the format's version, the status, whether it is
// whole and the fingerprint, and then its header and body as in HTTP/1.
type firstResponse struct {
	status      int
	whole       bool // if not, it has no header or body
	fingerprint fingerprint
	header      http.Header
	body        []byte
}

func (f *firstResponse) encode() []byte {
	var out bytes.Buffer
	fmt.Fprintln(&out, 1, f.status, f.whole, f.fingerprint.query, f.fingerprint.body)
	_ = f.header.Write(&out) // a Buffer does not fail
	out.WriteString("\r\n")
	if out.Write(f.body); out.Len() > baton.MaxValue {
		return (&firstResponse{status: f.status, fingerprint: f.fingerprint}).encode()
	}
	return out.Bytes()
}

func decodeResponse(stored []byte) (*firstResponse, error) {
	f, in := new(firstResponse), bufio.NewReader(bytes.NewReader(stored))
	_, err := fmt.Fscanf(in, "1 %d %t %s %s\n", &f.status, &f.whole, &f.fingerprint.query, &f.fingerprint.body)
	var header textproto.MIMEHeader
	if err == nil {
		header, err = textproto.NewReader(in).ReadMIMEHeader()
	}
	if err != nil {
		return nil, fmt.Errorf("a stored response cannot be read: %w", err)
	}
	f.header = http.Header(header)
	f.body, err = io.ReadAll(in)
	return f, err
}

func (f *firstResponse) replay(w http.ResponseWriter) {
	for _, name := range f.header[appendedHeaders] {
		if values := slices.Concat(w.Header()[name], f.header[name]); len(values) > 0 {
			f.header[name] = values
		}
	}
	maps.Copy(w.Header(), f.header)
	for _, name := range append(f.header[removedHeaders], appendedHeaders, removedHeaders) {
		delete(w.Header(), name)
	}
	w.Header().Set("Idempotent-Replayed", "true")
	w.WriteHeader(f.status)
	_, _ = w.Write(f.body) // it fails only if the client has gone
}

// A fingerprint tells a retry from another request under the same key.
type fingerprint struct{ query, body string }

func (f fingerprint) matches(other fingerprint) bool {
	return f.query == other.query && (f.body == other.body || f.body == unknown)
}

// A hashedBody hashes a request's body as the handler reads it, so that none of it is held in memory.
type hashedBody struct {
	query string
	body  io.Reader

	mu     sync.Mutex // a proxy's transport may still be reading after the handler has returned
	hash   hash.Hash
	left   int
	ended  bool
	failed bool
}

// hashBody puts a hashedBody in the place of r's own.
func hashBody(r *http.Request) *hashedBody {
	b := &hashedBody{query: digest([]byte(r.URL.RawQuery)), body: r.Body, hash: sha256.New(), left: maxHashed}
	if b.ended = r.Body == nil || r.Body == http.NoBody; !b.ended {
		r.Body = b
	}
	return b
}

func (b *hashedBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended && !b.failed {
		return 0, io.EOF
	}
	n, err := b.body.Read(p)
	hashed, _ := b.hash.Write(p[:min(n, b.left)]) // a hash does not fail
	b.left -= hashed
	b.ended, b.failed = err != nil, b.failed || err != nil && err != io.EOF && b.left > 0
	return n, err
}

// Close leaves the rest for finish. The server closes the real body.
func (*hashedBody) Close() error { return nil }

// finish reads what the handler has left.
func (b *hashedBody) finish() fingerprint {
	b.mu.Lock()
	left := b.left
	b.mu.Unlock()
	_, _ = io.CopyN(io.Discard, b, int64(left)) // Read notes a failure
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failed {
		return fingerprint{b.query, unknown}
	}
	return fingerprint{b.query, hex.EncodeToString(b.hash.Sum(nil))}
}
