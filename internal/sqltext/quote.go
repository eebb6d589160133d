// Package sqltext quotes names and text for SQL, and fills SQL templates.
package sqltext

import (
	"strings"

	"github.com/jackc/pgx/v5"
)

// MaxName is the longest identifier that PostgreSQL keeps, in bytes.
const MaxName = 63

// Ident quotes a name, or the parts of a qualified one.
func Ident(parts ...string) string {
	return pgx.Identifier(parts).Sanitize()
}

// Literal quotes text so that it reads the same under either standard_conforming_strings.
func Literal(text string) string {
	quoted := "'" + strings.ReplaceAll(text, "'", "''") + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(quoted, `\`, `\\`)
	}
	return quoted
}

// Dollar quotes a function's body with a tag that the body lacks.
func Dollar(body string) string {
	tag := "$body"
	for strings.Contains(body, tag) {
		tag += "_"
	}
	return tag + "$\n" + body + "\n" + tag + "$"
}
