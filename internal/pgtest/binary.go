package pgtest

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// Binary returns the path of mqtd: the one that MQTD names, else ./cmd/mqtd, built on first use.
func Binary(t testing.TB) string {
	t.Helper()
	requireMain(t)
	path, err := build()
	must(t, err)
	return path
}

// Root returns the folder that holds go.mod.
func Root(t testing.TB) string {
	t.Helper()
	root, err := findRoot()
	must(t, err)
	return root
}

var findRoot = sync.OnceValues(func() (string, error) {
	goMod, err := exec.CommandContext(context.Background(), "go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("go env GOMOD: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(goMod))), nil
})

var build = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("MQTD"); path != "" {
		return filepath.Abs(path)
	}
	root, err := findRoot()
	if err != nil {
		return "", err
	}
	if err := dependOnSources(root); err != nil {
		return "", err
	}
	path := filepath.Join(scratch, "mqtd")
	cmd := exec.CommandContext(context.Background(), "go", "build", "-o", path, "./cmd/mqtd")
	cmd.Dir = root
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build ./cmd/mqtd: %w\n%s", err, output)
	}
	return path, nil
})

// dependOnSources lists the module's folders, which go test then watches.
// Otherwise it would replay a cached pass after the binary's sources had changed.
func dependOnSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		return err
	})
}
