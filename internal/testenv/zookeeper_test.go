package testenv_test

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/batonlock/baton/internal/testenv"
)

func TestEnsembleReplacesALeaderThatIsCutOffOrKilled(t *testing.T) {
	t.Parallel()
	e := testenv.StartEnsemble(t)
	first := e.Leader()
	e.Isolate(first)
	testenv.Eventually(t, time.Minute, "another leader", func() bool { return e.Leader() != first })
	if answer := first.Ask("srvr"); !strings.Contains(answer, "not currently serving") {
		t.Errorf("the isolated server says %q", answer)
	}
	e.Heal()
	e.AwaitServing()

	second := e.Leader()
	second.Kill()
	e.Leader()
	second.Start()
	second.AwaitServing()
	if mode := second.Mode(); mode != "follower" {
		t.Errorf("the restarted server is a %q", mode)
	}
}

func TestZooKeeperSpeaksTLS(t *testing.T) {
	t.Parallel()
	z := testenv.StartTLSZooKeeper(t)
	identity, err := tls.LoadX509KeyPair(z.CertFile, z.KeyFile)
	if err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AddCert(identity.Leaf)
	conn, err := tls.Dial("tcp", z.TLSAddr, &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{identity}})
	if err != nil {
		t.Fatalf("%v\n%s", err, z.Log())
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, "ruok")
	if answer, err := io.ReadAll(conn); string(answer) != "imok" {
		t.Errorf("got %q, %v", answer, err)
	}
}
