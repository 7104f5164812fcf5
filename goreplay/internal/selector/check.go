package selector

import "goreplay/goreplay/internal/region"

// Audit verifies the tree, and that only a live slot can be drawn.
func (p *Priorities) Audit(a *region.Audit) {
	p.tree.Audit(a)
	live := 0
	for slot := range p.ring.Size {
		if p.Of(slot) != 0 {
			live++
		}
	}
	if live != p.Positive() {
		a.Fail("%d steps have a priority above 0, and the tree can draw %d slots", live, p.Positive())
	}
}
