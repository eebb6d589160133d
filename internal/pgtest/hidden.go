package pgtest

import "testing"

// Prefix starts the unqualified names of an MQT's hidden objects: m12_.
func (db *DB) Prefix(t testing.TB, mqt string) string {
	t.Helper()
	return "m" + db.Value(t, "SELECT id FROM mqtd_internal.mqts WHERE relation = '"+mqt+"'::regclass") + "_"
}

// LogID is that of a source's log.
func (db *DB) LogID(t testing.TB, source string) string {
	t.Helper()
	return db.Value(t, "SELECT id FROM mqtd_internal.logs WHERE relation = '"+source+"'::regclass")
}

// Log is the qualified name of a source's log.
func (db *DB) Log(t testing.TB, source string) string {
	t.Helper()
	return "mqtd_internal.l" + db.LogID(t, source) + "_log"
}
