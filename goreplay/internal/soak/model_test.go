package soak

import (
	"bytes"
	"math"
	"slices"

	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/store"
)

// A value is one leaf as it is sampled: under History one input for each frame, and otherwise one.
// Padding with zeros is nil.
type value [][]byte

// A step keeps whole values, and shares nothing that could change.
type step struct {
	id                           int64
	obs, next                    []value
	extras                       [][]byte
	reward                       float32
	first, terminated, truncated bool
	priority                     float64
	removed                      bool
	draws                        uint32
	before, after                *step // in its stream
}

type model struct {
	spec   replay.Spec
	added  int64
	stored []*step // oldest first, with those that are removed
	lasts  map[int64]*step
}

func (m *model) find(id int64) *step {
	if at := int64(len(m.stored)) - (m.added - id); at >= 0 && id < m.added && !m.stored[at].removed {
		return m.stored[at]
	}
	return nil
}

func (m *model) priorityOf(tdError float64) float64 {
	return math.Pow(max(math.Abs(tdError)+m.spec.Sampler.Eps, m.spec.Sampler.Floor), m.spec.Sampler.Alpha)
}

func (m *model) drawable(s *step) bool {
	return !s.removed && (m.spec.MaxDraws == 0 || s.draws < m.spec.MaxDraws)
}

// population is the steps that a query may draw.
func (m *model) population(q *replay.Query) (steps []*step) {
	for _, s := range m.stored {
		if m.drawable(s) && (q.Newest == 0 || s.id >= m.added-q.Newest) && (s.priority > 0 || !m.spec.Sampler.Prioritized) &&
			(!q.Full || !slices.Contains(m.sequence(s, q), nil)) {
			steps = append(steps, s)
		}
	}
	return steps
}

// extremes returns the smallest positive priority and the largest, or zeros.
func extremes(steps []*step) (least, most float64) {
	for _, s := range steps {
		if most = max(most, s.priority); s.priority > 0 && (least == 0 || s.priority < least) {
			least = s.priority
		}
	}
	return least, most
}

// shown returns the obs that a step with these inputs has, and whether it starts an episode.
func (m *model) shown(stream int64, inputs [][]byte) (obs []value, first bool) {
	last := m.lasts[stream]
	if last != nil && !last.terminated && !last.truncated &&
		slices.EqualFunc(last.next, inputs, func(v value, input []byte) bool { return bytes.Equal(v[len(v)-1], input) }) {
		return last.next, false
	}
	for _, input := range inputs {
		stack := make(value, max(m.spec.History, 1))
		for i := range stack {
			if m.spec.RepeatPadding || i == len(stack)-1 {
				stack[i] = input
			}
		}
		obs = append(obs, stack)
	}
	return obs, true
}

// add completes the step, which gets the highest priority unless it has one of 0 or more.
func (m *model) add(stream int64, s *step, obs, next [][]byte) int64 {
	s.id = m.added
	s.obs, s.first = m.shown(stream, obs)
	for leaf, input := range next {
		s.next = append(s.next, append(slices.Clone(s.obs[leaf][1:]), input))
	}
	if s.priority < 0 && m.spec.Sampler.Prioritized {
		if _, s.priority = extremes(m.stored); s.priority == 0 {
			s.priority = 1
		}
	}
	if stream != replay.NoStream {
		if s.before, m.lasts[stream] = m.lasts[stream], s; s.before != nil {
			s.before.after = s
		}
	}
	if m.stored, m.added = append(m.stored, s), m.added+1; int64(len(m.stored)) > m.spec.Capacity {
		m.stored[0].before, m.stored = nil, m.stored[1:]
	}
	return s.id
}

// sequence returns the steps around one, with nil where there is none.
func (m *model) sequence(s *step, q *replay.Query) []*step {
	steps := make([]*step, q.BurnIn+q.Length)
	steps[q.BurnIn] = s
	for t := q.BurnIn; t > 0 && steps[t] != nil; t-- {
		if before := steps[t].before; before != nil && (q.CrossEpisodes || !steps[t].first) {
			steps[t-1] = m.find(before.id)
		}
	}
	for t := q.BurnIn; t+1 < len(steps) && steps[t] != nil; t++ {
		if after := steps[t].after; after != nil && (q.CrossEpisodes || !after.first) {
			steps[t+1] = m.find(after.id)
		}
	}
	return steps
}

// batch is what a query must give for these picks, apart from the weights.
func (m *model) batch(picks []*step, q *replay.Query) *replay.Batch {
	entries, want := picks, &replay.Batch{}
	if q.Length > 0 {
		entries = nil
		for _, s := range picks {
			entries = append(entries, m.sequence(s, q)...)
		}
	}
	lasts := make([]*step, len(entries))
	for i, s := range entries {
		last, reward, discount := &step{}, 0.0, 0.0
		if want.IDs = append(want.IDs, -1); s != nil {
			want.IDs[i], last, reward, discount = s.id, s, float64(s.reward), q.Gamma
			for n := 1; n < q.NStep && last.after != nil && !last.after.first && !last.after.removed; n++ {
				last = last.after
				reward, discount = reward+discount*float64(last.reward), discount*q.Gamma
			}
			if lasts[i] = last; last.terminated {
				discount = 0
			}
		}
		want.Reward, want.Discount = append(want.Reward, float32(reward)), append(want.Discount, float32(discount))
		want.Terminated, want.Truncated = append(want.Terminated, last.terminated), append(want.Truncated, last.truncated)
		if q.Length > 0 {
			want.Valid, want.IsFirst = append(want.Valid, s != nil), append(want.IsFirst, s != nil && s.first)
		}
	}
	for leaf, field := range m.spec.Obs {
		want.Leaves = append(want.Leaves, m.output(field, m.spec.Conversions[leaf], lasts, func(s *step) value { return s.next[leaf] }))
	}
	for leaf, field := range m.spec.Obs {
		want.Leaves = append(want.Leaves, m.output(field, m.spec.Conversions[leaf], entries, func(s *step) value { return s.obs[leaf] }))
	}
	for leaf, field := range m.spec.Extras {
		want.Leaves = append(want.Leaves, m.output(field, nil, entries, func(s *step) value { return s.extras[leaf : leaf+1] }))
	}
	return want
}

// output lays one leaf of some steps out as the engine must. A nil step is zeros.
func (m *model) output(field store.Field, convert *store.Conversion, steps []*step, of func(*step) value) []byte {
	heads, data := make([]byte, len(steps)*field.Size), []byte(nil)
	for i, s := range steps {
		if s == nil {
			continue
		}
		inputs := of(s)
		for frame, input := range inputs {
			place := heads[i*field.Size+frame*field.Size/len(inputs):]
			if field.Varying {
				*region.As[int64](place), data = int64(len(input)), append(data, input...)
			} else {
				copy(place, input)
			}
		}
	}
	if convert == nil {
		return append(heads, data...)
	}
	floats := make([]float32, len(heads))
	for i, k := range heads {
		floats[i] = float32(k) / float32(convert.Divisor)
	}
	return region.BytesOf(floats)
}
