"""One writer's steps for one shard: gathered, numbered, and sent until the shard has them."""

import collections
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import _pickles
from ..._base import waits
from ..._schema.layout import Layout
from ..._steps.table import StepTable
from ._connection import Connection
from ._messages import Parcel
from ._plan import MAX_WRITE_BATCH

WINDOW = 4  # parcels on their way, at which adding waits
_PARCEL_BYTES = 256 << 20  # before frames are shared or compressed


@dataclass
class _Sent:
    parcel: Parcel
    answer: Any = None  # None while it has to be sent, or sent again


class Outbox:
    """Steps wait in a buffer of their own, which checks them and keeps each frame once."""

    def __init__(self, connection: Connection, shard: int, writer: str, layout: Layout) -> None:
        _pickles.register()
        self._connection, self._shard, self._writer = connection, shard, writer
        self.table = StepTable(connection.plan.staging(2 * MAX_WRITE_BATCH))
        self.table.open(layout)
        self.table.growth.stop()  # it is emptied long before it is full
        fitting = min(_PARCEL_BYTES // layout.step_bytes, MAX_WRITE_BATCH)
        self.most = max(fitting, connection.plan.write_batch)
        self._streams: list[int] = []
        self._errors: list[float] = []
        self._lengths: dict[int, int] = {}
        self._ends: set[int] = set()
        self._queue: collections.deque[_Sent] = collections.deque()
        self._number, self._due, self._flushed = 0, False, True
        self._deferred: Exception | None = None

    def stage(self, streams: list[int], errors: list[float], write: Callable[[], object]) -> None:
        """`write` adds these steps, at most `self.most`, to `table`."""
        try:
            self._streams += streams
            self._errors += errors
            write()
        except BaseException:
            size = self.table.size()
            del self._streams[size:], self._errors[size:]
            raise
        finally:
            self._due |= len(self._streams) >= self.most
        # Each parcel repeats its streams' first frames, so it is their length that makes it due.
        lengths, enough = self._lengths, self._connection.plan.write_batch
        for stream in streams:
            lengths[stream] = length = lengths.get(stream, 0) + 1
            if length >= enough:
                self._due = True
        if self._due:
            self._seal()

    def send_new(self) -> None:
        """The caller's steps are staged by now. If this raised, a retry would add them twice."""
        if self._queue and self._queue[-1].answer is None:
            try:
                self.send()
            except Exception as error:
                self._deferred = error

    def _raise_deferred(self) -> None:
        error, self._deferred = self._deferred, None
        if error is not None:
            raise error

    def end_episode(self, stream: int) -> None:
        if self.table.knows(stream):
            self.table.end_episode(stream)
        else:  # its last step has already been sent
            self._ends.add(stream)

    def _seal(self, flushed: bool = False) -> None:
        steps = pickle.dumps(self.table, protocol=5) if self._streams else b""
        columns = np.array(self._streams, np.int64), np.array(self._errors, np.float64)
        parcel = Parcel(self._number + 1, [*self._ends], steps, *columns, flushed)
        try:
            self._queue.append(_Sent(parcel))
        finally:
            self._number, self._due, self._flushed = parcel.number, False, flushed
            self._streams, self._errors, self._lengths, self._ends = [], [], {}, set()
            self.table.clear()

    def push(self, flush: bool = False) -> None:
        """Send all that has gathered, and take in the answers that have come."""
        if self._streams or self._ends or (flush and not self._flushed):
            self._seal(flush)
        while self.send() and self._connection.ready(self._queue[0].answer):
            if not self._take_answer():
                self.send()
                return

    def make_room(self) -> None:
        self._raise_deferred()
        if self._due:  # an error came between the last step and its sealing
            self._seal()
        if len(self._queue) >= WINDOW:
            self.drain(WINDOW - 1)

    def drain(self, leave: int = 0) -> None:
        self._raise_deferred()
        for _ in waits.naps(self._connection.plan.timeout):
            while len(self._queue) > leave and self.send():
                if not self._take_answer():  # it may fail for ever, so mind the time
                    break
            if len(self._queue) <= leave:
                return
        raise self._connection.too_late(self._shard)

    def send(self) -> bool:
        """Send what is not on its way. False if there is nothing to await, or the shard is down."""
        connection, shard, queue = self._connection, self._shard, self._queue
        if not queue or not connection.is_up(shard):
            return False
        settled = queue[0].parcel.number - 1
        for sent in queue:
            if sent.answer is None:
                sent.answer = connection.send(shard, "add", self._writer, settled, sent.parcel)
        return True

    def _take_answer(self) -> bool:
        """False if the oldest parcel has to be sent again."""
        connection, shard, queue = self._connection, self._shard, self._queue
        try:
            reply = connection.receive(shard, queue[0].answer, connection.plan.timeout)
        except Exception:
            if connection.ready(queue[0].answer):  # it has failed, and is not just late
                self._forget_answers()
            raise
        if reply is None or reply.value is False:
            self._forget_answers()
            return False
        steps = len(queue.popleft().parcel.streams)
        if isinstance(reply.value, Exception):
            raise RuntimeError(
                f"shard {shard} lost up to {steps} steps of earlier calls: {reply.value!r}"
            ) from reply.value
        return True

    def _forget_answers(self) -> None:
        for sent in self._queue:  # the shard knows which of them it has
            sent.answer = None
