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
	"github.com/mqtd/mqtd/staging"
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
	table           string
	before, current layout
	// positions are those of the rows being read, if aligned is set.
	positions []int
	aligned   bool
	// marked is the last transaction for which a marker was staged.
	marked uint64
	buffer bytes.Buffer
}

func loadTargets(ctx context.Context, tx pgx.Tx) (map[uint32][]*target, error) {
	rows, err := tx.Query(ctx, `
		SELECT relation::oid, mqt, number, sources.layout, sources.positions, current.*
		FROM mqtd_internal.sources, mqtd_internal.layout(sources) AS current
		WHERE capture = 'wal' AND sources.layout IS NOT NULL AND to_regclass('mqtd_internal.m' || mqt || '_anchor') IS NOT NULL`)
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
		if err := rows.Scan(&relation, &id, &number, &t.before.Names, &t.before.Positions, &t.current.Names, &t.current.Positions); err != nil {
			return nil, err
		}
		t.table, targets[relation] = staging.Table(id, number), append(targets[relation], t)
	}
	return targets, rows.Err()
}

// align finds the columns in use among those that the WAL names, which are the table's at the time
// of the change. If they are neither as they were at the last read nor as they are now, it gives up.
func (t *target) align(columns []*pglogrepl.RelationMessageColumn) {
	before, current := t.before.fits(columns), t.current.fits(columns)
	if t.positions = t.current.Positions; before {
		t.positions = t.before.Positions
	}
	t.aligned = before != current || before && slices.Equal(t.before.Positions, t.current.Positions)
}

// replace stages an update or a delete, which needs the whole old row.
func (t *target) replace(xid uint64, kind uint8, old, changed *pglogrepl.TupleData) {
	if kind != pglogrepl.UpdateMessageTupleTypeOld {
		t.mark(xid)
		return
	}
	t.change(xid, old, changed)
}

func (t *target) change(xid uint64, old, changed *pglogrepl.TupleData) {
	if !t.aligned {
		t.mark(xid)
		return
	}
	went, came := t.values(old, nil), t.values(changed, old)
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

var escaped = strings.NewReplacer(`\`, `\\`, "\t", `\t`, "\n", `\n`, "\r", `\r`)

// values prints the columns in use, each after a tab. A large value that did not change is in the old row only.
func (t *target) values(row, old *pglogrepl.TupleData) string {
	if row == nil {
		return ""
	}
	var line strings.Builder
	for _, position := range t.positions {
		value := row.Columns[position-1]
		if value.DataType == pglogrepl.TupleDataTypeToast {
			value = old.Columns[position-1]
		}
		if line.WriteByte('\t'); value.DataType == pglogrepl.TupleDataTypeNull {
			line.WriteString(`\N`)
		} else {
			line.WriteString(escaped.Replace(string(value.Data)))
		}
	}
	return line.String()
}

// mark stages what TRUNCATE does, and so has the MQT recomputed.
func (t *target) mark(xid uint64) {
	if t.marked != xid {
		t.marked = xid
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
