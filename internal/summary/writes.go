package summary

import (
	"context"
	"fmt"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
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
func ExplainWrites(ctx context.Context, db *catalog.DB, all catalog.MQTs, table string) ([]Effect, error) {
	relation, err := db.Resolve(ctx, table)
	if err != nil {
		return nil, err
	}
	if relation == "" {
		return nil, fmt.Errorf("there is no table %s", table)
	}
	if len(all) == 0 {
		return nil, nil
	}
	return effectsOn(ctx, db, all, relation)
}

func effectsOn(ctx context.Context, db *catalog.DB, all catalog.MQTs, relation string) (effects []Effect, err error) {
	ids, err := catalog.Column[catalog.ID](ctx, db, `
		SELECT DISTINCT mqt FROM mqtd_internal.sources, mqtd_internal.members(sources) WHERE member = $1::regclass ORDER BY mqt`, relation)
	if err != nil {
		return nil, err
	}
	var atCommit []Effect
	for _, id := range ids {
		m := all.ByID(id)
		if m == nil {
			continue
		}
		effect := Effect{When: "statement", Name: m.Name, Does: "stages the changed rows for its next refresh"}
		if m.Realtime {
			effect.Does = "stages the changed rows, which its reads then include"
		}
		if m.Inline() {
			if effect.Then, err = effectsOn(ctx, db, all, m.Stored); err != nil {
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
	return append(effects, atCommit...), nil
}
