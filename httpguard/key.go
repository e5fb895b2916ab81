package httpguard

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	maxHeaderKey = 255
	// maxPlainKey is the longest key that shows in its lock's name as it is.
	maxPlainKey = 200
)

// A KeyFunc says which requests are duplicates: those with the same key, which
// can be any text. An empty key means that the request has none. An error gives
// the client a 400, without the error's text.
type KeyFunc func(*http.Request) (string, error)

// A keyError is a fault of the client's, which it is told of.
type keyError string

func (e keyError) Error() string { return string(e) }

const (
	errMissing   keyError = "The request has no key to tell it from a duplicate."
	errMalformed keyError = "Idempotency-Key must be given once, with 1 to 255 characters."
	errAnonymous keyError = "Idempotency-Key needs a known caller."
)

// A headerKey is how IdempotencyKey tells the guard more than a KeyFunc can return, also from
// inside another KeyFunc. Only a key that includes its caller may have a response replayed.
type headerKey struct {
	replayable string
	unneeded   bool // the method changes nothing
}

type headerKeySlot struct{}

var safeMethods = []string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace}

// IdempotencyKey takes the key from the Idempotency-Key header, and scopes it by
// method, path and caller, so that one user can never block another. caller
// returns the authenticated user's id; if that is empty, the request gets a 400.
//
// A retry of a POST or a PATCH gets the first response. PUT and DELETE are safe to repeat, so
// they are treated as with any other key. Methods that change nothing, such as GET, have no key.
func IdempotencyKey(caller func(*http.Request) string) KeyFunc {
	return func(r *http.Request) (string, error) {
		found, ok := r.Context().Value(headerKeySlot{}).(*headerKey)
		if !ok {
			found = new(headerKey)
		}
		values := r.Header["Idempotency-Key"]
		if found.unneeded = slices.Contains(safeMethods, r.Method); found.unneeded || len(values) == 0 {
			return "", nil
		}
		key := strings.Trim(values[0], `"`) // the standard quotes it, and many clients do not
		if len(values) > 1 || key == "" || len(key) > maxHeaderKey {
			return "", errMalformed
		}
		who := caller(r)
		if who == "" {
			return "", errAnonymous
		}
		key = digest(fmt.Appendf(make([]byte, 0, 256), "%q %q %q %q", who, r.Method, r.URL.Path, key))
		if r.Method != http.MethodPut && r.Method != http.MethodDelete {
			found.replayable = key
		}
		return key, nil
	}
}

// lockName marks a digest, so that no key can pass for another's.
func lockName(prefix, key string) string {
	if len(key) > maxPlainKey || !utf8.ValidString(key) || key[0] == '#' {
		return prefix + "#" + digest([]byte(key))
	}
	return prefix + key
}

func digest(text []byte) string {
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:20])
}
