package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/pg"
)

// Capture is how a source's changes reach its staging table.
type Capture string

const (
	// ByStatement is statement triggers, which take a bulk write in one go.
	ByStatement Capture = "statements"
	// ByRow is row triggers, for a table in a hierarchy: writes to its other members fire no statement trigger of its own.
	ByRow Capture = "rows"
	// FromWAL is no triggers: package wal fills the staging table.
	FromWAL Capture = "wal"
)

// Source is the record of a table whose changes an MQT captures.
type Source struct {
	SourceID
	// Table is quoted, and qualified where the search_path needs that.
	Table string
	// Only is set when the query leaves out the table's children.
	Only    bool
	Capture Capture
	// Obstacle says why it has triggers although the WAL was asked for.
	Obstacle string
	// Log is the one that it reads, if it has no triggers of its own. Fields are the log's names for the columns in use.
	Log    LogID
	Fields []string
}

// Sources reads those of some MQTs, in order.
func Sources(ctx context.Context, q pg.Querier, ids ...ID) ([]Source, error) {
	return pg.Rows[Source](ctx, q, `
		SELECT mqt, number, relation::text, alone, capture, coalesce(obstacle, ''), coalesce(log, 0), fields
		FROM mqtd_internal.sources JOIN pg_catalog.pg_class ON oid = relation WHERE mqt = ANY ($1) ORDER BY mqt, number`, Numbers(ids))
}

// SaveSource records a source.
func SaveSource(ctx context.Context, tx pgx.Tx, s Source) error {
	_, err := tx.Exec(ctx, `
		INSERT INTO mqtd_internal.sources (mqt, number, relation, alone, capture, obstacle, log, fields) VALUES ($1, $2, $3, $4, $5, nullif($6, ''), nullif($7, 0), $8)
		ON CONFLICT (mqt, number) DO UPDATE SET (log, fields) = (excluded.log, excluded.fields)`,
		int(s.MQT), s.Number, s.Table, s.Only, string(s.Capture), s.Obstacle, int(s.Log), s.Fields)
	return err
}

// ForgetState takes out the records that go with an MQT's staging tables and stores.
func ForgetState(ctx context.Context, tx pgx.Tx, id ID) error {
	_, err := tx.Exec(ctx, `
		WITH sources AS (DELETE FROM mqtd_internal.sources WHERE mqt = $1),
		duties AS (DELETE FROM mqtd_internal.duties WHERE mqt = $1)
		DELETE FROM mqtd_internal.canaries WHERE mqt = $1`, int(id))
	return err
}

// SetMarkerReason says why a marker is staged for an MQT.
func SetMarkerReason(ctx context.Context, tx pgx.Tx, id ID, reason string) error {
	_, err := tx.Exec(ctx, "UPDATE mqtd_internal.states SET marker_reason = $2 WHERE mqt = $1", int(id), reason)
	return err
}

// Member is a table that a source with triggers stands for, or once did.
type Member struct {
	Number  int
	Log     LogID
	Capture Capture
	Table   string
	// Cloned is set for a partition that gets its row triggers from its parent.
	Cloned bool
	// Left is set for a table that has triggers of the source, but is no part of it.
	Left bool
	// Triggers maps the name of each that it has to its state in pg_trigger.
	Triggers map[string]string
	// Hypertable is the source's table, for one that is a hypertable and for its chunks.
	Hypertable string
}

// IsChunk tells whether it is a chunk of the source.
func (m Member) IsChunk() bool { return m.Hypertable != "" && m.Hypertable != m.Table && !m.Left }

// Members returns those of an MQT's sources, in order and each source's own table first.
func Members(ctx context.Context, tx pgx.Tx, id ID) ([]Member, error) {
	return pg.Rows[Member](ctx, tx, `
		SELECT number, coalesce(log, 0), capture, c.oid::regclass::text, relispartition AND c.oid <> relation,
		       member IS NULL OR capture = 'wal' OR mqtd_internal.is_distributed(c.oid),
		       (SELECT coalesce(jsonb_object_agg(tgname, tgenabled), '{}')
		        FROM pg_trigger WHERE tgrelid = c.oid AND starts_with(ltrim(tgname, '!~'), prefix)),
		       CASE WHEN mqtd_internal.is_hypertable(relation) THEN relation::text ELSE '' END
		FROM mqtd_internal.sources
		CROSS JOIN mqtd_internal.capture_prefix(sources) AS prefix
		CROSS JOIN LATERAL (
		  SELECT * FROM mqtd_internal.members(sources)
		  FULL JOIN (
		    SELECT DISTINCT tgrelid FROM pg_depend JOIN pg_trigger ON classid = 'pg_trigger'::regclass AND oid = objid
		    WHERE refclassid = 'pg_proc'::regclass AND starts_with(tgname, prefix) AND refobjid = to_regproc(
		      coalesce(mqtd_internal.log_object(log, 'on_row'), mqtd_internal.source_object(mqt, number, 'capture')))
		  ) AS triggered ON tgrelid = member
		) AS tables
		JOIN pg_class AS c ON c.oid = coalesce(member, tgrelid) AND relkind <> 'f'
		WHERE mqt = $1
		ORDER BY number, c.oid <> relation, c.oid`, int(id))
}

// WithNewMembers finds the MQTs that have a partition or child without the triggers that it does not inherit.
func WithNewMembers(ctx context.Context, tx pgx.Tx) ([]ID, error) {
	return pg.Column[ID](ctx, tx, `
		SELECT DISTINCT mqt
		FROM mqtd_internal.sources
		JOIN mqtd_internal.mqts ON id = mqt AND published
		CROSS JOIN mqtd_internal.members(sources)
		JOIN pg_class ON oid = member AND relkind <> 'f'
		WHERE sources.capture = 'rows' AND NOT mqtd_internal.is_broken(id) AND NOT EXISTS (
		  SELECT FROM pg_trigger WHERE tgrelid = member AND tgname ~ ('^' || mqtd_internal.capture_prefix(sources) || '(after_)?truncate$') OFFSET 0)`)
}

// Triggered returns the MQTs and feeds whose triggers a write to a table fires, in their order. A log's triggers come last.
func Triggered(ctx context.Context, q pg.Querier, table string) ([]ID, error) {
	return pg.Column[ID](ctx, q, `
		SELECT id FROM (
		  SELECT mqt, log IS NOT NULL FROM mqtd_internal.sources, mqtd_internal.members(sources) WHERE member = $1::regclass AND capture <> 'wal'
		  UNION SELECT id, false FROM mqtd_internal.feeds WHERE source IN (SELECT $1::regclass UNION SELECT pg_catalog.pg_partition_ancestors($1::regclass))
		) AS triggered (id, is_logged)
		ORDER BY is_logged, id`, table)
}

// CommitOrder returns the names of all MQTs in the order in which a commit merges them.
func CommitOrder(ctx context.Context, q pg.Querier) ([]string, error) {
	return pg.Column[string](ctx, q, "SELECT name FROM mqtd_internal.names ORDER BY mqtd_internal.place(id)")
}

// BusyTable is a hidden table whose rows come and go all the time.
type BusyTable struct {
	Name  string
	Bytes int64
	IsLog bool
}

// BusyTables finds those in which the server counts at least so many dead rows.
func BusyTables(ctx context.Context, q pg.Querier, deadRows int) ([]BusyTable, error) {
	return pg.Rows[BusyTable](ctx, q, `
		SELECT name, coalesce(pg_catalog.pg_table_size(relation), 0), is_log
		FROM (
		  SELECT mqtd_internal.source_object(mqt, number, 'staged'), false FROM mqtd_internal.sources
		  UNION ALL SELECT mqtd_internal.log_object(id, 'log'), true FROM mqtd_internal.logs
		  UNION ALL SELECT mqtd_internal.hidden_name(mqt, 'locks'), false FROM mqtd_internal.duties
		  UNION ALL SELECT 'mqtd_internal.due_at_commit', false
		  UNION ALL SELECT 'mqtd_internal.first_due', false
		) AS busy (name, is_log)
		CROSS JOIN pg_catalog.to_regclass(name) AS relation
		WHERE pg_catalog.pg_stat_get_dead_tuples(relation)
		  + coalesce((SELECT pg_catalog.pg_stat_get_dead_tuples(reltoastrelid) FROM pg_catalog.pg_class WHERE oid = relation), 0) >= $1`, deadRows)
}

// Gap is an MQT that has missed changes, and that promises current rows or may need triggers in place of the WAL.
type Gap struct {
	ID    ID
	Cause string
	// Facts digests the catalogs, to tell a new gap from one that no refresh can close, such as a trigger that is still disabled.
	Facts string
}

// Gaps finds them. Other MQTs wait for their next refresh.
func Gaps(ctx context.Context, tx pgx.Tx) ([]Gap, error) {
	return pg.Rows[Gap](ctx, tx, `
		SELECT id, coalesce(gap, 'it has changes to catch up with'), md5(observed::text)
		FROM (
		  SELECT id FROM mqtd_internal.mqts JOIN mqtd_internal.states ON mqt = id JOIN mqtd_internal.plans USING (mqt)
		  WHERE (refresh <> 'deferred' OR realtime OR capture = 'logical') AND published AND NOT paused AND full_refresh_reason IS NULL
		    AND last_success IS NOT NULL AND generator = (TABLE mqtd_internal.generator) AND NOT mqtd_internal.is_broken(id)
		  OFFSET 0
		) AS watched
		CROSS JOIN mqtd_internal.find_gap(id)
		WHERE gap IS NOT NULL OR truncated OR mqtd_internal.has_new_trigger(before, observed)
		   OR observed <> before AND mqtd_internal.members_changed(id) OR mqtd_internal.has_sleeping_chunk(id)
		   OR id IN (SELECT mqt FROM mqtd_internal.duties WHERE duty <> 'merge')
		ORDER BY id`)
}

// LockSources waits for the writers of some MQTs' sources, and keeps them out. The sources that are MQTs come last, as a writer reaches them last.
func LockSources(ctx context.Context, tx pgx.Tx, ids ...ID) error {
	locks, err := pg.Column[string](ctx, tx, `
		SELECT format('LOCK %s IN SHARE ROW EXCLUSIVE MODE', oid::regclass) FROM pg_class
		WHERE oid IN (SELECT relation FROM mqtd_internal.sources WHERE mqt = ANY ($1) AND capture <> 'wal')
		ORDER BY oid IN (SELECT stored FROM mqtd_internal.mqts), oid`, Numbers(ids))
	if err != nil {
		return err
	}
	return pg.Run(ctx, tx, locks...)
}

// GuardStates maps the triggers of an MQT's guard to their states in pg_trigger.
func GuardStates(ctx context.Context, tx pgx.Tx, m *MQT) (states map[string]string, err error) {
	err = tx.QueryRow(ctx, "SELECT coalesce(jsonb_object_agg(tgname, tgenabled), '{}') FROM pg_trigger WHERE tgrelid = $1::regclass AND tgname IN ($2, $3, $4)",
		m.Stored, GuardTrigger, ReplicaGuardTrigger, TruncateGuardTrigger).Scan(&states)
	return states, err
}

// TablesOfChanges are an MQT's staging tables and logs.
func TablesOfChanges(ctx context.Context, q pg.Querier, id ID) ([]BusyTable, error) {
	return pg.Rows[BusyTable](ctx, q, `
		SELECT name, coalesce(pg_catalog.pg_table_size(pg_catalog.to_regclass(name)), 0), is_log
		FROM mqtd_internal.sources,
		LATERAL (VALUES (mqtd_internal.source_object(mqt, number, 'staged'), false), (mqtd_internal.log_object(log, 'log'), true)) AS _ (name, is_log)
		WHERE mqt = $1 AND name IS NOT NULL`, int(id))
}

// LacksTriggers tells whether an MQT is in a gap because its own triggers, or those that capture a source, are not as mqtd left them.
// Those of a new chunk count while they sleep in replica mode.
func LacksTriggers(ctx context.Context, db *pg.DB, id ID) (lacks bool, err error) {
	err = db.Do(ctx, pg.Transaction{}, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, `
			SELECT EXISTS (SELECT FROM unnest(((mqtd_internal.find_gap($1)).observed).facts)
			  WHERE kind IN ('triggers off', 'guard off') OR kind = 'member' AND definition = 'asleep')`, int(id)).Scan(&lacks)
	})
	return lacks, err
}
