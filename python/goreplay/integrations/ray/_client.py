"""One process's side of a sharded buffer. All of its handles in the process share it."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import ray

from ..._base.types import Array
from ..._schema.arrays import to_update
from ..._schema.layout import Layout
from ...buffer import ReplayBuffer
from . import _ids, _local
from ._checkpoints import Saved
from ._connection import Connection, check_actor_options, start_shards
from ._kv_store import KeyValueStore
from ._plan import Plan
from ._reader import Reader
from ._writer import Writer

# Clients, by the name of their buffer. They outlive their handles, so that a stream goes on from
# one Ray task or method call to the next.
_clients: dict[str, "Client"] = {}


class Client:
    def __init__(self, connection: Connection, creator: bool) -> None:
        self.connection, self.plan = connection, connection.plan
        self.writer, self.reader = Writer(connection), Reader(connection, creator)
        self.closed = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _join, (self.plan, self.connection.actors, self.connection.seen)

    def destroy(self) -> None:
        self.closed = True
        self.reader.close()
        self.writer = Writer(self.connection)  # frees the steps that were waiting to be sent
        _clients.pop(self.plan.name, None)
        if self.connection.connected():
            for actor in self.connection.actors:
                ray.kill(actor)
            self.connection.kv_store.erase()

    def stats(self) -> dict[str, float]:
        shards = [
            reply.value for reply in self.connection.ask("stats", self.connection.everyone).values()
        ]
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

    def ids(self) -> Array:
        replies = self.connection.ask("ids", self.connection.everyone).values()
        return np.concatenate([np.empty(0, np.int64), *(reply.value for reply in replies)])

    def update_priorities(self, ids: Any, errors: Any) -> int:
        steps, values = (array.ravel() for array in to_update(_ids.checked(ids), errors))
        # Checked here, so that no shard takes its share of an update that another would refuse.
        self.plan.settings.check_errors("errors", values[steps >= 0])
        return self._update("update_priorities", steps, lambda rows: (values[rows],))

    def update_extras(self, ids: Any, extras: Any) -> int:
        steps = _ids.checked(ids)
        columns = [
            None if x is None else x.reshape(steps.size, *x.shape[steps.ndim :])
            for x in self._layout().extras_update(extras, steps.shape)
        ]
        return self._update(
            "update_extras",
            steps,
            lambda rows: ([None if x is None else x[rows] for x in columns],),
        )

    def update_rewards(self, ids: Any, new: Any) -> int:
        steps = _ids.checked(ids)
        owners, values = self._layout().rewards_update(new, steps.shape)
        values = values.reshape(steps.size, len(owners))
        return self._update("update_rewards", steps, lambda rows: (owners, values[rows]))

    def _update(self, method: str, ids: Array, share: Callable[[Array], tuple[Any, ...]]) -> int:
        """Send each shard that is up its ids, and its `share` of the other arguments."""
        ids = ids.ravel()
        places = _ids.by_shard(ids, self.plan.shards).items()
        calls = {shard: (ids[rows], *share(rows)) for shard, rows in places}
        return sum(reply.value for reply in self.connection.ask(method, calls).values())

    def _layout(self) -> Layout:
        if layout := self.writer.layout():
            return layout
        raise IndexError("no step was ever added: the buffer is empty")

    def priorities(self, ids: Any) -> Array:
        steps = _ids.checked(ids)
        places, found = _ids.by_shard(steps.ravel(), self.plan.shards), np.zeros(steps.shape)
        calls = {shard: (steps.flat[rows],) for shard, rows in places.items()}
        for shard, reply in self.connection.insist("priorities", calls).items():
            found.flat[places[shard]] = reply.value
        return found


def create(plan: Plan, actor_options: Any, saved: Saved | None = None) -> Client:
    """Start the shards of a new or a saved buffer, and return the creator's client."""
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
        client = Client(Connection(plan, start_shards(plan, options), [(0, 0)] * plan.shards), True)
        undo.callback(client.destroy)
        client.connection.insist("started", client.connection.everyone)
        undo.pop_all()
    _clients[plan.name] = client
    return client


def _join(plan: Plan, actors: list[Any], seen: list[tuple[int, int]]) -> Client:
    """Unpickle a client: this process's own for that buffer, made now if it has none."""
    return _clients.get(plan.name) or _clients.setdefault(
        plan.name, Client(Connection(plan, actors, seen), False)
    )
