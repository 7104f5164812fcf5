"""ReplayBuffer: its settings, life and checkpoints. Its base has the other methods."""

import contextlib
import dataclasses
import os
from typing import Any, Literal

from . import _stored
from ._base import checks
from ._base.devices import device_name, usable_device
from ._base.types import Array, Self
from ._buffer.base import Buffer
from ._checkpoint import storing
from ._checkpoint.storing import AS_SAVED
from ._native.handle import Engine
from ._native.shared import SharedEngine
from ._schema.spaces import part_of_space
from ._steps import copying
from ._steps.conversion import ConversionOptions
from ._steps.saving import KIND
from ._steps.settings import Settings
from ._steps.table import StepTable
from .rate_limit import RateLimit
from .samplers import Prioritized, Uniform

__all__ = ["ReplayBuffer"]

_UNIFORM = Uniform()


class ReplayBuffer(Buffer[int, Array]):
    """The last `capacity` steps, with each frame stored once. What you add is what you sample.

    Threads may share a buffer. A call that raises an error has changed nothing, except that a
    warning turned into an error comes after its steps were added. After `close`, every method
    raises ValueError. Without `shared`, a parent and a child process that would miss each other's
    writes get RuntimeError.

    Args:
        capacity: the most steps to keep. A new step then replaces the oldest.
        sampler: `Uniform()` or `Prioritized()`.
        n_step, gamma: the window and discount of returns, applied when sampling.
        history_length, padding: if you add single frames, stack this many on a new first axis, and
            pad the start of an episode with zeros or by repeating its first frame.
        device: None returns NumPy arrays, and a torch device returns tensors.
        obs_dtype, obs_divisor: return uint8 observations as `obs.astype(obs_dtype) / obs_divisor`.
            The dtype is float16, float32 or float64. Either may be a dict, to give a value for
            some keys alone. Such dicts nest, and a tuple's parts go by index.
        observation_space, action_space, extras_space: anything with `shape` and `dtype`, `Ragged`,
            `str`, or mappings and sequences of such. By default the first step sets them.
        compress: keep frames compressed, without loss.
        shared: one buffer for this process and all that multiprocessing hands it to.
        directory: keep the frames in a nameless file there, for more than RAM. Implies `shared`.
        rate_limit: a `RateLimit`, to make adding or sampling wait when it runs ahead.
        max_draws: no step is drawn more often, even within a batch, and `len` counts those that
            have a draw left. With 1 it is a queue in random order. Spent steps keep their places,
            so the oldest step can be overwritten undrawn while `len` is below the capacity.
        check_wiring: refuse steps that show a mistake in the loop, such as an unhandled autoreset.
        seed: for sampling. A child process draws differently from its parent and its siblings.

    Raises:
        TypeError, ValueError: an argument has the wrong type, or is out of range.
    """

    _core: StepTable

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
        max_draws: int | None = None,
        check_wiring: bool = True,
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
            max_draws=max_draws,
            compress=checks.flag("compress", compress),
            check_wiring=checks.flag("check_wiring", check_wiring),
        )
        if seed is None:
            seed = int.from_bytes(os.urandom(16), "big")
        halves = _halves(seed)
        _stored.register()
        # Stored pickles hold this attribute, so its name must stay.
        self._core = StepTable(settings, _new_engine(shared, directory))
        for half in halves:
            self._core.reseed(half)

    def __setattr__(self, name: str, value: Any) -> None:
        # Subclasses are let through, since one may keep its own copy of a setting under that name.
        if name in Settings.__annotations__ and type(self) is ReplayBuffer:
            raise AttributeError(
                f"{name} is fixed when the buffer is made. `sample` takes n_step, gamma and beta."
            )
        super().__setattr__(name, value)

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
        capacity: int | None = None,
        n_step: int | None = None,
        gamma: float | None = None,
        compress: bool | None = None,
        check_wiring: bool | None = None,
        seed: int | None = None,
    ) -> Self:
        """Read a checkpoint. Call it on the class: `buffer = ReplayBuffer.load(path)`.

        Args:
            path: a file that `save` wrote.
            device, shared, rate_limit, n_step, gamma, compress, check_wiring: as for the
                constructor, and by default the saved buffer's.
            capacity: likewise. If it is too small for the saved steps, the newest stay.
            seed: is mixed into the saved generator, so that runs from one checkpoint can differ.
            directory: as for the constructor. A checkpoint does not remember it.

        Returns:
            A buffer that, unless an option says otherwise, goes on as the saved one would have.

        Raises:
            OSError: the file cannot be read.
            ValueError: it is damaged, from a newer goreplay or of another class, or an argument
                does not fit it.
        """
        _stored.register()
        flags = {"compress": compress, "check_wiring": check_wiring}
        changes = {"capacity": capacity, "n_step": n_step, "gamma": gamma}
        changes |= {name: checks.flag(name, x) for name, x in flags.items() if x is not None}
        changes = {name: value for name, value in changes.items() if value is not None}
        given: dict[str, Any] = changes | (
            {} if rate_limit is AS_SAVED else {"rate_limit": rate_limit}
        )
        if device is not AS_SAVED:
            given["device"] = device_name(device)
        halves = () if seed is None else _halves(seed)
        if directory is not None:
            directory = storing.path_text("directory", directory)
        with storing.loading(path, KIND, in_memory=directory is None) as (saved, content):
            with storing.as_damage():
                before = Settings.of_description(saved["settings"])
                was_shared = bool(saved["shared"])
            if device is AS_SAVED:
                given["device"] = usable_device(before.device)
            settings = dataclasses.replace(before, **given)
            engine = _new_engine(was_shared if shared is AS_SAVED else shared, directory)
            with storing.as_damage():
                if settings.capacity >= before.capacity and settings.compress == before.compress:
                    content = content._replace(enlarged=settings.capacity > before.capacity)
                    table = StepTable(settings, engine).restore(saved, content)
                else:
                    table, spare = StepTable(settings, engine), _new_engine(False, directory)
                    with contextlib.closing(spare):
                        before.device = None
                        copying.succeed(table, StepTable(before, spare).restore(saved, content))
                state = {**saved["attributes"], "_core": table}
        # A subclass may have its own copy of a setting, which would otherwise show the old value.
        state |= {name: getattr(settings, name) for name in changes if name in state}
        for half in halves:
            table.reseed(half)
        return storing.instance(cls, state)

    def close(self) -> None:
        """Free the memory now, unless other processes share it. Batches stay valid."""
        self._core.engine.close()


def _new_engine(shared: bool, directory: storing.Path | None) -> Engine:
    if directory is not None:
        return SharedEngine.create(storing.path_text("directory", directory))
    return SharedEngine.create(None) if checks.flag("shared", shared) else Engine()


def _halves(seed: Any) -> tuple[int, ...]:
    return divmod(checks.integer("seed", seed, 0, 2**128 - 1), 2**64)
