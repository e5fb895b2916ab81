// Package upgrade tests that clients of this tree and of the first version can
// share a store, as they do during a rolling upgrade. It has only tests.
package upgrade
