package lifecycle

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
)

// ErrHypertable is the cause when the only indexes that are still missing are those that the user must build.
var ErrHypertable = errors.New("a hypertable cannot be indexed concurrently")

// CreateAdvisedIndexes builds the indexes that the named MQT lacks on its sources, while their writers go on.
// It returns the advice that it has followed. The indexes are the user's: dropping the MQT leaves them.
func CreateAdvisedIndexes(ctx context.Context, db *pg.DB, name string) (built []string, err error) {
	all, err := catalog.Load(ctx, db)
	if err != nil {
		return nil, err
	}
	m, err := all.Find(ctx, db, name)
	if err != nil {
		return nil, err
	}
	followed := map[string]bool{}
	for {
		// One index may serve several lookups, so the advice is asked for anew after each.
		missing, err := install.MissingIndexes(ctx, db, m)
		advice, byHand := install.SplitAdvice(missing)
		for len(advice) > 0 && followed[advice[0]] {
			advice = advice[1:]
		}
		if len(advice) == 0 && len(byHand) > 0 {
			return built, fmt.Errorf("%s works, but lacks an index, since %w; run this yourself: %s", m.Name, ErrHypertable, strings.Join(byHand, "; "))
		} else if err != nil || len(advice) == 0 {
			return built, err
		}
		if err := followAdvice(ctx, db, m, advice[0]); err != nil {
			return built, fmt.Errorf("%s works, but lacks an index; mqtd alter table %[1]s --create-indexes tries again: %s: %w", m.Name, advice[0], err)
		}
		built, followed[advice[0]] = append(built, advice[0]), true
	}
}

var adviceParts = regexp.MustCompile(`(?s)^CREATE INDEX ON ((?:"[^"]*"|[^ "])+) (.*)$`)

// followAdvice indexes each table that holds rows of the source. PostgreSQL cannot index a partitioned table
// concurrently, but its CREATE INDEX takes over those that the partitions have, and so needs its lock only for a moment.
func followAdvice(ctx context.Context, db *pg.DB, m *catalog.MQT, advice string) error {
	parts := adviceParts.FindStringSubmatch(advice)
	source, keys := parts[1], parts[2]
	type member struct {
		Schema, Name          string
		HoldsRows, IsTheWhole bool
	}
	members, err := pg.Rows[member](ctx, db, `
		WITH RECURSIVE tree (member) AS (
		  SELECT $1::pg_catalog.regclass::pg_catalog.oid
		  UNION SELECT inhrelid FROM tree JOIN pg_catalog.pg_inherits ON inhparent = member
		)
		SELECT nspname, relname, relkind = 'r', member = $1::pg_catalog.regclass
		FROM tree JOIN pg_catalog.pg_class ON pg_class.oid = member JOIN pg_catalog.pg_namespace ON pg_namespace.oid = relnamespace
		ORDER BY member = $1::pg_catalog.regclass, member`, source)
	for i := 0; i < len(members) && err == nil; i++ {
		switch table := members[i]; {
		case table.HoldsRows:
			err = indexConcurrently(ctx, db, pg.Name{Schema: table.Schema, Relation: table.Name}, keys)
		case table.IsTheWhole:
			err = db.Do(ctx, pg.Transaction{Concerns: m.ID}, func(tx pgx.Tx) error { return pg.Run(ctx, tx, advice) })
		}
	}
	return err
}

func indexConcurrently(ctx context.Context, db *pg.DB, table pg.Name, keys string) error {
	index := pg.Name{Schema: table.Schema, Relation: advisedName(table.Relation, keys)}
	if err := dropIfInvalid(ctx, db, index); err != nil {
		return err
	}
	db.Step("building the index " + index.Relation)
	_, err := db.Exec(ctx, "CREATE INDEX CONCURRENTLY IF NOT EXISTS "+sqltext.Ident(index.Relation)+" ON "+table.String()+" "+keys)
	if err == nil {
		return nil
	}
	undoing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if dropIfInvalid(undoing, db, index) != nil {
		db.Notice("the unfinished index " + index.String() + " is left; drop it, or try again")
	}
	return err
}

// dropIfInvalid takes away what a failed build left, which writers would have to maintain.
func dropIfInvalid(ctx context.Context, db *pg.DB, index pg.Name) error {
	var beingBuilt bool
	err := db.QueryRow(ctx, `
		SELECT indexrelid IN (SELECT index_relid FROM pg_catalog.pg_stat_progress_create_index) IS TRUE
		FROM pg_catalog.pg_index WHERE indexrelid = pg_catalog.to_regclass($1) AND NOT indisvalid`, index.String()).Scan(&beingBuilt)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil
	case err != nil:
		return err
	case beingBuilt:
		return fmt.Errorf("another session is building %s", index)
	}
	return pg.Run(ctx, db, "DROP INDEX CONCURRENTLY IF EXISTS "+index.String())
}

var nonWords = regexp.MustCompile(`\W+`)

// advisedName is the same at every try, so that a second one finds what the first has left.
func advisedName(table, keys string) string {
	hash := sha256.Sum256([]byte(table + keys))
	suffix := fmt.Sprintf("_%x_idx", hash[:3])
	words := strings.Trim(nonWords.ReplaceAllString(strings.ToLower(table+" "+keys), "_"), "_")
	return words[:min(len(words), sqltext.MaxName-len(suffix))] + suffix
}
