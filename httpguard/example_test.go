package httpguard_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/httpguard"
	"github.com/batonlock/baton/store/memstore"
)

// A member who clicks twice redeems once.
func Example() {
	locks := baton.New(memstore.New())
	defer locks.Close()

	member := func(r *http.Request) (string, error) { return "redeem:" + r.PathValue("member"), nil }
	guard := httpguard.New(locks, member, httpguard.Window(10*time.Second))

	mux := http.NewServeMux()
	mux.Handle("POST /members/{member}/redeem", guard(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "redeemed")
	})))

	for range 2 {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequest("POST", "/members/7/redeem", nil))
		fmt.Print(w.Code, " ", w.Body)
	}
	// Output:
	// 200 redeemed
	// 422 {"type":"urn:baton:httpguard:processed","title":"Unprocessable Entity","status":422,"detail":"The same request has been processed."}
}
