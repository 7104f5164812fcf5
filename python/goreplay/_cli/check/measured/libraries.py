"""Stable-Baselines3's buffers and TorchRL's storage, which goreplay has replacements for."""

import functools
import sys
from collections.abc import Callable
from typing import Any

KINDS = {"torchrl", "sb3", "sb3 model"}
_SB3_BUFFERS = {"ReplayBuffer", "DictReplayBuffer", "NStepReplayBuffer"}
_LARGE = 256  # the bytes a step from which `Storage` keeps a tensor in goreplay
Timing = Callable[[Any, bool], Any]  # wraps a method, given whether it reads


def kind(cls: type) -> str:
    names = [(str(x.__module__).partition(".")[0], x.__name__) for x in cls.__mro__]
    package, name = names[0]
    if ("torchrl", "LazyTensorStorage") in names and name in ("LazyTensorStorage", "Storage"):
        return "torchrl"
    if package in ("stable_baselines3", "goreplay") and name in _SB3_BUFFERS:
        return "sb3" if ("stable_baselines3", "BaseBuffer") in names else ""
    return "sb3 model" if ("stable_baselines3", "OffPolicyAlgorithm") in names else ""


def time_methods(value: Any, kind: str, timing: Timing) -> None:
    if kind == "torchrl":
        base = sys.modules["torchrl.data"].ReplayBuffer
        for cls in (base, *base.__subclasses__()):
            _time_class(cls, timing)
    elif (buffer := sb3_buffer(value)) is not None:
        _time_class(type(buffer), timing)  # type: ignore[arg-type]


@functools.cache
def _time_class(cls: type, timing: Timing) -> None:
    for name in ("add", "extend", "sample"):
        setattr(cls, name, timing(getattr(cls, name), name == "sample"))


def sb3_buffer(value: Any) -> Any:
    return getattr(value, "replay_buffer", value)


def sb3_arrays(buffer: Any) -> list[Any]:
    names = "observations", "next_observations", "actions", "rewards", "dones", "timeouts"
    found = [getattr(buffer, name, None) for name in names]
    return [y for x in found if x is not None for y in (x.values() if type(x) is dict else [x])]


def try_storage(storage: Any, most: float, compress: bool | None) -> tuple[int, float]:
    """The steps in TorchRL's storage, and the bytes of one, in goreplay's unless given None."""
    from torchrl.data import ReplayBuffer

    from ....integrations.torchrl import Storage

    if not len(storage):
        return 0, 0
    data = storage[:]
    leaves = [*data.values(True, True)] if hasattr(data, "batch_size") else [data]
    steps = leaves[0].shape[: storage.ndim].numel()
    sizes = [x.numel() * x.element_size() / steps for x in leaves if hasattr(x, "element_size")]
    if compress is None or max(sizes) < _LARGE:
        return steps, sum(sizes)
    ours = Storage(storage.max_size, ndim=storage.ndim, compress=compress)
    length = leaves[0].shape[storage.ndim - 1]
    taken = slice(max(2, int(length * most / (sum(sizes) * steps))))
    ReplayBuffer(storage=ours).extend(data[(slice(None),) * (storage.ndim - 1) + (taken,)])
    return steps, ours.stats()["bytes_per_step"] + sum(x for x in sizes if x < _LARGE)
