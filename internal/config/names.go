package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const identifier = `"(?:[^"]|"")+"|[^\s".,]+`

var qualifiedName = regexp.MustCompile(`^(?:(` + identifier + `)\s*\.\s*)?(` + identifier + `)$`)

// identity is a name as PostgreSQL reads it: Sales, sales and "sales" have the same one.
type identity struct{ schema, name string }

func checkName(key, name string) error {
	if name == "" {
		return fmt.Errorf("%s is missing", key)
	}
	if !qualifiedName.MatchString(name) {
		return fmt.Errorf(`%s is not one name as SQL spells it, such as sales, report.sales or '"Sales Totals"'`, key)
	}
	return nil
}

// identify takes a name that checkName has passed.
func identify(name string) identity {
	parts := qualifiedName.FindStringSubmatch(name)
	return identity{fold(parts[1]), fold(parts[2])}
}

func fold(part string) string {
	if strings.HasPrefix(part, `"`) {
		return part[1 : len(part)-1]
	}
	// PostgreSQL folds only ASCII letters.
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r - 'A' + 'a'
		}
		return r
	}, part)
}

func checkDuplicates(config Config) error {
	var faults []error
	kinds := map[identity]string{}
	claim := func(kind, name string) {
		id := identify(name)
		if earlier, taken := kinds[id]; taken {
			faults = append(faults, fmt.Errorf("%s %s: an earlier %s has the same name", kind, name, earlier))
		}
		kinds[id] = kind
	}
	for _, table := range config.Tables {
		claim("table", table.Name)
	}
	for _, inlet := range config.Inlets {
		claim("inlet", inlet.Name)
	}
	clear(kinds) // a feed is no relation, so it may share a name with one
	for _, feed := range config.Feeds {
		claim("feed", feed.Name)
	}
	return errors.Join(faults...)
}

func checkCycles(tables []Table) error {
	dependencies := map[identity][]string{}
	for _, table := range tables {
		dependencies[identify(table.Name)] = table.DependsOn
	}
	var path []string
	onPath := map[identity]int{}
	var visit func(name string) error
	visit = func(name string) error {
		id := identify(name)
		if start, found := onPath[id]; found {
			cycle := append(slices.Clone(path[start:]), name)
			return fmt.Errorf("table %s: depends_on forms a cycle: %s", cycle[0], strings.Join(cycle, " -> "))
		}
		onPath[id], path = len(path), append(path, name)
		for _, next := range dependencies[id] {
			if err := visit(next); err != nil {
				return err
			}
		}
		path = path[:len(path)-1]
		delete(onPath, id)
		delete(dependencies, id) // cleared, so no later visit descends again
		return nil
	}
	for _, table := range tables {
		if err := visit(table.Name); err != nil {
			return err
		}
	}
	return nil
}
