package planner

import (
	"strconv"

	"github.com/mqtd/mqtd/planner/internal/rel"
)

// To find the first rows of each key, the server sorts all of them. A recompute first sorts a sample instead. The row that
// would just fit the store if the sample were all is the key's cutoff, and no row after it can be among the first.

// sampleEvery has the sample and the rows before a cutoff about as many, for keys of some thousand rows.
const sampleEvery = 16

// hasCutoffs tells whether reading the input twice is likely to be quicker than sorting it.
func (f *firstRows) hasCutoffs() bool {
	order := rel.WithinKeys(f.Order, f.Keys)
	return len(order) > 0 && isPosition(order[0]) && len(hashOf(f.Keys, rel.NamesOf(f.Keys))) > 0 && !f.isSingle() && isRowByRow(f.Input) &&
		rel.LargestTable(f.Input) > max(rel.CountValues(f.Input, f.Keys), 1)*float64(f.capacity()*sampleEvery)
}

// upToCutoffs selects the input, less most rows that cannot be among the first.
func (f *firstRows) upToCutoffs(p *rel.Printer) rel.Select {
	first, ranking := rel.WithinKeys(f.Order, f.Keys)[0], rel.RowNumber
	if f.Ranking == rel.DenseRank {
		ranking = rel.DenseRank
	}
	sample := p.Where(p.Select(f.Input), "random() * "+strconv.Itoa(sampleEvery)+" < 1")
	sample = p.Extend(sample, item("mqtd_place", string(ranking)+"() OVER "+rel.PartitionBy(f.Keys, f.OrderBy())))
	cutoffs := grouped(p, p.Where(sample, "mqtd_place = "+strconv.Itoa(f.capacity())), f.Keys,
		append(asWanted(f.Keys), item("mqtd_cutoff", "max("+first.Column.Name+")"))...).Only(append(keyNames(f.Keys), "mqtd_cutoff")...)
	input := p.Select(f.Input)
	isAfter := position{first}.after(first.Column.Name, "mqtd_cutoff")
	return p.Join(rel.Anti, input, cutoffs, append(sameKey(f.Keys, rel.NamesOf(f.Keys), keyNames(f.Keys)), isAfter))
}
