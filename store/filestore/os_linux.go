package filestore

import (
	"crypto/sha256"
	"encoding/hex"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// uptimeClock is the clock of Go's timers, so holders and the store agree even
// across a suspend.
const uptimeClock = unix.CLOCK_MONOTONIC

func bootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}

// machineID is empty on a host that has none. The id itself is confidential.
func machineID() string {
	id, _ := os.ReadFile("/etc/machine-id")
	if len(id) == 0 {
		return ""
	}
	sum := sha256.Sum256(append([]byte("baton"), id...))
	return "-" + hex.EncodeToString(sum[:8])
}
