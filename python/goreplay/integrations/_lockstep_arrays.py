"""The arrays of a Stable-Baselines3 buffer, such as `rewards`, as views of the stored steps."""

import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from ..containers.arrays import zeros
from . import _api as api
from ._api import LOCK, Array, Checkout, Self

if TYPE_CHECKING:
    from ._lockstep import Lockstep

# For each array whose values are a whole field of a Batch, that field.
_FIELDS = {"observations": "obs", "next_observations": "next_obs", "actions": "action"}
FLAGS = ("dones", "timeouts")
_SB3_ALGORITHMS = "stable_baselines3.common.off_policy_algorithm"
_BYTES_AT_ONCE = 1 << 24
# By a buffer's id, a name and a key: the array, for as long as somebody holds it. The buffer cannot
# keep it, since the two would then be freed only by the cycle collector.
_held: "weakref.WeakValueDictionary[tuple[int, str, Any], StepArray]"
_held = weakref.WeakValueDictionary()


def _leaves(buffer: "Lockstep", name: str) -> dict[Any, api.ArrayColumn]:
    """A row of each array that has this name, by its key in a Dict, or else by None."""
    if name not in _FIELDS:
        return {None: api.ArrayColumn((buffer.n_envs,), "float32")}
    part = buffer._table().settings.spaces["action" if name == "actions" else "obs"]
    found = zip(part.skeleton or [None], part.leaves, strict=True)
    return {key: api.ArrayColumn((buffer.n_envs, *x.shape), x.dtype.str) for key, x in found}


def array_of(buffer: "Lockstep", name: str, key: Any = None) -> "StepArray":
    with LOCK:
        if (array := _held.get((id(buffer), name, key))) is None:
            array = _held[id(buffer), name, key] = StepArray(buffer, name, key)
        return array


class ArrayAttribute:
    """One array of a buffer, or for Dict observations a dict of them."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, buffer: "Lockstep | None", owner: type | None = None) -> Any:
        if buffer is None:
            return self
        keys = buffer._obs_shape
        if not (isinstance(keys, dict) and self._name.endswith("observations")):
            return array_of(buffer, self._name)
        return _StepArrays({key: array_of(buffer, self._name, key) for key in keys})

    def __set__(self, buffer: "Lockstep", value: Any) -> None:
        leaves = _leaves(buffer, self._name)
        if None in leaves:
            value = {None: value}
        elif not isinstance(value, dict) or value.keys() != leaves.keys():
            raise ValueError(f"{self._name}: expected a dict with the keys {[*leaves]}")
        _replace(buffer, self._name, value)


def _replace(buffer: "Lockstep", name: str, values: dict[Any, Any]) -> None:
    """Do what assigning an attribute does: each value takes the place of the old array."""
    for key, value in values.items():
        wanted = (buffer.buffer_size, *_leaves(buffer, name)[key].shape)
        if (shape := tuple(np.shape(value))) != wanted:
            raise ValueError(f"{name}: expected shape {wanted}, got {shape}")
    with LOCK:
        for key, value in values.items():
            # After `buffer.rewards *= 2`, the value is the array itself.
            if (old := _held.get((id(buffer), name, key))) is not value:
                StepArray(buffer, name, key)._take_over(value, old)


class _StepArrays(dict[Any, Any]):
    """A new one is made for each use, so an entry that was only replaced would be lost."""

    def __setitem__(self, key: Any, value: Any) -> None:
        buffer, name = self[key]._buffer, self[key]._name
        super().__setitem__(key, None)  # an old array that is held gets a copy of its rows
        try:
            _replace(buffer, name, {key: value})
        finally:
            super().__setitem__(key, array_of(buffer, name, key))

    def update(self, *args: Any, **entries: Any) -> None:
        for key, value in dict(*args, **entries).items():
            self[key] = value

    def __ior__(self, entries: Any) -> Self:  # type: ignore[misc]
        self.update(entries)
        return self

    def __reduce__(self) -> Any:
        return dict, ({**self},)


class StepArray(api.RowArray):
    """It has a row for each row of the buffer, and in that a value for each environment.

    A row that holds no steps keeps what is assigned to it. Setting `pos` or `full` stores that.
    """

    _own: zeros | None = None  # its rows, once the buffer has been given another array

    def __init__(self, buffer: "Lockstep", name: str, key: Any) -> None:
        self._buffer, self._name, self._key = buffer, name, key
        self._length, self._column = buffer.buffer_size, _leaves(buffer, name)[key]
        if (name, key) not in buffer._checkouts:
            buffer._checkouts[name, key] = Checkout(self._length, self._column)
        self._checkout = buffer._checkouts[name, key]

    def __repr__(self) -> str:
        return f"<a buffer's {self._name}: shape {self.shape}, {self.dtype}>"

    def __reduce__(self) -> Any:
        """A copy or a pickle is a plain array."""
        return np.asarray, (self._read(np.arange(self._length)),)

    def __setitem__(self, key: Any, value: Any) -> None:
        buffer = self._buffer
        # Under this option, a new learn() makes the last steps terminal, since SB3's own buffer is
        # about to lose their next observations. This one keeps them, and can bootstrap.
        ends_rows = self._name == "dones" and value is True and buffer.optimize_memory_usage
        frame = api.callers_frame()[0] if ends_rows else None
        if frame and frame.f_globals.get("__name__") == _SB3_ALGORITHMS:
            streams = range(buffer.n_envs)
            buffer._changing(np.array([key]), lambda: [*map(buffer._steps.end_episode, streams)])
        else:
            super().__setitem__(key, value)

    def _rows_at_once(self) -> int:
        return _BYTES_AT_ONCE // max(self._empty(1).nbytes, 1) + 1

    def _take_over(self, value: Any, old: "StepArray | None") -> None:
        """Store a value in every row, and part from the array that had this name, and its views."""
        buffer, name, kept = self._buffer, (self._name, self._key), None
        pieces = [range(self._length)]  # the flags in one, so that a bad flag writes nothing
        if self._name not in FLAGS:
            most = self._rows_at_once()
            pieces = [pieces[0][at : at + most] for at in pieces[0][::most]]
        for piece in pieces if self.dtype.kind != "f" else ():
            given = np.asarray(value[piece.start : piece.stop])
            with np.errstate(invalid="ignore"):
                fits = given.dtype == self.dtype or np.array_equal(given.astype(self.dtype), given)
            if not fits:
                raise TypeError(f"{name[0]}: these {given.dtype} values are not all {self.dtype}")
        if old is not None:
            kept = api.packed_zeros(self.shape, self.dtype)
            for rows in map(np.array, pieces):
                if (block := self._load(rows)).view(np.uint8).any():
                    kept._save(rows, block)
        self._checkout = Checkout(self._length, self._column)
        for piece in pieces:
            self[piece.start : piece.stop] = value[piece.start : piece.stop]
        if old is not None:
            old._own = kept
            del _held[(id(buffer), *name)]
        if isinstance(value, StepArray) and value._own is not None:  # an old array comes back
            value._own, value._buffer, (value._name, value._key) = None, buffer, name
            self._checkout, _held[(id(buffer), *name)] = value._checkout, value
        elif isinstance(value, np.ndarray) and value.flags.writeable and value.size:
            takes_any_later_write = self.dtype.kind == "f" or value.dtype == self.dtype
            if takes_any_later_write:
                self._checkout.adopt(value)
        buffer._checkouts[name] = self._checkout

    def _empty(self, count: int) -> Array:
        return np.empty((count, *self._column.shape), self._column.dtype)

    def _step_ids(self, rows: Array) -> Array:
        return self._buffer._ids(rows[:, None], np.arange(self._buffer.n_envs)).ravel()

    def _stored(self, rows: Array, name: str) -> Array:
        """An array's values in rows that hold steps."""
        fields = [_FIELDS[name]] if name in _FIELDS else []
        batch = self._buffer._steps.get(ids := self._step_ids(rows), fields=fields)
        if name == "dones":
            values, not_done = batch.terminated | batch.truncated, self._buffer._only_timed_out
            if not_done:
                values[batch.truncated] = [x not in not_done for x in ids[batch.truncated].tolist()]
        else:
            values = getattr(batch, {**_FIELDS, "rewards": "reward", "timeouts": "truncated"}[name])
        values = values if self._key is None else values[self._key]
        return np.reshape(values, (len(rows), *self._column.shape))

    def _load(self, rows: Array, into: Array | None = None) -> Array:
        buffer, block = self._buffer, self._empty(len(rows))
        if self._own is not None:
            block = self._own._load(rows)
        else:
            held = rows < buffer._held_rows()
            waiting = (buffer._waiting or {}).get((self._name, self._key))
            block[~held] = 0 if waiting is None else waiting._load(rows[~held])
            places, most = np.flatnonzero(held), self._rows_at_once()
            for start in range(0, len(places), most):
                some = places[start : start + most]
                block[some] = self._stored(rows[some], self._name)
            if self._holds_next_observations() and buffer._held_rows() and buffer.pos in rows:
                last = np.array([(buffer.pos - 1) % self._length])
                block[rows == buffer.pos] = self._stored(last, "next_observations")
        if into is None:
            return block
        into[:] = block
        return into

    def _holds_next_observations(self) -> bool:
        """Under this option, both libraries keep a step's next observation in the following row."""
        return self._name == "observations" and self._buffer.optimize_memory_usage

    def _save(self, rows: Array, block: Array) -> None:
        if self._own is not None:
            self._own._save(rows, block)
            return
        if self._name in FLAGS and not np.isin(block, (0, 1)).all():
            raise ValueError(f"{self._name}: expected only 0 and 1")
        buffer, block = self._buffer, np.broadcast_to(block, (len(rows), *block.shape[1:]))
        if self._holds_next_observations():
            changed = (block != self._load(rows)).any(tuple(range(1, block.ndim)))
            following = array_of(buffer, "next_observations", self._key)
            following._write((rows[changed] - 1) % self._length, block[changed])
        if (held := rows < buffer._held_rows()).any():
            self._change_steps(rows[held], block[held])
            rows, block = rows[~held], block[~held]
        self._keep(rows, block)

    def _keep_shown(self, rows: Array) -> None:
        """These rows are about to lose their steps, and must go on showing their values."""
        for start in range(0, len(rows), most := self._rows_at_once()):
            self._keep(some := rows[start : start + most], self._load(some))

    def _keep(self, rows: Array, block: Array) -> None:
        """Give rows the values to show while they hold no steps."""
        buffer = self._buffer
        waiting, name = buffer._waiting or {}, (self._name, self._key)
        # Zeros are what such rows show anyway, and `buffer.rewards *= 2` should take no memory.
        if len(rows) and (name in waiting or block.any() or np.signbit(block).any()):
            if name not in waiting:
                first = next(iter(waiting.values()), None)
                waiting[name] = api.packed_zeros(self.shape, self.dtype, first)
            waiting[name][rows], buffer._waiting = block, waiting

    def _save_from_views(self, rows: Array, block: Array) -> None:
        are_flags = self._own is None and self._name in FLAGS
        if not are_flags or (valid := np.isin(block, (0, 1))).all():
            self._save(rows, block)
            return
        self._save(rows, np.where(valid, block, self._load(rows)))
        self._checkout.refresh(self, rows)
        raise ValueError(
            f"{self._name}: expected only 0 and 1, and {block[~valid][0]} was written into a view "
            "of them. The stored flag stays"
        )

    def _change_steps(self, rows: Array, values: Array) -> None:
        buffer, name, ids = self._buffer, self._name, self._step_ids(rows)
        if name == "rewards":
            buffer._steps.update_rewards(ids, values.ravel())
        elif name in _FIELDS:
            leaf = [*_leaves(buffer, name)].index(self._key)
            buffer._table().updating().overwrite(
                ids, _FIELDS[name], leaf, np.ascontiguousarray(values)
            )
        else:
            old = {flag: self._stored(rows, flag).ravel() != 0 for flag in FLAGS}
            done, timeout = (old | {name: values.ravel() != 0}).values()
            streams = np.tile(np.arange(buffer.n_envs, dtype=np.int64), len(rows))
            join = (old["dones"] | old["timeouts"]) & ~(done | timeout) & buffer._JOINS_EPISODES
            buffer._table().updating().set_ends(ids, streams, done & ~timeout, timeout, join)
            newest = ids[join & (ids >= buffer._next_id() - buffer.n_envs)]
            buffer._to_join = np.union1d(np.setdiff1d(buffer._to_join, ids[done | timeout]), newest)
            buffer._only_timed_out.difference_update(ids[old["timeouts"]].tolist())
            buffer._only_timed_out.update(ids[timeout & ~done].tolist())
