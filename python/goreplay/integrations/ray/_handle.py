"""ShardedReplayBuffer: the public methods, which check their arguments."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal

from ..._base import checks, waits
from ..._base.checks import MAX_BATCH
from ..._base.devices import device_name, usable_device
from ..._base.types import Array, Self
from ..._checkpoint import storing
from ..._checkpoint.storing import AS_SAVED
from ..._native.constants import NO_STREAM
from ..._schema.arrays import to_indices, to_vector
from ..._steps import pacing, queries
from ..._steps.queries import Query
from ..._steps.settings import Setting
from ..._steps.table import checked_streams, is_independent, table_of
from ..._steps.writes import Steps
from ...batch import Batch
from ...buffer import ReplayBuffer
from ...rate_limit import RateLimit
from ...samplers import Prioritized, Uniform
from . import _checkpoints, _client, _pace
from ._client import Client
from ._connection import why_few
from ._plan import Plan
from ._unsupported import Unsupported, refuse_given
from ._writer import FIRST_ROW, OWN_STREAM

_WRITE_BATCH, _TIMEOUT = 100, 600.0


class ShardedReplayBuffer:
    """A ReplayBuffer whose steps are spread over Ray actors. Pass it to tasks and actors.

    Without a cluster it starts one on this machine. The shards last until this handle is closed, or
    this process ends. After that, calls raise ValueError. Any call that waits for a shard raises
    TimeoutError after `timeout`.

    Args:
        capacity: of all shards together. Each holds an equal part, and a stream stays on one.
        shards: how many actors.
        write_batch: a process sends its steps to a shard when one stream has gathered this many.
        prefetch: batches to draw ahead, in a thread.
        timeout: the seconds to wait for a shard, or None for no limit.
        actor_options: Ray's options for placing each shard.
        options: those of ReplayBuffer, except `shared` and `Uniform(replace=False)`.

    Raises:
        TypeError, ValueError: an argument has the wrong type, or is out of range.
        TimeoutError: a shard has not started in time.
        MemoryError, OSError: a shard cannot make its buffer.
    """

    sampler = Setting[Uniform | Prioritized]("_client.plan.settings")
    n_step = Setting[int]("_client.plan.settings")
    gamma = Setting[float]("_client.plan.settings")
    history_length = Setting[int | None]("_client.plan.settings")
    padding = Setting[str]("_client.plan.settings")
    device = Setting[str | None]("_client.plan.settings")
    compress = Setting[bool]("_client.plan.settings")
    check_wiring = Setting[bool]("_client.plan.settings")
    rate_limit = Setting[RateLimit | None]("_client.plan")

    sample_episodes, episodes, epoch = Unsupported(), Unsupported(), Unsupported()
    extend_from, history_vector = Unsupported(), Unsupported()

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
            seed=int.from_bytes(os.urandom(16), "big") if seed is None else seed,
            directory=options.pop("directory", None),
            settings=table_of(ReplayBuffer(1, **options)).settings,
            write_batch=write_batch,
            prefetch=prefetch,
            timeout=timeout,
        )
        self._client, self._owner = _client.create(plan, actor_options), True

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_client": self._open(), "_owner": False}

    def __del__(self) -> None:
        """Send the waiting steps, which would otherwise stay in a task's worker for good."""
        if not getattr(self, "_owner", True):
            # Ray may have been shut down, and nobody is left to tell.
            with contextlib.suppress(Exception):
                self._client.writer.push()

    def _open(self) -> Client:
        if self._client.closed:
            raise ValueError("the buffer is closed")
        return self._client

    @contextlib.contextmanager
    def _reading(self) -> Iterator[Client]:
        """Send this process's waiting steps before a read, and give any warnings after it.

        A shard takes one process's calls in order, so the read then sees those steps.
        """
        client = self._open()
        client.writer.push()
        yield client
        client.connection.give_warnings()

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
        independent: bool = False,
        error: Any = None,
        extras: Any = None,
    ) -> None:
        """Check and copy one step. It is sent to its shard with others later, or at `flush`.

        Args:
            obs, action, reward, next_obs, terminated, truncated, extras: as for `ReplayBuffer.add`.
            stream: goes to the shard `stream % shards`. By default each process has its own.
            independent: as for `ReplayBuffer.add`.
            error: sets the step's priority. Without it the step gets the highest in its shard.

        Raises:
            TypeError, ValueError: a value does not fit the shape or dtype of the earlier steps.
            TimeoutError: the shard, or the rate limit, has held the call back for too long.
            RuntimeError: the shard failed to store the steps of an earlier call.
        """
        client = self._open()
        step = Steps(obs, action, reward, next_obs, terminated, truncated, error, extras)
        client.writer.add(step, _stream_number(stream, independent))
        client.connection.give_warnings()

    def add_vector(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any = False,
        *,
        stream: Any = None,
        independent: bool = False,
        error: Any = None,
        extras: Any = None,
        where: Any = None,
    ) -> None:
        """Add one step from each environment.

        Args:
            obs, action, reward, next_obs, terminated, truncated, error, extras: as for `add`, with
                a first axis that has a row for each environment.
            stream: as for `ReplayBuffer.add_vector`.
            independent: as for `add`.
            where: a flag for each row. Rows where it is False are skipped.

        Raises:
            As `add`. No row is added then.
        """
        client = self._open()
        steps = Steps(obs, action, reward, next_obs, terminated, truncated, error, extras)
        first, stride = (FIRST_ROW, -1) if stream is None else (checked_streams(stream), 1)
        if is_independent(stream, independent):
            first, stride = NO_STREAM, 0
        client.writer.add_many(steps, first, stride, where)
        client.connection.give_warnings()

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
        independent: bool = False,
        error: Any = None,
        extras: Any = None,
    ) -> None:
        """Add consecutive steps of one stream, over any number of episodes.

        Args:
            obs, action, reward, next_obs, terminated, truncated, error, extras: as for `add`, with
                time on the first axis.
            stream, independent: as for `add`.

        Raises:
            As `add`. No step is added then.
        """
        client = self._open()
        steps = Steps(obs, action, reward, next_obs, terminated, truncated, error, extras)
        client.writer.add_many(steps, _stream_number(stream, independent), 0, None)
        client.connection.give_warnings()

    def end_episode(self, stream: int | None = None) -> None:
        """Mark a stream's last step as truncated, unless it already ends an episode.

        Args:
            stream: as for `ReplayBuffer.end_episode`.
        """
        self._open().writer.end_episode(_stream_number(stream))

    def flush(self) -> None:
        """Wait until the shards have every step that this process has added.

        Raises:
            TimeoutError: a shard is down or busy for too long. Its steps are kept, to send again.
            RuntimeError: a shard failed to store some of the steps.
        """
        client = self._open()
        client.writer.flush()
        client.connection.give_warnings()

    def sample(
        self,
        batch_size: int,
        *,
        beta: float = 0.4,
        n_step: int | None = None,
        gamma: float | None = None,
        fields: Iterable[str] | None = None,
        batches: None = None,
        hindsight: None = None,
    ) -> Batch:
        """Draw steps from all shards that are up, as if they were one buffer.

        Args:
            batch_size: how many.
            beta: the exponent of the importance weights.
            n_step, gamma: for this call, in place of the buffer's.
            fields: as for `ReplayBuffer.sample`.
            batches, hindsight: not supported.

        Returns:
            A Batch with the leading shape (batch_size,).

        Raises:
            ValueError: no step has reached a shard, or every priority is 0.
            TimeoutError: the shards, or the rate limit, have held the call back for too long.
        """
        refuse_given(batches=batches is not None, hindsight=hindsight is not None)
        return self._sample(batch_size, self._steps(n_step, gamma, fields), beta)

    def get(
        self,
        ids: Any,
        *,
        n_step: int | None = None,
        gamma: float | None = None,
        fields: Iterable[str] | None = None,
        missing: Literal["raise", "mask"] = "raise",
    ) -> Batch:
        """Read chosen steps. It waits for a shard that is down.

        Args:
            ids: from `ids` or a Batch, as int64.
            n_step, gamma, fields: as for `sample`.
            missing: as for `ReplayBuffer.get`.

        Returns:
            A Batch with a row for each id, and weights of 1.

        Raises:
            IndexError: a step was overwritten or never added, or its id is from before a restart of
                its shard or a `load`.
        """
        return self._get(ids, self._steps(n_step, gamma, fields), missing)

    def sample_sequences(
        self,
        batch_size: int,
        length: int,
        *,
        burn_in: int = 0,
        cross_episodes: bool = False,
        beta: float = 0.4,
        fields: Iterable[str] | None = None,
        full: bool = False,
        batches: None = None,
    ) -> Batch:
        """Draw steps as `sample` does, each with its neighbours in its stream.

        Args:
            batch_size: how many sequences.
            length: how many single steps, counting from the drawn one.
            burn_in: how many more to put before the drawn one.
            cross_episodes: go on past an episode's end, where a sequence is otherwise padded.
            beta, fields: as for `sample`.
            full, batches: not supported.

        Returns:
            A Batch with the leading shape (batch_size, burn_in + length), `valid` and `is_first`.

        Raises:
            As `sample`.
        """
        refuse_given(full=full, batches=batches is not None)
        return self._sample(
            batch_size, self._sequences(length, burn_in, cross_episodes, fields), beta
        )

    def get_sequences(
        self,
        ids: Any,
        length: int,
        *,
        burn_in: int = 0,
        cross_episodes: bool = False,
        fields: Iterable[str] | None = None,
        missing: Literal["raise", "mask"] = "raise",
    ) -> Batch:
        """Read the sequences around chosen steps.

        Args:
            ids, missing: as for `get`.
            length, burn_in, cross_episodes, fields: as for `sample_sequences`.

        Returns:
            A Batch as from `sample_sequences`, with a row for each id, and weights of 1.

        Raises:
            As `get`.
        """
        return self._get(ids, self._sequences(length, burn_in, cross_episodes, fields), missing)

    def _steps(self, n_step: int | None, gamma: float | None, fields: Any) -> Query:
        return queries.transitions(self._client.plan.settings, n_step, gamma, fields)

    def _sequences(self, length: int, burn_in: int, cross_episodes: bool, fields: Any) -> Query:
        return queries.sequences(
            self._client.plan.settings, length, burn_in, cross_episodes, fields
        )

    def _sample(self, batch_size: int, query: Query, beta: float) -> Batch:
        count = checks.integer("batch_size", batch_size, 1, MAX_BATCH)
        with self._reading() as client:
            return client.reader.sample(count, query, checks.real("beta", beta, 0))

    def _get(self, ids: Any, query: Query, missing: str) -> Batch:
        query = queries.with_missing(query, missing)
        with self._reading() as client:
            return client.reader.get(to_indices("ids", to_vector("ids", ids)), query)

    def update_priorities(self, ids: Any, errors: Any) -> int:
        """Set the priorities of steps from the learner's errors.

        Args:
            ids: from a Batch. The id -1, steps that are no longer stored and steps of a shard that
                is down are skipped.
            errors: one for each id.

        Returns:
            How many were applied, which is 0 unless the sampler is `Prioritized`.

        Raises:
            IndexError: a step was never added.
            ValueError: an error is not finite, or the shapes differ.
        """
        with self._reading() as client:
            return client.update_priorities(ids, errors)

    def update_extras(self, ids: Any, extras: Any) -> int:
        """Overwrite the extras of steps.

        Args:
            ids: as for `update_priorities`.
            extras: with a row for each id. A mapping may leave keys out.

        Returns:
            How many steps were changed.

        Raises:
            IndexError: a step was never added.
            ValueError: the buffer keeps no extras, or these do not fit.
        """
        with self._reading() as client:
            return client.update_extras(ids, extras)

    def update_rewards(self, ids: Any, rewards: Any) -> int:
        """Overwrite the rewards of single steps.

        Args:
            ids: as for `update_priorities`.
            rewards: with a row for each id. A mapping may leave keys out.

        Returns:
            How many steps were changed.

        Raises:
            As `ReplayBuffer.update_rewards`.
        """
        with self._reading() as client:
            return client.update_rewards(ids, rewards)

    def priorities(self, ids: Any) -> Array:
        """As `ReplayBuffer.priorities`. It waits for a shard that is down.

        Args:
            ids: from `ids` or a Batch.
        """
        with self._reading() as client:
            return client.priorities(ids)

    def ids(self) -> Array:
        """The ids of the steps in the shards that are up.

        Returns:
            An int64 array: shard by shard, and oldest first in each.
        """
        with self._reading() as client:
            return client.ids()

    def stats(self) -> dict[str, float]:
        """Numbers for a logger, over the shards that are up.

        Returns:
            The dict of `ReplayBuffer.stats`, with `shards`, `shards_down`, `restarts` and
            `steps_lost`. docs/ray.md explains those.
        """
        with self._reading() as client:
            return client.stats()

    def wait_for(self, size: int, timeout: float | None = None) -> None:
        """Wait until enough steps have reached the shards.

        Args:
            size: how many must be stored.
            timeout: in seconds, or None for no limit.

        Raises:
            TimeoutError: there are still too few when the time is up.
            RuntimeError: there is no timeout, and the rate limit has stopped all adding for a
                minute before the first sample.
            ValueError: `size` is above the capacity.
        """
        size = checks.integer("size", size, 0, self.capacity)
        timeout = checks.timeout(timeout)
        warmup = pacing.Warmup(self._client.plan.rate_limit, size, timeout)
        for _ in waits.naps(timeout):
            with self._reading() as client:
                census = client.connection.census()
            stored, _added, sampled = _pace.totals(census.values())
            if stored >= size:
                return
            warmup.check(stored, sampled)
            time.sleep(_pace.POLL_SECONDS)
        raise TimeoutError(
            f"the buffer has {stored} of {size} steps after {timeout:g} s. "
            f"{why_few(census)}{warmup.advice}"
        )

    def save(self, path: storing.Path) -> None:
        """Flush, and write a checkpoint. From now on, a shard that dies restarts from it.

        Args:
            path: a folder that every node sees at the same path. Whatever happens, it holds the old
                checkpoint or the new one, whole.

        Raises:
            OSError: the folder cannot be written, or is not the same on every node.
            RuntimeError: a shard died during the call.
            TypeError: a dict in a step has a key of a type that only pickle can store.
            ValueError: the folder has a manifest.json that is damaged, or another program's.
        """
        client = self._open()
        _checkpoints.save(client.connection, path, client.writer.flush)
        client.connection.give_warnings()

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
        n_step: int | None = None,
        gamma: float | None = None,
        seed: int | None = None,
        capacity: int | None = None,
        compress: bool | None = None,
    ) -> Self:
        """Read a checkpoint into new shards. Call it on the class.

        Args:
            path: a folder that `save` wrote.
            device, rate_limit, n_step, gamma, seed: as for the constructor, and by default the
                saved buffer's.
            capacity, compress: changing these is not supported.
            directory, write_batch, prefetch, timeout, actor_options: as for the constructor. A
                checkpoint does not remember them.

        Returns:
            A buffer with the saved steps and the same number of shards. Every step has a new id.

        Raises:
            OSError: a file cannot be read.
            ValueError: the checkpoint is damaged, from a newer goreplay, or of another class.
        """
        saved = _checkpoints.read(path)
        refuse_given(
            capacity=capacity not in (None, saved.capacity),
            compress=compress not in (None, saved.settings.compress),
        )
        given: dict[str, Any] = {"n_step": n_step, "gamma": gamma}
        given = {name: value for name, value in given.items() if value is not None}
        device = usable_device(saved.settings.device) if device is AS_SAVED else device_name(device)
        plan = Plan(
            capacity=saved.capacity,
            shards=len(saved.files),
            settings=replace(saved.settings, device=device, **given),
            rate_limit=saved.rate_limit if rate_limit is AS_SAVED else rate_limit,
            seed=saved.seed if seed is None else seed,
            directory=None if directory is None else storing.path_text("directory", directory),
            write_batch=write_batch,
            prefetch=prefetch,
            timeout=timeout,
        )
        buffer = cls.__new__(cls)
        buffer._client, buffer._owner = _client.create(plan, actor_options, saved), True
        return buffer

    def close(self) -> None:
        """End the shards if this handle made the buffer. A handle passed to others only flushes."""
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


def _stream_number(stream: int | None, independent: bool = False) -> int:
    if is_independent(stream, independent):
        return NO_STREAM
    return OWN_STREAM if stream is None else checks.integer("stream", stream, 0, checks.MAX_STREAM)
