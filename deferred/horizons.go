package deferred

import (
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/staging"
)

// RefreshFunctions create the function through which an MQT is refreshed. One that has horizons catches up first, and then moves those on.
func RefreshFunctions(m *catalog.MQT, sources []staging.Source, routine string) []string {
	if len(m.Horizons) == 0 {
		return []string{refreshFunction(m.ID.RefreshFunction(), m, sources, routine)}
	}
	return []string{refreshFunction(m.ID.CatchUpFunction(), m, sources, routine), sqltext.Fill(`
		CREATE FUNCTION {name}(wanted text, quiet boolean, force boolean, wal_staged boolean) RETURNS mqtd_internal.runs
		LANGUAGE plpgsql AS $$
		DECLARE
		  inputs_until timestamptz := mqtd_internal.inputs_until({id});
		BEGIN
		  RETURN mqtd_internal.pass_horizons({catch_up}(wanted, quiet, force, wal_staged), inputs_until);
		END $$`, sqltext.Holes{"id": m.ID.String(), "name": m.ID.RefreshFunction(), "catch_up": m.ID.CatchUpFunction()})}
}
