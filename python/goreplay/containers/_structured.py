"""The rows of a `zeros` with a structured dtype. Each field is stored as a value of its own."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base.types import Array
from .._checkpoint import descriptions
from .._native.records import MAX_VALUES
from .._records.columns import ArrayColumn, Column, column_of_description
from .._schema.arrays import NUMERIC_KINDS


class StructuredColumn(ArrayColumn):
    """One element of such an array. `leaves` has a column for each of its numeric fields."""

    def __init__(self, dtype: Any) -> None:
        super().__init__((), dtype)
        self.leaves = [ArrayColumn(x.shape[1:], x.dtype) for x in leaves(np.empty(0, dtype))]
        if others := [str(x.dtype) for x in self.leaves if x.dtype.kind not in NUMERIC_KINDS]:
            raise TypeError(f"each field of a structured dtype must be numeric, not {others[0]}")
        if not 0 < len(self.leaves) <= MAX_VALUES or not self.dtype.itemsize:
            raise ValueError(f"a structured dtype needs 1 to {MAX_VALUES} fields, and some bytes")

    def description(self) -> tuple[Any, ...]:
        return "structured", _described(self.dtype)


def leaves(array: Array) -> Iterator[Array]:
    """A view of each field, however deep. An array without fields is its own only leaf."""
    if array.dtype.names is None:
        yield array
    for name in array.dtype.names or ():
        yield from leaves(array[name])


def names_fields(key: Any) -> bool:
    return isinstance(key[0] if isinstance(key, list) and key else key, str)


def row_column(description: Any) -> Column:
    """The column of a stored `zeros`, once its description has passed `check_row_column`."""
    if description[0] == "structured":
        return StructuredColumn(_dtype_of(description[1]))
    return column_of_description(description)


def check_row_column(description: Any) -> None:
    if description[0] == "structured":
        row_column(description)
    else:
        descriptions.check_column(description)


def _described(dtype: np.dtype[Any]) -> Any:
    """Plain values, with each numeric dtype spelled so that no platform misreads it."""
    if dtype.names is None or dtype.fields is None:
        return ArrayColumn((), dtype).description()[-1]
    fields = []
    for name in dtype.names:
        field, offset, *title = dtype.fields[name]
        fields.append((name, _described(field.base), field.shape, offset, *(title or [None])))
    return fields, dtype.itemsize, dtype.isalignedstruct, dtype.type is np.record


def _dtype_of(described: Any) -> np.dtype[Any]:
    if isinstance(described, str):
        return descriptions.numeric_dtype(described)
    fields, size, is_aligned, is_record = described
    layout: Any = {"names": [], "formats": [], "offsets": [], "titles": [], "itemsize": size}
    for name, base, shape, offset, title in fields:
        layout["names"].append(name)
        layout["formats"].append((_dtype_of(base), tuple(shape)))
        layout["offsets"].append(offset)
        layout["titles"].append(title)
    dtype: np.dtype[Any] = np.dtype(layout, align=is_aligned)
    return np.dtype((np.record, dtype)) if is_record else dtype
