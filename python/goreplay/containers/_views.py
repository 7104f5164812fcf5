"""Arrays and tensors that were read from a `zeros`, and that pass writes on to it.

With a real array, `states[i]` is a view, so `np.copyto(states[i], obs)` changes the array. Here
it is a copy of some rows. To keep such code working, the copy remembers where it came from.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from .._base.types import Array
from ._lock import LOCK


class Origin(NamedTuple):
    """The rows that a view is of."""

    block: Array  # their copy, which the view and every view of it look at
    reload: Callable[[], object]
    store: Callable[[], None]
    catch_up: Callable[[], None] | None = None  # for a tensor that must show later writes


@contextlib.contextmanager
def writing(origins: Iterable[Origin]) -> Iterator[None]:
    """The rows may have been assigned since they were read, and a write must not undo that."""
    unique = list({id(origin): origin for origin in origins}.values())
    with LOCK if unique else contextlib.nullcontext():
        for origin in unique:
            origin.reload()
        yield
        for origin in unique:
            origin.store()


def array_view(array: Any, origin: Origin | None) -> Any:
    """The array as a view of the origin if it is one, and otherwise as a plain value."""
    if not isinstance(array, np.ndarray):
        return array
    if origin is None or not np.may_share_memory(array, origin.block):
        return np.asarray(array)
    view = array.view(ArrayView)
    view._origin, view.flags.writeable = origin, False
    return view


class ArrayView(np.ndarray[Any, Any]):
    """It is read-only, so that NumPy refuses any kind of write that is not passed on here."""

    _origin: Origin | None = None

    def __array_finalize__(self, source: Any) -> None:
        origin = getattr(source, "_origin", None)
        self._origin = origin if origin and np.may_share_memory(self, origin.block) else None

    def __getitem__(self, key: Any) -> Any:
        return array_view(self.view(np.ndarray)[key], self._origin)

    def __setitem__(self, key: Any, value: Any) -> None:
        with _unlocked(self) as (plain,):
            plain[key] = value

    def fill(self, value: Any) -> None:
        with _unlocked(self) as (plain,):
            plain.fill(value)

    def sort(self, *args: Any, **options: Any) -> None:
        with _unlocked(self) as (plain,):
            plain.sort(*args, **options)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        targets = inputs[:1] if method == "at" else options.get("out", ())
        arguments = [_plain(value) for value in inputs]
        with _unlocked(*targets) as unlocked:
            if method == "at":
                arguments[0] = unlocked[0]
            elif targets:
                options["out"] = tuple(unlocked)
            if "where" in options:
                options["where"] = _plain(options["where"])
            result = getattr(ufunc, method)(*arguments, **options)
        return targets[0] if len(targets) == 1 and method != "at" else result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in (np.copyto, np.put, np.putmask, np.place) and args:
            with _unlocked(args[0]) as (plain,):
                return function(plain, *map(_plain, args[1:]), **_all_plain(options))
        if isinstance(target := options.get("out"), ArrayView):
            with _unlocked(target) as (plain,):
                super().__array_function__(function, types, args, {**options, "out": plain})
            return target
        result = super().__array_function__(function, types, args, options)
        return _plain(result) if getattr(result, "_origin", True) is None else result

    def copy(self, *args: Any, **options: Any) -> Any:
        return _plain(self).copy(*args, **options)

    def astype(self, *args: Any, **options: Any) -> Any:
        return array_view(_plain(self).astype(*args, **options), self._origin)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """A pickle is a plain array."""
        return self.copy().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def __copy__(self) -> Any:
        return self.copy()

    def __repr__(self) -> str:
        return repr(_plain(self))


def _plain(value: Any) -> Any:
    return value.view(np.ndarray) if isinstance(value, ArrayView) else value


def _all_plain(options: dict[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in options.items()}


@contextlib.contextmanager
def _unlocked(*targets: Any) -> Iterator[list[Any]]:
    """Yield the targets of a write as plain, writable arrays, and store their rows afterwards."""
    plain, origins = [_plain(target) for target in targets], []
    for target, array in zip(targets, plain, strict=True):
        if isinstance(target, ArrayView) and target._origin:
            array.flags.writeable = True
            origins.append(target._origin)
    with writing(origins):
        yield plain
