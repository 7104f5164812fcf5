"""Makes a batch's observations small enough for a network: Go's package wire."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._base.types import Array, Shape
from . import _bridge, constants, loader


def encode(
    obs: Array, next_obs: Array, frame_bytes: int, empty: Callable[[Shape, np.dtype[Any]], Array]
) -> Array:
    """Both arrays as one message, in memory from `empty`."""
    most = 2 * obs.nbytes // frame_bytes * (frame_bytes + constants.WIRE_BYTES_A_FRAME)
    room = empty((most,), np.dtype(np.uint8))
    spans = [obs, next_obs, np.arange(len(obs)), room]
    return room[: _bridge.call(loader.bindings().EncodeLong, spans, _row_bytes(obs), frame_bytes)]


def decode(message: Array, frame_bytes: int, obs: Array, next_obs: Array, rows: Array) -> None:
    """Write a message into these rows of two arrays."""
    spans = [obs, next_obs, rows, message]
    _bridge.call(loader.bindings().DecodeLong, spans, _row_bytes(obs), frame_bytes)


def _row_bytes(array: Array) -> int:
    return math.prod(array.shape[1:]) * array.itemsize
