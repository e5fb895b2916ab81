package interop

import (
	"context"
	"log"
	"os"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/driver"
	"github.com/batonlock/baton/store"
)

// holdVariable makes the test binary a holder for a test to kill. Its arguments are the store's URL, the name, and
// whether the hold is shared.
const holdVariable = "BATON_INTEROP_HOLD"

func TestMain(m *testing.M) {
	if os.Getenv(holdVariable) == "" {
		os.Exit(m.Run())
	}
	opened, err := openStore(os.Args[1])
	if err == nil {
		_, err = baton.New(opened).Lock(context.Background(), os.Args[2], goOptions(os.Args[3] == "true")...)
	}
	if err != nil {
		log.Fatal(err)
	}
	time.Sleep(patience)
}

func openStore(url string) (driver.Store, error) { return store.Open(context.Background(), url) }
