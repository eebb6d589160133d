package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/schedule"
)

// tableEntry, feedEntry and inletEntry are entries as written, for both reading and rendering.
type tableEntry struct {
	Name        string   `yaml:"name"`
	Query       string   `yaml:"query"`
	File        string   `yaml:"file,omitempty"`
	Refresh     Refresh  `yaml:"refresh,omitempty"`
	Method      Method   `yaml:"method,omitempty"`
	Realtime    bool     `yaml:"realtime,omitempty"`
	Capture     Capture  `yaml:"capture,omitempty"`
	Schedule    string   `yaml:"schedule,omitempty"`
	Lag         string   `yaml:"lag,omitempty"`
	DependsOn   []string `yaml:"depends_on,omitempty,flow"`
	Timeout     string   `yaml:"timeout,omitempty"`
	Timezone    string   `yaml:"timezone,omitempty"`
	InsertsOnly bool     `yaml:"inserts_only,omitempty"`
	Freeze      string   `yaml:"freeze,omitempty"`
	Expire      string   `yaml:"expire,omitempty"`
	NoData      bool     `yaml:"no_data,omitempty"`

	CreateIndexes bool     `yaml:"create_indexes,omitempty"`
	Indexes       []string `yaml:"indexes,omitempty"`
}

type feedEntry struct {
	Name     string  `yaml:"name"`
	Query    string  `yaml:"query"`
	File     string  `yaml:"file,omitempty"`
	To       string  `yaml:"to"`
	From     string  `yaml:"from,omitempty"`
	Backfill bool    `yaml:"backfill,omitempty"`
	OnError  OnError `yaml:"on_error,omitempty"`
}

type inletEntry struct {
	Name    string `yaml:"name"`
	Columns string `yaml:"columns"`
}

func (e tableEntry) check(folder string) (Table, error) {
	faults := []error{
		checkName("name", e.Name),
		resolveQuery(&e.Query, e.File, folder),
		choose("refresh", &e.Refresh, RefreshDeferred, RefreshImmediate, RefreshCommit),
		choose("method", &e.Method, MethodAuto, MethodIncremental, MethodComplete, MethodAppend),
		choose("capture", &e.Capture, CaptureTrigger, CaptureLogical),
	}
	table := Table{
		Name: e.Name, Query: e.Query, Refresh: e.Refresh, Method: e.Method, Realtime: e.Realtime, Capture: e.Capture,
		DependsOn: e.DependsOn, Timezone: e.Timezone, InsertsOnly: e.InsertsOnly, NoData: e.NoData, CreateIndexes: e.CreateIndexes,
		Freeze: Condition(e.Freeze), Expire: Condition(e.Expire),
	}
	for _, text := range e.Indexes {
		index, err := ParseIndex(text)
		table.Indexes, faults = append(table.Indexes, index), append(faults, err)
	}
	for _, name := range e.DependsOn {
		faults = append(faults, checkName("depends_on", name))
	}
	if isSet(e.Schedule) {
		parsed, err := schedule.Parse(e.Schedule)
		table.Schedule = parsed.String()
		faults = append(faults, err)
	}
	if isSet(e.Lag) {
		var err error
		if table.Schedule, err = schedule.ForLag(e.Lag); err != nil {
			faults = append(faults, fmt.Errorf("lag: %w", err))
		} else if isSet(e.Schedule) {
			faults = append(faults, errors.New("lag takes the place of a schedule; leave one out"))
		}
	}
	if isSet(e.Timeout) {
		var err error
		if table.Timeout, err = schedule.ParseDuration(e.Timeout); err != nil {
			faults = append(faults, fmt.Errorf("timeout: %w", err))
		}
	}
	return table, errors.Join(faults...)
}

func (e feedEntry) check(folder string) (Feed, error) {
	faults := []error{
		checkName("name", e.Name),
		resolveQuery(&e.Query, e.File, folder),
		checkName("to", e.To),
		choose("on_error", &e.OnError, OnErrorFail, OnErrorKeep),
	}
	if e.From != "" {
		faults = append(faults, checkName("from", e.From))
	}
	feed := Feed{Name: e.Name, Query: e.Query, To: e.To, From: e.From, Backfill: e.Backfill, OnError: e.OnError}
	return feed, errors.Join(faults...)
}

func (e inletEntry) check() (Inlet, error) {
	err := checkName("name", e.Name)
	if e.Columns == "" {
		err = errors.Join(err, errors.New("columns is missing"))
	}
	return Inlet(e), err
}

// Condition is the value of freeze or expire as a Table holds it.
func Condition(text string) string {
	if text = strings.TrimSpace(text); isSet(text) {
		return text
	}
	return ""
}

func isSet(option string) bool { return option != "" && !strings.EqualFold(option, "none") }

// choose brings an option to lower case, or to its default, which is the first choice.
func choose[T ~string](key string, value *T, choices ...T) error {
	given := T(strings.ToLower(string(*value)))
	switch {
	case given == "":
		*value = choices[0]
	case slices.Contains(choices, given):
		*value = given
	default:
		return fmt.Errorf("%s is %q, but must be one of %q", key, *value, choices)
	}
	return nil
}

// resolveQuery reads the query from the file, if that is how the entry gives it.
func resolveQuery(query *string, file, folder string) error {
	switch {
	case *query != "" && file != "":
		return errors.New("give query or file, not both")
	case *query != "":
		return nil
	case file == "":
		return errors.New("query or file is missing")
	}
	if !filepath.IsAbs(file) {
		file = filepath.Join(folder, file)
	}
	text, err := ReadQueryFile(file)
	*query = strings.TrimSpace(text)
	return err
}
