package lifecycle

import (
	"context"
	_ "embed"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

//go:embed traits.sql
var traitsSQL string

// rebindings are the moves of the old relation's dependants. It refuses if anything cannot follow.
func (s swap) rebindings(ctx context.Context, tx pgx.Tx) (moves []move, err error) {
	above, err := catalog.Dependants(ctx, tx, s.old)
	if err != nil {
		return nil, err
	}
	obstacles, err := catalog.Obstacles(ctx, tx, s.old, s.isView)
	if err != nil {
		return nil, err
	}
	var shifted bool
	if err := tx.QueryRow(ctx, `
		SELECT EXISTS (
		  SELECT attnum, attname FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped
		  EXCEPT
		  SELECT attnum, attname FROM pg_attribute WHERE attrelid = $2::regclass)`, s.old.Relation, s.table).Scan(&shifted); err != nil {
		return nil, err
	}
	// FROM t AS x (a, b) would bind to other columns without an error.
	byPosition := regexp.MustCompile(regexp.QuoteMeta(s.old.Relation) + ` (\w+|("[^"]*")+)\(`)
	for _, d := range above {
		switch {
		case d.Rebind == "":
			obstacles = append(obstacles, d.What)
		case shifted && byPosition.MatchString(d.Rebind):
			obstacles = append(obstacles, d.What+", which takes its columns by position")
		default:
			moves = append(moves, move{What: d.What, On: d.Rebind})
		}
	}
	if len(obstacles) > 0 {
		return nil, fmt.Errorf("cannot replace %s and keep %s; change or drop that first", s.old.Relation, strings.Join(obstacles, ", and "))
	}
	return moves, nil
}

// traits are the moves of the old relation's owner, grants, comments, policies, triggers and settings.
func (s swap) traits(ctx context.Context, tx pgx.Tx) ([]move, error) {
	return pg.Rows[move](ctx, tx, traitsSQL, s.old.Relation, s.old.Stored, s.table, s.name.String(), s.stored(), s.isView)
}
