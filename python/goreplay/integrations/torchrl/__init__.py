"""For TorchRL: a storage for its own replay buffers, and a replay buffer of TensorDicts."""

import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from ... import buffer
from ...batch import Batch
from ...samplers import Prioritized, Uniform
from .. import _api as api
from .._api import Array, Self, Shape, StepTable, checks, table_of, to_array

_NEEDS = (
    "goreplay.integrations.torchrl needs TorchRL 0.15 or later: run `pip install 'torchrl>=0.15'`"
)
try:
    import torch
    from tensordict import TensorDict, TensorDictBase
    from torchrl.objectives import DQNLoss
except ImportError as error:
    raise ImportError(_NEEDS) from error
# The losses of older releases would ignore the importance weights.
if not hasattr(DQNLoss.default_keys, "priority_weight"):
    raise ImportError(_NEEDS)

# These import TorchRL too, so they come after the advice. An error in them is ours.
from . import _tensordicts  # noqa: E402
from ._buffer_saves import Saving, checked_batch_size, new_sign  # noqa: E402
from ._storage import Storage  # noqa: E402
from ._trajectories import Trajectories  # noqa: E402

__all__ = ["ReplayBuffer", "Storage"]

# Pickles name a class by its module, and only this one's name is public.
Storage.__module__ = __name__

_OPTIONS = ("check_wiring", "compress", "directory", "shared")
_UNIFORM = Uniform()


class _EmptyError(ValueError, RuntimeError):
    """goreplay's buffers raise the first when they are empty, and TorchRL's the second."""


class ReplayBuffer(Saving):
    """Stands in for a TensorDictReplayBuffer of single steps, and stores each frame once.

    It is not a subclass of that. Collectors and trainers do not need one, and the inherited methods
    would rely on a TorchRL storage, which this buffer lacks. It is tested with Collector,
    MultiSyncCollector, DQNLoss, DistributionalDQNLoss, DQNTrainer and Checkpoint.

    A key with the same shape and dtype at the root and under "next" shares its frames. "index" and
    "priority_weight" are not stored. Keys of floats that are only at the root may come and go,
    apart from "action" and those under "collector". The steps of one `add` or `extend` get
    consecutive indices, and other threads and processes see all of them or none.

    Args:
        capacity: the most steps to keep. A new step then replaces the oldest.
        batch_size: for iteration, and for `sample` without one.
        prefetch: batches to draw ahead, as in `goreplay.ReplayBuffer.prefetch`. A sample of
            another size throws them away.
        sampler: `goreplay.Uniform()` or `goreplay.Prioritized()`.
        beta: the exponent of "priority_weight". Assign to the attribute to anneal it.
        priority_key: where losses write their errors.
        n_step, gamma: the window and discount of returns. `gamma` must be that of the loss.
        device: where samples go.
        seed: for sampling. By default it is drawn from torch's generator.
        options: goreplay.ReplayBuffer's `shared`, `directory`, `compress` and `check_wiring`.

    Raises:
        TypeError: an option is unknown, or has the wrong type.
        ValueError: a number is out of range, or `n_step` is above 1 and there is no `gamma`.
    """

    _prefetch = 0  # for the pickles that lack it

    def __init__(
        self,
        capacity: int,
        *,
        batch_size: int | None = None,
        prefetch: int | None = None,
        sampler: Uniform | Prioritized = _UNIFORM,
        beta: float = 0.4,
        priority_key: str | tuple[str, ...] = "td_error",
        n_step: int = 1,
        gamma: float | None = None,
        device: Any = "cpu",
        seed: int | None = None,
        **options: Any,
    ) -> None:
        if unknown := [name for name in options if name not in _OPTIONS]:
            raise TypeError(f"goreplay's buffer for TorchRL has no option {unknown[0]!r}")
        if gamma is None and n_step != 1:
            raise ValueError("n_step needs gamma: pass the one that the loss uses")
        self.batch_size, self.beta = checked_batch_size(batch_size), checks.real("beta", beta, 0)
        self.prefetch = prefetch
        self._priority_key, self._directory = priority_key, options.get("directory")
        self._buffer = buffer.ReplayBuffer(
            capacity,
            sampler=sampler,
            n_step=n_step,
            gamma=1.0 if gamma is None else gamma,
            device="cpu" if device is None else device,
            seed=int(torch.randint(2**62, (), device="cpu")) if seed is None else seed,
            **options,
        )
        self._trajectories = Trajectories()
        self._has_workers, self._retired = False, new_sign(self._buffer)

    @property
    def _table(self) -> StepTable:
        return table_of(self._buffer)

    @functools.cached_property
    def _watch(self) -> api.Watch:
        """It has what integers and slices have read, by the id of the newest step among those."""
        return api.Watch("This class cannot change stored steps, as a buffer on a `Storage` can.")

    def _check_use(self, everything: bool = False) -> None:
        """Raise if a write is lost: into what TorchRL would give as a view, or to old content."""
        self._check_not_retired()
        if changed := self._watch.changes(None if everything else []):
            oldest = self.write_count - len(self._buffer)
            for key in (overwritten := {x.key for x in changed if x.key < oldest}):
                self._watch.forget(key)
            self._watch.judge(changed, overwritten)

    @functools.cached_property
    def _ahead(self) -> api.Lookahead:
        return api.Lookahead(self._prefetch)

    @property
    def prefetch(self) -> int:
        """How many batches are drawn ahead. It can be assigned."""
        return self._prefetch

    @prefetch.setter
    def prefetch(self, count: int | None) -> None:
        depth = api.checked_depth("prefetch", 0 if count is None else count)
        self._prefetch = self._ahead.depth = depth

    @property
    def priority_key(self) -> str | tuple[str, ...]:
        """Where losses write their errors. It can be assigned."""
        return self._priority_key

    @priority_key.setter
    def priority_key(self, key: str | tuple[str, ...]) -> None:
        self._priority_key = key

    def __getstate__(self) -> dict[str, Any]:
        self._check_use(everything=True)
        return {name: x for name, x in vars(self).items() if name not in ("_ahead", "_watch")}

    def __len__(self) -> int:
        self._check_use()
        return len(self._buffer)

    def __repr__(self) -> str:
        return repr(self._buffer)

    @property
    def write_count(self) -> int:
        """The number of steps ever added."""
        return self._table.added

    def stats(self) -> dict[str, float]:
        """Numbers for a logger.

        Returns:
            The dict of `goreplay.ReplayBuffer.stats`.
        """
        self._check_use()
        return self._buffer.stats()

    def empty(self) -> None:
        """Remove every step. Indices and `write_count` go on from where they were."""
        self._check_use(everything=True)
        self._buffer.clear()

    def add(self, data: TensorDictBase) -> int | torch.Tensor:
        """Add a copy of one step, or of one step from each environment of a batch.

        Args:
            data: as a collector gives it, with the key ("next", "done"). If it has a dimension
                named "time", as a rollout does, it goes to `extend`.

        Returns:
            The "index": an int for one step, and a tensor for a batch. It is also set in `data`,
            unless that is locked.

        Raises:
            TypeError: `data` is not a TensorDict, or has a value that cannot be stored.
            ValueError: its keys, shapes or dtypes differ from those of the first steps, or do not
                suit `n_step`.
        """
        if "time" in _checked(data).names:
            return self.extend(data)
        index = self._write(data, 1)
        return index if data.ndim else int(index.item())

    def extend(self, data: TensorDictBase) -> torch.Tensor:
        """Add a copy of consecutive steps.

        Args:
            data: as for `add`, with time as the last batch dimension.

        Returns:
            A tensor with the "index" of each step. It is also set in `data`, unless that is locked.

        Raises:
            TypeError, ValueError: as for `add`, or `data` has no batch dimension, or time is not
                the last.
        """
        if not _checked(data).ndim:
            raise ValueError("extend needs a batch of steps: use add for one")
        if "time" in data.names[:-1]:
            raise ValueError(f"time must be the last batch dimension, and they are {data.names}")
        return self._write(data, data.shape[-1])

    def _write(self, data: TensorDictBase, length: int) -> torch.Tensor:
        self._check_use()
        if not data.batch_size.numel():
            return torch.empty(data.batch_size, dtype=torch.int64)
        table, entries = self._table, _tensordicts.entries_of(data)
        errors = data.get(self._priority_key, None) if table.settings.prioritized else None
        if errors is not None:
            errors = _largest(errors, tuple(data.shape)).reshape(-1)
        ids = self._trajectories.write(self._buffer, entries, data.batch_size, length, errors)
        index = torch.from_numpy(ids.reshape(data.shape))
        if not data.is_locked:
            data.set("index", index)
        return index

    def sample(
        self,
        batch_size: int | None = None,
        return_info: bool = False,
        include_info: bool | None = None,
    ) -> Any:
        """Draw steps with the buffer's sampler.

        Args:
            batch_size: how many. By default it is the buffer's.
            return_info: also return a dict of "index" and any "priority_weight".
            include_info: False leaves those two out of the TensorDict.

        Returns:
            A TensorDict of steps with "index" and, under `Prioritized`, "priority_weight". With
            `return_info`, a pair of that and the dict.

        Raises:
            ValueError: there is no batch size, or there is nothing to draw. For an empty buffer it
                is a RuntimeError too, as in TorchRL.
        """
        self._check_use()
        if batch_size is None and (batch_size := self.batch_size) is None:
            raise ValueError("give a batch_size, to the buffer or to sample")
        table, count = self._table, checks.integer("batch_size", batch_size, 1, checks.MAX_BATCH)
        beta = checks.real("beta", self.beta, 0)
        query = api.queries.transitions(table.settings, None, None, None, beta)
        try:
            batch = table.draw_ahead(self._ahead, count, query)
        except ValueError as error:
            if table.size():
                raise
            raise _EmptyError(*error.args) from None
        info = {"index": batch.ids}
        if table.settings.prioritized:
            info["priority_weight"] = batch.weights
        data = self._tensordict(batch).update(info)
        if include_info is False:
            data = data.exclude(*info)
        return (data, info) if return_info else data

    def __iter__(self) -> Iterator[TensorDict]:
        while True:
            yield self.sample()

    def __getitem__(self, index: Any) -> Any:
        """Read chosen steps.

        Args:
            index: values of "index", or a slice of the stored steps, oldest first.

        Returns:
            A TensorDict of those steps. TorchRL's class gives a view for an integer or a slice, and
            this one a copy. So after a change to that in place, the next call raises RuntimeError.

        Raises:
            IndexError: a step is no longer stored, or was never added.
            TypeError: `index` is a tuple or a string.
        """
        if isinstance(index, tuple | str):
            raise TypeError(f"expected a slice or values of 'index', got {index!r:.80}")
        ids = self._buffer.ids()[index] if isinstance(index, slice) else to_array("index", index)
        self._check_use()
        data = self._tensordict(self._buffer.get(ids.reshape(-1))).reshape(ids.shape)
        if ids.size and (isinstance(index, slice) or not ids.ndim):
            lend = functools.partial(self._watch.lend, int(ids.max()))
            return data.apply(lend, filter_empty=False)
        return data

    def _tensordict(self, batch: Batch) -> TensorDict:
        settings = self._table.settings
        return _tensordicts.tensordict_of(batch, settings.gamma if settings.n_step > 1 else None)

    def update_priority(self, index: Any, priority: Any) -> None:
        """Set the priorities of steps from errors.

        Args:
            index: values of "index". Overwritten steps are skipped.
            priority: one error for all steps, or one or more for each. Of several, the largest in
                magnitude counts.

        Raises:
            IndexError: a step was never added.
            TypeError: `index` is a tuple, or is not made of integers.
            ValueError: an error is not finite, or the shapes do not match.
        """
        self._check_use()
        if isinstance(index, tuple):
            raise TypeError("index: expected values of 'index', got a tuple")
        ids, errors = to_array("index", index), to_array("priority", priority)
        if errors.size == 1:
            errors = np.full(ids.shape, errors.item())
        self._buffer.update_priorities(ids, _largest(errors, ids.shape))

    def update_tensordict_priority(self, data: TensorDictBase) -> None:
        """Set priorities from the errors that a loss wrote. Under `Uniform` it does nothing.

        Args:
            data: a sample, with "index" and the buffer's `priority_key`.

        Raises:
            KeyError: `data` lacks one of those keys.
            IndexError, ValueError: as for `update_priority`.
        """
        if self._table.settings.prioritized:
            if data.get("index", None) is None:
                raise KeyError('the sample has no "index": draw it without `include_info=False`')
            self.update_priority(data["index"], data[self._priority_key])

    # What TorchRL's trainers and multiprocess collectors ask of a buffer.

    @property
    def storage(self) -> SimpleNamespace:
        """An object whose `device` is where samples go."""
        return SimpleNamespace(device=torch.device(str(self._table.settings.device)))

    # Collectors fill a storage that is not initialized with made-up steps.
    _storage = SimpleNamespace(initialized=True)

    @property
    def shared(self) -> bool:
        """Whether `share` has been called, and other processes can add to this buffer."""
        return self._has_workers and api.is_shared(self._table)

    def share(self) -> Self:
        """Note that worker processes are about to get the buffer. Collectors call this.

        Returns:
            The buffer itself.

        Raises:
            RuntimeError: it was not made with `shared=True`.
        """
        if not api.is_shared(self._table):
            raise RuntimeError("other processes would write to copies: pass shared=True")
        self._has_workers = True
        return self


def _checked(data: Any) -> TensorDictBase:
    if not isinstance(data, TensorDictBase):
        raise TypeError(f"expected a TensorDict, got a {type(data).__name__}")
    return data


def _largest(priority: Any, shape: Shape) -> Array:
    """The largest magnitude among each step's errors."""
    errors = to_array("priority", priority)
    if errors.shape[: len(shape)] != shape:
        raise ValueError(f"priority: expected a shape that starts with {shape}, got {errors.shape}")
    if not np.isfinite(errors).all():
        raise ValueError("priority: expected finite numbers")
    return np.asarray(np.abs(errors).max(axis=tuple(range(len(shape), errors.ndim))))
