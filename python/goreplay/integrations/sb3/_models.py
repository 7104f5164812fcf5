"""Lets a model that was trained with these buffers load where goreplay is not installed.

SB3 would save the name of its `replay_buffer_class`, which fails to import there, and options that
SB3's own buffers refuse. So each such entry is saved with a second value, and loading picks one:
`pydoc.locate` gives None where this package is missing. The file needs no code of ours for that.
"""

import dataclasses
import functools
import operator
import pydoc
from collections.abc import Callable
from typing import Any

from gymnasium import spaces
from stable_baselines3 import her
from stable_baselines3.common import buffers, save_util

from .._lockstep import OPTIONS
from ._buffer import ReplayBuffer
from ._hindsight import HerReplayBuffer


@dataclasses.dataclass
class _Call:
    """Unpickles as the function's result."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


_PACKAGE = _Call(pydoc.locate, (__package__,))
# SB3 has no n-step returns for Dict observations. With this buffer such a model predicts, and is
# not trained on other returns than it asked for: `add` raises an AttributeError with this text.
_LACKING = "n-step returns: to train, install goreplay or give load() replay_buffer_class=None"
_NO_ADD = {"add": _Call(property, (operator.attrgetter(_LACKING),))}
_CANNOT_TRAIN = _Call(type, ("DictReplayBuffer", (buffers.DictReplayBuffer,), _NO_ADD))


def _portable(data: dict[str, Any]) -> dict[str, Any]:
    """The entries to save in place of a model's own. A user's subclass has no equal in SB3."""
    kind, options = data.get("replay_buffer_class"), data.get("replay_buffer_kwargs", {})
    if kind is not ReplayBuffer and kind is not HerReplayBuffer:
        return {}
    n_steps = options.get("n_steps", data.get("n_steps", 1))
    theirs: Any = her.HerReplayBuffer if kind is HerReplayBuffer else None  # None lets SB3 choose
    if n_steps > 1 and isinstance(data.get("observation_space"), spaces.Dict):
        theirs, n_steps = _CANNOT_TRAIN, 1
    kept = {name: x for name, x in options.items() if name not in (*OPTIONS, "n_steps", "gamma")}
    without = {"replay_buffer_kwargs": kept, "n_steps": n_steps, "optimize_memory_usage": False}
    return {"replay_buffer_class": _Call(getattr, (_PACKAGE, kind.__name__, theirs))} | {
        name: _Call(dict.get, ({None: value}, _PACKAGE, data[name]))
        for name, value in without.items()
        if data.get(name, value) != value
    }


def make_models_portable() -> None:
    """Wrap the function through which SB3 saves a model's attributes, since it has no hook."""
    original = save_util.data_to_json
    save_util.data_to_json = functools.wraps(original)(
        lambda data: original(data | _portable(data))
    )
