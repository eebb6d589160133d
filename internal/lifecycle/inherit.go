package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
)

// inheritance is the history that a new MQT takes over from the one that it replaces. handover.go moves the rows.
type inheritance struct {
	old   *catalog.MQT
	force bool
	// frozen is set if it takes the frozen rows, and accrued if it takes all rows of an append or inserts-only MQT.
	frozen, accrued bool
	// oldColumns and newColumns are the two tables'.
	oldColumns, newColumns []catalog.Column
	// kept gives each new column its position in the old table, and horizons each new horizon its own in the old MQT. -1 stands for none.
	kept, horizons []int
	// stores are the statements that copy those of an inserts-only MQT.
	stores []string
}

func (h *inheritance) refusal(cause string) error {
	return fmt.Errorf("%s holds history that cannot be recomputed, and %s; pass --force to lose that history", h.old.Name, cause)
}

// inherit decides, by the options alone, what an MQT's successor keeps. Force rebuilds an append or
// inserts-only MQT from nothing, but gives up frozen rows only where they cannot be kept.
func inherit(old *catalog.MQT, table config.Table, settings catalog.Settings, force bool) (*inheritance, error) {
	h := &inheritance{old: old, force: force}
	movesZone := settings["TimeZone"] != old.Timezone
	h.frozen, h.accrued = old.Freeze != "" && table.Freeze != "" && !movesZone, old.Accrues() && !force
	switch {
	case force || !old.HoldsHistory():
	case old.Freeze != "" && table.Freeze == "":
		return nil, h.refusal("without --freeze its frozen rows would be recomputed")
	case old.Method == config.MethodAppend && table.Method != config.MethodAppend:
		return nil, h.refusal("another method would recompute it")
	case old.InsertsOnly && !old.OverInlet && !table.InsertsOnly:
		return nil, h.refusal("without --inserts-only it would be recomputed")
	case old.InsertsOnly && (old.Broken || old.HasOldCode || old.NeedsReplan != ""):
		return nil, h.refusal("its plan is not fit to hand that over")
	case movesZone && old.Method != config.MethodAppend:
		return nil, h.refusal("its rows belong to the time zone " + old.Timezone)
	}
	return h, nil
}

func (h *inheritance) takesRows() bool { return h != nil && (h.frozen || h.accrued) }

// match pairs the columns of the two tables by name, and gives the new MQT the horizons that the old one has passed.
func (h *inheritance) match(ctx context.Context, tx pgx.Tx, m *catalog.MQT) (err error) {
	if !h.takesRows() {
		return nil
	}
	if h.oldColumns, err = catalog.Columns(ctx, tx, h.old.Relation); err != nil {
		return err
	}
	if h.newColumns, err = catalog.Columns(ctx, tx, m.ID.QueryView()); err != nil {
		return err
	}
	h.kept, h.horizons = nil, slices.Repeat([]int{-1}, len(m.Horizons))
	for _, column := range h.newColumns {
		h.kept = append(h.kept, slices.Index(h.oldColumns, column))
	}
	if cause := h.lostColumn(); cause != "" && !h.force {
		return h.refusal(cause)
	}
	passed, err := catalog.Passed(ctx, tx, h.old)
	if err != nil {
		return err
	}
	own := slices.Clone(m.Horizons)
	for i, horizon := range h.old.Horizons {
		// What has expired from an inserts-only MQT cannot be counted again.
		if horizon.Expires && (!h.accrued || !h.old.InsertsOnly) {
			continue
		}
		for _, position := range horizon.Positions() {
			if slices.Contains(h.kept, position) {
				continue
			} else if h.force {
				h.frozen, m.Horizons = false, own
				return nil
			}
			return h.refusal("the column " + h.oldColumns[position].Name + " tells which rows are final")
		}
		horizon = horizon.Moved(func(position int) int { return slices.Index(h.kept, position) })
		if same := slices.IndexFunc(m.Horizons, horizon.MovesLike); same >= 0 && h.horizons[same] < 0 {
			h.horizons[same] = i
		} else {
			// It moves no further.
			bound := "NULL"
			if passed[i] != nil {
				bound = sqltext.Literal(*passed[i])
			}
			horizon.Bound = bound + "::" + horizon.Type
			m.Horizons, h.horizons = append(m.Horizons, horizon), append(h.horizons, i)
		}
	}
	return nil
}

// lostColumn says how the change would lose values that it may be meant to keep, if it would.
func (h *inheritance) lostColumn() string {
	for i, old := range h.oldColumns {
		switch namesake := slices.IndexFunc(h.newColumns, func(c catalog.Column) bool { return c.Name == old.Name }); {
		case slices.Contains(h.kept, i):
		case namesake >= 0:
			return fmt.Sprintf("its column %s would go from %s to %s (to keep its values, cast it to %[2]s in the query)", old.Name, old.Type, h.newColumns[namesake].Type)
		case i < len(h.kept) && h.kept[i] < 0 && h.newColumns[i].Type == old.Type:
			return fmt.Sprintf("%s would be empty in the place of %s (to rename a column, use ALTER TABLE first)", h.newColumns[i].Name, old.Name)
		}
	}
	if slices.Max(h.kept) < 0 {
		return "the new query has none of its columns"
	}
	return ""
}

// bounds are how far the old MQT has come, for each of the new one's horizons.
func (h *inheritance) bounds(ctx context.Context, tx pgx.Tx) (catalog.Bounds, error) {
	if !h.takesRows() {
		return nil, nil
	}
	passed, err := catalog.Passed(ctx, tx, h.old)
	bounds := make(catalog.Bounds, len(h.horizons))
	for i, old := range h.horizons {
		if old >= 0 {
			bounds[i] = passed[old]
		}
	}
	return bounds, err
}

// checkFormulas refuses another formula for a column that a frozen bound goes by. With months in the
// place of days, the live days of this month would get a key that is frozen, and never be counted.
func (h *inheritance) checkFormulas(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	if h == nil || !h.frozen || h.force || h.old.Broken {
		return nil
	}
	was, err := install.Formulas(ctx, tx, h.old)
	if unsupported := (*planner.Unsupported)(nil); errors.As(err, &unsupported) {
		return nil // A view that it reads was replaced, and a new query is the way out of that.
	} else if err != nil {
		return err
	}
	is, err := install.Formulas(ctx, tx, m)
	if err != nil {
		return err
	}
	for _, horizon := range h.old.Horizons {
		for _, old := range (planner.Horizon{Key: horizon.Key}).Positions() {
			if now := slices.Index(h.kept, old); !horizon.Expires && now >= 0 && was[old] != is[now] {
				return fmt.Errorf("%s holds history that is frozen by %s, whose formula would go from %s to %s, and a live row that fell among "+
					"the frozen ones would be lost; create another table, or pass --force, which keeps the frozen rows as they are",
					h.old.Name, h.oldColumns[old].Name, was[old], is[now])
			}
		}
	}
	return nil
}

// matchStores works out how a new inserts-only MQT takes over the old one's stores, or refuses.
func (h *inheritance) matchStores(ctx context.Context, tx pgx.Tx, m *catalog.MQT, sameQuery bool) error {
	if h == nil || !h.accrued || !h.old.InsertsOnly {
		return nil
	}
	oldCopy, newCopy := *h.old, *m
	was, err := install.Plan(ctx, tx, &oldCopy)
	if err != nil {
		return err
	}
	is, err := install.Plan(ctx, tx, &newCopy)
	if err != nil {
		return err
	}
	var before, after string
	if err := tx.QueryRow(ctx, "SELECT mqtd_internal.query_text($1), mqtd_internal.query_text($2)", h.old.ID.QueryView(), m.ID.QueryView()).Scan(&before, &after); err != nil {
		return err
	}
	if sameQuery || before == after {
		h.stores, err = is.Plan.CopyStores(was.Plan)
	} else {
		h.stores, err = is.Plan.AdaptStores(was.Plan, h.kept)
	}
	if err != nil {
		return h.refusal(err.Error())
	}
	return nil
}
