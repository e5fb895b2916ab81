package storeurl

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
)

// Some editors on Windows begin a file with this.
var byteOrderMark = []byte("\ufeff")

// TakeTLS takes the parameters tls_ca, tls_pin, tls_cert, tls_key and tls_server_name.
// It returns nil unless the scheme asks for TLS.
func (u *URL) TakeTLS(enabled bool) (*tls.Config, error) {
	ca, _ := u.Take("tls_ca")
	pinned, _ := u.Take("tls_pin")
	cert, _ := u.Take("tls_cert")
	key, _ := u.Take("tls_key")
	serverName, _ := u.Take("tls_server_name")
	if !enabled {
		if ca+pinned+cert+key+serverName != "" {
			return nil, fmt.Errorf("the tls_ parameters need TLS, which %s:// does not use", u.Scheme)
		}
		return nil, nil
	}
	config := &tls.Config{ServerName: serverName, MinVersion: tls.VersionTLS12}
	if ca != "" {
		text, err := os.ReadFile(ca)
		if err != nil {
			return nil, fmt.Errorf("tls_ca: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(bytes.TrimPrefix(text, byteOrderMark)) {
			return nil, fmt.Errorf("tls_ca: %q has no PEM certificate", ca)
		}
	}
	if pinned != "" {
		if ca != "" {
			return nil, errors.New("tls_pin takes the place of tls_ca: remove one")
		}
		if err := pin(config, pinned); err != nil {
			return nil, fmt.Errorf("tls_pin: %w", err)
		}
	}
	if cert != "" || key != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("tls_cert and tls_key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// pin makes config accept the very certificates in a PEM file, whatever their names, dates and
// issuers, and no other. The handshake still proves that the server has the key.
func pin(config *tls.Config, file string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	pinned := map[string]bool{}
	for block, rest := pem.Decode(bytes.TrimPrefix(text, byteOrderMark)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			pinned[string(block.Bytes)] = true
		}
	}
	if len(pinned) == 0 {
		return fmt.Errorf("%q has no PEM certificate", file)
	}
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if !pinned[string(state.PeerCertificates[0].Raw)] {
			return fmt.Errorf("the server's certificate is not in tls_pin=%q: if it was renewed, add the new one", file)
		}
		return nil
	}
	return nil
}

// TLSRemedy says what to write in the URL if err is about a certificate, and otherwise nothing.
func TLSRemedy(err error) string {
	const orPin = ", or pin the server's own certificate with tls_pin=FILE"
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		return "give a name that it has with tls_server_name=" + orPin + " in place of tls_ca"
	} else if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return "name its CA with tls_ca=FILE" + orPin
	}
	return ""
}
