package soak

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"

	"goreplay/goreplay/internal/checkpoint"
	"goreplay/goreplay/internal/fault"
	"goreplay/goreplay/internal/region"
	"goreplay/goreplay/internal/region/regiontest"
	"goreplay/goreplay/internal/replay"
	"goreplay/goreplay/internal/safetensors"
	"goreplay/goreplay/internal/store"
)

var (
	buffers    = flag.Int("buffers", 100, "how many random buffers to try")
	operations = flag.Int("operations", 1000, "how many operations each gets")
)

func TestAgainstTheModel(t *testing.T) {
	debug.SetGCPercent(1000) // the model makes much garbage
	for first := range runtime.GOMAXPROCS(0) {
		t.Run(fmt.Sprint("worker ", first), func(t *testing.T) {
			t.Parallel()
			for seed := first; seed < *buffers && !t.Failed(); seed += runtime.GOMAXPROCS(0) {
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { newSoak(t, uint64(seed)).run() })
			}
		})
	}
}

type soak struct {
	*testing.T
	model
	random  *rand.Rand
	leaves  []*kind
	region  *region.Region
	buffer  *replay.Buffer
	screens map[int64]screen
	later   []func() // checks of batches whose jobs are under way
}

func newSoak(t *testing.T, seed uint64) *soak {
	s := &soak{T: t, random: rand.New(rand.NewPCG(seed, 1)), screens: map[int64]screen{}}
	s.spec, s.leaves = randomSpec(s.random)
	s.lasts = map[int64]*step{}
	s.open()
	return s
}

// open makes a new buffer, which is private, shared or on disk.
func (s *soak) open() {
	if place := s.random.IntN(4); place < 2 || runtime.GOOS != "linux" {
		s.region = regiontest.New(s)
	} else {
		s.region = regiontest.Shared(s, region.Create, regiontest.Files(s, place == 3))
	}
	var err error
	s.buffer, err = replay.New(s.region, s.spec)
	regiontest.Check(s, err)
	s.Cleanup(s.buffer.Store.FinishJobs)
}

func (s *soak) run() {
	for turn := range *operations {
		switch pick := s.random.IntN(10_000); {
		case pick < 200:
			s.addUnpaired(choose(s.random, 0, 1, 2, 3, 3, 8, 8, 20), s.stream())
		case pick < 203:
			s.addUnpaired(s.random.IntN(300), s.stream())
		case pick < 3000:
			s.addSteps(1, s.stream(), 0)
		case pick < 3700:
			s.addSteps(1+s.random.IntN(6), s.stream(), 0)
		case pick < 4500:
			s.addSteps(1+s.random.IntN(6), s.random.Int64N(2), 1)
		case pick < 4700:
			s.addSteps(1+s.random.IntN(2), replay.NoStream, 0)
		case pick < 4705:
			s.addSteps(s.random.IntN(300), 0, s.random.Int64N(2))
		case pick < 5100:
			s.endEpisode()
		case pick < 5500:
			s.history()
		case pick < 6500:
			s.updatePriorities()
		case pick < 6900:
			s.updateExtras()
		case pick < 7000:
			s.remove()
		case pick < 9990:
			s.read()
		case pick < 9998:
			s.clear()
		default:
			s.saveAndLoad()
		}
		if s.region.Commit(); turn%50 == 49 {
			regiontest.Check(s, s.buffer.Check())
		}
		if len(s.later) > s.random.IntN(40) {
			s.later[0]()
			s.later = s.later[1:]
		}
	}
	for _, check := range s.later {
		check()
	}
	s.clear()
}

func (s *soak) chance(probability float64) bool { return s.random.Float64() < probability }

// stream is mostly one of a few. The others come about once, so that the table is swept.
func (s *soak) stream() int64 {
	if s.chance(0.05) {
		return s.random.Int64N(1 << 40)
	}
	return s.random.Int64N(3)
}

func (s *soak) tdError() float64 { return float64(s.random.IntN(5)) * (s.random.Float64() - 0.5) }

func (s *soak) inputs(of screen) (inputs [][]byte) {
	for _, k := range s.leaves {
		inputs = append(inputs, k.input(of))
	}
	return inputs
}

func (s *soak) extra(leaf int) []byte {
	number := s.random.IntN(frameNumbers)
	if field := s.spec.Extras[leaf]; !field.Varying {
		return kinds[3].frames[number][:field.Size]
	}
	return varying.frames[number]
}

// screen is where a stream left off, except that at times one of its frames is another.
func (s *soak) screen(stream int64) screen {
	shown := s.screens[stream]
	if s.chance(0.08) {
		shown[s.random.IntN(len(shown))] = s.random.IntN(frameNumbers)
	}
	return shown
}

func (s *soak) addSteps(count int, first, stride int64) {
	steps := &replay.Steps{Stream: first, StreamStride: stride}
	fields := slices.Concat(s.spec.Obs, s.spec.Obs, s.spec.Extras, []store.Field{{}})
	values, want := make([][][]byte, len(fields)), make([]int64, count)
	withErrors, withWhere, withTruncated := s.chance(0.5), s.chance(0.2), s.chance(0.5)
	for i := range count {
		stream := first + int64(i)*stride
		before := s.screen(stream)
		after := screen{before[1], before[2], s.random.IntN(frameNumbers)}
		if s.chance(0.03) {
			after[0] = s.random.IntN(frameNumbers)
		}
		added := &step{reward: float32(s.random.IntN(16)) / 4, terminated: s.chance(0.05), priority: -1}
		if steps.Terminated = append(steps.Terminated, added.terminated); withTruncated {
			added.truncated = s.chance(0.05)
			steps.Truncated = append(steps.Truncated, added.truncated)
		}
		if withErrors {
			steps.Errors = append(steps.Errors, s.tdError())
			added.priority = s.priorityOf(steps.Errors[i])
		}
		if withWhere {
			steps.Where = append(steps.Where, s.chance(0.8))
		}
		for leaf := range s.spec.Extras {
			added.extras = append(added.extras, s.extra(leaf))
		}
		obs, next := s.inputs(before), s.inputs(after)
		for field, value := range slices.Concat(next, obs, added.extras, [][]byte{region.BytesOf([]float32{added.reward})}) {
			values[field] = append(values[field], value)
		}
		if want[i] = -1; !withWhere || steps.Where[i] {
			want[i], s.screens[stream] = s.add(stream, added, obs, next), after
		}
	}
	for at, field := range fields {
		steps.Values = append(steps.Values, column(field, values[at]))
	}
	ids := make([]int64, count)
	if err := s.buffer.Add(steps, ids); err != nil || !slices.Equal(ids, want) {
		s.Fatalf("adding gave the ids %v, not %v: %v", ids, want, err)
	}
	s.checkTotals()
}

func (s *soak) checkTotals() {
	if rows := s.buffer.Store; rows.Size != int64(len(s.stored)) || rows.Added != s.added {
		s.Fatalf("%d of %d steps are stored, not %d of %d", rows.Size, rows.Added, len(s.stored), s.added)
	}
	if s.chance(0.1) { // seldom, since the engine brings its marks up to date when it is asked
		drawable := slices.DeleteFunc(slices.Clone(s.stored), func(x *step) bool { return !s.drawable(x) })
		if s.buffer.Len() != int64(len(drawable)) {
			s.Fatalf("the length is %d, not %d", s.buffer.Len(), len(drawable))
		}
	}
	if tree := s.buffer.Store.Priorities; tree != nil {
		least, most := extremes(s.stored)
		total := 0.0
		for _, stored := range s.stored {
			total += stored.priority
		}
		if !near(tree.Min(), least) || !near(tree.Max(), most) || !near(tree.Total(), total) {
			s.Fatalf("the priorities are %g to %g and add up to %g, not %g, %g and %g", tree.Min(), tree.Max(), tree.Total(), least, most, total)
		}
	}
}

func near(got, want float64) bool { return math.Abs(got-want) <= 1e-6*want }

func (s *soak) endEpisode() {
	stream := s.stream()
	s.buffer.EndEpisode(stream)
	if last := s.lasts[stream]; last != nil && !last.terminated {
		last.truncated = true
		if s.find(last.id) != nil {
			s.get([]int64{last.id}, &replay.Query{NStep: 1})
		}
	}
}

func (s *soak) history() {
	stream := s.stream()
	inputs := s.inputs(s.screen(stream))
	obs, _ := s.shown(stream, inputs)
	var got, want [][]byte
	for leaf, field := range s.spec.Obs {
		want = append(want, s.output(field, s.spec.Conversions[leaf], []*step{{}}, func(*step) value { return obs[leaf] }))
		got = append(got, bytes.Repeat([]byte{9}, len(want[leaf])))
	}
	if err := s.buffer.History([]int64{stream}, replay.Own{}, inputs, got); err != nil || !slices.EqualFunc(got, want, bytes.Equal) {
		s.Fatalf("the history is %v, not %v: %v", got, want, err)
	}
}

// issuedIDs are stored, overwritten, repeated or -1.
func (s *soak) issuedIDs() (ids []int64) {
	for range 1 + s.random.IntN(9) {
		ids = append(ids, max(s.added-1-s.random.Int64N(s.spec.Capacity+2), -1))
	}
	return ids
}

func (s *soak) updatePriorities() {
	ids, want := s.issuedIDs(), 0
	tdErrors := make([]float64, len(ids))
	for i, id := range ids {
		if tdErrors[i] = s.tdError(); s.find(id) != nil && s.spec.Sampler.Prioritized {
			s.find(id).priority, want = s.priorityOf(tdErrors[i]), want+1
		}
	}
	if applied, err := s.buffer.UpdatePriorities(ids, tdErrors); err != nil || applied != want {
		s.Fatalf("%d priorities were set, not %d: %v", applied, want, err)
	}
	s.checkTotals()
}

func (s *soak) remove() {
	ids, want := s.issuedIDs(), 0
	for _, id := range ids {
		if found := s.find(id); found != nil {
			found.removed, found.priority, want = true, 0, want+1
		}
	}
	if removed, err := s.buffer.Remove(ids); err != nil || removed != want {
		s.Fatalf("%d steps were removed, not %d: %v", removed, want, err)
	}
	s.checkTotals()
}

func (s *soak) updateExtras() {
	ids, leaf, want := s.issuedIDs(), s.random.IntN(len(s.spec.Extras)), 0
	var values [][]byte
	for i, id := range ids {
		if values = append(values, s.extra(leaf)); s.find(id) != nil {
			s.find(id).extras[leaf], want = values[i], want+1
		}
	}
	given, columns := make([]bool, len(s.spec.Extras)), make([][]byte, len(s.spec.Extras))
	given[leaf], columns[leaf] = true, column(s.spec.Extras[leaf], values)
	if applied, err := s.buffer.UpdateExtras(ids, given, columns); err != nil || applied != want {
		s.Fatalf("%d extras were set, not %d: %v", applied, want, err)
	}
}

func (s *soak) read() {
	q := &replay.Query{Beta: choose(s.random, 0, 0.4, 1), Gamma: choose(s.random, 0.5, 1), NStep: choose(s.random, 1, 3, 9)}
	if s.chance(0.3) {
		q.NStep, q.Length, q.BurnIn, q.CrossEpisodes = 1, 1+s.random.IntN(3), s.random.IntN(3), s.chance(0.5)
	}
	if s.chance(0.2) {
		q.Skip = s.random.UintN(1 << (replay.Extras + 1))
	}
	count := choose(s.random, 1, 1, 2, 4)
	if s.chance(0.001) {
		count = 400 // enough for a job in memory too
	}
	if q.Draw = len(s.stored) == 0 || s.chance(0.7); q.Draw {
		q.Newest, q.Full = choose[int64](s.random, 0, 0, 0, 1, 9, 66), q.Length > 0 && s.chance(0.5)
		if q.Full && s.chance(0.9) { // the same few come again, so that their indexes are kept up to date
			q.Length, q.BurnIn = 2, 2*s.random.IntN(2)
		}
		s.pick(count, q)
		return
	}
	ids := make([]int64, count)
	for i := range ids {
		ids[i] = choose(s.random, s.stored...).id
	}
	s.get(ids, q)
}

func (s *soak) get(ids []int64, q *replay.Query) {
	q.IDs = ids
	s.pick(len(ids), q)
}

func (s *soak) emptyBatch(count int, q *replay.Query, room int) *replay.Batch {
	entries := count * max(q.BurnIn+q.Length, 1)
	b := &replay.Batch{
		Weights: make([]float32, count), IDs: make([]int64, entries), Reward: make([]float32, entries),
		Discount: make([]float32, entries), Terminated: make([]bool, entries), Truncated: make([]bool, entries),
	}
	if q.Length > 0 {
		b.Valid, b.IsFirst = make([]bool, entries), make([]bool, entries)
	}
	for part, fields := range [][]store.Field{replay.NextObs: s.spec.Obs, replay.Obs: s.spec.Obs, replay.Extras: s.spec.Extras} {
		for leaf, field := range fields {
			size := entries * field.Size
			switch {
			case q.Skip>>part&1 != 0:
				size = 0
			case field.Varying:
				size += room
			case replay.Part(part) != replay.Extras && s.spec.Conversions[leaf] != nil:
				size *= 4
			}
			b.Leaves = append(b.Leaves, bytes.Repeat([]byte{9}, size))
		}
	}
	return b
}

func (s *soak) pick(count int, q *replay.Query) {
	got, when := s.emptyBatch(count, q, 200), choose(s.random, store.Now, store.Soon, store.Soon, store.Ahead)
	job, err := s.buffer.Pick(q, got, when)
	for room := 20_000; errors.Is(err, store.ErrRoom); room *= 4 {
		got = s.emptyBatch(count, q, room)
		job, err = s.buffer.Pick(q, got, when)
	}
	how, among, left := s.spec.Sampler, []*step(nil), 0
	if q.Draw {
		among = s.population(q)
	}
	for _, step := range among {
		left += cmp.Or(int(s.spec.MaxDraws-step.draws), count)
	}
	least, _ := extremes(among)
	distinct := q.Draw && !how.Prioritized && !how.Replace
	if q.Draw && (left < count || distinct && count > len(among)) {
		if !errors.Is(err, fault.ErrValue) && !errors.Is(err, fault.ErrWait) {
			s.Fatalf("an impossible draw gave %v", err)
		}
		return
	}
	if slices.ContainsFunc(q.IDs, func(id int64) bool { return s.find(id) == nil }) {
		if !errors.Is(err, fault.ErrIndex) {
			s.Fatalf("reading a removed step gave %v", err)
		}
		return
	}
	regiontest.Check(s, err)
	picks := make([]*step, count)
	for i := range picks {
		id := got.IDs[i*max(q.BurnIn+q.Length, 1)+q.BurnIn]
		if picks[i] = s.find(id); picks[i] == nil || !q.Draw && id != q.IDs[i] || distinct && slices.Contains(picks[:i], picks[i]) ||
			q.Draw && (!slices.Contains(among, picks[i]) || !s.drawable(picks[i])) {
			s.Fatalf("%+v picked the ids %v", q, got.IDs)
		}
		if q.Draw && s.spec.MaxDraws > 0 {
			picks[i].draws++
		}
	}
	s.checkWeights(got.Weights, picks, q, least)
	want := s.batch(picks, q)
	check := func() {
		if job != nil {
			regiontest.Check(s, job.Wait())
		}
		s.compare(got, want, q)
	}
	if job == nil {
		check()
	} else {
		s.later = append(s.later, check)
	}
}

func (s *soak) checkWeights(weights []float32, picks []*step, q *replay.Query, least float64) {
	if !s.spec.Sampler.WeighByBuffer {
		least = math.Inf(1)
		for _, picked := range picks {
			least = min(least, picked.priority)
		}
	}
	for i, picked := range picks {
		weighed, want := q.Draw && s.spec.Sampler.Prioritized, 1.0
		if weighed {
			want = math.Pow(least/picked.priority, q.Beta)
		}
		if !near(float64(weights[i]), want) || weighed && picked.priority == 0 {
			s.Fatalf("a step of priority %g has the weight %g, not %g", picked.priority, weights[i], want)
		}
	}
}

func (s *soak) compare(got, want *replay.Batch, q *replay.Query) {
	same := slices.Equal(got.IDs, want.IDs) && slices.Equal(got.Reward, want.Reward) && slices.Equal(got.Discount, want.Discount) &&
		slices.Equal(got.Terminated, want.Terminated) && slices.Equal(got.Truncated, want.Truncated) &&
		slices.Equal(got.Valid, want.Valid) && slices.Equal(got.IsFirst, want.IsFirst)
	for at, leaf := range got.Leaves {
		// A leaf that was skipped is empty, and a varying one may have room to spare.
		same = same && (len(leaf) == 0 || bytes.HasPrefix(leaf, want.Leaves[at]))
	}
	if !same {
		s.Fatalf("under %+v, %+v gave\n%.999v, not\n%.999v", s.spec, q, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (s *soak) clear() {
	s.buffer.Clear()
	s.stored, s.lasts = nil, map[int64]*step{}
	regiontest.Check(s, s.buffer.Check())
	s.checkTotals()
}

type memoryFile []byte

func (f *memoryFile) WriteAt(data []byte, offset int64) (int, error) {
	*f = append(*f, make([]byte, max(int(offset)+len(data)-len(*f), 0))...)
	return copy((*f)[offset:], data), nil
}

func (s *soak) saveAndLoad() {
	var plan checkpoint.Plan
	for field := range s.buffer.Store.Fields() {
		shape := []int64{int64(s.buffer.Store.Field(field).Size)}
		plan.Columns = append(plan.Columns, checkpoint.Column{Name: fmt.Sprint(field), Field: field, DType: "U8", Shape: shape})
	}
	subject := func() checkpoint.Subject {
		return checkpoint.Subject{Region: s.region, Store: s.buffer.Store, Buffer: s.buffer}
	}
	var file memoryFile
	s.complete(checkpoint.Save(&file, subject(), plan))
	reader, err := safetensors.NewReader(bytes.NewReader(file), int64(len(file)))
	regiontest.Check(s, err)
	s.open()
	s.complete(checkpoint.Load(reader, subject()))
	regiontest.Check(s, s.buffer.Check())
	s.checkTotals()
}

func (s *soak) complete(job *checkpoint.Job, err error) {
	regiontest.Check(s, err)
	defer job.End()
	for left := int64(1); left > 0; {
		left, err = job.Advance(1 << 40)
		regiontest.Check(s, err)
	}
}
