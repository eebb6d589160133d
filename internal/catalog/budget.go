package catalog

import "github.com/mqtd/mqtd/planner"

// Budget limits the MQT's merges. An inserts-only MQT has no limit, as it cannot be recomputed instead.
func (m *MQT) Budget() planner.Budget {
	if m.InsertsOnly {
		return planner.Budget{}
	}
	return planner.DefaultBudget()
}
