//go:build !linux

package postgres

import "net"

// wakeAt is an optimization that has been measured only on Linux.
func wakeAt(net.Conn, int) {}
