"""Setting `pos` back. The engine's ring cannot turn back, so the next adds rewrite rows in place.

Until they have, the rows are as in SB3. A full buffer goes on drawing them. In any other their
steps are removed, and the arrays still show their values.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from . import _api as api
from ._api import Array, StepTable
from ._lockstep_arrays import array_of

if TYPE_CHECKING:
    from ._lockstep import Lockstep

_ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def go_back(buffer: "Lockstep", count: int) -> None:
    """By so many rows, which must hold steps."""
    table, n_envs, end = buffer._table(), buffer.n_envs, buffer._write_id()
    # Under `optimize_memory_usage`, the row at `pos` shows an observation too.
    rows = np.arange(buffer.pos - count, buffer.pos + 1) % buffer.buffer_size
    first = table.added - (table.added - end + count * n_envs) % table.settings.capacity

    def change() -> None:
        if buffer.full:
            _relink(buffer, first, may_join=False)
        else:
            for name in _ARRAYS:
                keys = getattr(buffer, name)
                for key in keys if isinstance(keys, dict) else [None]:
                    array_of(buffer, name, key)._keep_shown(rows)
            buffer._steps.remove(np.arange(first, end))
        buffer._resume_id = first

    buffer._changing(np.unique(rows), change)


def store(buffer: "Lockstep", table: StepTable, row: api.Steps) -> Array:
    """Add a row at `pos`, and return the ids of its steps."""
    first, inputs = buffer._write_id(), table.filled().inputs
    ids = np.arange(first, first + buffer.n_envs, dtype=np.int64)
    if is_new := first == table.added:
        table.add_many(row, 0, 1)
    else:
        _rewrite(buffer, table, ids, inputs.steps(inputs.columns(row, len(ids))))
    _relink(buffer, first, may_join=True)
    buffer._resume_id = None if is_new else first + len(ids)
    buffer._to_join = ids[:0]
    buffer._only_timed_out.difference_update(ids.tolist())
    return ids


def _rewrite(buffer: "Lockstep", table: StepTable, ids: Array, row: api.Steps) -> None:
    calls = table.updating()
    calls.reinstate(ids)
    for part in ("obs", "next_obs", "action"):
        for leaf, column in enumerate(_leaves(getattr(row, part))):
            calls.overwrite(ids, part, leaf, np.ascontiguousarray(column))
    buffer._steps.update_rewards(ids, row.reward)
    if ids[-1] + 1 == table.added:  # or the checks of the wiring would expect the old next_obs
        for stream in range(len(ids)):
            table.end_episode(stream)
    no = np.zeros(len(ids), bool)
    _set_ends(
        table, ids, row.terminated | no, no if row.truncated is None else row.truncated | no, no
    )


def _relink(buffer: "Lockstep", first: int, may_join: bool) -> None:
    """Part a row's steps from those before, unless they may join them and go on from them."""
    table, ids = buffer._table(), np.arange(first, first + buffer.n_envs, dtype=np.int64)
    if (earlier := ids - len(ids))[0] < table.ids().start:
        return
    before = buffer._steps.get(earlier, fields=["next_obs"] * may_join)
    join = np.full(len(ids), may_join)
    if may_join:
        obs = buffer._steps.get(ids, fields=["obs"]).obs
        for ours, theirs in zip(_leaves(obs), _leaves(before.next_obs), strict=True):
            join &= (ours.view(np.uint8) == theirs.view(np.uint8)).reshape(len(ids), -1).all(1)
    _set_ends(table, earlier, before.terminated, before.truncated, join)


def _set_ends(
    table: StepTable, ids: Array, terminated: Array, truncated: Array, join: Array
) -> None:
    """Give a row these flags. Only the steps that are to `join` run on into the next row."""
    calls, streams = table.updating(), np.arange(len(ids), dtype=np.int64)
    calls.set_ends(ids, streams, terminated, truncated | ~join, join)  # an end is what cuts a link
    calls.set_ends(ids, streams, terminated, truncated, join)


def _leaves(value: Any) -> list[Array]:
    return [*value.values()] if isinstance(value, dict) else [value]
