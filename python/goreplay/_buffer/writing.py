"""The methods of a buffer that add steps and change them."""
# A table's writes return Any, since only the buffer's class says which of the two it has.
# mypy: disable-error-code="no-any-return"

from collections.abc import Set
from typing import Any, Generic, TypeVar

from .._native.replay import Steps, Unpaired
from .._schema.arrays import to_array, to_indices, to_update
from .._steps.interface import BufferTable

# What adding returns for one step and for many. A sharded buffer adds later, and has None for both.
Id = TypeVar("Id")
Ids = TypeVar("Ids")


class Writing(Generic[Id, Ids]):
    _core: BufferTable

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
    ) -> Id:
        """Add a copy of one step.

        Args:
            obs, action, next_obs: numbers, arrays, tensors or text, or dicts and tuples of them.
                An array may have any strides, or be any object with `__array__` or `__dlpack__`.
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
            ValueError: the run's first steps show that the loop is wired wrongly.
            TimeoutError: the rate limit has held the call back for its whole timeout.
            MemoryError, OSError: the memory or the disk is full.
        """
        table: Any = self._core
        # The usual case is spelt out here, since one more Python call is a twentieth of its time.
        if (direct := table.direct) and stream is None and independent is False:
            number = table.engine.own_stream
        else:
            number = table.streams.number(stream, independent)
        if direct:
            add = table.add_one  # Python caches this look only if no call follows at once
            added = add(obs, action, reward, next_obs, terminated, truncated, error, extras, number)
            if added is not None:
                return added
        step = Steps(obs, action, reward, next_obs, terminated, truncated, error, extras)
        return table.add(step, number)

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
    ) -> Ids:
        """Add one step from each environment.

        Args:
            obs, action, reward, next_obs, terminated, truncated, error, extras: as for `add`, with
                a first axis that has a row for each environment, or as lists of such rows.
            independent: as for `add`.
            stream: row i goes to the stream `stream + i` or, if there is a number for each row, to
                `stream[i]`. Rows with the same number are consecutive steps of that stream. By
                default each row has an unnamed one.
            where: a flag for each row. Rows where it is False are skipped.

        Returns:
            The steps' ids, with -1 for a row that was skipped.

        Raises:
            As `add`. No row is added then.
        """
        table: Any = self._core
        if (direct := table.direct) and stream is None and independent is False:  # as in `add`
            first, stride = table.engine.own_stream - 1, -1
        else:
            first, stride = table.streams.rows(stream, independent)
        if direct:
            add = table.add_usual
            ids: Any = add(
                None, obs, action, reward, next_obs, terminated, truncated, error, extras,
                first, stride, where, None,
            )  # fmt: skip
            if ids is not None:
                return ids
        steps = Steps(obs, action, reward, next_obs, terminated, truncated, error, extras)
        return table.add_many(steps, first, stride, where)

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
    ) -> Ids:
        """Add consecutive steps of one stream, over any number of episodes.

        Args:
            obs, action, reward, next_obs, terminated, truncated, error, extras: as for `add`, with
                time on the first axis, or as a list with a value for each step. With None for
                `next_obs`, each step gets the following `obs`, and a terminated one its own. A
                truncated step, or an unfinished last one, has none: it is left out, and the step
                before it is truncated.
            stream, independent: as for `add`. Independent steps need their `next_obs`.

        Returns:
            The steps' ids, with -1 for one that was left out.

        Raises:
            As `add`. No step is added then.
        """
        table: Any = self._core
        number = table.streams.number(stream, independent)
        if next_obs is not None:
            values = obs, action, reward, next_obs, terminated, truncated, error, extras
            ids = table.add_usual(None, *values, number, 0, None, None) if table.direct else None
            return table.add_many(Steps(*values), number, 0) if ids is None else ids
        if independent:
            raise ValueError(
                "next_obs: no step follows an independent one, so each needs its own. Pass them "
                "or, if the steps are in order, leave `independent` out"
            )
        steps = Unpaired(obs, action, reward, obs, terminated, truncated, error, extras)
        return table.add_unpaired(steps, number)

    def extend_from(self, other: "Writing[Any, Any]") -> Ids:
        """Add a copy of another buffer's steps, with their episodes and errors.

        They join none of this buffer's streams, so an episode that is open there does not go on.
        Each keeps its count of draws, and gets the priority that its error has under this buffer's
        sampler. Steps from a uniform buffer, or one with an `alpha` of 0, get the highest. Both
        buffers are locked meanwhile.

        Args:
            other: a ReplayBuffer, or a sharded one. Its steps must have the same keys, shapes and
                dtypes, and be stacked alike.

        Returns:
            The new ids, in the order of `other.ids()`.

        Raises:
            ValueError: the steps of the two buffers differ in kind.
            TimeoutError: the rate limit has held the call back for its whole timeout.
            MemoryError, OSError: the memory or the disk is full. The steps so far stay.
        """
        if not isinstance(other, Writing):
            raise TypeError(f"extend_from takes a ReplayBuffer, not {type(other).__name__}")
        return self._core.extend_from(other._core)

    def end_episode(self, stream: int | None = None) -> None:
        """Mark a stream's last step as truncated, unless it already ends an episode.

        Args:
            stream: as for `add`. Without it, a process that has only called `add_vector` without
                one ends the episode of every row.

        Raises:
            ValueError: there is nothing to end, since the steps were added to other streams.
        """
        table = self._core
        table.end_asked(None if stream is None else table.streams.number(stream))

    def update_priorities(self, ids: Any, errors: Any) -> int:
        """Set the priorities of steps from the learner's errors.

        Args:
            ids: from a Batch. Steps that are no longer stored, and the id -1, are skipped.
            errors: in the shape of `ids`, or with one more axis of length 1. Where an id comes
                twice, the last error wins.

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
            ids: from a Batch. Steps that are no longer stored, and the id -1, are skipped.
            extras: with a row for each id. A mapping may leave keys out.

        Returns:
            How many steps were changed.

        Raises:
            IndexError: a step was never added.
            ValueError: the buffer keeps no extras, or these do not fit.
        """
        steps = to_indices("ids", to_array("ids", ids))
        if not (layout := self._core.layout_to_update(steps)):
            return 0
        return self._core.update_extras(steps, layout.extras_update(extras, steps.shape))

    def update_rewards(self, ids: Any, rewards: Any) -> int:
        """Overwrite the rewards of single steps. Later n-step returns use the new ones.

        Args:
            ids: from a Batch. Steps that are no longer stored, and the id -1, are skipped.
            rewards: with a row for each id. A mapping may leave keys out. An agent's reward stays
                as it is in the steps where that agent is not `present`.

        Returns:
            How many steps were changed.

        Raises:
            IndexError: a step was never added.
            ValueError: the rewards do not have the shape of those that were added.
        """
        steps = to_indices("ids", to_array("ids", ids))
        if not (layout := self._core.layout_to_update(steps)):
            return 0
        update = layout.rewards_update(rewards, steps.shape)
        return self._core.update_rewards(steps, *update)

    def remove(self, ids: Any) -> int:
        """Take steps out, such as those of a crashed episode. Nothing draws or reads them again.

        Windows, sequences and episodes stop at the gap. Other steps keep their values, stacks
        included. A removed step's place is used again only when its turn to be overwritten comes.

        Args:
            ids: from `add`, `ids` or a Batch, in any shape. They are skipped as in an update.

        Returns:
            How many steps were removed.

        Raises:
            IndexError: a step was never added.
        """
        steps = to_indices("ids", to_array("ids", [*ids] if isinstance(ids, Set) else ids))
        if not steps.size:
            self._core.find_layout()  # raises if the buffer is closed
            return 0
        return self._core.remove(steps)
