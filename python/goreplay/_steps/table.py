"""StepTable: all that a ReplayBuffer holds. The buffer checks arguments, and calls its table."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._base import checks
from .._base.types import Array, Self
from .._checkpoint import typed_json
from .._native.constants import LONG_RUN, NO_STREAM
from .._native.copies import ADDS, Copies
from .._native.growth import GrowthWatch
from .._native.handle import MAX_STREAM_BLOCK, Engine
from .._native.replay import Query, Replay, Steps
from .._native.store import Masses
from .._native.table import Table
from .._native.transfer import Column, Source
from .._schema.arrays import to_indices, to_vector
from .._schema.layout import Layout
from .._schema.parts import Part
from ..batch import Batch
from ..hindsight import Hindsight
from . import first_step, mistakes, pacing
from .lookahead import Lookahead
from .outputs import outputs_for
from .reads import Reader
from .settings import Settings

KIND = "goreplay.ReplayBuffer"  # the class that its checkpoints name


class StepTable(Table[Layout]):
    """Steps in streams and episodes. `calls` and `reader` exist once there is a layout."""

    calls: Replay
    reader: Reader

    def __init__(self, settings: Settings, engine: Engine | None = None) -> None:
        super().__init__(engine)
        self.settings = settings
        self.growth = GrowthWatch()
        self.outputs = outputs_for(self.engine, settings.device)
        # Whether a write can go straight to Go: there is a layout and no rate limit.
        self.direct = False
        self.advisor = mistakes.Advisor()
        # Set before the first write if steps will be read together, though no setting says so.
        self.linked = False
        # Parts for the first write to use where no space is declared, in place of what it shows.
        self.suggested: dict[str, Part] = {}
        self._resets = 0  # a batch that was drawn ahead outlasts no `clear` or change of device
        self.copies = self.engine.copies = Copies()
        self._asked_to_end: set[int] = set()  # streams that had no steps at the time
        # The own stream of the process that last passed a `stream`. A forked child inherits this
        # table, so a bool would not say who it was.
        self._numbered_by: int | None = None

    def _prepare(self, layout: Layout) -> dict[str, Any]:
        self.calls = Replay(self.engine, layout.inputs, layout.sizes, self.advisor.error)
        self.calls.new_mistakes[:] = self.copies.alert
        self.copies.alert = self.calls.new_mistakes
        self._go_converts = not self.outputs.converts_on_device
        self.reader = Reader(self.settings, layout, self.calls, self.outputs, self._go_converts)
        return {"replay": self.settings.spec(layout, self._go_converts, self.linked)}

    def use_device(self, device: str | None) -> None:
        self.engine.check_open()
        self.settings.device, self.outputs = device, outputs_for(self.engine, device)
        self._resets += 1
        if layout := self.layout:
            self.reader = Reader(self.settings, layout, self.calls, self.outputs, self._go_converts)

    def _layout_text(self, layout: Layout) -> str:
        try:
            return typed_json.dumps(layout.description(), "the step")
        except typed_json.NeedsPickleError as error:
            raise TypeError(f"a shared buffer needs plain keys, such as strings: {error}") from None

    def _layout_of_text(self, text: str) -> Layout:
        return self._layout_of(typed_json.loads(text))

    def _layout_of(self, description: dict[str, Any]) -> Layout:
        settings = self.settings
        return Layout.of_description(description, settings.history_length, settings.spaces)

    def describe(self, for_child: bool = False) -> tuple[dict[str, Any], list[Column]]:
        """The description that checkpoints and pickles store, and the columns of their content.

        The description's keys are those of format 1, whatever the attributes are called now.
        """
        engine, layout = self.engine, self.find_layout()
        if not for_child:
            self.copies.check_children()
        self.copies.note_use()
        # In a forked child, the first call into Go mixes the pending seeds into the generator. Make
        # that call now, so that the seeds are not both listed below and already mixed in.
        super().size()
        description: dict[str, Any] = {
            "settings": self.settings.description(),
            "layout": layout and layout.description(),
            "keys": engine.pending_seeds.copy(),
            "children": engine.forks,
            "seat": engine.stream_block,
        }
        if (version := self.settings.format(layout)) > 1:
            description["format"] = version
        return description, layout.columns() if layout else []

    @classmethod
    def restored(
        cls, settings: Settings, description: dict[str, Any], content: Source, engine: Engine | None
    ) -> Self:
        """The reverse of `describe`."""
        table = cls(settings, engine)
        if description["layout"] is not None:
            table.load(table._layout_of(description["layout"]), content)
        engine = table.engine
        engine.use_stream_block(checks.integer("seat", description["seat"], 0, MAX_STREAM_BLOCK))
        engine.forks = checks.integer("children", description["children"], 0, 2**62)
        engine.reseed([checks.integer("key", x, 0, 2**64 - 1) for x in description["keys"]])
        return table

    def filled(self, drawing: bool = False) -> Layout:
        """Return the layout or, before the first step, raise what Go raises for an empty buffer."""
        if layout := self.find_layout():
            return layout
        if not drawing:
            raise IndexError("no step was ever added: the buffer is empty")
        if self.settings.rate_limit:
            raise BlockingIOError
        raise ValueError("cannot sample from an empty buffer")

    def read(
        self,
        count: int,
        ids: Array | None,
        query: Query,
        hindsight: Hindsight | None = None,
        check: Callable[[], object] = bool,
    ) -> Batch:
        """The steps with these ids or, if the query draws, `count` random ones.

        While a rate limit holds it back, `check` is called now and then, and may raise.
        """
        if self.copies.involved:
            self.copies.before_read(query.draw)
        try:
            if self.layout is None:
                self.filled(query.draw)
            return self.reader.read(count, ids, query, hindsight)
        except BlockingIOError:
            pass

        def attempt() -> Batch:
            check()
            self.filled(query.draw)
            return self.reader.read(count, ids, query, hindsight)

        return pacing.in_turn(self.settings.rate_limit, False, attempt, self.engine.has_peers)

    def draw_ahead(
        self,
        ahead: Lookahead,
        count: int,
        query: Query,
        hindsight: Hindsight | None = None,
        check: Callable[[], object] = bool,
    ) -> Batch:
        """As `read` for a query that draws, by way of batches that are copied in the background."""
        self.engine.check_open()
        if self.copies.involved:
            self.copies.before_read(query.draw)
        return ahead.take(
            (self, self._resets, count),
            lambda: self.read(count, None, query, hindsight, check),
            lambda: self.reader.start(count, query, hindsight),
        )

    def size(self) -> int:
        if self.copies.involved:
            self.copies.before_count()
        return self.engine.size() if self.layout or self.find_layout() else 0

    def clear(self) -> None:
        super().clear()
        self._resets += 1
        self.copies.outdate_children(ADDS)

    def read_at(self, fractions: Array, query: Query) -> Batch:
        """Draw with the caller's random numbers, each a fraction in [0, 1) of the total mass.

        The batch's weights are the steps' priorities as float64, or 1 if the sampler has none. This
        takes two calls into Go, so nothing may add to the table meanwhile.
        """
        self.filled(drawing=True)
        ids, priorities = self.calls.locate(fractions)
        batch = self.read(len(ids), ids, query)
        batch.weights = priorities
        return batch

    def history(self, obs: Any, streams: Array) -> Any:
        """One stack if `streams` is a single number, and otherwise a stack for each."""
        if self.find_layout():
            return self.reader.history(obs, streams, self._numbers_streams())
        # Before the first step there is no buffer to ask, so a throwaway one does the padding.
        empty, zeros = StepTable(self.settings), np.zeros(streams.shape, bool)
        step = Steps(obs, zeros, zeros, obs, zeros)
        empty.open(first_step.layout_of(self.settings, step, streams.shape, self.suggested))
        return empty.history(obs, streams)

    def priorities(self, ids: Array) -> Array:
        self.copies.before_read()
        self.filled()
        return self.calls.priorities(ids)

    def updating(self) -> Replay:
        """The calls, for one that changes stored steps."""
        if self.layout is None:
            self.filled()
        if self.copies.involved:
            self.copies.note_write()
        return self.calls

    def update_extras(self, ids: Array, columns: list[Array | None]) -> int:
        found = zip(self.filled().extras.leaves, columns, strict=True)
        return self.updating().update_extras(
            ids, [x if x is None else leaf.packed(x) for leaf, x in found]
        )

    def stream_number(self, stream: int | None, independent: Any = False) -> int:
        """The engine's number for the arguments `stream` and `independent`."""
        if independent is not False and is_independent(stream, independent):
            return NO_STREAM
        if stream is None:
            return self.engine.own_stream
        self._numbered_by = self.engine.own_stream
        return checks.integer("stream", stream, 0, checks.MAX_STREAM)

    def row_streams(self, stream: Any, independent: Any = False) -> tuple[Any, int]:
        """The stream number of `add_vector`'s first row, and the stride from row to row.

        If `stream` has a number for each row, they come as an array, with the stride 1.
        """
        if independent is not False and is_independent(stream, independent):
            return NO_STREAM, 0
        if stream is None:
            return self.engine.own_stream - 1, -1
        self._numbered_by = self.engine.own_stream
        return checked_streams(stream), 1

    def knows(self, stream: int) -> bool:
        """Whether the engine remembers a stream.

        It does while the stream has a stored step or an unfinished episode, and for a while after.
        """
        return self.find_layout() is not None and self.calls.knows(stream)

    def end_episode(self, stream: int) -> None:
        if self.find_layout():
            self.calls.end_episode(stream)

    def _numbers_streams(self) -> bool:
        """In a shared buffer, streams with numbers may be those of other processes."""
        return not self.engine.shared or self._numbered_by == self.engine.own_stream

    def end_own_episodes(self) -> None:
        """End this process's own stream or, if it has added only rows, the stream of each row."""
        if self.find_layout() and not self.calls.end_own_episodes(self._numbers_streams()):
            self._ended_nothing()

    def end_numbered_episode(self, stream: int) -> None:
        """As `end_episode`, for a caller who may mean one of `add_vector`'s unnamed streams."""
        if not self.knows(stream) and self.knows(self.row_streams(None)[0]):
            if stream in self._asked_to_end:  # once is normal, just before a stream's first step
                self._ended_nothing()
            self._asked_to_end.add(stream)
        self.end_episode(stream)

    def _ended_nothing(self) -> None:
        if not self.settings.check_wiring:
            return
        if max((state := self.state()).added, state.sampled) < LONG_RUN:
            raise self.advisor.error(mistakes.ENDED_NOTHING)
        self.advisor.warn(mistakes.ENDED_NOTHING)

    def reseed(self, seed: int) -> None:
        """Mix a 64-bit number into the generator."""
        self.engine.reseed([seed])

    def ids(self) -> range:
        self.copies.before_count()
        return self.engine.ids() if self.find_layout() else range(0)

    def masses(self) -> Masses:
        """The summary of the priorities. If the sampler has none, each step counts as 1."""
        if self.settings.prioritized and self.find_layout():
            return self.calls.state_and_masses()[1]
        size = self.size()
        return Masses(size, 1.0, 1.0, max(size - 1, 0), size, size)

    def stats(self) -> dict[str, float]:
        self.copies.before_count()
        prioritized = self.settings.prioritized
        if prioritized and self.find_layout():
            state, masses = self.calls.state_and_masses()
        else:
            state, masses = self.state(), Masses()
        names = ("size", "added", "sampled", "episodes", "streams", "frames", "bytes")
        stats: dict[str, float] = {
            "capacity": self.settings.capacity,
            **{name: getattr(state, name) for name in names},
            "unannounced_breaks": state.breaks,
            "starts_from_final_obs": state.final_starts,
            "bytes_per_step": state.bytes / state.size if state.size else 0.0,
        }
        if prioritized:
            stats["priority_total"] = masses.total
            stats["priority_min"], stats["priority_max"] = masses.smallest, masses.largest
        return stats

    def after_adding(self, newest_id: int) -> None:
        """Do what is due now and then: `new_mistakes` and `growth.next_check` say when."""
        noticed, self.calls.new_mistakes[0] = self.calls.new_mistakes[0], 0
        if self.copies.involved:
            self.copies.note_add(newest_id)
        if noticed:
            self.advisor.warn(noticed)
        if newest_id >= self.growth.next_check:
            self.growth.check(self.engine, self.settings.capacity)


def checked_streams(stream: Any) -> Any:
    """A caller's stream for the first row as an int, or those for all rows as an int64 array."""
    if type(stream) is int or not (isinstance(stream, Sequence) or getattr(stream, "shape", None)):
        return checks.integer("stream", stream, 0, checks.MAX_STREAM)
    numbers = to_indices("stream", to_vector("stream", stream))
    # As unsigned numbers the negative ones are the largest, so one look finds both kinds.
    if len(numbers):
        checks.integer(
            "stream", numbers.item(numbers.view(np.uint64).argmax()), 0, checks.MAX_STREAM
        )
    return numbers


def is_independent(stream: Any, independent: Any) -> bool:
    if checks.flag("independent", independent) and stream is not None:
        raise ValueError("an independent step belongs to no stream: leave `stream` out")
    return bool(independent)


def table_of(buffer: Any) -> StepTable:
    """The table of a ReplayBuffer. Integrations use it for what the public methods do not offer."""
    table: StepTable = buffer._core
    return table


def replace_table(buffer: Any, table: StepTable) -> None:
    """Give a ReplayBuffer the successor of its table."""
    if (old := table_of(buffer)) is table:
        return
    # Its parent and children go on watching the buffer, whichever table it has.
    table.copies = table.engine.copies = old.copies
    old.copies = old.engine.copies = Copies()
    table.copies.outdate_children(ADDS)
    if table.layout:
        table.calls.new_mistakes[0] |= table.copies.alert[0]
        table.copies.alert = table.calls.new_mistakes
    buffer._core = table
