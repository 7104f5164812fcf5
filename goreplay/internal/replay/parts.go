package replay

import (
	"goreplay/goreplay/internal/selector"
	"goreplay/goreplay/internal/store"
)

// Part is a run of fields in a row: one for each array, or leaf, of that part of a step.
type Part int

// The parts, in the order in which a row has them. Nothing else states this order: Python learns it
// from package abi. Checkpoints number their columns by it, so changing it needs a new format.
//
// NextObs comes first because a stream's tail is the start of a row. Reward and Link come last
// because Steps has no column for the link, and Batch has no leaf for either.
const (
	NextObs Part = iota
	Obs
	Action
	Extras
	Agents
	Reward
	Link

	// Parts is their number.
	Parts
)

var partNames = [Parts]string{
	NextObs: "next_obs", Obs: "obs", Action: "action", Extras: "extras", Agents: "agents",
	Reward: "reward", Link: "link",
}

func (p Part) String() string { return partNames[p] }

// Spec describes a buffer.
type Spec struct {
	Capacity int64 `json:"capacity"`
	// Obs has the leaves of an observation as they are sampled: under History, whole stacks.
	Obs     []store.Field `json:"obs"`
	Action  []store.Field `json:"action"`
	Extras  []store.Field `json:"extras"`
	Rewards int           `json:"rewards"` // float32s in one reward
	Agents  int           `json:"agents"`  // how many have flags of their own, or 0
	// ObsByAgent says, if there are Agents, whether each leaf of Obs belongs to one of them.
	ObsByAgent []bool `json:"obs_by_agent"`
	// History is how many of the observations that Add gets make one stack, or 0 for no stacking.
	History       int                 `json:"history"`
	RepeatPadding bool                `json:"repeat_padding"`
	Conversions   []*store.Conversion `json:"conversions"` // one for each leaf of Obs
	Sampler       selector.Spec       `json:"sampler"`
	Compress      bool                `json:"compress"`
	RateLimit     *RateLimit          `json:"rate_limit"` // nil for no limit
	MaxDraws      uint32              `json:"max_draws"`  // of one step, or 0 for no limit. At most ring.MaxCapacity
	Wiring        *Wiring             `json:"wiring"`     // nil for no checks
}

// fields returns the fields of a row, and the number of each part's first one.
func (s Spec) fields() (fields []store.Field, first [Parts + 1]int) {
	for part, leaves := range [Parts][]store.Field{
		NextObs: s.Obs,
		Obs:     s.Obs,
		Action:  s.Action,
		Extras:  s.Extras,
		Agents:  s.agentFields(),
		Reward:  {{Size: 4 * s.Rewards, ItemSize: 4}},
		Link:    {{Size: linkSize, ItemSize: 1}},
	} {
		fields = append(fields, leaves...)
		first[part+1] = len(fields)
	}
	return fields, first
}

// First is the number of a part's first field.
func (b *Buffer) First(part Part) int { return b.first[part] }

// field is the number of a leaf's field.
func (b *Buffer) field(part Part, leaf int) int { return b.first[part] + leaf }

// leavesOf cuts one part out of values that are in the order of the fields.
func (b *Buffer) leavesOf(part Part, values [][]byte) [][]byte {
	return values[b.first[part]:b.first[part+1]]
}

// fromLastStep reports whether a window takes a field from its last step, and not from its first.
func (b *Buffer) fromLastStep(field int) bool {
	return field < b.first[NextObs+1] || field >= b.first[Agents] && field < b.field(Agents, agentsPresent)
}

// observedLeaf returns which leaf of an observation a field holds, if it holds one.
func (b *Buffer) observedLeaf(field int) (leaf int, ok bool) {
	for _, part := range [...]Part{NextObs, Obs} {
		if leaf = field - b.first[part]; leaf >= 0 && leaf < b.leaves {
			return leaf, true
		}
	}
	return 0, false
}
