"""Makes this process's batches from the shards' shares, on demand or ahead of it."""

import dataclasses
import itertools
import weakref
from concurrent import futures
from typing import Any

import numpy as np

from ..._base.types import Array
from ..._native.constants import NO_STREAM
from ..._native.replay import Among, Query
from ..._steps.lookahead import Check, Finish, Lookahead
from ..._steps.queries import check_size
from ..._steps.relabelling import with_rows
from ...batch import Batch
from ...hindsight import Hindsight
from . import _ids, _pace, _shares
from ._connection import Connection
from ._front import Front
from ._sampler import Draw, Request, Sampler
from ._shares import Share


@dataclasses.dataclass(eq=False)
class _Round:
    """Batches that are drawn ahead together, with one call to each shard."""

    request: Request
    size: int = 0
    future: futures.Future[list[Draw]] | None = None


class Reader:
    def __init__(self, connection: Connection, front: Front, sampler: Sampler) -> None:
        self._connection, self._front, self._sampler = connection, front, sampler
        self.ahead = Lookahead(connection.plan.prefetch)
        self._round: _Round | None = None  # one that has room for more
        # Two rounds can be on their way.
        self._threads = futures.ThreadPoolExecutor(2, "goreplay-prefetch")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.ahead.close()

    def sample(
        self, ahead: Lookahead, count: int, query: Query, hindsight: Hindsight | None, check: Check
    ) -> tuple[Batch, Draw]:
        check_size(count, query)
        table, by_id = (
            self._front.delivering(),
            query._replace(draw=False, beta=0.0, batches=0, full=False),
        )
        among = Among(query.burn_in, query.length, query.cross_episodes) if query.full else Among()
        request = Request(count, among._replace(newest=query.newest), by_id, max(query.batches, 1))
        if table.settings.max_draws:  # a batch that is drawn ahead may be dropped, with its draws
            ahead = Lookahead(0)
        if hindsight:
            # The caller's functions stay in this process. A shard only asks whether there are any.
            stand_ins: dict[str, Any] = {
                "compute_reward": bool,
                "compute_terminated": hindsight.compute_terminated and bool,
            }
            request = request._replace(
                hindsight=dataclasses.replace(hindsight, ratio=1, **stand_ins),
                ratio=hindsight.ratio,
            )
            if self._front.layout():  # a mistake should be raised before it counts as a draw
                table.reader.plan(count, query, hindsight)
        if ahead.depth:  # a `clear` or a `remove` reaches every shard, so one is enough to ask
            everyone = self._connection.everyone
            self._connection.refresh(itertools.islice(filter(self._connection.is_up, everyone), 1))
        draw = ahead.take(
            (table.resets, self._connection.resets, request),
            lambda: self.wait_and_draw(request, check, ahead.depth > 0),
            # Half of the batches are then on their way while the others are used.
            lambda: self._start(request, (ahead.depth + 1) // 2),
        )
        # A batch is unpacked only when it is due. Those that wait then stay compressed,
        # and the same few blocks serve again and again.
        self._front.layout()
        reader, plan = table.reader, table.reader.plan(count, query, hindsight)
        arrays = _shares.join(plan, draw.shares, reader.outputs.empty)
        weights = arrays[plan.places["weights"]]
        weights[...] = (draw.weights**query.beta).reshape(weights.shape)
        if not query.length:
            arrays[plan.places["ids"]][...] = draw.ids.reshape(weights.shape)
        return reader.assemble(plan, arrays, query, hindsight), draw

    def wait_and_draw(self, request: Request, check: Check = bool, ahead: bool = False) -> Draw:
        def attempt() -> Draw:
            check()
            return self._sampler.draw(request, 1, ahead)[0]

        if self._connection.plan.rate_limit:
            return _pace.in_turn(self._connection, False, attempt)
        return attempt()

    def _start(self, request: Request, size: int) -> Finish[Draw]:
        """Book a batch in a round, which begins when it has `size` of them or one is due."""
        batches = self._round
        if not batches or batches.future or batches.request != request:
            batches = self._round = _Round(request)
        batches.size += 1
        if batches.size >= size:
            self._round = None
            self._begin(batches)

        def finish() -> Draw | None:
            future = self._begin(batches)
            if futures.wait([future], self._connection.left()).not_done:
                raise self._connection.timed_out("the shards to send a batch")
            # If it has failed, the caller draws for itself, and so either waits or gets the error.
            draws = [] if future.cancelled() or future.exception() else future.result()
            return draws.pop() if draws else None

        return finish

    def _begin(self, batches: _Round) -> futures.Future[list[Draw]]:
        batches.future = batches.future or self._threads.submit(self._fetch, weakref.ref(batches))
        return batches.future

    def _fetch(self, reference: "weakref.ref[_Round]") -> list[Draw]:
        if not (batches := reference()):  # the caller has gone on to other arguments
            return []
        self._connection.begin()
        return self._sampler.draw(batches.request, batches.size, ahead=True)

    def get(self, ids: Array, query: Query) -> Batch:
        check_size(len(ids), query)
        if (ids < (-1 if query.mask else 0)).any():
            raise IndexError(f"step {ids.min()} was never added")
        connection, table = self._connection, self._front.delivering()
        places = _ids.by_shard(_ids.checked(ids), connection.plan.shards)
        try:
            replies = connection.insist(
                "get", {x: (ids[rows], query) for x, rows in places.items()}
            )
        except IndexError:
            connection.census()  # so that this process knows which steps are gone
            raise
        self._front.layout()
        layout, reader = table.filled(), table.reader
        shares = [(places[x], Share(*reply.value)) for x, reply in replies.items() if reply.value]
        unanswered = [places[x] for x, reply in replies.items() if not reply.value]
        if len(left := np.concatenate([np.flatnonzero(ids < 0), *unanswered])) or not shares:
            blank = reader.arrays(np.full(len(left), -1), query)
            shares.append((left, _shares.pack(*blank, layout, table.engine.empty)))
        plan = reader.plan(len(ids), query)
        return reader.assemble(plan, _shares.join(plan, shares, reader.outputs.empty), query, None)

    def history(self, obs: Any, streams: Array, writer: str, places: dict[int, list[int]]) -> Any:
        """The stacks for these streams, with those in some `places` made by each shard."""
        table, numbers = self._front.table, streams.reshape(-1)
        part = table.filled().obs
        columns = [x if streams.ndim else x[None] for x in part.columns("obs", obs, streams.shape)]

        def packed(rows: Any) -> list[Any]:
            return [leaf.packed(x[rows]) for leaf, x in zip(part.leaves, columns, strict=True)]

        stacks = table.reader.stacks(packed(slice(None)), numbers, None)
        calls = {x: (writer, numbers[at].tolist(), packed(at)) for x, at in places.items()}
        for shard, reply in self._connection.insist("history", calls).items():
            rows = np.array(places[shard])
            # A shard that has had no step has no frames either. Nor has a stream that nobody has.
            found = reply.value or table.reader.stacks(
                packed(rows), np.full(len(rows), NO_STREAM), None
            )
            for leaf, values in enumerate(found):
                stacks[leaf] = with_rows(stacks[leaf], numbers.shape, rows, values)
        return table.reader.observation(x if streams.ndim else x[0] for x in stacks)
