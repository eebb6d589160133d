package pgtest

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// Format1 is the commit of the release that stored format 1.
const Format1 = "31bf7c5"

// builds holds each other binary once it is built, by its name.
var builds sync.Map

func buildOnce(t testing.TB, name string, work func(root, folder string) (*exec.Cmd, error)) string {
	t.Helper()
	requireMain(t)
	root, folder := Root(t), filepath.Join(scratch, name)
	once, _ := builds.LoadOrStore(name, sync.OnceValue(func() error {
		if err := os.Mkdir(folder, 0o755); err != nil {
			return err
		}
		cmd, err := work(root, folder)
		if err != nil {
			return err
		}
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", cmd, err, output)
		}
		return nil
	}))
	must(t, once.(func() error)())
	return filepath.Join(folder, "mqtd")
}

// Release returns the path of mqtd as a commit in the project's history has it. A commit never
// changes, so its binary is kept in the user's cache folder.
func Release(t testing.TB, commit string) string {
	t.Helper()
	return buildOnce(t, commit, func(root, folder string) (*exec.Cmd, error) {
		cache, err := os.UserCacheDir()
		if err != nil {
			cache = folder
		}
		const script = `set -e
			if [ ! -x "$3" ]; then
			  git -C "$1" archive --output "$PWD/sources.tar" "$2"
			  tar -xf sources.tar
			  go build -buildvcs=false -o "$3.$$" ./cmd/mqtd
			  mv "$3.$$" "$3"
			fi
			ln -s "$3" mqtd`
		kept := filepath.Join(cache, "mqtd-test", strings.Join([]string{commit, runtime.GOOS, runtime.GOARCH}, "-"))
		cmd := exec.CommandContext(context.Background(), "sh", "-c", script, "sh", root, commit, kept)
		cmd.Dir = folder
		return cmd, nil
	})
}

// Edit replaces some text in one of the project's files.
type Edit struct{ File, Old, New string }

// Edited returns the path of mqtd as it would be after some edits, each to a file of its own. It stands for a later release.
func Edited(t testing.TB, name string, edits ...Edit) string {
	t.Helper()
	return buildOnce(t, name, func(root, folder string) (*exec.Cmd, error) {
		replaced := map[string]string{}
		for i, edit := range edits {
			original, edited := filepath.Join(root, edit.File), filepath.Join(folder, strconv.Itoa(i))
			text, err := os.ReadFile(original)
			if err != nil {
				return nil, err
			} else if !strings.Contains(string(text), edit.Old) {
				return nil, fmt.Errorf("%s lacks %q", edit.File, edit.Old)
			}
			if err := os.WriteFile(edited, []byte(strings.ReplaceAll(string(text), edit.Old, edit.New)), 0o644); err != nil {
				return nil, err
			}
			replaced[original] = edited
		}
		overlay, _ := json.Marshal(map[string]map[string]string{"Replace": replaced}) // It holds only text.
		cmd := exec.CommandContext(context.Background(), "go", "build", "-overlay", filepath.Join(folder, "overlay.json"), "-o", filepath.Join(folder, "mqtd"), "./cmd/mqtd")
		cmd.Dir = root
		return cmd, os.WriteFile(filepath.Join(folder, "overlay.json"), overlay, 0o644)
	})
}
