package filestore

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// uptimeClock is the clock of Go's timers, so holders and the store agree even
// across a suspend.
const uptimeClock = unix.CLOCK_UPTIME_RAW

func bootID() (string, error) { return unix.Sysctl("kern.bootsessionuuid") }

func (directory) shareByACL(*os.File) error { return errors.ErrUnsupported }

func machineID() string { return "" }
