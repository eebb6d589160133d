package deferred

import (
	"fmt"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/staging"
)

// GuardFunction is what the guard of a deferred MQT runs.
const GuardFunction = "mqtd_internal.guard_deferred"

// Guard is the triggers that keep others from writing an MQT. They run a function such as GuardFunction.
func Guard(m *catalog.MQT, function string) []staging.Trigger {
	call := fmt.Sprintf("%s('%s', '%t')", function, m.ID, m.HoldsHistory())
	var conditions []string
	if m.HoldsHistory() {
		conditions = []string{"mqtd_internal.require_owner()"}
	}
	return []staging.Trigger{
		{
			Name: catalog.GuardTrigger, Events: "BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE", Table: m.Stored,
			Level: staging.EachStatement, Conditions: conditions, Call: call, Firing: staging.Always,
		},
		// A logical subscriber's apply worker fires only row triggers.
		{
			Name: catalog.ReplicaGuardTrigger, Events: "AFTER INSERT OR UPDATE OR DELETE", Table: m.Stored,
			Level: staging.EachRow, Conditions: []string{staging.ReplicaMode}, Call: call, Firing: staging.InReplica,
		},
	}
}
