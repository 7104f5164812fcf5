package soak

import (
	"slices"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/store"
)

// addUnpaired adds a data set that has no next observations.
func (s *soak) addUnpaired(count int, stream int64) {
	shown := []screen{s.screen(stream)}
	for last := shown[0]; len(shown) < count; shown = append(shown, last) {
		if last = (screen{last[1], last[2], s.random.IntN(frameNumbers)}); s.chance(0.05) {
			last[0] = s.random.IntN(frameNumbers)
		}
	}
	steps := replay.Steps{Stream: stream}
	fields := slices.Concat(s.spec.Obs, s.spec.Extras, []store.Field{{}})
	values, want := make([][][]byte, len(fields)), make([]int64, count)
	withErrors, withTruncated, endRate := s.chance(0.5), s.chance(0.7), choose(s.random, 0, 0.1, 0.4)
	for i := range count {
		added := &step{reward: float32(s.random.IntN(16)) / 4, terminated: s.chance(endRate), priority: -1}
		if steps.Terminated = append(steps.Terminated, added.terminated); withTruncated {
			added.truncated = s.chance(endRate)
			steps.Truncated = append(steps.Truncated, added.truncated)
		}
		if withErrors {
			steps.Errors = append(steps.Errors, s.tdError())
			added.priority = s.priorityOf(steps.Errors[i])
		}
		for leaf := range s.spec.Extras {
			added.extras = append(added.extras, s.extra(leaf))
		}
		obs := s.inputs(shown[i])
		for field, value := range slices.Concat(obs, added.extras, [][]byte{region.BytesOf([]float32{added.reward})}) {
			values[field] = append(values[field], value)
		}
		switch {
		case added.terminated:
			want[i] = s.add(stream, added, obs, obs)
		case !added.truncated && i+1 < count:
			want[i] = s.add(stream, added, obs, s.inputs(shown[i+1]))
		default:
			if want[i] = -1; s.lasts[stream] != nil && !s.lasts[stream].terminated {
				s.lasts[stream].truncated = true
			}
		}
	}
	for at, field := range fields {
		steps.Values = append(steps.Values, column(field, values[at]))
	}
	ids := make([]int64, count)
	if err := s.buffer.AddUnpaired(steps, ids); err != nil || !slices.Equal(ids, want) {
		s.Fatalf("adding without next_obs gave the ids %v, not %v: %v", ids, want, err)
	}
	s.screens[stream] = shown[len(shown)-1]
	s.checkTotals()
}
