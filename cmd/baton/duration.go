//go:build unix

package main

import (
	"errors"
	"strings"
	"time"
)

// A duration is a flag's value: a Go duration, or seconds as in flock(1).
type duration struct {
	time.Duration
	given bool
}

func (d *duration) Set(text string) error {
	if strings.Trim(text, "0123456789.") == "" {
		text += "s"
	}
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 {
		return errors.New("want a duration such as 3s or 1h30m, or seconds such as 0.5")
	}
	*d = duration{parsed, true}
	return nil
}

func (d *duration) String() string {
	if !d.given {
		return ""
	}
	return d.Duration.String()
}

func (*duration) Type() string { return "duration" }

func (d *duration) or(fallback time.Duration) time.Duration {
	if d.given {
		return d.Duration
	}
	return fallback
}
