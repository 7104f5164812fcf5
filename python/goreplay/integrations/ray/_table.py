"""ShardedTable: one process's side of a sharded buffer. All of its handles there share it."""

import contextlib
import copy
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import ray

from ... import _stored
from ..._base import waits
from ..._base.types import Array
from ..._native.replay import Among, Query, Steps
from ..._schema.layout import Layout
from ..._schema.parts import Part
from ..._steps import copying, pacing
from ..._steps.interface import BufferTable
from ..._steps.lookahead import Check, Lookahead
from ..._steps.table import StepTable
from ...batch import Batch
from ...buffer import ReplayBuffer
from ...hindsight import Hindsight
from . import _dealing, _ids, _local, _pace, _tasks
from ._checkpoints import Saved
from ._connection import Calls, ClosedError, Connection, check_actor_options, start_shards, why_few
from ._front import Front
from ._kv_store import KeyValueStore
from ._limited import LimitedSampler
from ._messages import Status
from ._plan import Plan
from ._reader import Reader
from ._sampler import Request, Sampler
from ._updates import Updates, ages_of
from ._writer import OWN_STREAM, Writer

_ONE_POLL_SECONDS = 1.0  # `wait_for` asks the shards once, however short its timeout

# By the name of their buffer. Tables outlive their handles, so that a stream goes on from one Ray
# task or method call to the next.
_tables: dict[str, "ShardedTable"] = {}


class ShardedTable(BufferTable):
    def __init__(self, connection: Connection, creator: bool) -> None:
        self.connection, self.plan = connection, connection.plan
        kind = LimitedSampler if self.plan.settings.max_draws else Sampler
        self._front, self._sampler = Front(connection), kind(connection, creator)
        self._writer = Writer(connection, self._front)
        self._reader = Reader(connection, self._front, self._sampler)
        self._updates = Updates(connection, self._sampler, _tasks.at_each_end(_end_task))
        self.streams, self.closed, self.direct = self._front.table.streams, False, False
        self.settings = copy.copy(self.plan.settings)
        self.settings.capacity, self.settings.rate_limit = self.plan.capacity, self.plan.rate_limit

    def __reduce__(self) -> tuple[Any, ...]:
        return _join, (self.plan, self.connection.actors, self.connection.seen)

    @property
    def layout(self) -> Layout | None:  # type: ignore[override]
        return self._front.table.layout

    @property
    def suggested(self) -> dict[str, Part]:
        return self._front.table.suggested

    @suggested.setter
    def suggested(self, parts: dict[str, Part]) -> None:
        self._front.table.suggested = parts

    def check_open(self) -> None:
        if self.closed:
            raise ValueError("the buffer is closed")

    @contextlib.contextmanager
    def calling(self, reads: bool = False, most: float | None = None) -> Iterator[None]:
        """Surrounds each public call: starts its timeout, and gives any warnings after it.

        A shard takes one process's calls in order, so a read sees the steps that are sent here.
        """
        self.check_open()
        self.connection.begin(most)
        if reads:
            self._writer.push()
        yield
        self.connection.give_warnings()

    def find_layout(self) -> Layout | None:
        self.check_open()
        self.connection.begin()
        return self._front.layout()

    def add(self, step: Steps, stream: int) -> None:
        # `calling` is spelt out, since it would take a tenth of the time.
        self.check_open()
        self.connection.begin()
        self._writer.add(step, stream)
        self.connection.give_warnings()

    def add_many(self, steps: Steps, stream: Any, stride: int, where: Any = None) -> None:
        with self.calling():
            self._writer.add_many(steps, stream, stride, where)

    def add_unpaired(self, steps: Steps, stream: int) -> None:
        self.add_many(steps, stream, 0)

    def end_episode(self, stream: int) -> None:
        with self.calling():
            self._writer.end_episode(stream)

    def end_asked(self, stream: int | None) -> None:
        with self.calling():
            self._writer.end_asked(OWN_STREAM if stream is None else stream)

    def flush(self) -> None:
        self._writer.flush()
        self.connection.deliver_held()
        self.connection.doubt()

    def end_task(self) -> None:
        """Whoever waits for this Ray task or actor method must then find its updates applied."""
        self.connection.doubt()
        with contextlib.suppress(ClosedError):
            self.connection.settle()

    def let_go(self) -> None:
        """Send what is waiting, and wait for nothing. A finalizer may call it at any time."""
        self._writer.push()
        self._writer.hand_over()
        self.connection.send_held()

    def extend_from(self, source: BufferTable) -> None:
        if source is self:
            raise ValueError("a buffer cannot be extended from itself")
        self.check_open()
        if not (theirs := source.find_layout()):
            return
        # `stored_ids` leaves out any shard that is down, and `pieces` waits for it.
        sharded = isinstance(source, ShardedTable) and source._whole_census()
        total, offset = sum(x.stored for x in sharded) if sharded else len(source.stored_ids()), 0
        with self.calling():
            copying.check_stacking(self.settings, source.settings)
            shown = copying.layout_for(self.settings, theirs)
            copying.check_alike(self._front.layout() or shown, theirs)
            if self.plan.rate_limit:
                _pace.wait_to_add(self.connection)
            copying.check_alike(self._front.propose(shown), theirs)
            deal = _dealing.Deal(self.plan, total, self._whole_census())
            for _, table in source.pieces():
                step_bytes = table.stats()["bytes_per_step"]
                for shard, (ids, ends) in enumerate(deal.shares(table, offset)):
                    for portion in _dealing.portions(ids, ends, step_bytes):
                        piece = _dealing.piece(table, portion)
                        self.connection.begin()  # each piece gets the whole timeout
                        self._writer.send_table(shard, piece)
                offset += len(table.stored_ids())

    def _whole_census(self) -> list[Status]:
        with self.calling():
            self._writer.flush()
            replies = self.connection.insist("status", self.connection.everyone)
            return [reply.status for reply in replies.values()]

    def pieces(self) -> Iterator[tuple[Array, StepTable]]:
        _stored.register()
        offset = 0
        for shard in self.connection.everyone:
            ids, ends, step_bytes = self._insist("episodes", {shard: ()})[shard]
            in_order = np.sort(ids)
            for portion in _dealing.portions(ids, ends, step_bytes):
                if found := self._insist("piece", {shard: (portion,)})[shard]:
                    table, copied = found
                    yield offset + np.searchsorted(in_order, portion[copied]), table
            offset += len(ids)

    def read(
        self, count: int, ids: Array | None, query: Query, hindsight: Hindsight | None = None
    ) -> Batch:
        if ids is None:
            return self.draw_ahead(self._reader.ahead, count, query, hindsight, self.check_open)
        with self.calling(reads=True):
            return self._reader.get(ids, query)

    def draw_ahead(
        self, ahead: Lookahead, count: int, query: Query, hindsight: Hindsight | None, check: Check
    ) -> Batch:
        with self.calling(reads=True):
            batch, draw = self._reader.sample(ahead, count, query, hindsight, check)
            self._updates.after_draw(draw, self._writer.calls)
            return batch

    def sample_episodes(self, count: int, max_length: int, query: Query) -> Batch:
        request = Request(count, Among(length=max_length, episodes=True, newest=query.newest))
        with self.calling(reads=True):
            while True:
                draw = self._reader.wait_and_draw(request)
                lengths = draw.priorities
                # Between the two calls, an episode's start may be overwritten, or any step removed.
                with contextlib.suppress(IndexError):
                    batch = self._reader.get(draw.ids, query._replace(length=int(lengths.max())))
                    if int(batch.valid.sum()) == lengths.sum():
                        return batch
                self._sampler.take_back(draw.ids, episodes=True)
                if self.connection.left() == 0:
                    raise self.connection.timed_out("episodes that stay until they have been read")

    def group_episodes(self) -> tuple[Array, Array]:
        found, none = self._ask("episodes"), np.empty(0, np.int64)
        lengths = np.concatenate([none, *(np.diff(ends, prepend=0) for _, ends, _ in found)])
        return np.concatenate([none, *(ids for ids, _, _ in found)]), np.cumsum(lengths)

    def stored_ids(self, shuffled: bool = False) -> Array:
        ids = np.concatenate([np.empty(0, np.int64), *self._ask("ids")])
        return self._sampler.random.permutation(ids) if shuffled else ids

    def still_stored(self, ids: Array) -> Array:
        ages, sizes = ages_of(self.connection, ids)
        down = ~np.isin(_ids.shards_of(ids, self.plan.shards), [*self.connection.heard.copy()])
        return ids[down | ((ages >= 0) & (ages < sizes))]

    def history(self, obs: Any, streams: Array) -> Any:
        with self.calling():
            layout = self._front.layout()
            stacks = self._front.delivering().history(obs, streams)
            if not layout or not (unsure := self._writer.unsure(streams.ravel().tolist())):
                return stacks
            self._writer.push()
            return self._reader.history(obs, streams, self._writer.name, unsure)

    def use_device(self, device: str | None) -> None:
        self.check_open()
        self._front.use_device(device)
        self.settings.device = device

    def clear(self) -> None:
        with self.calling():
            self._writer.flush()
            self.connection.insist("clear", self.connection.everyone)
            self._front.table.clear()

    def size(self) -> int:
        with self.calling(reads=True):
            return sum(status.size for status in self.connection.census().values())

    def summary(self) -> str:
        plan = self.plan
        return "closed" if self.closed else f"{plan.shards} shards for {plan.capacity} steps"

    def wait_for(self, size: int, timeout: float | None) -> None:
        warmup = pacing.Warmup(self.plan.rate_limit, size, timeout)
        start = time.monotonic()
        for _ in waits.naps(timeout):
            left = None if timeout is None else start + timeout - time.monotonic()
            with self.calling(
                reads=True, most=None if left is None else max(left, _ONE_POLL_SECONDS)
            ):
                census = self.connection.census()
            stored, _added, sampled = _pace.totals(census.values())
            if stored >= size:
                return
            warmup.check(stored, sampled)
            time.sleep(_pace.POLL_SECONDS)
        raise TimeoutError(
            f"the buffer has {stored} of {size} steps after {timeout:g} s. "
            f"{why_few(census)}{warmup.advice}"
        )

    def _ask(self, method: str) -> list[Any]:
        """The values from the shards that are up."""
        with self.calling(reads=True):
            return [x.value for x in self.connection.ask(method, self.connection.everyone).values()]

    def _insist(self, method: str, calls: Calls) -> dict[int, Any]:
        with self.calling(reads=True):
            return {x: reply.value for x, reply in self.connection.insist(method, calls).items()}

    def destroy(self) -> None:
        self.closed = True
        self.connection.begin()
        self.connection.drop_held()
        self._reader.close()
        self._writer = Writer(self.connection, self._front)  # frees any unsent steps
        _tables.pop(self.plan.name, None)
        if self.connection.connected():
            for actor in self.connection.actors:
                ray.kill(actor)
            self.connection.kv_store.erase()

    def stats(self) -> dict[str, float]:
        shards = self._ask("stats")
        names = ReplayBuffer(1, sampler=self.plan.settings.sampler).stats()
        stats = {name: sum(shard[name] for shard in shards) for name in names}
        stats["capacity"] = self.plan.capacity
        rows = sum(shard["rows"] for shard in shards)
        stats["bytes_per_step"] = stats["bytes"] / rows if rows else 0.0
        if self.plan.settings.prioritized:
            drawable = [shard for shard in shards if shard["priority_total"]]
            stats["priority_min"] = min((x["priority_min"] for x in drawable), default=0.0)
            stats["priority_max"] = max((x["priority_max"] for x in drawable), default=0.0)
        restarts, lost = map(sum, zip(*self.connection.seen, strict=True))
        down = self.plan.shards - len(shards)
        extra = {"shards": self.plan.shards, "shards_down": down, "restarts": restarts}
        return {**stats, **extra, "steps_lost": lost}

    def layout_to_update(self, ids: Array) -> Layout | None:
        if not (layout := self.find_layout()):  # the ids may be from before a load
            _checked(ids)
        return layout

    def update_priorities(self, ids: Array, errors: Array) -> int:
        with self.calling(reads=True):
            wide = errors.astype(np.float64).ravel()
            return self._updates.priorities(_checked(ids), wide, self._writer.calls)

    def update_extras(self, ids: Array, columns: list[Array | None]) -> int:
        flat = [x if x is None else x.reshape(ids.size, *x.shape[ids.ndim :]) for x in columns]
        with self.calling(reads=True):
            return self._updates.send(
                "update_extras",
                _checked(ids),
                lambda rows: ([x if x is None else x[rows] for x in flat],),
            )

    def update_rewards(self, ids: Array, owners: Array, rewards: Array) -> int:
        values = rewards.reshape(ids.size, len(owners))
        with self.calling(reads=True):
            return self._updates.send(
                "update_rewards", _checked(ids), lambda rows: (owners, values[rows])
            )

    def remove(self, ids: Array) -> int:
        with self.calling(reads=True):
            return self._updates.remove(_checked(ids))

    def priorities(self, ids: Array) -> Array:
        with self.calling():
            places, found = _ids.by_shard(_checked(ids), self.plan.shards), np.zeros(ids.shape)
        calls = {shard: (ids.flat[rows],) for shard, rows in places.items()}
        for shard, values in self._insist("priorities", calls).items():
            found.flat[places[shard]] = values
        return found


def _checked(ids: Array) -> Array:
    return _ids.checked(ids.ravel())


def _end_task() -> None:
    with contextlib.ExitStack() as each:  # so that one buffer's timeout leaves out no other
        for table in _tables.copy().values():
            each.callback(table.end_task)


def create(plan: Plan, actor_options: Any, saved: Saved | None = None) -> ShardedTable:
    """Start the shards of a new or a saved buffer, and return the creator's table."""
    options = check_actor_options(actor_options)
    _local.connect()
    kv_store = KeyValueStore(plan.name)
    with contextlib.ExitStack() as undo:
        undo.callback(kv_store.erase)
        kv_store.put("open", True)
        if saved:
            kv_store.put("checkpoint", saved.files)
            if _dealing.is_needed(plan, saved.files, saved.capacity):
                kv_store.put("dealt", saved.files)
        table = ShardedTable(
            Connection(plan, start_shards(plan, options), [(0, 0)] * plan.shards), True
        )
        undo.callback(table.destroy)
        table.connection.begin()
        replies = table.connection.insist("started", table.connection.everyone).values()
        # The shards' own parts count, since an older manifest may list agents in another order.
        if saved and (parts := next((x.value for x in replies if x.value), saved.parts)):
            kv_store.put("parts", parts)
        undo.pop_all()
    _tables[plan.name] = table
    return table


def _join(plan: Plan, actors: list[Any], seen: list[tuple[int, int]]) -> ShardedTable:
    """Unpickle a table: this process's own for that buffer, made now if it has none."""
    return _tables.get(plan.name) or _tables.setdefault(
        plan.name, ShardedTable(Connection(plan, actors, seen), False)
    )
