package wiring

import "math"

// restarts weighs the episodes that start from the next_obs of the step that ended the one before.
//
// Two mistakes do that every time. Under next-step autoreset, the starting step is only the reset,
// and never happened. Under same-step autoreset, the ending step has the reset observation as its
// next_obs, which is wrong unless it terminated. But a right loop does it too: where the game goes on
// after a lost life, and where a stuck policy ends an episode in its first state. So each rule looks for the reset
// itself, in a step that differs from the ordinary ones.
type restarts struct {
	// Of the ordinary steps, which neither end an episode nor start from an end:
	largest sketch             // the largest change of each number
	seen    map[[2]uint64]bool // their observations, by key

	// Of all steps but those that start from an end:
	steps, quiet int

	origin
	inherited bool // whether the origin is that of another trial, since this one begins in mid-episode

	restartCounts
	convicted bool // which a later restart cannot undo
}

// origin is what the very first steps of a run show of its resets.
type origin struct {
	firstObs  sketch // nil if nobody saw them
	loudStart bool   // whether some stream's first step had a reward or an end
}

type restartCounts struct {
	starts, quietStarts int
	// The steps after those starts. Under next-step autoreset, they are the real first ones.
	seconds, quietSeconds int

	truncations       int
	jumps, mayBeJumps int // among those, as steps that show a reset, or could hide one
	smooth            int // and as steps that would show one, and do not
}

// restartEvidence is the part that each stream has for itself.
type restartEvidence struct {
	cleared bool   // whether an episode has started elsewhere than at the last one's end
	start   sketch // its first observation
	second  bool   // whether its last step started from an end
	// The starts since an ending step last went back to near start, and those that went there themselves.
	starts, returns int
}

func newRestarts(earlier *origin) restarts {
	r := restarts{seen: map[[2]uint64]bool{}, inherited: earlier != nil}
	if r.inherited {
		r.origin = *earlier
	}
	return r
}

func (r *restarts) hear(w *witness, m *move, follows bool) Verdict {
	if w.start == nil {
		if w.start = append(sketch{}, m.from...); !r.inherited {
			r.origin = origin{w.start, r.loudStart || !m.quiet()}
		} else if r.firstObs != nil {
			w.start = r.firstObs
		}
	}
	second := w.second
	if w.second = w.known && w.last.ends() && follows; w.second {
		return r.hearStart(w, w.last, m)
	}
	if w.known && w.last.ends() && !r.convicted {
		w.cleared, r.restartCounts = true, restartCounts{}
	}
	r.steps, r.quiet = r.steps+1, r.quiet+count(m.quiet())
	r.seconds, r.quietSeconds = r.seconds+count(second), r.quietSeconds+count(second && m.quiet())
	// Only now is it sure that the step before was no end, since the caller may truncate it afterwards.
	if before := w.last; w.known && !before.ends() && !second {
		r.seen[before.pair()] = true
		if r.largest == nil {
			r.largest = make(sketch, len(before.to))
		}
		for i, to := range before.to {
			r.largest[i] = max(r.largest[i], math.Abs(to-before.from[i]))
		}
	}
	return 0
}

func (r *restarts) hearStart(w *witness, end, m *move) Verdict {
	r.starts, r.quietStarts = r.starts+1, r.quietStarts+count(m.quiet())
	// Each rule must see every start, so none may be skipped.
	quiet, returns, jumps := r.onlyStartsAreQuiet(), w.startsGoBack(end, m), r.truncationsJump(w, end, m)
	if quiet || returns && r.firstObs != nil || jumps {
		return FinalStarts
	}
	return 0
}

// onlyStartsAreQuiet: a step that only resets has no reward and no end. That stands out where nearly
// all other steps have one or, more slowly, where most real first steps do.
func (r *restarts) onlyStartsAreQuiet() bool {
	if r.quietStarts < r.starts || !r.loudStart {
		return false
	}
	return r.starts >= 4 && r.steps >= 24 && 50*r.quiet <= r.steps || r.seconds >= 16 && 2*r.quietSeconds <= r.seconds
}

// startsGoBack: a step that only resets leads to near the stream's first observation. So may the step
// after a lost life, but no game has eight lives in a row without a real reset.
func (e *restartEvidence) startsGoBack(end, m *move) bool {
	goesBack := func(m *move) bool { return 2*distance(m.to, e.start) < distance(m.from, e.start) }
	if goesBack(end) && !goesBack(m) {
		e.starts, e.returns = 0, 0
		return false
	}
	returns := goesBack(m) && !m.ends() && distance(m.from, m.to) > distance(end.from, end.to)/2
	e.starts, e.returns = e.starts+1, e.returns+count(returns)
	return returns && e.returns >= 8 && 2*e.returns >= e.starts
}

// truncationsJump looks for the reset that either mistake puts into a truncated step or the one after.
// A step that has been seen in mid-episode is no reset. A new one is if it changes the observation far
// more than ordinary steps do. Where even a real reset would not stand out so, it counts for a third.
func (r *restarts) truncationsJump(w *witness, end, m *move) bool {
	if end.terminated || r.largest == nil {
		return false
	}
	r.truncations++
	if distance(m.from, w.start) == 0 {
		m = end // a step that leaves the first observation is no reset
	}
	switch {
	case end.left && (m == end || !r.isNew(m) || !r.jump(m.from, m.to)): // it may be left out for its next_obs
		return false
	case !r.isNew(end) && !r.isNew(m):
		return false
	case 3*max(distance(end.from, end.to), distance(m.from, m.to)) < distance(end.from, w.start):
		r.smooth++
		return false
	case r.jump(end.from, end.to) || r.jump(m.from, m.to):
		r.jumps++
	case r.jump(end.from, w.start):
		r.smooth++
		return false
	default:
		r.mayBeJumps++
	}
	signs := r.jumps + r.mayBeJumps
	return 2*r.jumps+signs >= 8 && signs >= 2*r.smooth && 4*signs >= r.truncations
}

func (r *restarts) isNew(m *move) bool { return !m.obs.equals(m.next) && !r.seen[m.pair()] }

// jump reports whether some number changes by much more than in any ordinary step.
func (r *restarts) jump(from, to sketch) bool {
	for i, largest := range r.largest {
		if math.Abs(to[i]-from[i]) > 1.5*largest {
			return true
		}
	}
	return false
}

func (m *move) pair() [2]uint64 { return [2]uint64{m.obs.key(), m.next.key()} }

func count(flag bool) int {
	if flag {
		return 1
	}
	return 0
}
