package e2e

import (
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mqtd/mqtd/internal/pgtemp"
	"github.com/mqtd/mqtd/internal/pgtest"
)

var (
	fencedBlock = regexp.MustCompile("(?s)```(sh|console)\n(.*?)```")
	// measured matches the times, sizes and gains that differ from one run to the next.
	measured = regexp.MustCompile(`[\d.]+( ms| s| kB| MB|x)\b`)
)

// TestWalkthrough runs every command of the page as it is printed. The lines shown after one must be among its output, in order.
func TestWalkthrough(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(filepath.Join(pgtest.Root(t), "docs", "walkthrough.md"))
	if err != nil {
		t.Fatal(err)
	}
	db := pgtest.New(t)
	address, err := url.Parse(db.URL)
	if err != nil {
		t.Fatal(err)
	}
	environment := append(pgtemp.Environ(),
		"PGHOST="+address.Hostname(), "PGPORT="+address.Port(), "PGUSER="+address.User.Username(), "PGDATABASE="+address.Path[1:], "PSQLRC="+os.DevNull,
		"PATH="+strings.Join([]string{filepath.Dir(pgtest.Binary(t)), db.Server.Program(""), os.Getenv("PATH")}, string(os.PathListSeparator)))
	run := func(command string, shown []string) {
		if arguments, isBackground := strings.CutSuffix(command, " &"); isBackground {
			db.Start(t, strings.Fields(arguments)[1:]...)
			return
		}
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(200 * time.Millisecond) {
			shell := exec.Command("bash", "-ec", command)
			shell.Dir, shell.Env = db.Dir, environment
			output, err := shell.CombinedOutput()
			if err == nil && !strings.Contains(string(output), "ERROR") && showsLines(string(output), shown) {
				return
			}
			// A query may have to wait for the daemon.
			if err != nil || !strings.Contains(command, `-c "SELECT`) || time.Now().After(deadline) {
				t.Fatalf("%s\ngives (%v):\n%s\nand the page shows:\n%s", command, err, output, strings.Join(shown, "\n"))
			}
		}
	}
	for _, block := range fencedBlock.FindAllStringSubmatch(string(page), -1) {
		if block[1] == "sh" {
			run(block[2], nil)
			continue
		}
		for _, exchange := range strings.Split("\n"+strings.TrimSpace(block[2]), "\n$ ")[1:] {
			lines := strings.Split(exchange, "\n")
			run(lines[0], lines[1:])
		}
	}
	db.AssertEqual(t, "revenue", "SELECT region, count(*) AS sales, sum(amount) AS total FROM sales JOIN stores ON stores.id = store GROUP BY region")
}

func showsLines(output string, shown []string) bool {
	plain := func(line string) string {
		return strings.Join(strings.Fields(measured.ReplaceAllString(line, "#")), " ")
	}
	rest := strings.Split(output, "\n")
	for _, want := range shown {
		i := slices.IndexFunc(rest, func(line string) bool { return plain(line) == plain(want) })
		if i < 0 {
			return false
		}
		rest = rest[i+1:]
	}
	return true
}
