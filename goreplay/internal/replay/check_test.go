package replay

import (
	"testing"

	"goreplay/goreplay/internal/region/regiontest"
	"goreplay/goreplay/internal/store"
)

func TestFlawsAreFound(t *testing.T) {
	// Two streams take turns, so step 0 links on to step 2, and that to step 4.
	build := func(t *testing.T) *Buffer {
		b, err := New(regiontest.New(t), Spec{
			Capacity: 8, Rewards: 1, Obs: []store.Field{{Size: 1, ItemSize: 1, Frames: 1}}, Conversions: []*store.Conversion{nil},
		})
		regiontest.Check(t, err)
		for k := range byte(3) {
			steps := &Steps{Values: [][]byte{{k + 1, k + 1}, {k, k}, make([]byte, 8)}, StreamStride: 1, Terminated: make([]bool, 2)}
			regiontest.Check(t, b.Add(steps, make([]int64, 2)))
		}
		return b
	}
	regiontest.CheckFlaws(t, build, (*Buffer).Check, regiontest.Flaws[*Buffer]{
		"into another stream: step 0 links on to step 3": func(b *Buffer) { b.link(0).setOn(3) },
		"into the future: step 5 links on to step 7":     func(b *Buffer) { b.link(5).setOn(2) },
		"no link on: step 2 links back to step 0":        func(b *Buffer) { b.link(0).setOn(0) },
		"unknown flags: unknown flags":                   func(b *Buffer) { b.link(1).mark(FlagRemoved<<1, true) },
		"removed unseen: step 1 has the mark 0x0":        func(b *Buffer) { b.link(1).mark(FlagRemoved, true) },
		"a miscount: the counts are 2 and 0":             func(b *Buffer) { _, _ = b.Remove([]int64{1}); b.forgetting.tally.removed++ },
		"past an end: that step 2 has ended":             func(b *Buffer) { b.link(2).mark(FlagTerminated, true) },
		"open after an end: stream 1 ends on step 5":     func(b *Buffer) { b.link(5).mark(FlagTruncated, true) },
		"a stream behind: stream 0 ends on step 2":       func(b *Buffer) { b.streams.Find(0).Last = 2 },
		"a stream ahead: never added":                    func(b *Buffer) { b.streams.Find(0).Last = 6 },
		"an uncounted tail: more references":             func(b *Buffer) { b.Store.Release(b.Tail(b.streams.Find(0)), 1) },
		"a leaked tail: above its references":            func(b *Buffer) { b.streams.Remove(b.streams.Find(0)) },
	})
}

func TestFlawsOfHoldersAreFound(t *testing.T) {
	// Step 0 is held by step 1, step 1 by a spare, and step 2 by the tail.
	build := func(t *testing.T) *Buffer {
		b, err := New(regiontest.New(t), Spec{
			Capacity: 8, Rewards: 1, Obs: []store.Field{{Size: 1, ItemSize: 1, Chained: true}}, Conversions: []*store.Conversion{nil},
		})
		regiontest.Check(t, err)
		steps := &Steps{Values: [][]byte{{2, 3, 8}, {1, 2, 7}, make([]byte, 12)}, Terminated: make([]bool, 3)}
		regiontest.Check(t, b.Add(steps, make([]int64, 3)))
		return b
	}
	regiontest.CheckFlaws(t, build, (*Buffer).Check, regiontest.Flaws[*Buffer]{
		"no holder: nothing holds the next_obs of step 2": func(b *Buffer) { b.chain.letGo(b.link(2)) },
		"a stranger's tail: 0 by their own":               func(b *Buffer) { b.streams.Find(0).Last = 1 },
		"a miscount: by the 2 spares":                     func(b *Buffer) { b.chain.inUse++ },
		"freed too soon: two owners":                      func(b *Buffer) { b.chain.freeSpare(b.link(1).holder()); b.chain.inUse++ },
		"a leak: neither in use nor on a free list":       func(b *Buffer) { b.chain.letGo(b.link(1)); b.chain.free = 0 },
	})
}
