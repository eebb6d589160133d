package catalog_test

import (
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

func TestAdviceNamesTheIndexesThatLookupsLack(t *testing.T) {
	v := openViews(t, `
		CREATE DOMAIN number AS int;
		CREATE TABLE keys (id int PRIMARY KEY, word text UNIQUE, day date UNIQUE);
		CREATE TABLE t (n int, m number, mail varchar(40), gone bool, at timestamptz, doc jsonb)`)
	const byMail, living = "SELECT id FROM keys JOIN t ON lower(mail) = word", "SELECT id FROM keys JOIN t ON n = id WHERE NOT gone AND m > 0"
	for _, c := range []struct{ query, index, want string }{
		{"SELECT id FROM keys JOIN t ON mail = word", "", `"mail"`},
		{"SELECT id FROM keys JOIN t ON m = id", "", `"m"`},
		{"SELECT id FROM keys JOIN t ON mail = word", "(mail, n)", ""},
		{byMail, "(mail)", `(lower("mail"::text))`},
		{byMail, "(lower(mail))", ""},
		{"SELECT percent_rank() OVER (PARTITION BY doc ->> 'kind', n ORDER BY at) FROM t", "", `(("doc" ->> 'kind'::text)), "n"`},
		{"SELECT percent_rank() OVER (PARTITION BY doc ->> 'kind' ORDER BY at) FROM t", "((doc ->> 'kind'))", ""},
		{"SELECT id FROM keys JOIN t ON at::date = day", "", ""},
		{living, "(n) WHERE NOT gone", ""},
		{living, "(n) WHERE n IS NOT NULL AND m > 0", ""},
		{living, "(n) WHERE gone", `"n"`},
		{living, "(n) WHERE t.* IS NOT NULL", `"n"`},
	} {
		v.run(t, "DROP INDEX IF EXISTS public.given")
		if c.index != "" {
			v.run(t, "CREATE INDEX given ON public.t "+c.index)
		}
		advice := v.advice(t, c.query)
		if got := strings.TrimSuffix(strings.TrimPrefix(advice, `CREATE INDEX ON "public"."t" (`), ")"); got != c.want {
			t.Errorf("%s, with the index %s: got %s, want %s", c.query, c.index, advice, c.want)
		} else if advice != "" {
			v.run(t, "SAVEPOINT advised", advice)
			if again := v.advice(t, c.query); again != "" {
				t.Errorf("%s is advised after %s", again, advice)
			}
			v.run(t, "ROLLBACK TO advised")
		}
	}
}

func (v views) run(t *testing.T, statements ...string) {
	t.Helper()
	if err := pg.Run(t.Context(), v, statements...); err != nil {
		t.Fatal(err)
	}
}

func (v views) advice(t *testing.T, query string) string {
	t.Helper()
	reader, request := v.request(t, query)
	plan, err := planner.Build(t.Context(), reader, request)
	if err != nil {
		t.Fatalf("%s: %v", query, err)
	}
	return strings.Join(plan.Advice, "; ")
}
