"""The Python half of hindsight: Go gives rows new goals, and the caller's functions score them."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np

from .._base.checks import MAX_BATCH
from .._base.types import Array, Shape
from .._native import replay
from .._native.constants import STRATEGIES
from .._schema import rewards, skeletons
from .._schema.arrays import BOOL, INT64, conform
from .._schema.layout import Layout
from .._schema.leaves import Leaf
from .._schema.messages import listed
from .._schema.parts import Part
from ..hindsight import Hindsight
from ..ragged import RaggedArray, concatenated
from . import queries
from .queries import Query


class _Goal(NamedTuple):
    first: int  # among the leaves of an observation
    part: Part


def _goal(obs: Part, option: str, key: Any) -> _Goal:
    if obs.skeleton is None:
        raise ValueError(
            f"hindsight needs observations that are dicts with the key {key!r}, and these are "
            "single arrays"
        )
    children = dict(skeletons.children(obs.skeleton))
    if key not in children:
        raise ValueError(
            f"hindsight: an observation has no {key!r}, only {listed(children)}. Name the key with "
            f"`{option}=`"
        )
    places = [at for at, path in enumerate(skeletons.key_paths(obs.skeleton)) if path[0] == key]
    part = Part(children[key], [obs.leaves[at] for at in places])
    if part.varies or not places:
        raise ValueError(f"hindsight: obs[{key!r}] must hold arrays of a fixed shape")
    return _Goal(places[0], part)


def _described(part: Part) -> list[str]:
    return [
        f"{x}{leaf.dtype}{leaf.shape}" for x, leaf in zip(part.paths(""), part.leaves, strict=True)
    ]


class Relabelling:
    """For batches of one size, and for Hindsights that have the same `key`."""

    @staticmethod
    def key(hindsight: Hindsight) -> tuple[Any, ...]:
        ends = hindsight.compute_terminated is not None
        return hindsight.strategy, hindsight.ratio, hindsight.achieved, hindsight.desired, ends

    def __init__(
        self, layout: Layout, obs: list[Leaf], count: int, query: Query, hindsight: Hindsight
    ) -> None:
        """`obs` has the leaves of an observation as Go delivers them."""
        achieved = _goal(layout.obs, "achieved", hindsight.achieved)
        desired = _goal(layout.obs, "desired", hindsight.desired)
        if (theirs := _described(achieved.part)) != (ours := _described(desired.part)):
            raise ValueError(
                f"hindsight: obs[{hindsight.achieved!r}] is {', '.join(theirs)}, and cannot stand "
                f"for obs[{hindsight.desired!r}], which is {', '.join(ours)}"
            )
        if hindsight.compute_terminated and layout.agents:
            raise ValueError("compute_terminated cannot replace flags that come by agent")
        if layout.agents and layout.reward.skeleton is not None and query.n_step > 1:
            raise ValueError(
                "with rewards by agent, hindsight needs n_step=1: compute_reward would pay agents "
                "that have left the episode"
            )
        self._layout, self._goal = layout, desired.part
        self._rows = max(query.batches, 1) * math.ceil(hindsight.ratio * count)
        if (entries := self._rows * query.n_step) > MAX_BATCH:
            raise ValueError(f"hindsight can score {MAX_BATCH} steps at once, not {entries}")
        leaves = len(desired.part.leaves)
        strategy = STRATEGIES.index(hindsight.strategy)
        self._options = (strategy, hindsight.ratio, achieved.first, desired.first, leaves)
        # A window that terminates sooner under its new goal needs an earlier next_obs.
        self._cuts = bool(
            hindsight.compute_terminated
            and query.n_step > 1
            and not queries.skips(query, "next_obs")
        )
        inner = (entries - self._rows, *layout.stack)
        # What Go fills beside the batch, each with its leading axes.
        self.arrays: list[tuple[Leaf, Shape]] = [
            (Leaf((), INT64), (2 + 2 * self._rows,)),
            *((leaf, (entries, *layout.stack)) for leaf in 2 * desired.part.leaves),
            *((leaf, (entries,)) for leaf in layout.extras.leaves),
            *((leaf, inner) for leaf in obs if self._cuts),
        ]
        self._by_entry = 2 * leaves + len(layout.extras.leaves)  # arrays with a row for each entry
        self.step_count = entries
        self._width = math.prod(rewards.shape_of(layout.reward))

    def arguments(self, query: Query) -> tuple[Any, ...]:
        """Those of the facade's Relabel."""
        drawing = query.beta, query.gamma, query.n_step, query.skip, query.batches, query.newest
        return drawing + self._options

    def used(self, arrays: list[Any]) -> list[Any]:
        """Take `self.arrays` off the end of a batch's, and return the parts that Go has filled.

        Of the ledger, that is the length of each row's window.
        """
        ledger, *ours = arrays[-len(self.arrays) :]
        del arrays[-len(self.arrays) :]
        rows, entries = ledger[:2].tolist()
        filled = (
            x[: entries if at < self._by_entry else entries - rows] for at, x in enumerate(ours)
        )
        return [ledger[2 + self._rows :][:rows], *filled]

    def joined(self, rows: list[Array], parts: list[list[Any]]) -> list[Any]:
        """`self.arrays` for a batch, from what is `used` for each of several sets of its rows."""
        if not parts:
            return [np.zeros(2, INT64)] * len(self.arrays)
        lengths, *ours = map(concatenated, zip(*parts, strict=True))
        return [np.concatenate([[len(lengths), lengths.sum()], *rows, lengths]), *ours]

    def apply(
        self, hindsight: Hindsight, gamma: float, arrays: list[Any], places: dict[str, int]
    ) -> None:
        """Take `self.arrays` off the end of a batch's, and score the new goals.

        `places` says where in the list each field of the batch starts.
        """
        layout, ours = self._layout, iter(arrays[-len(self.arrays) :])
        del arrays[-len(self.arrays) :]
        ledger = next(ours)
        if not (entries := ledger.item(1)):
            return
        newest = (slice(entries), -1) if layout.stack else slice(entries)
        achieved = self._goal.build(x[newest] for x in ours)
        desired = self._goal.build(x[newest] for x in ours)
        extras = layout.extras.build(x[:entries] for x in ours) if layout.has_extras else None
        arguments, ends = (achieved, desired, extras), None
        if hindsight.compute_terminated:
            # It gets copies, in case it works in place.
            ends = hindsight.compute_terminated(*skeletons.map_leaves(copy.deepcopy, arguments))
            try:
                ends = conform("Its result", ends, (entries,), BOOL)
            except ValueError as error:
                raise _misfit("compute_terminated", entries, error) from None
        scores = hindsight.compute_reward(*arguments)
        try:
            scores = rewards.joined(layout.reward, scores, (entries,), "Its result")
        except ValueError as error:
            raise _misfit("compute_reward", entries, error) from None
        numbers = [arrays[places[x]] for x in ("reward", "terminated", "truncated", "discount")]
        replay.rescore(ledger, scores, ends, numbers, gamma, self._width)
        if self._cuts:
            rows, sources = ledger[2:].reshape(2, -1)[:, : ledger.item(0)]
            rows, sources = rows[sources >= 0], sources[sources >= 0]
            for at, inner in enumerate(ours, places["next_obs"]):
                arrays[at] = with_rows(arrays[at], numbers[-1].shape, rows, inner[sources])


def _misfit(function: str, steps: int, error: Exception) -> ValueError:
    return ValueError(
        f"{function} gets the {steps} relabelled steps of a batch at once, and must return a value "
        f"for each. If yours takes one step, call it in a loop. {error}"
    )


def with_rows(leaf: Any, leading: Shape, rows: Array, values: Any) -> Any:
    """The leaf, with other values in some places. `rows` counts along all the `leading` axes."""
    if not isinstance(leaf, RaggedArray):
        leaf[np.unravel_index(rows, leading)] = values
        return leaf
    order = np.arange(math.prod(leading))
    order[rows] = len(order) + np.arange(len(rows))
    flat = RaggedArray(leaf.values, leaf.lengths.reshape(len(order), *values.lengths.shape[1:]))
    return concatenated([flat, values])[order.reshape(leading)]
