"""Typed calls on an engine's lists of records: Go's package records."""

import array
import functools
import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._base.types import Array, Shape
from . import _bridge
from ._bridge import ARRAY as ARRAY
from ._bridge import BOOL as BOOL
from ._bridge import CONSTANT as CONSTANT
from ._bridge import DEVICE_TENSOR as DEVICE_TENSOR
from ._bridge import FLOAT as FLOAT
from ._bridge import INT as INT
from ._bridge import LENT as LENT
from ._bridge import LOOPED as LOOPED
from ._bridge import MAX_STEPS as MAX_STEPS
from ._bridge import MAX_VALUES as MAX_VALUES
from ._bridge import OBJECT as OBJECT
from ._bridge import OWNED as OWNED
from ._bridge import SAMPLED as SAMPLED
from ._bridge import SCALAR as SCALAR
from ._bridge import STACKED as STACKED
from ._bridge import TENSOR as TENSOR
from ._bridge import TUPLE as TUPLE
from ._bridge import TUPLE_WITH_ATTRIBUTES as TUPLE_WITH_ATTRIBUTES
from ._bridge import VALUE as VALUE
from ._bridge import Gathered as Gathered
from ._bridge import assign_rows as assign_rows
from ._bridge import indices_within as indices_within
from ._bridge import lend as lend
from ._bridge import zipped as zipped
from .handle import LONG_CALL_BYTES, Engine

# How to build an item, as steps of a stack machine. Each step pushes one value, and passes it
# through its finisher unless that is None. A finisher that is a subclass of tuple is filled without
# its own `__new__`. A step is (operation, argument, finisher):
#   CONSTANT                 the argument itself
#   OBJECT                   the item's object with this index, from those kept by reference
#   VALUE                    the field with this index
#   TUPLE                    a tuple of so many values, which it takes off the stack
# The others do as those two do and, unless the item is the caller's own, watch the result:
#   ARRAY                    a field, which is made read-only
#   TENSOR, DEVICE_TENSOR    a field, whose finisher makes a tensor on the same memory or on other
#   TUPLE_WITH_ATTRIBUTES    a tuple, whose finisher makes a list or something with attributes
Program: TypeAlias = tuple[tuple[int, Any, Callable[[Any], Any] | None], ...]

# What `RecordList.put` compares an item with. It is one of:
#   (CONSTANT, the value, None)         (TUPLE, the class, a pattern for each member)
#   (INT, FLOAT or BOOL, None, None)    (ARRAY, the dtype, the field)
#   (SCALAR, NumPy's type, None)        (TENSOR, the kind that `lend` takes, None)
#   (VALUE, a function that returns the value's buffer or else None, None)
Pattern: TypeAlias = tuple[int, Any, Any]


class Plan(NamedTuple):
    """How to read the records of one form."""

    fields: tuple[bytes, ...]  # each from `field`
    dtypes: tuple[np.dtype[Any], ...]
    program: Program
    owned_program: Program  # for an item that is the caller's own
    # For each field, the name of its array in a Gathered. Fields of several forms may have one.
    lanes: tuple[Hashable, ...] = ()
    # For each field, None or a function that cuts an array into so many tensors.
    splitters: tuple[Callable[[Array, int], Sequence[Any]] | None, ...] = ()


ANY_LENGTH = -1


class FlatItem(NamedTuple):
    """An item that has been taken apart, and is ready to be stored."""

    form: int  # 0 for None, which takes no record
    token: int  # under which its objects are kept, or 0 if it has none
    values: list[Any]  # a buffer for each field of the form
    dicts: Sequence[dict[Any, Any]]  # those that were taken apart, and that the caller can change


def field(size: int, kind: int, shape: Shape) -> bytes:
    """A field of a Plan. It is read as an ARRAY, or as a Python INT, FLOAT or BOOL."""
    return array.array("q", [size, kind, len(shape), *shape]).tobytes()


def define_form(engine: Engine, number: int, spec: dict[str, Any]) -> None:
    """`spec` is a records.Form, in Go."""
    engine.call("DefineForm", None, number, json.dumps(spec))


def new_list(engine: Engine) -> int:
    number: int = engine.call("NewList", None)
    return number


def list_beside_store(engine: Engine) -> int:
    """The number of the list that has an entry for each slot of a store. It is made if need be."""
    number: int = engine.call("ListBesideStore", None)
    return number


def dead_tokens(engine: Engine) -> list[int]:
    """The tokens of the records that have gone since the last call."""
    some = memoryview(bytearray(8 * 32)).cast("q")
    found: list[int] = []
    while True:
        count = engine.call("TakeTokens", [some])
        found += some[:count]
        if count < len(some):
            return found


class RecordList(_bridge.ItemList):
    """One list of an engine. A negative index counts from the end, and a bad one is an IndexError.

    Each method that changes it returns the number of records that the engine has ever stored.
    """

    def __init__(self, engine: Engine, number: int, *_: Any) -> None:
        self._engine, self._call, self.number = engine, engine.call, number
        self.length: Callable[[], int] = functools.partial(self._call, "ListLen", None, number)
        self.rotate = functools.partial(self._call, "ListRotate", None, number)

    def shrink(self) -> None:
        """If no list of the engine has an entry left, give back the memory that it has grown to."""
        self._engine.move("Emptied")

    def read_many(self, indices: Iterable[int]) -> list[Any]:
        """The items at some indices, as they all were at one moment."""
        return list(self.gather_items(array.array("q", indices), LENT))

    def keys(self, indices: Iterable[int]) -> list[int]:
        """For each index, a number that no other stored record has, or 0 if it has no record."""
        numbers = array.array("q", indices)
        self._call("ListKeys", [numbers], self.number)
        return numbers.tolist()

    def first_forms(self, count: int) -> list[int]:
        """For each of the first indices, the number of its form, or 0 if it has no record."""
        entries = np.zeros((count, 5), np.int64)  # records.Entry, in Go
        entries[:, 0] = np.arange(count)
        self._call("ListSurvey", [entries], self.number)
        forms: list[int] = entries[:, 2].tolist()
        return forms

    def gather(self, indices: Array, form: int, outputs: list[Array], blanks: bool = False) -> bool:
        """Fill an array for each field, unless a record has another form.

        With `blanks`, a None reads as zeros.
        """
        long = sum([output.nbytes for output in outputs]) > LONG_CALL_BYTES
        function = "ListGatherLong" if long else "ListGather"
        return bool(self._call(function, [indices, *outputs], self.number, form, blanks))

    def put_flat(self, index: int, item: FlatItem, limit: int | None) -> int:
        """As `put`, for an item of any form."""
        form, token, values, _ = item
        inserting = "ListInsert", values, self.number, form, token, index, limit
        made: int = self._call(*(self._setting(index, item) if limit is None else inserting))
        return made

    def set_rows(self, indices: Array | bytes, form: int, rows: Any, size: int = 0) -> int:
        """Store a row at each index, or a single row at all of them. The form has one field.

        Rows that are no array, such as those from `lend`, come with their `size`.
        """
        # Without the GIL, another thread could free the memory of a tensor that is lent.
        long = (size or rows.nbytes) > LONG_CALL_BYTES and not isinstance(rows, tuple)
        function = "ListSetLong" if long else "ListSet"
        made: int = self._call(function, [indices, rows], self.number, form, 0)
        return made

    def set_fields(self, indices: Array, form: int, fields: list[Array]) -> int:
        """As `set_rows`, with an array for each field of the form."""
        long = sum([field.nbytes for field in fields]) > LONG_CALL_BYTES
        function = "ListSetLong" if long else "ListSet"
        made: int = self._call(function, [indices, *fields], self.number, form, 0)
        return made

    def _setting(self, index: int, item: FlatItem) -> tuple[Any, ...]:
        place = index.to_bytes(8, "little", signed=True)
        return "ListSet", [place, *item.values], self.number, item.form, item.token

    def splice(
        self, start: int, stop: int, length: int, items: Sequence[tuple[int, FlatItem]] = ()
    ) -> int:
        """Replace a range by `length` Nones, then store items at their indices: all, or nothing."""
        forms = np.array([item.form for _, item in items], np.int64)
        splice = "ListSplice", [forms], self.number, start, stop, length
        made: int = self._engine.call_all([splice, *(self._setting(*pair) for pair in items)])[-1]
        return made

    def select(self, indices: Sequence[int], length: int) -> int:
        """Keep only the items at these indices, in this order, if the length is still `length`.

        A `length` of ANY_LENGTH skips that check.
        """
        made: int = self._call("ListSelect", [np.array(indices, np.int64)], self.number, length)
        return made
