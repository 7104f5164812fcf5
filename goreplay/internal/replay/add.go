package replay

import (
	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/store"
	"goreplay/goreplay/internal/wiring"
)

// Steps is one or more steps to add, as columns.
type Steps struct {
	// Values has a column for each field but the link, in the order of the fields. That of a
	// varying field is as store.Values describes.
	Values [][]byte
	// If the buffer has Agents, their flags stand in for these. Truncated may be empty.
	Terminated, Truncated []bool
	Errors                []float64 // if empty, each step gets the highest priority
	Where                 []bool    // if not empty, the steps to keep
	// Step i belongs to stream Stream + i*StreamStride or, if that is not empty, to Streams[i].
	// StreamStride must then be 1, or 0 to say that each stream has many steps in a row.
	Stream, StreamStride int64
	Streams              []int64
	Hearing              Hearing
	// Add sets this if it has found a mistake. With wiring.Refused, it has added nothing.
	Verdict wiring.Verdict

	unpaired bool // see AddUnpaired. Such steps follow each other by construction, so their wiring is not judged.
}

func (s *Steps) stream(i int) int64 {
	if len(s.Streams) > 0 {
		return s.Streams[i]
	}
	return s.Stream + int64(i)*s.StreamStride
}

func (s *Steps) keeps(i int) bool { return len(s.Where) == 0 || s.Where[i] }

// Add appends the steps in order, and writes their ids. A step that is left out gets -1.
func (b *Buffer) Add(steps *Steps, ids []int64) error {
	room, err := b.checkSteps(steps, len(ids))
	if err != nil {
		return err
	}
	priorities := region.Scratch(b.region, &b.priorities, len(steps.Errors))
	for i, tdError := range steps.Errors {
		if priorities[i] = tdError; !steps.keeps(i) {
			priorities[i] = 0 // the error of a step that is left out may be anything
		}
	}
	if len(priorities) > 0 {
		if _, err := b.Sampler.Prioritize(priorities); err != nil {
			return err
		}
	}
	newStreams := len(ids)
	if steps.Stream == NoStream {
		newStreams = 0
	} else if steps.StreamStride == 0 {
		newStreams = 1
		for i := 1; i < len(steps.Streams); i++ {
			if steps.Streams[i] != steps.Streams[i-1] {
				newStreams++
			}
		}
	}
	if err := b.admitStreams(steps, newStreams); err != nil {
		return err
	}
	if b.holdsAdding() {
		return fault.ErrWait
	}
	if steps.Hearing != OnlyHear {
		if err := b.reserve(len(ids), newStreams, room); err != nil {
			return err
		}
	}
	judged := b.judge != nil && steps.Stream != NoStream && len(ids) > 0 && !steps.unpaired
	if judged && steps.Hearing != OnlyAdd {
		if judged = b.judge.Listens(steps.way(len(ids)), len(ids)); judged {
			steps.Verdict = b.hear(steps, len(ids))
		}
	}
	if steps.Verdict&wiring.Refused != 0 || steps.Hearing == OnlyHear {
		b.region.Unreserve()
		return nil
	}
	if steps.unpaired {
		b.storeUnpaired(steps, priorities, ids)
	} else {
		b.storeSteps(steps, priorities, ids)
	}
	for i := 0; i < len(ids) && len(b.finishing.numbers) > 0; i++ {
		b.finishing.note(ids[i], steps.stream(i))
	}
	if judged {
		b.judge.Stored(steps.way(len(ids)), b.lastID)
	}
	b.region.Unreserve()
	return nil
}

// storeSteps stores steps that Add has checked and made room for.
func (b *Buffer) storeSteps(steps *Steps, priorities []float64, ids []int64) {
	b.run.Steps = *steps
	defer b.slides.finish()
	for start := 0; start < len(ids); {
		if b.slides.usual && start >= b.slides.end {
			b.compareAhead(start, len(ids))
		}
		start = b.addRun(start, priorities, ids)
	}
}

// valuesOf returns the value of each field in step i. If any field varies, it must get every step in turn.
func (b *Buffer) valuesOf(steps *Steps, i int) [][]byte {
	values := resized(&b.values, len(steps.Values))
	for field, size := range b.inputSizes {
		values[field] = steps.Values[field][i*size:][:size]
	}
	for at, field := range b.varying {
		values[field] = b.columns[at].Next()
	}
	return values
}

// flagsOf returns the flags of step i as a whole.
func (b *Buffer) flagsOf(steps *Steps, i int) (terminated, truncated bool) {
	agents := b.spec.Agents
	if agents == 0 {
		return steps.Terminated[i], len(steps.Truncated) > 0 && steps.Truncated[i]
	}
	flags := func(which int) []bool {
		return region.SliceOf[bool](steps.Values[b.field(Agents, which)][i*agents:][:agents])
	}
	return jointFlags(flags(agentsTerminated), flags(agentsTruncated))
}

// checkSteps mends the agents' flags, splits the varying columns into b.columns, and returns the room that those need.
func (b *Buffer) checkSteps(steps *Steps, count int) (room int, err error) {
	fits := len(steps.Values) == len(b.inputSizes) &&
		len(steps.Terminated) == count && (len(steps.Truncated) == 0 || len(steps.Truncated) == count) &&
		(len(steps.Errors) == 0 || len(steps.Errors) == count) &&
		(len(steps.Where) == 0 || len(steps.Where) == count) &&
		(len(steps.Streams) == 0 || len(steps.Streams) == count && (steps.StreamStride == 0 || steps.StreamStride == 1))
	for field, size := range b.inputSizes {
		fits = fits && (len(steps.Values[field]) == count*size || b.Store.Field(field).Varying)
	}
	if !fits {
		return 0, fault.Value("the columns do not hold %d steps of this buffer", count)
	}
	b.mendAgentFlags(steps)
	columns := resized(&b.columns, len(b.varying))
	for at, field := range b.varying {
		if columns[at], err = store.SplitValues(steps.Values[field], count); err != nil {
			return 0, err
		}
		room += columns[at].Room()
	}
	return room, nil
}

func (b *Buffer) reserve(rows, newStreams, varyingRoom int) error {
	return b.Store.Reserve(rows, rows*b.spareRoom()+newStreams*b.streams.WorstCase()+varyingRoom)
}
