"""A Form as the bridge's C code takes it: a pattern to match items, and a plan to build them."""

import itertools
import operator
from typing import Any

from .._native import records
from .._native.records import Pattern, Plan, Program
from .columns import ArrayColumn, Column, NumpyScalarColumn, PythonScalarColumn, TensorColumn
from .cuts import size_of
from .forms import Form, Group, maker

_NUMBERS = {"int64": records.INT, "float64": records.FLOAT, "bool": records.BOOL}


def pattern(form: Form) -> Pattern | None:
    """What the items of a form look like, if they are made of plain tuples and values."""
    made: list[Pattern] = []
    for part in form.parts:
        if isinstance(part, Column):
            made.append(_value_pattern(part))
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
    return Plan(fields, dtypes, _program(form, False), _program(form, True))


def _program(form: Form, owned: bool) -> Program:
    """Unless the item is `owned` by its reader, its dicts are read-only."""
    steps: list[Any] = []
    values, objects = itertools.count(), itertools.count()
    for part in form.parts:
        if isinstance(part, Column):
            steps.append(_value_step(part, next(values)))
        elif isinstance(part, Group):
            operation = records.TUPLE_WITH_ATTRIBUTES if part.takes_attributes else records.TUPLE
            steps.append((operation, part.count, maker(part, owned)))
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


def _value_pattern(column: Column) -> Pattern:
    def if_in_order(tensor: Any) -> Any:
        cell = column.bytes_of(tensor)
        return cell if cell is not None and tensor.is_contiguous() else None

    if isinstance(column, ArrayColumn):
        return records.ARRAY, column.dtype, _field(column)
    if isinstance(column, PythonScalarColumn):
        return _NUMBERS[column.dtype.name], None, None
    return records.VALUE, if_in_order if isinstance(column, TensorColumn) else column.bytes_of, None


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
