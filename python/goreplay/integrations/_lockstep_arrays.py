"""The arrays of a Stable-Baselines3 buffer, such as `rewards`, as views of the stored steps."""

import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.types import Array, Shape
from .._records.columns import ArrayColumn
from ..containers._row_array import RowArray
from ..containers.arrays import zeros

if TYPE_CHECKING:
    from ._lockstep import Lockstep

# For each array whose values are a whole field of a Batch, that field.
_FIELDS = {"observations": "obs", "next_observations": "next_obs", "actions": "action"}
_BYTES_AT_ONCE = 1 << 24
# By a buffer's id and a name: the view of its rewards or flags, for as long as somebody holds it.
_held: "weakref.WeakValueDictionary[tuple[int, str], _StepArray]" = weakref.WeakValueDictionary()


class ArrayAttribute:
    """One array of a buffer, or for Dict observations a dict of them. Assigning it fills them."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, buffer: "Lockstep | None", owner: type | None = None) -> Any:
        if buffer is None:
            return self
        if self._name not in _FIELDS:
            view = _StepArray(buffer, self._name, None, (), np.dtype(np.float32))
            return _held.setdefault((id(buffer), self._name), view)
        part = buffer._table().settings.spaces["action" if self._name == "actions" else "obs"]
        found = zip(part.skeleton or [None], part.leaves, strict=True)
        arrays = {key: _StepArray(buffer, self._name, key, x.shape, x.dtype) for key, x in found}
        return arrays[None] if part.skeleton is None else _StepArrays(arrays)

    def __set__(self, buffer: "Lockstep", value: Any) -> None:
        arrays = self.__get__(buffer)
        if not isinstance(arrays, dict):
            arrays.replace(value)
        elif not isinstance(value, dict) or value.keys() != arrays.keys():
            raise ValueError(f"{self._name}: expected a dict with the keys {[*arrays]}")
        else:
            arrays.update(value)


class _StepArrays(dict[Any, Any]):
    """A new one is made for each use, so an entry that was only replaced would be lost."""

    def __setitem__(self, key: Any, value: Any) -> None:
        self[key].replace(value)

    def update(self, *args: Any, **entries: Any) -> None:
        for key, value in dict(*args, **entries).items():
            self[key] = value

    def __reduce__(self) -> Any:
        return dict, ({**self},)


class _StepArray(RowArray):
    """It has a row for each row of the buffer, and in that a value for each environment.

    Rows that hold no steps keep what is assigned to them, until `pos` or `full` takes them in.
    """

    _own: Array | None = None  # its values, once the buffer has been given another array

    def __init__(
        self, buffer: "Lockstep", name: str, key: Any, shape: Shape, dtype: np.dtype[Any]
    ) -> None:
        self._buffer, self._name, self._key = buffer, name, key
        self._length, self._column = (
            buffer.buffer_size,
            ArrayColumn((buffer.n_envs, *shape), dtype.str),
        )

    def __repr__(self) -> str:
        return f"<a buffer's {self._name}: shape {self.shape}, {self.dtype}>"

    def __reduce__(self) -> Any:
        """A copy or a pickle is a plain array."""
        return np.asarray, (self._read(np.arange(self._length)),)

    def __setitem__(self, key: Any, value: Any) -> None:
        buffer = self._buffer
        # Under this option, a new learn() makes the last steps terminal, since SB3's own buffer is
        # about to lose their next observations. This one keeps them, and can bootstrap.
        last_row = type(key) is int and key == (buffer.pos - 1) % buffer.buffer_size
        if (
            self._name == "dones"
            and buffer.optimize_memory_usage
            and last_row
            and value is True
            and self._own is None
        ):
            for stream in range(buffer.n_envs):
                buffer._steps.end_episode(stream)
        else:
            super().__setitem__(key, value)

    def replace(self, value: Any) -> None:
        if value is self:  # as after `buffer.rewards *= 2`
            return
        if (shape := tuple(np.shape(value))) != self.shape:
            raise ValueError(f"{self._name}: expected shape {self.shape}, got {shape}")
        # Whoever has kept the old array, as in `old = buffer.rewards`, must keep its values.
        before = None if self._name in _FIELDS else np.array(self)
        self[:] = value
        self._own = before
        _held.pop((id(self._buffer), self._name), None)

    def _empty(self, count: int) -> Array:
        return np.empty((count, *self._column.shape), self._column.dtype)

    def _step_ids(self, rows: Array) -> Array:
        return self._buffer._ids(rows[:, None], np.arange(self._buffer.n_envs)).ravel()

    def _stored(self, rows: Array, name: str) -> Array:
        """An array's values in rows that hold steps."""
        fields = [_FIELDS[name]] if name in _FIELDS else []
        batch = self._buffer._steps.get(ids := self._step_ids(rows), fields=fields)
        if name == "dones":
            values = (batch.terminated | batch.truncated) & ~np.isin(ids, self._buffer._not_done)
        else:
            values = getattr(batch, {**_FIELDS, "rewards": "reward", "timeouts": "truncated"}[name])
        values = values if self._key is None else values[self._key]
        return np.reshape(values, (len(rows), *self._column.shape))

    def _read(self, rows: Array, into: Array | None = None) -> Array:
        block, rows = self._empty(len(rows)) if into is None else into, rows % self._length
        if self._own is not None:
            return self._own.take(rows, 0, block)
        held = rows < self._buffer.size()
        waiting = (self._buffer._waiting or {}).get((self._name, self._key))
        block[~held] = 0 if waiting is None else waiting[rows[~held]]
        places, most = np.flatnonzero(held), _BYTES_AT_ONCE // max(block[:1].nbytes, 1) + 1
        for start in range(0, len(places), most):
            some = places[start : start + most]
            block[some] = self._stored(rows[some], self._name)
        return block

    def _store(self, rows: Array, block: Array) -> None:
        rows, buffer = rows % self._length, self._buffer
        block, held = np.broadcast_to(block, (len(rows), *block.shape[1:])), rows < buffer.size()
        if self._own is not None:
            self._own[rows] = block
            return
        if self._name in ("dones", "timeouts") and not np.isin(block, (0, 1)).all():
            raise ValueError(f"{self._name}: expected only 0 and 1")
        if held.any():
            self._change_steps(rows[held], block[held])
            rows, block = rows[~held], block[~held]
        waiting, name = buffer._waiting or {}, (self._name, self._key)
        # Zeros are what such rows show anyway, and `buffer.rewards *= 2` should take no memory.
        if len(rows) and (name in waiting or block.any()):
            if name not in waiting:
                waiting[name] = zeros(
                    self.shape, self.dtype, share=next(iter(waiting.values()), None)
                )
            waiting[name][rows], buffer._waiting = block, waiting

    def _change_steps(self, rows: Array, values: Array) -> None:
        buffer, name, ids = self._buffer, self._name, self._step_ids(rows)
        if name == "rewards":
            buffer._steps.update_rewards(ids, values.ravel())
        elif name in _FIELDS:
            if values.tobytes() != self._read(rows).tobytes():
                raise TypeError(
                    f"the {name} of stored steps cannot be changed: call reset(), and add them "
                    "anew. To fill an empty buffer, assign the arrays before `pos` or `full`"
                )
        else:
            new = values.ravel() != 0
            done = new if name == "dones" else self._stored(rows, "dones").ravel() != 0
            timeout = new if name == "timeouts" else self._stored(rows, "timeouts").ravel()
            streams = np.tile(np.arange(buffer.n_envs, dtype=np.int64), len(rows))
            buffer._table().calls.set_ends(ids, streams, done & ~timeout, timeout)
            others = np.setdiff1d(buffer._not_done, ids)
            buffer._not_done = np.union1d(others, ids[timeout & ~done])
