//go:build unix && manpage

package main

import (
	"log"
	"os"

	"github.com/spf13/cobra/doc"
)

// With the tag manpage, the program writes its man pages into a directory. That
// keeps the generator out of the command itself.
func init() {
	root := newRootCommand()
	root.DisableAutoGenTag = true
	if err := doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "baton " + root.Version}, os.Args[1]); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}
