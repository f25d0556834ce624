package postgres

import (
	"net"
	"syscall"
)

// wakeAt has a socket count as readable only once it holds so many bytes.
func wakeAt(conn net.Conn, bytes int) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return
	}
	// Either call fails only on a closed socket, which the next read reports.
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, bytes)
		})
	}
}
