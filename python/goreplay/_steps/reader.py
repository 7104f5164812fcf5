"""Plans the arrays of a batch, has Go fill them, and puts them together as a Batch."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._base.types import Array, Shape
from .._native.constants import COPY_AHEAD, COPY_NOW, COPY_SOON
from .._native.handle import POOLED_BYTES
from .._native.replay import OPTIONAL_PARTS, Output, Pending, Pick, Query, Replay
from .._schema import agents, rewards
from .._schema.arrays import BOOL, FLOAT32, INT64
from .._schema.layout import Layout
from .._schema.leaves import Leaf, VaryingLeaf
from ..batch import Batch
from ..hindsight import Hindsight
from . import queries
from .blocks import Block
from .outputs import DeviceTensors, Outputs
from .relabelling import Relabelling
from .settings import Settings
from .varying_outputs import VaryingOutput, fill_all, measure_all, unpack_all

_NUMBER, _FLAG = Leaf((), FLOAT32), Leaf((), BOOL)
_MAX_PLANS = 16
_SIDES = "obs", "next_obs"
_UNUSED = bytearray, ()  # makes an empty span
# What a plan needs to know of a query. It serves any beta and gamma.
_shape_of = operator.attrgetter("n_step", "length", "burn_in", "skip", "batches", "mask", "overlap")


class Plan(NamedTuple):
    """How to read batches of one size. Most programs ask for the same few again and again."""

    pick: Pick
    arrays: list[tuple[str, Leaf, Shape]]  # the field, the leaf and the leading axes of each
    varying: list[VaryingOutput]
    flat: bool  # whether the arrays are a Batch's fields as they are, and in their order
    plain: bool  # whether they are flat, with no `valid` and no blocks
    relabelling: Relabelling | None
    places: dict[str, int]  # of each field's first array
    blocks: list[Block | None]  # for each leaf of an observation, or empty if none has one


class Reader:
    def __init__(
        self,
        settings: Settings,
        layout: Layout,
        calls: Replay,
        outputs: Outputs,
        go_converts: bool,
        joins: bool,
    ) -> None:
        """Unless `go_converts` pixels to floats, that happens as they are delivered.

        A reader that `joins` arrays from elsewhere gets every stack whole, and so has no blocks.
        """
        self._layout, self._calls, self.outputs, self._joins = layout, calls, outputs, joins
        self._on_device = isinstance(outputs, DeviceTensors)
        conversions = settings.conversions(layout.obs)
        self._obs = [
            Leaf(leaf.shape, conversion.dtype) if conversion and go_converts else leaf
            for leaf, conversion in zip(layout.obs.leaves, conversions, strict=True)
        ]
        self._late = conversions if any(conversions) and not go_converts else None
        self._capacity = max(settings.capacity, 2)  # every shard must agree whether n_step is 1
        self._plans: dict[tuple[Any, ...], Plan] = {}
        usual = queries.transitions(settings, None, None)
        # Without `overlap` and with it: the query, its plans' key, and all but its draw and beta.
        overlapping = usual._replace(overlap=min(1, outputs.most_overlap))
        self._usual = [(query, _shape_of(query), query[2:]) for query in (usual, overlapping)]
        self._stacks: dict[Shape, tuple[list[Output], list[VaryingOutput]]] = {}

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
            if small and not self._on_device:
                like = np.empty(axes + leaf.shape, leaf.dtype)
                outputs.append(Output(name, np.empty_like, (like,)))
            else:
                outputs.append(Output(name, self.outputs.empty, (axes + leaf.shape, leaf.dtype)))
        return outputs, varying

    def _blocks(self, query: Query, leading: Shape, places: dict[str, int]) -> list[Block | None]:
        if self._joins or not (query.overlap or self._on_device):
            return []
        sides, blocks = [places[x] for x in _SIDES if x in places], list[Block | None]()
        for at, (leaf, field) in enumerate(zip(self._obs, self._layout.obs_fields, strict=True)):
            # On the host, a late conversion would copy every frame of a block after all.
            late = self._late and self._late[at]
            fits = self.outputs.takes_block(leaf.dtype) and (self._on_device or not late)
            if fits and Block.pays(field, query, len(sides), math.prod(leading)):
                shape = self._layout.stack + leaf.shape
                blocks.append(Block(field, leaf.dtype, leading, shape, [x + at for x in sides]))
            else:
                blocks.append(None)
        return blocks if any(blocks) else []

    def _plan(
        self, key: tuple[Any, ...], count: int, query: Query, hindsight: Hindsight | None = None
    ) -> Plan:
        layout, steps = self._layout, queries.check_size(count, query)
        drawn = (query.batches, count) if query.batches else (count,)
        leading = (*drawn, query.burn_in + query.length) if query.length else drawn
        flags = [_FLAG] if query.length or query.mask else []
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
            **{name: layout.part(name).leaves for name in OPTIONAL_PARTS},
            "valid": flags,
            "is_first": flags,
            "agents": by_agent * len(agents.FIELDS),
        }
        axes = {
            "weights": drawn,
            "obs": leading + layout.stack,
            "next_obs": leading + layout.stack,
        }
        arrays = [
            (name, leaf, axes.get(name, leading))
            for name, leaves in by_field.items()
            for leaf in leaves
            if not queries.skips(query, name)
        ]
        relabelling = None
        if hindsight:
            relabelling = Relabelling(layout, self._obs, count, query, hindsight)
            arrays += [("hindsight", *array) for array in relabelling.arrays]
            steps += relabelling.step_count
        outputs, varying = self._outputs(arrays)
        places = {name: at for at, (name, *_) in reversed([*enumerate(arrays)])}
        blocks = [] if hindsight else self._blocks(query, leading, places)
        for block in blocks:
            if not block:
                outputs += [Output("blocks", *_UNUSED)] * 2
                continue
            outputs += self._outputs([("blocks", *array) for array in block.arrays])[0]
            for place in block.places:
                outputs[place] = Output(outputs[place].field, *_UNUSED)
        flat = layout.inputs.flat and not (layout.varies or self._late or query.skip)
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
        pick = self._calls.picker(outputs, steps)
        pick = _with_room(pick, varying) if varying else pick
        plan = self._plans[key] = Plan(
            pick, arrays, varying, flat, flat and not (flags or blocks), relabelling, places, blocks
        )
        return plan

    def _request(
        self, count: int, query: Query, hindsight: Hindsight | None
    ) -> tuple[Plan, tuple[Any, ...]]:
        """The plan, and the arguments for its `pick`."""
        if query.overlap > self.outputs.most_overlap:
            query = query._replace(overlap=self.outputs.most_overlap)
        if hindsight is None:
            key: tuple[Any, ...] = count, _shape_of(query)
            return self._plans.get(key) or self._plan(key, count, query), query
        if query.n_step > self._capacity:  # no window is longer, and each step of one takes room
            query = query._replace(n_step=self._capacity)
        key = count, _shape_of(query), Relabelling.key(hindsight)
        plan = self._plans.get(key) or self._plan(key, count, query, hindsight)
        assert plan.relabelling
        return plan, plan.relabelling.arguments(query)

    def plan(self, count: int, query: Query, hindsight: Hindsight | None = None) -> Plan:
        return self._request(count, query, hindsight)[0]

    def arrays(
        self, ids: Array, query: Query, hindsight: Hindsight | None = None
    ) -> tuple[Plan, list[Any]]:
        """Read steps, and leave it to somebody else to join and `assemble` them."""
        plan, asked = self._request(len(ids), query._replace(overlap=0), hindsight)
        arrays = plan.pick(ids, asked, COPY_NOW).wait()
        assert arrays
        unpack_all(plan.varying, arrays)
        return plan, arrays

    def sample_usual(self, count: int, beta: float, overlap: bool) -> Batch | None:
        """A draw with no more options, of a size that `read` has served. None leaves it to that."""
        query, shape, rest = self._usual[overlap]
        if not ((plan := self._plans.get((count, shape))) and plan.flat):
            return None
        if not (arrays := plan.pick(None, (True, beta) + rest, COPY_SOON).wait()):  # noqa: RUF005
            return None
        if plan.plain:
            return Batch(*self.outputs.deliver(arrays))
        return self.assemble(plan, arrays, query, None)

    def read(
        self, count: int, ids: Array | None, query: Query, hindsight: Hindsight | None = None
    ) -> Batch:
        plan, asked = self._request(count, query, hindsight)
        # A reader that is stopped for long may lose its frames, and then copies under the lock.
        arrays = plan.pick(ids, asked, COPY_SOON).wait() or plan.pick(ids, asked, COPY_NOW).wait()
        assert arrays
        if plan.plain:
            return Batch(*self.outputs.deliver(arrays))
        unpack_all(plan.varying, arrays)
        return self.assemble(plan, arrays, query, hindsight)

    def start(
        self, count: int, query: Query, hindsight: Hindsight | None = None
    ) -> Callable[[], Batch | None]:
        """Draw a batch and leave its copying to another core.

        The result waits for the batch, and returns None if it was lost and must be drawn anew.
        """
        plan, asked = self._request(count, query, hindsight)
        pending = plan.pick(None, asked, COPY_AHEAD)

        def finish() -> Batch | None:
            if not (arrays := pending.wait()):
                return None
            if plan.plain:
                return Batch(*self.outputs.deliver(arrays))
            unpack_all(plan.varying, arrays)
            return self.assemble(plan, arrays, query, hindsight)

        return finish

    def assemble(
        self, plan: Plan, arrays: list[Any], query: Query, hindsight: Hindsight | None
    ) -> Batch:
        for block in reversed(plan.blocks):
            ledger, frames = arrays.pop(), arrays.pop()
            if block:
                block.deliver(self.outputs, frames, ledger, arrays)
        if not plan.flat:
            if hindsight and plan.relabelling:
                plan.relabelling.apply(hindsight, query.gamma, arrays, plan.places)
            return self._nested_batch(iter(arrays), query)
        arrays = (self.outputs.deliver_nested if plan.blocks else self.outputs.deliver)(arrays)
        if not (query.length or query.mask):
            return Batch(*arrays)
        batch = Batch(*arrays[:-2])
        batch.valid, batch.is_first = arrays[-2:]
        return batch

    def _nested_batch(self, arrays: Iterator[Any], query: Query) -> Batch:
        layout, deliver = self._layout, self.outputs.deliver_nested

        def large(name: str, build: Callable[[Iterator[Any]], Any]) -> Any:
            return None if queries.skips(query, name) else build(arrays)

        obs, action = large("obs", self.observation), deliver(large("action", layout.action.build))
        reward = rewards.apart(layout.reward, next(arrays))
        next_obs = large("next_obs", self.observation)
        terminated, truncated, discount, weights, ids = (next(arrays) for _ in range(5))
        named = {name: deliver(large(name, part.build)) for name, part in layout.optional.items()}
        if query.length or query.mask:
            named["valid"], named["is_first"] = self.outputs.deliver([next(arrays), next(arrays)])
        if layout.agents:
            terminated, truncated, present = map(layout.agents.by_agent, arrays)
            if not agents.Agents.absent_in_batches:
                agents.Agents.absent_in_batches = not all(x.all() for x in present.values())
            discount = {agent: discount * ~ended for agent, ended in terminated.items()}
            named["present"] = deliver(present)
        rest = deliver((terminated, truncated, discount, weights, ids))
        return Batch(obs, action, deliver(reward), next_obs, *rest, **named)

    def history(self, obs: Any, streams: Array, numbered: bool) -> Any:
        """One stack if `streams` is a single number, and otherwise a stack for each."""
        part, leading = self._layout.obs, streams.shape
        if leading:
            found = zip(part.leaves, part.columns("obs", obs, leading), strict=True)
            leaves = [leaf.packed(column) for leaf, column in found]
        else:
            leaves = part.converted("obs", obs)
        return self.observation(iter(self.stacks(leaves, streams, numbered)))

    def stacks(self, leaves: list[Any], streams: Array, numbered: bool | None) -> list[Any]:
        """`history` from leaves as Go takes them, to leaves that are yet to be delivered."""
        leading = streams.shape
        if not (plan := self._stacks.get(leading)):
            if len(self._stacks) >= _MAX_PLANS:
                self._stacks.clear()
            axes = leading + self._layout.stack
            plan = self._stacks[leading] = self._outputs([("obs", x, axes) for x in self._obs])
        outputs, varying = plan
        stacks = [output.make(*output.arguments) for output in outputs]
        fill_all(
            varying,
            stacks,
            self.outputs.empty,
            lambda: self._calls.history(streams, leaves, stacks, numbered),
        )
        return stacks

    def observation(self, arrays: Iterator[Any]) -> Any:
        """Deliver an observation made of the next arrays, and convert pixels if Go has not."""
        leaves = [next(arrays) for _ in self._obs]
        if self._late:
            leaves = [*map(self.outputs.deliver_converted, leaves, self._late)]
        else:
            leaves = self.outputs.deliver_nested(leaves)
        return self._layout.obs.build(iter(leaves))


def _with_room(pick: Pick, varying: list[VaryingOutput]) -> Pick:
    """`pick`, repeated until the varying leaves have had enough room."""

    def repeated(ids: Array | None, asked: tuple[Any, ...], when: int) -> Pending:
        while (pending := pick(ids, asked, when)).lacked_room:
            measure_all(varying, pending.wait() or [])
        return pending

    return repeated
