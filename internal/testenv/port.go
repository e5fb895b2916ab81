package testenv

import (
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"syscall"
)

const (
	loopback = "127.0.0.1"

	// Ports lie below every system's ephemeral range, so no outgoing connection takes one while its server is down.
	firstPort = 12000
	portCount = 20000
)

// ReservePort returns a free loopback TCP port that no other caller, in any process, gets until t ends.
func ReservePort(t T) int {
	t.Helper()
	return reservePorts(t, 0)
}

// reservePorts reserves a port at each offset from the one that it returns.
func reservePorts(t T, offsets ...int) int {
	t.Helper()
	for range 1000 {
		port := firstPort + rand.IntN(portCount-slices.Max(offsets))
		if !slices.ContainsFunc(offsets, func(offset int) bool { return !reserve(t, port+offset) }) {
			return port
		}
	}
	t.Fatalf("no free port in %d-%d", firstPort, firstPort+portCount-1)
	return 0
}

func reserve(t T, port int) bool {
	// The UDP port of the same number is the reservation: it is exclusive, and it ends with the process.
	reservation, err := net.ListenPacket("udp4", loopbackAddr(port))
	if err != nil {
		return false
	}
	if !tcpPortFree(port) {
		reservation.Close()
		return false
	}
	t.Cleanup(func() { reservation.Close() })
	return true
}

// tcpPortFree binds without listening, so that a copy of the socket in a forked child cannot block the server's bind.
func tcpPortFree(port int) bool {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return false
	}
	defer syscall.Close(fd)
	return syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) == nil &&
		syscall.Bind(fd, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}

func loopbackAddr(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }
