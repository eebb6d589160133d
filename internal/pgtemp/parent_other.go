//go:build !linux

package pgtemp

import "syscall"

// DieWithParent does nothing on this system. The child stays in our process group, where Ctrl-C reaches it.
func DieWithParent(*syscall.SysProcAttr, syscall.Signal) {}
