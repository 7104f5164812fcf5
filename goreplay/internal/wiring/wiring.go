// Package wiring finds the mistakes of a training loop that make it add steps which never happened.
//
// A Judge looks at the steps of a few streams before they are stored. It does so in trials, which end
// once the loop has shown itself to be right. The first trial covers a run's first episodes, and its
// verdicts refuse the call. Later ones only lead to a warning, so that a false alarm never ends a long run.
//
// All state is this process's own. Nothing here is safe for concurrent use.
package wiring

// A Verdict has a bit for a mistake, and one that says whether the call must be refused.
type Verdict byte

// The bits of a Verdict. Checkpoints hold those of the mistakes.
const (
	// Breaks: steps do not follow each other, or several sources take turns on one stream.
	Breaks Verdict = 1 << iota
	// FinalStarts: episodes start from the next_obs of the step before, and an autoreset is to blame.
	FinalStarts
	// InPlace: obs has been overwritten by next_obs.
	InPlace
	// Unmoved: obs stays that of the step before, while next_obs moves on.
	Unmoved
	Refused
)

const (
	// LongRun is the number of steps, added or drawn, from which a doubtful call is not refused.
	LongRun = 100_000
	// ManyDraws is the number of drawn steps after which a new loop is only warned, and never refused.
	ManyDraws = 5_000_000
	// So is a loop that adds in a new way after this many calls.
	manyCalls = 10_000
	// Steps between the end of a trial and the next. Their cost is then about 1% of adding.
	restSteps = 1 << 16
)

// Step is what a Judge knows of one step.
type Step struct {
	Obs, Next [][]byte // the leaves. One of Obs is nil if it need not repeat that of the step before.
	Rewarded  bool
}

// A Call has the steps of one call that adds. Its methods never get an earlier row after a later one.
type Call interface {
	// Stream returns false for a row that is left out.
	Stream(row int) (number int64, kept bool)
	Flags(row int) (terminated, truncated bool)
	Step(row int) Step
}

// A Way is how a call spreads its rows over streams.
type Way int

// The ways.
const (
	Stepwise Way = iota // row i of each call is of the same stream
	Listed              // each row names its stream
	InRuns              // the rows are consecutive steps of one stream
)

// Judge holds the trials of one buffer.
type Judge struct {
	leaves []Leaf
	// Linked says that steps are read together, as in stacks or n-step returns. Breaks do no harm otherwise.
	Linked bool
	// Resumed says that this process goes on with the streams of a run that is well under way.
	Resumed bool
	Calls   int
	// Runs are tried apart, so that a data set that is loaded first does not clear the loop after it.
	stepwise, inRuns schedule
}

type schedule struct {
	trial   *trial
	ended   *trial // the one before, if its maps are to be used again
	rest    int    // steps until the next trial
	late    bool
	refused bool
	origin  *origin // nil until a trial has ended
}

// NewJudge returns a judge of observations that have these leaves.
func NewJudge(leaves []Leaf) *Judge { return &Judge{leaves: leaves} }

func (j *Judge) scheduleOf(way Way) *schedule {
	if way == InRuns {
		return &j.inRuns
	}
	return &j.stepwise
}

// Listens reports whether a call of so many rows must go to Hear. Every call comes here first.
func (j *Judge) Listens(way Way, rows int) bool {
	j.Calls++
	s := j.scheduleOf(way)
	if s.rest <= 0 {
		return true
	}
	if way != InRuns {
		rows = min(rows, watchedStreams)
	}
	s.rest -= rows
	return false
}

// Hear judges a call. sampled is the number of steps that the buffer has drawn. lastID returns the
// id of a stream's newest stored step, or -1.
// Unless the steps are Linked, Breaks refuses nothing.
func (j *Judge) Hear(call Call, way Way, rows int, sampled int64, lastID func(stream int64) int64) (verdict Verdict, late bool) {
	s := j.scheduleOf(way)
	if s.trial == nil {
		if s.origin == nil && j.Resumed {
			s.origin = &origin{}
		}
		s.trial = newTrial(j.leaves, s.origin)
		if s.ended != nil {
			s.trial.reuseMaps(s.ended)
			s.ended = nil
		}
		s.late = s.late || !s.refused && (j.Resumed || j.Calls > manyCalls || sampled >= ManyDraws)
	}
	t, late := s.trial, s.late
	t.findStrangers(lastID)
	if way == Stepwise {
		rows = min(rows, watchedStreams)
	}
	for row := 0; row < rows && (way != InRuns || !t.over()); row++ {
		number, kept := call.Stream(row)
		verdict |= t.hear(call, row, number, kept)
	}
	if verdict&(InPlace|Unmoved) != 0 || verdict != Breaks && !j.Linked {
		verdict &^= Breaks // which is explained, or beside the point
	}
	switch harmful := verdict&^Breaks != 0 || verdict != 0 && j.Linked; {
	case harmful && !late:
		// A caller that catches the error and goes on is refused again. One that mends a data set starts afresh.
		if s.refused = true; way == InRuns {
			s.trial = nil
		}
		t.prolong()
		return verdict | Refused, false
	case harmful || t.over():
		seen := t.restarts.origin
		*s = schedule{rest: restSteps, late: true, origin: &seen}
		if len(t.restarts.seen) <= 4*openingSteps { // larger maps are not worth their memory
			s.ended = t
		}
	}
	return verdict, late
}

// Stored follows a call that went to Hear, once its steps are stored.
func (j *Judge) Stored(way Way, lastID func(stream int64) int64) {
	if t := j.scheduleOf(way).trial; t != nil {
		t.noteIDs(lastID)
	}
}

// End tells of an episode that the caller has truncated by hand.
func (j *Judge) End(stream int64) {
	for _, t := range [...]*trial{j.stepwise.trial, j.inRuns.trial} {
		if t != nil {
			t.truncate(stream)
		}
	}
}

// Clear tells that the buffer has been emptied. A loop that was refused then gets a new trial.
func (j *Judge) Clear() {
	for _, s := range [...]*schedule{&j.stepwise, &j.inRuns} {
		if s.refused {
			s.trial = nil
		} else if s.trial != nil {
			s.trial.forget()
		}
	}
}
