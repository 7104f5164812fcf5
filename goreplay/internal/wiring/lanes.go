package wiring

const mostLanes = 256

// lanes finds the environments of a loop that adds each one's step in turn, all to one stream. Single
// steps of such a stream are sound, but no episode seems to start from an end until they are told apart.
type lanes struct {
	keys    []uint64           // of each next_obs so far
	streaks [mostLanes + 1]int // for each distance, the steps in a row that went on from the one that far back
	count   int                // 0 until it is known
	turn    int
	trial   *trial // whose streams are the lanes
}

// note takes the stream's next step while the count is unknown.
func (l *lanes) note(m *move, follows bool) {
	key := m.obs.key()
	for back := min(len(l.keys), mostLanes); back >= 2; back-- {
		if l.streaks[back]++; l.keys[len(l.keys)-back] != key {
			l.streaks[back] = 0
		}
		if !follows && l.streaks[back] >= max(back, 16) {
			l.count = back
		}
	}
	l.keys = append(l.keys, m.next.key())
}

func (l *lanes) hear(call Call, row int, leaves []Leaf) Verdict {
	if l.trial == nil {
		l.trial = newTrial(leaves)
	}
	l.turn++
	return l.trial.hear(call, row, int64(l.turn%l.count), true) & FinalStarts
}
