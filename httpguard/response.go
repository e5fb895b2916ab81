package httpguard

import (
	"bufio"
	"encoding/json"
	"errors"
	"net"
	"net/http"
)

// problem answers as RFC 9457 describes.
func problem(w http.ResponseWriter, status int, kind, detail string) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.Header().Set("Cache-Control", "no-store")
	if status == http.StatusConflict || status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(struct { // it fails only if the client has gone
		Type   string `json:"type"`
		Title  string `json:"title"`
		Status int    `json:"status"`
		Detail string `json:"detail"`
	}{"urn:baton:httpguard:" + kind, http.StatusText(status), status, detail})
}

// refuseProcessed avoids 409, which common API clients retry with or without
// Retry-After: one of those retries would come after the window, and run.
func refuseProcessed(w http.ResponseWriter) {
	problem(w, http.StatusUnprocessableEntity, "processed", "The same request has been processed.")
}

func badKey(w http.ResponseWriter, err error) {
	detail, ok := errors.AsType[keyError](err)
	if !ok {
		detail = "The request's key is not valid."
	}
	problem(w, http.StatusBadRequest, "bad-key", string(detail))
}

// A recorder notes the status of a response.
type recorder struct {
	http.ResponseWriter
	status int
	// onStream is called at the first flush or hijack.
	onStream func()
}

func (r *recorder) succeeded() bool { return r.status != 0 && r.status < http.StatusBadRequest }

func (r *recorder) beginStream() {
	r.note(http.StatusOK)
	if r.onStream != nil {
		r.onStream()
		r.onStream = nil
	}
}

func (r *recorder) note(status int) {
	if r.status == 0 && status >= http.StatusOK {
		r.status = status
	}
}

func (r *recorder) WriteHeader(status int) {
	r.note(status)
	r.ResponseWriter.WriteHeader(status)
}

func (r *recorder) Write(b []byte) (int, error) {
	r.note(http.StatusOK)
	return r.ResponseWriter.Write(b)
}

// Unwrap serves http.ResponseController. Flush and Hijack serve the handlers that
// use type assertions instead.
func (r *recorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *recorder) Flush() { _ = r.FlushError() } // a Flusher cannot report it

func (r *recorder) FlushError() error {
	r.beginStream()
	return http.NewResponseController(r.ResponseWriter).Flush()
}

func (r *recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(r.ResponseWriter).Hijack()
	if err == nil {
		r.beginStream()
	}
	return conn, buffered, err
}
