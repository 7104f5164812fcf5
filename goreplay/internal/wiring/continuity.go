package wiring

// continuity weighs the steps that should go on from the one before, since no episode has ended.
//
// A break, where one does not, is no mistake by itself: a loop may reset without saying so, and the
// buffer then starts an episode, as it should. What gives a mistake away is how the breaks look.
type continuity struct {
	steps, breaks    int
	inPlace          int
	sameObs, unmoved int // breaks with the obs of the step before, and those of them with another next_obs
	resumed          int // breaks that go on from where an earlier break had left off
	// By the keys of observations:
	leftOff map[uint64]int
	fresh   map[uint64]bool
}

func newContinuity() continuity {
	return continuity{leftOff: map[uint64]int{}, fresh: map[uint64]bool{}}
}

// hear takes the next step of a stream. interrupted says that others have added to it in between.
func (c *continuity) hear(before, m *move, follows, interrupted bool) Verdict {
	if interrupted && (!follows || before.obs.equals(before.next)) {
		return 0 // it may follow their step
	}
	if c.steps++; follows && !interrupted {
		return 0
	}
	c.breaks++
	// An environment may reuse only some of an observation's arrays.
	if !follows && m.obs.repeats(before.next, m.next) {
		// A stuck policy looks like this at each unannounced reset, but not in one step of five.
		if c.inPlace++; c.inPlace >= 8 && 5*c.inPlace >= c.steps && 10*c.inPlace >= 9*c.breaks {
			return InPlace
		}
	}
	// A data set may try each action from one state, so this has to go on for longer.
	if !follows && m.obs.equals(before.obs) {
		c.sameObs++
		if c.unmoved += count(!m.next.equals(before.next)); c.unmoved >= 32 && c.sameObs == c.breaks {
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
	takeTurns := resumes && c.resumed >= 8 && 3*c.resumed >= c.breaks
	unrelated := c.breaks >= 16 && 4*c.breaks >= 3*c.steps
	if (takeTurns || unrelated) && (c.sameObs < c.breaks || c.unmoved == 0 || c.breaks > 128) {
		return Breaks
	}
	return 0
}
