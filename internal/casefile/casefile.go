// Package casefile reads the SQL cases under testdata. A case is a series of sections:
//
//	-- @modes deferred realtime   optional: the modes that it applies to
//	-- @setup                     a psql script
//	-- @table NAME [options]      a query; a later one may read an earlier one
//	-- @step [label]              a psql script; afterwards every table must equal its query
//
// A table's options are any-method, exact and may-raise; see Table.
package casefile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Case is one file.
type Case struct {
	// Name is the file's folder and base name, such as "core/joins".
	Name   string
	Modes  []Mode
	Setup  string
	Tables []Table
	Steps  []Step
}

// Table is a query to maintain.
type Table struct {
	Name  string
	Query string
	// AnyMethod means that its refresh need not be incremental.
	AnyMethod bool
	// Exact means that 1.0 differs from 1.00.
	Exact bool
	// MayRaise lets the query raise an error, and then its refresh must fail too.
	MayRaise bool
}

// Step is a psql script that changes the sources.
type Step struct {
	Label  string
	Script string
}

// ReadAll reads every .sql file under a folder, in order of their paths.
func ReadAll(folder string) ([]Case, error) {
	var cases []Case
	err := filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || filepath.Ext(path) != ".sql" {
			return err
		}
		c, err := Read(path)
		cases = append(cases, c)
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(cases) == 0 {
		return nil, fmt.Errorf("%s holds no case", folder)
	}
	return cases, nil
}

// Read reads one case.
func Read(path string) (Case, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return Case{}, err
	}
	c, err := parse(string(text))
	if err != nil {
		return Case{}, fmt.Errorf("%s: %w", path, err)
	}
	c.Name = filepath.Base(filepath.Dir(path)) + "/" + strings.TrimSuffix(filepath.Base(path), ".sql")
	return c, nil
}

var heading = regexp.MustCompile(`(?m)^-- @(\w+)(.*)\n?`)

func parse(text string) (Case, error) {
	c := Case{Modes: slices.Clone(AllModes)}
	bodies := heading.Split(text, -1)
	for i, match := range heading.FindAllStringSubmatch(text, -1) {
		if err := c.add(match[1], strings.Fields(match[2]), bodies[i+1]); err != nil {
			return Case{}, err
		}
	}
	if len(c.Tables) == 0 || len(c.Steps) == 0 {
		return Case{}, errors.New("a case needs a @table and a @step")
	}
	return c, nil
}

func (c *Case) add(section string, words []string, body string) (err error) {
	switch section {
	case "modes":
		c.Modes, err = parseModes(words)
	case "setup":
		c.Setup += body
	case "table":
		var table Table
		table, err = parseTable(words, body)
		c.Tables = append(c.Tables, table)
	case "step":
		c.Steps = append(c.Steps, Step{Label: strings.Join(words, " "), Script: body})
	default:
		err = fmt.Errorf("unknown section @%s", section)
	}
	return err
}

func parseTable(words []string, body string) (Table, error) {
	query := strings.TrimRight(strings.TrimSpace(body), ";")
	if len(words) == 0 || query == "" {
		return Table{}, errors.New("a @table needs a name and a query")
	}
	table := Table{Name: words[0], Query: query}
	for _, option := range words[1:] {
		switch option {
		case "any-method":
			table.AnyMethod = true
		case "exact":
			table.Exact = true
		case "may-raise":
			table.MayRaise = true
		default:
			return Table{}, fmt.Errorf("table %s: unknown option %q", table.Name, option)
		}
	}
	return table, nil
}
