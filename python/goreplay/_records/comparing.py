"""Finds where two items differ, in type, shape, dtype, device or a single bit."""

import struct
import sys
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import classes, recipes
from .read_only import ReadOnlyDict, ReadOnlyList
from .recipes import Split


class Difference(NamedTuple):
    path: str  # such as ".state" or "[0]['done']"
    ours: Any
    theirs: Any


def members(item: Any) -> dict[str, Any] | None:
    """The parts of what a batch has one of, by how to write each in a path. Else None."""
    kind = type(item)
    if kind in (dict, ReadOnlyDict):
        return {f"[{key!r}]": value for key, value in item.items()}
    if kind in (tuple, ReadOnlyList):
        return {f"[{at}]": value for at, value in enumerate(item)}
    if classes.is_named_tuple(item):
        return {f".{name}": value for name, value in zip(item._fields, item, strict=False)}
    if classes.is_dataclass(kind) and kind in classes.copied:
        return {f".{name}": value for name, value in classes.attributes_of(item).items()}
    return None


def rebuilt(like: Any, values: Sequence[Any]) -> Any:
    """The caller's own item like this one, with new values in the order of its `members`."""
    kind = kind_of(like)
    if kind is dict:
        return dict(zip(like, values, strict=True))
    if kind is list:
        return list(values)
    if issubclass(kind, tuple):
        return tuple.__new__(kind, values)
    return classes.with_attributes(kind, classes.attributes_of(like), values)


def kind_of(item: Any) -> type:
    stands_for: dict[type, type] = {ReadOnlyDict: dict, ReadOnlyList: list}
    return stands_for.get(type(item), type(item))


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def difference(ours: Any, theirs: Any, path: str = "", strict: bool = False) -> Difference | None:
    """The first. A value of a type that is never copied is the same only if it is the same object.

    If `strict`, that goes for lists and the program's own objects too.
    """
    if ours is theirs:
        return None
    kind = kind_of(ours)
    if kind is not kind_of(theirs) and not _are_twins(kind, kind_of(theirs)):
        return Difference(path, ours, theirs)
    if strict and not issubclass(kind, tuple | dict):
        mine = other = None
    elif kind is list or (kind is np.ndarray and _are_object_vectors(ours, theirs)):
        mine, other = members(tuple(ours)), members(tuple(theirs))
    elif kind in classes.copied and (classes.caches_of(kind) or members(ours) is None):
        return _object_difference(ours, theirs, path)
    else:
        mine, other = members(ours), members(theirs)
    if mine is None or other is None or list(mine) != list(other):
        content = _content(ours)
        same = content is not None and content == _content(theirs)
        return None if same else Difference(path, ours, theirs)
    found = (difference(mine[name], other[name], path + name, strict) for name in mine)
    return next(filter(None, found), None)


def _are_twins(*kinds: type) -> bool:
    """Named tuple classes that one line made twice. A container keeps only the first 64."""
    names = {(x.__name__, getattr(x, "_fields", None)) for x in kinds}
    return len(names) == 1 and all(x.__bases__ == (tuple,) for x in kinds)


def _are_object_vectors(*arrays: Any) -> bool:
    return all(array.dtype == object and array.ndim == 1 for array in arrays)


def split(value: Any) -> Split:
    """As `recipes.split`, but a dataclass has only its attributes, whatever those hold."""
    if not classes.is_dataclass(type(value)):
        return recipes.split(value)
    attributes = classes.attributes_of(value)
    return Split(("dataclass", type(value), *attributes), [*attributes.values()], set(), False)


def _object_difference(ours: Any, theirs: Any, path: str) -> Difference | None:
    try:
        mine, other = split(ours), split(theirs)
    except recipes.TooComplexError:
        return Difference(path, ours, theirs)
    same = is_same(mine, other) or has_only_cached(mine, theirs) or has_only_cached(other, ours)
    return None if same else Difference(path, ours, theirs)


def is_same(ours: Split, theirs: Split, strictly: Collection[int] = ()) -> bool:
    """`strictly` has the ids of those of our members to compare as a `strict` difference does."""
    pairs = zip(ours.members, theirs.members, strict=True)
    return ours.recipe == theirs.recipe and all(
        mine is other or difference(mine, other, "", id(mine) in strictly) is None
        for mine, other in pairs
    )


def has_only_cached(was: Split, now: Any, strictly: Collection[int] = ()) -> bool:
    """Whether merely reading an object that was as `was` makes it as `now` is.

    LazyFrames joins its frames when it is first used as an array, and a `cached_property` leaves an
    attribute behind. So this does both to a twin.
    """
    kind = type(now)
    try:
        if was.recipe[0] == "dataclass":
            twin = classes.with_attributes(kind, was.recipe[2:], was.members)
        else:
            twin = recipes.build(was.recipe, was.members)
        caches, wanted = classes.caches_of(kind), split(now)
        for name in [name for name in getattr(now, "__dict__", ()) if name in caches]:
            getattr(twin, name)
        if is_same(split(twin), wanted, strictly):
            return True
        twin.__array__()
        return is_same(split(twin), wanted, strictly)
    except Exception:  # it is no array, or the class's own code has failed on the twin
        return False


def _content(value: Any) -> Any:
    if type(value) is float:
        return struct.pack("d", value)
    if type(value) in (int, bool, str, bytes):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, value.dtype, value.tobytes()
    if is_tensor(value) and not (value.requires_grad or value.is_sparse or value.is_meta):
        torch = sys.modules["torch"]
        # `contiguous` would leave a single number with whatever stride it has.
        flat = value.cpu().resolve_conj().resolve_neg().reshape(-1)
        flat = flat.clone(memory_format=torch.contiguous_format)
        data = flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""
        return value.shape, value.dtype, value.device, data
    return None
