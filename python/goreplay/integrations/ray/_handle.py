"""ShardedReplayBuffer: the public methods, which check their arguments."""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

from ..._base import checks, waits
from ..._base.checks import MAX_BATCH
from ..._base.devices import device_name, usable_device
from ..._base.types import Array
from ..._checkpoint import storing
from ..._checkpoint.storing import AS_SAVED
from ..._schema.arrays import to_indices, to_vector
from ..._steps import queries
from ..._steps.queries import Query
from ..._steps.table import table_of
from ...batch import Batch
from ...buffer import ReplayBuffer
from ...rate_limit import RateLimit
from . import _checkpoints, _client, _pace
from ._client import Client
from ._connection import why_few
from ._plan import Plan
from ._writer import FIRST_ROW, OWN_STREAM

_WRITE_BATCH, _TIMEOUT = 100, 600.0


class ShardedReplayBuffer:
    """A ReplayBuffer whose steps are spread over Ray actors. Pass it to tasks and actors.

    Args:
        capacity: of all shards together. Each holds an equal part, and a stream stays on one.
        shards: how many actors.
        write_batch: a process sends its steps to a shard when one stream has gathered this many.
        prefetch: batches to draw ahead, in a thread.
        timeout: the seconds to wait for a shard, or None for no limit.
        actor_options: Ray's options for placing each shard.
        options: those of ReplayBuffer, except `shared` and `Uniform(replace=False)`.

    Without a cluster it starts one on this machine. The shards last until this handle is closed,
    or this process ends.
    """

    def __init__(
        self,
        capacity: int,
        *,
        shards: int,
        write_batch: int = _WRITE_BATCH,
        prefetch: int = 0,
        timeout: float | None = _TIMEOUT,
        actor_options: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if "shared" in options:
            raise TypeError("a sharded buffer has no `shared` option: pass it to tasks and actors")
        seed = options.pop("seed", None)
        plan = Plan(
            capacity=capacity,
            shards=shards,
            rate_limit=options.pop("rate_limit", None),
            seed=int.from_bytes(os.urandom(16)) if seed is None else seed,
            directory=options.pop("directory", None),
            settings=table_of(ReplayBuffer(1, **options)).settings,
            write_batch=write_batch,
            prefetch=prefetch,
            timeout=timeout,
        )
        self._client, self._owner = _client.create(plan, actor_options), True

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_client": self._open(), "_owner": False}

    def _open(self) -> Client:
        if self._client.closed:
            raise ValueError("the buffer is closed")
        return self._client

    @contextlib.contextmanager
    def _reading(self) -> Iterator[Client]:
        """A shard takes one process's calls in order, so a read sees that process's adds."""
        client = self._open()
        client.writer.push()
        yield client
        client.connection.tell()

    @property
    def capacity(self) -> int:
        """The most steps that all shards hold together."""
        return self._client.plan.capacity

    def __len__(self) -> int:
        with self._reading() as client:
            return sum(status.size for status in client.connection.census().values())

    def __repr__(self) -> str:
        plan = self._client.plan
        size = (
            "closed" if self._client.closed else f"{plan.shards} shards for {plan.capacity} steps"
        )
        return f"<{type(self).__name__}: {size}, {plan.settings.sampler}>"

    def add(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any = False,
        *,
        stream: int | None = None,
        error: Any = None,
        extras: Any = None,
    ) -> None:
        """Check and copy one step. It reaches its shard with its batch, or at `flush`.

        Without `error` it gets the highest priority in that shard.
        """
        client = self._open()
        step = (obs, action, reward, next_obs, terminated, truncated, error, extras)
        client.writer.add(step, _key(stream))
        client.connection.tell()

    def add_vector(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any = False,
        *,
        stream: int | None = None,
        error: Any = None,
        extras: Any = None,
        where: Any = None,
    ) -> None:
        """Add one step from each environment. Each row has its own stream, as in ReplayBuffer."""
        client = self._open()
        steps = (obs, action, reward, next_obs, terminated, truncated, error, extras)
        first, stride = (FIRST_ROW, -1) if stream is None else (_key(stream), 1)
        client.writer.add_many(steps, first, stride, where)
        client.connection.tell()

    def extend(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any = False,
        *,
        stream: int | None = None,
        error: Any = None,
        extras: Any = None,
    ) -> None:
        """Add consecutive steps of one stream, over any number of episodes."""
        client = self._open()
        steps = (obs, action, reward, next_obs, terminated, truncated, error, extras)
        client.writer.add_many(steps, _key(stream), 0, None)
        client.connection.tell()

    def end_episode(self, stream: int | None = None) -> None:
        """Mark the stream's last step as truncated, unless it already ends an episode."""
        self._open().writer.end_episode(_key(stream))

    def flush(self) -> None:
        """Return once the shards have every step that this process has added."""
        client = self._open()
        client.writer.flush()
        client.connection.tell()

    def sample(
        self,
        batch_size: int,
        *,
        beta: float = 0.4,
        n_step: int | None = None,
        gamma: float | None = None,
    ) -> Batch:
        """Draw steps from all shards that are up, as if they were one buffer."""
        return self._sample(batch_size, self._steps(n_step, gamma), beta)

    def get(self, ids: Any, *, n_step: int | None = None, gamma: float | None = None) -> Batch:
        """The steps with these ids. Raises IndexError if an id is stale."""
        return self._get(ids, self._steps(n_step, gamma))

    def sample_sequences(
        self,
        batch_size: int,
        length: int,
        *,
        burn_in: int = 0,
        cross_episodes: bool = False,
        beta: float = 0.4,
    ) -> Batch:
        """Draw sequences of `burn_in + length` single steps, with the drawn step at `burn_in`."""
        return self._sample(batch_size, self._sequences(length, burn_in, cross_episodes), beta)

    def get_sequences(
        self, ids: Any, length: int, *, burn_in: int = 0, cross_episodes: bool = False
    ) -> Batch:
        """The sequences around these steps. Raises IndexError if an id is stale."""
        return self._get(ids, self._sequences(length, burn_in, cross_episodes))

    def _steps(self, n_step: int | None, gamma: float | None) -> Query:
        return queries.transitions(self._client.plan.settings, n_step, gamma)

    def _sequences(self, length: int, burn_in: int, cross_episodes: bool) -> Query:
        return queries.sequences(self._client.plan.settings, length, burn_in, cross_episodes)

    def _sample(self, batch_size: int, query: Query, beta: float) -> Batch:
        count = checks.integer("batch_size", batch_size, 1, MAX_BATCH)
        with self._reading() as client:
            return client.reader.sample(count, query, checks.real("beta", beta, 0))

    def _get(self, ids: Any, query: Query) -> Batch:
        with self._reading() as client:
            return client.reader.get(to_indices("ids", to_vector("ids", ids)), query)

    def update_priorities(self, ids: Any, errors: Any) -> int:
        """Set priorities from errors, and return how many were applied.

        Stale ids, the id -1 and the steps of a shard that is down are skipped.
        """
        with self._reading() as client:
            return client.update_priorities(ids, errors)

    def update_extras(self, ids: Any, extras: Any) -> int:
        """Overwrite the extras of steps, and return how many steps were changed."""
        with self._reading() as client:
            return client.update_extras(ids, extras)

    def ids(self) -> Array:
        """The ids of the stored steps: shard by shard, and oldest first in each."""
        with self._reading() as client:
            return client.ids()

    def stats(self) -> dict[str, float]:
        """Numbers for a logger, over the shards that are up. docs/ray.md explains each."""
        with self._reading() as client:
            return client.stats()

    def wait_for(self, size: int, timeout: float | None = None) -> None:
        """Return once others have filled the buffer to `size` steps, or raise TimeoutError."""
        size = checks.integer("size", size, 0, self.capacity)
        for _ in waits.naps(checks.timeout(timeout)):
            with self._reading() as client:
                census = client.connection.census()
            if (stored := sum(status.size for status in census.values())) >= size:
                return
            time.sleep(_pace.POLL_SECONDS)
        raise TimeoutError(
            f"the buffer has {stored} of {size} steps after {float(timeout or 0):g} s. "
            f"{why_few(census)}"
        )

    def save(self, path: storing.Path) -> None:
        """Flush, and write a checkpoint to a folder that every node sees.

        Whatever happens, it holds the old checkpoint or the new one, whole. From now on, a shard
        that dies comes back from it. If one dies during the call, it raises RuntimeError.
        """
        client = self._open()
        _checkpoints.save(client.connection, path, client.writer.flush)
        client.connection.tell()

    @storing.constructor
    def load(
        cls,
        path: storing.Path,
        *,
        device: Any = AS_SAVED,
        directory: storing.Path | None = None,
        rate_limit: RateLimit | None = AS_SAVED,
        write_batch: int = _WRITE_BATCH,
        prefetch: int = 0,
        timeout: float | None = _TIMEOUT,
        actor_options: dict[str, Any] | None = None,
    ) -> Self:
        """The buffer that `save` wrote, on new shards and with new ids.

        `device` and `rate_limit` are the saved buffer's unless given. The rest are not remembered.
        """
        saved = _checkpoints.read(path)
        device = usable_device(saved.settings.device) if device is AS_SAVED else device_name(device)
        plan = Plan(
            capacity=saved.capacity,
            shards=len(saved.files),
            settings=replace(saved.settings, device=device),
            rate_limit=saved.rate_limit if rate_limit is AS_SAVED else rate_limit,
            seed=saved.seed,
            directory=None if directory is None else storing.path_text("directory", directory),
            write_batch=write_batch,
            prefetch=prefetch,
            timeout=timeout,
        )
        buffer = cls.__new__(cls)
        buffer._client, buffer._owner = _client.create(plan, actor_options, saved), True
        return buffer

    def close(self) -> None:
        """On the handle that made the buffer, end the shards. On any other, only flush."""
        if self._client.closed:
            return
        if self._owner:
            self._client.destroy()
        else:
            self.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _key(stream: int | None) -> int:
    return OWN_STREAM if stream is None else checks.integer("stream", stream, 0, checks.MAX_STREAM)
