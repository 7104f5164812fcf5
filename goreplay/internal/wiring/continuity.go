package wiring

import "slices"

// continuity weighs the steps that should go on from the one before, since no episode has ended.
//
// A break, where one does not, is no mistake by itself: a loop may reset without saying so, and the
// buffer then starts an episode, as it should. What gives a mistake away is how the breaks look.
type continuity struct {
	enoughInPlace    int
	steps, breaks    int
	inPlace          int
	period           int          // the greatest common divisor of the times of those in place, within their episodes
	moves            map[int]bool // the leaves that have changed in a step that was no break
	sameObs, unmoved int          // breaks with the obs of the step before, and those of them with another next_obs
	resumed          int          // breaks that go on from where an earlier break had left off
	// By the keys of observations:
	leftOff map[uint64]int
	fresh   map[uint64]bool
}

func newContinuity(leaves []Leaf) continuity {
	c := continuity{moves: map[int]bool{}, leftOff: map[uint64]int{}, fresh: map[uint64]bool{}, enoughInPlace: 24}
	// In a world of whole numbers many steps change nothing, and so look overwritten if they are unrelated.
	if slices.ContainsFunc(leaves, func(leaf Leaf) bool { return leaf.Float }) {
		c.enoughInPlace = 8
	}
	return c
}

// hear takes the next step of a witness.
func (c *continuity) hear(w *witness, m *move, follows bool) Verdict {
	before, interrupted := w.last, w.interrupted
	if interrupted && (!follows || before.obs.equals(before.next)) {
		return 0 // it may follow the step that somebody else has added
	}
	if c.steps++; follows && !interrupted {
		for leaf, hash := range m.obs {
			if hash != m.next[leaf] {
				c.moves[leaf] = true
			}
		}
		return 0
	}
	c.breaks++
	if !follows && c.isOverwritten(before, m) {
		// A stuck policy looks the same at each unannounced reset, but those come after a fixed number of steps.
		c.inPlace, c.period = c.inPlace+1, gcd(c.period, w.age-1)
		alone := c.inPlace == c.breaks || c.inPlace >= 64 && 10*c.inPlace >= 9*c.breaks
		if c.inPlace >= c.enoughInPlace && alone && c.period == 1 && 20*c.inPlace >= c.steps {
			return InPlace
		}
	}
	// Many environments may start alike, or a model be tried from one state, so this has to go on for longer.
	if !follows && m.obs.equals(before.obs) {
		c.sameObs++
		if c.unmoved += count(!m.next.equals(before.next)); c.unmoved >= 32 && c.sameObs == c.breaks && c.breaks > mostLanes {
			return Unmoved
		}
	}
	key := m.obs.key()
	// A reset can land where a break has left off. So an observation that has once come out of nowhere proves nothing.
	c.fresh[key] = c.fresh[key] || c.leftOff[key] <= 0
	resumes := interrupted || !c.fresh[key]
	c.leftOff[key]--
	c.leftOff[before.next.key()]++
	c.resumed += count(resumes)
	takeTurns := resumes && (c.resumed >= 8 && 2*c.resumed >= c.breaks || c.resumed >= 5 && c.resumed+2 >= c.breaks)
	unrelated := c.breaks >= 16 && 4*c.breaks >= 3*c.steps
	if (takeTurns || unrelated) && (c.sameObs < c.breaks || c.unmoved == 0 || c.breaks > 2*mostLanes) {
		return Breaks
	}
	return 0
}

func (c *continuity) mostlyBreaks() bool { return c.breaks >= 8 && 2*c.breaks >= c.steps }

// isOverwritten reports whether each leaf of obs that breaks off equals next_obs, and has always done
// so. An environment may reuse only some of an observation's arrays.
func (c *continuity) isOverwritten(before, m *move) bool {
	for leaf, hash := range m.obs {
		if hash != 0 && hash != before.next[leaf] && (hash != m.next[leaf] || c.moves[leaf]) {
			return false
		}
	}
	return true
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
