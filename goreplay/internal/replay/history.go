package replay

import (
	"cmp"

	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/store"
)

// History writes the obs that each of some steps would be sampled with, were it added to its stream
// now. obs has a column for each leaf, as Steps.Values does. It may return store.ErrRoom.
func (b *Buffer) History(streams []int64, own Own, obs, into [][]byte) error {
	count := len(streams)
	fits, room := len(obs) == b.leaves && len(into) == b.leaves, 0
	columns, values := resized(&b.columns, b.leaves), resized(&b.values, b.leaves)
	for leaf, convert := range b.spec.Conversions {
		fits = fits && b.Store.Fits(leaf, convert, count, len(into[leaf]))
		if fits && b.spec.Obs[leaf].Varying {
			var err error
			if columns[leaf], err = store.SplitValues(obs[leaf], count); err != nil {
				return err
			}
			room += columns[leaf].Room()
		} else {
			fits = fits && len(obs[leaf]) == count*b.inputSizes[leaf]
		}
	}
	if !fits {
		return fault.Value("the arrays do not hold %d observations of this buffer", count)
	}
	width := region.Aligned(b.Store.PrefixWidth(b.first[Action]))
	rows := region.BytesOf(region.Scratch(b.region, &b.drawn, count*width/8))
	row := func(i int) store.Row { return rows[i*width:][:width] }
	if err := b.reserve(count, 0, room); err != nil {
		return err
	}
	b.Store.Draft() // for the pools, these rows together are one step
	clear(rows)
	var misuse error
	for i, number := range streams {
		for leaf, size := range b.inputSizes[:b.leaves] {
			if values[leaf] = obs[leaf][i*size:][:size]; b.spec.Obs[leaf].Varying {
				values[leaf] = columns[leaf].Next()
			}
		}
		s := b.streams.Find(number)
		var d difference
		b.putObs(row(i), s, b.framedLeaves, values, &d)
		continues := s != nil && s.Open && b.matches(d)
		if i == 0 {
			misuse = b.checkAsking(number, s, values, own, continues, count == 1)
		}
	}
	var err error
	for leaf, convert := range b.spec.Conversions {
		field := b.field(Obs, leaf)
		if b.spec.Obs[leaf].Varying {
			err = cmp.Or(b.Store.ReadVarying(field, count, row, into[leaf]), err)
			continue
		}
		if b.Store.Pool(leaf) == nil {
			convert.Write(into[leaf], obs[leaf])
			continue
		}
		for i, size := 0, b.Store.ValueSize(field, convert); i < count; i++ {
			b.Store.Read(row(i), field, into[leaf][i*size:][:size], convert)
		}
	}
	for i := range count {
		b.Store.Release(row(i), b.first[Action])
	}
	b.region.Unreserve()
	return cmp.Or(misuse, err)
}
