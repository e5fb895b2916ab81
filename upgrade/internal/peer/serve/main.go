// Serve is the peer as a program, to be built in the release's tree.
package main

import "github.com/batonlock/baton/upgrade/internal/peer"

func main() { peer.Main() }
