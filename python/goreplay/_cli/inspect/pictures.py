"""Finds the images in an array, and encodes them as PNG."""

import struct
import zlib

import numpy as np

from ..._base.types import Array

_LEAST_SIDE, _MOST_SIDE, _MOST_FRAMES = 8, 256, 32


def frames(value: Array, history: bool = False) -> list[Array]:
    """Grey (H, W) or colour (H, W, 3) bytes. The list is empty if the shape suggests no image."""
    parts = value if history else [value]
    if not _split(np.squeeze(parts[0])):
        return []
    found = [frame for part in parts for frame in _split(np.squeeze(part))]
    step = -(-max(found[0].shape[:2]) // _MOST_SIDE)
    return list(_as_bytes(np.stack([frame[::step, ::step] for frame in found])))


def _split(value: Array) -> list[Array]:
    shape = value.shape
    if value.ndim == 2 or (value.ndim == 3 and shape[2] == 3 and shape[0] >= _LEAST_SIDE):
        return [value] if min(shape[:2]) >= _LEAST_SIDE else []
    if value.ndim == 3 and shape[0] == 3:
        return _split(np.moveaxis(value, 0, -1)) if min(shape[1:]) >= _LEAST_SIDE else []
    if value.ndim == 3 and shape[2] < shape[0] and shape[2] != shape[1]:
        value = np.moveaxis(value, -1, 0)
    if value.ndim not in (3, 4) or len(value) > _MOST_FRAMES:
        return []
    return [frame for part in value for frame in _split(part)]


def _as_bytes(stack: Array) -> Array:
    """Scale any dtype but uint8 so that its range runs from black to white.

    A value that is not finite becomes black.
    """
    if stack.dtype == np.uint8:
        return stack
    with np.errstate(all="ignore"):
        halves = stack.astype(np.float64) / 2  # halved so that their range cannot overflow
        finite = np.isfinite(halves)
        least, most = (halves[finite].min(), halves[finite].max()) if finite.any() else (0, 0)
        levels: Array = np.where(finite, (halves - least) / ((most - least) or 1), 0)
    return (255 * levels).round().astype(np.uint8)


def png(frame: Array) -> bytes:
    height, width = frame.shape[:2]
    lines = np.pad(frame.reshape(height, -1), ((0, 0), (1, 0)))  # each starts with filter 0
    header = struct.pack(">IIBB3x", width, height, 8, 0 if frame.ndim == 2 else 2)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(lines.tobytes()), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4, "big") + chunk + zlib.crc32(chunk).to_bytes(4, "big")
        for chunk in chunks
    )
