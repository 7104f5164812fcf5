"""StepTable: all that a ReplayBuffer holds. Each of its jobs has a module beside this one."""

from typing import Any

from .._native.copies import ADDS, Copies
from .._native.growth import GrowthWatch
from .._native.handle import Engine
from .._native.replay import Replay
from .._native.table import Table
from .._schema.layout import Layout
from . import copying, mistakes, pacing, reads, saving, statistics, streams, writes
from .interface import BufferTable
from .outputs import outputs_for
from .reader import Reader
from .settings import Settings
from .streams import Streams


class StepTable(Table[Layout], BufferTable):
    """Steps in streams and episodes. `calls` and `reader` exist once there is a layout."""

    calls: Replay
    reader: Reader

    add = writes.add
    add_many = writes.add_many
    add_many_quietly = writes.add_many_quietly
    add_unpaired = writes.add_unpaired
    after_adding = writes.after_adding
    updating = writes.updating
    update_priorities = writes.update_priorities
    update_extras = writes.update_extras
    update_rewards = writes.update_rewards
    remove = writes.remove
    extend_from = copying.extend_from
    pieces = copying.pieces
    knows = streams.knows
    end_episode = streams.end_episode
    end_asked = streams.end_asked
    read = reads.read
    draw_ahead = reads.draw_ahead
    sample_episodes = reads.sample_episodes
    group_episodes = reads.group_episodes
    stored_ids = reads.stored_ids
    still_stored = reads.still_stored
    priorities = reads.priorities
    history = reads.history
    wait_for = pacing.wait_for
    summary = statistics.summary
    stats = statistics.stats
    describe = saving.describe
    restore = saving.restore
    _layout_text = saving.layout_text
    _layout_of_text = saving.layout_of_text

    def __init__(self, settings: Settings, engine: Engine | None = None) -> None:
        super().__init__(engine)
        self.settings, self.streams, self.suggested = settings, Streams(self.engine), {}
        self.direct = False  # until there is a layout
        self.growth = GrowthWatch()
        self.outputs = outputs_for(self.engine, settings.device)
        self.advisor = mistakes.Advisor()
        # Set before the first write if steps will be read together, though no setting says so.
        self.linked = False
        # Set before there is a layout if pixels must not become floats until they are delivered.
        self.reads_bytes = False
        self.resets = 0  # a batch that was drawn ahead outlasts no `clear`, `remove` or new device
        self.copies = self.engine.copies = Copies(settings.max_draws is not None)

    def _fitted(self, layout: Layout) -> Layout:
        return layout.fitted(self.engine.disk is not None, self.settings.compress)

    def _prepare(self, layout: Layout) -> dict[str, Any]:
        self.calls = Replay(self.engine, layout.inputs, layout.sizes, self.advisor.error)
        self.calls.new_mistakes[:] = self.copies.alert
        self.copies.alert = self.calls.new_mistakes
        self.add_one, self.add_usual = self.calls.adders(layout.inputs.plain_skeletons, self)
        self._go_converts = not (self.outputs.converts_on_device or self.reads_bytes)
        self._make_reader(layout)
        return {"replay": self.settings.spec(layout, self._go_converts, self.linked)}

    def use_device(self, device: str | None) -> None:
        self.engine.check_open()
        self.settings.device, self.outputs = device, outputs_for(self.engine, device)
        self.resets += 1
        if layout := self.layout:
            self._make_reader(layout)

    def _make_reader(self, layout: Layout) -> None:
        self.reader = Reader(
            self.settings, layout, self.calls, self.outputs, self._go_converts, self.reads_bytes
        )

    def size(self) -> int:
        if self.copies.involved:
            self.copies.before_count()
        return self.engine.size() if self.layout or self.find_layout() else 0

    def clear(self) -> None:
        super().clear()
        self.resets += 1
        self.copies.outdate_children(ADDS)

    def reseed(self, seed: int) -> None:
        """Mix a 64-bit number into the generator."""
        self.engine.reseed([seed])

    def ids(self) -> range:
        self.copies.before_count()
        return self.engine.ids() if self.find_layout() else range(0)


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
