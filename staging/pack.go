package staging

import (
	"strconv"
	"strings"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
)

// A pack is one staged row that holds many changes in an array, with their number for a weight.
// A refresh takes changes from packs in a tenth of the time that it needs to delete them one by one.
const (
	// LooseRows is how many changes of a statement are staged one by one in any case.
	LooseRows = 500
	// packRows and packedRowBytes bound the writer's memory.
	packRows       = 125_000
	packedRowBytes = 200
	// mostPacks keeps the time linear, as each pack skips the changes before it.
	mostPacks = 8
)

// packs tells whether a source's bulk statements are staged as packs. The other ways to stage need
// more than the weight and the columns, or look at single rows.
func (s Source) packs() bool {
	return s.Capture == catalog.ByStatement && !s.MQT.Inline() && !s.MQT.InsertsOnly
}

// packRest follows a statement that staged up to LooseRows changes, and stages the others.
func (s Source) packRest() string {
	sizes := []string{"0"}
	for _, column := range s.Columns {
		// A compressed value counts as too large, since it may be unpacked on its way into an array.
		sizes = append(sizes, "CASE WHEN pg_column_compression("+column.As+") IS NULL THEN coalesce(pg_column_size("+column.As+"), 0) ELSE {bytes} + 1 END")
	}
	holes := sqltext.Holes{
		"loose": strconv.Itoa(LooseRows), "rows": strconv.Itoa(packRows), "bytes": strconv.Itoa(packedRowBytes), "most": strconv.Itoa(mostPacks * packRows),
		"staged": s.ID.StagingTable(), "fields": s.Fields(), "type": s.ChangeType,
		"rest": ByOperation(func(operation string) string {
			return "mqtd_rest := " + sqltext.Literal(s.relevant(ChangedRows(operation, s.SelectList))+" OFFSET "+strconv.Itoa(LooseRows)) + ";"
		}),
	}
	holes["size"] = sqltext.Fill(strings.Join(sizes[min(1, len(s.Columns)):], "\n+ "), holes)
	return sqltext.Fill(`
		DECLARE
		  mqtd_count integer;
		  mqtd_fits boolean;
		  mqtd_rest text;
		BEGIN
		  GET DIAGNOSTICS mqtd_count = ROW_COUNT;
		  IF mqtd_count = {loose} THEN
		    {rest}
		    EXECUTE format('SELECT count(*), count(*) <= {most} AND max(
		      {size}
		    ) <= {bytes} FROM (%s LIMIT {most} + 1) AS r', mqtd_rest) INTO mqtd_count, mqtd_fits;
		    IF mqtd_fits THEN
		      FOR mqtd_done IN 0 .. mqtd_count - 1 BY {rows} LOOP
		        EXECUTE format('INSERT INTO {staged} (mqtd_weight, mqtd_pack)
		          VALUES ($1, ARRAY(SELECT ROW(mqtd_weight{fields})::{type} FROM (%s + $2 LIMIT $1) AS r))', mqtd_rest)
		        USING least(mqtd_count - mqtd_done, {rows}), mqtd_done;
		      END LOOP;
		    ELSE
		      EXECUTE 'INSERT INTO {staged} (mqtd_weight{fields}) ' || mqtd_rest;
		    END IF;
		  END IF;
		END;`, holes)
}

// unpacked selects the changes in some staged rows, one by one.
func (s Source) unpacked(staged string) string {
	selected := "SELECT mqtd_weight" + s.Fields() + " FROM " + staged
	if !s.packs() {
		return selected
	}
	return selected + " WHERE mqtd_pack IS NULL\nUNION ALL\nSELECT (mqtd_change).* FROM (SELECT unnest(mqtd_pack) AS mqtd_change FROM " + staged + ") AS mqtd_packed"
}
