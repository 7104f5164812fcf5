"""Makes a batch from the lanes that Go has filled, without building its items.

The result is the one that a `stacking.Joiner` gives for those items. To find out how to make it,
the same walk goes through one stand-in for each form of item. Its Maker is kept for later batches.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.types import Array
from .._native.records import Gathered
from . import forms, plans, stacking
from .columns import Column, NumpyScalarColumn, PythonScalarColumn, TensorColumn
from .comparing import is_tensor, kind_of, members, rebuilt
from .forms import Form, Group
from .stacking import Maker

_MOST_MAKERS = 64
_PLAIN_DTYPES = [np.dtype(name) for name in ("bool", "int64", "float32", "float64")]


class _Place:
    """Stands for the values that the items of one form have in one place. None has no lane."""

    def __init__(self, form: int, lane: tuple[int, Column] | None) -> None:
        self.form, self.lane = form, lane
        self.axes: tuple[int, ...] = ()  # if they are stored transposed


class _Source(NamedTuple):
    """One lane that has values for a place."""

    lane: tuple[int, Column]
    axes: tuple[int, ...]
    forms: tuple[int, ...]


class Batches:
    def __init__(self, known: dict[int, Form], classes: Collection[type]) -> None:
        self._forms, self._classes = known, classes
        self._makers: dict[Any, Maker] = {}

    def make(self, gathered: Gathered, join: Any, optional: tuple[Any, ...]) -> Any:
        key = gathered.forms, join if join is None or callable(join) else _frozen(join), optional
        try:
            maker = self._makers[key]
        except (KeyError, TypeError):
            maker = self._new_maker(gathered.forms, join, optional)
            if len(self._makers) >= _MOST_MAKERS:
                self._makers.clear()
            with contextlib.suppress(TypeError):  # a function that cannot be hashed
                self._makers[key] = maker
        return maker(gathered)

    def _new_maker(self, numbers: tuple[int, ...], join: Any, optional: Any) -> Maker:
        found = [self._forms.get(number) for number in numbers]
        if all(form and not form.keeps_objects for form in found):
            chosen = [form for form in found if form]
            # The real items say best what is wrong.
            with contextlib.suppress(ValueError):
                joiner = _LaneJoiner(chosen, self._classes)
                return joiner.whole([*map(_stand_in, chosen)], join, optional)
        return lambda gathered: self.of_items(list(gathered), join, optional)

    def of_items(self, items: Sequence[Any], join: Any, optional: Any) -> Any:
        return stacking.Joiner(self._classes).whole(items, join, optional)(None)


def _frozen(join: Any) -> Any:
    if isinstance(join, dict):
        return dict, *((name, _frozen(each)) for name, each in join.items())
    return tuple(map(_frozen, join)) if isinstance(join, list) else join


def _stand_in(form: Form) -> Any:
    built: list[Any] = []
    lanes = iter(plans.lanes(form))
    for part in form.parts:
        if not isinstance(part, Group):
            built.append(_Place(form.number, None if part is None else next(lanes)))
        elif part.kind is forms.Transposed:
            built[-1].axes = part.keys
        else:
            # Only a list that is read-only counts as taken apart.
            start, make = len(built) - part.count, forms.maker(part, owned=part.kind is not list)
            built[start:] = [(make or tuple)(tuple(built[start:]))]
    return built[0]


class _LaneJoiner(stacking.Joiner):
    """Raises ValueError if the batch cannot be made from lanes."""

    def __init__(self, chosen: Sequence[Form], classes: Collection[type]) -> None:
        super().__init__(classes)
        self._numbers = [form.number for form in chosen]
        self._users: dict[Any, tuple[int, ...]] = {}  # the forms that have each lane
        for form in chosen:
            for lane in plans.lanes(form):
                self._users[lane] = (*self._users.get(lane, ()), form.number)

    def is_none(self, value: Any) -> bool:
        return type(value) is _Place and value.lane is None

    def mask(self, values: Sequence[Any]) -> Callable[[Gathered], Array]:
        found = zip(self._numbers, values, strict=True)
        present = tuple(number for number, value in found if not self.is_none(value))
        return lambda gathered: gathered.has(present)

    def leaf(self, values: Sequence[Any], join: Any, path: str) -> Maker:
        if any(members(value) is not None for value in values):
            return self._nested(values, join, path)
        grouped: dict[Any, tuple[int, ...]] = {}
        for place in values:
            if place.lane:
                key = place.lane, place.axes
                grouped[key] = (*grouped.get(key, ()), place.form)
        sources = [_Source(lane, axes, numbers) for (lane, axes), numbers in grouped.items()]
        if any(source.forms != self._users[source.lane] for source in sources):
            raise ValueError("a lane also has the values of another place")
        numbers = tuple(place.form for place in values)
        is_plain = not any(map(self.is_none, values))
        maker = _from_whole_lanes(sources, numbers, join) if is_plain else None
        return maker or (
            lambda read: stacking.join_values(_values(read, sources, numbers), join, path)
        )

    def _nested(self, values: Sequence[Any], join: Any, path: str) -> Maker:
        """For a function that takes whole members, such as lists of numbers."""
        kind, found = kind_of(values[0]), stacking.by_member(values, path)
        if not found or kind not in (tuple, list, dict) or {*map(kind_of, values)} != {kind}:
            raise ValueError("only the items themselves have these values")
        is_numbers = kind is not dict and all(_is_number(y) for x in found.values() for y in x)
        if is_numbers and any(join is x for x in (np.array, np.asarray, np.stack, np.vstack)):
            vectors = [self.leaf(each, np.array, path) for each in found.values()]
            return lambda read: np.array([make(read) for make in vectors]).T.copy()
        makers = [self.leaf(each, tuple, path) for each in found.values()]
        build = functools.partial(rebuilt, values[0]) if kind is dict else kind
        return lambda read: stacking.join_values(
            [*map(build, zip(*(make(read) for make in makers), strict=True))], join, path
        )


def _is_number(place: Any) -> bool:
    """Of a dtype that gives the same result in whatever order it is promoted with the others."""
    column = place.lane[1] if type(place) is _Place and place.lane else None
    is_scalar = isinstance(column, PythonScalarColumn | NumpyScalarColumn)
    return is_scalar and column is not None and column.dtype in _PLAIN_DTYPES


def _one_by_one(source: _Source, array: Array) -> Sequence[Any]:
    values = source.lane[1].values(array)
    return [forms.transposed(value, source.axes) for value in values] if source.axes else values


def _values(gathered: Gathered, sources: Sequence[_Source], numbers: tuple[int, ...]) -> Any:
    """The values of one place, in the items that have these forms."""
    if len(sources) == 1 and sources[0].forms == numbers:
        return _one_by_one(sources[0], gathered.arrays[sources[0].lane])
    values = np.full(gathered.count, None)
    for source in sources:
        some = _one_by_one(source, gathered.arrays[source.lane])
        values[gathered.has(source.forms)] = forms.object_array(list(some))
    return values[gathered.has(numbers)].tolist()


def _only_lays_out(join: Any, column: Column) -> bool:
    """Whether all that a function does to such values is to put them end to end, in one dtype."""
    if not column.dtype.isnative:  # one such value keeps its byte order, and several do not
        return False
    if not isinstance(column, TensorColumn):
        return join is None or _is_numpys(join)
    is_array_like = column.on_cpu and not column.disguised
    return join is None or _is_torchs(join) or (is_array_like and _is_numpys(join))


def _is_numpys(join: Any) -> bool:
    return any(join is x for x in (np.stack, np.array, np.asarray, np.vstack, np.concatenate))


def _is_torchs(join: Any) -> bool:
    torch = sys.modules.get("torch")
    known = (torch.stack, torch.cat, torch.concat, torch.vstack) if torch else ()
    return any(join is x for x in known)


def repeatable(join: Any) -> Any:
    """The same, with `tuple` for each function that might not give the same result twice."""
    if isinstance(join, dict):
        return {name: repeatable(each) for name, each in join.items()}
    if isinstance(join, tuple | list):
        return tuple(map(repeatable, join))
    return join if not callable(join) or _is_numpys(join) or _is_torchs(join) else tuple


def _from_whole_lanes(sources: list[_Source], numbers: tuple[int, ...], join: Any) -> Maker | None:
    """Joining two of each value shows the shape and dtype that any number of them would get."""
    (lane, axes, _), columns = sources[0], [source.lane[1] for source in sources]
    column = columns[0]
    if not all(_only_lays_out(join, each) and each.shape == column.shape for each in columns):
        return None
    is_mixed, of_tensors = len(sources) > 1, any(isinstance(x, TensorColumn) for x in columns)
    if (is_mixed and of_tensors) or (
        any(x.axes for x in sources) and (is_mixed or join is not None)
    ):
        return None
    finish = column.tensor_maker() if isinstance(column, TensorColumn) else None
    if axes:
        order = [0, *(axis + 1 for axis in axes)]
        return lambda read: forms.transposed((finish or np.asarray)(read.arrays[lane]), order)
    probes = [x for each in columns for x in each.values(np.zeros((2, *each.shape), each.dtype))]
    try:
        result = stacking.join_values(probes, join, "")
    except (RuntimeError, TypeError, ValueError):
        return None
    rows, rest = len(result) // len(probes), tuple(result.shape[1:])
    dtype, finish = (column.dtype, finish) if is_tensor(result) else (result.dtype, None)

    def merged(gathered: Gathered) -> Array:
        array = np.empty((gathered.count, *column.shape), dtype)
        for source in sources:
            array[gathered.has(source.forms)] = gathered.arrays[source.lane]
        return array if numbers == gathered.forms else array[gathered.has(numbers)]

    # Equal dtypes can have different scalar types, as `longlong` and `int64` do.
    is_cast = is_mixed or dtype != column.dtype or dtype.type is not column.dtype.type
    is_reshaped = (rows, rest) != (1, column.shape)

    def make(gathered: Gathered) -> Any:
        array = merged(gathered) if is_cast else gathered.arrays[lane]
        if is_reshaped:
            array = array.reshape(len(array) * rows, *rest)
        return finish(array) if finish else array

    return make
