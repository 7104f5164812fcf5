"""What this process knows of the buffer's steps without asking a shard."""

import dataclasses
from typing import Any

from ..._base.devices import usable_device
from ..._base.types import Shape
from ..._native.replay import Steps
from ..._schema.layout import Layout
from ..._steps import writes
from ..._steps.table import StepTable
from ._connection import Connection


class Front:
    """`table` has the buffer's layout and options, and room for one step.

    It judges the wiring of this process's steps, keeps its streams' last frames for `history`, and
    makes batches of the arrays that the shards send.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection, self.device = connection, connection.plan.settings.device
        settings = dataclasses.replace(connection.plan.settings, device=None, compress=False)
        self.table = StepTable(settings)
        self.table.reads_bytes, self._has_device = True, False
        self.table.growth.stop()

    def delivering(self) -> StepTable:
        """The table, for a read. A process that only adds need not have the device."""
        if not self._has_device:
            self.use_device(self.device and usable_device(self.device))
        return self.table

    def use_device(self, device: str | None) -> None:
        self.table.use_device(device)
        self._has_device = True

    def layout(self) -> Layout | None:
        """The layout of the first step that any process has added, or None before there is one."""
        table = self.table
        if table.layout is None and (parts := self._connection.kv_store.get("parts")):
            layout = Layout.of_parts(parts, table.settings.spaces, table.settings.history_length)
            table.exclusively(lambda: None if table.layout else table.open(layout))
        return table.layout

    def propose(self, layout: Layout) -> Layout:
        """Return the buffer's layout. The first that any process proposes wins."""
        self.table.settings.conversions(layout.obs)
        self._connection.kv_store.claim("parts", layout.description()["parts"])
        agreed = self.layout()
        assert agreed
        return agreed

    def layout_for(self, steps: Steps, rows: Shape, where: Any = None) -> Layout | None:
        """The buffer's layout. If it has none, these steps propose theirs.

        Invalid steps raise, and if `where` skips all of them, nothing is proposed.
        """
        if layout := self.layout():
            return layout
        trial = StepTable(self._connection.plan.staging(1))
        trial.suggested = self.table.suggested
        trial.growth.stop()
        if rows:
            writes.add_many_quietly(trial, steps, 0, 0, where)
        else:
            writes.add(trial, steps, 0)
        return trial.layout and self.propose(trial.layout)
