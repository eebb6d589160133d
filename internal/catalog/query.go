package catalog

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/mqtd/mqtd/internal/pg"
)

// PortableConstants has the server print constants in styles that read back the same under any other.
const PortableConstants = "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 1"

// CreateQueryView has the server resolve the user's query under the user's settings, and check that
// this role may read all of it. The view then follows renames, and guards the columns in use.
func CreateQueryView(ctx context.Context, tx pgx.Tx, view, query string, settings Settings) error {
	opening := "CREATE OR REPLACE VIEW " + view + " AS "
	if _, err := tx.Exec(ctx, settings.Statements()); err != nil {
		return err
	}
	// The extended protocol takes one statement only.
	if err := pg.RunOne(ctx, tx, opening+query); err != nil {
		return queryError(err, query, len(opening))
	}
	if _, err := tx.Exec(ctx, "EXPLAIN TABLE "+view); pg.Code(err) == pgerrcode.InsufficientPrivilege {
		return fmt.Errorf("this role may not read every row that the query does: %w", err)
	} else if err != nil {
		return err
	}
	_, err := tx.Exec(ctx, "SET LOCAL search_path = "+SafePath)
	return err
}

// queryError words the server's refusal of the view as one of the query, and points at the place.
func queryError(err error, query string, opening int) error {
	refusal := (*pgconn.PgError)(nil)
	if !errors.As(err, &refusal) || refusal.Code == pgerrcode.LockNotAvailable {
		return err
	}
	switch {
	case refusal.Code == pgerrcode.DuplicateColumn:
		return fmt.Errorf("the query's %s; name its columns apart with AS", refusal.Message)
	case refusal.Routine == "DefineView" && refusal.Code == pgerrcode.FeatureNotSupported:
		return errors.New("the query writes, and only a SELECT that writes nothing can be kept")
	case int(refusal.Position) <= opening:
		return fmt.Errorf("in the query: %w", err)
	}
	characters := []rune(query)
	before := string(characters[:min(int(refusal.Position)-opening-1, len(characters))])
	start := strings.LastIndexByte(before, '\n') + 1
	column := utf8.RuneCountInString(before[start:])
	line, _, _ := strings.Cut(query[start:], "\n")
	const margin = 60
	shown, cut := []rune(strings.ReplaceAll(line, "\t", " ")), max(column-margin, 0)
	return fmt.Errorf("in the query at line %d, position %d: %w\n  %s\n  %s^", strings.Count(before, "\n")+1, column+1, err,
		string(shown[cut:min(len(shown), column+margin)]), strings.Repeat(" ", column-cut))
}

// DefinitionVersions changes when a view or a function that a query's view uses is replaced.
func DefinitionVersions(ctx context.Context, tx pgx.Tx, view string) (versions string, err error) {
	err = tx.QueryRow(ctx, `
		SELECT concat(
		  ARRAY(SELECT xmin FROM pg_rewrite WHERE ev_class = ANY (ARRAY(SELECT relation FROM mqtd_internal.relations_of($1) WHERE inlined AND relation <> $1)) ORDER BY oid),
		  ARRAY(SELECT xmin FROM pg_proc WHERE oid = ANY (ARRAY(SELECT mqtd_internal.followed_functions($1))) ORDER BY oid))`, view).Scan(&versions)
	return versions, err
}
