package sqltext_test

import (
	"testing"

	"github.com/mqtd/mqtd/internal/sqltext"
)

func TestUsersTextStaysText(t *testing.T) {
	for _, c := range []struct{ got, want string }{
		{sqltext.Ident("a.b", `c"d`), `"a.b"."c""d"`},
		{sqltext.Literal(`it's`), `'it''s'`},
		{sqltext.Literal(`a\'`), `E'a\\'''`},
		{sqltext.Dollar("'$body$'"), "$body_$\n'$body$'\n$body_$"},
		{sqltext.Fill("SELECT {a}, {b}", sqltext.Holes{"a": "'{b}'", "b": "1"}), "SELECT '{b}', 1"},
		{sqltext.Parens("SELECT 'a\nb',\n\"c\nd\" -- it's\nFROM t"), "(\n  SELECT 'a\nb',\n  \"c\nd\" -- it's\n  FROM t\n)"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}
