package pgtemp

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestServerDiesWithItsParent(t *testing.T) {
	const asParent = "MQTD_TEST_AS_PARENT"
	if os.Getenv(asParent) != "" {
		s, err := Start(t.Context(), Options{})
		must(t, err)
		fmt.Println(s.Dir())
		must(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
	}

	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), asParent+"=1")
	output, _ := parent.Output() // it kills itself
	folder := strings.TrimSpace(string(output))
	if _, err := os.Stat(filepath.Join(folder, "data", "PG_VERSION")); err != nil {
		t.Fatalf("the parent started no server: %s", output)
	}
	waitFor(t, func() bool {
		_, err := os.Stat(filepath.Join(folder, "data", "postmaster.pid"))
		return os.IsNotExist(err)
	})
	must(t, os.RemoveAll(folder))
}
