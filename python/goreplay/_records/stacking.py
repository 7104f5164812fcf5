"""Joins items into a batch: one item, with the values of all in each of its places."""

import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._base.types import Array
from . import classes, forms
from .comparing import is_tensor, kind_of, members, rebuilt

# Makes a batch, or a part of one, from what has been read.
Maker: TypeAlias = Callable[[Any], Any]

_NUMERIC = (np.ndarray, np.number, np.bool_, int, float, complex)


class Joiner:
    """Walks through items that are alike, and returns a Maker of their batch.

    This class joins the values that it meets. `batches.py` walks through stand-ins instead.
    """

    def __init__(self, copied: Collection[type]) -> None:
        self._copied = copied

    def members(self, value: Any) -> dict[str, Any] | None:
        """A dataclass that this container keeps by reference has none."""
        is_kept = type(value) not in self._copied and classes.is_dataclass(type(value))
        return None if is_kept else members(value)

    def whole(self, items: Sequence[Any], join: Any, optional: Sequence[Any]) -> Maker:
        is_zipped = join is not None or bool(optional)
        kinds = dict(zip(map(type, items), items, strict=True))
        if is_zipped and all(issubclass(kind, list | tuple) for kind in kinds):
            # `zip(*items)` takes apart lists too, even those that are kept by reference.
            kept = {kind for kind, item in kinds.items() if members(item) is None}
            items = [tuple(item) if type(item) in kept else item for item in items]
        if any(map(self.is_none, items)) and any(map(self.members, items)):
            raise ValueError("cannot stack item, which is None in some, as an unfilled slot is")
        if (parts := self.members(items[0])) is None:
            if optional or not (join is None or callable(join)):
                raise ValueError(
                    f"{_described(items[0])} has no members to name. If it is a dataclass, name it "
                    "in `by_value`"
                )
            return self._member(items, join, "item")
        joins = dict.fromkeys(parts, join) if callable(join) else _joins_by_member(items[0], join)
        names = {_member_named(items[0], name, "optional") for name in optional}
        return self._group(items, joins, "item", names)

    def _group(
        self, items: Sequence[Any], joins: dict[str, Any], path: str, optional: Any
    ) -> Maker:
        like, found = items[0], by_member(items, path)
        makers = [
            (self._optional if name in optional else self._member)(
                values, joins.get(name), path + name
            )
            for name, values in found.items()
        ]
        masked = [at for at, name in enumerate(found) if name in optional]

        def make_group(read: Any) -> Any:
            made = [make(read) for make in makers]
            for at in masked:
                made[at] = _with_fitting_mask(made[at], made)
            return rebuilt(like, made)

        return make_group

    def _member(self, values: Sequence[Any], join: Any, path: str) -> Maker:
        if not callable(join) and self.members(values[0]) is not None:
            return self._group(values, _joins_by_member(values[0], join), path, ())
        if not (join is None or callable(join)):
            raise ValueError(f"join: {path} has no members, so it takes one function")
        return self.leaf(values, join, path)

    def _optional(self, values: Sequence[Any], join: Any, path: str) -> Maker:
        present = [value for value in values if not self.is_none(value)]
        make = self._member(present, join, path) if present else lambda _: None
        make_mask = self.mask(values)
        return lambda read: (make(read), make_mask(read))

    def is_none(self, value: Any) -> bool:
        return value is None

    def mask(self, values: Sequence[Any]) -> Callable[[Any], Array]:
        return lambda _: np.array([value is not None for value in values])

    def leaf(self, values: Sequence[Any], join: Any, path: str) -> Maker:
        if join is None and not any(_is_numeric(x) or self.members(x) for x in values):
            return lambda _: forms.object_array(list(values))
        return lambda _: join_values(values, join, path)


def by_member(items: Sequence[Any], path: str) -> dict[str, Sequence[Any]]:
    """The values that these items have for each member. All must have the same members."""
    first = members(items[0]) or {}
    if len({*map(type, items)}) == 1:  # these need not be asked for their names one by one
        if isinstance(items[0], tuple) and len({*map(len, items)}) == 1:
            return dict(zip(first, zip(*items, strict=True), strict=False))
        if isinstance(items[0], dict) and len({*map(tuple, items)}) == 1:
            return dict(zip(first, zip(*map(dict.values, items), strict=True), strict=True))
    parts = [each for each in map(members, items) if each is not None]
    if len(parts) < len(items) or any(each.keys() != first.keys() for each in parts):
        raise cannot_stack(items, path)
    return {name: [each[name] for each in parts] for name in first}


def _is_numeric(value: Any) -> bool:
    return isinstance(value, _NUMERIC) or is_tensor(value)


def _first_array(values: Any) -> Any:
    for value in values:
        found = _first_array(parts.values()) if (parts := members(value)) else value
        if is_tensor(found) or isinstance(found, np.ndarray):
            return found
    return None


def _with_fitting_mask(pair: tuple[Any, Array], neighbours: list[Any]) -> tuple[Any, Any]:
    """Tensors get a tensor. Where all the values are None, the other members decide."""
    values, mask = pair
    like = _first_array([values, *filter(is_tensor, neighbours)])
    if not is_tensor(like):
        return pair
    tensor = sys.modules["torch"].from_numpy(mask)
    return values, tensor if like.is_cpu else tensor.to(like.device)


def join_values(values: Sequence[Any], join: Any, path: str) -> Any:
    if join is not None:
        try:
            return join(tuple(values))
        except (TypeError, ValueError) as error:
            if any(value is None for value in values):
                raise cannot_stack(values, path) from error
            raise
    if all(isinstance(value, _NUMERIC) for value in values):
        if len({np.shape(value) for value in values}) == 1:
            return np.stack(values)
    elif all(map(is_tensor, values)):
        if len({(value.shape, value.device) for value in values}) == 1:
            return sys.modules["torch"].stack(list(values))
    elif all(value is None for value in values):
        return forms.object_array(list(values))
    raise cannot_stack(values, path)


def _joins_by_member(item: Any, join: Any) -> dict[str, Any]:
    """The join of each member that has one, by its name in `members`."""
    if join is None:
        return {}
    if isinstance(join, dict):
        return {_member_named(item, name, "join"): each for name, each in join.items()}
    if not isinstance(join, tuple | list):
        raise TypeError(f"join must be a function, or a tuple or dict of them, not {join!r:.80}")
    if len(join) != len(names := members(item) or {}):
        raise ValueError(f"join has {len(join)} functions for {_described(item)}")
    return dict(zip(names, join, strict=True))


def _member_named(item: Any, name: Any, option: str) -> str:
    """A member goes by its key, its attribute or, unless it is in a dict, its position."""
    names = list(members(item) or ())
    if type(name) is int and kind_of(item) is not dict and -len(names) <= name < len(names):
        return names[name]
    for spelling in (f".{name}", f"[{name!r}]"):
        if spelling in names:
            return spelling
    raise ValueError(f"{option}: there is no {name!r:.80} in {_described(item)}")


def cannot_stack(values: Sequence[Any], path: str) -> ValueError:
    kinds = sorted(set(map(_described, values)))
    advice = "Pass a `join` that takes them, or read these items one by one"
    if "None" in kinds:
        advice = "Name it in `optional`, to get the other values and a mask"
    return ValueError(
        f"cannot stack {path}, which is {' in some and '.join(kinds[:3])} in others. {advice}"
    )


def _described(value: Any) -> str:
    if (parts := members(value)) is not None:
        return f"a {kind_of(value).__name__} of {', '.join(parts) or 'nothing'}"
    if hasattr(value, "shape"):
        where = f" on {value.device}" if is_tensor(value) else ""
        return f"a {type(value).__name__} of shape {tuple(value.shape)}{where}"
    return "None" if value is None else f"a {type(value).__name__}"
