"""Adding steps to a ReplayBuffer: their conversion, and the first one, which sets the layout."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from . import _memory, _waits
from ._arrays import BOOL, FLOAT64, conform, to_array, to_vector
from ._bridge import call
from ._checks import MAX_STREAMS
from ._core import Core
from ._engine import LONG_CALL_BYTES
from ._layout import Layout
from ._schema import Leaf
from ._types import Array, Shape
from ._warnings import warn

# obs, action, reward, next_obs, terminated, truncated, error, extras. Naming them would slow `add`.
Steps: TypeAlias = tuple[Any, Any, Any, Any, Any, Any, Any, Any]
_T = TypeVar("_T")
_ERROR = Leaf((), FLOAT64)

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


def add(core: Core, step: Steps, stream: int) -> int:
    if core.layout is None or core.settings.rate_limit:
        result = _write(core, step, (), lambda layout: _add(core, layout, step, stream))
    else:
        result = _add(core, core.layout, step, stream)
    if 0 <= result < core.engine.next_check:
        return result
    if result < 0:
        _warn(core)
        return ~result
    _memory.check_growth(core.engine, core.settings.capacity)
    return result


def add_many(core: Core, steps: Steps, streams: tuple[int, int], where: Any) -> Array:
    """`streams` is the first row's stream, and what each further row adds to it."""
    rows = to_array("terminated", steps[4]).shape
    if len(rows) != 1:
        raise ValueError(f"terminated: expected one flag for each step, got shape {rows}")
    if streams[1] and rows[0] > MAX_STREAMS:
        raise ValueError(f"a buffer can have {MAX_STREAMS} streams, not {rows[0]}")
    ids = np.empty(rows, np.int64)

    def write(layout: Layout) -> int:
        spans, engine = [ids, *_columns(layout, steps, rows, where)], core.engine
        long = len(ids) * layout.step_bytes > LONG_CALL_BYTES
        with engine.lock:
            return call(
                engine.go.AddManyLong if long else engine.go.AddMany, spans, engine.root, *streams
            )

    if _write(core, steps, rows, write):
        _warn(core)
    if len(ids) and (ids[-1] if ids[-1] >= 0 else ids.max()) >= core.engine.next_check:
        _memory.check_growth(core.engine, core.settings.capacity)
    return ids


def _add(core: Core, layout: Layout, step: Steps, stream: int) -> int:
    obs, action, reward, next_obs, terminated, truncated, error, extras = step
    obs_spans = layout.obs.spans("obs", obs)
    spans = [
        None if error is None else _ERROR.span("error", error),
        *layout.obs.spans("next_obs", next_obs),
        *obs_spans,
        *layout.action.spans("action", action),
    ]
    if extras is not None or layout.extras.leaves:
        layout.check_extras(extras)
        spans += layout.extras.spans("extras", extras)
    spans.append(layout.reward.span("reward", reward))
    if type(terminated) is not bool:
        terminated = _flag("terminated", terminated)
    if type(truncated) is not bool:
        truncated = _flag("truncated", truncated)
    engine = core.engine
    with engine.lock:
        return call(engine.go.Add, spans, engine.root, stream, terminated, truncated)


def _flag(name: str, value: Any) -> bool:
    return bool(value if type(value) is np.bool_ else conform(name, value, (), BOOL))


def _columns(layout: Layout, steps: Steps, rows: Shape, where: Any) -> list[Any]:
    obs, action, reward, next_obs, terminated, truncated, error, extras = steps
    obs_columns = layout.obs.columns("obs", obs, rows)
    layout.check_extras(extras)
    return [
        conform("terminated", terminated, rows, BOOL),
        np.zeros(rows, BOOL) if truncated is False else conform("truncated", truncated, rows, BOOL),
        None if where is None else conform("where", where, rows, BOOL),
        None if error is None else conform("error", to_vector("error", error), rows, FLOAT64),
        *layout.obs.columns("next_obs", next_obs, rows),
        *obs_columns,
        *layout.action.columns("action", action, rows),
        *([] if extras is None else layout.extras.columns("extras", extras, rows)),
        conform("reward", reward, rows + layout.reward.shape, layout.reward.dtype),
    ]


def _write(core: Core, steps: Steps, leading: Shape, write: Callable[[Layout], _T]) -> _T:
    def attempt() -> _T:
        layout = core.layout or core.find_layout()
        return write(layout) if layout else _first_write(core, steps, leading, write)

    try:
        return attempt()
    except BlockingIOError:
        pass
    return _waits.in_turn(core.settings.rate_limit, True, attempt)


def _first_write(core: Core, steps: Steps, leading: Shape, write: Callable[[Layout], _T]) -> _T:
    """Write under the layout that these steps show, and keep it only if one of them is stored."""
    obs, action, reward, *_, extras = steps
    layout = Layout.of_first_step(core.settings, obs, action, reward, extras, leading)
    with core.engine.lock:
        if known := core.find_layout():  # another thread or process came first
            return write(known)
        with core.building(layout):
            return write(layout)


def _warn(core: Core) -> None:
    """Warn of each mistake that has become the rule, once, at the line that added the step."""
    with core.engine.lock:
        patterns = core.engine.state()["replay"]["patterns"]
        new, core.warned = patterns & ~core.warned, patterns
    for pattern, message in _WARNINGS.items():
        if new & pattern:
            warn(message)
