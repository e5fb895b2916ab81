// Serve is a client of the store whose URL is its argument, driven through its
// standard input and output.
package main

import (
	"log"
	"os"

	"github.com/batonlock/baton/upgrade/internal/peer"
)

func main() {
	if err := peer.Serve(os.Args[1], os.Stdin, os.Stdout); err != nil {
		log.Fatal(err)
	}
}
