"""A ReplayBuffer's engine, with the calls that read it. Arguments arrive checked."""

import math
from typing import Any, NamedTuple

import numpy as np

from ._arrays import BOOL, FLOAT32, INT64
from ._batch import Batch
from ._bridge import call
from ._checks import MAX_BATCH
from ._engine import LONG_CALL_BYTES, Engine
from ._layout import Layout, Settings
from ._outputs import outputs_for
from ._schema import Leaf
from ._types import Array, Shape

# Where each figure of stats() stands in the engine's state.
_STATS = {
    "size": ("cursor", "size"),
    "added": ("cursor", "added"),
    "episodes": ("replay", "episodes"),
    "streams": ("replay", "streams"),
    "frames": ("usage", "frames"),
    "bytes": ("usage", "bytes"),
    "unannounced_breaks": ("replay", "breaks"),
    "starts_from_final_obs": ("replay", "final_starts"),
}


class Query(NamedTuple):
    """The scalar arguments of the facade's Read, in its order."""

    draw: bool
    beta: float
    gamma: float
    n_step: int = 1
    length: int = 0  # above 0 for sequences
    burn_in: int = 0
    cross_episodes: bool = False


class Core:
    """`layout` is None, and the engine holds no buffer, until the first step has been added."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.engine = Engine()
        self.layout: Layout | None = None
        self.warned = 0  # the bits of replay.Counts.Patterns that have been warned of
        self._outputs = outputs_for(self.engine, settings.device)

    def open(self, layout: Layout) -> Layout:
        self.engine.open({"replay": layout.spec(not self._outputs.converts_on_device)})
        self._obs_outputs = [self._obs_output(leaf) for leaf in layout.obs.leaves]
        plain = [(leaf.shape, leaf.dtype) for leaf in layout.plain_leaves]
        self._leaf_outputs = self._obs_outputs * 2 + plain
        return layout

    def filled(self, drawing: bool = False) -> Layout:
        """Before the first step, raises what the engine would raise after a `clear`."""
        self.engine.check_open()
        if self.layout is None:
            if drawing:
                raise ValueError("cannot sample from an empty buffer")
            raise IndexError("no step was ever added: the buffer is empty")
        return self.layout

    def stats(self) -> dict[str, float]:
        engine, masses = self.engine, np.zeros(4)
        prioritized = self.settings.prioritized
        with engine.lock:
            engine.check_open()
            state = engine.state() if engine.root else {}
            if state and prioritized:
                call(engine.go.Masses, [masses], engine.root)
        stats = {"capacity": self.settings.capacity}
        stats |= {name: state[part][key] if state else 0 for name, (part, key) in _STATS.items()}
        derived = {"bytes_per_step": stats["bytes"] / stats["size"] if stats["size"] else 0.0}
        if prioritized:
            names = ["priority_total", "priority_min", "priority_max"]
            derived |= zip(names, masses.tolist(), strict=False)
        return {**stats, **derived}

    def _obs_output(self, leaf: Leaf) -> tuple[Shape, np.dtype[Any]]:
        settings = self.settings
        stack = () if settings.history_length is None else (settings.history_length,)
        if settings.conversion and settings.converts(leaf) and not self._outputs.converts_on_device:
            return stack + leaf.shape, settings.conversion.dtype
        return stack + leaf.shape, leaf.dtype

    def read(self, count: int, ids: Array | None, query: Query) -> Batch:
        layout = self.filled(query.draw)
        engine, empty = self.engine, self._outputs.empty
        leading = (count, query.burn_in + query.length) if query.length else (count,)
        if (entries := math.prod(leading)) > MAX_BATCH:
            raise ValueError(f"a batch can have {MAX_BATCH} steps, not {entries}")
        outputs = [
            empty((count,), FLOAT32),
            empty(leading, INT64),
            empty(leading + layout.reward.shape, FLOAT32),
            empty(leading, FLOAT32),
            empty(leading, BOOL),
            empty(leading, BOOL),
        ]
        flags = [empty(leading, BOOL), empty(leading, BOOL)] if query.length else [None, None]
        leaves = [empty(leading + shape, dtype) for shape, dtype in self._leaf_outputs]
        long = entries * layout.step_bytes > LONG_CALL_BYTES
        with engine.lock:
            read = engine.go.ReadLong if long else engine.go.Read
            call(read, [ids, *outputs, *flags, *leaves], engine.root, *query)

        deliver = self._outputs.deliver
        weights, ids_out, reward, discount, terminated, truncated = deliver(outputs)
        values = iter(self._convert_on_device(deliver(leaves), 2 * len(layout.obs.leaves)))
        next_obs = layout.obs.build(values)
        obs, action = layout.obs.build(values), layout.action.build(values)
        extras = layout.extras.build(values) if layout.has_extras else None
        return Batch(
            obs, action, reward, next_obs, terminated, truncated, discount, weights, ids_out,
            extras, *(deliver(flags) if query.length else flags),
        )  # fmt: skip

    def history(self, obs: Any, stream: int) -> Any:
        layout = self.filled()
        spans = layout.obs.spans("obs", obs)
        stacks = [self._outputs.empty(shape, dtype) for shape, dtype in self._obs_outputs]
        with self.engine.lock:
            call(self.engine.go.History, spans + stacks, self.engine.root, stream)
        delivered = self._convert_on_device(self._outputs.deliver(stacks), len(stacks))
        return layout.obs.build(iter(delivered))

    def _convert_on_device(self, leaves: list[Any], observed: int) -> list[Any]:
        """Convert the bytes among the first `observed` leaves, unless Go has done so."""
        conversion = self.settings.conversion
        if conversion and self._outputs.converts_on_device:
            for number in range(observed):
                if self._leaf_outputs[number][1] == np.uint8:
                    leaves[number] = conversion.apply(leaves[number])
        return leaves
