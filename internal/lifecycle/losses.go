package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/mqtd/mqtd/internal/catalog"
)

// losses is all that a rebuild cannot keep. It is worked out in the same way with and without force,
// so a refusal names exactly what force would then lose. Each loss completes "it would lose …".
type losses struct {
	table string
	force bool
	// rows is set if rows of its history go, and values holds what goes from those that stay.
	rows   string
	values []string
	// readers names the inserts-only MQTs above it, and publications those that it is in.
	readers, publications []string
}

func (l *losses) lose(format string, arguments ...any) {
	l.values = append(l.values, fmt.Sprintf(format, arguments...))
}

func (l *losses) list() (all []string) {
	if all = slices.Clone(l.values); l.rows != "" {
		all = slices.Insert(all, 0, l.rows)
	}
	for _, reader := range l.readers {
		all = append(all, "all the history of "+reader+", which reads it and must be recomputed")
	}
	return all
}

// refuse fails for any loss, unless force allows it.
func (l *losses) refuse() error {
	var harms []string
	wayOut := "pass --force to allow that"
	if lost := l.list(); len(lost) > 0 {
		harms = append(harms, "would lose "+strings.Join(lost, "; and "))
	}
	if len(l.publications) > 0 {
		harms = append(harms, "the subscribers of the publication "+strings.Join(l.publications, " and ")+" would keep its old rows")
		wayOut = "pass --force, and then copy the table to each of them anew"
	}
	if l.force || len(harms) == 0 {
		return nil
	}
	return errors.New("this change rebuilds " + l.table + ", and " + strings.Join(harms, "; and ") + "; " + wayOut)
}

// Losses says what history a rebuild loses, once it has been tried or built. Each completes "it loses …".
func (b Blueprint) Losses() []string {
	if b.history == nil {
		return nil
	}
	return b.history.list()
}

// refuseUnrestorable fails for history that a backup could not give back.
func refuseUnrestorable(ctx context.Context, tx pgx.Tx, m *catalog.MQT) error {
	if !m.HoldsHistory() {
		return nil
	}
	var fault *string
	if err := tx.QueryRow(ctx, "SELECT mqtd_internal.fault_of_history($1)", m.ID.QueryView()).Scan(&fault); err != nil || fault == nil {
		return err
	}
	return errors.New(*fault)
}
