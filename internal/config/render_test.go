package config

import "testing"

func rendered(t *testing.T, entry interface{ YAML() (string, error) }) string {
	t.Helper()
	text, err := entry.YAML()
	must(t, err)
	return text
}

func TestRenderLeavesOutDefaults(t *testing.T) {
	const want = "- name: plain\n  query: SELECT 2\n  depends_on: [made_elsewhere]\n"
	if got := rendered(t, full.Tables[1]); got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}

func TestRenderedEntriesLoadAgain(t *testing.T) {
	text := "tables:\n" + rendered(t, full.Tables[0]) + rendered(t, full.Tables[1]) +
		"feeds:\n" + rendered(t, full.Feeds[0]) + "inlets:\n" + rendered(t, full.Inlets[0])
	expectConfig(t, text, Config{Tables: full.Tables, Feeds: full.Feeds, Inlets: full.Inlets})

	for _, query := range []string{"SELECT 'a: b' # 1", "SELECT \n\t1\n\n---\n", "-- c\nSELECT '\r\n😀'"} {
		table := full.Tables[1]
		table.Query = query + ";"
		expectConfig(t, "tables:\n"+rendered(t, table), Config{Tables: []Table{table}})
	}
}
