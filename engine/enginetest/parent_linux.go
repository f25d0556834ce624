package enginetest

import "syscall"

// dieWithParent keeps a server from outliving a test that is killed.
func dieWithParent(attributes *syscall.SysProcAttr) {
	attributes.Pdeathsig = immediateShutdown
}
