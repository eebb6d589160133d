package pg

import (
	"errors"
	"strings"
	"syscall"
)

// tcpUserTimeout is TCP_USER_TIMEOUT, which package syscall lacks on some architectures.
const tcpUserTimeout = 0x12

// userTimeout bounds how long data sent on a new socket may go unacknowledged.
func userTimeout(milliseconds int) func(network, address string, socket syscall.RawConn) error {
	return func(network, _ string, socket syscall.RawConn) error {
		if !strings.HasPrefix(network, "tcp") {
			return nil
		}
		var refused error
		err := socket.Control(func(fd uintptr) {
			refused = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, tcpUserTimeout, milliseconds)
		})
		if errors.Is(refused, syscall.ENOPROTOOPT) {
			return err // Some sandboxes lack the option, and libpq has it "where available".
		}
		return errors.Join(err, refused)
	}
}
