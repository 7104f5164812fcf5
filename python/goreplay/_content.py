"""A store's content as plain data, for pickles. docs/pickles.md describes the format.

The content holds no address and nothing of the memory layout. Each frame stands in it once.
"""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from ._bridge import call
from ._engine import Engine
from ._fields import Field
from ._types import Array

FORMAT = 1
# Pickle protocol 2, which torch.save uses, cannot hold 4 GB in one object. Short pieces also let
# Ctrl-C in between calls.
_PIECE_BYTES = 32 << 20
_ENCODING_SHIFT = np.uint64(56)


@contextlib.contextmanager
def reading(state: Any) -> Iterator[None]:
    """Check a pickled state's version, and name the cause if reading it fails."""
    version = state.get("format") if isinstance(state, dict) else None
    if version != FORMAT:
        raise ValueError(
            f"this pickle has format {version!r}, and this version of goreplay reads format "
            f"{FORMAT}: if a newer goreplay wrote it, upgrade"
        )
    try:
        yield
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"the pickled buffer is damaged: {error}") from error


def export_content(engine: Engine, fields: list[Field], prioritized: bool) -> dict[str, Any]:
    go, root, state = engine.go, engine.root, engine.state()
    del state["usage"]
    rows = state["cursor"]["written"]
    cells = [np.empty(rows * _cell_width(field), np.uint8) for field in fields]
    for number, column in enumerate(cells):
        call(go.ExportCellsLong, [column], root, number)

    frames = []
    for group in _framed_groups(fields):
        columns = [cells[number].view(np.uint64) for number in group]
        # Sorted references come grouped by encoding, after the 0 of padding.
        refs = np.unique(np.concatenate([np.zeros(1, np.uint64), *columns]))
        for column in columns:
            column[:] = np.searchsorted(refs, column)
        frames.append(list(_export_frames(engine, group[0], fields[group[0]], refs[1:])))

    priorities = np.empty(rows if prioritized else 0)
    if prioritized:
        call(go.Priorities, [priorities], root)
    return {
        "state": state,
        "cells": [to_pieces(column) for column in cells],
        "frames": frames,
        "priorities": to_pieces(priorities),
    }


def import_content(
    engine: Engine, fields: list[Field], prioritized: bool, content: dict[str, Any]
) -> None:
    """Fill an engine that has just been opened with these fields."""
    go, root = engine.go, engine.root
    cells = [from_pieces(pieces, np.uint8) for pieces in content["cells"]]
    imported = []
    for group, pieces in zip(_framed_groups(fields), content["frames"], strict=True):
        parts = [np.zeros(1, np.uint64)]
        for encoding, payloads in pieces:
            parts.append(np.empty(len(payloads) // _payload_size(fields[group[0]], encoding), "u8"))
            call(go.ImportFramesLong, [payloads, parts[-1]], root, group[0], encoding)
        refs = np.concatenate(parts)
        for number in group:
            cells[number] = refs[cells[number].view(np.uint64)]
        imported.append((group[0], refs))
    rows = content["state"]["cursor"]["written"]
    call(go.ImportRowsLong, cells, root, rows)
    for number, refs in imported:
        call(go.ReleaseFramesLong, [refs], root, number)
    priorities = from_pieces(content["priorities"], np.float64)
    if prioritized:
        if len(priorities) != rows:  # a step without one would never be drawn
            raise ValueError(f"{rows} steps came with {len(priorities)} priorities")
        call(go.SetPriorities, [np.arange(len(priorities)), priorities], root)
    go.Restore(root, json.dumps(content["state"]))


def to_pieces(array: Array) -> list[bytes]:
    flat = array.reshape(-1).view(np.uint8)
    return [flat[at : at + _PIECE_BYTES].tobytes() for at in range(0, len(flat), _PIECE_BYTES)]


def from_pieces(pieces: list[bytes], dtype: type[np.generic]) -> Array:
    return np.frombuffer(b"".join(pieces), dtype)


def _cell_width(field: Field) -> int:
    return 8 * field["frames"] or field["size"]


def _payload_size(field: Field, encoding: int) -> int:
    return field["size"] // field["frames"] // (field["item_size"] if encoding else 1)


def _framed_groups(fields: list[Field]) -> list[list[int]]:
    """The numbers of the framed fields, with equal fields together: those share frames."""
    groups: dict[int, list[int]] = {}
    for number, field in enumerate(fields):
        if field["frames"]:
            groups.setdefault(fields.index(field), []).append(number)
    return list(groups.values())


def _export_frames(
    engine: Engine, number: int, field: Field, refs: Array
) -> Iterator[tuple[int, bytes]]:
    encodings = refs >> _ENCODING_SHIFT
    for encoding in np.unique(encodings).tolist():
        chosen, size = refs[encodings == encoding], _payload_size(field, encoding)
        step = max(_PIECE_BYTES // size, 1)
        for at in range(0, len(chosen), step):
            piece = chosen[at : at + step]
            payloads = np.empty(len(piece) * size, np.uint8)
            call(engine.go.ExportFramesLong, [piece, payloads], engine.root, number)
            yield encoding, payloads.tobytes()
