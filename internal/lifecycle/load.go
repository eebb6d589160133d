package lifecycle

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
)

// Loaded counts what became of the rows that were offered as history.
type Loaded struct {
	Name  string `json:"name"`
	Added int64  `json:"added"`
	// Present rows have keys that the MQT has already. Live ones are not frozen yet.
	Present int64 `json:"present"`
	Live    int64 `json:"live"`
	Expired int64 `json:"expired"`
}

// Load adds the rows of a table or a view to an MQT's frozen or appended rows. It changes none that are there.
func Load(ctx context.Context, db *pg.DB, m *catalog.MQT, from string) (loaded Loaded, err error) {
	switch {
	case m.Freeze == "" && m.Method != config.MethodAppend:
		return loaded, fmt.Errorf("a refresh would take the rows out of %s again; give it a --freeze condition that they meet", m.Name)
	case !m.Filled:
		return loaded, fmt.Errorf("%s has not been filled yet; refresh it first", m.Name)
	}
	relation, err := db.Resolve(ctx, from)
	if err != nil {
		return loaded, err
	} else if relation == "" {
		return loaded, fmt.Errorf("there is no table or view %s", from)
	}
	db.Step("loading " + m.Name)
	err = db.Do(ctx, pg.Transaction{LockTimeout: pg.Patiently, Concerns: m.ID}, func(tx pgx.Tx) error {
		if err := catalog.LockStates(ctx, tx, m.ID); err != nil {
			return err
		}
		if _, published, err := catalog.LockDefinition(ctx, tx, m.ID); err != nil {
			return err
		} else if !published {
			return fmt.Errorf("%s was replaced or dropped meanwhile; try again", m.Name)
		}
		statement, err := loadStatement(ctx, tx, m, relation)
		if err != nil {
			return err
		}
		var repeated int64
		if err := deferred.Write(ctx, tx, m, func() error {
			return tx.QueryRow(ctx, statement).Scan(&loaded.Added, &loaded.Present, &loaded.Live, &loaded.Expired, &repeated)
		}); err != nil || repeated == 0 {
			return err
		}
		return fmt.Errorf("%d rows of %s share their keys with another, and %s has one row for each; load from a view that has no more", repeated, from, m.Name)
	})
	loaded.Name = m.Name
	return loaded, err
}

func loadStatement(ctx context.Context, tx pgx.Tx, m *catalog.MQT, relation string) (string, error) {
	own, err := catalog.Columns(ctx, tx, m.Relation)
	if err != nil {
		return "", err
	}
	offered, err := catalog.Columns(ctx, tx, relation)
	if err != nil {
		return "", err
	}
	description, err := catalog.Describe(ctx, tx, m.ID)
	if err != nil {
		return "", err
	}
	// Where the plan knows no key, a period that the table has any row of counts as present.
	key, tested := description.Key, []int(nil)
	for _, horizon := range m.Horizons {
		if !horizon.Expires {
			tested = append(tested, horizon.Positions()...)
		}
	}
	if len(key) == 0 {
		key = tested
	}
	var values, keys []string
	for i, column := range own {
		value := sqltext.Ident(column.Name)
		if !slices.ContainsFunc(offered, func(c catalog.Column) bool { return c.Name == column.Name }) {
			if value = "NULL"; slices.Contains(key, i) || slices.Contains(tested, i) {
				return "", fmt.Errorf("%s lacks the column %s, which is a key of %s", relation, column.Name, m.Name)
			}
		}
		if values = append(values, value+"::"+column.Type); slices.Contains(key, i) {
			keys = append(keys, planner.ColumnAlias(i))
		}
	}
	for _, column := range offered {
		if !slices.ContainsFunc(own, func(c catalog.Column) bool { return c.Name == column.Name }) {
			return "", fmt.Errorf("%s has no column %s; load from a view that renames it or leaves it out", m.Name, column.Name)
		}
	}
	regions, err := catalog.PassedRegions(ctx, tx, m.ID)
	if len(keys) == 0 {
		regions.Passed, keys = "true", []string{"ROW(" + columnAliases(len(own)) + `)::text COLLATE "C"`}
	}
	return sqltext.Fill(`
		WITH compared AS (
		  SELECT *, bool_or(held) OVER same_key AS present, count(*) OVER same_key AS copies
		  FROM (SELECT true, {columns} FROM {table} AS own ({columns}) UNION ALL SELECT false, {values} FROM {relation}) AS _ (held, {columns})
		  WINDOW same_key AS (PARTITION BY {keys})
		), offered AS MATERIALIZED (
		  SELECT *, CASE WHEN {expired} THEN 'expired' WHEN {final} IS NOT TRUE THEN 'live' WHEN present THEN 'present' ELSE 'added' END AS fate
		  FROM compared WHERE NOT held
		), added AS (
		  INSERT INTO {table} SELECT {columns} FROM offered WHERE fate = 'added'
		)
		SELECT count(*) FILTER (WHERE fate = 'added'), count(*) FILTER (WHERE fate = 'present'), count(*) FILTER (WHERE fate = 'live'),
		       count(*) FILTER (WHERE fate = 'expired'), count(*) FILTER (WHERE fate = 'added' AND copies > 1 AND {is_unique})
		FROM offered`, sqltext.Holes{
		"table": m.Stored, "relation": relation, "columns": columnAliases(len(own)), "values": sqltext.List(values), "keys": strings.Join(keys, ", "),
		"expired": regions.Expired, "final": regions.Passed, "is_unique": fmt.Sprint(len(description.Key) > 0 && m.Freeze != ""),
	}), err
}
