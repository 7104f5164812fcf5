"""ItemTable: the engine under a container, or under several that share their frames."""

import collections
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from .._base.warnings import warn
from .._checkpoint import storing
from .._native import records, transfer
from .._native.constants import NO_LIMIT
from .._native.growth import GrowthWatch
from .._native.records import FlatItem, RecordList
from .._native.table import Table
from . import classes, weights
from .flattening import MAX_VALUES, Flattener

# The index of frames is sized in advance, as address space. More frames than this still work. A
# larger one would be aligned for huge pages, and so be a mapping of its own. Linux allows 65,530.
_FRAMES_WITHOUT_A_LIMIT, _MOST_FRAMES = 2**17, 2**26
# After this many items with objects, and then ten times as many, their share is judged.
_FIRST_JUDGEMENT = 100
_INDEX_BYTES = 8  # for each frame, which the engine does not count


class ItemTable(Table[dict[str, Any]]):
    """Lists of items. Its layout is only the engine's options, since each record has a form."""

    __module__ = "goreplay._stored"  # which is where pickles seek it

    def __init__(self) -> None:
        super().__init__()
        self.flattener = Flattener(self.engine)
        self.capacity: int | None = None  # of all its lists together, if they have one
        self.growth = GrowthWatch("container", "Lower its size, or pass `compress=True`.")
        self.writes: dict[int, int] = collections.defaultdict(int)  # how many, by thread
        # The arrays that share it, by their ids.
        self.arrays: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.spare_lists: list[RecordList] = []  # they have rows only during a save or a load
        self._with_objects, self._next_judgement = 0, _FIRST_JUDGEMENT

    @classmethod
    def new(cls, capacity: int | None, compress: bool, by_value: Any = ()) -> "ItemTable":
        table = cls()
        table.flattener.by_value = classes.checked("by_value", by_value)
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
        return self.flattener.record_list(records.new_list(self.engine))

    def after_write(self, written: RecordList, made: int, items: Sequence[FlatItem] = ()) -> None:
        """Free what a change has dropped, and give the warnings that are due."""
        self.writes[thread := threading.get_ident()] += 1
        if self.flattener.objects:
            for item in items:
                if item.token:
                    self._judge_objects(item, made)
            self.flattener.sweep()
        if made > self.growth.next_check:
            limited = self.capacity is not None
            self.growth.check(self.engine, self.capacity or written.length(), limited)
        # As long as all of the above has nothing to do, the writes of one thread skip it.
        is_quiet = len(self.writes) == 1 and not self.flattener.objects
        written.quiet_thread = thread if is_quiet else 0
        written.quiet_until = int(min(self.growth.next_check, NO_LIMIT))

    def _judge_objects(self, item: FlatItem, made: int) -> None:
        self._with_objects += 1
        if self._with_objects != self._next_judgement:
            return
        self._next_judgement *= 10
        objects = self.flattener.objects.copy()
        latest = objects.pop(item.token, [])
        # What earlier items have too, such as an environment, is no part of this one's weight.
        kept = weights.added(latest, [*objects.values()][-2:])
        if 2 * self._with_objects > made and sum(kept) > self.flattener.forms[item.form].size:
            self._next_judgement, heaviest = -1, latest[kept.index(max(kept))]
            warn(
                "most of this container's content is being kept by reference, so no memory is "
                f"saved. The latest item has a {_advice(heaviest, self.flattener.by_value)}."
            )

    def stats(self) -> dict[str, float]:
        state, objects = self.state(), self.flattener.objects
        size = state.bytes + _INDEX_BYTES * state.frames + weights.total(objects)
        return {
            "frames": state.frames,
            "bytes": size,
            "bytes_per_step": size / state.size if state.size else 0.0,
            "kept_by_reference": len(objects),
        }

    def describe(self) -> tuple[dict[str, Any], list[transfer.SavedColumn]]:
        self.flattener.sweep()
        description: dict[str, Any] = {
            "options": self.layout,
            "capacity": self.capacity,
            "forms": self.flattener.description(),
            "objects": self.flattener.objects.copy(),
        }
        if self.flattener.by_value or any(
            x.has_own_types for x in self.flattener.forms.copy().values()
        ):
            description |= {"format": 5, "by_value": self.flattener.by_value}
        return description, []

    def restore(self, description: dict[str, Any], content: transfer.Source) -> None:
        """Fill a new table. It is the reverse of `describe`."""
        self.capacity = description["capacity"]
        self.flattener.by_value = classes.checked("by_value", description.get("by_value", ()))
        self.load(
            description["options"],
            content,
            lambda: self.flattener.restore(description["forms"], description["objects"]),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        self.flattener.watch.check(None)
        return ItemTable, (), storing.pickled(self.engine, self.describe)

    def __setstate__(self, state: dict[str, Any]) -> None:
        with storing.unpickling(state):
            self.restore(state, transfer.of_pieces(state["content"]))


def _advice(kept: Any, by_value: tuple[type, ...]) -> str:
    kind = kept if isinstance(kept, type) else type(kept)
    name = kind.__name__
    # A frozen dataclass is copied unasked, until there have been too many classes.
    if kind is kept or (classes.is_frozen(kind) and kind not in classes.copied):
        return f"class of its own, {name}. Define that once, and not for each item"
    if kind is tuple or classes.is_named_tuple(kept) or classes.is_named(kind, by_value):
        return f"{name}, which is past a limit, such as {MAX_VALUES} values. Join numbers in arrays"
    if classes.can_be_named(kind):
        return f"{name}. To have those copied, pass `by_value=[{name}]`"
    return f"{name}. Arrays are copied only if they are numeric, and tensors if they have no grad"
