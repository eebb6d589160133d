package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

// Bounds holds a bound as text for each of an MQT's horizons, or nil where there is none.
type Bounds []*string

// horizonsArgument reads the argument $1, made by horizonsJSON.
const horizonsArgument = "ARRAY(SELECT jsonb_populate_recordset(NULL::mqtd_internal.horizon, $1::jsonb))"

func horizonsJSON(horizons []planner.Horizon) string {
	encoded, _ := json.Marshal(append([]planner.Horizon{}, horizons...)) // They hold only plain values.
	return string(encoded)
}

// ResolveHorizons sets an MQT's horizons from its conditions, or refuses those. Its query view must exist.
func ResolveHorizons(ctx context.Context, tx pgx.Tx, m *MQT) error {
	if m.Horizons = nil; m.Freeze == "" && m.Expire == "" {
		return nil
	}
	return tx.QueryRow(ctx, "SELECT to_jsonb(mqtd_internal.resolve_horizons($1, $2, $3, $4))", int(m.ID), m.Freeze, m.Expire, asJSON(m.Settings)).Scan(&m.Horizons)
}

// columnNames are an MQT's, quoted, as its query gives them and as they are now. A broken MQT lacks the first.
type columnNames struct{ written, present []string }

// follow keeps the text of a condition, unless a column that it tests was renamed. Then it writes it anew from its horizons.
func (n columnNames) follow(condition string, horizons []planner.Horizon, expires bool) string {
	if condition == "" || len(n.written) == 0 || len(n.present) < len(n.written) {
		return condition
	}
	var terms []string
	renamed := false
	for _, h := range horizons {
		if h.Expires == expires {
			terms = append(terms, h.Condition(n.present))
			renamed = renamed || h.Condition(n.present) != h.Condition(n.written)
		}
	}
	if !renamed {
		return condition
	}
	return strings.Join(terms, " OR ")
}

// SaveHorizons records a new MQT's conditions and horizons, and how far those have come.
func SaveHorizons(ctx context.Context, tx pgx.Tx, m *MQT, passed Bounds) error {
	if len(m.Horizons) == 0 {
		return nil
	}
	_, err := tx.Exec(ctx, `
		WITH defined AS (UPDATE mqtd_internal.mqts SET horizons = `+horizonsArgument+`, freeze_when = $3, expire_when = $4 WHERE id = $2)
		UPDATE mqtd_internal.states SET passed = $5 WHERE mqt = $2`, horizonsJSON(m.Horizons), int(m.ID), m.Freeze, m.Expire, []*string(passed))
	return err
}

// PassedBound is SQL for how far one of an MQT's horizons has come, counted from 0.
func (m *MQT) PassedBound(horizon int) string {
	return fmt.Sprintf("(SELECT states.passed[%d]::%s FROM mqtd_internal.states WHERE states.mqt = %s)", horizon+1, m.Horizons[horizon].Type, m.ID)
}

// Passed reads how far an MQT's horizons have come.
func Passed(ctx context.Context, q pg.Querier, m *MQT) (Bounds, error) {
	var passed []*string
	err := q.QueryRow(ctx, "SELECT passed FROM mqtd_internal.states WHERE mqt = $1", int(m.ID)).Scan(&passed)
	return append(passed, make(Bounds, len(m.Horizons)-len(passed))...), err
}

// Region is the condition, on columns named by planner.ColumnAlias, that a row lies behind an MQT's horizons at some bounds.
func Region(ctx context.Context, q pg.Querier, m *MQT, bounds Bounds) (region string, err error) {
	err = q.QueryRow(ctx, "SELECT mqtd_internal.region("+horizonsArgument+", $2)", horizonsJSON(m.Horizons), []*string(bounds)).Scan(&region)
	return region, err
}

// Regions are the conditions that a row lies behind any of an MQT's horizons, and behind one that expires it.
type Regions struct{ Passed, Expired string }

// PassedRegions reads them.
func PassedRegions(ctx context.Context, q pg.Querier, id ID) (r Regions, err error) {
	err = q.QueryRow(ctx, "SELECT mqtd_internal.passed_region($1), mqtd_internal.passed_region($1, true)", int(id)).Scan(&r.Passed, &r.Expired)
	return r, err
}

// ExpiringRegion is the condition that a refresh would expire a row now.
func ExpiringRegion(ctx context.Context, q pg.Querier, id ID) (region string, err error) {
	err = q.QueryRow(ctx, `
		SELECT CASE horizons WHEN '{}' THEN '(false)' ELSE mqtd_internal.region(horizons, mqtd_internal.present_bounds(mqts), only_expired => true) END
		FROM mqtd_internal.mqts WHERE id = $1`, int(id)).Scan(&region)
	return region, err
}

// IsBehind tells whether one of an MQT's horizons has yet to reach its bound.
func IsBehind(ctx context.Context, q pg.Querier, id ID, bounds Bounds) (behind bool, err error) {
	err = q.QueryRow(ctx, `
		SELECT mqtd_internal.further_bounds(horizons, passed, $2) IS DISTINCT FROM mqtd_internal.further_bounds(horizons, passed, NULL)
		FROM mqtd_internal.mqts JOIN mqtd_internal.states ON mqt = id WHERE id = $1`, int(id), []*string(bounds)).Scan(&behind)
	return behind, err
}

// MoveHorizons takes an MQT's horizons on to some bounds. Its refreshes and its writers must be stopped.
func MoveHorizons(ctx context.Context, tx pgx.Tx, id ID, bounds Bounds) error {
	_, err := tx.Exec(ctx, "SELECT mqtd_internal.move_horizons($1, $2)", int(id), []*string(bounds))
	return err
}
