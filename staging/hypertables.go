package staging

import (
	"context"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
)

// ReplicaTrigger is what a hypertable needs besides the triggers of any table in a hierarchy. See hypertables.sql.
func ReplicaTrigger(m *catalog.MQT, member catalog.Member) Trigger {
	t := SourceTrigger(catalog.SourceID{MQT: m.ID, Number: member.Number}, member.Table, "replica", anyWrite, EachStatement, InReplica, ReplicaMode)
	t.Call = "mqtd_internal.note_replica_write('mqt', '" + m.ID.String() + "')"
	if member.Log != 0 {
		t.Name, t.Conditions = member.Log.Trigger("replica"), []string{sqltext.Literal(member.Log.Table()) + "::regclass IS NOT NULL", ReplicaMode}
		t.Call = "mqtd_internal.note_replica_write('log', '" + strconv.Itoa(int(member.Log)) + "')"
	}
	return t
}

// examineHypertable gives a hypertable row triggers even before it has a chunk. A statement trigger
// with old rows would keep its owner from enabling compression.
func (s *Source) examineHypertable(ctx context.Context, tx pgx.Tx) error {
	err := tx.QueryRow(ctx, `
		SELECT coalesce(jsonb_object_agg(name, value), '{}')
		FROM (VALUES
		  ('timescaledb.enable_columnarscan', 'on'), ('timescaledb.enable_transparent_decompression', 'on'), ('timescaledb.enable_cagg_rewrites', 'off')
		) AS pinned (name, value)
		WHERE current_setting(name, true) IS NOT NULL AND pg_settings_get_flags(name) IS NOT NULL`).Scan(&s.Pinned)
	s.Capture = catalog.ByRow
	return err
}
