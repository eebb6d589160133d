package report

import (
	"context"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/pg"
)

// Shown is an MQT's definition and its parts.
type Shown struct {
	Table   config.Table
	Stored  string
	Sources []Source
}

// Source is a table whose changes an MQT captures.
type Source struct {
	Table   string `json:"table"`
	Capture string `json:"capture"`
	Staging string `json:"staging_table"`
	// Obstacle says why it has triggers although the WAL was asked for.
	Obstacle string `json:"obstacle,omitempty"`
}

// Show describes an MQT.
func Show(ctx context.Context, db *pg.DB, all catalog.MQTs, m *catalog.MQT) (Shown, error) {
	shown := Shown{Table: m.Table, Stored: m.Stored, Sources: []Source{}}
	shown.Table.DependsOn = all.WithIDs(m.WaitsFor).Names()
	captures := map[catalog.Capture]string{catalog.ByStatement: "statement triggers", catalog.ByRow: "row triggers", catalog.FromWAL: "the WAL"}
	sources, err := catalog.Sources(ctx, db, m.ID)
	for _, source := range sources {
		staging := source.StagingTable()
		if source.Log != 0 {
			staging = source.Log.Table()
		}
		shown.Sources = append(shown.Sources, Source{source.Table, captures[source.Capture], staging, source.Obstacle})
	}
	return shown, err
}
