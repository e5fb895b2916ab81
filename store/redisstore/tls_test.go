package redisstore_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/batonlock/baton"
	"github.com/batonlock/baton/internal/testenv"
)

type identity struct {
	cert              *x509.Certificate
	key               *ecdsa.PrivateKey
	certFile, keyFile string
}

// issueCertificate makes a certificate for the name and for loopback, or with no name for
// neither. With no issuer it is a CA's.
func issueCertificate(t *testing.T, name string, issuer *identity) *identity {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	dir := t.TempDir()
	id := &identity{key: key, certFile: filepath.Join(dir, "cert.pem"), keyFile: filepath.Join(dir, "key.pem"), cert: &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: issuer == nil, BasicConstraintsValid: true,
	}}
	if name == "" {
		id.cert.Subject.CommonName, id.cert.DNSNames, id.cert.IPAddresses = "nameless", nil, nil
	}
	if issuer == nil {
		issuer = id
	}
	certDER, err := x509.CreateCertificate(rand.Reader, id.cert, issuer.cert, key.Public(), issuer.key)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	must(t, os.WriteFile(id.certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600))
	must(t, os.WriteFile(id.keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	return id
}

func TestTLSWithAPrivateCAAndClientCertificates(t *testing.T) {
	t.Parallel()
	ca := issueCertificate(t, "ca.test", nil)
	server, client := issueCertificate(t, "redis.test", ca), issueCertificate(t, "client.test", ca)
	port := strconv.Itoa(testenv.ReservePort(t))
	testenv.StartRedis(t, "--tls-port", port, "--tls-ca-cert-file", ca.certFile,
		"--tls-cert-file", server.certFile, "--tls-key-file", server.keyFile)
	base, identity := "rediss://127.0.0.1:"+port+"?", "&tls_cert="+client.certFile+"&tls_key="+client.keyFile
	url := base + "tls_ca=" + ca.certFile + identity
	handOver(t, connect(t, url), connect(t, url+"&tls_server_name=redis.test"), "a")

	_ = wantDiagnosis(t, "redis://127.0.0.1:"+port, "rediss in place of redis")
	_ = wantDiagnosis(t, base+identity, "unknown authority", "tls_ca=", "tls_pin=")
	runEach(t, map[string]struct{ url, cause string }{
		"another CA":            {base + "tls_ca=" + issueCertificate(t, "other.test", nil).certFile + identity, "unknown authority"},
		"another name":          {url + "&tls_server_name=other.test", "not other.test"},
		"no client certificate": {base + "tls_ca=" + ca.certFile, ""}, // the server's alert may lose to its reset
	}, func(t *testing.T, c struct{ url, cause string }) {
		_, err := connect(t, c.url).TryLock(t.Context(), "a")
		if wantErr(t, err, baton.ErrUnavailable); !strings.Contains(err.Error(), c.cause) {
			t.Errorf("got %v, want an error about %q", err, c.cause)
		}
	})
}

func TestCertificateWithNoNameCanBePinned(t *testing.T) {
	t.Parallel()
	server, port := issueCertificate(t, "", nil), strconv.Itoa(testenv.ReservePort(t))
	testenv.StartRedis(t, "--tls-port", port, "--tls-auth-clients", "no", "--tls-cert-file", server.certFile, "--tls-key-file", server.keyFile)
	base := "rediss://127.0.0.1:" + port + "?"
	mustLock(t, connect(t, base+"tls_pin="+server.certFile, throwaway), "a")
	_ = wantDiagnosis(t, base+"tls_ca="+server.certFile, "tls_pin=")
	_ = wantDiagnosis(t, base+"tls_pin="+issueCertificate(t, "", nil).certFile, "not in tls_pin")
}
