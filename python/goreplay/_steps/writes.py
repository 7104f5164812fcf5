"""Adding steps to a ReplayBuffer, of which the first sets the layout."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .._base import free_memory, waits
from .._base.checks import MAX_STREAMS
from .._base.types import Array, Shape
from .._base.warnings import warn
from .._native.handle import LONG_CALL_BYTES
from .._schema.arrays import to_array
from .._schema.inputs import Steps
from .._schema.layout import Layout
from .table import StepTable

_T = TypeVar("_T")

_BREAKS, _FINAL_STARTS = 1, 2  # replay.Counts.Patterns, in Go
_WARNINGS = {
    _BREAKS: (
        "in many steps `obs` is not the `next_obs` of the step before, though no episode "
        "ended. Each such step starts an episode, which cuts stacks, n-step returns and sequences "
        "short. Give each actor its own `stream`, normalise after sampling, and announce resets "
        "with `truncated` or `end_episode`. See stats()['unannounced_breaks']."
    ),
    _FINAL_STARTS: (
        "episodes start from the final observation of the episode before. Under "
        "next-step autoreset, the step after an end never happened: leave it out with `where=`. "
        "Under same-step autoreset every step is real, but `next_obs` at an end is the reset "
        "observation: pass info['final_obs'] in its place. RecordTransitions does both. If the "
        "game does go on, as with Atari's terminal on life loss, this is harmless. See "
        "stats()['starts_from_final_obs']."
    ),
}


def add(core: StepTable, step: Steps, stream: int) -> int:
    layout, engine = core.layout, core.engine
    if layout is None or layout.has_extras or step[7] is not None or core.settings.rate_limit:
        result = _write(core, step, (), partial(_add, core, step, stream))
    else:  # as `_add`, whose call would be a tenth of the time
        table = layout.inputs.one(step)
        with engine.lock:
            result = engine.go.Add(table, engine.root, stream)
    if 0 <= result < engine.next_check:
        return result
    if result < 0:
        _warn(core)
        return ~result
    free_memory.check_growth(core.engine, core.settings.capacity)
    return result


def add_many(core: StepTable, steps: Steps, streams: tuple[int, int], where: Any) -> Array:
    """`streams` is the first row's stream, and what each further row adds to it."""
    rows = to_array("terminated", steps[4]).shape
    if len(rows) != 1:
        raise ValueError(f"terminated: expected one flag for each step, got shape {rows}")
    if streams[1] and rows[0] > MAX_STREAMS:
        raise ValueError(f"a buffer can have {MAX_STREAMS} streams, not {rows[0]}")
    ids = np.empty(rows, np.int64)
    if core.layout is None or core.settings.rate_limit:
        patterns = _write(core, steps, rows, partial(_add_many, core, steps, ids, streams, where))
    else:
        patterns = _add_many(core, steps, ids, streams, where, core.layout)
    if patterns:
        _warn(core)
    if len(ids) and (ids.item(-1) if where is None else ids.max()) >= core.engine.next_check:
        free_memory.check_growth(core.engine, core.settings.capacity)
    return ids


def _add(core: StepTable, step: Steps, stream: int, layout: Layout) -> int:
    layout.check_extras(step[7])
    table, engine = layout.inputs.one(step), core.engine
    with engine.lock:
        result: int = engine.go.Add(table, engine.root, stream)
    return result


def _add_many(
    core: StepTable, steps: Steps, ids: Array, streams: tuple[int, int], where: Any, layout: Layout
) -> int:
    layout.check_extras(steps[7])
    table, engine = layout.inputs.many(steps, ids, where), core.engine
    long = len(ids) * layout.step_bytes > LONG_CALL_BYTES
    with engine.lock:
        run = engine.go.AddManyLong if long else engine.go.AddMany
        patterns: int = run(table, engine.root, *streams)
    return patterns


def _write(core: StepTable, steps: Steps, leading: Shape, write: Callable[[Layout], _T]) -> _T:
    def attempt() -> _T:
        layout = core.layout or core.find_layout()
        return write(layout) if layout else _first_write(core, steps, leading, write)

    try:
        return attempt()
    except BlockingIOError:
        pass
    return waits.in_turn(core.settings.rate_limit, True, attempt)


def _first_write(
    core: StepTable, steps: Steps, leading: Shape, write: Callable[[Layout], _T]
) -> _T:
    """Write under the layout that these steps show, and keep it only if one of them is stored."""
    obs, action, reward, *_, extras = steps
    layout = Layout.of_first_step(core.settings, obs, action, reward, extras, leading)
    with core.engine.lock:
        if known := core.find_layout():  # another thread or process came first
            return write(known)
        with core.building(layout):
            return write(layout)


def _warn(core: StepTable) -> None:
    """Warn of each mistake that has become the rule, once, at the line that added the step."""
    with core.engine.lock:
        patterns = core.engine.state()["replay"]["patterns"]
        new, core.warned = patterns & ~core.warned, patterns
    for pattern, message in _WARNINGS.items():
        if new & pattern:
            warn(message)
