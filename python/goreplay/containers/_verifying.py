"""Keeps the real list or array beside a container, and compares every read with it."""

import contextlib
import os
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from .._base.types import Array
from .._native.constants import NO_LIMIT
from .._native.records import OWNED
from .._records import batches
from .._records.comparing import Difference, difference, is_tensor, members, rebuilt
from ._items import Items
from ._lock import LOCK

_OUR_FAULT = "a fault in goreplay. Please report it."


class Container(Protocol):
    def _verify(self, on: bool) -> None:
        """Start from what the container now holds, or stop. Doing either twice changes nothing."""


_containers: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_blocks = 0  # how many `verified` blocks are open


def _is_on() -> bool:
    setting = os.environ.get("GOREPLAY_VERIFY", "")
    if setting not in ("", "0", "1"):
        raise ValueError(f"GOREPLAY_VERIFY must be 1 or 0, not {setting!r}")
    return _blocks > 0 or setting == "1"


def watch(container: Container) -> None:
    """Call this on every new container, before it has been handed to anyone."""
    _containers[id(container)] = container
    container._verify(_is_on())


@contextlib.contextmanager
def verified() -> Iterator[None]:
    """Check every goreplay container against the built-in that it stands in for, inside a block.

    Each `deque`, `List` and `zeros` keeps the real thing beside it, and compares every read. That
    takes the memory which they would otherwise save. One that was made earlier starts from what it
    holds when the block begins. `GOREPLAY_VERIFY=1` does the same for a whole program.

    Raises:
        AssertionError: from the first read that differs, with its index, its field and the likely
            cause.
    """

    def count(change: int) -> None:
        global _blocks
        with LOCK:
            _blocks += change
            for container in list(_containers.values()):
                container._verify(_is_on())

    try:
        count(1)
        yield
    finally:
        count(-1)


def check(ours: Any, real: Any, place: str) -> None:
    if found := difference(ours, real):
        raise _error(found, place, _cause(found.theirs, found.path))


def _error(found: Difference, place: str, cause: str) -> AssertionError:
    return AssertionError(
        f"goreplay: {place}{found.path} differs from what the built-in would return.\n"
        f"  goreplay: {_shown(found.ours)}\n  built-in: {_shown(found.theirs)}\n"
        f"  Likely cause: {cause}"
    )


def check_rows(rows: Array, block: Array, real: Array) -> None:
    if block.tobytes() != real[rows].tobytes():
        for row, values in zip(rows.tolist(), block, strict=True):
            check(values, real[row], f"[{row}]")


def _shown(value: Any) -> str:
    return f"{' '.join(repr(value).split()):.200}"


def _cause(real: Any, path: str) -> str:
    if isinstance(real, np.ndarray) or is_tensor(real):
        what, copy = ("tensor", "clone") if is_tensor(real) else ("array", "copy")
        return (
            f"the {what} was changed in place after it was stored, as by an environment that "
            "reuses one. The built-in sees such a change, and goreplay keeps a copy. If the change "
            "is meant, assign the item again. If not, it is a fault in your run: store "
            f"`{what}.{copy}()`."
        )
    if isinstance(real, dict) or path.endswith("]") or getattr(real, "__dict__", None):
        return (
            "a dict or a named tuple was changed after it was stored. The built-in sees such a "
            "change, and goreplay keeps a copy. Finish it before you store it, and store a new one "
            "each time."
        )
    return _OUR_FAULT


def _comparable(batch: Any) -> Any:
    """A batch without the kinds of value that `difference` takes for equal only if identical."""
    if isinstance(batch, np.ndarray) and batch.dtype == object:
        return batch.shape, _comparable(batch.ravel().tolist())
    if is_tensor(batch) and (batch.requires_grad or batch.is_sparse):
        return batch.detach().to_dense()
    if isinstance(batch, list):
        return [*map(_comparable, batch)]
    parts = members(batch)
    return batch if parts is None else rebuilt(batch, [*map(_comparable, parts.values())])


def _numbers(indices: Any) -> list[int]:
    numbers: list[int] = np.frombuffer(indices, np.int64).tolist()
    return numbers


class VerifiedItems(Items):
    def __init__(self, plain: Items) -> None:
        super().__init__(plain.table, plain.records)
        self._real = list(self.records.gather_items(np.arange(self.length()), OWNED))
        self.read, self.read_many = self._read, self._read_many

    def _read(self, index: int, *site: int) -> Any:
        with LOCK:
            item = self.records.read(index, *site)
            check(item, self._real[index], f"item {index % len(self._real)}")
            return item

    def _read_many(self, indices: Iterable[int]) -> list[Any]:
        with LOCK:
            self.check()
            return [self._read(index) for index in indices]

    def sample(self, indices: Any) -> list[Any]:
        with LOCK:
            items = super().sample(indices)
            for index, item in zip(_numbers(indices), items, strict=True):
                check(item, self._real[index], f"item {index}")
            return items

    def stack(self, indices: Any, join: Any, optional: tuple[Any, ...]) -> Any:
        with LOCK:
            items = self._read_many(_numbers(indices))
            stacked = super().stack(indices, join, optional)
            # For a function of the program's own, this compares what it is given.
            known = batches.repeatable(join)
            ours = stacked if known is join else super().stack(indices, known, optional)
            real = self.batches.of_items(items, known, optional)
            if found := difference(_comparable(ours), _comparable(real)):
                raise _error(found, "the batch", _OUR_FAULT)
            return stacked

    def _most_ahead(self) -> int:
        return 1

    def put(self, index: int, item: Any, limit: int | None = NO_LIMIT) -> None:
        with LOCK:
            super().put(index, item, limit)
            if limit is None:
                self._real[index] = item
                return
            self._real.insert(index, item)
            if len(self._real) > limit:
                del self._real[-1 if index == 0 else 0]

    def replace_many(self, indices: Sequence[int], items: Sequence[Any]) -> None:
        with LOCK:
            super().replace_many(indices, items)
            for index, item in zip(indices, items, strict=True):
                self._real[index] = item

    def splice(self, start: int, stop: int, items: Sequence[Any]) -> None:
        with LOCK:
            super().splice(start, stop, items)
            self._real[start:stop] = items

    def take(self, index: int) -> Any:
        with LOCK:
            self._read(index)
            self._real.pop(index)
            return super().take(index)

    def rotate(self, count: int) -> None:
        with LOCK:
            super().rotate(count)
            cut = -count % max(len(self._real), 1)
            self._real = self._real[cut:] + self._real[:cut]

    def select(self, indices: Sequence[int], length: int) -> None:
        with LOCK:
            super().select(indices, length)
            self._real = [self._real[index] for index in indices]

    def clear(self) -> None:
        with LOCK:
            super().clear()
            self._real = []
