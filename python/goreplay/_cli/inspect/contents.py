"""Loads a checkpoint of any class, which verifies it, and reads its fields without that class."""

import collections
import contextlib
import itertools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..._base.sizes import size_text
from ..._base.types import Array, Shape
from ..._checkpoint import storing, typed_json
from ..._native import free_memory, store, system
from ..._native.constants import FLAG_REMOVED
from ..._native.handle import Engine
from ..._native.shared import SharedEngine
from ..._native.table import Table
from ..._native.transfer import Source
from ..._records.columns import NUMPY_DTYPES
from ..._records.rows import Rows
from ..._schema.leaves import RaggedLeaf, RaggedTextLeaf, TextLeaf, VaryingLeaf
from ..._steps.saving import KIND
from ..._steps.settings import Settings
from ..._steps.table import StepTable
from ..._steps.varying_outputs import VaryingOutput, fill_all

BUFFER = KIND
_TRANSITION = ("state", "action", "next_state", "reward")
# The names of each drop-in class's columns. They repeat the classes' `_VALUES`, because two of
# those modules import torch, which this command must not need.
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


@dataclass(frozen=True)
class Field:
    name: str
    number: int  # its place among the fields of a row
    shape: Shape
    dtype: np.dtype[Any]
    type_name: str  # the dtype that it was added with, which NumPy may lack
    history: bool = False  # whether the first axis is known to be time
    varying: VaryingLeaf | None = None  # if so, `shape` and `dtype` are those of its sizes
    # For a leaf of a reward: where it starts in the engine's one array, and that array's length.
    within: tuple[int, int] | None = None

    @property
    def shape_text(self) -> str:
        if not isinstance(self.varying, RaggedLeaf):
            return str(self.shape)
        return f"({', '.join(map(str, [*self.shape, 'varies', *self.varying.shape]))})"

    @property
    def opaque(self) -> bool:
        """Whether NumPy lacks its dtype, so that it is read as integers with the same bits."""
        return self.type_name not in (self.dtype.name, "bfloat16")

    @property
    def real(self) -> bool:
        return (
            not (self.opaque or self.varying)
            and self.dtype.kind in "biuf"
            and math.prod(self.shape) > 0
        )


class Contents:
    """A loaded checkpoint. A row is a step's place among the stored ones, oldest first."""

    def __init__(
        self,
        saver: str,
        table: Table[Any],
        fields: list[Field],
        capacity: int,
        prioritized: bool,
        settings: dict[str, Any],
        bookkeeping: Field | None,
    ) -> None:
        """`bookkeeping` is a ReplayBuffer's link, or a drop-in class's bits for None values."""
        self.saver, self.engine, self.fields = saver, table.engine, fields
        self._bookkeeping = bookkeeping
        self._variants = table.variants if isinstance(table, Rows) else None
        self.capacity, self.prioritized, self.settings = capacity, prioritized, settings
        self.file_bytes = 0
        self.state = table.state()
        self.size, self.added = self.state.size, self.state.added
        oldest_first = store.newest(self.size)
        if self.size:
            store.gather(self.engine, oldest_first, [], 0)
        self._slots = oldest_first.slots
        self._kept = np.arange(self.size)  # where each row lies among those of the file
        if self.state.removed and bookkeeping:
            self._kept = np.flatnonzero(self.read(bookkeeping)["flags"] & FLAG_REMOVED == 0)
            self._slots, self.size = self._slots[self._kept], len(self._kept)

    def find(self, *names: str) -> Field | None:
        return next((field for field in self.fields if field.name in names), None)

    def read(self, field: Field, rows: slice = slice(None)) -> Array:
        slots = self._slots[rows]
        size = math.prod(field.shape)
        start, total = field.within or (0, size)
        values = np.empty((len(slots), total), field.dtype)
        if values.size:
            outputs = [*[None] * field.number, values]
            store.gather(self.engine, store.Selection(slots), outputs, values[0].nbytes)
        values = values[:, start : start + size].reshape(len(slots), *field.shape)
        if field.type_name == "bfloat16":  # the upper half of a float32
            values = (values.astype(np.int32) << 16).view(np.float32)
        if not (odd := self._odd_values(field, rows)):
            return values
        if len(values) == 1:
            return odd[0][None]
        values = values.astype(np.result_type(values, np.float32, *{x.dtype for x in odd.values()}))
        for row, value in odd.items():  # one of another size has no place among these
            fits = value.size == math.prod(field.shape)
            values[row] = value.reshape(field.shape) if fits else np.nan
        return values

    def read_varying(self, field: Field, rows: slice) -> Any:
        """The values of a varying field, as a Batch has them."""
        assert field.varying
        slots, outputs = self._slots[rows], [None] * (field.number + 1)
        output = VaryingOutput(field.number, field.varying, (len(slots), *field.shape))
        selection = store.Selection(slots)
        fill_all(
            [output], outputs, np.empty, lambda: store.gather(self.engine, selection, outputs, 0)
        )
        return outputs[-1]

    def _odd_values(self, field: Field, rows: slice) -> dict[int, Array]:
        """Those that a drop-in class has stored beside its ring, as they are of another type."""
        if self._variants is None or field is self._bookkeeping:
            return {}
        found = enumerate(self._variants.read_many(self._slots[rows].tolist()))
        values = {row: step[field.number] for row, step in found if step}
        return {row: np.asarray(value) for row, value in values.items() if value is not None}

    def links(self) -> Array:
        """Each step's neighbours in its stream, and its flags. Only a ReplayBuffer has them.

        `previous` counts rows, and is 0 if that step is gone.
        """
        assert self._bookkeeping
        links = self.read(self._bookkeeping)
        wanted = self._kept - links["previous"]
        rows = np.searchsorted(self._kept, wanted)
        links["previous"] = np.where(self._kept[rows] == wanted, np.arange(self.size) - rows, 0)
        return links

    def is_none(self, field: Field, rows: slice = slice(None)) -> Array:
        if self.saver == BUFFER or self._bookkeeping is None:
            return np.zeros(len(self._slots[rows]), bool)
        absent = (self.read(self._bookkeeping, rows) >> field.number & 1).astype(bool)
        absent[list(self._odd_values(field, rows))] = False
        return absent

    def priorities(self) -> Array | None:
        if not (self.prioritized and self.size):
            return None
        return store.priorities(self.engine, store.Selection(self._slots))


def saver_of(path: Path) -> str | None:
    """The class that a checkpoint names, or None if its header cannot be read."""
    try:
        with system.open_to_read(path) as file:
            header = Source(file, [], os.fstat(file).st_size).description()
        return str(typed_json.loads(header)["class"])
    except (OSError, *storing.DAMAGE):
        return None


@contextlib.contextmanager
def opened(path: Path, directory: Path | None) -> Iterator[Contents]:
    # If the header cannot be read, load it as a ReplayBuffer anyway: that error says what is wrong.
    saver = saver_of(path) or BUFFER
    if saver != BUFFER and saver not in MEMORIES:
        raise ValueError(f"{str(path)!r} holds a {saver:.80}, which this goreplay lacks: upgrade")
    with storing.loading(path, saver, in_memory=False) as (saved, source):
        engine = _engine_for(path, source.size, directory) if saver == BUFFER else None
        with storing.as_damage():
            contents = (
                _of_buffer(saved, source, engine)
                if engine is not None
                else _of_memory(saver, saved, source)
            )
        contents.engine.check()
    contents.file_bytes = source.size
    try:
        yield contents
    finally:
        contents.engine.close()


def _engine_for(path: Path, size: int, directory: Path | None) -> Engine:
    if directory is None and (size <= free_memory.available()[0] / 2 or not system.CAN_SHARE):
        return Engine()
    # The frames go in a file. By default that is beside the checkpoint, since the system's
    # temporary folder is often in RAM itself.
    folder = os.fspath(directory or path.resolve().parent)
    try:
        return SharedEngine.create(folder)
    except OSError as error:
        raise OSError(
            f"cannot keep {size_text(size)} of frames in {folder!r}: {error.strerror or error}. "
            "Name another folder with --directory"
        ) from error


def _of_buffer(saved: dict[str, Any], source: Source, engine: Engine) -> Contents:
    settings = Settings.of_description({**saved["settings"], "device": None})
    table = StepTable(settings, engine).restore(saved, source)
    by_part: dict[str, list[Any]] = collections.defaultdict(list)
    row = table.layout.row() if table.layout else []
    rewards = [math.prod(x.shape) for x in row if x.part == "reward"]
    for part, name, shape, dtype, number, varying in row:
        stacked = part in ("obs", "next_obs") and settings.history_length is not None
        text = varying.entry if isinstance(varying, RaggedTextLeaf) else varying
        kind = text.kind.__name__ if isinstance(text, TextLeaf) else None
        type_name = kind or (varying.dtype if varying else dtype).name
        within = (sum(rewards[: len(by_part[part])]), sum(rewards)) if part == "reward" else None
        by_part[part].append(Field(name, number, shape, dtype, type_name, stacked, varying, within))
    (link,) = by_part.pop("link", [None])
    last = by_part.pop("next_obs", [])  # a row has it first, but the report shows it last
    fields = [*itertools.chain(*by_part.values()), *last]
    shown = vars(settings) | {"device": saved["settings"]["device"], "shared": saved["shared"]}
    del shown["capacity"], shown["spaces"], shown["conversion"]
    if settings.conversion:
        shown |= {
            "obs_dtype": settings.conversion.dtype,
            "obs_divisor": settings.conversion.divisor,
        }
    if settings.history_length is None:
        del shown["padding"]
    return Contents(BUFFER, table, fields, settings.capacity, settings.prioritized, shown, link)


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
    variants = [
        (number, [_part_without_torch(*part) for part in parts], cuts)
        for number, parts, cuts in saved.get("variants", [])
    ]
    rows.restore({**saved, "columns": as_arrays, "variants": variants}, source)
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
    absent = Field("absent", len(fields), (), np.dtype("uint8"), "uint8")
    return Contents(saver, rows, fields, rows.capacity, prioritized, settings, absent)


def _without_torch(column: Any, field: dict[str, Any]) -> Any:
    """Describe a column of tensors as one of arrays, so that loading it needs no torch."""
    if column[0] != "tensor":
        return column
    _, shape, name, _ = column
    return "array", shape, np.dtype(name if name in NUMPY_DTYPES else f"i{field['item_size']}").str


def _part_without_torch(kind: str, *details: Any) -> tuple[Any, ...]:
    """Likewise for a part of a variant. A dtype that NumPy lacks gets one more axis, of bytes."""
    if kind != "value" or details[0][0] != "tensor":
        return kind, *details
    _, shape, name, _ = details[0]
    if name not in NUMPY_DTYPES:
        shape, name = (*shape, {"bfloat16": 2, "complex32": 4}.get(name, 1)), "uint8"
    return kind, ("array", shape, np.dtype(name).str)
