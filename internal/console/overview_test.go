package console

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/mqtd/mqtd/internal/catalog"
)

func TestOverviewDrawsTheFirstOfManyTables(t *testing.T) {
	s := &snapshot{}
	for i := range 200 {
		s.tables = append(s.tables, &table{Status: catalog.Status{Name: fmt.Sprintf("t%03d", i), State: "fresh"}, inputs: []string{"source"}})
	}
	open := func(address string) (o *overview, boxes int) {
		query, err := url.ParseQuery(strings.TrimPrefix(address, "./?"))
		if err != nil {
			t.Fatal(err)
		}
		page, err := new(console).overview(t.Context(), nil, s, query)
		if err != nil {
			t.Fatal(err)
		}
		return page.Overview, len(page.Overview.Drawings[0].Boxes)
	}
	first, boxes := open("q=t1")
	if len(first.Tables) != 100 || boxes != firstDrawn+1 {
		t.Errorf("it lists %d and draws %d", len(first.Tables), boxes)
	}
	if _, boxes := open(first.WholeGraph); boxes != 101 {
		t.Errorf("%s draws %d", first.WholeGraph, boxes)
	}
	if few, boxes := open("q=t19"); few.Drawn != 0 || boxes != 11 {
		t.Errorf("of ten it draws %d, and says %d", boxes, few.Drawn)
	}
}
