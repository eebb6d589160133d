package wal

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// layout is a table's columns at some time, and the positions among them of those in use, from 1.
type layout struct {
	Names     []string
	Positions []int
}

// fits tells whether a row with these columns has the ones in use where this layout has them.
func (l layout) fits(columns []*pglogrepl.RelationMessageColumn) bool {
	width := slices.Max(append([]int{0}, l.Positions...))
	return len(columns) >= width &&
		slices.EqualFunc(l.Names[:width], columns[:width], func(name string, c *pglogrepl.RelationMessageColumn) bool { return name == c.Name })
}

// target is a staging table that is being filled, with rows in COPY's text format.
type target struct {
	table string
	// lastRead is the source's layout when the WAL was last read.
	lastRead, current layout
	// defaulted are the positions, in the current layout, of columns whose NULL in an old row may stand for a default.
	defaulted []int
	// positions are those of the rows being read, if aligned is set.
	positions []int
	aligned   bool
	// lastMarked is the last transaction for which a marker was staged.
	lastMarked uint64
	buffer     bytes.Buffer
}

// omitsDefaults tells whether a server sends NULL, in an old row, for a column that was added with a default after the row was written.
func omitsDefaults(version int) bool {
	return version < 150006 || 160000 <= version && version < 160002
}

func loadTargets(ctx context.Context, tx pgx.Tx, omitsDefaults bool) (map[uint32][]*target, error) {
	// Rewriting a table clears atthasmissing, so a column whose catalog row is newer than the slot counts too.
	rows, err := tx.Query(ctx, `
		SELECT relation::oid, mqt, number, sources.layout, sources.positions, current.*, ARRAY(
		  SELECT array_position(current.names, attname::text) FROM pg_attribute
		  WHERE $1 AND attrelid = relation AND attnum > 0 AND NOT attisdropped AND (atthasmissing OR age(pg_attribute.xmin) <= (
		    SELECT age(catalog_xmin) FROM pg_replication_slots WHERE slot_name = mqtd_internal.slot_name())))
		FROM mqtd_internal.sources, mqtd_internal.layout(sources) AS current
		WHERE capture = 'wal' AND sources.layout IS NOT NULL AND NOT mqtd_internal.is_broken(mqt)`, omitsDefaults)
	if err != nil {
		return nil, err
	}
	targets := map[uint32][]*target{}
	defer rows.Close()
	for rows.Next() {
		var relation uint32
		var id catalog.ID
		var number int
		t := &target{}
		if err := rows.Scan(&relation, &id, &number, &t.lastRead.Names, &t.lastRead.Positions, &t.current.Names, &t.current.Positions, &t.defaulted); err != nil {
			return nil, err
		}
		t.table = catalog.SourceID{MQT: id, Number: number}.StagingTable()
		targets[relation] = append(targets[relation], t)
	}
	return targets, rows.Err()
}

// align finds the columns in use among those that the WAL names, which are the table's at the time
// of the change. It gives up if they fit neither layout, or fit both at different positions.
func (t *target) align(columns []*pglogrepl.RelationMessageColumn) {
	fitsLastRead, fitsCurrent := t.lastRead.fits(columns), t.current.fits(columns)
	switch {
	case fitsLastRead && fitsCurrent:
		t.positions, t.aligned = t.current.Positions, slices.Equal(t.lastRead.Positions, t.current.Positions)
	case fitsLastRead:
		t.positions, t.aligned = t.lastRead.Positions, true
	default:
		t.positions, t.aligned = t.current.Positions, fitsCurrent
	}
}

// updateOrDelete stages a change that needs the whole old row. Under another replica identity than FULL, the WAL has at most its key.
func (t *target) updateOrDelete(xid uint64, oldKind uint8, old, changed *pglogrepl.TupleData) {
	if oldKind != pglogrepl.UpdateMessageTupleTypeOld {
		t.mark(xid)
		return
	}
	t.change(xid, old, changed)
}

// change stages a row that went, a row that came, or both. If it cannot be sure of their values, it stages a marker.
func (t *target) change(xid uint64, old, changed *pglogrepl.TupleData) {
	went, wentKnown := t.values(old, nil)
	came, cameKnown := t.values(changed, old)
	if !t.aligned || !wentKnown || !cameKnown || t.mayLackDefault(old) {
		t.mark(xid)
		return
	}
	if old != nil && changed != nil && went == came {
		return
	}
	if old != nil {
		t.add("-1", went, xid)
	}
	if changed != nil {
		t.add("1", came, xid)
	}
}

func (t *target) mayLackDefault(old *pglogrepl.TupleData) bool {
	if old == nil || len(t.defaulted) == 0 {
		return false
	}
	for i, position := range t.positions {
		if old.Columns[position-1].DataType == pglogrepl.TupleDataTypeNull && (i >= len(t.current.Positions) || slices.Contains(t.defaulted, t.current.Positions[i])) {
			return true
		}
	}
	return false
}

var copyEscapes = strings.NewReplacer(`\`, `\\`, "\t", `\t`, "\n", `\n`, "\r", `\r`)

// values prints the columns in use, each after a tab. A TOASTed value that did not change is in the old row only.
func (t *target) values(row, old *pglogrepl.TupleData) (text string, known bool) {
	if row == nil {
		return "", true
	}
	var line strings.Builder
	for _, position := range t.positions {
		if position > len(row.Columns) {
			return "", false
		}
		value := row.Columns[position-1]
		if value.DataType == pglogrepl.TupleDataTypeToast && old != nil && position <= len(old.Columns) {
			value = old.Columns[position-1]
		}
		switch value.DataType {
		case pglogrepl.TupleDataTypeNull:
			line.WriteString("\t" + `\N`)
		case pglogrepl.TupleDataTypeText:
			line.WriteByte('\t')
			line.WriteString(copyEscapes.Replace(string(value.Data)))
		default:
			return "", false
		}
	}
	return line.String(), true
}

// mark stages a marker: a row of weight 0, as for TRUNCATE, which has the MQT recomputed.
func (t *target) mark(xid uint64) {
	if t.lastMarked != xid {
		t.lastMarked = xid
		t.add("0", strings.Repeat("\t\\N", len(t.current.Positions)), xid)
	}
}

func (t *target) add(weight, values string, xid uint64) {
	t.buffer.WriteString(weight + values + "\t" + strconv.FormatUint(xid, 10) + "\n")
}

func (t *target) flush(ctx context.Context, tx pgx.Tx) error {
	if t.buffer.Len() == 0 {
		return nil
	}
	err := pg.Copy(ctx, tx, &t.buffer, "COPY "+t.table+" FROM STDIN")
	t.buffer = bytes.Buffer{}
	return err
}
