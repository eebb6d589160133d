// Package catalog reads pg_catalog and mqtd's own tables.
package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

// ID identifies an MQT. A later one has a greater ID.
type ID int

// Prefix starts the names of an MQT's hidden objects.
func (id ID) Prefix() string { return "m" + id.String() }

// Object is the qualified name of one of an MQT's hidden objects.
func (id ID) Object(name string) string { return planner.Schema + "." + id.Prefix() + "_" + name }

func (id ID) String() string { return strconv.Itoa(int(id)) }

// MQT is a row of mqtd's catalog.
type MQT struct {
	ID ID
	// Table is its definition, with Name as a user would type it now. DependsOn is left empty: see WaitsFor.
	config.Table
	// Relation is what users name and Stored what holds the rows, both quoted and qualified.
	// Relation is empty if it was dropped behind mqtd's back.
	Relation, Stored string
	Settings         Settings
	// WaitsFor are the MQTs named by DependsOn; Reads are those in its query.
	WaitsFor, Reads []ID
	// FullRefreshReason says why it has no incremental plan, and NeedsReplan why its plan must be made anew.
	FullRefreshReason, NeedsReplan string
	// Broken is set when something that its query reads was dropped.
	Broken                              bool
	Published, Indexed, Paused, Applied bool
	// Filled is set once it has been refreshed.
	Filled bool
	// OverInlet is set when it reads an inlet, and so is InsertsOnly whether that was asked for or not.
	OverInlet bool
}

// Inline tells whether writers maintain it.
func (m *MQT) Inline() bool { return m.Refresh != config.RefreshDeferred }

// Description is what is kept of a plan.
type Description struct {
	Parts   []planner.Part  `json:"parts"`
	Advice  []string        `json:"advice"`
	Indexes []planner.Index `json:"indexes"`
	Stores  []string        `json:"stores"`
	Program planner.Program `json:"program"`
	// Drain is the WITH list that takes the staged changes, and Arguments hand them to Program.
	Drain     string   `json:"drain"`
	Arguments []string `json:"arguments"`
	// Columns and Values are those of planner.Output.
	Columns   []string       `json:"columns"`
	Values    []string       `json:"values"`
	Reload    planner.Reload `json:"reload"`
	Clock     bool           `json:"clock"`
	Canonical string         `json:"canonical"`
	Ties      bool           `json:"ties"`
	Unordered bool           `json:"unordered"`
	Arbitrary bool           `json:"arbitrary"`
}

// MQTs is all of a database's MQTs, oldest first.
type MQTs []*MQT

// Load reads the catalog.
func Load(ctx context.Context, q pg.Querier) (MQTs, error) {
	rows, err := q.Query(ctx, `
		SELECT id, names.name,
		       coalesce((pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, relation, 0)).identity, ''),
		       coalesce((pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, stored, 0)).identity, ''),
		       query, refresh, method, realtime, capture, schedule, (extract(epoch FROM timeout) * 1e9)::bigint, inserts_only,
		       settings, depends_on, reads, unplanned, coalesce(outdated, ''),
		       pg_catalog.to_regclass('mqtd_internal.m' || id || '_anchor') IS NULL,
		       published, indexed, paused, applied, last_success IS NOT NULL,
		       id IN (SELECT mqt FROM mqtd_internal.sources JOIN mqtd_internal.inlets USING (relation))
		FROM mqtd_internal.mqts
		JOIN mqtd_internal.names USING (id)
		JOIN mqtd_internal.states ON mqt = id
		ORDER BY id`)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all MQTs
	for rows.Next() {
		m := &MQT{}
		var timeout int64
		if err := rows.Scan(&m.ID, &m.Name, &m.Relation, &m.Stored, &m.Query, &m.Refresh, &m.Method, &m.Realtime, &m.Capture,
			&m.Schedule, &timeout, &m.InsertsOnly, &m.Settings, &m.WaitsFor, &m.Reads, &m.FullRefreshReason, &m.NeedsReplan, &m.Broken,
			&m.Published, &m.Indexed, &m.Paused, &m.Applied, &m.Filled, &m.OverInlet); err != nil {
			return nil, err
		}
		m.Timeout, m.Timezone = time.Duration(timeout), m.Settings["TimeZone"]
		all = append(all, m)
	}
	return all, rows.Err()
}

// Describe reads what is kept of an MQT's plan.
func Describe(ctx context.Context, q pg.Querier, id ID) (description Description, err error) {
	err = q.QueryRow(ctx, "SELECT plan FROM mqtd_internal.mqts WHERE id = $1", int(id)).Scan(&description)
	return description, err
}

// ByID returns an MQT, or nil.
func (all MQTs) ByID(id ID) *MQT {
	if i, found := slices.BinarySearchFunc(all, id, func(m *MQT, id ID) int { return int(m.ID - id) }); found {
		return all[i]
	}
	return nil
}

// Find returns the MQT that a name stands for under the user's search_path.
func (all MQTs) Find(ctx context.Context, db *pg.DB, name string) (*MQT, error) {
	relation, err := db.Resolve(ctx, name)
	if err != nil {
		return nil, err
	}
	if relation == "" {
		return nil, fmt.Errorf("there is no table %s; mqtd status lists the materialized query tables", name)
	}
	if i := slices.IndexFunc(all, func(m *MQT) bool { return m.Relation == relation && m.Published }); i >= 0 {
		return all[i], nil
	}
	return nil, fmt.Errorf("%s is not a materialized query table; mqtd status lists those that are", name)
}

// Readers returns the MQTs whose queries read one.
func (all MQTs) Readers(id ID) MQTs {
	return slices.DeleteFunc(slices.Clone(all), func(m *MQT) bool { return !slices.Contains(m.Reads, id) })
}

// WithReaders adds the MQTs that read some, at any depth.
func (all MQTs) WithReaders(some MQTs) MQTs {
	found := slices.Clone(some)
	for i := 0; i < len(found); i++ {
		for _, reader := range all.Readers(found[i].ID) {
			if reader.Published && !slices.Contains(found, reader) {
				found = append(found, reader)
			}
		}
	}
	return found
}

// InOrder returns some MQTs and all that they read, each after those that it reads.
func (all MQTs) InOrder(some MQTs) MQTs {
	var ordered MQTs
	seen := map[*MQT]bool{nil: true}
	var visit func(*MQT)
	visit = func(m *MQT) {
		if seen[m] {
			return
		}
		seen[m] = true
		for _, id := range m.Reads {
			visit(all.ByID(id))
		}
		ordered = append(ordered, m)
	}
	for _, m := range all {
		if slices.Contains(some, m) {
			visit(m)
		}
	}
	return ordered
}

// Names returns the MQTs' names.
func (all MQTs) Names() []string {
	names := make([]string, len(all))
	for i, m := range all {
		names[i] = m.Name
	}
	return names
}

// Numbers converts IDs for use as a query's argument.
func Numbers(ids []ID) []int {
	numbers := make([]int, len(ids))
	for i, id := range ids {
		numbers[i] = int(id)
	}
	return numbers
}

// JSON encodes settings or a description for use as a query's argument.
func JSON[T Settings | Description](value T) string {
	encoded, _ := json.Marshal(value) // Both hold only plain values.
	return string(encoded)
}

// Relations implements pg.Subject: they are the MQT's own, and all that it reads.
func (id ID) Relations(ctx context.Context, q pg.Querier) ([]uint32, error) {
	if id == 0 {
		return nil, nil
	}
	return pg.Column[uint32](ctx, q, `
		SELECT relation FROM mqtd_internal.relations_of(pg_catalog.to_regclass($1))
		UNION SELECT member FROM mqtd_internal.sources, mqtd_internal.members(sources) WHERE mqt = $2
		UNION SELECT pg_catalog.unnest(ARRAY[relation, stored]) FROM mqtd_internal.mqts WHERE id = $2
		UNION SELECT oid FROM pg_catalog.pg_class WHERE relnamespace = 'mqtd_internal'::regnamespace AND pg_catalog.starts_with(relname, $3)`,
		id.Object("anchor"), int(id), id.Prefix()+"_")
}
