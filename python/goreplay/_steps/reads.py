"""Plans the arrays of a batch, has Go fill them, and puts them together as a Batch."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._base.types import Array, Shape
from .._native.constants import COPY_AHEAD, COPY_NOW, COPY_SOON
from .._native.handle import POOLED_BYTES
from .._native.replay import Output, Pending, Pick, Query, Replay
from .._schema import agents, rewards
from .._schema.arrays import BOOL, FLOAT32, INT64
from .._schema.layout import Layout
from .._schema.leaves import Leaf, VaryingLeaf
from ..batch import Batch
from . import queries
from .outputs import Outputs
from .settings import Settings
from .varying_outputs import VaryingOutput, fill_all, measure_all, unpack_all

_NUMBER, _FLAG = Leaf((), FLOAT32), Leaf((), BOOL)
_MAX_PLANS = 16


class _Plan(NamedTuple):
    """How to read batches of one size. Most programs ask for the same few again and again."""

    pick: Pick
    varying: list[VaryingOutput]
    flat: bool  # whether the arrays are a Batch's fields as they are, and in their order


class Reader:
    def __init__(
        self, settings: Settings, layout: Layout, calls: Replay, outputs: Outputs, go_converts: bool
    ) -> None:
        """Unless `go_converts` pixels to floats, that happens once they have been delivered."""
        self._layout, self._calls, self.outputs = layout, calls, outputs
        conversions = settings.conversions(layout.obs)
        self._obs = [
            Leaf(leaf.shape, conversion.dtype) if conversion and go_converts else leaf
            for leaf, conversion in zip(layout.obs.leaves, conversions, strict=True)
        ]
        self._on_device = conversions if any(conversions) and not go_converts else None
        self._plans: dict[tuple[int, Any], _Plan] = {}  # by count, and the query from its length on
        self._stacks, self._varying_stacks = self._outputs(
            [("obs", x, layout.stack) for x in self._obs]
        )

    def _outputs(
        self, arrays: list[tuple[str, Leaf, Shape]]
    ) -> tuple[list[Output], list[VaryingOutput]]:
        """How to make an array for each field's leaf, after its leading axes."""
        outputs, varying = list[Output](), []
        for name, leaf, axes in arrays:
            if isinstance(leaf, VaryingLeaf):
                varying.append(VaryingOutput(len(outputs), leaf, axes))
                outputs.append(Output(name, varying[-1].empty, (self.outputs.empty,)))
                continue
            small = math.prod(axes + leaf.shape) * leaf.dtype.itemsize < POOLED_BYTES
            empty = (
                np.empty if small and not self.outputs.converts_on_device else self.outputs.empty
            )
            outputs.append(Output(name, empty, (axes + leaf.shape, leaf.dtype)))
        return outputs, varying

    def _plan(self, count: int, query: Query) -> _Plan:
        layout, steps = self._layout, queries.check_size(count, query)
        leading = (count, query.burn_in + query.length) if query.length else (count,)
        by_agent = [Leaf((len(layout.agents.names),), BOOL)] if layout.agents else []
        by_field = {
            "obs": self._obs,
            "action": layout.action.leaves,
            "reward": [Leaf(rewards.shape_of(layout.reward), FLOAT32)],
            "next_obs": self._obs,
            "terminated": [_FLAG],
            "truncated": [_FLAG],
            "discount": [_NUMBER],
            "weights": [_NUMBER],
            "ids": [Leaf((), INT64)],
            "extras": layout.extras.leaves,
            "valid": [_FLAG] if query.length else [],
            "is_first": [_FLAG] if query.length else [],
            "agents": by_agent * len(agents.FIELDS),
        }
        axes = {
            "weights": (count,),
            "obs": leading + layout.stack,
            "next_obs": leading + layout.stack,
        }
        outputs, varying = self._outputs(
            [
                (name, leaf, axes.get(name, leading))
                for name, leaves in by_field.items()
                for leaf in leaves
                if not queries.skips(query, name)
            ]
        )
        flat = layout.inputs.flat and not (
            layout.has_extras or layout.varies or self._on_device or query.skip
        )
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
        plan = _Plan(self._calls.picker(outputs, steps), varying, flat)
        self._plans[count, query[4:]] = plan
        return plan

    def read(self, count: int, ids: Array | None, query: Query) -> Batch:
        plan = self._plans.get((count, query[4:])) or self._plan(count, query)
        pick = _with_room(plan) if plan.varying else plan.pick
        # A reader that is stopped for long may lose its frames, and then copies under the lock.
        arrays = pick(ids, query, COPY_SOON).wait() or pick(ids, query, COPY_NOW).wait()
        assert arrays
        return self._batch(plan, arrays, query)

    def start(self, count: int, query: Query) -> Callable[[], Batch | None]:
        """Draw a batch and leave its copying to another core.

        The result waits for the batch, and returns None if it was lost and must be drawn anew.
        """
        plan = self._plans.get((count, query[4:])) or self._plan(count, query)
        pending = (_with_room(plan) if plan.varying else plan.pick)(None, query, COPY_AHEAD)

        def finish() -> Batch | None:
            arrays = pending.wait()
            return self._batch(plan, arrays, query) if arrays else None

        return finish

    def _batch(self, plan: _Plan, arrays: list[Any], query: Query) -> Batch:
        if not plan.flat:
            unpack_all(plan.varying, arrays)
            return self._nested_batch(iter(arrays), query)
        arrays = self.outputs.deliver(arrays)
        if query.length:
            arrays.insert(-2, None)  # the extras, before `valid` and `is_first`
        return Batch(*arrays)

    def _nested_batch(self, arrays: Iterator[Any], query: Query) -> Batch:
        layout, deliver = self._layout, self.outputs.deliver_nested

        def large(name: str, build: Callable[[Iterator[Any]], Any]) -> Any:
            return None if queries.skips(query, name) else build(arrays)

        obs, action = large("obs", self._observation), deliver(large("action", layout.action.build))
        reward = rewards.apart(layout.reward, next(arrays))
        next_obs = large("next_obs", self._observation)
        terminated, truncated, discount, weights, ids = (next(arrays) for _ in range(5))
        extras = large("extras", layout.extras.build) if layout.has_extras else None
        valid, is_first = (next(arrays) if query.length else None for _ in range(2))
        present = None
        if layout.agents:
            terminated, truncated, present = map(layout.agents.by_agent, arrays)
            discount = {agent: discount * ~ended for agent, ended in terminated.items()}
        rest = (terminated, truncated, discount, weights, ids, extras, valid, is_first, present)
        return Batch(obs, action, deliver(reward), next_obs, *deliver(rest))

    def history(self, obs: Any, stream: int) -> Any:
        leaves, empty = self._layout.obs.converted("obs", obs), self.outputs.empty
        stacks = [output.make(*output.arguments) for output in self._stacks]
        fill_all(
            self._varying_stacks, stacks, empty, lambda: self._calls.history(leaves, stacks, stream)
        )
        return self._observation(iter(stacks))

    def _observation(self, arrays: Iterator[Any]) -> Any:
        """Deliver an observation made of the next arrays, and convert any pixels on the device."""
        leaves = self.outputs.deliver_nested([next(arrays) for _ in self._obs])
        if self._on_device:
            found = zip(self._on_device, leaves, strict=True)
            leaves = [conversion.apply(x) if conversion else x for conversion, x in found]
        return self._layout.obs.build(iter(leaves))


def _with_room(plan: _Plan) -> Pick:
    """The plan's `pick`, repeated until the varying leaves have had enough room."""

    def pick(ids: Array | None, query: Query, when: int) -> Pending:
        while (pending := plan.pick(ids, query, when)).lacked_room:
            measure_all(plan.varying, pending.wait() or [])
        return pending

    return pick
