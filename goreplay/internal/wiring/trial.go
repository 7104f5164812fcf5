package wiring

const (
	watchedStreams = 8
	// A trial looks at all of its first steps. After those, it needs only the ends of episodes, and
	// the first steps of each to compare them with.
	openingSteps, episodeOpening = 2048, 32
	// It is over when its streams have had, on average, so many episodes or steps. Atari's time limit is 27,000 steps.
	mostEpisodes, mostSteps = 32, 30_000
)

// A move is the summary of one step.
type move struct {
	obs, next             digest
	from, to              sketch
	rewarded              bool
	terminated, truncated bool
	left                  bool // out of the buffer
}

func (m *move) ends() bool  { return m.terminated || m.truncated }
func (m *move) quiet() bool { return !m.rewarded && !m.ends() }

// A witness is a stream that a trial watches.
type witness struct {
	number      int64
	last        *move
	known       bool  // whether last is the step before the next one
	lastID      int64 // of the stream's newest stored step, after the last call
	interrupted bool  // whether somebody else has added to the stream since
	age         int   // steps since an episode ended
	endsByHand  bool  // if so, any step may turn out to be the last of its episode
	restartEvidence
}

type trial struct {
	leaves          []Leaf
	witnesses       []*witness
	spare           *move
	steps, episodes int
	ignored         int // steps of other streams since that of a witness
	continuity      continuity
	restarts        restarts
	lanes           lanes // of the first witness
}

// newTrial takes the origin of an earlier trial, unless this one sees its streams begin.
func newTrial(leaves []Leaf, earlier *origin) *trial {
	return &trial{leaves: leaves, spare: &move{}, continuity: newContinuity(leaves), restarts: newRestarts(earlier)}
}

// reuseMaps takes over the memory of an ended trial. Growing new maps for each would leave megabytes
// of garbage, which Go keeps resident.
func (t *trial) reuseMaps(ended *trial) {
	t.continuity.leftOff, t.continuity.fresh, t.restarts.seen = ended.continuity.leftOff, ended.continuity.fresh, ended.restarts.seen
	clear(t.continuity.leftOff)
	clear(t.continuity.fresh)
	clear(t.restarts.seen)
}

// inOpening lasts longer once there has been a break, since sources may take long turns.
func (t *trial) inOpening() bool {
	return t.steps <= openingSteps || t.continuity.breaks > 0 && t.steps <= 8*openingSteps
}

func (t *trial) witness(number int64) *witness {
	for _, w := range t.witnesses {
		if w.number == number {
			return w
		}
	}
	if len(t.witnesses) == watchedStreams {
		return nil
	}
	t.witnesses = append(t.witnesses, &witness{number: number, last: &move{}, lastID: -1})
	return t.witnesses[len(t.witnesses)-1]
}

func (t *trial) hear(call Call, row int, number int64, kept bool) (verdict Verdict) {
	m := t.spare
	m.terminated, m.truncated = call.Flags(row)
	// A loop may leave out the step that ends an episode, where it should leave out the one after.
	if m.left = !kept; m.left && !m.ends() {
		return 0
	}
	w := t.witness(number)
	if t.ignored++; w == nil || m.left && (!w.known || w.last.ends()) {
		return 0
	}
	if w == t.witnesses[0] && t.lanes.count > 0 {
		verdict = t.lanes.hear(call, row, t)
	}
	t.steps, t.ignored = t.steps+1, 0
	opening := t.inOpening()
	if w.age++; !opening && (w.cleared || w.age > episodeOpening && !m.ends() && !w.endsByHand) {
		w.known = false
		return verdict
	}
	step := call.Step(row)
	m.obs, m.next, m.rewarded = m.obs.of(step.Obs), m.next.of(step.Next), step.Rewarded
	follows := w.known && m.obs.equals(w.last.next)
	if opening && w == t.witnesses[0] && t.lanes.count == 0 {
		t.lanes.note(m, !follows && t.continuity.mostlyBreaks())
	}
	if w.known && !w.last.ends() && opening && kept {
		verdict |= t.continuity.hear(w, m, follows)
	} else if opening {
		t.continuity.fresh[m.obs.key()] = true
	}
	if !w.cleared {
		t.sketch(w, m, step, follows)
		verdict |= t.restarts.hear(w, m, follows)
	}
	if t.lanes.likely { // environments that stand still in turn look like one that is overwritten
		verdict &^= InPlace
	}
	if m.ends() {
		w.age, t.episodes = 0, t.episodes+1
	}
	w.last, t.spare, w.known, w.interrupted = m, w.last, true, false
	return verdict
}

func (t *trial) sketch(w *witness, m *move, step Step, follows bool) {
	if m.to = m.to.of(t.leaves, step.Next); follows {
		m.from = append(m.from[:0], w.last.to...)
		return
	}
	for leaf, value := range step.Obs {
		if value == nil {
			step.Obs[leaf] = step.Next[leaf]
		}
	}
	m.from = m.from.of(t.leaves, step.Obs)
}

func (t *trial) over() bool {
	if t.lanes.trial != nil {
		return t.lanes.trial.over() || t.ignored >= restSteps
	}
	count, cleared := len(t.witnesses), true
	for _, w := range t.witnesses {
		cleared = cleared && w.cleared
	}
	return t.ignored >= restSteps || !t.inOpening() && (cleared || t.episodes >= mostEpisodes*count || t.steps >= mostSteps*count)
}

// prolong gives the trial its full length again, with the evidence that it has.
func (t *trial) prolong() {
	if t.steps, t.episodes, t.restarts.convicted = 0, 0, true; t.lanes.trial != nil {
		t.lanes.trial.prolong()
	}
}

func (t *trial) findStrangers(lastID func(int64) int64) {
	for _, w := range t.witnesses {
		if t.inOpening() && w.known && lastID(w.number) != w.lastID {
			w.interrupted = true
		}
	}
}

func (t *trial) noteIDs(lastID func(int64) int64) {
	for _, w := range t.witnesses {
		if t.inOpening() {
			w.lastID = lastID(w.number)
		}
	}
}

func (t *trial) truncate(number int64) {
	for _, w := range t.witnesses {
		if w.number == number && w.age > 0 {
			w.last.truncated, w.endsByHand, w.age = true, true, 0
			t.episodes++
		}
	}
}

func (t *trial) forget() {
	for _, w := range t.witnesses {
		w.known, w.age = false, 0
	}
}
