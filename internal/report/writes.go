package report

import (
	"context"
	"fmt"
	"slices"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
)

// Effect is something that a write to a table sets off.
type Effect struct {
	// When is "statement" or "commit".
	When string `json:"when"`
	Name string `json:"name"`
	Does string `json:"does"`
	// Then is what that sets off in turn.
	Then []Effect `json:"then,omitempty"`
}

// ExplainWrites lists what a write to a table sets off, in order.
func ExplainWrites(ctx context.Context, db *pg.DB, all catalog.MQTs, table string) ([]Effect, error) {
	relation, err := db.Resolve(ctx, table)
	if err != nil {
		return nil, err
	}
	if relation == "" {
		return nil, fmt.Errorf("there is no table %s", table)
	}
	if installed, err := install.Open(ctx, db); err != nil || !installed {
		return nil, err
	}
	feeds, err := catalog.Feeds(ctx, db)
	if err != nil {
		return nil, err
	}
	return effectsOn(ctx, db, all, feeds, relation)
}

func effectsOn(ctx context.Context, db *pg.DB, all catalog.MQTs, feeds []catalog.Feed, relation string) (effects []Effect, err error) {
	ids, err := catalog.Triggered(ctx, db, relation)
	if err != nil {
		return nil, err
	}
	var atCommit []Effect
	for _, id := range ids {
		if i := slices.IndexFunc(feeds, func(f catalog.Feed) bool { return f.ID == id && f.Target != "" }); i >= 0 {
			effect := Effect{When: "statement", Name: feeds[i].Name, Does: "runs over the inserted rows, and appends to " + feeds[i].Target}
			if effect.Then, err = effectsOn(ctx, db, all, feeds, feeds[i].Target); err != nil {
				return nil, err
			}
			effects = append(effects, effect)
		}
		m := all.ByID(id)
		if m == nil {
			continue
		}
		effect := Effect{When: "statement", Name: m.Name, Does: "stages the changed rows for its next refresh"}
		if m.Realtime {
			effect.Does = "stages the changed rows, which its reads then include"
		}
		if m.Inline() {
			if effect.Then, err = effectsOn(ctx, db, all, feeds, m.Stored); err != nil {
				return nil, err
			}
			effect.Does = "merges the changed rows"
		}
		if m.Refresh == config.RefreshCommit {
			atCommit = append(atCommit, Effect{"commit", m.Name, "merges the transaction's staged rows", effect.Then})
			effect.Does, effect.Then = "stages the changed rows", nil
		}
		effects = append(effects, effect)
	}
	order, err := catalog.CommitOrder(ctx, db)
	slices.SortFunc(atCommit, func(a, b Effect) int { return slices.Index(order, a.Name) - slices.Index(order, b.Name) })
	return append(effects, atCommit...), err
}
