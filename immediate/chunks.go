package immediate

import (
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/staging"
)

// HypertableTriggers are those that an immediate MQT needs on a hypertable besides the usual ones; see chunks.sql.
// By their names, the first fires after the trigger that stages a row, and the second before the one that ends a statement.
func HypertableTriggers(m *catalog.MQT, member catalog.Member) []staging.Trigger {
	id := catalog.SourceID{MQT: m.ID, Number: member.Number}
	rows := staging.SourceTrigger(id, member.Table, "row_end", "AFTER INSERT OR UPDATE OR DELETE", staging.EachRow, staging.Normally,
		"mqtd_internal.row_begins("+m.ID.String()+")")
	rows.Call = "mqtd_internal.row_ends('" + m.ID.String() + "')"
	upserts := staging.SourceTrigger(id, member.Table, "decompressed", "AFTER INSERT OR UPDATE", staging.EachStatement, staging.Normally)
	upserts.Call = "mqtd_internal.find_decompressed_rows('" + m.ID.String() + "')"
	return []staging.Trigger{rows, upserts}
}
