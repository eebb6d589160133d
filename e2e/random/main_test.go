package random

import (
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// shortByDefault makes a run without flags a short one, from a fixed seed.
func shortByDefault(t *testing.T) {
	t.Helper()
	if !strings.Contains(strings.Join(os.Args, " "), "-rapid.") {
		for name, value := range map[string]string{"rapid.checks": "8", "rapid.seed": "1", "rapid.nofailfile": "true"} {
			if err := flag.Set(name, value); err != nil {
				t.Fatal(err)
			}
		}
	}
}
