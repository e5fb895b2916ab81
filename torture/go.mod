module github.com/batonlock/baton/torture

go 1.26.0

require (
	github.com/anishathalye/porcupine v1.3.1
	github.com/batonlock/baton v0.0.0
	github.com/redis/go-redis/v9 v9.24.0
	golang.org/x/sys v0.51.0
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/go-zookeeper/zk v1.0.4 // indirect
	go.uber.org/atomic v1.12.0 // indirect
)

replace github.com/batonlock/baton => ..
