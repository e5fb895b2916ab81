//go:build !linux

package filestore

// Other systems' access control lists are inherited from the directory.
type aclEntry struct{}

func readACL(string) []aclEntry { return nil }
