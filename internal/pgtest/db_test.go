package pgtest

import (
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/mqtd/mqtd/internal/pgtemp"
)

func TestMain(m *testing.M) { Main(m) }

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestDatabasesAreSeparate(t *testing.T) {
	first, second := New(t), New(t)
	first.Exec(t, "CREATE TABLE mine ()")
	var failure *pgconn.PgError
	if err := second.Try("TABLE mine"); !errors.As(err, &failure) || failure.Code != "42P01" {
		t.Errorf("got %v, want undefined_table", err)
	}
}

func TestRoles(t *testing.T) {
	db := New(t)
	const who = "SELECT current_user, current_setting('is_superuser')"
	expect(t, db.Value(t, who), "app|off")
	expect(t, db.AsRole(pgtemp.Superuser).Value(t, who), "postgres|on")
}

func TestValueAndScriptPrintAlike(t *testing.T) {
	db := New(t)
	const rows, want = "VALUES ('é', true), (NULL, false)", "é|t\n|f"
	expect(t, db.Value(t, "SELECT 1; "+rows), want)
	expect(t, db.Script(t, "\\set unused 1\n"+rows), want)
}

func TestWaitUntilOutlastsErrors(t *testing.T) {
	db := New(t)
	created := make(chan error)
	go func() { created <- db.Try("CREATE TABLE late AS SELECT 1 FROM pg_sleep(0.1)") }()
	db.WaitUntil(t, "SELECT count(*) = 1 FROM late")
	must(t, <-created)
}

func TestDatabaseIsDroppedDespiteSlotAndTransaction(t *testing.T) {
	var name string
	t.Run("user", func(t *testing.T) {
		db := New(t)
		name = db.Name
		db.Exec(t, "SELECT pg_create_logical_replication_slot('left_behind', 'pgoutput')")
		_, err := db.Connect(t).Exec(t.Context(), "BEGIN; CREATE TABLE held ()")
		must(t, err)
	})
	expect(t, New(t).Value(t, "SELECT count(*) FROM pg_database WHERE datname = '"+name+"'"), "0")
}
