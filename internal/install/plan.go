package install

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/mqtd/mqtd/citus"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/planner/schema"
)

// Planned is an MQT with the plan for its query view.
type Planned struct {
	*catalog.MQT
	Plan    *planner.Plan
	request planner.Request
	// shards is set if the workers of a Citus cluster maintain it. Plan is then what is left for the coordinator.
	shards *citus.Plan
	// versions are those of the definitions that it was planned from.
	versions string
}

// CreateQueryView has the server resolve an MQT's query.
func CreateQueryView(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	return catalog.CreateQueryView(ctx, tx, m.ID.QueryView(), m.Query, m.Settings)
}

// Plan plans an MQT's query view, and sets what that finds out in the MQT. It refuses options that the query cannot meet.
// It takes the materialized views that are being adopted for tables.
func Plan(ctx context.Context, tx pgx.Tx, m *catalog.MQT, adopted ...pg.Name) (p *Planned, err error) {
	if _, err := tx.Exec(ctx, catalog.PortableConstants); err != nil {
		return nil, err
	}
	p = &Planned{MQT: m}
	if p.versions, err = catalog.DefinitionVersions(ctx, tx, m.ID.QueryView()); err != nil {
		return nil, err
	}
	reader := catalog.NewReader(tx, m.ID).Under(m.Settings)
	if p.request, err = reader.Request(ctx, m.ID.QueryView()); err != nil {
		return nil, err
	}
	if len(p.request.Columns) == 0 {
		return nil, errors.New("the query has no columns; select at least one")
	}
	inlets, err := catalog.InletsOf(ctx, tx, m.ID.QueryView())
	if err != nil {
		return nil, err
	}
	m.FullRefreshReason, m.InsertsOnly = "", m.InsertsOnly || len(inlets) > 0
	if err := CheckOptions(m.Table); err != nil {
		return nil, fmt.Errorf("a table over an inlet is always --inserts-only: %w", err)
	}
	p.request.Prefix, p.request.Table, p.request.Lookups, p.request.InsertsOnly = m.ID.Prefix(), m.Stored, m.Realtime, m.InsertsOnly
	p.request.AddedBy = m.AddedBy
	for i, horizon := range m.Horizons {
		horizon.Passed = m.PassedBound(i)
		p.request.Horizons = append(p.request.Horizons, horizon)
	}
	if err := planner.CheckFreeze(ctx, relations{reader, tx, m, adopted}, p.request); err != nil {
		return nil, err
	}
	if m.Method == config.MethodComplete || m.Method == config.MethodAppend {
		return p, p.FallBack("its method is " + string(m.Method))
	}
	if p.Plan, err = planner.Build(ctx, relations{reader, tx, m, adopted}, p.request); err == nil {
		err = p.split(ctx, tx, relations{reader, tx, m, adopted})
	}
	if unsupported := (*planner.Unsupported)(nil); errors.As(err, &unsupported) {
		return p, p.FallBack(unsupported.Reason)
	} else if err != nil {
		return nil, err
	}
	m.ReadsClock = p.Plan.Clock
	adviseByChunk(p.Plan)
	if len(inlets) > 1 || len(inlets) == 1 && inlets[0] != p.Plan.Sources[0].Relation.OID {
		return nil, errors.New("an inlet keeps no rows, so only a query's first source can be one; feed them into one table or inlet first")
	}
	return p, p.checkInline()
}

// split has the shards maintain a query over Citus tables.
func (p *Planned) split(ctx context.Context, tx pgx.Tx, reader schema.Catalog) error {
	concerns, err := citus.Concerns(ctx, tx, p.MQT, p.Plan)
	if err != nil || !concerns {
		return err
	}
	if p.shards, err = citus.Build(ctx, tx, reader, p.MQT, p.request, p.Plan); err == nil {
		p.Plan, p.IsDistributed = p.shards.Whole, p.shards.DistributesResult()
	}
	return err
}

// Formulas tells how the query of an MQT that freezes rows works out each of its columns.
func Formulas(ctx context.Context, tx pgx.Tx, m *catalog.MQT) ([]string, error) {
	if _, err := tx.Exec(ctx, catalog.PortableConstants); err != nil {
		return nil, err
	}
	reader := catalog.NewReader(tx, m.ID).Under(m.Settings)
	request, err := reader.Request(ctx, m.ID.QueryView())
	if err != nil {
		return nil, err
	}
	return planner.Formulas(ctx, relations{reader, tx, m, nil}, request)
}

// startWatching takes the catalogs as they are now for those that the plan goes with. If they no longer are, it has the transaction tried again.
func (p *Planned) startWatching(ctx context.Context, tx pgx.Tx, needsRecompute string) error {
	if err := catalog.StartWatching(ctx, tx, p.ID, needsRecompute); err != nil {
		return err
	}
	versions, err := catalog.DefinitionVersions(ctx, tx, p.ID.QueryView())
	if err == nil && versions != p.versions {
		return &pgconn.PgError{Code: pgerrcode.SerializationFailure, Message: "a view or a function was replaced while " + p.Name + " was planned"}
	}
	return err
}

// FallBack has every refresh run the whole query, unless an option rules that out.
func (p *Planned) FallBack(reason string) error {
	if option := needsPlan(p.Table); option != "" {
		return fmt.Errorf("%s needs a query that can be maintained from its changes, and this one cannot: %s", option, reason)
	}
	p.FullRefreshReason, p.ReadsClock, p.Plan = reason, false, planner.Recomputed(p.request)
	return nil
}

// SourceObstacle says why the changes to one of the sources cannot be captured, if that is so.
func (p *Planned) SourceObstacle(ctx context.Context, tx pgx.Tx) (reason string, err error) {
	var oids []uint32
	for _, source := range p.Plan.Sources {
		oids = append(oids, source.Relation.OID)
	}
	err = tx.QueryRow(ctx, `
		SELECT coalesce(min(CASE
		  WHEN NOT pg_has_role(relowner, 'USAGE') THEN format('%s belongs to %s, and only its owner may capture its changes', oid::regclass, relowner::regrole)
		  WHEN mqtd_internal.is_hypertable(oid) AND NOT pg_has_role(relowner, current_user, 'USAGE')
		    THEN format('%s is a hypertable, whose new chunks get their triggers as %s, so mqtd must be installed as that role', oid::regclass, relowner::regrole)
		END), '')
		FROM pg_class
		WHERE oid IN (SELECT unnest(ARRAY[source] || ARRAY(SELECT relid::oid FROM pg_partition_tree(source))) FROM unnest($1::oid[]) AS source)`, oids).Scan(&reason)
	return reason, err
}

func (p *Planned) checkInline() error {
	if !p.Inline() {
		return nil
	}
	if p.Plan.Clock {
		return fmt.Errorf("--refresh %s cannot follow now() or current_date, which move without a write; use --realtime or a schedule", p.Refresh)
	}
	for _, source := range p.Plan.Sources {
		if source.Relation.IsRealtime {
			return fmt.Errorf("--refresh %s cannot read the real-time table %s, which changes without being written; use --realtime", p.Refresh, source.Relation.Name)
		}
	}
	return nil
}

// relations is the catalog as one MQT's plan must see it.
type relations struct {
	*catalog.Reader
	tx      pgx.Tx
	m       *catalog.MQT
	adopted []pg.Name
}

// Relation gives an inline MQT the stored table of an inline one that is a view, since those are the rows whose changes its writers merge.
func (r relations) Relation(ctx context.Context, schemaName, name string) (*schema.Relation, error) {
	relation, err := r.Reader.Relation(ctx, schemaName, name)
	named := pg.Name{Schema: schemaName, Relation: name}
	if err == nil && slices.Contains(r.adopted, named) {
		relation.Uncapturable = ""
	}
	if err != nil || !relation.IsRealtime || !r.m.Inline() {
		return relation, err
	}
	id, _, err := catalog.StoredBehind(ctx, r.tx, named)
	if err != nil {
		return nil, err
	}
	all, err := catalog.Load(ctx, r.tx)
	if err != nil || !all.ByID(id).Inline() {
		return relation, err
	}
	if err := CopyColumnNames(ctx, r.tx, named.String(), id.StoredTable()); err != nil {
		return nil, err
	}
	if relation, err = r.Reader.Relation(ctx, planner.Schema, id.StoredName()); err == nil {
		relation.Uncapturable = ""
	}
	return relation, err
}

// NeedsView tells whether users must read an MQT through a view. An inline one needs that where its rows can change with no write to tell it.
func NeedsView(ctx context.Context, tx pgx.Tx, m *catalog.MQT) (bool, error) {
	if !m.Inline() {
		return m.Realtime, nil
	}
	scratch := *m
	p, err := Plan(ctx, tx, &scratch)
	if err != nil || p.InsertsOnly {
		return false, err
	}
	var tables []uint32
	for _, source := range p.Plan.Sources {
		if !source.Only {
			tables = append(tables, source.Relation.OID)
		}
	}
	return catalog.ChangeWithoutWrites(ctx, tx, tables)
}

// CopyColumnNames renames by position, in two passes since names may have been swapped.
func CopyColumnNames(ctx context.Context, tx pgx.Tx, from, to string) error {
	renames, err := pg.Column[string](ctx, tx, `
		SELECT format('ALTER TABLE %s RENAME %I TO %I', target.attrelid::regclass, old, new)
		FROM pg_attribute AS target
		JOIN pg_attribute AS model ON model.attrelid = $1::regclass AND model.attnum = target.attnum AND model.attname <> target.attname
		CROSS JOIN LATERAL (VALUES (1, target.attname::text, 'mqtd_' || target.attnum), (2, 'mqtd_' || target.attnum, model.attname)) AS _ (pass, old, new)
		WHERE target.attrelid = $2::regclass ORDER BY pass`, from, to)
	if err != nil {
		return err
	}
	return pg.Run(ctx, tx, renames...)
}
