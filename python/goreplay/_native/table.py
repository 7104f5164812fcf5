"""The life cycle that every kind of table shares: open on the first write, describe, restore.

These operations run Python under the buffer's lock, as saving does. They are rare, and each
has to keep other threads and processes out for more than one call.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from . import loader
from .handle import Engine, State
from .transfer import Source

_Layout = TypeVar("_Layout")
_T = TypeVar("_T")


class Table(ABC, Generic[_Layout]):
    """An engine, and the layout of what it stores.

    The first write shows the layout. Until one has succeeded, `layout` is None and the engine holds
    no buffer.
    """

    def __init__(self, engine: Engine | None = None) -> None:
        self.engine = engine or Engine()
        self.layout: _Layout | None = None

    @abstractmethod
    def _prepare(self, layout: _Layout) -> dict[str, Any]:
        """Get ready for calls with this layout, and return the spec of the facade's Open."""

    def _layout_text(self, layout: _Layout) -> str:
        """The layout for other processes to read. Only a table that can be shared has this."""
        raise NotImplementedError

    def _layout_of_text(self, text: str) -> _Layout:
        """The reverse of `_layout_text`."""
        raise NotImplementedError

    def open(self, layout: _Layout) -> None:
        """Take a layout that is known ahead of any write."""
        layout = self._fitted(layout)
        self.engine.open(self._prepare(layout))
        self.layout = layout

    def find_layout(self) -> _Layout | None:
        """The layout, which another process may have set."""
        engine = self.engine
        engine.check_open()
        if self.layout is None and (text := engine.published()):
            layout = self._layout_of_text(text)
            loader.bindings()
            with engine.lock:
                engine.check_open()
                if self.layout is None:
                    self.open(layout)
        return self.layout

    def _fitted(self, layout: _Layout) -> _Layout:
        """The layout that this table takes when it is offered one."""
        return layout

    def first_write(self, layout: _Layout, write: Callable[[_Layout], _T]) -> _T:
        """Call `write` under this layout, and keep the layout only if it has stored something.

        If another thread or process came first, `write` gets that one's layout.
        """
        loader.bindings()  # takes a while, and needs no lock
        with self.engine.lock:
            if (known := self.find_layout()) is None:
                return self._build(layout, write, lambda: self.engine.added() > 0)
        return write(known)

    def load(
        self, layout: _Layout, content: Source, first: Callable[[], None] | None = None
    ) -> None:
        """Fill a new table from a checkpoint. `first` runs once the engine is open and empty."""

        def write() -> None:
            if first:
                first()
            content.load_into(self.engine)

        self.fill(layout, write)

    def fill(self, layout: _Layout, write: Callable[[], object]) -> None:
        """Give a new table this layout, unless `write` raises."""
        with self.engine.lock:
            self._build(layout, lambda _: write(), lambda: True)

    def exclusively(self, work: Callable[[], _T], *others: "Table[Any]") -> _T:
        """Call `work` while no other thread or process can use this table, or the others."""
        loader.bindings()
        # Everyone takes them in the same order, so no two can wait for each other.
        first, *rest = sorted((self, *others), key=lambda table: table.engine.identity())
        with first.engine.lock:
            return rest[0].exclusively(work, *rest[1:]) if rest else work()

    def _build(
        self, layout: _Layout, write: Callable[[_Layout], _T], worth_keeping: Callable[[], bool]
    ) -> _T:
        engine, seeds, layout = self.engine, self.engine.pending_seeds.copy(), self._fitted(layout)
        text = self._layout_text(layout) if engine.shared else ""
        try:
            engine.open(self._prepare(layout))
            result = write(layout)
            if worth_keeping():
                engine.publish(text)
                self.layout = layout
            return result
        finally:
            if self.layout is None:
                engine.discard()  # at once, since a traceback could keep the memory for long
                engine.pending_seeds = seeds

    def size(self) -> int:
        return self.engine.size() if self.layout or self.find_layout() else 0

    @property
    def added(self) -> int:
        """The number of steps ever added, which is the id of the next."""
        return self.engine.added() if self.layout or self.find_layout() else 0

    def state(self) -> State:
        return self.engine.state() if self.find_layout() else State()

    def clear(self) -> None:
        """Remove every step. The layout stays, and ids are not used again."""
        if self.find_layout():
            self.engine.clear()
