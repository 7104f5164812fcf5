"""The methods of a buffer that read steps."""

from collections.abc import Iterable, Iterator, Mapping
from math import inf
from typing import Any, Literal

import numpy as np

from .._base import checks
from .._base.checks import MAX_BATCH, MAX_CAPACITY
from .._base.types import Array
from .._schema.arrays import INT64, to_array, to_indices, to_vector
from .._steps import passes, queries
from .._steps.interface import BufferTable
from .._steps.lookahead import checked_depth
from .._steps.prefetcher import Prefetcher
from ..batch import Batch
from ..hindsight import Hindsight


class Reading:
    _core: BufferTable

    def sample(
        self,
        batch_size: int,
        *,
        beta: float = 0.4,
        n_step: int | None = None,
        gamma: float | None = None,
        fields: Iterable[str] | None = None,
        batches: int | None = None,
        hindsight: Hindsight | None = None,
        overlap: bool = False,
        newest: int | None = None,
    ) -> Batch:
        """Draw steps with the buffer's sampler.

        Args:
            batch_size: how many.
            beta: the exponent of the importance weights.
            n_step, gamma: for this call, in place of the buffer's.
            fields: the names of the Batch's fields that you need. Any of `obs`, `action`,
                `next_obs` and `extras` that is left out is None, and takes no time. A dict comes
                whole or not at all.
            batches: draw this many at once, on a new first axis. Each is stratified and weighted by
                itself, and `batch[i]` is one of them.
            hindsight: a `Hindsight`, to give some rows a goal that their episode has achieved.
            overlap: copy the frames that stacks have in common only once. `obs` and `next_obs` may
                then be read-only views of the same memory, which are not contiguous. It applies to
                uint8 stacks whose frames have 256 bytes or more, and saves nothing in a batch whose
                stacks do not all slide alike. A GPU gets each frame of a large batch once anyway,
                unless the dtype is complex or an unsigned one wider than uint8. Batches with
                `hindsight`, or from Ray, have every stack whole.
            newest: draw only among the last so many steps that were added, with the chances and
                weights of a buffer that has no others.

        Returns:
            A Batch with the leading shape (batch_size,). It shares no memory with the buffer.

        Raises:
            ValueError: the buffer is empty, every priority is 0, or there are too few steps to draw
                without replacement or under `max_draws`.
            TimeoutError: the rate limit has held the call back for its whole timeout.
        """
        table: Any = self._core
        # The usual case is spelt out, since the checks below take a fifth of a small batch's time.
        if (
            table.direct
            and type(batch_size) is int
            and batch_size > 0
            and type(beta) is float
            and 0 <= beta < inf
            and n_step is gamma is fields is batches is hindsight is newest is None  # type: ignore[comparison-overlap]
            and type(overlap) is bool
            and not (table.copies.involved or table.settings.rate_limit)
        ):
            usual: Batch | None = table.reader.sample_usual(batch_size, beta, overlap)
            if usual is not None:
                return usual
        count = checks.integer("batch_size", batch_size, 1, MAX_BATCH)
        beta = checks.real("beta", beta, 0)
        query = queries.transitions(
            table.settings, n_step, gamma, fields, beta, batches, overlap, newest
        )
        if hindsight is not None:
            queries.checked_hindsight(hindsight)
        return self._core.read(count, None, query, hindsight)

    def prefetch(
        self, batch_size: int, *, ahead: int = 1, beta: float = 0.4, **options: Any
    ) -> Prefetcher:
        """Iterate over samples without end, while another core copies the ones to come.

        Each `next` returns a batch and draws a later one. So a batch misses the steps and priority
        updates of the last `ahead` turns, and a seed still repeats a run. Under `max_draws` nothing
        is drawn ahead.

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
        query, hindsight = queries.of_options(table.settings, checks.real("beta", beta, 0), options)
        queries.check_size(count, query)
        table.find_layout()  # raises if the buffer is closed
        return Prefetcher(table, count, query, hindsight, checked_depth("ahead", ahead, 1))

    def get(
        self,
        ids: Any,
        *,
        n_step: int | None = None,
        gamma: float | None = None,
        fields: Iterable[str] | None = None,
        missing: Literal["raise", "mask"] = "raise",
        overlap: bool = False,
    ) -> Batch:
        """Read chosen steps.

        Args:
            ids: from `add`, `ids` or a Batch.
            n_step, gamma, fields, overlap: as for `sample`.
            missing: with "mask", a step that is no longer stored, or the id -1, gives zeros with
                the id -1 and the weight 0. The Batch then has `valid` and `is_first`.

        Returns:
            A Batch with a row for each id, and weights of 1.

        Raises:
            IndexError: a step is no longer stored, or was never added.
        """
        wanted, table = to_indices("ids", to_vector("ids", ids)), self._core
        query = queries.transitions(table.settings, n_step, gamma, fields, overlap=overlap)
        return table.read(len(wanted), wanted, queries.with_missing(query, missing))

    def sample_sequences(
        self,
        batch_size: int,
        length: int,
        *,
        burn_in: int = 0,
        cross_episodes: bool = False,
        full: bool = False,
        beta: float = 0.4,
        fields: Iterable[str] | None = None,
        batches: int | None = None,
        overlap: bool = False,
        newest: int | None = None,
    ) -> Batch:
        """Draw steps as `sample` does, each with its neighbours in its stream.

        Args:
            batch_size: how many sequences.
            length: how many single steps, counting from the drawn one.
            burn_in: how many more to put before the drawn one.
            cross_episodes: go on past an episode's end, where a sequence is otherwise padded.
            full: draw only among the sequences that need no padding.
            beta, fields, batches, overlap, newest: as for `sample`. `newest` and the buffer's
                `max_draws` apply to the drawn step, not to its neighbours.

        Returns:
            A Batch with the leading shape (batch_size, burn_in + length), `valid` and `is_first`.

        Raises:
            As `sample`. With `full`, ValueError also if no sequence is full.
        """
        count, table = checks.integer("batch_size", batch_size, 1, MAX_BATCH), self._core
        beta = checks.real("beta", beta, 0)
        query = queries.sequences(
            table.settings, length, burn_in, cross_episodes, fields, beta, batches, full, overlap,
            newest,
        )  # fmt: skip
        return table.read(count, None, query)

    def get_sequences(
        self,
        ids: Any,
        length: int,
        *,
        burn_in: int = 0,
        cross_episodes: bool = False,
        fields: Iterable[str] | None = None,
        missing: Literal["raise", "mask"] = "raise",
        overlap: bool = False,
    ) -> Batch:
        """Read the sequences around chosen steps.

        Args:
            ids, missing: as for `get`.
            length, burn_in, cross_episodes, fields, overlap: as for `sample_sequences`.

        Returns:
            A Batch as from `sample_sequences`, with a row for each id, and weights of 1.

        Raises:
            IndexError: a step is no longer stored, or was never added.
        """
        wanted, table = to_indices("ids", to_vector("ids", ids)), self._core
        query = queries.sequences(
            table.settings, length, burn_in, cross_episodes, fields, overlap=overlap
        )
        return table.read(len(wanted), wanted, queries.with_missing(query, missing))

    def sample_episodes(
        self,
        count: int,
        *,
        max_length: int | None = None,
        fields: Iterable[str] | None = None,
        newest: int | None = None,
    ) -> Batch:
        """Draw different episodes, whole and finished. Each is as likely, whatever the sampler.

        Args:
            count: how many.
            max_length: longer episodes are never drawn.
            fields, newest: as for `sample`. `newest` and the buffer's `max_draws` apply to every
                step of an episode.

        Returns:
            A Batch as from `sample_sequences`, padded to the longest episode, with weights of 1.

        Raises:
            ValueError: there are too few such episodes.
            TimeoutError: the rate limit has held the call back for its whole timeout.
        """
        count, table = checks.integer("count", count, 1, MAX_BATCH), self._core
        longest = MAX_CAPACITY if max_length is None else max_length
        query = queries.sequences(table.settings, 1, 0, False, fields, newest=newest)
        return table.sample_episodes(
            count, checks.count("max_length", longest, MAX_CAPACITY), query
        )

    def episodes(self, *, fields: Iterable[str] | None = None) -> Iterator[Batch]:
        """Iterate over the episodes that are stored now, in the order of their oldest steps.

        Args:
            fields: as for `sample`.

        Returns:
            For each episode, a Batch of those of its single steps that are still stored. Its
            `is_first[0]` says whether it has the episode's start.
        """
        query = queries.transitions(self._core.settings, 1, None, fields)
        return passes.episodes(self._core, queries.with_missing(query, "mask"))

    def epoch(
        self,
        batch_size: int,
        *,
        n_step: int | None = None,
        gamma: float | None = None,
        fields: Iterable[str] | None = None,
        overlap: bool = False,
    ) -> Iterator[Batch]:
        """Iterate once, in random order, over the stored steps. It skips any that go meanwhile.

        Args:
            batch_size: how many at a time. The last batch may have fewer.
            n_step, gamma, fields, overlap: as for `sample`.

        Returns:
            Batches as from `get`.
        """
        size, table = checks.integer("batch_size", batch_size, 1, MAX_BATCH), self._core
        query = queries.transitions(table.settings, n_step, gamma, fields, overlap=overlap)
        return passes.epoch(table, size, query)

    def priorities(self, ids: Any) -> Array:
        """The priorities of steps. They are 1 unless the sampler is `Prioritized`.

        Args:
            ids: from `add`, `ids` or a Batch. It is 0 for a step that is gone, and for the id -1.

        Returns:
            A float64 array of the shape of `ids`.

        Raises:
            IndexError: a step was never added.
        """
        steps = to_indices("ids", to_array("ids", ids))
        if not steps.size:
            self._core.find_layout()  # raises if the buffer is closed
            return np.empty(steps.shape)
        return self._core.priorities(steps)

    def history(self, obs: Any, stream: int | None = None) -> Any:
        """The stack of frames to act on. The buffer does not change.

        Args:
            obs: the newest frame, which has not been added yet.
            stream: as for `add`.

        Returns:
            `obs` after the stream's last frames, exactly as sampling will return that stack.

        Raises:
            ValueError: the buffer has no `history_length`, `obs` does not fit it, or its steps
                were added to another stream.
        """
        table = self._core
        number = table.streams.number(stream)
        if table.settings.history_length is None:
            raise ValueError("history() needs a buffer with a history_length")
        return table.history(obs, np.array(number, INT64))

    def history_vector(self, obs: Any, stream: Any = None) -> Any:
        """As `history`, for each row of the next `add_vector`.

        Args:
            obs: the newest frames, with a row for each environment.
            stream: as for `add_vector`.

        Returns:
            The stacks, with a row for each environment.

        Raises:
            ValueError: the buffer has no `history_length`, `obs` does not fit it, or its steps
                were added to another stream.
        """
        table = self._core
        streams, stride = table.streams.rows(stream)
        if table.settings.history_length is None:
            raise ValueError("history_vector() needs a buffer with a history_length")
        if isinstance(streams, int):
            streams += stride * np.arange(_count_rows(table, obs), dtype=INT64)
        return table.history(obs, streams)


def _count_rows(table: BufferTable, obs: Any) -> int:
    """The length of the first column, or of a list of observations."""
    part = layout.obs if (layout := table.find_layout()) else table.settings.spaces.get("obs")
    nested = part is None or part.skeleton is not None
    while nested and isinstance(obs, Mapping | tuple) and obs:
        obs = next(iter(obs.values())) if isinstance(obs, Mapping) else obs[0]
    if isinstance(obs, str | bytes) or not hasattr(obs, "__len__") or getattr(obs, "ndim", 1) == 0:
        raise ValueError("obs: expected a row for each environment")
    return checks.integer("the number of rows", len(obs), 0, checks.MAX_STREAMS)
