"""ReplayMemory's low_footprint mode.

A row holds only the last frame of each state. Sampling rebuilds stacks of four from the rows in
neighbouring slots.
"""

from typing import Any

import numpy as np

from .._base.devices import import_torch
from .._base.types import Array
from .._native import store
from .._records.columns import TensorColumn
from .._records.rows import Gathered, Rows
from .._schema.arrays import readable
from . import _draws
from ._transitions import FINAL, NEXT_STATE, STATE, Transition, as_list

_DEPTH = 4
_LOOKBACK = _DEPTH - 1


def last_frame(name: str, stack: Any) -> Any:
    if not isinstance(stack, import_torch("low_footprint").Tensor):
        raise TypeError(f"{name}: low_footprint needs a tensor, not a {type(stack).__name__}")
    if stack.ndim < 4 or stack.shape[1] == 0:
        raise ValueError(
            f"{name}: low_footprint needs a shape like (1, 4, 84, 84), not {tuple(stack.shape)}"
        )
    return stack[:, -1:].cpu()


def draw(rows: Rows, count: int) -> Gathered | list[Transition]:
    """Draw distinct steps among those with three older neighbours, and rebuild their stacks."""
    while True:
        population = store.stackable(rows.engine, _DEPTH) if rows.layout else 0
        if count > population:
            raise ValueError(
                f"cannot sample {count} steps: {population} of the {rows.size()} stored have the "
                f"{_LOOKBACK} earlier frames that low_footprint needs"
            )
        ranks = _draws.distinct(population, count)
        try:
            return _stack_in_go(rows, ranks) or _stack_in_python(rows, ranks)
        except IndexError:
            # Another thread's push has just made the population smaller: it varies by up to three
            # as the write position goes round the ring. Draw again.
            continue


def _stack_in_go(rows: Rows, ranks: Array) -> Gathered | None:
    """The fast way to stack. Returns None if a frame is kept by reference, where Go cannot see it.

    That happens to a frame whose shape differs from the first one's, for example.
    """
    column, other = rows.columns[STATE], rows.columns[NEXT_STATE]
    if not isinstance(column, TensorColumn) or column.description() != other.description():
        return None
    batch, _, *frame = column.shape
    shape, fields = (len(ranks), _DEPTH, batch, *frame), (STATE, NEXT_STATE)
    stacks = [rows.engine.empty(shape, column.dtype) for _ in fields]
    gathered = rows.gather(
        store.stack_tops(ranks, stacks, fields, len(rows.columns), FINAL), fields
    )
    if any(kept.keys() & fields for kept in gathered.kept.values()):
        return None
    for number, array in zip(fields, stacks, strict=True):
        # This makes no copy in the usual case, where `batch` is 1.
        gathered.arrays[number] = np.ascontiguousarray(array.swapaxes(1, 2))
    # `kept` is numbered by frame. A step's action and reward are those of its stack's last frame.
    of_tops = {at // _DEPTH: x for at, x in gathered.kept.items() if at % _DEPTH == _LOOKBACK}
    return gathered._replace(kept=of_tops)


def _stack_in_python(rows: Rows, ranks: Array) -> list[Transition]:
    layers = as_list(rows, rows.gather(store.stack_layers(ranks, _DEPTH)))
    return [_stacked(layers[at : at + _DEPTH]) for at in range(0, len(layers), _DEPTH)]


def _stacked(window: list[Transition]) -> Transition:
    torch = import_torch("low_footprint")
    for earlier in window:
        readable("state", earlier.state, torch)
        readable("next_state", earlier.next_state, torch)
    ends = [at for at, step in enumerate(window[:-1]) if step.next_state is None]
    episode, step = window[ends[-1] + 1 if ends else 0 :], window[-1]
    padding = [torch.zeros_like(step.state)] * _LOOKBACK
    states = padding + [earlier.state for earlier in episode]
    state = torch.cat(states[-_DEPTH:], dim=1)
    if step.next_state is None:
        return step._replace(state=state)
    nexts = [*padding, episode[0].state, *(earlier.next_state for earlier in episode)]
    return step._replace(state=state, next_state=torch.cat(nexts[-_DEPTH:], dim=1))
