"""ReplayMemory's low_footprint mode: rows hold last frames, and Go stacks neighbouring slots."""

from typing import Any

import numpy as np

from .._base.types import Array
from .._native._bridge import call
from .._native.handle import LONG_CALL_BYTES
from .._records.columns import TensorColumn
from .._records.rows import Gathered, Rows
from .._schema.arrays import readable
from .._steps.outputs import import_torch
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


def draw(rows: Rows, count: int) -> Array:
    """Slots with three older neighbours below them. The caller holds the lock."""
    size, head = len(rows), rows.head
    # Two runs of slots qualify: those below the write head, and those from the ring's last lap.
    below = max((head if size == rows.capacity else size) - _LOOKBACK, 0)
    above = max(size - head - _LOOKBACK, 0)
    if count > below + above:
        raise ValueError(
            f"cannot sample {count} steps: {below + above} of the {size} stored have the "
            f"{_LOOKBACK} earlier frames that low_footprint needs"
        )
    picks = _draws.distinct(rows.engine, below + above, count)
    return np.where(picks < below, picks + _LOOKBACK, picks + (head + _LOOKBACK - below))


def stack(rows: Rows, slots: Array) -> Gathered | list[Transition]:
    """The steps in these slots, with whole stacks. The caller holds the lock."""
    column, other = rows.columns[STATE], rows.columns[NEXT_STATE]
    same = isinstance(column, TensorColumn) and column.description() == other.description()
    windows = (slots[:, None] - np.arange(_DEPTH)).ravel()
    if not same or rows.keeps_references(windows, {STATE, NEXT_STATE}):
        return [_stack_references(rows, slot) for slot in slots.tolist()]
    engine, count = rows.engine, len(slots)
    gathered = rows.gather(slots, skip=(STATE, NEXT_STATE))
    batch, _, *frame = column.shape
    stacks = [engine.empty((count, _DEPTH, batch, *frame), column.dtype) for _ in range(2)]
    run = engine.go.StackLong if 2 * stacks[0].nbytes > LONG_CALL_BYTES else engine.go.Stack
    flags = len(rows.columns)
    call(run, [slots, *stacks], engine.root, _DEPTH, STATE, NEXT_STATE, flags, FINAL)
    for number, array in zip((STATE, NEXT_STATE), stacks, strict=True):
        gathered.arrays[number] = np.ascontiguousarray(array.swapaxes(1, 2))  # free if batch is 1
    return gathered


def _stack_references(rows: Rows, slot: int) -> Transition:
    """Go cannot stack frames that are kept by reference, such as those of another shape."""
    torch = import_torch("low_footprint")
    window = as_list(rows, rows.gather(np.arange(slot - _LOOKBACK, slot + 1)))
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
