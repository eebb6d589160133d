package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
)

// Adoption is what becomes of one materialized view.
type Adoption struct {
	Name        string `json:"name"`
	Incremental bool   `json:"incremental"`
	// Reason is why every refresh recomputes it, and Refusal why it cannot be adopted.
	Reason  string `json:"reason,omitempty"`
	Refusal string `json:"refusal,omitempty"`
	// Empty is set if the view was not populated.
	Empty bool `json:"empty"`
	// Method is incremental, mixed or complete. RecomputedWhole names the parts of the query that make it mixed.
	Method          string   `json:"method,omitempty"`
	RecomputedWhole []string `json:"recomputed_whole,omitempty"`
	// Advice holds a CREATE INDEX statement for each index that its sources lack.
	Advice []string `json:"advice,omitempty"`
}

// adoptee is a materialized view with the MQT that it is to be.
type adoptee struct {
	matview
	Adoption
	Blueprint
	// stacked is set if it reads another that is being adopted.
	stacked bool
}

// Adopt turns materialized views into MQTs with the given options.
// It reports on them lowest first, and changes nothing unless all of them pass its checks.
func Adopt(ctx context.Context, db *pg.DB, all catalog.MQTs, picked Selection, options config.Table, dryRun bool) ([]Adoption, error) {
	if err := install.CheckOptions(options); err != nil {
		return nil, err
	}
	if _, err := resolveDependencies(ctx, db, all, options.DependsOn); err != nil {
		return nil, err
	}
	adoptees, err := findAdoptees(ctx, db, picked, options)
	if err != nil {
		return nil, err
	}
	adoptions := []Adoption{}
	var refusals []error
	for _, a := range adoptees {
		if err := a.examine(ctx, db, adoptees); err != nil {
			a.Incremental, a.Method, a.Refusal = false, "", pg.Message(err)
			refusals = append(refusals, fmt.Errorf("cannot adopt %s: %s", a.Name, a.Refusal))
		}
		adoptions = append(adoptions, a.Adoption)
	}
	if dryRun {
		return adoptions, errors.Join(refusals...)
	} else if len(refusals) > 0 {
		return nil, errors.Join(refusals...)
	}
	if err := adoptAll(ctx, db, adoptees); err != nil {
		return nil, err
	}
	return adoptions, nil
}

// adoptAll takes two passes, so that a stack is sound wherever it stops. A materialized view cannot
// be pointed at a new table and an MQT can, so from the top down each becomes an MQT that is
// recomputed; then, from the bottom up, each gets its own options.
func adoptAll(ctx context.Context, db *pg.DB, adoptees []*adoptee) error {
	for _, a := range slices.Backward(adoptees) {
		b := a.Blueprint
		if a.stacked {
			b.table.Refresh, b.table.Method, b.table.Capture = config.RefreshDeferred, config.MethodComplete, config.CaptureTrigger
			b.table.Realtime, b.table.InsertsOnly, b.table.Freeze, b.table.Expire = false, false, "", ""
		}
		if _, err := b.Build(ctx, db); err != nil {
			return fmt.Errorf("adopt %s: %w", a.Name, err)
		}
		if len(adoptees) > 1 {
			db.Notice(a.Name + " is a table now")
		}
	}
	for _, a := range adoptees {
		if a.stacked {
			if err := a.takeOptions(ctx, db); err != nil {
				return fmt.Errorf("%s is adopted with --method complete, and mqtd alter table can give it its options: %w", a.Name, err)
			}
		}
	}
	return nil
}

func (a *adoptee) takeOptions(ctx context.Context, db *pg.DB) error {
	all, err := catalog.Load(ctx, db)
	if err != nil {
		return err
	}
	m, err := all.Find(ctx, db, a.Relation)
	if err == nil {
		table := a.table
		table.Query = ""
		_, err = Alter(ctx, db, all, m, table, false)
	}
	return err
}

// examine finds how the view would be maintained, or why it cannot be adopted.
func (a *adoptee) examine(ctx context.Context, db *pg.DB, adoptees []*adoptee) error {
	db.Step("examining " + a.Name)
	var adopted []pg.Name
	for _, other := range adoptees {
		adopted = append(adopted, other.name)
		if !slices.Contains(a.Reads, other.Relation) {
			continue
		}
		if a.stacked = true; a.Populated && !other.Populated {
			return fmt.Errorf("it reads %s, which is not populated; refresh that first", other.Name)
		}
	}
	m, err := a.draft()
	if err != nil {
		return err
	}
	return install.Trial(ctx, db, 0, func(tx pgx.Tx, id catalog.ID) error {
		if err := a.checkDependants(ctx, tx, adoptees); err != nil {
			return err
		}
		m.ID, m.Stored = id, a.Relation
		if err := install.CreateQueryView(ctx, tx, m); err != nil {
			return err
		}
		if a.table.Timezone == "" {
			if err := catalog.RefuseTimeZone(ctx, tx, id.QueryView(), m.Settings); err != nil {
				return err
			}
		}
		if err := catalog.ResolveHorizons(ctx, tx, m); err != nil {
			return err
		}
		p, err := install.Plan(ctx, tx, m, adopted...)
		if err != nil {
			return err
		}
		obstacle, err := p.SourceObstacle(ctx, tx)
		if err == nil && obstacle != "" {
			a.table.Method, err = config.MethodComplete, p.FallBack(obstacle)
		}
		a.Reason, a.RecomputedWhole, a.Advice = m.FullRefreshReason, catalog.RecomputedWhole(p.Plan.Parts), p.Plan.Advice
		a.Incremental, a.Method = m.HasPlan(), catalog.MethodOf(a.Reason, p.Plan.Parts)
		return err
	})
}

func (a *adoptee) checkDependants(ctx context.Context, tx pgx.Tx, adoptees []*adoptee) error {
	var owned bool
	if err := tx.QueryRow(ctx, "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = $1::regclass", a.Relation).Scan(&owned); err != nil {
		return err
	} else if !owned {
		return errors.New("it belongs to another role; connect as its owner")
	}
	above, err := catalog.Dependants(ctx, tx, a.replaces.Place)
	if err != nil {
		return err
	}
	obstacles, err := catalog.Obstacles(ctx, tx, a.replaces.Place, a.table.Realtime)
	if err != nil {
		return err
	}
	for _, d := range above {
		if d.Rebind == "" && !slices.ContainsFunc(adoptees, func(other *adoptee) bool { return other.Relation == d.Matview }) {
			obstacles = append(obstacles, d.What)
		}
	}
	if len(obstacles) > 0 {
		return fmt.Errorf("it would not keep %s; drop that first or, if it is a materialized view, adopt it too", strings.Join(obstacles, ", and "))
	}
	return nil
}
