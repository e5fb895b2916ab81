//go:build !unix

// Baton runs commands under a distributed lock, on Unix systems.
package main

import (
	"fmt"
	"os"
)

func main() {
	fmt.Fprintln(os.Stderr, "baton: the command needs a Unix system")
	os.Exit(1)
}
