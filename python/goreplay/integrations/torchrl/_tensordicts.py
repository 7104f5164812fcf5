"""How the keys of a TensorDict map to the parts of a step, and back.

A key that is both at the root and under "next" becomes a leaf of the observation, so that its two
values share frames. A key that is only under "next" also becomes one, named ("next", ...). That is
because an n-step sample must take such a key from the last step of its window, which is where the
engine takes `next_obs` from. The reward, and keys that are only at the root, become extras.

The names of the leaves are enough to rebuild a TensorDict, so any process can read a buffer that
another has filled.
"""

from typing import Any, TypeAlias

import numpy as np
import torch
from tensordict import LazyStackedTensorDict, TensorDict, TensorDictBase

from ...batch import Batch
from .._api import Array, Layout, Leaf, alike, copier, numpy_dtype, to_array

# A key as TensorDict spells it: a string, or a tuple of two or more. A tuple that ends in None
# names a nested TensorDict, and holds an array of no bytes whose shape gives its batch size.
Key: TypeAlias = Any
Columns: TypeAlias = dict[Key, Any]  # arrays or tensors, with one row for each step

# An extra leaf that numbers the observations of an episode. Its difference between `next_obs` and
# `obs` is the length of an n-step window. It cannot clash with a real key, which is never a tuple
# of one.
COUNT = ("count",)
REWARD, DONE, TERMINATED = (("next", name) for name in ("reward", "done", "terminated"))
TRAJECTORY, _MASK = ("collector", "traj_ids"), ("collector", "mask")
# These keys are never paired with their namesakes under "next". At the root they describe another
# step, or a reset, so they do not repeat what the previous step had under "next".
_SIGNALS = ("reward", "done", "terminated", "truncated")
_SET_BY_SAMPLING = ("index", "priority_weight")
_SET_BY_WINDOWS = ("steps_to_next_obs", "gamma", ("next", "original_reward"))


class Structure:
    """Which part of a step each key goes to, for columns that have passed the checks."""

    def __init__(self, columns: Columns) -> None:
        self.paired = [(key, _under_next(key)) for key in columns if _is_paired(key, columns)]
        taken = {key for pair in self.paired for key in pair}
        rest = [key for key in columns if key not in taken]
        self.only_next = [x for x in rest if is_next(x) and x != REWARD and x[-1] is not None]
        self.extras = [key for key in rest if key not in self.only_next]
        read = [*self.only_next, DONE, TERMINATED, TRAJECTORY]
        self._copiers = {
            key: copier(repr(key), Leaf(column.shape[1:], column.dtype))
            for key, column in columns.items()
            if key in read or (key == REWARD and column.dtype != np.float32)
        }

    def columns(self, entries: Columns, batch: torch.Size) -> Columns:
        """The columns of more such steps. Those that only the engine reads may stay tensors.

        Those of a single step may also lack their first axis, which the engine does not mind.
        """
        if len(batch) > 1:
            entries = {key: _column(key, x, batch, lazily=True) for key, x in entries.items()}
        rows = batch.numel()
        return entries | {key: copy(rows, entries[key]) for key, copy in self._copiers.items()}


def entries_of(data: TensorDictBase) -> Columns:
    """Every tensor in a TensorDict, however deep."""
    entries: Columns = {}
    _walk(data, (), len(data.batch_size), entries)
    if _MASK in entries and not to_array(repr(_MASK), entries[_MASK]).all():
        raise ValueError("padding would be stored as steps: pass data[data['collector', 'mask']]")
    return entries


def _walk(data: TensorDictBase, path: tuple[str, ...], axes: int, entries: Columns) -> None:
    if type(data) is TensorDict:
        items = [*data.items()]
    else:
        check_stack(data)
        items = [(name, data.get(name)) for name in data.keys()]  # noqa: SIM118 (it yields rows)
    if path and (len(data.batch_size) > axes or not items):
        entries[(*path, None)] = np.empty((*data.shape, 0), bool)
    for name, value in items:
        key = (*path, name) if path else name
        if key in _SET_BY_SAMPLING:
            continue
        if isinstance(value, torch.Tensor) and not value.is_nested:
            entries[key] = value
        elif isinstance(value, TensorDictBase) and not is_non_tensor(value):
            _walk(value, (*path, name), axes, entries)
        else:
            raise TypeError(
                f"{key!r}: only tensors of one shape can be stored, not a {type(value).__name__}. "
                f"Leave it out with data.exclude({key!r})"
            )


def _column(key: Key, value: Any, batch: torch.Size, lazily: bool = False) -> Any:
    """An array with a row for each step or, `lazily`, a tensor if that takes no copy."""
    is_dense = type(value) is torch.Tensor and value.layout is torch.strided
    if lazily and is_dense and value.is_contiguous():
        return value.flatten(0, len(batch) - 1)
    numpy_dtype(repr(key), value.dtype)  # refuses bfloat16, which would come back wider
    return to_array(repr(key), value).reshape(batch.numel(), *value.shape[len(batch) :])


def kinds_of(entries: Columns, axes: int) -> list[Any]:
    """All that the checks below look at. The first `axes` axes count steps."""
    return [(key, value.dtype, value.shape[axes:]) for key, value in entries.items()]


def checked_columns(entries: Columns, batch: torch.Size, n_step: int) -> Columns:
    """Each column as an array, unless no buffer with this `n_step` could take them."""
    columns = {key: _column(key, value, batch) for key, value in entries.items()}
    done = columns.get(DONE)
    if done is None:
        raise ValueError(f"expected steps as a collector gives them, with the key {DONE}")
    for key in (DONE, TERMINATED):
        flags = columns.get(key, done)
        if flags.dtype != bool or flags.size != len(flags):
            raise ValueError(f"{key}: expected one bool for each step, got {_describe(flags)}")
    if n_step > 1:
        _check_windows(columns)
    return columns


def is_non_tensor(value: Any) -> bool:
    return bool(getattr(value, "_is_non_tensor", False))


def check_stack(data: TensorDictBase) -> None:
    """Refuse a lazy stack whose members have different keys, since it would hide the odd ones."""
    if isinstance(data, LazyStackedTensorDict):
        for member in data.tensordicts:
            check_stack(member)
            if hidden := set(member.keys()) - set(data.keys()):
                raise ValueError(f"only some of the stacked TensorDicts have {sorted(hidden)}")


def _check_windows(columns: Columns) -> None:
    """Refuse steps whose n-step returns would be wrong."""
    reward = columns.get(REWARD)
    if reward is None or reward.dtype != np.float32:
        raise ValueError(f"n_step needs a float32 {REWARD}, got {_describe(reward)}")
    for key in columns:
        if key in _SET_BY_WINDOWS:
            raise ValueError(f"n_step would overwrite {key!r}: use it or MultiStep, not both")
        if is_next(key) and len(key) > 2 and key[-1] in _SIGNALS:
            raise ValueError(f"n_step follows only {REWARD} and {DONE}, and cannot follow {key}")


def check_like_stored(columns: Columns, layout: Layout) -> Columns:
    """Refuse steps whose keys, shapes or dtypes are not those of the stored ones.

    A column that differs only by axes of length 1 is replaced by one of the stored shape. Steps
    with random actions lack what a policy writes beside its action. So such keys are filled with
    NaN if they are missing, and returned if they are new.

    The table's own checks would not do: they let floats round to the stored dtype, and their errors
    name the parts of a step where the caller knows TensorDict keys.
    """
    stored = dict(zip(layout.extras.skeleton, layout.extras.leaves, strict=True))
    for key, leaf in zip(layout.obs.skeleton, layout.obs.leaves, strict=True):
        if key != COUNT:
            stored[key] = stored[_under_next(key)] = leaf
    missing = [key for key in stored if key not in columns]
    new = {key: column for key, column in columns.items() if key not in stored}

    def is_optional(key: Key) -> bool:
        paired = _under_next(key) in stored and _path(key)[-1] not in _SIGNALS
        return not (
            paired or is_next(key) or "action" in _path(key) or _path(key)[0] == "collector"
        )

    lacking, added = ([key for key in keys if not is_optional(key)] for keys in (missing, new))
    if missing and new:  # some of each look like a key that has been renamed
        lacking, added = missing, [*new]
    if lacking or added:
        raise ValueError(
            f"expected the keys of the first steps: missing {lacking}, new {added}. Give all "
            "steps the same keys, with `data.exclude` if need be"
        )
    for key in missing:
        columns[key] = blanks(key, len(columns[DONE]), stored[key])
    for key, leaf in stored.items():
        if leaf.dtype != columns[key].dtype or not alike(leaf.shape, columns[key].shape[1:]):
            raise ValueError(
                f"{key!r}: expected {leaf.dtype} of shape {leaf.shape}, "
                f"got {_describe(columns[key])}"
            )
        columns[key] = columns[key].reshape(len(columns[key]), *leaf.shape)
    return new


def blanks(key: Key, count: int, leaf: Leaf) -> Array:
    """The column of steps that lack a key."""
    if leaf.dtype.kind in "fc":
        return np.full((count, *leaf.shape), np.nan, leaf.dtype)
    if (column := leaf.blank((count,))).size:
        raise no_mark_for(key, leaf.dtype)
    return column


def no_mark_for(key: Key, kind: object) -> ValueError:
    return ValueError(
        f"only some steps have {key!r}, and {kind} has no NaN to mark the others with. Give it to "
        f"all steps, make it a float, or leave it out with data.exclude({key!r})"
    )


def _is_paired(key: Key, columns: Columns) -> bool:
    """Whether a key at the root has a counterpart under "next" that it can share frames with."""
    if is_next(key) or _path(key)[-1] in (*_SIGNALS, None):
        return False
    first, second = columns[key], columns.get(_under_next(key))
    return second is not None and (first.shape, first.dtype) == (second.shape, second.dtype)


def tensordict_of(batch: Batch, gamma: float | None) -> TensorDict:
    """The steps as they were added. With `gamma`, the batch holds n-step windows."""
    entries = dict(batch.extras)
    for key, value in batch.next_obs.items():
        if key != COUNT:
            entries[key] = batch.obs[key]
            entries[_under_next(key)] = value
    if gamma is not None:
        steps = batch.next_obs[COUNT] - batch.obs[COUNT]
        # Give it the reward's shape. DistributionalDQNLoss would wrongly broadcast the shape (B,)
        # over its atoms.
        steps = steps.view(-1, *[1] * (batch.reward.ndim - 1)).expand_as(batch.reward).contiguous()
        windows = (steps, gamma**steps, entries[REWARD])
        entries |= {**dict(zip(_SET_BY_WINDOWS, windows, strict=True)), REWARD: batch.reward}
    entries["index"] = batch.ids
    data = TensorDict(batch_size=batch.ids.shape, device=batch.ids.device)
    for key in sorted(entries, key=lambda key: (len(_path(key)), _path(key)[-1] is not None)):
        if _path(key)[-1] is None:
            data.set(key[:-1], TensorDict(batch_size=entries[key].shape[:-1], device=data.device))
        else:
            data.set(key, entries[key])
    return data


def is_next(key: Key) -> bool:
    return isinstance(key, tuple) and key[0] == "next"


def _under_next(key: Key) -> Key:
    return key if is_next(key) else ("next", *_path(key))


def _path(key: Key) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _describe(column: Array | None) -> str:
    return "none" if column is None else f"{column.dtype} of shape {column.shape[1:]}"
