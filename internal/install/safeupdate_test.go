package install_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

var (
	writeStart = regexp.MustCompile(`\bDELETE\s+FROM\b|\bUPDATE\s+(?:ONLY\s+)?\S+(?:\s+AS\s+\w+)?\s+SET\b`)
	writeToken = regexp.MustCompile(`[();]|\bWHERE\b`)
)

// bareWrites returns the DELETEs and UPDATEs in some text that have no WHERE of their own.
// It reads text and no parse tree, since many are put together in strings.
func bareWrites(text string) (bare []string) {
	for _, start := range writeStart.FindAllStringIndex(text, -1) {
		if rest := text[start[0]:]; !hasWhere(rest) {
			line, _, _ := strings.Cut(rest, "\n")
			bare = append(bare, line)
		}
	}
	return bare
}

func hasWhere(statement string) bool {
	depth := 0
	for _, token := range writeToken.FindAllString(statement, 1000) {
		switch {
		case token == "(":
			depth++
		case token == ")" && depth > 0:
			depth--
		case depth == 0:
			return token == "WHERE"
		}
	}
	return false
}

// The library pg-safeupdate, which Supabase loads for its API, refuses such statements, in triggers too.
// The golden files stand for the generated code.
func TestEveryWriteHasAWhere(t *testing.T) {
	const sample = "WITH d AS (DELETE FROM a) SELECT WHERE true;\nUPDATE b SET n = (SELECT 1 WHERE true);\nDELETE FROM c USING (TABLE d) AS d WHERE true;"
	if got := bareWrites(sample); len(got) != 2 {
		t.Fatalf("found %q in the sample, want its first two statements", got)
	}
	project := os.DirFS(pgtest.Root(t))
	err := fs.WalkDir(project, ".", func(name string, _ fs.DirEntry, err error) error {
		if slices.Contains([]string{"testdata", "examples", "e2e", "bench"}, name) {
			return fs.SkipDir
		}
		if err != nil || path.Ext(name) != ".sql" && path.Ext(name) != ".golden" {
			return err
		}
		text, err := fs.ReadFile(project, name)
		for _, write := range bareWrites(string(text)) {
			t.Errorf("%s: no WHERE in %s", name, write)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
