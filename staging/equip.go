package staging

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
)

// trigger is one that a source needs. Its job ends its name.
type trigger struct {
	job, when, level string
	// condition must hold too, if there is one.
	condition string
	// enabled is how it must be enabled, as pg_trigger has it.
	enabled string
}

var (
	onInsert = trigger{"insert", "AFTER INSERT", "REFERENCING NEW TABLE AS mqtd_new FOR EACH STATEMENT", "", "O"}
	onUpdate = trigger{"update", "AFTER UPDATE", "REFERENCING OLD TABLE AS mqtd_old NEW TABLE AS mqtd_new FOR EACH STATEMENT", "", "O"}
	onDelete = trigger{"delete", "AFTER DELETE", "REFERENCING OLD TABLE AS mqtd_old FOR EACH STATEMENT", "", "O"}
	// A logical subscriber's apply worker fires only row triggers. The condition keeps this one
	// quiet even after ENABLE TRIGGER ALL has made it an ordinary trigger.
	onReplica = trigger{"replica", "AFTER INSERT OR UPDATE OR DELETE", "FOR EACH ROW", "current_setting('session_replication_role') = 'replica'", "R"}
	onRow     = trigger{"row", "AFTER INSERT OR UPDATE OR DELETE", "FOR EACH ROW", "", "A"}
	onEmpty   = trigger{"truncate", "AFTER TRUNCATE", "FOR EACH STATEMENT", "", "A"}
	// These two let an immediate MQT know when a statement is over.
	onBegin = trigger{"begin", "BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE", "FOR EACH STATEMENT", "", "O"}
	onEnd   = trigger{"end", "AFTER INSERT OR UPDATE OR DELETE", "FOR EACH STATEMENT", "", "O"}
)

// member is a table that a source stands for, with the triggers it has of that source: job to state.
type member struct {
	Number  int
	Capture Capture
	Table   string
	Prefix  string
	// Cloned is set for a partition that gets its row trigger from its parent.
	Cloned bool
	// Left is set for a table that is no longer part of the source.
	Left     bool
	Triggers map[string]string
}

// rowTriggers are those of a table in a hierarchy.
func (t member) rowTriggers(m *catalog.MQT) []trigger {
	if !m.InsertsOnly || t.Number != 1 {
		return []trigger{onRow}
	}
	movement := MovementFor(m.ID)
	return []trigger{
		{onRow.job, "AFTER INSERT", onRow.level, movement.Inserted, onRow.enabled},
		{"updating", "BEFORE UPDATE", onRow.level, movement.Updating, onRow.enabled},
		{"leaving", "AFTER DELETE", onRow.level, movement.Leaving, onRow.enabled},
	}
}

func (t member) wanted(m *catalog.MQT) []trigger {
	inline := m.Inline()
	if t.Left {
		return nil
	}
	wanted := []trigger{onInsert, onUpdate, onDelete, onReplica, onEmpty}
	if t.Capture == Rows {
		if wanted = append(t.rowTriggers(m), onEmpty); inline {
			wanted = append(wanted, onEnd)
		}
	}
	// Other MQTs are planned anew and recomputed when their source becomes a partition.
	if t.Capture == Statements && m.InsertsOnly && t.Number == 1 {
		wanted[0].condition = "NOT " + Partition(t.Table)
		wanted = append(wanted, trigger{"attached", onInsert.when, onRow.level, Partition(t.Table), onInsert.enabled})
	}
	if inline {
		wanted = append(wanted, onBegin)
	}
	return wanted
}

// EnsureTriggers gives an MQT's sources the triggers that they lack, and takes them off tables that have
// left. It leaves alone a trigger that someone has disabled. With nothing to do, it takes no lock.
//
// Each source gets a transaction of its own. With one locked, the wait for the next would be in
// vain whenever a writer has taken them in the other order.
func EnsureTriggers(ctx context.Context, db *pg.DB, m *catalog.MQT) error {
	var members []member
	if err := db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) (err error) {
		members, err = needy(ctx, tx, m)
		return err
	}); err != nil {
		return err
	}
	for _, source := range slices.CompactFunc(members, func(a, b member) bool { return a.Number == b.Number }) {
		if err := db.Do(ctx, pg.Transaction{Concerns: m.ID}, func(tx pgx.Tx) error { return equipSource(ctx, tx, m, source.Number) }); err != nil {
			return err
		}
	}
	return nil
}

// equipSource looks again, as its lock may have been long in coming.
func equipSource(ctx context.Context, tx pgx.Tx, m *catalog.MQT, number int) error {
	members, err := needy(ctx, tx, m)
	if err != nil {
		return err
	}
	var statements []string
	for _, table := range members {
		if table.Number == number {
			statements = append(statements, table.repairs(m)...)
		}
	}
	return pg.Run(ctx, tx, statements...)
}

// needy returns the tables whose triggers are not as they should be, in the order of their sources.
func needy(ctx context.Context, tx pgx.Tx, m *catalog.MQT) ([]member, error) {
	members, err := pg.Rows[member](ctx, tx, `
		SELECT number, capture, c.oid::regclass::text, prefix, relispartition AND c.oid <> relation, member IS NULL,
		       (SELECT coalesce(jsonb_object_agg(substr(tgname, length(prefix) + 1), tgenabled), '{}')
		        FROM pg_trigger WHERE tgrelid = c.oid AND starts_with(tgname, prefix))
		FROM mqtd_internal.sources
		CROSS JOIN mqtd_internal.trigger_prefix(mqt, number) AS prefix
		CROSS JOIN LATERAL (
		  SELECT * FROM mqtd_internal.members(sources)
		  FULL JOIN (
		    SELECT DISTINCT tgrelid FROM pg_depend JOIN pg_trigger ON classid = 'pg_trigger'::regclass AND oid = objid
		    WHERE refclassid = 'pg_class'::regclass AND refobjid = $2::regclass AND starts_with(tgname, prefix)
		  ) AS equipped ON tgrelid = member
		) AS tables
		JOIN pg_class AS c ON c.oid = coalesce(member, tgrelid) AND relkind <> 'f'
		WHERE mqt = $1 AND capture <> 'wal'
		ORDER BY number, c.oid <> relation, c.oid`, int(m.ID), m.ID.Object("anchor"))
	return slices.DeleteFunc(members, func(t member) bool { return len(t.repairs(m)) == 0 }), err
}

func (t member) repairs(m *catalog.MQT) (statements []string) {
	wanted := t.wanted(m)
	for job := range t.Triggers {
		if !slices.ContainsFunc(wanted, func(w trigger) bool { return w.job == job }) {
			statements = append(statements, "DROP TRIGGER IF EXISTS "+t.Prefix+job+" ON "+t.Table)
		}
	}
	for _, w := range wanted {
		state, exists := t.Triggers[w.job]
		if !exists && t.Cloned && w.level == onRow.level {
			continue
		} else if !exists {
			statements, state = append(statements, t.create(m.ID, w)), "O"
		}
		if state != w.enabled && state != "D" {
			how := map[string]string{"O": "", "A": "ALWAYS ", "R": "REPLICA "}[w.enabled]
			statements = append(statements, "ALTER TABLE "+t.Table+" ENABLE "+how+"TRIGGER "+t.Prefix+w.job)
		}
	}
	return statements
}

// create makes a trigger depend on the MQT's anchor view, and so on all that its function needs.
// A DROP … CASCADE of any of that takes the trigger along, and writes go on working.
func (t member) create(id catalog.ID, w trigger) string {
	function, condition := object(id, t.Number, "capture")+"()", ""
	if w == onBegin {
		function = "mqtd_internal.begin_statement(" + sqltext.Literal(Marks(id)) + ")"
	}
	if w.condition != "" {
		condition = " AND " + w.condition
	}
	return sqltext.Fill(`
		CREATE OR REPLACE TRIGGER {name} {when} ON {table} {level}
		WHEN ({anchor}::regclass IS NOT NULL{condition})
		EXECUTE FUNCTION {function}`, sqltext.Holes{
		"name": t.Prefix + w.job, "when": w.when, "table": t.Table, "level": w.level,
		"anchor": sqltext.Literal(id.Object("anchor")), "condition": condition, "function": function,
	})
}

// Marks names the setting that holds a mark for each statement under way on an MQT's sources.
func Marks(id catalog.ID) string { return "mqtd." + id.Prefix() }
