package summary

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/immediate"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
	"github.com/mqtd/mqtd/staging/wal"
)

var errNoColumns = errors.New("the query has no columns; select at least one")

// planned is an MQT with the plan for its query view.
type planned struct {
	*catalog.MQT
	request planner.Request
	plan    *planner.Plan
}

// plan plans an MQT's query view, and sets its FullRefreshReason. It refuses options that the query cannot meet.
func plan(ctx context.Context, tx pgx.Tx, m *catalog.MQT) (p planned, err error) {
	if _, err := tx.Exec(ctx, catalog.PortableConstants); err != nil {
		return p, err
	}
	reader := catalog.NewReader(tx, m.ID).Under(m.Settings)
	if p.request, err = reader.Request(ctx, m.ID.Object("query")); err != nil {
		return p, err
	}
	if len(p.request.Columns) == 0 {
		return p, errNoColumns
	}
	inlets, err := pg.Column[uint32](ctx, tx,
		"SELECT relation::oid FROM mqtd_internal.inlets WHERE relation IN (SELECT relation FROM mqtd_internal.relations_of($1))", m.ID.Object("query"))
	if err != nil {
		return p, err
	}
	p.MQT, m.FullRefreshReason, m.InsertsOnly = m, "", m.InsertsOnly || len(inlets) > 0
	if err := CheckOptions(m.Table); err != nil {
		return p, fmt.Errorf("a table over an inlet is always --inserts-only: %w", err)
	}
	p.request.Prefix, p.request.Table, p.request.Lookups, p.request.InsertsOnly = m.ID.Prefix(), m.Stored, m.Realtime, m.InsertsOnly
	if m.Method == config.MethodComplete || m.Method == config.MethodAppend {
		m.FullRefreshReason, p.plan = "its method is "+string(m.Method), planner.Recomputed(p.request)
		return p, nil
	}

	p.plan, err = planner.Build(ctx, reader, p.request)
	if unsupported := (*planner.Unsupported)(nil); errors.As(err, &unsupported) {
		if option := needsPlan(m.Table); option != "" {
			return p, fmt.Errorf("%s needs a query that can be maintained from its changes, and this one cannot: %s", option, unsupported.Reason)
		}
		m.FullRefreshReason, p.plan = unsupported.Reason, planner.Recomputed(p.request)
	} else if err != nil {
		return p, err
	}
	if len(inlets) > 1 || len(inlets) == 1 && inlets[0] != p.plan.Sources[0].Relation.OID {
		return p, errors.New("an inlet keeps no rows, so only a query's first source can be one; feed them into one table or inlet first")
	}
	return p, p.checkInline()
}

// needsPlan names an option that rules out complete refresh, if there is one.
func needsPlan(table config.Table) string {
	switch {
	case table.InsertsOnly:
		return "--inserts-only"
	case table.Refresh != config.RefreshDeferred:
		return "--refresh " + string(table.Refresh)
	case table.Realtime:
		return "--realtime"
	case table.Method == config.MethodIncremental:
		return "--method incremental"
	}
	return ""
}

func (p planned) checkInline() error {
	if !p.Inline() {
		return nil
	}
	if p.plan.Clock {
		return fmt.Errorf("--refresh %s cannot follow now() or current_date, which move without a write; use --realtime or a schedule", p.Refresh)
	}
	for _, source := range p.plan.Sources {
		if source.Relation.IsRealtime {
			return fmt.Errorf("--refresh %s cannot read the real-time table %s, which changes without being written; use --realtime", p.Refresh, source.Relation.Name)
		}
	}
	return nil
}

// install creates the hidden objects of a plan, and records it.
func (p planned) install(ctx context.Context, tx pgx.Tx, all catalog.MQTs) (catalog.Description, error) {
	m, plan := p.MQT, p.plan
	anchored := []string{m.ID.Object("query"), plan.Output.View}
	for _, source := range plan.Sources {
		anchored = append(anchored, source.View)
	}
	// The anchor depends on all that the MQT needs: locking it locks them, and it goes if any of them does.
	anchor := "CREATE VIEW " + m.ID.Object("anchor") + " AS SELECT FROM " + strings.Join(anchored, ", ") + " WHERE false"
	var state []string
	for _, store := range plan.Stores {
		var columns []string
		for _, column := range store.Columns {
			columns = append(columns, column.Name+" "+column.Type.Declaration())
		}
		state = append(state, "CREATE TABLE "+store.Table+" ("+strings.Join(columns, ", ")+") WITH (fillfactor = 85)")
	}
	for _, source := range plan.Sources {
		state = append(state, source.CreateChangeType())
	}
	if err := pg.Run(ctx, tx, slices.Concat(state, plan.Code, []string{anchor})...); err != nil {
		return catalog.Description{}, err
	}
	sources, err := staging.Install(ctx, tx, m, plan, all)
	if err != nil {
		return catalog.Description{}, err
	}
	if err := wal.CheckSources(ctx, tx, m.ID); err != nil {
		return catalog.Description{}, err
	}

	statements := p.functions(sources)
	statements = append(statements, "CALL mqtd_internal.seal("+sqltext.Literal(m.ID.Prefix()+"_")+")")
	if m.Realtime {
		// Readers call these through the view. No one else can name them.
		statements = append(statements, "GRANT EXECUTE ON FUNCTION "+strings.Join(append(plan.Output.Casts, m.ID.Object("pending")), ", ")+" TO PUBLIC")
	}
	if err := pg.Run(ctx, tx, statements...); err != nil {
		return catalog.Description{}, err
	}
	description := p.describe(sources)
	return description, p.record(ctx, tx, description)
}

// functions creates what runs the plan in the MQT's mode.
func (p planned) functions(sources []staging.Source) []string {
	m, plan, settings := p.MQT, p.plan, p.Settings.For(p.request)
	statements := deferred.Functions(m, plan, sources, settings)
	if m.FullRefreshReason == "" {
		statements = append(statements, deferred.PendingFunction(m, plan, sources, settings))
	}
	if m.Inline() {
		statements = append(statements, immediate.Setup(m, plan, sources, settings)...)
	}
	for _, source := range sources {
		if source.Capture == staging.WAL {
			continue
		}
		var hooks staging.Hooks
		if m.Inline() {
			hooks = immediate.Hooks(plan, source)
		}
		statements = append(statements, source.CaptureFunction(hooks))
	}
	return statements
}

func (p planned) describe(sources []staging.Source) catalog.Description {
	batch := staging.Draining(sources)
	description := catalog.Description{
		Parts: p.plan.Parts, Advice: p.plan.Advice, Indexes: p.plan.Indexes, Program: p.plan.Program,
		Drain: batch.With, Arguments: batch.Arguments, Values: p.plan.Output.Values,
		Reload: p.plan.Reload, Clock: p.plan.Clock, Canonical: p.plan.Canonical, Ties: p.plan.Ties, Unordered: p.plan.Unordered, Arbitrary: p.plan.Arbitrary,
	}
	for _, store := range p.plan.Stores {
		description.Stores = append(description.Stores, store.Table)
	}
	for _, column := range p.plan.Output.Columns {
		description.Columns = append(description.Columns, column.Name)
	}
	return description
}

// record stores the plan, and the definitions that it was made from.
func (p planned) record(ctx context.Context, tx pgx.Tx, description catalog.Description) error {
	if _, err := tx.Exec(ctx, `
		UPDATE mqtd_internal.mqts AS this
		SET unplanned = $2, whole_rows = $3, inserts_only = $6, plan = $4, indexed = false,
		    reads = ARRAY(SELECT id FROM mqtd_internal.mqts JOIN mqtd_internal.relations_of($5) AS used ON used.relation IN (mqts.relation, stored) ORDER BY id)
		WHERE id = $1`, int(p.ID), p.FullRefreshReason, p.plan.WholeRows, catalog.JSON(description), p.ID.Object("query"), p.InsertsOnly); err != nil {
		return err
	}
	p.Indexed, p.NeedsReplan, p.Broken = false, "", false
	_, err := tx.Exec(ctx, `
		UPDATE mqtd_internal.states
		SET (views, functions, enums, definitions, facts, outdated, invalid) = (
		  SELECT views, functions, enums, definitions, mqtd_internal.facts(watched), NULL, 'its plan is new'
		  FROM mqtd_internal.watch(states) AS watched)
		WHERE mqt = $1`, int(p.ID))
	return err
}

// index creates the plan's indexes, if they are not there yet.
func index(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	if m.Indexed {
		return nil
	}
	db.Step("indexing " + m.Name)
	err := db.Do(ctx, pg.Transaction{LockTimeout: pg.Patiently, Concerns: m.ID}, func(tx pgx.Tx) error {
		plans, err := pg.Column[catalog.Description](ctx, tx,
			"UPDATE mqtd_internal.mqts SET indexed = true WHERE id = $1 AND NOT indexed RETURNING plan", int(m.ID))
		if err != nil || len(plans) == 0 {
			return err
		}
		if err := pg.Run(ctx, tx, createIndexes(plans[0], m)...); err != nil {
			return err
		}
		// Statistics that call a table tiny would make for plans that scan it, long after it has grown.
		analyses, err := pg.Column[string](ctx, tx,
			"SELECT 'ANALYZE ' || name FROM unnest($1::regclass[]) AS name WHERE pg_relation_size(name) > 32768", append(plans[0].Stores, m.Stored))
		if err != nil {
			return err
		}
		if err := pg.Run(ctx, tx, analyses...); err != nil {
			return err
		}
		// The first load had no stored rows to compare with and no indexes to keep up, as later ones will.
		const millisecondsPerRow = 0.004
		_, err = tx.Exec(ctx, `
			UPDATE mqtd_internal.states
			SET complete_ms = complete_ms + $3::float8 * (SELECT sum(greatest(reltuples, 0)) FROM pg_class WHERE oid = ANY ($2::regclass[]::oid[]))
			WHERE mqt = $1`, int(m.ID), append(plans[0].Stores, m.Stored), millisecondsPerRow)
		return err
	})
	m.Indexed = err == nil
	return err
}

// realtimeView completes a CREATE VIEW as the view that readers of a real-time MQT see.
func realtimeView(ctx context.Context, tx pgx.Tx, m *catalog.MQT, opening string) (string, error) {
	description, err := catalog.Describe(ctx, tx, m.ID)
	if err != nil {
		return "", err
	}
	columns, err := viewColumns(ctx, tx, m)
	return opening + " " + columns + " AS\n" + deferred.Merged(m.ID, description, false), err
}

// viewColumns lists the names that a real-time MQT's columns have for its readers.
func viewColumns(ctx context.Context, tx pgx.Tx, m *catalog.MQT) (list string, err error) {
	err = tx.QueryRow(ctx, `
		SELECT '(' || string_agg(quote_ident(attname), ', ' ORDER BY attnum) || ')'
		FROM mqtd_internal.mqts JOIN pg_attribute ON attrelid = relation AND attnum > 0 AND NOT attisdropped
		WHERE id = $1`, int(m.ID)).Scan(&list)
	return list, err
}

func createIndexes(plan catalog.Description, m *catalog.MQT) (statements []string) {
	for _, index := range plan.Indexes {
		statements = append(statements, index.Create(m.Stored))
	}
	return statements
}
