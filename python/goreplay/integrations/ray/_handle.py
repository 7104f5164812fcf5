"""ShardedReplayBuffer: its options, life and checkpoints. Its base has the other methods."""

import contextlib
import os
from dataclasses import replace
from typing import Any

from ..._base import checks
from ..._base.devices import device_name, usable_device
from ..._base.types import Self
from ..._buffer.base import Buffer
from ..._checkpoint import storing
from ..._checkpoint.storing import AS_SAVED
from ..._steps.table import table_of
from ...buffer import ReplayBuffer
from ...rate_limit import RateLimit
from . import _checkpoints, _table
from ._plan import Plan
from ._table import ShardedTable

_WRITE_BATCH, _TIMEOUT = 100, 600.0


class ShardedReplayBuffer(Buffer[None, None]):
    """A ReplayBuffer whose steps are spread over Ray actors. Pass it to tasks and actors.

    Without a cluster it starts one on this machine. The shards last until this handle is closed, or
    this process ends. After that, calls raise ValueError. Any call that waits for a shard raises
    TimeoutError after `timeout`. The methods that add steps check and copy them at once, send them
    later, and return None. Dropping a handle sends them too, but does not wait. `extend_from` fills
    free room first, and waits for the shards, as `remove` does.

    In a learner's loop, a batch and its update take one call to each shard, and `update_priorities`
    counts the steps that were stored at the last draw. `newest` takes one more call, as does a
    `seed` while others are adding, and `max_draws` at least two more. So does the end of a task,
    which waits for its last update: give a task several turns of the loop.

    Args:
        capacity: of all shards together. Each holds an equal part, and a stream stays on one.
        shards: how many actors.
        write_batch: a process sends its steps to a shard when one stream has gathered this many, or
            all together 4,096 (fewer if steps are over 64 KB).
        prefetch: how many batches `sample` and `sample_sequences` draw ahead. One call fetches half
            of them. They are thrown away if an argument other than `beta` changes, or by `clear`
            or `remove`.
        timeout: the seconds that a call may wait for the shards, or None for no limit.
        actor_options: Ray's `num_cpus`, `memory`, `resources`, `label_selector`,
            `scheduling_strategy` and `runtime_env` for each shard. By default it reserves 1 MB.
        options: those of ReplayBuffer, except `shared`.

    Raises:
        TypeError, ValueError: an argument has the wrong type, or is out of range.
        TimeoutError: a shard has not started in time.
        MemoryError, OSError: a shard cannot make its buffer.
    """

    _core: ShardedTable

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
            seeded=seed is not None,
            directory=options.pop("directory", None),
            settings=table_of(ReplayBuffer(1, **options)).settings,
            write_batch=write_batch,
            prefetch=prefetch,
            timeout=timeout,
        )
        self._core, self._owner = _table.create(plan, actor_options), True

    def __getstate__(self) -> dict[str, Any]:
        self._core.check_open()
        return {**vars(self), "_owner": False}

    def __del__(self) -> None:
        """Send the waiting steps and updates, which would otherwise stay in a task's worker."""
        if not getattr(self, "_owner", True):
            # Ray may have been shut down, and nobody is left to tell.
            with contextlib.suppress(Exception):
                self._core.let_go()

    def flush(self) -> None:
        """Wait until the shards have every step and update of this process.

        Raises:
            TimeoutError: a shard is down or busy for too long. Its steps are kept, to send again.
            RuntimeError: a shard failed to store some of the steps.
        """
        with self._core.calling():
            self._core.flush()

    def save(self, path: storing.Path) -> None:
        """Flush, and write a checkpoint. From now on, a shard that dies restarts from it.

        Calls to a shard wait while it writes. If it restarts and cannot make its buffer, for want
        of memory or of its `directory`, this and its writers get that error until it can. The
        writers keep their steps.

        Args:
            path: a folder that every node sees at the same path. Whatever happens, it holds the old
                checkpoint or the new one, whole.

        Raises:
            OSError: the folder cannot be written, or is not the same on every node.
            RuntimeError: a shard died during the call.
            TypeError: a dict in a step has a key of a type that only pickle can store.
            ValueError: the folder has a manifest.json that is damaged, or another program's.
        """
        with self._core.calling():
            _checkpoints.save(self._core.connection, path, self._core.flush)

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
        check_wiring: bool | None = None,
        shards: int | None = None,
    ) -> Self:
        """Read a checkpoint into new shards. Call it on the class.

        Args:
            path: a folder that `save` wrote.
            device, rate_limit, n_step, gamma, seed, compress, check_wiring: as for the constructor,
                and by default the saved buffer's.
            capacity: likewise. If it is too small for the saved steps, each shard's newest stay. If
                one shard would overflow while another has room, the steps are dealt out.
            shards: likewise. With another number, the steps are dealt out and streams start anew.
            directory, write_batch, prefetch, timeout, actor_options: as for the constructor. A
                checkpoint does not remember them.

        Returns:
            A buffer with the saved steps. Every step has a new id.

        Raises:
            OSError: a file cannot be read.
            ValueError: the checkpoint is damaged, from a newer goreplay, or of another class.
        """
        saved = _checkpoints.read(path)
        given: dict[str, Any] = {"n_step": n_step, "gamma": gamma}
        flags = {"compress": compress, "check_wiring": check_wiring}
        given |= {name: checks.flag(name, x) for name, x in flags.items() if x is not None}
        given = {name: value for name, value in given.items() if value is not None}
        device = usable_device(saved.settings.device) if device is AS_SAVED else device_name(device)
        plan = Plan(
            capacity=saved.capacity if capacity is None else capacity,
            shards=len(saved.files) if shards is None else shards,
            settings=replace(saved.settings, device=device, **given),
            rate_limit=saved.rate_limit if rate_limit is AS_SAVED else rate_limit,
            seed=saved.seed if seed is None else seed,
            seeded=saved.seeded or seed is not None,
            directory=None if directory is None else storing.path_text("directory", directory),
            write_batch=write_batch,
            prefetch=prefetch,
            timeout=timeout,
        )
        buffer = cls.__new__(cls)
        buffer._core, buffer._owner = _table.create(plan, actor_options, saved), True
        return buffer

    def close(self) -> None:
        """End the shards if this handle made the buffer. A handle passed to others only flushes."""
        if self._core.closed:
            return
        if self._owner:
            self._core.destroy()
        else:
            self.flush()
