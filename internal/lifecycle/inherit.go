package lifecycle

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/mqtd/mqtd/deferred"
	"github.com/mqtd/mqtd/internal/catalog"
	"github.com/mqtd/mqtd/internal/config"
	"github.com/mqtd/mqtd/internal/install"
	"github.com/mqtd/mqtd/internal/pg"
	"github.com/mqtd/mqtd/internal/sqltext"
	"github.com/mqtd/mqtd/planner"
)

// inheritance is the history that a new MQT takes over from the one that it replaces: all that it can.
// losses.go accounts for the rest, and handover.go moves the rows.
type inheritance struct {
	old *catalog.MQT
	losses
	// frozen is set if it takes the frozen rows, and accrued if it takes all rows of an append or inserts-only MQT.
	frozen, accrued bool
	// oldColumns and newColumns are the two tables'.
	oldColumns, newColumns []catalog.Column
	// kept gives each new column its position in the old table, and horizons each new horizon its own in the old MQT. -1 stands for none.
	kept, horizons []int
	// cast is kept for the columns whose values are cast to another type.
	cast []int
	// reworked names the columns of an inserts-only MQT that get another formula.
	reworked []string
	// stores are the statements that copy those of an inserts-only MQT.
	stores []string
}

// errMatchAgain says that less can be kept than the new MQT was defined for.
var errMatchAgain = errors.New("the history must be matched again")

// inherit decides, by the options alone, what an MQT's successor keeps.
func inherit(old *catalog.MQT, table config.Table, settings catalog.Settings, force bool) *inheritance {
	h := &inheritance{old: old, losses: losses{table: old.Name, force: force}, frozen: old.Freeze != "", accrued: old.Accrues()}
	switch {
	case !old.HoldsHistory():
	case settings["TimeZone"] != old.Timezone && old.Method != config.MethodAppend:
		h.giveUpAll("its rows belong to the time zone " + old.Timezone)
	case h.frozen && table.Freeze == "":
		h.giveUpAll("without --freeze its frozen rows would be recomputed")
	case old.Method == config.MethodAppend && table.Method != config.MethodAppend:
		h.giveUpAll("another method would recompute it")
	case old.InsertsOnly && !old.OverInlet && !table.InsertsOnly:
		h.giveUpAccrued("without --inserts-only it would be recomputed")
	case old.InsertsOnly && (old.Broken || old.HasOldCode || old.NeedsReplan != ""):
		h.giveUpAccrued("its plan is not fit to hand that over")
	}
	return h
}

func (h *inheritance) giveUpAll(cause string) {
	h.frozen, h.accrued, h.rows, h.values = false, false, "all its history, as "+cause, nil
}

func (h *inheritance) giveUpAccrued(cause string) {
	if !h.frozen {
		h.giveUpAll(cause)
		return
	}
	h.accrued, h.rows, h.reworked = false, "all its history but the frozen rows, as "+cause, nil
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
	if err := h.matchColumns(ctx, tx, m); err != nil {
		return err
	} else if slices.Max(h.kept) < 0 && slices.Max(h.cast) < 0 {
		h.giveUpAll("the new query has none of its columns")
		return nil
	}
	h.horizons = slices.Repeat([]int{-1}, len(m.Horizons))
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
			if !slices.Contains(h.kept, position) {
				h.giveUpAll("the column " + h.oldColumns[position].Name + " tells which rows are final, and would go or change")
				m.Horizons = own
				return nil
			}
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
	if h.accrued && h.old.InsertsOnly {
		m.AddedBy = h.addedBy()
	}
	return nil
}

// matchColumns finds where each new column gets its old values, and notes those that the change loses though it may be meant to keep them.
func (h *inheritance) matchColumns(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	h.kept, h.cast, h.values = nil, slices.Repeat([]int{-1}, len(h.newColumns)), nil
	for i, column := range h.newColumns {
		if h.kept = append(h.kept, slices.Index(h.oldColumns, column)); slices.Contains(h.reworked, column.Name) {
			h.kept[i] = -1
		}
	}
	for i, old := range h.oldColumns {
		switch namesake := slices.IndexFunc(h.newColumns, func(c catalog.Column) bool { return c.Name == old.Name }); {
		case slices.Contains(h.kept, i):
		case slices.Contains(h.reworked, old.Name):
			h.lose("the history in its column %s, which is to be computed in another way", old.Name)
		case namesake >= 0:
			to := h.newColumns[namesake].Type
			if casts, err := h.casts(ctx, tx, m, i, to); err != nil {
				return err
			} else if casts {
				h.cast[namesake] = i
				h.lose("whatever a cast from %s to %s takes from the history in its column %s", old.Type, to, old.Name)
			} else {
				h.lose("the history in its column %s, which cannot go from %s to %s (to keep it, have the query give %[2]s)", old.Name, old.Type, to)
			}
		case i < len(h.kept) && h.kept[i] < 0 && h.newColumns[i].Type == old.Type:
			h.lose("the history in its column %s, as %s starts empty in its place (a rename takes ALTER TABLE)", old.Name, h.newColumns[i].Name)
		}
	}
	return nil
}

// casts tells whether all values of an old column can be given another type. Totals that still grow cannot.
func (h *inheritance) casts(ctx context.Context, tx pgx.Tx, m *catalog.MQT, old int, to string) (bool, error) {
	if h.accrued && h.old.InsertsOnly {
		return false, nil
	}
	err := pgx.BeginFunc(ctx, tx, func(trial pgx.Tx) error {
		return deferred.Write(ctx, trial, m, func() error {
			return pg.Run(ctx, trial, "SELECT count("+planner.ColumnAlias(old)+"::"+to+") FROM "+h.old.Stored+" AS old ("+columnAliases(len(h.oldColumns))+")")
		})
	})
	if refused := (*pgconn.PgError)(nil); errors.As(err, &refused) &&
		(refused.Code == pgerrcode.CannotCoerce || pgerrcode.IsDataException(refused.Code) || pgerrcode.IsIntegrityConstraintViolation(refused.Code)) {
		return false, nil
	}
	return err == nil, err
}

// addedBy gives each new column the number of the alter that added it, which is this one's if it has no old values.
func (h *inheritance) addedBy() (numbers []int) {
	was := append(slices.Clone(h.old.AddedBy), make([]int, len(h.oldColumns))...)
	for i, old := range h.kept {
		if numbers = append(numbers, slices.Max(was)+1); old >= 0 {
			numbers[i] = was[old]
		}
	}
	return numbers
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

// checkFormulas notes another formula for a column that a frozen bound goes by. With months in the
// place of days, the live days of this month would get a key that is frozen, and never be counted.
func (h *inheritance) checkFormulas(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	if h == nil || !h.frozen || h.old.Broken {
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
				h.lose("the live rows that fall among its frozen history when the formula of %s goes from %s to %s (to keep both, create another table)",
					h.oldColumns[old].Name, was[old], is[now])
				return nil
			}
		}
	}
	return nil
}

// matchStores works out how a new inserts-only MQT takes over the old one's stores. If it cannot, it gives some history up.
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
	if (sameQuery || before == after) && !slices.Contains(h.kept, -1) {
		h.stores, err = is.Plan.CopyStores(was.Plan)
	} else {
		h.stores, err = is.Plan.AdaptStores(was.Plan, h.kept)
	}
	if other := (planner.OtherFormula{}); errors.As(err, &other) {
		h.reworked = append(h.reworked, h.newColumns[other.Position].Name)
	} else if err != nil {
		h.giveUpAccrued(err.Error())
	} else {
		return nil
	}
	return errMatchAgain
}

// checkExpiry notes the history that a new condition of expire would delete at once.
func (h *inheritance) checkExpiry(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	if !h.takesRows() || m.Expire == "" || m.Expire == h.old.PresentExpire {
		return nil
	}
	history, err := catalog.PassedRegions(ctx, tx, h.old.ID)
	if err != nil {
		return err
	} else if h.accrued {
		history.Passed = "true"
	}
	anyway, err := catalog.ExpiringRegion(ctx, tx, h.old.ID)
	if err != nil {
		return err
	}
	expiring, err := catalog.ExpiringRegion(ctx, tx, m.ID)
	if err != nil {
		return err
	}
	return deferred.Write(ctx, tx, m, func() error {
		var rows int64
		err := tx.QueryRow(ctx, "SELECT count(*) FROM "+h.oldRows(history.Passed+" AND "+anyway+" IS NOT TRUE")+" WHERE "+expiring).Scan(&rows)
		if rows > 0 {
			h.lose("the history that meets the new --expire condition, which is %d of its rows", rows)
		}
		return err
	})
}
