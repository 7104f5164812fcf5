"""goreplay.zeros."""

import contextlib
import copy
import math
import operator
import re
import sys
from _thread import _count as _other_threads
from typing import Any, cast

import numpy as np

from .._base import checks
from .._base.compiling import tracing, untraced
from .._base.types import Array, Self, Shape
from .._native import free_memory
from .._native.constants import MAX_LIST_LENGTH
from .._records import cuts
from .._records.columns import ArrayColumn, Column, TensorColumn
from .._records.flattening import MAX_BYTES
from .._records.items import ItemTable
from .._schema.arrays import NUMERIC_KINDS
from . import _dense, _layouts, _verifying
from ._array_checkpoints import CheckpointedArray
from ._checkout import Checkout
from ._indexing import on_host
from ._lock import LOCK
from ._packed import PackedRows
from ._row_array import LastRead, RowArray
from ._structured import StructuredColumn, names_fields, row_column

__all__ = ["zeros"]


class zeros(CheckpointedArray, RowArray):
    """An array of zeros whose rows are stored as they are written, with each frame stored once.

    It stands in for `np.zeros`, `np.empty` or `torch.zeros`. Reading and assigning take the indices
    that a real array takes, and cast and broadcast as it does. An integer or a slice gives a real
    view, whose rows take their full size while it lives. Any other attribute or operator works on a
    view of all the rows. Threads may share it, and it can be pickled.

    Its shape and memory are fixed, so `resize`, `share_memory_` and the like raise AttributeError.

    Where storing frames once would save nothing, it keeps a real array from then on:

    - A row has under 512 bytes, or under 64 with `compress`.
    - Without `compress`, the shape is (environments, time, width) with over 1,024 times, or
      `a[times, environments]` picks vectors of under 512 bytes.
    - The second axis is written step by step, as by `a[:, t] = x`.
    - An eighth of the rows are written, and they take over 2% more than a real array's would.

    No index makes it do so if the rows already take under 40% of their full size. To be pickled,
    the real array is copied.

    Args:
        shape: the number of rows, and then the shape of one.
        dtype: one of NumPy's, which may have up to 256 numeric fields, or one of torch's for
            tensors on the CPU.
        device: the CPU, or None. It is here so that a call of `torch.zeros` can keep its arguments.
        share: another such array, whose frames this one shares. The two are freed together.
        compress: keep frames compressed, without loss. With `share`, the other array decides.

    Raises:
        TypeError: the dtype or a field of it is not numeric, or `share` is something else.
        ValueError: the shape has no axis or a negative one, a row would be over 1 GiB, or the
            device is not the CPU.
    """

    # Once it is dense: the real array or tensor, and the same memory as an array of rows.
    _direct: Any = None
    _memory: Array | None = None
    _packed: PackedRows  # until then
    _table: ItemTable
    _mark: list[Any]  # one empty list for all that share, by which their pickles find each other

    def __init__(
        self,
        shape: Any,
        dtype: Any = np.float64,
        *,
        device: Any = None,
        share: "zeros | None" = None,
        compress: bool = False,
    ) -> None:
        _check_device(device, dtype)
        shape, element = _checked_shape(shape), _column((), dtype).dtype
        item_size = element.itemsize
        axes = len(shape) if element.names else _layouts.leading_axes(shape, item_size)
        self._start(shape[:axes], _column(shape[axes:], dtype), share, compress)
        if _layouts.starts_dense(shape[axes:], item_size, self._table.compress):
            with contextlib.suppress(MemoryError):  # packed rows cost nothing until written
                self._use(self._new_memory())
        if self._memory is None:
            self._open()

    def _start(self, leading: Shape, column: Column, share: "zeros | None", compress: bool) -> None:
        length, compress = math.prod(leading), checks.flag("compress", compress)
        if len(column.shape) < 2:
            _check_row(column)
        if share is None:
            table = ItemTable.new(length, compress)
            table.capacity = 0
        elif not isinstance(share, zeros):
            raise TypeError(f"share must be another goreplay.zeros, not {type(share).__name__}")
        elif compress and not share._table.compress:
            raise ValueError(
                "arrays that share frames compress alike: pass `compress` to the first"
            )
        else:
            table = share._table
        self._describe(leading, column)
        self._table, self._mark = table, [] if share is None else share._mark

    def _describe(self, leading: Shape, column: Column) -> None:
        self._length, self._leading = math.prod(leading), leading if len(leading) > 1 else ()
        self._column, self._checkout = column, Checkout(self._length, column)
        if isinstance(column, TensorColumn):
            from ._tensors import Aliases

            self._aliases = Aliases(column)

    def _open(self) -> None:
        """Start out packed, with every row blank."""
        _check_row(self._column)
        rows = self._table.new_list()
        rows.splice(0, 0, self._length)
        self._table.capacity = (self._table.capacity or 0) + self._length
        self._adopt(self._table, rows.number)
        _verifying.watch(self)

    def _adopt(self, table: ItemTable, number: int) -> None:
        parts = self._shape(), self._column, self._checkout, self._aliases
        self._packed = PackedRows(table, number, *parts)
        self._join(table)

    def _join(self, table: ItemTable) -> None:
        self._table, table.arrays[id(self)] = table, self

    def _sharers(self) -> "list[zeros]":
        return [x for x in list(self._table.arrays.values()) if x._table is self._table]

    def _packed_sharers(self) -> "list[zeros]":
        # On Python 3.13.0, a Ctrl-C in such a comprehension skips the exit of a `with` around it.
        return [x for x in self._sharers() if x._memory is None]

    def _take_content(self, other: "zeros") -> None:
        """Take the packed rows of an array of this shape and dtype, and keep this one's views."""
        with LOCK:
            other._table.arrays.pop(id(other), None)
            self._adopt(other._table, other._packed.list.number)
            self._packed.real, self._packed.is_blank = other._packed.real, other._packed.is_blank
            self._mark = other._mark
            self._checkout.refresh(self)

    def _turn_dense(self) -> None:
        """Move packed rows to a real array. Without the memory for one, they stay as they are."""
        with LOCK, contextlib.suppress(MemoryError):
            if self._memory is not None:
                return
            self._sync()
            if self._checkout.windows:  # views must stay views, so their memory becomes the array
                memory = self._lend(range(self._length))
            else:
                memory = self._new_memory()
                if not self._packed.is_blank:
                    self._checkout.unpack_all(self, memory)
            # This sends the quick ways, which look at no more than `_packed`, round the long way.
            self._packed.is_closed = True
            self._use(memory)
            self._packed.close()

    def _turn_dense_for_speed(self) -> None:
        """A program may rely on the memory that it has been saving, so then it stays packed."""
        state = self._table.state()
        unpacked = state.size * cuts.size_of(self._column)
        if not _layouts.is_thrifty(state.bytes, state.frames, unpacked) and (
            not unpacked or unpacked < free_memory.available()[0]
        ):
            self._turn_dense()

    def _new_memory(self) -> Array:
        if self._full_size() > sys.maxsize:
            raise MemoryError
        return np.zeros((self._length, *self._column.shape), self._column.dtype)

    def _use(self, memory: Array) -> None:
        whole = memory.reshape(self._shape())
        direct = self._aliases.view(whole) if self._aliases else whole
        checkout = Checkout(self._length, self._column)
        # In one step, so that neither another thread nor Ctrl-C finds it half done.
        vars(self).update(_memory=memory, _direct=direct, _checkout=checkout)
        self._join(self._table)

    def _full_size(self) -> int:
        return self._length * cuts.size_of(self._column)

    @untraced
    def _judge(self) -> None:
        """Turn the arrays that share dense, if their packed rows take more than real ones would."""
        with LOCK:
            self._packed.is_due = False
            packed = self._packed_sharers()
            if not packed or any(x._packed.is_blank for x in packed):  # it may yet share it all
                return
            state, capacity = self._table.state(), sum(x._length for x in packed)
            size = sum(x._full_size() for x in packed)
            is_wasteful = _layouts.is_wasteful(state.bytes, state.size, capacity, size)
            # The rows are in memory twice while they move.
            if is_wasteful and state.bytes < free_memory.available()[0]:
                for array in packed:
                    array._turn_dense()

    def _verify(self, on: bool) -> None:
        if self._memory is None:
            self._packed.verify(on)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = {"column": self._column.description(), "sharers": self._mark}
        with LOCK:
            if self._memory is not None:
                table, number, size = _dense.to_table(self._memory, self._table.compress)
                leading = self._leading or (self._length,)
                return {**state, "table": table, "chunks": (number, size), "leading": leading}
            for array in self._sharers():  # a pickle holds the table once, for all of them
                array._sync()
            # A release that knows no grids must fail on one, and so finds no "list".
            if self._leading:
                state |= {"grid": self._packed.list.number, "leading": self._leading}
            else:
                state |= {"list": self._packed.list.number}
            return {**state, "table": self._table}

    def __reduce_ex__(self, protocol: Any) -> Any:
        make, arguments, state, *rest = cast(Any, super().__reduce_ex__(max(protocol, 2)))
        if isinstance(state, dict) and ("list" in state or "grid" in state):
            state = {**state, "later": _LaterState(self)}
        return make, arguments, state, *rest

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = state.get("later") or state
        table, column = state["table"], row_column(state["column"])
        sharers = state.get("sharers", [])
        if "chunks" in state:
            self._describe(tuple(state["leading"]), column)
            (number, size), memory = state["chunks"], self._new_memory()
            _dense.from_table(table, number, size, memory)
            if sharers:
                self._table = sharers[0]._table
            else:
                self._table = ItemTable.new(self._length, table.compress)
                self._table.capacity = 0
            self._use(memory)
        else:
            number = state["grid" if "leading" in state else "list"]
            length = table.flattener.record_list(number).length()
            self._describe(tuple(state.get("leading", [length])), column)
            if length != self._length:
                raise ValueError("the stored rows do not add up to the array")
            for array in sharers:
                if array._memory is not None:
                    array._join(table)
            self._adopt(table, number)
            self._packed.is_blank = not table.state().size
            _verifying.watch(self)
        self._mark = sharers[0]._mark if sharers else []
        sharers.append(self)

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        return f"<goreplay.zeros: shape {tuple(self.shape)}, {self.dtype}>"

    def stats(self) -> dict[str, float]:
        """Numbers for a logger, which cover all the arrays that share this one's frames.

        Returns:
            The `size` in rows that have been written, the `frames` that are stored, the `bytes` of
            all those and of rows that are being viewed, and `bytes_per_step`, where a step is a row
            of each array. Behind several leading axes, a row is one observation. A real array has
            no frames, and is read to find its last row that is not zeros, up to which it counts.
        """
        with LOCK:
            arrays = self._sharers()
            for array in arrays:
                array._sync()
            state, packed = self._table.state(), self._packed_sharers()
            size, viewed = state.size, sum(x._checkout.bytes_out() for x in packed)
            total = self._table.stats()["bytes"] + viewed if packed or size else 0
            written = max(sum(not x._packed.is_blank for x in packed), 1)
            per_step = total * written / size if size else 0.0
            for memory in (x._memory for x in arrays if x._memory is not None):
                parts = memory if _layouts.is_series(memory.shape[1:]) else memory[None]
                if rows := sum(map(_dense.rows_in_use, parts)):
                    size, total = size + rows, total + rows * parts[0, :1].nbytes
                    per_step += parts[0, :1].nbytes
        return {"size": size, "frames": state.frames, "bytes": total, "bytes_per_step": per_step}

    # These two are all that a dense array adds to the time of a real one, so they do very little.
    def __getitem__(self, key: Any) -> Any:
        direct = self._direct
        if direct is None:
            return self._get_packed(key)
        if tracing():
            return direct[on_host(key)]
        if type(key) is int:
            if not self._aliases:  # see `_swap`
                frame = sys._getframe(1)
                vars(self)["_last_read"] = LastRead((frame.f_code, frame.f_lasti))
        elif _other_threads():  # NumPy and torch let them run in the middle of a copy
            return self._get(key)
        try:
            return direct[key]
        except (RuntimeError, TypeError):  # a packed array takes indices from any device
            if on_host(key) is key:
                raise
        return direct[on_host(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        is_running = not tracing()
        if is_running and self._last_read:
            if self._last_read.by[1] == sys._getframe(1).f_lasti:
                super().__setitem__(key, value)  # it may be half of a swap
                return
            vars(self)["_last_read"] = None
        direct = self._direct
        if direct is None:
            self._set_packed(key, value)
        elif is_running and _other_threads():
            self._set(key, value)
        elif self._aliases and getattr(value, "requires_grad", False):
            direct[key] = value.detach()
        else:
            try:
                direct[key] = value
            except (RuntimeError, TypeError):
                if on_host(key) is key:
                    raise
                direct[on_host(key)] = value

    @untraced
    def _get_packed(self, key: Any) -> Any:
        packed = self._packed
        if packed.is_due:
            self._judge()
        if type(key) is int:
            return super().__getitem__(key)
        if (block := packed.get(key)) is not None:
            return self._typed(block)
        is_small = _layouts.picks_small_steps(key, self._shape(), self._column.dtype.itemsize)
        if is_small and not self._table.compress:
            self._turn_dense_for_speed()
        return self._get(key)

    @untraced
    def _set_packed(self, key: Any, value: Any) -> None:
        packed = self._packed
        if not packed.put(key, value):
            self._set(key, value)
        if packed.is_due:
            self._judge()

    def _get(self, key: Any) -> Any:
        if self._column.dtype.names and names_fields(key):
            return self[:][key]
        if self._direct is None:
            return super()._get(key)
        with LOCK:
            return self._direct[on_host(key)]

    def _set(self, key: Any, value: Any) -> None:
        if self._column.dtype.names and names_fields(key):
            self[:][key] = value
            return
        with LOCK:  # so that it cannot turn dense between the read and the write of a row
            if self._direct is None and not self._leading:
                # To a write across its rows, one that has only been filled is as good as blank.
                is_across = type(key) is tuple and bool(key) and type(key[0]) is slice
                is_blank = self._packed.is_blank or (is_across and self._table.state().frames <= 1)
                if _layouts.has_steps_in_rows(key, self._shape(), is_blank, bool(self._aliases)):
                    self._turn_dense_for_speed()
            if self._direct is None:
                super()._set(key, value)
            else:
                has_graph = self._aliases and getattr(value, "requires_grad", False)
                self._direct[on_host(key)] = value.detach() if has_graph else value

    def _empty(self, count: int) -> Array:
        return self._table.engine.empty((count, *self._column.shape), self._column.dtype)

    def _lend(self, span: range, rows: Array | None = None) -> Array:
        with LOCK:
            if self._memory is None or not span:
                return super()._lend(span, rows)
            return self._memory[span.start : span.stop if span.stop >= 0 else None : span.step]

    def _load(self, rows: Array, into: Array | None = None) -> Array:
        block = self._empty(len(rows)) if into is None else into
        if self._memory is None and self._packed.load(rows, block):
            return block
        with LOCK:
            if self._memory is not None:
                return self._memory.take(rows, 0, block)
            self._packed.is_closed = False  # Ctrl-C may have cut a turn short
            if not self._packed.load(rows, block):
                raise IndexError(f"a row is out of bounds for a length of {self._length}")
            return block

    def _save(self, rows: Array, block: Array) -> None:
        if self._memory is None:
            self._packed.save(rows, block)
        else:
            self._memory[rows] = block


class _LaterState:
    """Is pickled after a packed array's table, which another thread may have emptied by then."""

    def __init__(self, array: zeros) -> None:
        self._array = array

    def __reduce__(self) -> tuple[Any, ...]:
        with LOCK:
            return dict, () if self._array._memory is None else (zeros.__getstate__(self._array),)


def packed_zeros(
    shape: Shape, dtype: Any, share: zeros | None = None, compress: bool = False
) -> zeros:
    """An array that starts out packed whatever its shape, with one leading axis."""
    array = zeros.__new__(zeros)
    array._start(shape[:1], _column(shape[1:], dtype), share, compress)
    array._open()
    return array


def _check_row(column: Column) -> None:
    if cuts.size_of(column) > MAX_BYTES:
        raise ValueError(f"a row can have {MAX_BYTES} bytes, not {cuts.size_of(column)}")


def _check_device(device: Any, dtype: Any) -> None:
    if device is not None and not re.fullmatch(r"cpu(:\d+)?", str(device)):
        raise ValueError(
            f"goreplay.zeros keeps its rows on the CPU, not on {device!r:.80}. Leave `device` out, "
            "and move each batch with `.to(device)`"
        )
    if type(device).__module__ == "torch" and type(dtype).__module__ != "torch":
        raise TypeError(
            "with one of torch's devices, pass one of its dtypes, such as torch.float32"
        )


def _checked_shape(shape: Any) -> Shape:
    lengths = [shape] if hasattr(shape, "__index__") and not np.ndim(shape) else shape
    try:
        checked = tuple(map(operator.index, lengths))
    except TypeError:
        raise TypeError(f"shape must be integers, not {shape!r:.80}") from None
    if not checked or min(checked) < 0 or checked[0] > MAX_LIST_LENGTH:
        raise ValueError(f"shape needs 0 to {MAX_LIST_LENGTH} rows and no negative axis: {checked}")
    return checked


def _column(shape: Shape, dtype: Any) -> Column:
    if type(dtype).__module__ == "torch":
        return TensorColumn(shape, str(dtype).removeprefix("torch."), "cpu")
    if np.dtype(dtype).names is not None:
        return StructuredColumn(dtype)
    if np.dtype(dtype).kind not in NUMERIC_KINDS:
        raise TypeError(
            f"dtype must be numeric, not {np.dtype(dtype)}. For an array of objects, use "
            "`goreplay.List([None] * n)`"
        )
    return ArrayColumn(shape, dtype)
