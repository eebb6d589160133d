package catalog

import (
	"context"
	"slices"
	"strings"

	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

// Inputs names the relations that each MQT reads, whether their changes are captured or not, as a user would type them.
func Inputs(ctx context.Context, db *pg.DB, all MQTs) (map[ID][]string, error) {
	type input struct {
		ID   ID
		Name string
	}
	named, err := pg.Rows[input](ctx, db, `
		SELECT id, used.relation::pg_catalog.regclass::text
		FROM mqtd_internal.mqts, mqtd_internal.relations_of(pg_catalog.to_regclass(mqtd_internal.hidden_name(id, 'query'))) AS used
		WHERE NOT inlined`)
	if err != nil {
		return nil, err
	}
	// These add the tables that an inlined function reads.
	sources, err := Sources(ctx, db, all.IDs()...)
	for _, source := range sources {
		named = append(named, input{source.MQT, source.Table})
	}
	inputs := map[ID][]string{}
	for _, in := range named {
		if !strings.HasPrefix(in.Name, planner.Schema+".") && !slices.Contains(inputs[in.ID], in.Name) {
			inputs[in.ID] = append(inputs[in.ID], in.Name)
		}
	}
	for _, names := range inputs {
		slices.Sort(names)
	}
	return inputs, err
}
