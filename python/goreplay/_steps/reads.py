"""Makes the arrays of a batch, has Go fill them, and puts them together as a Batch."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._base.types import Array, Shape
from .._native.handle import POOLED_BYTES
from .._native.replay import Query, Replay
from .._schema.arrays import BOOL, FLOAT32, INT64
from .._schema.layout import Layout
from .._schema.parts import Leaf
from ..batch import Batch
from . import queries
from .outputs import Outputs
from .settings import Settings


class _Plan(NamedTuple):
    """How to read batches of one size. Most programs ask for the same size again and again."""

    size: tuple[int, int, int]  # count, length and burn_in
    empty: Callable[[Shape, np.dtype[Any]], Array]
    shapes: tuple[Shape, ...]  # of each array, in the order of Batch's fields
    dtypes: tuple[np.dtype[Any], ...]
    fill: Callable[[list[Array], Array | None, Query], None]


class Reader:
    def __init__(self, settings: Settings, layout: Layout, calls: Replay, outputs: Outputs) -> None:
        self._settings, self._layout, self._calls, self.outputs = settings, layout, calls, outputs
        self._obs = [self._obs_output(leaf) for leaf in layout.obs.leaves]
        nested = layout.obs.skeleton is not None or layout.action.skeleton is not None
        converting = bool(settings.conversion and outputs.converts_on_device)
        # Whether each field of a Batch is one array that needs no more work.
        self._flat = not (nested or layout.has_extras or converting)
        self._last_plan: _Plan | None = None

    def _obs_output(self, leaf: Leaf) -> tuple[Shape, np.dtype[Any]]:
        settings, shape = self._settings, self._layout.stack + leaf.shape
        if settings.conversion and settings.converts(leaf) and not self.outputs.converts_on_device:
            return shape, settings.conversion.dtype
        return shape, leaf.dtype

    def _plan(self, count: int, query: Query) -> _Plan:
        layout, steps = self._layout, queries.check_size(count, query)
        leading = (count, query.burn_in + query.length) if query.length else (count,)
        number, flag = [((), FLOAT32)], [((), BOOL)]
        by_field: dict[str, list[Any]] = {
            "obs": self._obs,
            "action": [(leaf.shape, leaf.dtype) for leaf in layout.action.leaves],
            "reward": [(layout.reward.shape, FLOAT32)],
            "next_obs": self._obs,
            "terminated": flag,
            "truncated": flag,
            "discount": number,
            "weights": number,
            "ids": [((), INT64)],
            "extras": [(leaf.shape, leaf.dtype) for leaf in layout.extras.leaves],
            "valid": flag if query.length else [],
            "is_first": flag if query.length else [],
        }
        arrays = [
            (name, (count,) if name == "weights" else leading + shape, dtype)
            for name, leaves in by_field.items()
            for shape, dtype in leaves
        ]
        names, shapes, dtypes = zip(*arrays, strict=True)
        small = max(math.prod(shape) * x.itemsize for _, shape, x in arrays) < POOLED_BYTES
        empty = np.empty if small and not self.outputs.converts_on_device else self.outputs.empty
        fill = self._calls.reader(list(names), steps)
        return _Plan((count, query.length, query.burn_in), empty, shapes, dtypes, fill)

    def read(self, count: int, ids: Array | None, query: Query) -> Batch:
        plan = self._last_plan
        if plan is None or plan.size != (count, query.length, query.burn_in):
            plan = self._last_plan = self._plan(count, query)
        arrays: list[Any] = list(map(plan.empty, plan.shapes, plan.dtypes))
        plan.fill(arrays, ids, query)
        arrays = self.outputs.deliver(arrays)
        if self._flat:
            if query.length:
                arrays.insert(-2, None)  # the extras, before `valid` and `is_first`
            return Batch(*arrays)
        layout, values = self._layout, iter(arrays)
        obs, action, reward = self._observation(values), layout.action.build(values), next(values)
        next_obs = self._observation(values)
        per_step = [next(values) for _ in range(5)]  # from `terminated` to `ids`
        extras = layout.extras.build(values) if layout.has_extras else None
        return Batch(obs, action, reward, next_obs, *per_step, extras, *values)  # type: ignore[call-arg]

    def history(self, obs: Any, stream: int) -> Any:
        leaves = self._layout.obs.converted("obs", obs)
        stacks = [self.outputs.empty(shape, dtype) for shape, dtype in self._obs]
        self._calls.history(leaves, stacks, stream)
        return self._observation(iter(self.outputs.deliver(stacks)))

    def _observation(self, values: Any) -> Any:
        """Build an observation from the next arrays, converting any pixels now on a device."""
        obs, settings = self._layout.obs, self._settings
        if settings.conversion and self.outputs.converts_on_device:
            apply, found = settings.conversion.apply, zip(obs.leaves, values, strict=False)
            values = (apply(x) if settings.converts(leaf) else x for leaf, x in found)
        return obs.build(values)
