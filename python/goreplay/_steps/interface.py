"""BufferTable: what a buffer's public methods call, once they have checked their arguments."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .._base.types import Array
from .._native.replay import AddOne, AddUsual, Query, Steps, Unpaired
from .._schema.layout import Layout
from .._schema.parts import Part
from ..batch import Batch
from ..hindsight import Hindsight
from .lookahead import Check, Lookahead
from .settings import Settings
from .streams import Streams

if TYPE_CHECKING:
    from .table import StepTable


class BufferTable(ABC):
    """Steps in one engine (StepTable) or on Ray's shards (ShardedTable).

    A method without a docstring does what the buffer's method of that name says.
    """

    settings: Settings
    streams: Streams
    layout: Layout | None
    # Parts for the first write to use where no space is declared, in place of what it shows.
    suggested: dict[str, Part]
    direct: bool  # whether this is a StepTable with a layout, whose calls can go straight to Go
    add_one: AddOne  # these two only if they can
    add_usual: AddUsual

    def filled(self, drawing: bool = False) -> Layout:
        """Return the layout or, before the first step, raise what Go raises for an empty buffer."""
        if layout := self.find_layout():
            return layout
        if not drawing:
            raise IndexError("no step was ever added: the buffer is empty")
        if self.settings.rate_limit:
            raise BlockingIOError
        raise ValueError("cannot sample from an empty buffer")

    def layout_to_update(self, ids: Array) -> Layout | None:
        """As `filled`, but None if there is no layout and the update is to skip these ids."""
        return self.filled()

    @abstractmethod
    def find_layout(self) -> Layout | None:
        """The layout, which another process may have set. It raises if the table is closed."""

    @abstractmethod
    def add(self, step: Steps, stream: int) -> Any: ...
    @abstractmethod
    def add_many(self, steps: Steps, stream: Any, stride: int, where: Any = None) -> Any:
        """Add row i to the stream `stream + i * stride` or `stream[i]`."""

    @abstractmethod
    def add_unpaired(self, steps: Unpaired, stream: int) -> Any:
        """The buffer's `extend` with no `next_obs`."""

    @abstractmethod
    def extend_from(self, source: "BufferTable") -> Any: ...
    @abstractmethod
    def pieces(self) -> Iterator[tuple[Array, "StepTable"]]:
        """Local tables that have all the steps, and those steps' places in `stored_ids`.

        A table that is its own only piece gives no places.
        """

    @abstractmethod
    def end_episode(self, stream: int) -> None:
        """For a number from `streams`."""

    @abstractmethod
    def end_asked(self, stream: int | None) -> None:
        """The buffer's `end_episode`, whose caller may mean other streams than it names."""

    @abstractmethod
    def update_priorities(self, ids: Array, errors: Array) -> int: ...
    @abstractmethod
    def update_extras(self, ids: Array, columns: list[Array | None]) -> int: ...
    @abstractmethod
    def update_rewards(self, ids: Array, owners: Array, rewards: Array) -> int: ...
    @abstractmethod
    def remove(self, ids: Array) -> int: ...
    @abstractmethod
    def read(
        self, count: int, ids: Array | None, query: Query, hindsight: Hindsight | None = None
    ) -> Batch:
        """The steps with these ids or, if the query draws, `count` random ones."""

    @abstractmethod
    def draw_ahead(
        self, ahead: Lookahead, count: int, query: Query, hindsight: Hindsight | None, check: Check
    ) -> Batch:
        """As `read` for a query that draws, by way of batches that are made in the background."""

    @abstractmethod
    def sample_episodes(self, count: int, max_length: int, query: Query) -> Batch:
        """`query` reads sequences by id. It has `newest`, and gets the longest episode's length."""

    @abstractmethod
    def group_episodes(self) -> tuple[Array, Array]:
        """The stored ids, episode by episode, and where each episode ends among them."""

    @abstractmethod
    def stored_ids(self, shuffled: bool = False) -> Array: ...
    @abstractmethod
    def still_stored(self, ids: Array) -> Array:
        """Those of these ids whose steps are not known to be gone."""

    @abstractmethod
    def priorities(self, ids: Array) -> Array: ...
    @abstractmethod
    def history(self, obs: Any, streams: Array) -> Any:
        """One stack if `streams` is a single number, and otherwise a stack for each."""

    @abstractmethod
    def size(self) -> int: ...
    @abstractmethod
    def summary(self) -> str:
        """A few words for `repr`."""

    @abstractmethod
    def stats(self) -> dict[str, float]: ...
    @abstractmethod
    def wait_for(self, size: int, timeout: float | None) -> None: ...
    @abstractmethod
    def clear(self) -> None: ...
    @abstractmethod
    def use_device(self, device: str | None) -> None: ...
