package pgtemp

import "syscall"

// DieWithParent has a child sent the signal when this process ends, however it ends.
// The child gets its own process group, so that Ctrl-C lets the parent finish first.
func DieWithParent(attributes *syscall.SysProcAttr, signal syscall.Signal) {
	attributes.Pdeathsig = signal
	attributes.Setpgid = true
}
