package planner_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/planner"
)

// TestGoldenSplits compares how queries are cut with testdata/splits.txt, whose cases are a query, a line of dashes, and its halves.
// It takes sales and visits to be distributed by store, and stores to be a reference table.
func TestGoldenSplits(t *testing.T) {
	const file, between = "testdata/splits.txt", "====\n"
	tx := openTables(t)
	keys := planner.DistributionKeys{}
	oids, err := pg.Column[uint32](t.Context(), tx, "SELECT unnest('{public.sales, public.visits}'::regclass[])::oid")
	if err != nil {
		t.Fatal(err)
	}
	for _, oid := range oids {
		keys[oid] = "store"
	}
	content, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	var cases []string
	for text := range strings.SplitSeq(string(content), between) {
		query, want, _ := strings.Cut(text, "----\n")
		got := describeSplit(t, tx, keys, query)
		if cases = append(cases, query+"----\n"+got); got != want && !*update {
			t.Errorf("the split of %shas changed to:\n%s", query, got)
		}
	}
	if *update {
		if err := os.WriteFile(file, []byte(strings.Join(cases, between)), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func describeSplit(t *testing.T, tx pgx.Tx, keys planner.DistributionKeys, query string) string {
	t.Helper()
	if err := pg.Run(t.Context(), tx, "SET search_path = public", "DROP VIEW IF EXISTS query", "CREATE VIEW query AS "+query, "SET search_path = pg_catalog"); err != nil {
		t.Fatal(err)
	}
	reader := catalog.NewReader(tx, 1)
	plain, err := reader.Request(t.Context(), "public.query")
	if err != nil {
		t.Fatal(err)
	}
	plain.Prefix, plain.Table = "m1", "result"
	request := planner.SplitRequest{Request: plain, Keys: keys, ShardPrefix: "m1_shard", ShardTable: "shard", Partials: "TABLE partials"}
	for i := range plain.Columns {
		request.ResultKeys = append(request.ResultKeys, i)
	}
	split, err := planner.BuildSplit(t.Context(), reader, request)
	if unsupported := (*planner.Unsupported)(nil); errors.As(err, &unsupported) {
		return "no split: " + unsupported.Reason + "\n"
	} else if err != nil {
		t.Fatal(err)
	}
	if split.ResultKey >= 0 {
		return fmt.Sprintf("the shards hold the result, distributed by %s\n", plain.Columns[split.ResultKey].Name)
	}
	text := "-- On each shard\n" + split.ShardQuery + "\n-- On the coordinator\n" + split.CoordinatorQuery + "\n"
	if len(split.Gathering) > 1 {
		text += "-- It keeps a copy of the shards' results\n"
	}
	return text
}
