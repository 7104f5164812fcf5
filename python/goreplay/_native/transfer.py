"""Moves an engine's content to and from a checkpoint, in a file or in memory.

Go does the work in short calls, between which Python can show progress and see Ctrl-C.
"""

import json
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypedDict, TypeVar

import numpy as np

from .._base.types import Shape
from . import loader
from ._bridge import call
from .handle import Engine

_T = TypeVar("_T")
Show: TypeAlias = Callable[[int, int], None]

_CALL_BYTES = 32 << 20
# Pickle protocol 2, which torch.save uses, cannot hold 4 GB in one object.
_PIECE_BYTES, _MAX_PIECES = 32 << 20, 1000
_KINDS = {"b": "BOOL", "u": "U", "i": "I", "f": "F"}


class SavedColumn(TypedDict):
    """checkpoint.Column, in Go."""

    name: str
    field: int
    dtype: str
    shape: Shape


def column(name: str, field: int, shape: Shape, dtype: np.dtype[Any]) -> SavedColumn:
    """Describe a field. A dtype that safetensors lacks gets one more axis, of its bytes."""
    if dtype.kind not in _KINDS or dtype.itemsize > 8 or not dtype.isnative:
        return SavedColumn(name=name, field=field, dtype="U8", shape=(*shape, dtype.itemsize))
    code = _KINDS[dtype.kind] + ("" if dtype.kind == "b" else str(8 * dtype.itemsize))
    return SavedColumn(name=name, field=field, dtype=code, shape=shape)


class Source(NamedTuple):
    """Where a checkpoint is: in the file with this descriptor or, if that is -1, in the pieces."""

    file: int
    pieces: list[Any]
    size: int
    show: Show | None = None
    enlarged: bool = False  # whether it is to be loaded with more capacity than it had

    def description(self) -> str:
        return str(call(loader.bindings().Description, self.pieces, self.file, self.size))

    def load_into(self, engine: Engine) -> None:
        """Fill an engine that has just been opened."""
        go = engine.attach()
        job = call(go.StartLoad, self.pieces, self.file, self.size, engine.root, self.enlarged)
        try:
            _run(go, job, self)
        finally:
            go.EndJob(job)


def of_pieces(pieces: list[bytes]) -> Source:
    return Source(-1, pieces, sum(map(len, pieces)))


def save(
    engine: Engine,
    describe: Callable[[], tuple[str, list[SavedColumn], int]],
    make_room: Callable[[int], Source],
) -> Source:
    """Write a checkpoint to where `make_room` says, while other threads and processes wait.

    `describe` sees the buffer as it will be saved, and returns its description, its columns and
    the oldest format that has such a description. An engine with no buffer yet writes only that.
    """
    go = loader.bindings()
    with engine.lock:
        engine.check_open()
        description, columns, version = describe()
        if engine.has_buffer:
            engine.attach()
        plan = json.dumps({"description": description, "columns": columns, "version": version})
        job = go.StartSave(engine.root, plan)
        try:
            target = make_room(go.JobSize(job))
            _run(go, job, target)
        finally:
            go.EndJob(job)
    return target


def to_pieces(
    engine: Engine, describe: Callable[[], tuple[_T, list[SavedColumn]]]
) -> tuple[_T, list[bytes]]:
    """The description and the content at one moment, for a pickle."""

    def make_room(size: int) -> Source:
        step = max(_PIECE_BYTES, size // _MAX_PIECES + 1)
        return Source(-1, [bytearray(min(step, size - at)) for at in range(0, size, step)], size)

    with engine.lock:
        description, columns = describe()
        pieces = (
            save(engine, lambda: ("", columns, 1), make_room).pieces if engine.has_buffer else []
        )
    for at, piece in enumerate(pieces):
        pieces[at] = bytes(piece)  # one at a time, so that the content is not held twice
    return description, pieces


def _run(go: Any, job: int, medium: Source) -> None:
    advance = go.AdvanceLong if medium.file >= 0 or medium.size > _CALL_BYTES else go.Advance
    while left := call(advance, medium.pieces, medium.file, job, _CALL_BYTES):
        if medium.show:
            medium.show(medium.size - left, medium.size)
