"""What a ReplayBuffer returns."""

import dataclasses
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic

import numpy as np

from ._base import pytrees
from ._base.compiling import tracing
from ._base.devices import import_torch, to_device
from ._base.types import Self
from ._schema import agents
from ._schema.skeletons import children, map_leaves
from .ragged import Graphs, RaggedArray, concatenated, indexed

__all__ = ["Batch"]

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    ArrayT = TypeVar("ArrayT", default=Any)
else:
    from typing import TypeVar

    ArrayT = TypeVar("ArrayT")  # before Python 3.13 it can have no default

_ABSENT: Any = None  # as a type, `ArrayT | None` would make every user of sequences test for it


@dataclass(eq=False, repr=False)
class Batch(Generic[ArrayT]):
    """Steps as NumPy arrays, or as tensors if the buffer has a `device`.

    The leading shape is (B,), or (B, T) for sequences. `weights` is always (B,). Later releases may
    add fields, so read them by name. With `n_step`, a row covers a window of up to that many steps.
    If the flags came by agent, `terminated`, `truncated` and `discount` are dicts by agent.

    For a type checker, write `Batch[torch.Tensor]` or `Batch[np.ndarray]`.
    """

    obs: Any
    """Of the window's first step, nested as it was added."""
    action: Any
    """Of the window's first step."""
    reward: ArrayT
    """float32: the discounted sum over the n-step window."""
    next_obs: Any
    """Of the window's last step."""
    terminated: ArrayT
    """bool: whether the window's last step ended its episode."""
    truncated: ArrayT
    """bool: whether the episode was cut short at the window's last step."""
    discount: ArrayT
    """float32: the factor for the value of `next_obs`. It is 0 after a termination."""
    weights: ArrayT
    """float32 importance weights. All are 1 unless the steps were drawn by priority."""
    ids: ArrayT
    """int64, for `update_priorities`, `update_extras` and `get`."""
    extras: Any = None
    """Of the window's first step, or None if the buffer keeps none."""
    valid: ArrayT = _ABSENT
    """Only for sequences and masked reads: False where a step is missing, and is zeros."""
    is_first: ArrayT = _ABSENT
    """Beside `valid`: True where an episode starts."""
    present: Any = None
    """Flags by agent only: for each, whether it acted in the window's first step."""

    # With `__getitem__` alone, `obs, action, *rest = batch` would quietly unpack rows.
    __iter__ = None

    def __post_init__(self) -> None:
        if not pytrees.known and "torch" in sys.modules:
            _register()
        if self.present is not None and isinstance(self.terminated, dict) and not tracing():
            agents.remember(self.terminated, self.present)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def __repr__(self) -> str:
        fields = (
            f"    {name}={_summary(x)},\n" for name, x in _fields(self).items() if x is not None
        )
        return f"{type(self).__name__}(\n{''.join(fields)})"

    def _mapped(self, function: Callable[[Any], Any]) -> Self:
        return type(self)(**map_leaves(function, _fields(self)))

    def __getitem__(self, rows: Any) -> Self:
        """Some rows of every field.

        Args:
            rows: a slice, a number, numbers or flags, for the first axis. A slice gives views.
        """
        if isinstance(rows, str | tuple):
            advice = f"write `batch.{rows}`" if isinstance(rows, str) else "index each field"
            raise TypeError(f"a Batch takes an index for its first axis alone: {advice}")
        weights: Any = self.weights
        if getattr(rows, "ndim", 0) > weights.ndim and "bool" in str(rows.dtype):
            raise TypeError("a Batch takes flags for its rows alone: index each field by these")
        return self._mapped(lambda x: indexed(x, rows))

    @staticmethod
    def cat(batches: "Iterable[Batch[ArrayT]]") -> "Batch[ArrayT]":
        """Join batches along their first axis.

        Args:
            batches: with the same fields, dtypes and further axes. Ids and weights stay as they
                are, so each part still belongs to its own buffer.

        Raises:
            ValueError: there are none, or they differ.
        """
        if not (parts := [*batches]):
            raise ValueError("Batch.cat needs at least one batch")
        if strangers := [x for x in parts if not isinstance(x, Batch)]:
            raise TypeError(f"Batch.cat takes a list of Batches, not of {type(strangers[0])}")
        fields = [*map(_fields, parts)]
        for other in fields[1:]:
            for name, first in fields[0].items():
                _check_alike(name, first, other[name])
        return type(parts[0])(**map_leaves(lambda *leaves: concatenated(leaves), *fields))

    def to(self, device: Any, non_blocking: bool = False) -> "Batch[Any]":
        """A Batch of tensors on a torch device. Text stays as it is.

        Args:
            device: as for `Tensor.to`.
            non_blocking: do not wait for a copy to CUDA. Any other copy always waits.
        """
        where = import_torch("Batch.to").device(device)
        return self._as_tensors(lambda x: to_device(x, where, non_blocking))

    def pin_memory(self) -> "Batch[Any]":
        """A Batch of tensors in pinned memory. `DataLoader(pin_memory=True)` calls it."""
        return self._as_tensors(lambda x: x.pin_memory())

    def _as_tensors(self, change: Callable[[Any], Any]) -> "Batch[Any]":
        torch = import_torch("a Batch of tensors")

        def changed(leaf: Any) -> Any:
            if isinstance(leaf, RaggedArray):
                return RaggedArray(changed(leaf.values), changed(leaf.lengths))
            if isinstance(leaf, torch.Tensor):
                return change(leaf)
            # torch takes no negative strides, and would write to an array that is read-only.
            array = np.require(leaf, requirements=["C", "W", "E"])
            return change(torch.from_numpy(array)) if array.dtype.kind in "biufc" else leaf

        return self._mapped(changed)

    def target(self, next_value: Any) -> Any:
        """`reward + discount * next_value`, step by step, whatever axes of length 1 they have.

        Args:
            next_value: the value of `next_obs`, with the batch's leading shape first. If rewards or
                flags are dicts, a dict with some of their keys, or one value for all.

        Returns:
            The targets, shaped like `next_value` unless the rewards have more axes.

        Raises:
            ValueError: `next_value` does not have a row for each step, or does not fit the rewards.
        """
        return _target(self.reward, self.discount, next_value)


_FIELDS = [field.name for field in dataclasses.fields(Batch)]


def _fields(batch: Batch) -> dict[str, Any]:
    return {field.name: getattr(batch, field.name) for field in dataclasses.fields(batch)}


def _register() -> None:
    pytrees.register({Batch: _FIELDS, RaggedArray: ["values", "lengths"]}, Graphs)


_register()


def _summary(value: Any, rows: bool = True) -> str:
    """The types and shapes in a nested value. Without `rows`, the first axis is left open."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_summary(x, rows)}" for key, x in value.items()) + "}"
    if isinstance(value, tuple | list):
        return "(" + ", ".join(_summary(x, rows) for x in value) + ")"
    if isinstance(value, RaggedArray):
        return f"ragged({_summary(value.values, rows)}, lengths={_summary(value.lengths, rows)})"
    if not hasattr(value, "dtype"):
        return f"{value!r:.40}"
    axes = [*map(str, value.shape)] if rows else [":", *map(str, value.shape[1:])]
    device = str(getattr(value, "device", "cpu"))
    return f"{value.dtype}[{', '.join(axes)}]" + ("" if device == "cpu" else f" on {device}")


def _check_alike(name: str, first: Any, other: Any) -> None:
    """NumPy and torch would join bytes with floats, and so mix pixels of two scales."""
    if isinstance(first, dict | tuple | list) and isinstance(other, dict | tuple | list):
        ours, theirs = dict(children(first)), dict(children(other))
        if ours.keys() == theirs.keys():
            for key, child in ours.items():
                _check_alike(f"{name}[{key!r}]", child, theirs[key])
            return
    if (one := _summary(first, False)) != (two := _summary(other, False)):
        raise ValueError(f"cannot join the batches: {name} is {one} in one, and {two} in another")


def _target(reward: Any, discount: Any, value: Any) -> Any:
    if keyed := [x for x in (value, reward, discount) if isinstance(x, Mapping)]:
        if unknown := [key for key in keyed[0] if key not in keyed[-1]]:
            raise ValueError(f"next_value: expected keys among {[*keyed[-1]]}, got {unknown}")
        return {
            key: _target(
                *(x[key] if isinstance(x, Mapping) else x for x in (reward, discount, value))
            )
            for key in keyed[0]
        }
    if hasattr(value, "new_tensor"):
        if isinstance(reward, np.ndarray):
            reward, discount = (
                sys.modules["torch"].tensor(x).to(value.device) for x in (reward, discount)
            )
    elif not isinstance(value, int | float):
        value = np.asarray(value) if isinstance(reward, np.ndarray) else reward.new_tensor(value)
    leading, shape = tuple(discount.shape), tuple(np.shape(value))
    if shape and shape[: len(leading)] != leading:
        raise ValueError(f"next_value: expected a shape that starts with {leading}, got {shape}")
    while reward.ndim > len(leading) and reward.shape[-1] == 1:
        reward = reward[..., 0]
    if any(a != b and b != 1 for a, b in zip(reward.shape, shape, strict=False)):
        raise ValueError(f"next_value: shape {shape} does not fit rewards of {tuple(reward.shape)}")
    # Broadcasting lines up the last axes, and the steps are on the first.
    axes = max(reward.ndim, len(shape))

    def aligned(array: Any) -> Any:
        return array[(..., *[None] * (axes - array.ndim))]

    return aligned(reward) + aligned(discount) * (aligned(value) if shape else value)
