package pgtest

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// AssertEqual fails the test unless the table has the query's columns and, as a multiset, its rows.
// Floats may differ in their last digits, and numerics in their trailing zeros.
func (db *DB) AssertEqual(t testing.TB, table, query string) {
	t.Helper()
	must(t, db.compare(table, query, false))
}

// AssertExact is AssertEqual that tells 1.0 from 1.00.
func (db *DB) AssertExact(t testing.TB, table, query string) {
	t.Helper()
	must(t, db.compare(table, query, true))
}

// WaitEqual polls until AssertEqual would pass.
func (db *DB) WaitEqual(t testing.TB, table, query string) {
	t.Helper()
	eventually(t, func() error { return db.compare(table, query, false) })
}

type column struct {
	Name     string
	Type     uint32
	Modifier int32
}

func (db *DB) compare(table, query string, exact bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), stepTimeout)
	defer cancel()
	conn, done, err := db.session(ctx)
	if err != nil {
		return err
	}
	defer done()

	stored, query := "TABLE "+table, strings.TrimRight(query, "; \t\n")
	got, err := describe(ctx, conn, stored)
	if err != nil {
		return err
	}
	want, err := describe(ctx, conn, query)
	if err != nil {
		return err
	}
	if !slices.Equal(got, want) {
		return fmt.Errorf("wrong columns in %s: %+v, the query has %+v", table, got, want)
	}

	// One statement, so that both sides share a snapshot and a clock.
	both := asText("true", stored, len(want)) + " UNION ALL " + asText("false", query, len(want))
	result := conn.ExecParams(ctx, both, nil, nil, nil, nil).Read()
	if result.Err != nil {
		return fmt.Errorf("compare %s with its query: %w", table, result.Err)
	}
	surplus := map[string]int{}
	for _, row := range result.Rows {
		if key := rowKey(row[1:], want, exact); string(row[0]) == "t" {
			surplus[key]++
		} else {
			surplus[key]--
		}
	}
	return report(table, surplus)
}

func describe(ctx context.Context, conn *pgconn.PgConn, query string) ([]column, error) {
	statement, err := conn.Prepare(ctx, "", query, nil)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", query, err)
	}
	var columns []column
	for _, field := range statement.Fields {
		columns = append(columns, column{field.Name, field.DataTypeOID, field.TypeModifier})
	}
	return columns, nil
}

// asText selects a tag and then each column as text, since not every type has an equality operator.
func asText(tag, query string, width int) string {
	cells, names, aliases := []string{tag}, []string{}, ""
	for i := range width {
		name := "c" + strconv.Itoa(i)
		names = append(names, name)
		cells = append(cells, name+`::text COLLATE "C"`)
	}
	if width > 0 {
		aliases = "(" + strings.Join(names, ", ") + ")"
	}
	return fmt.Sprintf("SELECT %s FROM (%s\n) side%s", strings.Join(cells, ", "), query, aliases)
}

func rowKey(row [][]byte, columns []column, exact bool) string {
	cells := make([]string, len(row))
	for i, cell := range row {
		cells[i] = "NULL"
		if cell != nil {
			cells[i] = strconv.Quote(normalize(string(cell), columns[i].Type, exact))
		}
	}
	return "(" + strings.Join(cells, ", ") + ")"
}

func normalize(cell string, typeOID uint32, exact bool) string {
	switch {
	case typeOID == pgtype.Float4OID:
		return roundFloat(cell, 5)
	case typeOID == pgtype.Float8OID:
		return roundFloat(cell, 9)
	case typeOID == pgtype.NumericOID && !exact && strings.Contains(cell, "."):
		return strings.TrimSuffix(strings.TrimRight(cell, "0"), ".")
	}
	return cell
}

// roundFloat drops the digits that depend on the order of summation.
func roundFloat(cell string, digits int) string {
	value, err := strconv.ParseFloat(cell, 64)
	if err != nil {
		return cell
	}
	if value == 0 {
		return "0" // also for -0
	}
	return strconv.FormatFloat(value, 'g', digits, 64)
}

func report(table string, surplus map[string]int) error {
	var missing, extra []string
	for row, count := range surplus {
		if count < 0 {
			missing = append(missing, fmt.Sprintf("%d × %s", -count, row))
		} else if count > 0 {
			extra = append(extra, fmt.Sprintf("%d × %s", count, row))
		}
	}
	if len(missing)+len(extra) == 0 {
		return nil
	}
	return fmt.Errorf("wrong rows in %s:\nmissing: %s\nextra: %s", table, sample(missing), sample(extra))
}

func sample(rows []string) string {
	const shown = 5
	slices.Sort(rows)
	if len(rows) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(rows[:shown], ", "), len(rows)-shown)
	}
	return strings.Join(rows, ", ")
}
