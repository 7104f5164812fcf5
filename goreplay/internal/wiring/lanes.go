package wiring

const mostLanes = 256

// lanes finds the environments of a loop that adds each one's step in turn, all to one stream. Single
// steps of such a stream are sound, but no episode seems to start from an end until they are told apart.
type lanes struct {
	keys    [mostLanes]uint64 // of the last next_obs, in a ring
	noted   uint
	streaks [mostLanes + 1]int // for each distance, the steps in a row that went on from the one that far back
	likely  bool               // whether breaks have for a while repeated at some distance
	count   int                // 0 until it is known
	turn    int
	trial   *trial // whose streams are the lanes
}

// note takes the stream's next step while the count is unknown. broken says that it is one of many breaks.
func (l *lanes) note(m *move, broken bool) {
	key := m.obs.key()
	for back := min(l.noted, mostLanes); back >= 2; back-- {
		if l.streaks[back]++; l.keys[(l.noted-back)%mostLanes] != key {
			l.streaks[back] = 0
		}
		l.likely = l.likely || broken && l.streaks[back] >= 8
		if broken && l.streaks[back] >= max(int(back), 16) {
			l.count = int(back)
		}
	}
	l.keys[l.noted%mostLanes] = m.next.key()
	l.noted++
}

func (l *lanes) hear(call Call, row int, whole *trial) Verdict {
	if l.trial == nil {
		l.trial = newTrial(whole.leaves, &whole.restarts.origin)
	}
	l.turn++
	return l.trial.hear(call, row, int64(l.turn%l.count), true) & FinalStarts
}
