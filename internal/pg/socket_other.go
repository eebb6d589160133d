//go:build !linux

package pg

import "syscall"

// userTimeout does nothing where there is no TCP_USER_TIMEOUT, as in libpq.
func userTimeout(int) func(network, address string, socket syscall.RawConn) error { return nil }
