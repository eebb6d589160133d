package pgtest

import (
	"testing"

	"github.com/mqtd/mqtd/internal/sqltext"
)

// Prefix starts the unqualified names of an MQT's hidden objects: m12_.
func (db *DB) Prefix(t testing.TB, mqt string) string {
	t.Helper()
	return "m" + db.Value(t, "SELECT id FROM mqtd_internal.mqts WHERE relation = "+sqltext.Literal(mqt)+"::regclass") + "_"
}

// LogID is that of a source's log.
func (db *DB) LogID(t testing.TB, source string) string {
	t.Helper()
	return db.Value(t, "SELECT id FROM mqtd_internal.logs WHERE relation = "+sqltext.Literal(source)+"::regclass")
}

// Log is the qualified name of a source's log.
func (db *DB) Log(t testing.TB, source string) string {
	t.Helper()
	return "mqtd_internal.l" + db.LogID(t, source) + "_log"
}
