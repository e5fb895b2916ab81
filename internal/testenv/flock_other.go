//go:build !unix

package testenv

import (
	"errors"
	"os"
)

func lockFile(*os.File) error { return errors.ErrUnsupported }
