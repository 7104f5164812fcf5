"""Histograms, as inline SVG. They hold numbers only, so nothing here needs escaping."""

import numpy as np

from ..._base.types import Array
from .text import number

_BINS = 40
_LEFT, _TOP, _WIDTH, _HEIGHT = 52, 10, 296, 140


def of_values(values: Array, logarithmic: bool = False) -> str:
    """A histogram of one or more finite values, which must be positive on a logarithmic axis."""
    # The values are halved so that their range cannot overflow, however large they are.
    places = np.log(values) if logarithmic else values / 2
    least, span = places.min(), np.ptp(places)
    if span == 0:
        return _bars(np.array([len(values)]), values[:1], centred=True)
    if not logarithmic and span < _BINS and (values == np.rint(values)).all():
        counts = np.bincount((values - values.min()).astype(int))  # a bar for each whole number
        return _bars(counts, values.min() + np.arange(len(counts)), centred=True)
    bins = np.minimum(((places - least) / span * _BINS).astype(int), _BINS - 1)
    edges = least + span * np.linspace(0, 1, _BINS + 1)
    with np.errstate(over="ignore"):
        edges = np.exp(edges) if logarithmic else 2 * edges
    return _bars(np.bincount(bins, minlength=_BINS), edges)


def of_ages(weights: Array) -> str:
    """The share of draws by age, from each step's weight, oldest first."""
    size = len(weights)
    edges = np.linspace(0, size, min(size, _BINS) + 1)
    below = np.concatenate([[0], np.cumsum(weights[::-1] / weights.max())])
    # A step on the edge of two bins is split between them. Otherwise bins would hold different
    # numbers of steps, and equal weights would give bars of uneven height.
    shares = np.diff(np.interp(edges, np.arange(size + 1), below)) / below[-1]
    return _bars(100 * shares, np.rint(edges), unit="%")


def _bars(heights: Array, marks: Array, unit: str = "", centred: bool = False) -> str:
    """`marks` are the bars' edges or, if `centred`, their own values."""
    step, base, peak = _WIDTH / len(heights), _TOP + _HEIGHT, heights.max()
    shapes = [f'<path d="M{_LEFT} {_TOP}h{_WIDTH}M{_LEFT} {base}h{_WIDTH}"/>']
    for at in np.flatnonzero(heights).tolist():
        height = max(_HEIGHT * heights[at] / peak, 1.5)  # a lone outlier stays visible
        reach = number(marks[at]) + ("" if centred else f" to {number(marks[at + 1])}")
        shapes.append(
            f'<rect x="{_LEFT + at * step + 0.5:.1f}" y="{base - height:.1f}" '
            f'width="{step - 1:.1f}" height="{height:.1f}">'
            f"<title>{reach}: {number(heights[at])}{unit}</title></rect>"
        )
    shapes.append(_label(_LEFT - 5, _TOP + 4, "end", number(peak) + unit))
    shapes.append(_label(_LEFT - 5, base + 4, "end", "0"))
    last = len(marks) - 1
    for at, anchor in {last // 2: "middle", 0: "start", last: "end"}.items():
        x = _LEFT + (at + 0.5 * centred) * step
        shapes.append(_label(x, base + 16, "middle" if centred else anchor, number(marks[at])))
    return f'<svg viewBox="0 0 360 172" role="img" aria-label="Histogram">{"".join(shapes)}</svg>'


def _label(x: float, y: float, anchor: str, text: str) -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}">{text}</text>'
