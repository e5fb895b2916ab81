// Package interop tests baton against real Java processes that use the same locks through other libraries.
//
// The Maven project in this directory has those processes. Peer.java describes how the tests drive them.
package interop
