"""A Form as the bridge's C code takes it: a pattern to match items, and a plan to build them."""

import functools
import itertools
import operator
from typing import Any

from .._native import records
from .._native.records import Pattern, Plan, Program
from .columns import (
    ArrayColumn,
    Column,
    NumpyScalarColumn,
    PythonScalarColumn,
    TensorColumn,
    outside_modes,
)
from .cuts import size_of
from .forms import Form, Group, maker

_NUMBERS = {"int64": records.INT, "float64": records.FLOAT, "bool": records.BOOL}


def pattern(form: Form) -> Pattern | None:
    """What the items of a form look like, if they are made of plain tuples and values."""
    made: list[Pattern] = []
    for part in form.parts:
        if isinstance(part, Column):
            made.append(value_pattern(part))
        elif part is None:
            made.append((records.CONSTANT, None, None))
        elif isinstance(part, Group) and issubclass(part.kind, tuple) and not part.takes_attributes:
            start = len(made) - part.count
            made[start:] = [(records.TUPLE, part.kind, tuple(made[start:]))]
        else:
            return None
    return made[0]


def plan(form: Form) -> Plan:
    fields, dtypes = tuple(map(_field, form.columns)), tuple(x.dtype for x in form.columns)
    programs = _program(form, False), _program(form, True)
    return Plan(fields, dtypes, *programs, lanes(form), tuple(map(_splitter, form.columns)))


def lanes(form: Form) -> tuple[tuple[int, Column], ...]:
    """A None counts as a place too, so that the values after it keep their lanes."""
    leaves = (part for part in form.parts if not isinstance(part, Group))
    return tuple((place, part) for place, part in enumerate(leaves) if isinstance(part, Column))


def _splitter(column: Column) -> Any:
    if isinstance(column, TensorColumn) and column.shape:
        return functools.partial(outside_modes, column.split)
    return None


def _program(form: Form, owned: bool) -> Program:
    """Unless the item is `owned` by its reader, its dicts are read-only."""
    steps: list[Any] = []
    values, objects = itertools.count(), itertools.count()
    for part in form.parts:
        if isinstance(part, Column):
            steps.append(_value_step(part, next(values)))
        elif isinstance(part, Group):
            operation = records.TUPLE_WITH_ATTRIBUTES if part.takes_attributes else records.TUPLE
            is_named_tuple = issubclass(part.kind, tuple) and part.kind is not tuple
            steps.append(
                (operation, part.count, part.kind if is_named_tuple else maker(part, owned))
            )
        elif part is None:
            steps.append((records.CONSTANT, None, None))
        else:
            steps.append((records.OBJECT, next(objects), None))
    return tuple(steps)


def _is_number(column: Column) -> bool:
    """Whether a Python number holds its values exactly. One is made sooner than an array."""
    is_scalar = isinstance(column, PythonScalarColumn | NumpyScalarColumn)
    return is_scalar and column.dtype.name in _NUMBERS


def _field(column: Column) -> bytes:
    kind = _NUMBERS[column.dtype.name] if _is_number(column) else records.ARRAY
    return records.field(size_of(column), kind, column.shape)


def value_pattern(column: Column) -> Pattern:
    def if_in_order(tensor: Any) -> Any:
        cell = column.bytes_of(tensor)
        return cell if cell is not None and tensor.is_contiguous() else None

    if isinstance(column, ArrayColumn):
        return records.ARRAY, column.dtype, _field(column)
    if isinstance(column, PythonScalarColumn):
        return _NUMBERS[column.dtype.name], None, None
    if isinstance(column, NumpyScalarColumn):
        return records.SCALAR, column.dtype.type, None
    if not isinstance(column, TensorColumn):  # it holds nothing
        return records.CONSTANT, None, None
    if not column.on_cpu:
        return records.VALUE, if_in_order, None
    return records.TENSOR, column.kind, None


def _value_step(column: Column, index: int) -> tuple[Any, ...]:
    if isinstance(column, TensorColumn):
        operation = records.TENSOR if column.on_cpu else records.DEVICE_TENSOR
        return operation, index, column.tensor_maker()
    if isinstance(column, ArrayColumn):
        return records.ARRAY, index, None
    if isinstance(column, PythonScalarColumn):
        return records.VALUE, index, None
    return (
        records.VALUE,
        index,
        column.dtype.type if _is_number(column) else operator.itemgetter(()),
    )
