"""ItemTable: the engine under a container, or under several that share their frames."""

import collections
import enum
import sys
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from .._base.growth import GrowthWatch
from .._base.warnings import warn
from .._checkpoint import storing
from .._native import records, transfer
from .._native.records import Packed, RecordList
from .._native.table import Table
from .packing import Packer

# The index of frames is sized in advance, as address space. More frames than this still work. A
# larger one would be aligned for huge pages, and so be a mapping of its own. Linux allows 65,530.
_FRAMES_WITHOUT_A_LIMIT, _MOST_FRAMES = 2**17, 2**26
# After this many items with objects, and then ten times as many, their share is judged.
_FIRST_JUDGEMENT = 100
_SHORT_TEXT = 256


class ItemTable(Table[dict[str, Any]]):
    """Lists of items. Its layout is only the engine's options, since each record has a form."""

    def __init__(self) -> None:
        super().__init__()
        self.packer = Packer(self.engine)
        self.capacity: int | None = None  # of all its lists together, if they have one
        self.growth = GrowthWatch("container", "Lower its size, or pass `compress=True`.")
        self.writes: dict[int, int] = collections.defaultdict(int)  # how many, by thread
        # The arrays whose rows it holds, by the number of their list.
        self.arrays: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._with_objects, self._next_judgement = 0, _FIRST_JUDGEMENT

    @classmethod
    def new(cls, capacity: int | None, compress: bool, by_value: Any = ()) -> "ItemTable":
        table = cls()
        frames = _FRAMES_WITHOUT_A_LIMIT if capacity is None else 2 * capacity + 64
        table.open({"compress": compress, "frames": min(frames, _MOST_FRAMES)})
        table.capacity = capacity
        return table

    def _prepare(self, layout: dict[str, Any]) -> dict[str, Any]:
        return {"records": layout}

    @property
    def compress(self) -> bool:
        return bool(self.layout and self.layout["compress"])

    def new_list(self) -> RecordList:
        return self.packer.record_list(records.new_list(self.engine))

    def after_write(self, written: RecordList, made: int, items: Sequence[Packed] = ()) -> None:
        """Free what a change has dropped, and give the warnings that are due."""
        self.writes[threading.get_ident()] += 1
        if self.packer.objects:
            for item in items:
                if item.token:
                    self._judge_objects(item, made)
            self.packer.sweep()
        if made > self.growth.next_check:
            limited = self.capacity is not None
            self.growth.check(self.engine, self.capacity or written.length(), limited)

    def shrink(self) -> None:
        """Give back the memory of a table that has been emptied."""
        records.shrink(self.engine)

    def _judge_objects(self, item: Packed, made: int) -> None:
        self._with_objects += 1
        if self._with_objects != self._next_judgement:
            return
        self._next_judgement *= 10
        objects = self.packer.objects.get(item.token, [])
        kept, copied = sum(map(_weight, objects)), self.packer.forms[item.form].size
        if 2 * self._with_objects > made and kept > copied:
            self._next_judgement = -1
            warn(
                "most of this container's content is being kept by reference, so no memory is "
                f"saved. The latest item has a {type(max(objects, key=_weight)).__name__}. Only "
                "arrays, tensors without grad and numbers are copied, alone or inside tuples, "
                "named tuples and dicts: make each item one of those."
            )

    def stats(self) -> dict[str, float]:
        state = self.state()
        return {
            "frames": state.frames,
            "bytes": state.bytes,
            "bytes_per_step": state.bytes / state.size if state.size else 0.0,
            "kept_by_reference": len(self.packer.objects),
        }

    def describe(self) -> tuple[dict[str, Any], list[transfer.Column]]:
        self.packer.sweep()
        description = {
            "options": self.layout,
            "capacity": self.capacity,
            "forms": self.packer.description(),
            "objects": self.packer.objects.copy(),
        }
        return description, []

    def restore(self, description: dict[str, Any], content: transfer.Source) -> None:
        """Fill a new table. It is the reverse of `describe`."""
        self.capacity = description["capacity"]
        self.load(
            description["options"],
            content,
            lambda: self.packer.restore(description["forms"], description["objects"]),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        from .._pickles import new_item_table

        self.packer.watch.check(None)
        return new_item_table, (), storing.pickled(self.engine, self.describe)

    def __setstate__(self, state: dict[str, Any]) -> None:
        with storing.unpickling(state):
            self.restore(state, transfer.of_pieces(state["content"]))


def _weight(value: Any, depth: int = 0) -> int:
    """About how many bytes a value would free if it went. Names and flags count as none."""
    if isinstance(value, enum.Enum) or callable(value) or value is None:
        return 0
    if isinstance(value, str | bytes):
        return len(value) if len(value) > _SHORT_TEXT else 0
    if isinstance(size := getattr(type(value), "nbytes", None) and _nbytes(value), int):
        return size
    members = value if isinstance(value, list | tuple) else ()
    if isinstance(attributes := getattr(value, "__dict__", value), dict):
        members = list(attributes.values())
    return sys.getsizeof(value) + sum(_weight(x, depth + 1) for x in members[:64] if depth < 2)


def _nbytes(value: Any) -> int | None:
    try:
        return int(value.nbytes)
    except RuntimeError:  # a sparse or nested tensor
        return None
