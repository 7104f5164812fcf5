"""Takes items apart into records, and keeps by reference whatever cannot be copied."""

import itertools
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._native import records
from .._native.handle import Engine
from .._native.records import FlatItem, Pattern, Plan, Program, RecordList
from . import classes, comparing, cuts, forms, plans
from .columns import (
    ArrayColumn,
    Column,
    TensorColumn,
    column_for,
    column_of_description,
    outside_modes,
)
from .forms import UNWRAP, Form, Group, Kept, Parts, Reduced, Transposed
from .probes import Probe
from .read_only import ReadOnlyDict, ReadOnlyList
from .recipes import MEMBER, TooComplexError
from .watching import Watch

# An item that exceeds one of these is kept by reference as a whole.
MAX_FORMS, MAX_VALUES, MAX_DEPTH, MAX_BYTES = 2**14, records.MAX_VALUES, 32, 2**30

_NONE = FlatItem(0, 0, [], ())
_NONE_PROGRAM: Program = ((records.CONSTANT, None, None),)
_NO_COLUMN = Column()
_WITH_AXES = (ArrayColumn, TensorColumn)


class Flattener:
    """The forms of one engine's records, and the objects that those records stand for."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.forms: dict[int, Form] = {}
        self.objects: dict[int, list[Any]] = {}  # by token
        self.watch = Watch()
        self._plans = {0: Plan((), (), _NONE_PROGRAM, _NONE_PROGRAM)}
        self._by_parts: dict[Parts, Form] = {}
        self.patterns: dict[int, Pattern | None] = {}  # by form
        self._pools: set[tuple[int, int]] = set()
        self.by_value: tuple[type, ...] = ()
        self._classes: set[type] = set()  # the named tuples and dataclasses that have forms
        self.copied: set[type] = set()  # the program's classes that it has taken apart
        self._look_alikes: dict[Any, type] = {}  # by signature
        self._needs_probe: dict[type, bool] = {}  # by class
        # Equal columns are one object, so that comparing parts is quick.
        self._by_description: dict[Any, Column] = {}
        self._by_signature: dict[Any, Column] = {}
        self._form_numbers, self._tokens = itertools.count(1), itertools.count(1)

    def record_list(self, number: int) -> RecordList:
        return RecordList(
            self._engine, number, self._plans, self.objects, self.watch, outside_modes
        )

    def flatten(self, item: Any) -> FlatItem:
        """If the result has a token, that is now in `objects`. Drop it unless it gets stored."""
        if item is None:
            return _NONE
        parts: list[Any] = []
        values: list[Any] = []
        objects: list[Any] = []
        dicts: list[Any] = []
        try:
            self._take_apart(item, parts, values, objects, dicts, 0)
            form = self._by_parts.get(key := tuple(parts)) or self._new_form(key)
        except TooComplexError:
            form, values, objects, dicts = self.form_of((Kept,)), [], [item], []
        token = 0
        if objects:
            self.objects[token := next(self._tokens)] = objects
        return tuple.__new__(FlatItem, (form.number, token, values, dicts))

    def flatten_copyable(self, values: dict[int, Any], length: int) -> FlatItem | None:
        """A tuple of `length` with those values that can be copied, and None in its other places.

        The values that it has are removed from the dict. If there are none, it returns None.
        """
        parts: list[Any] = [None] * length
        cells = {}
        for place, value in values.items():
            column = self._column(value)
            if (cell := column.bytes_of(value)) is not None:
                parts[place], cells[place] = column, cell
        try:
            key = (*parts, Group(tuple, length))
            form = cells and (self._by_parts.get(key) or self._new_form(key))
        except TooComplexError:
            return None
        for place in cells:
            del values[place]
        return FlatItem(form.number, 0, [cells[at] for at in sorted(cells)], ()) if form else None

    def _take_apart(
        self, value: Any, parts: Any, values: Any, objects: Any, dicts: Any, depth: int
    ) -> None:
        kind = type(value)
        if kind is tuple:
            group, members = Group(tuple, len(value)), value
        elif isinstance(value, tuple) and classes.is_named_tuple(value):
            if stand_in := kind if kind in self._classes else self._named_tuple_for(kind):
                group, members = Group(stand_in, len(value)), value
            else:
                group, members = Group(Kept, 1 + len(value)), (kind, *value)
            if kind.__dictoffset__:
                dicts.append(vars(value))
        elif kind in (dict, ReadOnlyDict) and set(map(type, value)) <= {str, int}:
            group, members = Group(dict, len(value), tuple(value)), value.values()
            if kind is dict:
                dicts.append(value)
        else:
            stored, order = value, None
            if (column := self._by_signature.get(kind)) is None:  # it is no number
                column = self._column(value)
                if type(column) in _WITH_AXES and (order := forms.memory_order(value)):
                    column = self._column(stored := forms.transposed(value, order))
            if (cell := column.bytes_of(stored)) is not None:
                parts.append(column)
                values.append(cell)
                if order:
                    parts.append(Group(Transposed, 1, tuple(map(order.index, sorted(order)))))
            elif value is None:
                parts.append(None)
            elif opened := self._open(value, dicts):
                groups, members = opened
                self._take_members(groups[0], members, parts, values, objects, dicts, depth)
                parts += groups[1:]
            else:
                parts.append(Kept)
                objects.append(value)
            return
        self._take_members(group, members, parts, values, objects, dicts, depth)

    def _take_members(
        self,
        group: Group,
        members: Any,
        parts: Any,
        values: Any,
        objects: Any,
        dicts: Any,
        depth: int,
    ) -> None:
        if depth == MAX_DEPTH or len(parts) + group.count > records.MAX_STEPS:
            raise TooComplexError
        for member in members:
            self._take_apart(member, parts, values, objects, dicts, depth + 1)
        parts.append(group)

    def _has_room_for(self, kind: type) -> bool:
        if len(self._classes) < classes.MAX_CLASSES:
            self._classes.add(kind)
        return kind in self._classes

    def _named_tuple_for(self, kind: type) -> type | None:
        """The class itself or, once there have been many, the first with its name and fields."""
        signature = classes.signature_of(kind)
        if self._has_room_for(kind):
            self._look_alikes.setdefault(signature, kind)
            return kind
        if signature and len(self._look_alikes) < 2 * classes.MAX_CLASSES:
            self._look_alikes.setdefault(signature, kind)
        return self._look_alikes.get(signature) if signature else None

    def _open(self, value: Any, watched: list[Any]) -> tuple[Sequence[Group], Any] | None:
        """The groups and members of a list or an object of the program's, if it is to be copied."""
        kind = type(value)
        if kind is ReadOnlyList or (kind is list and issubclass(list, self.by_value)):
            if kind is list:
                watched.append(value)
            return [Group(list, len(value))], value
        is_named = classes.is_named(kind, self.by_value)
        if not (is_named or (classes.is_frozen(kind) and self._has_room_for(kind))):
            return None
        try:
            found = comparing.split(value)
        except (TypeError, pickle.PicklingError) as error:
            raise TypeError(f"by_value: pickle cannot copy a {kind.__name__}: {error}") from error
        if found.recipe == MEMBER:
            return None
        if found.recipe[0] == "dataclass":
            group = Group(kind, len(found.members), found.recipe[2:])
        else:
            group = Group(Reduced, len(found.members), found.recipe)
        if kind not in self._needs_probe:
            classes.copied.add(kind)
            self._needs_probe[kind] = group.needs_probe
        if self._needs_probe[kind]:
            watched.append(Probe(value, found))
            return [group, UNWRAP], found.members
        watched.append(vars(value))
        return [group], found.members

    def _column(self, value: Any) -> Column:
        """The column for values like this one, which may still refuse the value itself."""
        kind, torch = type(value), sys.modules.get("torch")
        signature: Any = kind
        if kind is np.ndarray:
            signature = value.shape, value.dtype, value.dtype.type
        elif torch and kind is torch.Tensor:
            if value.requires_grad or value.is_nested or value.layout is not torch.strided:
                return _NO_COLUMN
            signature = value.shape, value.dtype, value.device
        column = self._by_signature.get(signature)
        if column is None:
            if len(self._by_signature) >= MAX_FORMS:
                return _NO_COLUMN
            column = self._by_signature[signature] = self._canonical(column_for(value))
        return column

    def _canonical(self, column: Column) -> Column:
        return self._by_description.setdefault(column.description(), column)

    def form_of(self, parts: Sequence[Any]) -> Form:
        """The form with these parts, whatever the limits on items."""
        key = tuple(self._canonical(x) if isinstance(x, Column) else x for x in parts)
        if key not in self._by_parts:
            chosen = [cuts.cut_for(x, self._pools) for x in key if isinstance(x, Column)]
            self._define(Form(next(self._form_numbers), key, chosen))
        return self._by_parts[key]

    def _new_form(self, parts: Parts) -> Form:
        sizes = [cuts.size_of(part) for part in parts if isinstance(part, Column)]
        too_many = len(self.forms) >= MAX_FORMS or len(parts) > records.MAX_STEPS
        if too_many or len(sizes) > MAX_VALUES or sum(sizes) > MAX_BYTES:
            raise TooComplexError
        return self.form_of(parts)

    def _define(self, form: Form) -> None:
        records.define_form(self._engine, form.number, form.spec())
        self._plans[form.number] = plans.plan(form)
        self.patterns[form.number] = plans.pattern(form)
        self.forms[form.number] = form
        self.copied.update(forms.classes_in(form.parts))
        self._by_parts[form.parts] = form  # last, since another thread may use it from here on

    def sweep(self) -> None:
        """Let go of the objects of the records that are gone."""
        for token in records.dead_tokens(self._engine):
            self.objects.pop(token, None)

    def description(self) -> Any:
        return [form.description() for form in self.forms.copy().values()]

    def restore(
        self,
        description: Any,
        objects: dict[int, Any],
        column_of: Callable[[Any], Column] = column_of_description,
    ) -> None:
        """Define stored forms in a new engine, before its records are loaded."""
        for number, described, chosen in description:
            parts = forms.parts_of_description(described, lambda x: self._canonical(column_of(x)))
            self._define(Form(number, parts, chosen))
            classes.copied.update(forms.classes_in(parts))
            self._pools.update(cuts.pool_of(cut) for cut in chosen if cut["frame_size"])
        self._form_numbers = itertools.count(max(self.forms, default=0) + 1)
        self.adopt(objects)

    def adopt(self, objects: dict[int, Any]) -> None:
        """Take the objects of stored records."""
        self.objects.update(objects)
        self._tokens = itertools.count(max(objects, default=0) + 1)
