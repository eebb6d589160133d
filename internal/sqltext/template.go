package sqltext

import (
	"regexp"
	"strings"
)

// Holes maps the name of each hole in a template to its SQL.
type Holes map[string]string

var hole = regexp.MustCompile(`\{[a-z][a-z_]*\}`)

// Fill puts SQL into the {holes} of a template, indented like the line that holds the hole.
// The template's leading tabs and outer blank lines go, and so does a line left empty by its holes.
// The SQL put in is never searched for holes. An unknown hole is a fault in the template, and panics.
func Fill(template string, holes Holes) string {
	var lines []string
	for line := range strings.SplitSeq(strings.TrimSpace(template), "\n") {
		line = strings.TrimLeft(line, "\t")
		margin := line[:len(line)-len(strings.TrimLeft(line, " "))]
		filled := hole.ReplaceAllStringFunc(line, func(match string) string {
			sql, known := holes[match[1:len(match)-1]]
			if !known {
				panic("sqltext: nothing for the hole " + match)
			}
			return indent(sql, margin)
		})
		if line == "" || strings.TrimSpace(filled) != "" {
			lines = append(lines, filled)
		}
	}
	return strings.Join(lines, "\n")
}

// Parens wraps a query in parentheses, on lines of its own if it has several.
func Parens(query string) string {
	if !strings.Contains(query, "\n") {
		return "(" + query + ")"
	}
	return "(\n  " + indent(query, "  ") + "\n)"
}

// List joins items with commas, and starts a new line where one grows long.
func List(items []string) string {
	const width = 90
	var list strings.Builder
	used := 0
	for i, item := range items {
		if i > 0 && used+len(item) > width {
			list.WriteString(",\n")
			used = 0
		} else if i > 0 {
			list.WriteString(", ")
		}
		list.WriteString(item)
		used += len(item) + len(", ")
	}
	return indent(list.String(), "  ")
}

// unindentable matches what may hold a line break that is data: quoted text and names.
// Comments come first so that an apostrophe in one opens nothing.
var unindentable = regexp.MustCompile(`(?s)--[^\n]*|'[^']*'|"[^"]*"|\n`)

// indent shifts every line but the first, except inside quotes. It does not know dollar
// quotes: a body quoted that way is code, and the quotes within it are balanced.
func indent(sql, margin string) string {
	if margin == "" || !strings.Contains(sql, "\n") {
		return sql
	}
	return unindentable.ReplaceAllStringFunc(sql, func(match string) string {
		if match == "\n" {
			return "\n" + margin
		}
		return match
	})
}
