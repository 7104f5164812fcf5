"""ShardedTable: one process's side of a sharded buffer. All of its handles there share it."""

import contextlib
import copy
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import ray

from ..._base import waits
from ..._base.types import Array
from ..._native.handle import Engine
from ..._native.replay import Query, Steps
from ..._schema.layout import Layout
from ..._steps import pacing
from ..._steps.interface import BufferTable
from ..._steps.streams import Streams
from ...batch import Batch
from ...buffer import ReplayBuffer
from ...hindsight import Hindsight
from . import _ids, _local, _pace
from ._checkpoints import Saved
from ._connection import Connection, check_actor_options, start_shards, why_few
from ._kv_store import KeyValueStore
from ._plan import Plan
from ._reader import Reader
from ._unsupported import refuse, refuse_given
from ._writer import OWN_STREAM, Writer

# By the name of their buffer. Tables outlive their handles, so that a stream goes on from one Ray
# task or method call to the next.
_tables: dict[str, "ShardedTable"] = {}


class ShardedTable(BufferTable):
    def __init__(self, connection: Connection, creator: bool) -> None:
        self.connection, self.plan = connection, connection.plan
        self.writer, self.reader = Writer(connection), Reader(connection, creator)
        self.streams, self.closed, self.direct = Streams(Engine()), False, False
        self.settings = copy.copy(self.plan.settings)
        self.settings.capacity, self.settings.rate_limit = self.plan.capacity, self.plan.rate_limit

    def __reduce__(self) -> tuple[Any, ...]:
        return _join, (self.plan, self.connection.actors, self.connection.seen)

    def check_open(self) -> None:
        if self.closed:
            raise ValueError("the buffer is closed")

    @contextlib.contextmanager
    def calling(self, reads: bool = False) -> Iterator[None]:
        """Surrounds each public call, and gives any warnings after it.

        A shard takes one process's calls in order, so a read sees the steps that are sent here.
        """
        self.check_open()
        if reads:
            self.writer.push()
        yield
        self.connection.give_warnings()

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        refuse("this method")

    extend_from = draw_ahead = sample_episodes = group_episodes = still_stored = _refuse
    history = clear = use_device = end_episode = _refuse

    def find_layout(self) -> Layout | None:
        self.check_open()
        return self.writer.layout()

    def add(self, step: Steps, stream: int) -> None:
        with self.calling():
            self.writer.add(step, stream)

    def add_many(self, steps: Steps, stream: Any, stride: int, where: Any = None) -> None:
        with self.calling():
            self.writer.add_many(steps, stream, stride, where)

    def end_asked(self, stream: int | None) -> None:
        self.check_open()
        self.writer.end_episode(OWN_STREAM if stream is None else stream)

    def read(
        self, count: int, ids: Array | None, query: Query, hindsight: Hindsight | None = None
    ) -> Batch:
        refuse_given(batches=query.batches > 0, hindsight=hindsight is not None, full=query.full)
        with self.calling(reads=True):
            if ids is not None:
                return self.reader.get(ids, query)
            return self.reader.sample(count, query._replace(draw=False, beta=0.0), query.beta)

    def size(self) -> int:
        with self.calling(reads=True):
            return sum(status.size for status in self.connection.census().values())

    def summary(self) -> str:
        plan = self.plan
        return "closed" if self.closed else f"{plan.shards} shards for {plan.capacity} steps"

    def wait_for(self, size: int, timeout: float | None) -> None:
        warmup = pacing.Warmup(self.plan.rate_limit, size, timeout)
        for _ in waits.naps(timeout):
            with self.calling(reads=True):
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

    def _ask(self, method: str, calls: Any) -> list[Any]:
        with self.calling(reads=True):
            return [reply.value for reply in self.connection.ask(method, calls).values()]

    def destroy(self) -> None:
        self.closed = True
        self.reader.close()
        self.writer = Writer(self.connection)  # frees the steps that were waiting to be sent
        _tables.pop(self.plan.name, None)
        if self.connection.connected():
            for actor in self.connection.actors:
                ray.kill(actor)
            self.connection.kv_store.erase()

    def stats(self) -> dict[str, float]:
        shards = self._ask("stats", self.connection.everyone)
        names = ReplayBuffer(1, sampler=self.plan.settings.sampler).stats()
        stats = {name: sum(shard[name] for shard in shards) for name in names}
        stats["capacity"] = self.plan.capacity
        stats["bytes_per_step"] = stats["bytes"] / stats["size"] if stats["size"] else 0.0
        if self.plan.settings.prioritized:
            drawable = [shard for shard in shards if shard["priority_total"]]
            stats["priority_min"] = min((x["priority_min"] for x in drawable), default=0.0)
            stats["priority_max"] = max((x["priority_max"] for x in drawable), default=0.0)
        restarts, lost = map(sum, zip(*self.connection.seen, strict=True))
        down = self.plan.shards - len(shards)
        extra = {"shards": self.plan.shards, "shards_down": down, "restarts": restarts}
        return {**stats, **extra, "steps_lost": lost}

    def stored_ids(self, shuffled: bool = False) -> Array:
        if shuffled:
            refuse("`epoch`")
        return np.concatenate([np.empty(0, np.int64), *self._ask("ids", self.connection.everyone)])

    def update_priorities(self, ids: Array, errors: Array) -> int:
        steps, values = _ids.checked(ids).ravel(), errors.ravel()
        # Checked here, so that no shard takes its share of an update that another would refuse.
        self.plan.settings.check_errors("errors", values[steps >= 0])
        return self._update("update_priorities", steps, lambda rows: (values[rows],))

    def update_extras(self, ids: Array, columns: list[Array | None]) -> int:
        flat = [x if x is None else x.reshape(ids.size, *x.shape[ids.ndim :]) for x in columns]
        return self._update(
            "update_extras", ids, lambda rows: ([x if x is None else x[rows] for x in flat],)
        )

    def update_rewards(self, ids: Array, owners: Array, rewards: Array) -> int:
        values = rewards.reshape(ids.size, len(owners))
        return self._update("update_rewards", ids, lambda rows: (owners, values[rows]))

    def _update(self, method: str, ids: Array, share: Callable[[Array], tuple[Any, ...]]) -> int:
        """Send each shard that is up its ids, and its `share` of the other arguments."""
        ids = _ids.checked(ids).ravel()
        places = _ids.by_shard(ids, self.plan.shards).items()
        calls = {shard: (ids[rows], *share(rows)) for shard, rows in places}
        return sum(self._ask(method, calls))

    def priorities(self, ids: Array) -> Array:
        steps = _ids.checked(ids)
        places, found = _ids.by_shard(steps.ravel(), self.plan.shards), np.zeros(steps.shape)
        calls = {shard: (steps.flat[rows],) for shard, rows in places.items()}
        with self.calling(reads=True):
            replies = self.connection.insist("priorities", calls)
        for shard, reply in replies.items():
            found.flat[places[shard]] = reply.value
        return found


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
            if saved.parts:
                kv_store.put("parts", saved.parts)
        table = ShardedTable(
            Connection(plan, start_shards(plan, options), [(0, 0)] * plan.shards), True
        )
        undo.callback(table.destroy)
        table.connection.insist("started", table.connection.everyone)
        undo.pop_all()
    _tables[plan.name] = table
    return table


def _join(plan: Plan, actors: list[Any], seen: list[tuple[int, int]]) -> ShardedTable:
    """Unpickle a table: this process's own for that buffer, made now if it has none."""
    return _tables.get(plan.name) or _tables.setdefault(
        plan.name, ShardedTable(Connection(plan, actors, seen), False)
    )
