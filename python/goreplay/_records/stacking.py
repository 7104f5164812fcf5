"""Joins items into one whose values are stacked along a new first axis."""

import sys
from typing import Any

import numpy as np

from .._base.types import Array
from .._native.records import RecordList
from . import forms
from .columns import Column, TensorColumn
from .comparing import is_tensor, kind_of, members
from .items import ItemTable

_NUMERIC = (np.ndarray, np.number, np.bool_, int, float, complex)


def stack(table: ItemTable, source: RecordList, indices: Array) -> Any:
    """Go fills the arrays if all the items have one form. Otherwise they are read one by one."""
    form = table.packer.forms.get(source.form_at(indices.item(0)))
    if form and not form.keeps_objects:
        count, empty = len(indices), table.engine.empty
        arrays = [empty((count, *column.shape), column.dtype) for column in form.columns]
        if source.gather(indices, form.number, arrays):
            return _build(form, arrays, count)
    return joined(source.read_many(indices.tolist()))


def _build(form: forms.Form, arrays: list[Array], count: int) -> Any:
    built: list[Any] = []
    values = iter(arrays)
    for part in form.parts:
        if isinstance(part, forms.Group) and part.kind is forms.Transposed:
            built[-1] = forms.transposed(built[-1], [0, *(int(axis) + 1 for axis in part.keys)])
        elif isinstance(part, forms.Group):
            start, make = len(built) - part.count, forms.maker(part, owned=True)
            built[start:] = [(make or tuple)(tuple(built[start:]))]
        elif isinstance(part, TensorColumn):
            built.append(part.tensor(next(values)))
        else:
            built.append(next(values) if isinstance(part, Column) else np.full(count, None))
    return built[0]


def joined(items: list[Any], path: str = "item") -> Any:
    first = items[0]
    parts = [members(item) for item in items]
    if parts[0] is not None:
        names = parts[0].keys()
        if all(x is not None and x.keys() == names for x in parts):
            values = [joined([x[name] for x in parts if x], path + name) for name in names]
            if kind_of(first) is dict:
                return dict(zip(first, values, strict=True))
            return tuple.__new__(type(first), values)
    elif all(isinstance(item, _NUMERIC) for item in items):
        if len({np.shape(item) for item in items}) == 1:
            return np.stack(items)
    elif all(map(is_tensor, items)):
        if len({(item.shape, item.device) for item in items}) == 1:
            return sys.modules["torch"].stack(items)
    elif not any(isinstance(item, _NUMERIC) or is_tensor(item) for item in items) and not any(
        parts
    ):
        return forms.object_array(items)
    kinds = sorted(set(map(_described, items)))
    raise ValueError(
        f"cannot stack {path}, which is {' in some and '.join(kinds[:3])} in others. Read these "
        "items one by one, or store values of one shape, such as zeros in place of None"
    )


def _described(value: Any) -> str:
    if (parts := members(value)) is not None:
        return f"a {kind_of(value).__name__} of {', '.join(parts) or 'nothing'}"
    if hasattr(value, "shape"):
        where = f" on {value.device}" if is_tensor(value) else ""
        return f"a {type(value).__name__} of shape {tuple(value.shape)}{where}"
    return "None" if value is None else f"a {type(value).__name__}"
