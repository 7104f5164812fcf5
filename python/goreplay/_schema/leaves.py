"""The kinds of leaf in a step: an array of fixed shape, a ragged array, and text."""

import itertools
import math
import re
import struct
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._base.types import Array, Shape
from ..ragged import RaggedArray
from .arrays import INT64, ListedTextError, UnevenError, conform, to_array
from .dtype_names import stored_dtype, stored_name
from .messages import (
    described,
    either_error,
    is_reset_pair,
    lists_advice,
    refused,
    reset_pair_error,
)

_BYTE = np.dtype(np.uint8)
_LENGTH = struct.Struct("<I")


class Leaf:
    """An array with the same shape in every step.

    In each method, `inferred` says that the first step chose the leaf, and no space declared it.
    """

    def __init__(self, shape: Shape, dtype: np.dtype[Any], came_as_tuple: bool = False) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype.name)  # in native byte order
        self._came_as_tuple = came_as_tuple
        # A fast path for Python numbers: for these types, `struct` gives the same bytes as `cast`,
        # in less time.
        self._packable: tuple[type, ...] = ()
        if shape == () and self.dtype.char in "fdbBhHiIlLqQ":
            self._packable = (float, np.float64) if dtype.kind == "f" else (int,)
            # Only in its standard mode does `struct` refuse a float that is too large, and only in
            # its native mode is a C long as wide as NumPy's.
            self._pack = struct.Struct(("=" if dtype.kind == "f" else "@") + self.dtype.char).pack
        self._scalar = self.dtype.type if shape == () else None

    def description(self) -> tuple[Any, ...]:
        return self.shape, stored_name(self.dtype.name)

    def converted(self, name: str, value: Any, inferred: bool = False) -> Any:
        """One step's value as Go takes it: an array, a NumPy scalar or bytes."""
        kind = type(value)
        if kind is np.ndarray:
            if value.dtype == self.dtype and value.shape == self.shape and value.flags.c_contiguous:
                return value
        elif kind is self._scalar:
            return value
        elif kind in self._packable:
            try:
                return self._pack(value)
            except (struct.error, OverflowError):
                # `conform` raises an error that says what is wrong
                pass
        return conform(name, value, self.shape, self.dtype, inferred)

    def column(self, name: str, value: Any, leading: Shape, inferred: bool = False) -> Array:
        """The values of many steps, as an array whose `leading` axes count the steps."""
        if leading and type(value) is not np.ndarray:
            # A vector environment gives the columns of such tuples as a tuple of arrays.
            square = self._came_as_tuple and leading == self.shape[:1] != (1,)
            if square and isinstance(value, tuple) and all(hasattr(x, "shape") for x in value):
                raise either_error(name, value)
            try:
                value = to_array(name, value)
            except ListedTextError as error:
                raise error.advised(name) if inferred else error from None
            except UnevenError:
                if len(value) != leading[0]:
                    raise
                # The steps may differ only by axes of length 1. If not, this names the odd one.
                steps = (
                    self.column(f"{name}: entry [{at}]", x, leading[1:], inferred)
                    for at, x in enumerate(value)
                )
                return np.stack([*steps])
        # Ragged would not mend a wrong number of steps, so it must not be advised for that.
        miscounted = isinstance(value, np.ndarray) and value.shape[: len(leading)] != leading
        return conform(name, value, leading + self.shape, self.dtype, inferred and not miscounted)

    def packed(self, column: Array) -> Any:
        """A column as Go takes it."""
        return column

    def blank(self, leading: Shape) -> Array:
        """The column, or with no `leading` axes the value, of an agent that is not there."""
        return np.zeros(leading + self.shape, self.dtype)


class VaryingLeaf(Leaf, ABC):
    """A leaf with any number of entries, each of this shape. Its columns are object arrays."""

    @abstractmethod
    def declaration(self) -> str:
        """How a caller writes it in a space."""

    @abstractmethod
    def _checked(self, name: str, value: Any) -> Any:
        """One step's value, as a column holds it."""

    @abstractmethod
    def _bytes(self, value: Any) -> Any:
        """The bytes of a checked value."""

    @abstractmethod
    def _empty(self) -> Any:
        """The value with no entries."""

    @abstractmethod
    def unpacked(self, sizes: Array, data: Array) -> Any:
        """What a Batch has for values of these sizes in bytes, which lie end to end in `data`."""

    def converted(self, name: str, value: Any, inferred: bool = False) -> Any:
        return self._bytes(self._checked(name, value))

    def column(self, name: str, value: Any, leading: Shape, inferred: bool = False) -> Array:
        return objects(self._steps(name, value, leading), leading)

    def _steps(self, name: str, value: Any, leading: Shape) -> list[Any]:
        if not leading:
            return [self._checked(name, value)]
        if not isinstance(value, Sequence | np.ndarray | RaggedArray):
            value = to_array(name, value)
        single = isinstance(value, str | bytes) or getattr(value, "ndim", 1) == 0
        if single or len(value) != leading[0]:
            raise ValueError(
                f"{name}: expected one value for each of {leading[0]} steps, got {described(value)}"
                # A first call's lists of texts may have been taken for the columns of a tuple.
                + (lists_advice(name) if re.search(r"\S\[\d+]$", name) else "")
            )
        rows = (self._steps(f"{name}: entry [{at}]", x, leading[1:]) for at, x in enumerate(value))
        return [*itertools.chain.from_iterable(rows)]

    def packed(self, column: Array) -> Any:
        """In the form of Go's store.Values."""
        values = [self._bytes(value) for value in column.flat]
        return b"".join([np.array([*map(len, values[:-1])], INT64).data, *values])

    def blank(self, leading: Shape) -> Any:
        return objects([self._empty()] * math.prod(leading), leading) if leading else self._empty()


class RaggedLeaf(VaryingLeaf):
    """An array whose first axis varies."""

    def description(self) -> tuple[Any, ...]:
        return *super().description(), "ragged"

    def declaration(self) -> str:
        return f"Ragged({tuple(self.shape)}, np.{self.dtype.type.__name__})"

    def _checked(self, name: str, value: Any) -> Array:
        if value is None:
            raise TypeError(f"{name}: expected an array, got {refused(name, value, '[]')}")
        array = to_array(name, value)
        if not array.size and array.shape[:1] == (0,):
            return self._empty()
        if array.ndim != len(self.shape) + 1 or array.shape[1:] != self.shape:
            if not array.ndim or array.squeeze().ndim > 1 or math.prod(self.shape) != 1:
                wanted = ", ".join(["n", *map(str, self.shape)])
                raise ValueError(f"{name}: expected shape ({wanted}) for any n, got {array.shape}")
            array = array.ravel()  # single numbers, with or without an axis of length 1
        return conform(name, array, (len(array), *self.shape), self.dtype)

    def _bytes(self, value: Array) -> Any:
        return value.ravel().view(_BYTE)

    def _empty(self) -> Array:
        return np.zeros((0, *self.shape), self.dtype)

    def unpacked(self, sizes: Array, data: Array) -> RaggedArray:
        entry_bytes = math.prod(self.shape) * self.dtype.itemsize
        return RaggedArray(data.view(self.dtype).reshape(-1, *self.shape), sizes // entry_bytes)


class TextLeaf(VaryingLeaf):
    """A str, which is stored as UTF-8, or bytes."""

    def __init__(self, kind: type[str] | type[bytes]) -> None:
        super().__init__((), _BYTE)
        self.kind = kind

    def description(self) -> tuple[Any, ...]:
        return *super().description(), self.kind.__name__

    def declaration(self) -> str:
        return self.kind.__name__

    def _checked(self, name: str, value: Any) -> Any:
        text = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
        if is_reset_pair(value):
            raise reset_pair_error(name)
        if not isinstance(text, str if self.kind is str else bytes | bytearray):
            got = refused(name, value, repr(self.kind()))
            mend = lists_advice(name) if isinstance(value, list | tuple | np.ndarray) else ""
            raise TypeError(f"{name}: expected {self.kind.__name__}, got {got}{mend}")
        return text

    def _bytes(self, value: Any) -> Any:
        # A str may hold lone surrogates, as file names do, and they must come back too.
        return str.encode(value, "utf-8", "surrogatepass") if self.kind is str else value

    def _empty(self) -> Any:
        return self.kind()

    def unpacked(self, sizes: Array, data: Array) -> Array:
        whole, ends = data.tobytes(), [0, *np.cumsum(sizes).tolist()]
        texts = [self.decoded(whole[start:end]) for start, end in itertools.pairwise(ends)]
        return objects(texts, sizes.shape)

    def decoded(self, text: bytes) -> str | bytes:
        return text.decode("utf-8", "surrogatepass") if self.kind is str else text


class RaggedTextLeaf(RaggedLeaf):
    """A list of texts, such as a chat. Each is stored after its length in bytes."""

    def __init__(self, entry: TextLeaf) -> None:
        super().__init__((), _BYTE)
        self.entry = entry

    def description(self) -> tuple[Any, ...]:
        return (), self.dtype.name, f"ragged {self.entry.kind.__name__}"

    def declaration(self) -> str:
        return f"Ragged((), {self.entry.declaration()})"

    def _checked(self, name: str, value: Any) -> Any:
        if not isinstance(value, list | tuple | deque) and not getattr(value, "ndim", 0):
            raise TypeError(f"{name}: expected a list of texts, got {refused(name, value, '[]')}")
        return [self.entry._checked(f"{name}: entry [{at}]", x) for at, x in enumerate(value)]

    def _bytes(self, value: Any) -> Any:
        texts = map(self.entry._bytes, value)
        return b"".join(_LENGTH.pack(len(text)) + text for text in texts)

    def _empty(self) -> Any:
        return []

    def unpacked(self, sizes: Array, data: Array) -> RaggedArray:
        whole, at, texts, counts = data.tobytes(), 0, [], [0]
        for end in np.cumsum(sizes).tolist():
            while at < end:
                start = at + _LENGTH.size
                at = start + _LENGTH.unpack_from(whole, at)[0]
                texts.append(self.entry.decoded(whole[start:at]))
            counts.append(len(texts))
        lengths = np.diff(np.array(counts, INT64)).reshape(sizes.shape)
        return RaggedArray(objects(texts, (len(texts),)), lengths)


def ragged(entry: Leaf) -> RaggedLeaf | None:
    """The leaf for any number of such entries, if there is one."""
    if isinstance(entry, TextLeaf):
        return RaggedTextLeaf(entry)
    fits = type(entry) is Leaf and 0 not in entry.shape
    return RaggedLeaf(entry.shape, entry.dtype) if fits else None


def leaf_of_description(description: Sequence[Any]) -> Leaf:
    shape, dtype, *kind = description
    if not kind:
        return Leaf(shape, stored_dtype(dtype))
    if kind == ["ragged"]:
        return RaggedLeaf(shape, stored_dtype(dtype))
    text = TextLeaf(str if kind[0].endswith("str") else bytes)
    return RaggedTextLeaf(text) if kind[0].startswith("ragged") else text


def objects(values: Iterable[Any], shape: Shape) -> Array:
    """An object array. `np.array` would look inside values that are arrays themselves."""
    return np.fromiter(values, object, math.prod(shape)).reshape(shape)
