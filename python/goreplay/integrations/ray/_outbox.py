"""One writer's steps for one shard: gathered, numbered, and sent until the shard has them."""

import collections
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import _stored
from ..._base import waits
from ..._schema.layout import Layout
from ..._steps.table import StepTable
from ._connection import Connection
from ._messages import Parcel
from ._plan import MAX_WRITE_BATCH

WINDOW = 4  # adding waits while this many parcels are unanswered
_PARCEL_BYTES = 256 << 20  # the most in a parcel, before frames are shared or compressed


@dataclass
class _Sent:
    parcel: Parcel
    answer: Any = None  # None while it has to be sent, or sent again


class Outbox:
    """Steps wait in a buffer of their own, which checks them and keeps each frame once."""

    def __init__(self, connection: Connection, shard: int, writer: str, layout: Layout) -> None:
        _stored.register()
        self._connection, self._shard, self._writer = connection, shard, writer
        self.table = StepTable(connection.plan.staging(2 * MAX_WRITE_BATCH))
        self.table.open(layout)
        self.table.growth.stop()  # it is emptied long before it is full
        # How large a varying step will be is not known ahead, so few are taken at a time.
        fitting = 0 if layout.varies else min(_PARCEL_BYTES // layout.step_bytes, MAX_WRITE_BATCH)
        self.most = max(fitting, connection.plan.write_batch)
        self._streams: list[int] = []
        self._errors: list[float] = []
        self._lengths: dict[int, int] = {}
        self._ends: set[int] = set()
        self._queue: collections.deque[_Sent] = collections.deque()
        self._number, self._due, self._flushed = 0, False, True
        self._deferred: Exception | None = None

    def stage(self, streams: list[int], errors: list[float], write: Callable[[], object]) -> None:
        """Call `write` to add at most `self.most` steps to `table`, and note whose they are."""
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
        # A parcel must carry the whole first stack of each of its streams. To spread that cost, it
        # is sealed when one stream has enough steps, not when all of them together have.
        lengths, enough = self._lengths, self._connection.plan.write_batch
        for stream in streams:
            lengths[stream] = length = lengths.get(stream, 0) + 1
            if length >= enough:
                self._due = True
        if self._due:
            self._seal()

    def send_new(self) -> None:
        """Send a parcel that has just been sealed, and keep any error for a later call to raise.

        The caller's steps are already staged. If this raised, a caller who tried again would add
        them twice.
        """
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
        """Turn the staged steps into the next parcel, and queue it."""
        steps = pickle.dumps(self.table, protocol=5) if self._streams else b""
        columns = np.array(self._streams, np.int64), np.array(self._errors, np.float64)
        parcel = Parcel(self._number + 1, [*self._ends], steps, *columns, flushed)
        try:
            self._queue.append(_Sent(parcel))
        finally:
            self._number, self._due, self._flushed = parcel.number, False, flushed
            self._streams, self._errors, self._lengths, self._ends = [], [], {}, set()
            self.table.clear()

    def enclose(self, table: StepTable) -> None:
        """Queue a table whose steps the shard is to copy, after those that are staged."""
        self.push()
        self._number, self._flushed, nothing = self._number + 1, True, np.empty(0, np.int64)
        steps = pickle.dumps(table, protocol=5)
        self._queue.append(_Sent(Parcel(self._number, [], steps, nothing, nothing, True)))

    def push(self, flush: bool = False) -> None:
        """Send every staged step, and process the answers that have already arrived."""
        if self._streams or self._ends or (flush and not self._flushed):
            self._seal(flush)
        while self.send() and self._connection.ready(self._queue[0].answer):
            if not self._take_answer():
                self.send()
                return

    def make_room(self) -> None:
        """Raise any error that was kept, and wait until fewer than WINDOW parcels are queued."""
        self._raise_deferred()
        if self._due:  # an error interrupted the last call before it could seal
            self._seal()
        if len(self._queue) >= WINDOW:
            self.drain(WINDOW - 1)

    def drain(self, leave: int = 0) -> None:
        """Wait until the shard has answered all but `leave` of the queued parcels."""
        self._raise_deferred()
        for _ in waits.naps(self._connection.left()):
            while len(self._queue) > leave and self.send():
                # The parcel may keep failing, so go back to the outer loop, which has the timeout.
                if not self._take_answer():
                    break
            if len(self._queue) <= leave:
                return
        raise self._connection.too_late(self._shard)

    def send(self) -> bool:
        """Send the parcels that need it. False if none is queued, or the shard is down."""
        connection, shard, queue = self._connection, self._shard, self._queue
        if not queue or not connection.is_up(shard):
            return False
        settled = queue[0].parcel.number - 1
        for sent in queue:
            if sent.answer is None:
                sent.answer = connection.send(shard, "add", self._writer, settled, sent.parcel)
        return True

    def _take_answer(self) -> bool:
        """Wait for the answer to the oldest parcel. False if that has to be sent again."""
        connection, shard, queue = self._connection, self._shard, self._queue
        try:
            reply = connection.receive(shard, queue[0].answer)
        except Exception:
            # Even if it is only late: a connection that was reset shows no error until it is used.
            self._forget_answers()
            raise
        if reply is None or reply.value is False:
            self._forget_answers()
            return False
        steps = len(queue.popleft().parcel.streams)
        if isinstance(reply.value, Exception):
            lost = f"up to {steps} steps of earlier calls" if steps else "steps of `extend_from`"
            raise RuntimeError(f"shard {shard} lost {lost}: {reply.value!r}") from reply.value
        return True

    def _forget_answers(self) -> None:
        """Have every queued parcel sent again. The shard skips those that it already has."""
        for sent in self._queue:
            sent.answer = None
