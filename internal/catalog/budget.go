package catalog

import "github.com/mqtd/mqtd/planner"

// Budget limits a merge that cannot be cut into slices. An inserts-only MQT has no limit there, as it cannot be recomputed instead.
func (m *MQT) Budget() planner.Budget {
	if m.InsertsOnly {
		return planner.Budget{}
	}
	return planner.DefaultBudget()
}
