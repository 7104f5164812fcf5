"""ReplayBuffer: the public methods, which check their arguments and make one call into Go."""

import os
from typing import Any, Literal, Self

import numpy as np

from . import _pickles
from ._base import checks, waits
from ._base.checks import MAX_BATCH, MAX_CAPACITY
from ._base.types import Array
from ._base.waits import RateLimit
from ._checkpoint import storing
from ._native._bridge import call
from ._native.handle import Engine
from ._native.shared import SharedEngine
from ._schema.arrays import to_array, to_indices, to_update, to_vector
from ._schema.layout import Layout, Settings
from ._schema.parts import Part
from ._steps import writes
from ._steps.outputs import Conversion, device_name, usable_device
from ._steps.table import Query, StepTable
from .batch import Batch
from .samplers import Prioritized, Uniform

_KIND = "goreplay.ReplayBuffer"
_UNIFORM = Uniform()


class _AsSaved:
    def __repr__(self) -> str:
        return "<as saved>"


_AS_SAVED: Any = _AsSaved()


class ReplayBuffer:
    """The last `capacity` steps, with each frame stored once. What you add is what you sample.

    Args:
        sampler: `Uniform()` or `Prioritized()`.
        n_step, gamma: the window and discount of returns, applied when sampling.
        history_length, padding: if you add single frames, stack this many on a new first axis, and
            pad the start of an episode with zeros or by repeating its first frame.
        device: None returns NumPy arrays, and a torch device returns tensors.
        obs_dtype, obs_divisor: return uint8 observations as `obs.astype(obs_dtype) / obs_divisor`.
        observation_space, action_space, extras_space: anything with `shape` and `dtype`, or
            mappings and sequences of such. By default the first step sets them.
        compress: keep frames compressed, without loss.
        shared: one buffer for this process and all that multiprocessing hands it to.
        directory: keep the frames in a nameless file there, for more than RAM. Implies `shared`.
        rate_limit: a `RateLimit`, to make adding or sampling wait when it runs ahead.
        seed: for sampling. A child process draws differently from its parent and its siblings.

    Threads may share a buffer. A call that raises an error has changed nothing, except that a
    warning turned into an error comes after its steps were added.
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
        obs_divisor: float | None = None,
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
            conversion=Conversion(obs_dtype, obs_divisor) if converts else None,
            spaces={part: Part.of_space(name, x) for part, name, x in declared if x is not None},
            rate_limit=rate_limit,
            compress=checks.flag("compress", compress),
        )
        if seed is None:
            seed = int.from_bytes(os.urandom(16))
        high, low = divmod(checks.integer("seed", seed, 0, 2**128 - 1), 2**64)
        _pickles.register()
        self._core = StepTable(settings, _new_engine(shared, directory))
        self._core.engine.reseed([high, low])

    @property
    def capacity(self) -> int:
        """The most steps that the buffer holds."""
        return self._core.settings.capacity

    def __setattr__(self, name: str, value: Any) -> None:
        # A subclass may keep a copy of a setting under its name.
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
        error: Any = None,
        extras: Any = None,
    ) -> int:
        """Add one step, and return its id.

        Give each environment or actor its own `stream`. `error` sets the step's priority as
        `update_priorities` would; without it the step gets the highest priority now stored.
        """
        core = self._core
        key = core.engine.own_stream if stream is None else self._key(stream)
        step = (obs, action, reward, next_obs, terminated, truncated, error, extras)
        return writes.add(core, step, key)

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
    ) -> Array:
        """Add one step from each environment, and return their ids.

        Each row has its own stream: `stream + i` for row i, if `stream` is given. Rows where
        `where` is False are skipped, and get the id -1.
        """
        streams = (self._row_key(0), -1) if stream is None else (self._key(stream), 1)
        steps = (obs, action, reward, next_obs, terminated, truncated, error, extras)
        return writes.add_many(self._core, steps, streams, where)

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
    ) -> Array:
        """Add consecutive steps of one stream, over any number of episodes. Returns their ids."""
        steps = (obs, action, reward, next_obs, terminated, truncated, error, extras)
        return writes.add_many(self._core, steps, (self._key(stream), 0), None)

    def end_episode(self, stream: int | None = None) -> None:
        """Mark the stream's last step as truncated, unless it already ends an episode."""
        self._core.check_known("end_episode", key := self._key(stream))
        self._end(key)

    def _key(self, stream: int | None) -> int:
        if stream is None:
            return self._core.engine.own_stream
        return checks.integer("stream", stream, 0, checks.MAX_STREAM)

    def _row_key(self, row: int) -> int:
        return self._core.engine.own_stream - 1 - row

    def _end(self, key: int) -> None:
        engine = self._core.engine
        with engine.lock:
            if len(self):
                engine.go.EndEpisode(engine.root, key)

    def history(self, obs: Any, stream: int | None = None) -> Any:
        """The stack to act on: `obs` after the stream's last frames, as sampling will return it."""
        key, core = self._key(stream), self._core
        if core.settings.history_length is None:
            raise ValueError("history() needs a buffer with a history_length")
        core.check_known("history", key)
        if core.find_layout() is None:
            # Before the first step there is no engine to ask, so a throwaway one does the padding.
            core = StepTable(core.settings)
            core.layout = core.open(Layout.of_first_step(core.settings, obs, 0, 0, None, ()))
        return core.history(obs, key)

    def sample(
        self,
        batch_size: int,
        *,
        beta: float = 0.4,
        n_step: int | None = None,
        gamma: float | None = None,
    ) -> Batch:
        """Draw steps. `beta` is the exponent of the importance weights."""
        count = checks.integer("batch_size", batch_size, 1, MAX_BATCH)
        query = Query(True, checks.real("beta", beta, 0), self._gamma(gamma), self._n_step(n_step))
        return self._core.draw(count, query)

    def get(self, ids: Any, *, n_step: int | None = None, gamma: float | None = None) -> Batch:
        """The steps with these ids. Raises IndexError if one is no longer stored."""
        wanted = to_indices("ids", to_vector("ids", ids))
        query = Query(False, 0.0, self._gamma(gamma), self._n_step(n_step))
        return self._core.read(len(wanted), wanted, query)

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
        count = checks.integer("batch_size", batch_size, 1, MAX_BATCH)
        query = self._sequences(checks.real("beta", beta, 0), length, burn_in, cross_episodes)
        return self._core.draw(count, query)

    def get_sequences(
        self, ids: Any, length: int, *, burn_in: int = 0, cross_episodes: bool = False
    ) -> Batch:
        """The sequences around these steps. Raises IndexError if one is no longer stored."""
        wanted = to_indices("ids", to_vector("ids", ids))
        query = self._sequences(None, length, burn_in, cross_episodes)
        return self._core.read(len(wanted), wanted, query)

    def _n_step(self, n_step: int | None) -> int:
        if n_step is None:
            return self._core.settings.n_step
        return checks.count("n_step", n_step, MAX_CAPACITY)

    def _gamma(self, gamma: float | None) -> float:
        return self._core.settings.gamma if gamma is None else checks.real("gamma", gamma, 0, 1)

    def _sequences(self, beta: float | None, length: int, burn_in: int, cross: bool) -> Query:
        return Query(
            draw=beta is not None,
            beta=beta or 0.0,
            gamma=self._core.settings.gamma,
            length=checks.integer("length", length, 1, MAX_BATCH),
            burn_in=checks.integer("burn_in", burn_in, 0, MAX_BATCH),
            cross_episodes=bool(cross),
        )

    def update_priorities(self, ids: Any, errors: Any) -> int:
        """Set priorities from errors, and return how many were applied.

        Overwritten steps and the id -1 are skipped. Where an id comes twice, the last error wins.
        """
        spans, engine = to_update(ids, errors), self._core.engine
        self._core.filled()
        with engine.lock:
            return call(engine.go.UpdatePriorities, spans, engine.root)

    def update_extras(self, ids: Any, extras: Any) -> int:
        """Overwrite the extras of steps, and return how many steps were changed.

        A mapping may leave keys out. Overwritten steps and the id -1 are skipped.
        """
        layout, engine = self._core.filled(), self._core.engine
        steps = to_indices("ids", to_array("ids", ids))
        if not layout.has_extras:
            raise ValueError("extras: this buffer keeps none")
        spans = [steps, *[None] * len(layout.action.leaves)]
        spans += layout.extras.columns("extras", extras, steps.shape, partial=True)
        with engine.lock:
            return call(engine.go.UpdatePlain, spans, engine.root)

    def ids(self) -> Array:
        """The ids of the stored steps, oldest first."""
        engine = self._core.engine
        with engine.lock:
            size = len(self)
            added = engine.go.Added(engine.root) if size else 0
        return np.arange(added - size, added, dtype=np.int64)

    def stats(self) -> dict[str, float]:
        """Numbers for a logger. docs/api.md explains each."""
        return self._core.stats()

    def clear(self) -> None:
        """Remove every step. Shapes and dtypes stay, and ids are not used again."""
        engine = self._core.engine
        with engine.lock:
            if len(self):
                engine.go.ClearLong(engine.root)

    def wait_for(self, size: int, timeout: float | None = None) -> None:
        """Return once others have filled the buffer to `size` steps, or raise TimeoutError."""
        size = checks.integer("size", size, 0, self.capacity)
        naps, limit = waits.naps(waits.seconds(timeout)), self._core.settings.rate_limit
        if limit and len(self) < size and not self.stats()["sampled"]:
            waits.check_reach(limit, size)
        for _ in naps:
            if (stored := len(self)) >= size:
                return
        hint = "" if self._core.engine.shared else ". Other processes can add only with shared=True"
        raise TimeoutError(
            f"the buffer has {stored} of {size} steps after {float(timeout or 0):g} s{hint}"
        )

    def save(self, path: storing.Path) -> None:
        """Write a checkpoint. Whatever happens, `path` holds the old one or the new one, whole."""

        def describe() -> tuple[dict[str, Any], list[Any]]:
            description, columns = self._core.describe()
            attributes, shared = storing.attributes(self, but="_core"), self._core.engine.shared
            return {
                "class": _KIND,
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
        device: Any = _AS_SAVED,
        shared: bool = _AS_SAVED,
        directory: storing.Path | None = None,
        rate_limit: RateLimit | None = _AS_SAVED,
    ) -> Self:
        """The buffer that `save` wrote, which goes on exactly as that one would have.

        Options are the saved buffer's unless given, but `directory` is not remembered.
        """
        _pickles.register()
        if device is not _AS_SAVED:
            device = device_name(device)
        if rate_limit is not _AS_SAVED and not isinstance(rate_limit, RateLimit | None):
            raise TypeError(f"rate_limit must be a RateLimit, not {rate_limit!r}")
        if directory is not None:
            directory = storing.path_text("directory", directory)
        with storing.loading(path, _KIND, in_memory=directory is None) as (saved, content):
            if device is _AS_SAVED:
                device = usable_device(saved["settings"]["device"])
            if rate_limit is not _AS_SAVED:
                saved["settings"]["rate_limit"] = rate_limit and vars(rate_limit)
            engine = _new_engine(saved["shared"] if shared is _AS_SAVED else shared, directory)
            core = StepTable.restored(saved, content, device, engine)
            return storing.instance(cls, {**saved["attributes"], "_core": core})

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
