package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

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
	Broken bool
	// HasOldCode is set until it has been upgraded to the generator that is installed.
	HasOldCode                                      bool
	Published, Indexed, Paused, Applied, ReadsClock bool
	// IsBare is set while it has only its definition, and is recomputed. That counts as old code too.
	IsBare bool
	// Filled is set once it has been refreshed.
	Filled bool
	// OverInlet is set when it reads an inlet, and so is InsertsOnly whether that was asked for or not.
	OverInlet bool
	// IsDistributed is set when Citus keeps its rows in shards.
	IsDistributed bool
	// Horizons are what Freeze and Expire come to, and what earlier conditions have frozen.
	Horizons []planner.Horizon
	// PresentFreeze and PresentExpire are those conditions with the names that its columns have now.
	PresentFreeze, PresentExpire string
	// AddedBy is planner.Request's.
	AddedBy []int
}

// Inline tells whether writers maintain it.
func (m *MQT) Inline() bool { return m.Refresh != config.RefreshDeferred }

// IsView tells whether users know it as a view over its stored table. That is so for a real-time MQT,
// and for an inline one whose rows can change with no write, as when a partition is dropped.
func (m *MQT) IsView() bool { return m.Stored == m.ID.StoredTable() }

// HasPlan tells whether it can be maintained from its changes.
func (m *MQT) HasPlan() bool { return m.FullRefreshReason == "" }

// HoldsHistory tells whether it has rows that cannot be recomputed.
func (m *MQT) HoldsHistory() bool { return m.Accrues() || m.Freeze != "" }

// Accrues tells whether even its live rows are history.
func (m *MQT) Accrues() bool { return m.Method == config.MethodAppend || m.InsertsOnly }

// MQTs is all of a database's MQTs, oldest first, or some of them.
type MQTs []*MQT

// Load reads the catalog.
func Load(ctx context.Context, q pg.Querier) (MQTs, error) {
	rows, err := q.Query(ctx, `
		SELECT id, names.name,
		       coalesce((pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, relation, 0)).identity, ''),
		       coalesce((pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, stored, 0)).identity, ''),
		       query, refresh, method, realtime, capture, schedule, (extract(epoch FROM timeout) * 1e9)::bigint, inserts_only,
		       settings, depends_on, reads, coalesce(full_refresh_reason, ''), coalesce(needs_replan, ''), mqtd_internal.is_broken(id),
		       generator <> (TABLE mqtd_internal.generator), published, plans.indexed, paused, applied, reads_clock, last_success IS NOT NULL,
		       id IN (SELECT mqt FROM mqtd_internal.sources JOIN mqtd_internal.inlets USING (relation)), generator = 'none',
		       mqtd_internal.is_distributed(stored),
		       freeze_when, expire_when, to_jsonb(horizons), added_by,
		       CASE WHEN horizons <> '{}' THEN mqtd_internal.column_names(pg_catalog.to_regclass(mqtd_internal.hidden_name(id, 'query'))) END,
		       CASE WHEN horizons <> '{}' THEN mqtd_internal.column_names(relation) END
		FROM mqtd_internal.mqts
		JOIN mqtd_internal.names USING (id)
		JOIN mqtd_internal.states ON mqt = id
		JOIN mqtd_internal.plans USING (mqt)
		ORDER BY created_at, id`)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (*MQT, error) {
		m := &MQT{}
		var timeout int64
		var names columnNames
		err := row.Scan(&m.ID, &m.Name, &m.Relation, &m.Stored, &m.Query, &m.Refresh, &m.Method, &m.Realtime, &m.Capture,
			&m.Schedule, &timeout, &m.InsertsOnly, &m.Settings, &m.WaitsFor, &m.Reads, &m.FullRefreshReason, &m.NeedsReplan, &m.Broken,
			&m.HasOldCode, &m.Published, &m.Indexed, &m.Paused, &m.Applied, &m.ReadsClock, &m.Filled, &m.OverInlet, &m.IsBare, &m.IsDistributed,
			&m.Freeze, &m.Expire, &m.Horizons, &m.AddedBy, &names.written, &names.present)
		m.PresentFreeze, m.PresentExpire = names.follow(m.Freeze, m.Horizons, false), names.follow(m.Expire, m.Horizons, true)
		m.Timeout, m.Timezone = time.Duration(timeout), m.Settings["TimeZone"]
		return m, err
	})
}

// ByID returns an MQT, or nil.
func (all MQTs) ByID(id ID) *MQT {
	if i := slices.IndexFunc(all, func(m *MQT) bool { return m.ID == id }); i >= 0 {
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

// Where returns the MQTs that pass a test.
func (all MQTs) Where(test func(*MQT) bool) MQTs {
	return slices.DeleteFunc(slices.Clone(all), func(m *MQT) bool { return !test(m) })
}

// WithIDs returns the MQTs that have one of some IDs.
func (all MQTs) WithIDs(ids []ID) MQTs {
	return all.Where(func(m *MQT) bool { return slices.Contains(ids, m.ID) })
}

// Names returns the MQTs' names.
func (all MQTs) Names() []string {
	names := make([]string, len(all))
	for i, m := range all {
		names[i] = m.Name
	}
	return names
}

// IDs returns the MQTs' IDs.
func (all MQTs) IDs() []ID {
	ids := make([]ID, len(all))
	for i, m := range all {
		ids[i] = m.ID
	}
	return ids
}

// Numbers converts IDs for use as a query's argument.
func Numbers(ids []ID) []int {
	numbers := make([]int, len(ids))
	for i, id := range ids {
		numbers[i] = int(id)
	}
	return numbers
}

// asJSON encodes a value for use as a query's argument.
func asJSON[T Settings | Description | []Move | []Cover](value T) string {
	encoded, _ := json.Marshal(value) // All hold only plain values.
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
		id.Anchor(), int(id), id.Prefix()+"_")
}
