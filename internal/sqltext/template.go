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

// indent shifts every line but the first, except inside quotes, where a line break is data. It does
// not know dollar quotes: a body quoted that way is code, and the quotes within it are balanced.
func indent(sql, margin string) string {
	if margin == "" {
		return sql
	}
	var shifted strings.Builder
	shifted.Grow(len(sql) + strings.Count(sql, "\n")*len(margin))
	var closing byte // what ends the quote or the comment that is open
	written := 0
	for i := range len(sql) {
		switch c := sql[i]; {
		case c == '\n' && (closing == 0 || closing == c):
			shifted.WriteString(sql[written : i+1])
			shifted.WriteString(margin)
			written, closing = i+1, 0
		case c == closing:
			closing = 0
		case closing != 0:
		case c == '\'' || c == '"':
			closing = c
		case c == '-' && strings.HasPrefix(sql[i:], "--"):
			closing = '\n'
		}
	}
	shifted.WriteString(sql[written:])
	return shifted.String()
}
