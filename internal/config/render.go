package config

import (
	"cmp"
	"errors"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/mqtd/mqtd/internal/schedule"
)

// YAML renders the table as an item for the list "tables:", leaving out defaults.
func (t Table) YAML() (string, error) {
	entry := tableEntry{
		Name:        t.Name,
		Query:       strings.TrimSpace(t.Query),
		Refresh:     unlessDefault(t.Refresh, RefreshDeferred),
		Method:      unlessDefault(t.Method, MethodAuto),
		Realtime:    t.Realtime,
		Capture:     unlessDefault(t.Capture, CaptureTrigger),
		Schedule:    t.Schedule,
		DependsOn:   t.DependsOn,
		Timezone:    t.Timezone,
		InsertsOnly: t.InsertsOnly,
		Freeze:      t.Freeze,
		Expire:      t.Expire,
		NoData:      t.NoData,
	}
	entry.CreateIndexes = t.CreateIndexes
	if lag := schedule.LagOf(t.Schedule); lag > 0 {
		entry.Schedule, entry.Lag = "", lag.String()
	}
	for _, index := range t.Indexes {
		entry.Indexes = append(entry.Indexes, index.Create(t.Name, ""))
	}
	if t.Timeout > 0 {
		entry.Timeout = t.Timeout.String()
	}
	return render(entry)
}

// YAML renders the feed as an item for the list "feeds:", leaving out defaults.
func (f Feed) YAML() (string, error) {
	return render(feedEntry{
		Name:     f.Name,
		Query:    strings.TrimSpace(f.Query),
		To:       f.To,
		From:     f.From,
		Backfill: f.Backfill,
		OnError:  unlessDefault(f.OnError, OnErrorFail),
	})
}

// YAML renders the inlet as an item for the list "inlets:".
func (i Inlet) YAML() (string, error) { return render(inletEntry(i)) }

// YAML renders the tables, feeds and inlets as a config file.
func (c Config) YAML() (string, error) {
	tables, tablesErr := renderList("tables", c.Tables)
	feeds, feedsErr := renderList("feeds", c.Feeds)
	inlets, inletsErr := renderList("inlets", c.Inlets)
	return cmp.Or(tables, "tables: []\n") + feeds + inlets, errors.Join(tablesErr, feedsErr, inletsErr)
}

func renderList[T interface{ YAML() (string, error) }](key string, entries []T) (string, error) {
	if len(entries) == 0 {
		return "", nil
	}
	text := key + ":\n"
	for _, entry := range entries {
		item, err := entry.YAML()
		if err != nil {
			return "", err
		}
		text += item
	}
	return text, nil
}

func unlessDefault[T ~string](value, fallback T) T {
	if value == fallback {
		return ""
	}
	return value
}

func render[T tableEntry | feedEntry | inletEntry](entry T) (string, error) {
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode([]T{entry}); err != nil {
		return "", err
	}
	err := encoder.Close()
	return text.String(), err
}
