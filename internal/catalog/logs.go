package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/pg"
)

// logNamesLock and a table's OID are the advisory lock under which its log gets a new reader: "mqtl" in ASCII.
const logNamesLock = 0x6d71746c

// Log is a source's log as a new reader finds it.
type Log struct {
	ID LogID
	// Fields maps the columns that it has, by their present names, to its own names for them. Taken are all its names, past ones too.
	Fields map[string]string
	Taken  []string
}

// FindLog returns a source's log, or the one that SaveLog would make. It stays as it is until the transaction ends.
func FindLog(ctx context.Context, tx pgx.Tx, s Source) (log Log, err error) {
	if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock($1::int, $2::regclass::oid::int)", logNamesLock, s.Table); err != nil {
		return log, err
	}
	found, err := pg.Column[LogID](ctx, tx, "SELECT id FROM mqtd_internal.logs WHERE (relation, alone, capture) = ($1::regclass, $2, $3) FOR KEY SHARE",
		s.Table, s.Only, string(s.Capture))
	if err != nil {
		return log, err
	} else if len(found) == 0 {
		err = tx.QueryRow(ctx, "SELECT mqtd_internal.new_log_id($1)", s.Table).Scan(&log.ID)
		return log, err
	}
	log.ID = found[0]
	err = tx.QueryRow(ctx, `
		SELECT (SELECT coalesce(jsonb_object_agg((parse_ident(name))[1], field), '{}')
		        FROM unnest(mqtd_internal.log_readers($1)) AS reader, mqtd_internal.reader_columns(reader)),
		       ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = $2::regclass UNION SELECT unnest(fields) FROM mqtd_internal.readers WHERE log = $1)`,
		int(log.ID), log.ID.RowType()).Scan(&log.Fields, &log.Taken)
	return log, err
}

// SaveLog records a source's log, and tells whether it is new.
func SaveLog(ctx context.Context, tx pgx.Tx, s Source) (isNew bool, err error) {
	tag, err := tx.Exec(ctx, "INSERT INTO mqtd_internal.logs VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING", int(s.Log), s.Table, s.Only, string(s.Capture))
	return tag.RowsAffected() > 0, err
}

// StartReading has an MQT read its logs from now on.
func StartReading(ctx context.Context, tx pgx.Tx, id ID) error {
	_, err := tx.Exec(ctx, "UPDATE mqtd_internal.states SET reached = mqtd_internal.position_now() WHERE mqt = $1", int(id))
	return err
}

// LogsOf returns the logs that an MQT reads.
func LogsOf(ctx context.Context, q pg.Querier, id ID) ([]LogID, error) {
	return pg.Column[LogID](ctx, q, "SELECT log FROM mqtd_internal.sources WHERE mqt = $1 AND log IS NOT NULL ORDER BY number", int(id))
}

// FilledLogs returns the logs in which the server counts some rows, and that take more than so many bytes.
func FilledLogs(ctx context.Context, q pg.Querier, bytes int64) ([]LogID, error) {
	return pg.Column[LogID](ctx, q, `
		SELECT id FROM mqtd_internal.logs, pg_catalog.to_regclass(mqtd_internal.log_object(id, 'log')) AS log
		WHERE CASE WHEN pg_catalog.pg_stat_get_live_tuples(log) > 0 AND NOT pg_catalog.pg_is_in_recovery() THEN pg_catalog.pg_table_size(log) > $1 END
		ORDER BY id`, bytes)
}

// ForgetUnreadLog takes a log out of mqtd's own tables if it has no reader, and tells whether it did.
func ForgetUnreadLog(ctx context.Context, tx pgx.Tx, id LogID) (forgotten bool, err error) {
	if _, err := tx.Exec(ctx, "SELECT FROM mqtd_internal.logs WHERE id = $1 FOR UPDATE", int(id)); err != nil {
		return false, err
	}
	tag, err := tx.Exec(ctx, "DELETE FROM mqtd_internal.logs WHERE id = $1 AND NOT EXISTS (SELECT FROM mqtd_internal.readers WHERE log = $1)", int(id))
	return tag.RowsAffected() > 0, err
}
