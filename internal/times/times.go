// Package times has the arithmetic on deadlines that the stores share.
package times

import "time"

// Later returns the later of a and b.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// Earlier returns the earlier of a and b.
func Earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// Millis rounds up, so that a server never keeps a claim for less than was asked.
func Millis(d time.Duration) int64 { return (max(d, 0) + time.Millisecond - 1).Milliseconds() }

// OfMillis is the reverse. It caps what a server says at some 140 years.
func OfMillis(ms int64) time.Duration { return time.Duration(min(ms, 1<<42)) * time.Millisecond }
