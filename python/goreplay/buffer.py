"""ReplayBuffer: the public methods, which check their arguments and make one call into Go."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from . import _pickles
from ._base import checks, waits
from ._base.checks import MAX_BATCH
from ._base.devices import device_name, usable_device
from ._base.types import Array, Self
from ._checkpoint import storing
from ._checkpoint.storing import AS_SAVED
from ._native.handle import Engine
from ._native.shared import SharedEngine
from ._schema.arrays import to_array, to_indices, to_update, to_vector
from ._schema.spaces import part_of_space
from ._steps import pacing, queries, writes
from ._steps.conversion import ConversionOptions
from ._steps.lookahead import checked_depth
from ._steps.prefetcher import Prefetcher
from ._steps.settings import Settings
from ._steps.table import KIND, StepTable
from .batch import Batch
from .rate_limit import RateLimit
from .samplers import Prioritized, Uniform

__all__ = ["ReplayBuffer"]

_UNIFORM = Uniform()


class ReplayBuffer:
    """The last `capacity` steps, with each frame stored once. What you add is what you sample.

    Threads may share a buffer. A call that raises an error has changed nothing, except that a
    warning turned into an error comes after its steps were added. After `close`, every method
    raises ValueError.

    Args:
        capacity: the most steps to keep. A new step then replaces the oldest.
        sampler: `Uniform()` or `Prioritized()`.
        n_step, gamma: the window and discount of returns, applied when sampling.
        history_length, padding: if you add single frames, stack this many on a new first axis, and
            pad the start of an episode with zeros or by repeating its first frame.
        device: None returns NumPy arrays, and a torch device returns tensors.
        obs_dtype, obs_divisor: return uint8 observations as `obs.astype(obs_dtype) / obs_divisor`.
            Either may be a dict, to give a value for some keys alone.
        observation_space, action_space, extras_space: anything with `shape` and `dtype`, `Ragged`,
            `str`, or mappings and sequences of such. By default the first step sets them.
        compress: keep frames compressed, without loss.
        shared: one buffer for this process and all that multiprocessing hands it to.
        directory: keep the frames in a nameless file there, for more than RAM. Implies `shared`.
        rate_limit: a `RateLimit`, to make adding or sampling wait when it runs ahead.
        seed: for sampling. A child process draws differently from its parent and its siblings.

    Raises:
        TypeError, ValueError: an argument has the wrong type, or is out of range.
    """

    def __init__(
        self,
        capacity: int,
        *,
        sampler: Uniform | Prioritized = _UNIFORM,
        n_step: int = 1,
        gamma: float = 0.99,
        history_length: int | None = None,
        padding: Literal["zero", "repeat"] = "zero",
        device: Any = None,
        obs_dtype: Any = None,
        obs_divisor: Any = None,
        observation_space: Any = None,
        action_space: Any = None,
        extras_space: Any = None,
        compress: bool = False,
        shared: bool = False,
        directory: storing.Path | None = None,
        rate_limit: RateLimit | None = None,
        seed: int | None = None,
    ) -> None:
        converts = obs_dtype is not None or obs_divisor is not None
        declared = [
            ("obs", "observation_space", observation_space),
            ("action", "action_space", action_space),
            ("extras", "extras_space", extras_space),
        ]
        settings = Settings(
            capacity=capacity,
            sampler=sampler,
            n_step=n_step,
            gamma=gamma,
            history_length=history_length,
            padding=padding,
            device=device_name(device),
            conversion=ConversionOptions(obs_dtype, obs_divisor) if converts else None,
            spaces={part: part_of_space(name, x) for part, name, x in declared if x is not None},
            rate_limit=rate_limit,
            compress=checks.flag("compress", compress),
        )
        if seed is None:
            seed = int.from_bytes(os.urandom(16), "big")
        halves = divmod(checks.integer("seed", seed, 0, 2**128 - 1), 2**64)
        _pickles.register()
        # Stored pickles hold this attribute, so its name must stay.
        self._core = StepTable(settings, _new_engine(shared, directory))
        for half in halves:
            self._core.reseed(half)

    @property
    def capacity(self) -> int:
        """The most steps that the buffer holds."""
        return self._core.settings.capacity

    def __setattr__(self, name: str, value: Any) -> None:
        # Subclasses are let through, since one may keep its own copy of a setting under that name.
        if name in Settings.__annotations__ and type(self) is ReplayBuffer:
            raise AttributeError(
                f"{name} is fixed when the buffer is made. `sample` takes n_step, gamma and beta."
            )
        super().__setattr__(name, value)

    def __len__(self) -> int:
        return self._core.size()

    def __repr__(self) -> str:
        size = "closed" if self._core.engine.closed else f"{len(self)} of {self.capacity} steps"
        return f"<{type(self).__name__}: {size}, {self._core.settings.sampler}>"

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
    ) -> int:
        """Add a copy of one step.

        Args:
            obs, action, next_obs: numbers, arrays, tensors or text, or dicts and tuples of them.
            reward: a number, an array, or a dict of them. It is stored as float32.
            terminated, truncated: whether the episode has ended, or has been cut short. With a
                dict of flags by agent, it ends when every agent's has.
            stream: give each environment or actor a number of its own.
            independent: the step follows no other and none follows it, as in a model's rollout.
            error: sets the step's priority as `update_priorities` would. Without it the step gets
                the highest priority now stored.
            extras: more values to keep with the step, nested as `obs` may be.

        Returns:
            The step's id.

        Raises:
            TypeError, ValueError: a value does not fit the shape or dtype of the earlier steps.
            TimeoutError: the rate limit has held the call back for its whole timeout.
            MemoryError, OSError: the memory or the disk is full.
        """
        table = self._core
        if stream is None and independent is False:
            number = table.engine.own_stream
        else:
            number = table.stream_number(stream, independent)
        step = (obs, action, reward, next_obs, terminated, truncated, error, extras)
        if extras is not None or not table.direct:
            return writes.add(table, step, number)
        # The usual case is spelt out here, since one more Python call is a twentieth of its time.
        calls = table.calls
        added = calls.add(step, number)
        if calls.new_mistakes[0] or added >= table.growth.next_check:
            table.warn(added)
        return added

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
        independent: bool = False,
        error: Any = None,
        extras: Any = None,
        where: Any = None,
    ) -> Array:
        """Add one step from each environment.

        Args:
            obs, action, reward, next_obs, terminated, truncated, error, extras: as for `add`, with
                a first axis that has a row for each environment, or as lists of such rows.
            independent: as for `add`.
            stream: row i goes to the stream `stream + i`. By default each row has an unnamed one.
            where: a flag for each row. Rows where it is False are skipped.

        Returns:
            The steps' ids, with -1 for a row that was skipped.

        Raises:
            As `add`. No row is added then.
        """
        table = self._core
        first, stride = table.row_streams(stream, independent)
        steps = (obs, action, reward, next_obs, terminated, truncated, error, extras)
        return writes.add_many(table, steps, first, stride, where)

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
    ) -> Array:
        """Add consecutive steps of one stream, over any number of episodes.

        Args:
            obs, action, reward, next_obs, terminated, truncated, error, extras: as for `add`, with
                time on the first axis, or as a list with a value for each step.
            stream, independent: as for `add`.

        Returns:
            The steps' ids.

        Raises:
            As `add`. No step is added then.
        """
        steps = (obs, action, reward, next_obs, terminated, truncated, error, extras)
        return writes.add_many(self._core, steps, self._core.stream_number(stream, independent), 0)

    def end_episode(self, stream: int | None = None) -> None:
        """Mark a stream's last step as truncated, unless it already ends an episode.

        Args:
            stream: as for `add`. Without it, a process that has only called `add_vector` without
                one ends the episode of every row.
        """
        table = self._core
        if stream is None:
            table.end_own_episodes()
        else:
            table.check_known("end_episode", number := table.stream_number(stream))
            table.end_episode(number)

    def history(self, obs: Any, stream: int | None = None) -> Any:
        """The stack of frames to act on. The buffer does not change.

        Args:
            obs: the newest frame, which has not been added yet.
            stream: as for `add`.

        Returns:
            `obs` after the stream's last frames, exactly as sampling will return that stack.

        Raises:
            ValueError: the buffer has no `history_length`, or `obs` does not fit it.
        """
        table = self._core
        number = table.stream_number(stream)
        if table.settings.history_length is None:
            raise ValueError("history() needs a buffer with a history_length")
        table.check_known("history", number)
        return table.history(obs, number)

    def use_device(self, device: Any) -> None:
        """Choose where this process's batches and stacks go. Other processes keep their own choice.

        An actor calls it so that `history` leaves the learner's GPU alone.

        Args:
            device: as for the constructor.

        Raises:
            ValueError: torch cannot use the device.
        """
        self._core.use_device(device_name(device))

    def sample(
        self,
        batch_size: int,
        *,
        beta: float = 0.4,
        n_step: int | None = None,
        gamma: float | None = None,
        fields: Iterable[str] | None = None,
    ) -> Batch:
        """Draw steps with the buffer's sampler.

        Args:
            batch_size: how many.
            beta: the exponent of the importance weights.
            n_step, gamma: for this call, in place of the buffer's.
            fields: the names of the Batch's fields that you need. Any of `obs`, `action`,
                `next_obs` and `extras` that is left out is None, and takes no time.

        Returns:
            A Batch with the leading shape (batch_size,). It shares no memory with the buffer.

        Raises:
            ValueError: the buffer is empty, every priority is 0, or there are too few steps to draw
                without replacement.
            TimeoutError: the rate limit has held the call back for its whole timeout.
        """
        count, table = checks.integer("batch_size", batch_size, 1, MAX_BATCH), self._core
        query = queries.transitions(
            table.settings, n_step, gamma, fields, checks.real("beta", beta, 0)
        )
        return table.read(count, None, query)

    def prefetch(
        self, batch_size: int, *, ahead: int = 1, beta: float = 0.4, **options: Any
    ) -> Prefetcher:
        """Iterate over samples without end, while another core copies the ones to come.

        Each `next` returns a batch and draws a later one. So a batch misses the steps and priority
        updates of the last `ahead` turns, and a seed still repeats a run.

        Args:
            batch_size: how many steps or sequences.
            ahead: how many batches to have under way, up to 64.
            beta: the exponent of the importance weights. The iterator's `beta` can be assigned.
            options: those of `sample` or, with `length`, of `sample_sequences`.

        Returns:
            An iterator of Batches, which is also a context manager. It draws nothing until the
            first `next`, which raises what `sample` does.

        Raises:
            TypeError, ValueError: an option is unknown, or out of range.
        """
        count, table = checks.integer("batch_size", batch_size, 1, MAX_BATCH), self._core
        query = queries.of_options(table.settings, checks.real("beta", beta, 0), options)
        queries.check_size(count, query)
        table.engine.check_open()
        return Prefetcher(table, count, query, checked_depth("ahead", ahead, 1))

    def get(
        self,
        ids: Any,
        *,
        n_step: int | None = None,
        gamma: float | None = None,
        fields: Iterable[str] | None = None,
    ) -> Batch:
        """Read chosen steps.

        Args:
            ids: from `add`, `ids` or a Batch.
            n_step, gamma, fields: as for `sample`.

        Returns:
            A Batch with a row for each id, and weights of 1.

        Raises:
            IndexError: a step is no longer stored, or was never added.
        """
        wanted, table = to_indices("ids", to_vector("ids", ids)), self._core
        return table.read(
            len(wanted), wanted, queries.transitions(table.settings, n_step, gamma, fields)
        )

    def sample_sequences(
        self,
        batch_size: int,
        length: int,
        *,
        burn_in: int = 0,
        cross_episodes: bool = False,
        beta: float = 0.4,
        fields: Iterable[str] | None = None,
    ) -> Batch:
        """Draw steps as `sample` does, each with its neighbours in its stream.

        Args:
            batch_size: how many sequences.
            length: how many single steps, counting from the drawn one.
            burn_in: how many more to put before the drawn one.
            cross_episodes: go on past an episode's end, where a sequence is otherwise padded.
            beta, fields: as for `sample`.

        Returns:
            A Batch with the leading shape (batch_size, burn_in + length), `valid` and `is_first`.

        Raises:
            As `sample`.
        """
        count, table = checks.integer("batch_size", batch_size, 1, MAX_BATCH), self._core
        beta = checks.real("beta", beta, 0)
        query = queries.sequences(table.settings, length, burn_in, cross_episodes, fields, beta)
        return table.read(count, None, query)

    def get_sequences(
        self,
        ids: Any,
        length: int,
        *,
        burn_in: int = 0,
        cross_episodes: bool = False,
        fields: Iterable[str] | None = None,
    ) -> Batch:
        """Read the sequences around chosen steps.

        Args:
            ids: as for `get`.
            length, burn_in, cross_episodes, fields: as for `sample_sequences`.

        Returns:
            A Batch as from `sample_sequences`, with a row for each id, and weights of 1.

        Raises:
            IndexError: a step is no longer stored, or was never added.
        """
        wanted, table = to_indices("ids", to_vector("ids", ids)), self._core
        query = queries.sequences(table.settings, length, burn_in, cross_episodes, fields)
        return table.read(len(wanted), wanted, query)

    def update_priorities(self, ids: Any, errors: Any) -> int:
        """Set the priorities of steps from the learner's errors.

        Args:
            ids: from a Batch. Overwritten steps and the id -1 are skipped.
            errors: one for each id. Where an id comes twice, the last error wins.

        Returns:
            How many were applied, which is 0 unless the sampler is `Prioritized`.

        Raises:
            IndexError: a step was never added.
            ValueError: an error is not finite, or the shapes differ.
        """
        steps, values = to_update(ids, errors)
        return self._core.update_priorities(steps, values)

    def update_extras(self, ids: Any, extras: Any) -> int:
        """Overwrite the extras of steps.

        Args:
            ids: from a Batch. Overwritten steps and the id -1 are skipped.
            extras: with a row for each id. A mapping may leave keys out.

        Returns:
            How many steps were changed.

        Raises:
            IndexError: a step was never added.
            ValueError: the buffer keeps no extras, or these do not fit.
        """
        layout = self._core.filled()
        steps = to_indices("ids", to_array("ids", ids))
        return self._core.update_extras(steps, layout.extras_update(extras, steps.shape))

    def ids(self) -> Array:
        """The ids of the stored steps.

        Returns:
            An int64 array, oldest first.
        """
        stored = self._core.ids()
        return np.arange(stored.start, stored.stop, dtype=np.int64)

    def stats(self) -> dict[str, float]:
        """Numbers for a logger.

        Returns:
            A dict with `size`, `bytes`, `episodes` and more. docs/api.md explains each.
        """
        return self._core.stats()

    def clear(self) -> None:
        """Remove every step. Shapes and dtypes stay, and ids are not used again."""
        self._core.clear()

    def wait_for(self, size: int, timeout: float | None = None) -> None:
        """Wait until other threads or processes have added enough steps.

        Args:
            size: how many must be stored.
            timeout: in seconds, or None for no limit.

        Raises:
            TimeoutError: there are still too few when the time is up.
            ValueError: `size` is above the capacity.
        """
        size = checks.integer("size", size, 0, self.capacity)
        naps, limit = waits.naps(checks.timeout(timeout)), self._core.settings.rate_limit
        if limit and len(self) < size and not self.stats()["sampled"]:
            pacing.check_reach(limit, size)
        for _ in naps:
            if (stored := len(self)) >= size:
                return
        hint = "" if self._core.engine.shared else ". Other processes can add only with shared=True"
        raise TimeoutError(
            f"the buffer has {stored} of {size} steps after {float(timeout or 0):g} s{hint}"
        )

    def save(self, path: storing.Path) -> None:
        """Write a checkpoint. Other threads and processes wait meanwhile.

        Args:
            path: a file. Whatever happens, it holds the old checkpoint or the new one, whole.

        Raises:
            OSError: the file cannot be written, or the disk is too full.
            TypeError: a key or an attribute is of a type that only pickle can store.
        """

        def describe() -> tuple[dict[str, Any], list[Any]]:
            description, columns = self._core.describe()
            attributes, shared = storing.attributes(self, but="_core"), self._core.engine.shared
            return {
                "class": KIND,
                **description,
                "shared": shared,
                "attributes": attributes,
            }, columns

        storing.save(path, self._core.engine, describe)

    @storing.constructor
    def load(
        cls,
        path: storing.Path,
        *,
        device: Any = AS_SAVED,
        shared: bool = AS_SAVED,
        directory: storing.Path | None = None,
        rate_limit: RateLimit | None = AS_SAVED,
    ) -> Self:
        """Read a checkpoint. Call it on the class: `buffer = ReplayBuffer.load(path)`.

        Args:
            path: a file that `save` wrote.
            device, shared, rate_limit: as for the constructor, and by default the saved buffer's.
            directory: as for the constructor. A checkpoint does not remember it.

        Returns:
            A buffer that goes on exactly as the saved one would have.

        Raises:
            OSError: the file cannot be read.
            ValueError: it is damaged, from a newer goreplay or of another class, or an argument
                does not fit it.
        """
        _pickles.register()
        if device is not AS_SAVED:
            device = device_name(device)
        if directory is not None:
            directory = storing.path_text("directory", directory)
        with storing.loading(path, KIND, in_memory=directory is None) as (saved, content):
            with storing.as_damage():
                settings = Settings.of_description(saved["settings"])
                was_shared = bool(saved["shared"])
            settings = dataclasses.replace(
                settings,
                device=usable_device(settings.device) if device is AS_SAVED else device,
                rate_limit=settings.rate_limit if rate_limit is AS_SAVED else rate_limit,
            )
            engine = _new_engine(was_shared if shared is AS_SAVED else shared, directory)
            with storing.as_damage():
                table = StepTable.restored(settings, saved, content, engine)
                state = {**saved["attributes"], "_core": table}
        return storing.instance(cls, state)

    def close(self) -> None:
        """Free the memory now, unless other processes share it. Batches stay valid."""
        self._core.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _new_engine(shared: bool, directory: storing.Path | None) -> Engine:
    if directory is not None:
        return SharedEngine.create(storing.path_text("directory", directory))
    return SharedEngine.create(None) if checks.flag("shared", shared) else Engine()
