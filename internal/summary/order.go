package summary

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/pg"
)

// With catalog.ClaimLock, these name advisory locks. No MQT has such an ID.
const (
	// applyLock is held throughout an apply or an uninstall.
	applyLock = 0
	// wiringLock is held by a transaction that changes what an MQT reads or waits for.
	wiringLock = -1
)

// inOrder puts each node after those that it needs, and adds those. If they need each other, it
// returns the cycle instead, with its first node again at the end.
func inOrder[Node comparable](nodes []Node, needs func(Node) []Node) (ordered, cycle []Node) {
	done := map[Node]bool{}
	var visit func(path, nodes []Node) []Node
	visit = func(path, nodes []Node) []Node {
		for _, node := range nodes {
			if start := slices.Index(path, node); start >= 0 {
				return append(path[start:], node)
			} else if done[node] {
				continue
			}
			if cycle := visit(append(path, node), needs(node)); cycle != nil {
				return cycle
			}
			done[node], ordered = true, append(ordered, node)
		}
		return nil
	}
	cycle = visit(nil, nodes)
	return ordered, cycle
}

func cycleError(names []string) error {
	return fmt.Errorf("these tables would read or wait for each other in a cycle: %s; break it in a query or in depends-on", strings.Join(names, " -> "))
}

// checkCycle refuses to have an MQT read or wait for others that lead back to it.
func checkCycle(all catalog.MQTs, m *catalog.MQT, needs []catalog.ID) error {
	_, cycle := inOrder([]catalog.ID{m.ID}, func(id catalog.ID) []catalog.ID {
		if id == m.ID {
			return needs
		} else if other := all.ByID(id); other != nil {
			return slices.Concat(other.Reads, other.WaitsFor)
		}
		return nil
	})
	if cycle == nil {
		return nil
	}
	var names []string
	for _, id := range cycle {
		names = append(names, all.ByID(id).Name)
	}
	return cycleError(names)
}

// loadForRewiring reads the catalog under wiringLock, and checks that an MQT is still what it was.
func loadForRewiring(ctx context.Context, tx pgx.Tx, m *catalog.MQT) (catalog.MQTs, error) {
	if _, err := tx.Exec(ctx, "SELECT pg_advisory_xact_lock($1::int, $2::int)", catalog.ClaimLock, wiringLock); err != nil {
		return nil, err
	}
	all, err := catalog.Load(ctx, tx)
	if err != nil {
		return nil, err
	}
	if now := all.ByID(m.ID); now == nil || !now.Published || now.Relation != m.Relation {
		return nil, fmt.Errorf("another command has altered, renamed or dropped %s meanwhile; look at it and try again", m.Name)
	}
	return all, nil
}

// takeApplyLock waits for its turn. The context that it returns ends if the lock is lost.
func takeApplyLock(ctx context.Context, db *pg.DB) (held context.Context, release func(), err error) {
	return db.Hold(ctx, pg.AdvisoryLock{Class: catalog.ClaimLock, ID: applyLock}, "another apply or uninstall to end")
}
