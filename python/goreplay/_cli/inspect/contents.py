"""Loads a checkpoint of any class into a bare engine, which verifies it, and reads its fields."""

import contextlib
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..._base import free_memory
from ..._base.types import Array, Shape
from ..._checkpoint import storing, typed_json
from ..._checkpoint.progress import size_text
from ..._native._bridge import call
from ..._native.handle import Engine
from ..._native.shared import SharedEngine
from ..._native.transfer import Source
from ..._records.rows import Rows
from ..._steps.table import StepTable
from ...buffer import _KIND

BUFFER = _KIND
_TRANSITION = ("state", "action", "next_state", "reward")
# Each replacement's columns. Two of the modules import torch, so the classes cannot be asked.
MEMORIES = {
    f"goreplay.compat.{name}": columns
    for name, columns in {
        "replay_memory.ReplayMemory": _TRANSITION,
        "replay_memory.PrioritizedReplayBuffer": _TRANSITION,
        "replay_memory.PrioritizedReplayBuffer_slow": _TRANSITION,
        "td_memory.ReplayMemory": (
            "state_input", "best_action", "reward", "done", "next_state_input",
        ),
        "prioritized_memory.PrioritizedReplayMemory": (
            "state", "action", "reward", "next_state", "done",
        ),
        "mxnet_memory.ReplayMemory": ("states", "actions", "rewards", "terminate_flags"),
        "utils_memory.Prioritized_ReplayMemory": (
            "state", "next_state", "action", "reward", "done",
        ),
    }.items()
}  # fmt: skip
_LINK = np.dtype([("previous", "u4"), ("next", "u4"), ("flags", "u1")])


@dataclass(frozen=True)
class Field:
    name: str
    number: int  # the engine's
    shape: Shape
    dtype: np.dtype[Any]
    type_name: str  # the dtype as its owner knew it, which NumPy may lack
    history: bool = False  # whether the first axis is known to be time

    @property
    def opaque(self) -> bool:
        """Whether integers stand in for its values."""
        return self.type_name not in (self.dtype.name, "bfloat16")

    @property
    def real(self) -> bool:
        return not self.opaque and self.dtype.kind in "biuf" and math.prod(self.shape) > 0


class Contents:
    """A loaded checkpoint. A row is a step's place among the stored ones, oldest first."""

    def __init__(
        self,
        saver: str,
        engine: Engine,
        fields: list[Field],
        capacity: int,
        prioritized: bool,
        settings: dict[str, Any],
    ) -> None:
        self.saver, self.engine, self.fields = saver, engine, fields
        self.capacity, self.prioritized, self.settings = capacity, prioritized, settings
        self.file_bytes = 0
        with engine.lock:
            self.state = engine.state() if engine.root else {}
        cursor = self.state.get("cursor", {"size": 0, "added": 0, "head": 0})
        self.size: int = cursor["size"]
        self.added: int = cursor["added"]
        self._slots = (cursor["head"] + np.arange(-self.size, 0)) % capacity

    def find(self, *names: str) -> Field | None:
        return next((field for field in self.fields if field.name in names), None)

    def read(self, field: Field, rows: slice = slice(None)) -> Array:
        values = self._gather(field.number, field.shape, field.dtype, rows)
        if field.type_name == "bfloat16":  # the upper half of a float32
            return (values.astype(np.int32) << 16).view(np.float32)
        return values

    def links(self) -> Array:
        """Of a ReplayBuffer: each step's neighbours in its stream, and its flags."""
        return self._gather(len(self.fields), (), _LINK, slice(None))

    def is_none(self, field: Field, rows: slice = slice(None)) -> Array:
        if self.saver == BUFFER:
            return np.zeros(len(self._slots[rows]), bool)
        bits = self._gather(len(self.fields), (), np.dtype("uint8"), rows)
        return (bits >> field.number & 1).astype(bool)

    def priorities(self) -> Array | None:
        if not (self.prioritized and self.size):
            return None
        by_slot = np.empty(self.size)
        with self.engine.lock:
            call(self.engine.go.Priorities, [by_slot], self.engine.root)
        return np.roll(by_slot, -self._slots[0])

    def _gather(self, number: int, shape: Shape, dtype: np.dtype[Any], rows: slice) -> Array:
        slots, engine = self._slots[rows], self.engine
        values = np.empty((len(slots), *shape), dtype)
        if values.size:
            with engine.lock:
                call(engine.go.GatherLong, [slots, *[None] * number, values], engine.root, 0)
        return values


def saver_of(path: Path) -> str | None:
    """The class that a checkpoint names, or None if its header cannot be read."""
    try:
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            header = Source(file, [], os.fstat(file).st_size).description()
        finally:
            os.close(file)
        return str(typed_json.loads(header)["class"])
    except (OSError, *storing._DAMAGE):
        return None


@contextlib.contextmanager
def opened(path: Path, directory: Path | None) -> Iterator[Contents]:
    saver = saver_of(path) or BUFFER  # loading names the cause of a bad header
    if saver != BUFFER and saver not in MEMORIES:
        raise ValueError(f"{str(path)!r} holds a {saver:.80}, which this goreplay lacks: upgrade")
    with storing.loading(path, saver, in_memory=False) as (saved, source):
        if saver == BUFFER:
            contents = _of_buffer(saved, source, _engine_for(path, source.size, directory))
        else:
            contents = _of_memory(saver, saved, source)
    contents.file_bytes = source.size
    try:
        yield contents
    finally:
        contents.engine.close()


def _engine_for(path: Path, size: int, directory: Path | None) -> Engine:
    if directory is None and size <= free_memory.available()[0] / 2:
        return Engine()
    # Beside the checkpoint by default, since the temporary folder is often RAM itself.
    folder = os.fspath(directory or path.resolve().parent)
    try:
        return SharedEngine.create(folder)
    except OSError as error:
        raise OSError(
            f"cannot keep {size_text(size)} of frames in {folder!r}: {error.strerror or error}. "
            "Name another folder with --directory"
        ) from error


def _of_buffer(saved: dict[str, Any], source: Source, engine: Engine) -> Contents:
    core, fields = StepTable.restored(saved, source, None, engine), []
    settings, layout = core.settings, core.layout
    if layout:
        observed = 2 * len(layout.obs.leaves)
        leaves = [*layout.obs.leaves * 2, *layout.plain_leaves, layout.reward]
        for number, (leaf, column) in enumerate(zip(leaves, layout.columns(), strict=False)):
            length = settings.history_length if number < observed else None
            shape = leaf.shape if length is None else (length, *leaf.shape)
            name, dtype = column["name"], leaf.dtype
            fields.append(Field(name, number, shape, dtype, dtype.name, length is not None))
        half = observed // 2
        fields = [*fields[half:], *fields[:half]]  # next_obs last
    shown = vars(settings) | {"device": saved["settings"]["device"], "shared": saved["shared"]}
    del shown["capacity"], shown["spaces"], shown["conversion"]
    if settings.conversion:
        shown |= {
            "obs_dtype": settings.conversion.dtype.name,
            "obs_divisor": settings.conversion.divisor,
        }
    if settings.history_length is None:
        del shown["padding"]
    return Contents(BUFFER, engine, fields, settings.capacity, settings.prioritized, shown)


def _of_memory(saver: str, saved: dict[str, Any], source: Source) -> Contents:
    room, where = free_memory.available()
    if source.size > room:
        raise MemoryError(
            f"this checkpoint needs {size_text(source.size)}, and {size_text(room)} is available "
            f"{where}. Only a ReplayBuffer's frames can be kept in files"
        )
    described = saved["columns"]
    as_arrays = [_without_torch(*pair) for pair in zip(described, saved["fields"], strict=False)]
    rows = Rows.__new__(Rows)
    rows.restore({**saved, "columns": as_arrays}, source)
    names = MEMORIES[saver] if described else ()
    fields: list[Field] = []
    for name, column, (kind, *details) in zip(names, rows.columns, described, strict=True):
        own = details[1] if kind == "tensor" else "None" if kind == "none" else column.dtype.name
        fields.append(Field(name, len(fields), column.shape, column.dtype, str(own)))
    settings = {
        name: value
        for name, value in saved["attributes"].items()
        if not str(name).startswith("_") and isinstance(value, int | float | str | np.number)
    }
    prioritized = bool(saved["options"]["prioritized"])
    return Contents(saver, rows.engine, fields, rows.capacity, prioritized, settings)


def _without_torch(column: Any, field: dict[str, Any]) -> Any:
    if column[0] != "tensor":
        return column
    _, shape, name, _ = column
    known = name in {np.dtype(code).name for code in "?bBhHiIqQefdFD"}
    return "array", shape, np.dtype(name if known else f"i{field['item_size']}").str
