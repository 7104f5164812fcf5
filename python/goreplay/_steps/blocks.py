"""Reads the stacks of `obs` and `next_obs` into one block, which has their common frames once."""

import math
from typing import Any

import numpy as np

from .._base.types import Array, Shape
from .._native.constants import LEDGER_HEAD, LEDGER_WORDS, MIN_INDEXED_SIZE
from .._native.replay import Query
from .._schema.arrays import INT64
from .._schema.fields import Field
from .._schema.leaves import Leaf
from .outputs import DeviceTensors, Outputs

# To send a smaller batch takes less time than the calls that would expand it on the device.
_MIN_SENT_BYTES = 1 << 20


class Block:
    """Go's store.Block, for one leaf of the observations in batches of one size."""

    def __init__(
        self, field: Field, dtype: np.dtype[Any], leading: Shape, shape: Shape, places: list[int]
    ) -> None:
        """A stack has this `shape`. `places` has each side's place among the arrays of a batch."""
        self.places, self._dtype, self._shape = places, dtype, leading + shape
        self._rows, self._interleaved = math.prod(leading), field["interleaved"]
        groups, depth = field.get("groups") or 1, field["frames"]
        self._stack = groups, depth // groups, math.prod(shape) // depth
        self._frames = len(places) * self._rows * depth
        self._last: tuple[Shape, Shape] = (), ()  # a ledger's head, and the strides that it gave
        # What Go fills, each with its leading axes.
        self.arrays: list[tuple[Leaf, Shape]] = [
            (Leaf(self._stack[-1:], dtype), (self._frames,)),
            (Leaf((), INT64), (LEDGER_HEAD + LEDGER_WORDS * self._frames,)),
        ]

    @staticmethod
    def pays(field: Field, query: Query, sides: int, rows: int) -> bool:
        """Whether to read so many stacks of a field into a block, for each of so many sides."""
        depth = field["frames"]
        if depth < 2 or field["size"] < depth * MIN_INDEXED_SIZE or not sides * rows:
            return False
        if not query.overlap and sides * rows * field["size"] < _MIN_SENT_BYTES:
            return False
        in_a_row = query.overlap or query.burn_in + query.length
        return in_a_row > 1 or (sides == 2 and query.n_step < depth)

    def deliver(self, outputs: Outputs, frames: Array, ledger: Array, arrays: list[Any]) -> None:
        """Put each side in its place among the arrays, as the caller is to get it."""
        count, shift, run = ledger[:LEDGER_HEAD].tolist()
        if isinstance(outputs, DeviceTensors):
            sent = outputs.send(frames, slice(count))
            index = outputs.send(ledger, slice(LEDGER_HEAD, LEDGER_HEAD + self._frames))
            for place, chosen in zip(self.places, index.chunk(len(self.places)), strict=True):
                arrays[place] = self._shaped(sent.index_select(0, chosen)).contiguous()
            return
        # Most batches slide as the last did, and reshaping a view takes longer than making it.
        head, strides = self._last
        for side, place in enumerate(self.places):
            start = side * shift * frames.strides[0]
            if head == (count, shift, run):
                stacks = np.ndarray(self._shape, self._dtype, frames, start, strides)
            else:
                stacks = self._strips(frames, start, count, shift, run)
            arrays[place] = outputs.read_only(stacks)

    def _strips(self, frames: Array, start: int, count: int, shift: int, run: int) -> Array:
        strips, (frame, item) = self._rows // run, frames.strides
        shape = strips, run, self._stack[0] * self._stack[1], self._stack[2]
        strides = count // strips * frame, shift * frame, frame, item
        stacks: Array = self._shaped(np.ndarray(shape, self._dtype, frames, start, strides))
        if np.may_share_memory(stacks, frames):  # some interleaved stacks are copies
            self._last = (count, shift, run), stacks.strides
        return stacks

    def _shaped(self, frames: Any) -> Any:
        """Give a side its shape. Its frames come one after the other, as an array or a tensor."""
        if self._interleaved:
            frames = frames.reshape(*frames.shape[:-2], -1, *self._stack).swapaxes(-1, -2)
        return frames.reshape(self._shape)
