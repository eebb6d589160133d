// Package summary creates, refreshes, verifies and drops MQTs, and picks the mode that maintains each.
package summary

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
	"github.com/mqtd/mqtd/staging"
	"github.com/mqtd/mqtd/staging/wal"
)

// Created is a new MQT.
type Created struct {
	MQT     *catalog.MQT
	Plan    catalog.Description
	Sources []Source
	// Load is nil if it was created empty.
	Load *deferred.Run
}

// Create makes and fills an MQT. Writers go on meanwhile, and its name appears only once it is whole.
func Create(ctx context.Context, db *pg.DB, table config.Table) (Created, error) {
	b, err := creation(ctx, db, table)
	if err != nil {
		return Created{}, err
	}
	return b.build(ctx, db)
}

// blueprint is an MQT to build.
type blueprint struct {
	table    config.Table
	name     pg.Name
	settings catalog.Settings
	// applied is set for a table that Apply creates.
	applied bool
	// replaces is what has the name now, if anything does.
	replaces *predecessor
}

func creation(ctx context.Context, db *pg.DB, table config.Table) (b blueprint, err error) {
	b.table = table
	if b.name, err = db.ParseName(ctx, table.Name); err != nil {
		return b, err
	}
	if taken, err := db.Resolve(ctx, b.name.String()); err != nil {
		return b, err
	} else if taken != "" {
		return b, fmt.Errorf("the name %s is taken; choose another, or drop what has it", table.Name)
	}
	b.settings, err = catalog.CurrentSettings(ctx, db, table.Timezone)
	return b, err
}

// draft checks what needs no database, and returns the MQT without an ID.
func (b blueprint) draft() (m *catalog.MQT, err error) {
	if err := CheckOptions(b.table); err != nil {
		return nil, err
	}
	m = &catalog.MQT{Table: b.table, Settings: b.settings, Applied: b.applied}
	m.Query, err = planner.CleanQuery(m.Query)
	return m, err
}

// build makes an MQT under a hidden name, and then gives it its own in one short transaction.
// If anything fails before that, it takes away all that it made; if mqtd dies, Tidy does.
func (b blueprint) build(ctx context.Context, db *pg.DB) (created Created, err error) {
	m, err := b.draft()
	if err != nil {
		return created, err
	}
	if err := catalog.Install(ctx, db); err != nil {
		return created, err
	}
	all, err := catalog.Load(ctx, db)
	if err != nil {
		return created, err
	}
	if m.WaitsFor, err = resolveDependencies(ctx, db, all, m.DependsOn); err != nil {
		return created, err
	}
	if m.Capture == config.CaptureLogical {
		if err := wal.Check(ctx, db); err != nil {
			return created, err
		}
	}
	var release func()
	if ctx, m.ID, release, err = catalog.Claim(ctx, db); err != nil {
		return created, err
	}
	defer release()
	defer releaseWAL(ctx, db)

	db.Step("planning " + m.Name)
	if err := db.Do(ctx, pg.Transaction{LockTimeout: pg.Patiently, Concerns: b.replaces.id()}, func(tx pgx.Tx) (err error) {
		created.Plan, err = b.define(ctx, tx, all, m)
		return err
	}); err != nil {
		return created, err
	}
	created.MQT = m
	if created.Sources, err = sourcesOf(ctx, db, m.ID); err != nil {
		return created, err
	}
	if created.Load, err = b.fill(ctx, db, m); err == nil {
		err = b.finish(ctx, db, m)
	}
	if err != nil {
		undoing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		if undone := discard(undoing, db, m.ID); undone != nil {
			db.Notice("the next mqtd command will clear away what is left of " + m.Name)
		}
		if failure := (*deferred.Failure)(nil); errors.As(err, &failure) {
			err = fmt.Errorf("fill %s: %w", m.Name, failure.Err)
		}
	}
	return created, err
}

func createQueryView(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	return catalog.CreateQueryView(ctx, tx, m.ID.Object("query"), m.Query, m.Settings)
}

// define creates an MQT's query view, its empty table and all that its plan needs, except triggers.
func (b blueprint) define(ctx context.Context, tx pgx.Tx, all catalog.MQTs, m *catalog.MQT) (description catalog.Description, err error) {
	// It is made in its own schema, to get that schema's default privileges.
	m.Stored = sqltext.Ident(b.name.Schema, "mqtd_"+m.ID.Prefix()+"_unfinished")
	if m.Realtime {
		m.Stored = m.ID.Object("stored")
	}
	if err := createQueryView(ctx, tx, m); err != nil {
		return description, err
	}
	if err := pg.Run(ctx, tx,
		"CREATE TABLE "+m.Stored+" WITH (fillfactor = 90) AS TABLE "+m.ID.Object("query")+" WITH NO DATA",
		"ALTER TABLE "+m.Stored+" REPLICA IDENTITY FULL",
		sqltext.Fill(`
			CREATE TRIGGER mqtd_refuse_writes BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON {table} FOR EACH STATEMENT
			WHEN (current_setting('mqtd.writing', true) IS DISTINCT FROM '{id}')
			EXECUTE FUNCTION mqtd_internal.refuse_write()`, sqltext.Holes{"table": m.Stored, "id": m.ID.String()}),
	); err != nil {
		return description, err
	}
	if _, err := tx.Exec(ctx, `
		WITH added AS (
		  INSERT INTO mqtd_internal.mqts (id, relation, stored, name, query, refresh, method, realtime, capture, schedule, depends_on, timeout, inserts_only, settings, applied)
		  OVERRIDING SYSTEM VALUE
		  VALUES ($1, $2, $2, $3, $4, $5, $6, $7, $8, $9, coalesce($10::int[], '{}'), $11 * interval '1 microsecond', $12, $13, $14)
		)
		INSERT INTO mqtd_internal.states (mqt) VALUES ($1)`,
		int(m.ID), m.Stored, m.Name, m.Query, string(m.Refresh), string(m.Method), m.Realtime, string(m.Capture), m.Schedule,
		catalog.Numbers(m.WaitsFor), m.Timeout.Microseconds(), m.InsertsOnly, catalog.JSON(m.Settings), m.Applied); err != nil {
		return description, err
	}
	p, err := plan(ctx, tx, m)
	if err != nil {
		return description, err
	}
	if description, err = p.install(ctx, tx, all); err != nil {
		return description, err
	}
	if err := withholdDefaultGrants(ctx, tx, m, m.Stored); err != nil || b.replaces == nil {
		return description, err
	}
	return description, b.rehearse(ctx, tx, m)
}

// fill commits the triggers, and only then loads: a change is either in the load's snapshot, or staged after it.
func (b blueprint) fill(ctx context.Context, db *pg.DB, m *catalog.MQT) (*deferred.Run, error) {
	db.Step("installing triggers for " + m.Name)
	if err := staging.EnsureTriggers(ctx, db, m); err != nil {
		return nil, err
	}
	if b.replaces != nil {
		return b.fillReplacement(ctx, db, m)
	}
	if m.NoData {
		return nil, index(ctx, db, m)
	}
	run, err := catchUp(ctx, db, deferred.Job{MQT: m, Method: deferred.Auto})
	return &run, err
}

func (b blueprint) finish(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	if b.replaces != nil {
		return b.takeOver(ctx, db, m)
	}
	return db.Do(ctx, pg.Transaction{Concerns: m.ID}, func(tx pgx.Tx) error { return publish(ctx, tx, m, b.name) })
}

// publish gives a finished MQT its name.
func publish(ctx context.Context, tx pgx.Tx, m *catalog.MQT, name pg.Name) error {
	statement := "ALTER TABLE " + m.Stored + " RENAME TO " + sqltext.Ident(name.Relation)
	if m.Realtime {
		var err error
		if statement, err = realtimeView(ctx, tx, m, "CREATE VIEW "+name.String()); err != nil {
			return err
		}
	}
	if _, err := tx.Exec(ctx, statement); err != nil {
		return err
	}
	if err := withholdDefaultGrants(ctx, tx, m, name.String()); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, "UPDATE mqtd_internal.mqts SET relation = $2, published = true WHERE id = $1", int(m.ID), name.String())
	return err
}

// withholdDefaultGrants keeps default privileges from opening to all a table that holds rows which
// row-level security keeps from some.
func withholdDefaultGrants(ctx context.Context, tx pgx.Tx, m *catalog.MQT, relation string) error {
	revokes, err := pg.Column[string](ctx, tx, `
		SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', oid::regclass, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
		FROM pg_class, aclexplode(relacl)
		WHERE oid = $1::regclass AND grantee <> relowner AND EXISTS (
		  SELECT FROM mqtd_internal.mqts, mqtd_internal.relations_of(to_regclass('mqtd_internal.m' || id || '_query')) AS used
		  JOIN pg_class AS source ON source.oid = used.relation
		  WHERE source.relrowsecurity AND id IN (
		    WITH RECURSIVE beneath (id) AS (SELECT $2::int UNION SELECT unnest(reads) FROM beneath JOIN mqtd_internal.mqts USING (id))
		    TABLE beneath))`, relation, int(m.ID))
	if err != nil {
		return err
	}
	return pg.Run(ctx, tx, revokes...)
}
