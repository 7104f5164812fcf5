"""A ReplayBuffer's engine, with the calls that read it. Arguments arrive checked."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from .._base import checks, waits
from .._base.checks import MAX_BATCH
from .._base.types import Array, Shape
from .._base.warnings import warn
from .._checkpoint import typed_json
from .._native._bridge import call
from .._native.handle import LONG_CALL_BYTES, MAX_STREAM_BLOCK, POOLED_BYTES, Engine
from .._native.shared import SharedEngine
from .._native.transfer import Column, Source
from .._schema.arrays import BOOL, FLOAT32, INT64
from .._schema.layout import Layout, Settings
from .._schema.parts import Leaf
from ..batch import Batch
from .outputs import outputs_for

# Where each figure of stats() stands in the engine's state.
_STATS = {
    "size": ("cursor", "size"),
    "added": ("cursor", "added"),
    "sampled": ("replay", "sampled"),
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


class _Plan(NamedTuple):
    """How to make the outputs of a batch, in the order of replay.Batch."""

    size: tuple[int, int, int]  # count, length and burn_in
    empty: Any
    shapes: tuple[Shape, ...]
    dtypes: tuple[np.dtype[Any], ...]
    long: bool


class StepTable:
    """`layout` is None, and the engine holds no buffer, until the first step has been added."""

    def __init__(self, settings: Settings, engine: Engine | None = None) -> None:
        self.settings = settings
        self.engine = engine or Engine()
        self.layout: Layout | None = None
        self.warned = 0  # the bits of replay.Counts.Patterns that have been warned of
        self._last_plan: _Plan | None = None
        self._strangers: set[int] | None = set()  # None once they have been warned of
        self._outputs = outputs_for(self.engine, settings.device)
        # A read from a disk may be long, however small it is.
        self._long_bytes = LONG_CALL_BYTES if self.engine.disk is None else 0

    @classmethod
    def restored(
        cls, description: dict[str, Any], content: Source, device: str | None, engine: Engine | None
    ) -> Self:
        """The reverse of `describe`."""
        core = cls(Settings.of_description({**description["settings"], "device": device}), engine)
        engine = core.engine
        with engine.lock:
            if description["layout"] is not None:
                with core.building(Layout.of_description(core.settings, description["layout"])):
                    content.load_into(engine)
                    core.warned = engine.state()["replay"]["patterns"]
            engine.use_stream_block(
                checks.integer("seat", description["seat"], 0, MAX_STREAM_BLOCK)
            )
            engine.forks = checks.integer("children", description["children"], 0, 2**62)
            engine.reseed([checks.integer("key", x, 0, 2**64 - 1) for x in description["keys"]])
        return core

    def describe(self) -> tuple[dict[str, Any], list[Column]]:
        """Everything but the engine's content, and that content's columns. Hold the lock."""
        engine, layout = self.engine, self.find_layout()
        engine.size()  # the generator takes in its keys, if there is one yet
        description = {
            "settings": self.settings.description(),
            "layout": layout and layout.description(),
            "keys": engine.pending_seeds.copy(),
            "children": engine.forks,
            "seat": engine.stream_block,
        }
        return description, layout.columns() if layout else []

    def find_layout(self) -> Layout | None:
        """The layout, which another process may have set."""
        engine = self.engine
        with engine.lock:
            engine.check_open()
            if self.layout is None and isinstance(engine, SharedEngine) and engine.published():
                description = typed_json.loads(str(engine.published()))
                self.layout = self.open(Layout.of_description(self.settings, description))
            return self.layout

    @contextlib.contextmanager
    def building(self, layout: Layout) -> Iterator[None]:
        """Open the engine, and keep it only if the block adds a step. Hold the lock."""
        engine, keys = self.engine, self.engine.pending_seeds.copy()
        description = _shareable(layout) if engine.shared else ""
        try:
            self.open(layout)
            yield
            if engine.go.Added(engine.root):
                if isinstance(engine, SharedEngine):
                    engine.publish(description)
                self.layout = layout
        finally:
            if self.layout is None:
                engine.discard()
                engine.pending_seeds = keys

    def size(self) -> int:
        return self.engine.size() if self.layout or self.find_layout() else 0

    def open(self, layout: Layout) -> Layout:
        self.engine.open({"replay": layout.spec(not self._outputs.converts_on_device)})
        self._obs_outputs = [self._obs_output(leaf) for leaf in layout.obs.leaves]
        plain = [(leaf.shape, leaf.dtype) for leaf in layout.plain_leaves]
        self._leaf_outputs = self._obs_outputs * 2 + plain
        self._flat = layout.obs.skeleton is layout.action.skeleton is None and not layout.has_extras
        return layout

    def filled(self, drawing: bool = False) -> Layout:
        """Before the first step, raises what the engine would raise after a `clear`."""
        self.engine.check_open()
        if layout := self.layout or self.find_layout():
            return layout
        if not drawing:
            raise IndexError("no step was ever added: the buffer is empty")
        if self.settings.rate_limit:
            raise BlockingIOError
        raise ValueError("cannot sample from an empty buffer")

    def stats(self) -> dict[str, float]:
        engine, masses = self.engine, np.zeros(4)
        prioritized = self.settings.prioritized
        with engine.lock:
            state = engine.state() if self.find_layout() else {}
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

    def draw(self, count: int, query: Query) -> Batch:
        try:
            return self.read(count, None, query)
        except BlockingIOError:
            pass
        limit = self.settings.rate_limit
        return waits.in_turn(limit, False, lambda: self.read(count, None, query))

    def _plan(self, layout: Layout, count: int, query: Query) -> _Plan:
        leading = (count, query.burn_in + query.length) if query.length else (count,)
        if (entries := math.prod(leading)) > MAX_BATCH:
            raise ValueError(f"a batch can have {MAX_BATCH} steps, not {entries}")
        outputs = [
            ((count,), FLOAT32),
            (leading, INT64),
            (leading + layout.reward.shape, FLOAT32),
            (leading, FLOAT32),
            *[(leading, BOOL)] * (4 if query.length else 2),
            *((leading + shape, dtype) for shape, dtype in self._leaf_outputs),
        ]
        shapes, dtypes = zip(*outputs, strict=True)
        small = max(math.prod(shape) * x.itemsize for shape, x in outputs) < POOLED_BYTES
        empty = np.empty if small and not self._outputs.converts_on_device else self._outputs.empty
        long = entries * layout.step_bytes > self._long_bytes
        return _Plan((count, query.length, query.burn_in), empty, shapes, dtypes, long)

    def read(self, count: int, ids: Array | None, query: Query) -> Batch:
        layout, engine, plan = self.filled(query.draw), self.engine, self._last_plan
        if plan is None or plan.size != (count, query.length, query.burn_in):
            plan = self._last_plan = self._plan(layout, count, query)
        outputs = list(map(plan.empty, plan.shapes, plan.dtypes))
        with engine.lock:
            read = engine.go.ReadLong if plan.long else engine.go.Read
            call(read, [ids, *outputs], engine.root, *query)

        outputs = self._outputs.deliver(outputs)
        flags, leaves = (outputs[6:8], outputs[8:]) if query.length else ((), outputs[6:])
        weights, ids_out, reward, discount, terminated, truncated = outputs[:6]
        if self._outputs.converts_on_device:
            leaves = self._convert_on_device(leaves, 2 * len(layout.obs.leaves))
        if self._flat:
            next_obs, obs, action, extras = *leaves, None
        else:
            values = iter(leaves)
            next_obs = layout.obs.build(values)
            obs, action = layout.obs.build(values), layout.action.build(values)
            extras = layout.extras.build(values) if layout.has_extras else None
        return Batch(
            obs, action, reward, next_obs, terminated, truncated, discount, weights, ids_out,
            extras, *flags,
        )  # fmt: skip

    def history(self, obs: Any, stream: int) -> Any:
        layout = self.filled()
        spans = layout.obs.spans("obs", obs)
        stacks = [self._outputs.empty(shape, dtype) for shape, dtype in self._obs_outputs]
        with self.engine.lock:
            call(self.engine.go.History, spans + stacks, self.engine.root, stream)
        delivered = self._convert_on_device(self._outputs.deliver(stacks), len(stacks))
        return layout.obs.build(iter(delivered))

    def check_known(self, method: str, stream: int) -> None:
        """Warn of a stream that stays unknown, in a buffer whose rows have no number to ask by."""
        engine, strangers = self.engine, self._strangers
        with engine.lock:
            if strangers is None or not self.size():
                return
            knows, root = engine.go.Knows, engine.root
            if knows(root, stream) or not knows(root, engine.own_stream - 1):
                return
        if stream not in strangers:  # a stream's first step has yet to come
            strangers.add(stream)
            return
        self._strangers = None
        warn(
            f"{method} was asked about a stream with no steps, and add_vector has put its rows on "
            "streams of their own. Pass `stream=0` to add_vector or RecordTransitions: row i is "
            "then stream i."
        )

    def _convert_on_device(self, leaves: list[Any], observed: int) -> list[Any]:
        """Convert the bytes among the first `observed` leaves, unless Go has done so."""
        conversion = self.settings.conversion
        if conversion and self._outputs.converts_on_device:
            for number in range(observed):
                if self._leaf_outputs[number][1] == np.uint8:
                    leaves[number] = conversion.apply(leaves[number])
        return leaves


def _shareable(layout: Layout) -> str:
    try:
        return typed_json.dumps(layout.description(), "the step")
    except typed_json.NeedsPickleError as error:
        raise TypeError(f"a shared buffer needs plain keys, such as strings: {error}") from None
