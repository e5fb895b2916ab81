//go:build !linux

package filestore

import "io/fs"

// holderIsAsleep cannot tell here, so only a change of the file is a sign of work.
func holderIsAsleep(fs.FileInfo) bool { return true }
