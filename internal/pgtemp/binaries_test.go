package pgtemp

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestEmptyPGBinIsAnError(t *testing.T) {
	t.Setenv("PG_BIN", t.TempDir())
	if _, err := Start(t.Context(), Options{}); !errors.Is(err, ErrNoBinaries) {
		t.Errorf("got %v, want ErrNoBinaries", err)
	}
}

func TestNewestWholeInstallWins(t *testing.T) {
	root := t.TempDir()
	for version, programs := range map[string][]string{
		"9.6": {"initdb", "postgres"},
		"15":  {"initdb", "postgres"},
		"18":  {"initdb", "psql"},
	} {
		folder := filepath.Join(root, version, "bin")
		must(t, os.MkdirAll(folder, 0o700))
		for _, program := range programs {
			must(t, os.WriteFile(filepath.Join(folder, program), nil, 0o600))
		}
	}
	if got, want := newest(root+"/*/bin"), root+"/15/bin"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
