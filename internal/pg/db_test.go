package pg

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

func TestMessageWordsEveryJoinedError(t *testing.T) {
	first := &pgconn.PgError{Severity: "ERROR", Code: "22012", Message: "one", Hint: "Mend it."}
	second := &pgconn.PgError{Severity: "ERROR", Code: "55000", Message: "two"}
	if got := Message(errors.Join(fmt.Errorf("a: %w", first), fmt.Errorf("b: %w", second))); got != "a: one\nMend it.\nb: two" {
		t.Errorf("got %q", got)
	}
}

func TestOldServerIsRefused(t *testing.T) {
	if err := checkVersion("140011"); err == nil || !strings.Contains(err.Error(), "PostgreSQL 14, and mqtd needs 15") {
		t.Errorf("14 gave %v", err)
	}
	if err := checkVersion("150000"); err != nil {
		t.Errorf("15 gave %v", err)
	}
}
