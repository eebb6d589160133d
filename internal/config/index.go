package config

import (
	"errors"
	"regexp"
	"strings"
)

// Index is one of the user's own on a table.
type Index struct {
	// Name is spelled as in SQL. It is empty if the server is to choose one.
	Name   string
	Unique bool
	// Keys is all that follows the table's name in CREATE INDEX.
	Keys string
}

const plainIdentifier = `(?:"(?:[^"]|"")+"|[^\s".,(]+)`

var indexText = regexp.MustCompile(`(?is)^(?:CREATE\s+)?(UNIQUE\b\s*)?` +
	`(?:INDEX\s+(?:CONCURRENTLY\s+)?(?:IF\s+NOT\s+EXISTS\s+)?(?:(` + plainIdentifier + `)\s+)??ON\s+(?:` + plainIdentifier + `\.)?` + plainIdentifier + `\s*)?` +
	`((?:\(|USING\s).*?)[\s;]*$`)

var columnList = regexp.MustCompile(`^` + plainIdentifier + `(?:\s*,\s*` + plainIdentifier + `)*$`)

// ParseIndex reads a CREATE INDEX statement, or its short forms "UNIQUE (a, b)", "USING gin (a)" and "a, b".
func ParseIndex(text string) (Index, error) {
	if text = strings.TrimSpace(text); columnList.MatchString(text) {
		return Index{Keys: "(" + text + ")"}, nil
	}
	parts := indexText.FindStringSubmatch(text)
	if parts == nil {
		return Index{}, errors.New(`indexes: write each as a CREATE INDEX statement, or like "UNIQUE (store, day)"`)
	}
	return Index{Name: parts[2], Unique: parts[1] != "", Keys: parts[3]}, nil
}

// Create is the statement that builds it on a table. How is empty, or CONCURRENTLY.
func (i Index) Create(table, how string) string {
	words := []string{"CREATE"}
	if i.Unique {
		words = append(words, "UNIQUE")
	}
	words = append(words, "INDEX")
	for _, word := range []string{how, i.Name} {
		if word != "" {
			words = append(words, word)
		}
	}
	return strings.Join(append(words, "ON", table, i.Keys), " ")
}
