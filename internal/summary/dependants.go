package summary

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

var (
	//go:embed dependants.sql
	dependantsSQL string
	//go:embed obstacles.sql
	obstaclesSQL string
	//go:embed traits.sql
	traitsSQL string
)

// dependant is an object of the user's that refers to a relation, or the query of an MQT that does.
type dependant struct {
	What string
	// View, Matview or MQT is set if it is one of those.
	View, Matview string
	MQT           catalog.ID
	// Rebind makes it refer to whatever has the relation's name. It is empty if nothing can.
	Rebind string
}

// dependants lists them oldest first.
func dependants(ctx context.Context, tx pgx.Tx, p place) ([]dependant, error) {
	return pg.Rows[dependant](ctx, tx, dependantsSQL, p.Relation, p.Stored)
}

// rebindings are the moves of the old relation's dependants. It refuses if anything cannot follow.
func (s swap) rebindings(ctx context.Context, tx pgx.Tx) (moves []move, err error) {
	above, err := dependants(ctx, tx, s.old)
	if err != nil {
		return nil, err
	}
	obstacles, err := pg.Column[string](ctx, tx, obstaclesSQL, s.old.Relation, s.old.Stored, s.realtime)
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
	return pg.Rows[move](ctx, tx, traitsSQL, s.old.Relation, s.old.Stored, s.table, s.name.String(), s.stored(), s.realtime)
}
