"""Makes a batch's observations small enough for a network: Go's package wire."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .._base.types import Array, Shape
from . import _bridge, constants, loader

Empty: TypeAlias = Callable[[Shape, np.dtype[Any]], Array]


def encode(sides: list[Array], frame_bytes: int, empty: Empty) -> bytes:
    """A batch's obs and next_obs, or one of them, as one message. `empty` gives scratch memory."""
    most = 2 * sides[0].nbytes // frame_bytes * (frame_bytes + constants.WIRE_BYTES_A_FRAME)
    room = empty((most,), np.dtype(np.uint8))
    spans = [*(*sides, None)[:2], np.arange(len(sides[0])), room]
    size = _bridge.call(loader.bindings().EncodeLong, spans, _row_bytes(sides[0]), frame_bytes)
    return room[:size].tobytes()


def decode(message: bytes, frame_bytes: int, sides: list[Array], rows: Array) -> None:
    """Write a message into these rows of as many arrays as it was made from."""
    spans = [*(*sides, None)[:2], rows, message]
    _bridge.call(loader.bindings().DecodeLong, spans, _row_bytes(sides[0]), frame_bytes)


def _row_bytes(array: Array) -> int:
    return math.prod(array.shape[1:]) * array.itemsize
