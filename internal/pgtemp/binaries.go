package pgtemp

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
)

// ErrNoBinaries means that PostgreSQL's server programs were not found.
var ErrNoBinaries = errors.New("PostgreSQL's server programs (initdb, postgres) were not found")

// installFolders lists, by preference, where packages put programs that they keep off PATH.
// scripts/install-tools looks in the same places.
var installFolders = []string{
	"/usr/lib/postgresql/*/bin",
	"/usr/pgsql-*/bin",
	"/usr/libexec/postgresql*",
	"/opt/homebrew/opt/postgresql*/bin",
	"/usr/local/opt/postgresql*/bin",
	"/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
}

// FindBin returns the folder of PostgreSQL's programs: PG_BIN, else that of
// the initdb on PATH, else the newest that a system package installed.
func FindBin() (string, error) {
	if folder := os.Getenv("PG_BIN"); folder != "" {
		if !holdsServer(folder) {
			return "", fmt.Errorf("%w in PG_BIN (%s)", ErrNoBinaries, folder)
		}
		return filepath.Abs(folder)
	}
	if initdb, err := exec.LookPath("initdb"); err == nil {
		if target, err := filepath.EvalSymlinks(initdb); err == nil && holdsServer(filepath.Dir(target)) {
			return filepath.Dir(target), nil
		}
	}
	for _, pattern := range installFolders {
		if folder := newest(pattern); folder != "" {
			return folder, nil
		}
	}
	return "", fmt.Errorf("%w: install PostgreSQL 15 or later, or set PG_BIN to the folder that holds them", ErrNoBinaries)
}

// holdsServer asks for both programs, since some client packages ship initdb alone.
func holdsServer(folder string) bool {
	for _, program := range []string{"initdb", "postgres"} {
		if _, err := os.Stat(filepath.Join(folder, program)); err != nil {
			return false
		}
	}
	return true
}

var versionInPath = regexp.MustCompile(`(\d+)[.\d]*(?:/bin)?$`)

// newest compares versions as numbers, because "9.6" sorts after "15".
func newest(pattern string) string {
	folders, _ := filepath.Glob(pattern) // fails only on a malformed pattern
	best, bestVersion := "", -1
	for _, folder := range folders {
		version := 0
		if match := versionInPath.FindStringSubmatch(folder); match != nil {
			version, _ = strconv.Atoi(match[1])
		}
		if version > bestVersion && holdsServer(folder) {
			best, bestVersion = folder, version
		}
	}
	return best
}
