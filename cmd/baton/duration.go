//go:build unix

package main

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// maxDays keeps a duration from overflowing.
const maxDays = 50_000

// A duration is a flag's value: a Go duration that may start with days, or seconds as in flock(1).
type duration struct {
	time.Duration
	given bool
}

func (d *duration) Set(text string) error {
	if seconds, err := strconv.ParseFloat(text, 64); err == nil {
		text = strconv.FormatFloat(seconds, 'f', -1, 64) + "s"
	}
	// The days are parsed as hours, and then scaled.
	days, rest, inDays := strings.Cut(text, "d")
	if !inDays {
		days, rest = "0", text
	} else if rest == "" {
		rest = "0"
	}
	whole, daysErr := time.ParseDuration(days + "h")
	parsed, err := time.ParseDuration(rest)
	if err != nil || daysErr != nil || min(whole, parsed) < 0 || whole > maxDays*time.Hour || parsed > maxDays*24*time.Hour {
		return errors.New("want a duration such as 3s, 1h30m or 7d, or seconds such as 0.5")
	}
	*d = duration{24*whole + parsed, true}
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
