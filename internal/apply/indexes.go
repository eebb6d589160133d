package apply

import (
	"context"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/lifecycle"
)

// ownIndexes returns a change for each entry that lacks one of its indexes, or that is built and so may.
func (p *tablePlan) ownIndexes(ctx context.Context) (changes []Change, err error) {
	for _, e := range p.entries {
		if len(e.given.Indexes) == 0 {
			continue
		}
		if e.action != ActionCreate && e.action != ActionRebuild {
			if lacking, err := lifecycle.LackingIndexes(ctx, p.db, e.old, e.given.Indexes); err != nil {
				return nil, entryError(e.given.Name, err)
			} else if len(lacking) == 0 {
				continue
			}
		}
		changes = append(changes, Change{Action: ActionIndex, Kind: "table", Name: e.given.Name, Changed: []string{"indexes"}, run: func(ctx context.Context) error {
			all, err := catalog.Load(ctx, p.db)
			if err != nil {
				return err
			}
			m, err := all.Find(ctx, p.db, e.relation)
			if err != nil {
				return err
			}
			return lifecycle.CreateOwnIndexes(ctx, p.db, m, e.given.Indexes)
		}})
	}
	return changes, nil
}
