package config

import "testing"

func TestParseIndex(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"store, day":              "CREATE INDEX ON t (store, day)",
		"unique (lower(name))":    "CREATE UNIQUE INDEX ON t (lower(name))",
		"USING gin (tags)":        "CREATE INDEX ON t USING gin (tags)",
		"create index on x.y(a);": "CREATE INDEX ON t (a)",
		"unique_visitors":         "CREATE INDEX ON t (unique_visitors)",
		`CREATE UNIQUE INDEX IF NOT EXISTS "On" ON "a b" (a) WHERE a > 0`: `CREATE UNIQUE INDEX "On" ON t (a) WHERE a > 0`,
		"DROP TABLE sales": "",
	} {
		index, err := ParseIndex(text)
		if got := index.Create("t", ""); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%s: got %s and %v, want %s", text, got, err, want)
		}
	}
}
