package redisstore_test

import (
	"strings"
	"testing"

	"github.com/batonlock/baton/store/redisstore"
)

var badURLs = map[string]string{
	"redis://":                                  "no host",
	"redis://:s3cret@":                          "no host",
	"redis://:s3cret":                           "host 1",
	"redis://:s3cret@h:99999":                   "port",
	"redis://:s3cret@a,b":                       "several hosts",
	"redis://:s3/cret@h":                        "%2F",
	"redis://u:1?s3cret@h":                      "%3F",
	"redis://:s3cret%zz@h":                      "percent",
	"redis://:s3cret@h/x":                       "database",
	"redis://:s3cret@h?colour=red":              "colour",
	"redis://:s3cret@h?prefix=a&prefix=b":       "twice",
	"redis://:s3cret@h?replicas=many":           "replicas",
	"redis://:s3cret@h?replicas=-1":             "negative",
	"redis://:s3cret@h?restart_grace=5":         "restart_grace",
	"redis://:s3cret@h?server_checks=no":        "server_checks",
	"redis://:s3cret@h?tls_ca=ca.pem":           "need TLS",
	"rediss://:s3cret@h?tls_ca=/no/such":        "tls_ca",
	"rediss://:s3cret@h?tls_pin=url.go":         "no PEM",
	"redis://:s3cret@h?tls_pin=a.pem":           "need TLS",
	"redis+sentinel://:s3cret@a,b":              "no master",
	"redis+sentinel://a/m?replica_only=true":    "primary",
	"redis+cluster://:s3cret@a,b/2":             "database",
	"redis+cluster://:s3cret@a,b?prefix=%7B%7D": "brace",
	"unix://:s3cret@relative":                   "three slashes",
}

func TestBadURLsNameTheCauseAndHideThePassword(t *testing.T) {
	for url, cause := range badURLs {
		_, err := redisstore.FromURL(url)
		if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "cret") {
			t.Errorf("%s: got %v, want an error about %q", url, err, cause)
		}
	}
}

func FuzzURL(f *testing.F) {
	f.Add("redis", "", "h:1/2?prefix=a")
	f.Add("redis+sentinel", "/", "[::1],b:2/main/1")
	f.Add("redis+cluster", "?a=", "a,b?protocol=2")
	f.Fuzz(func(t *testing.T, scheme, inPassword, rest string) {
		if strings.Contains(scheme+inPassword+rest, "qxz") || strings.Contains(scheme, ":") || strings.Contains(inPassword+rest, "tls_") {
			t.Skip()
		}
		_, err := redisstore.FromURL(scheme + "://user:qxz" + inPassword + "qxz@" + rest)
		if err != nil && strings.Contains(err.Error(), "qxz") {
			t.Errorf("the error shows the password: %v", err)
		}
	})
}
