"""Typed calls on an engine that holds steps in streams: Go's replay.Buffer."""

import functools
import json
import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from .._base.checks import MAX_STREAMS
from .._base.types import Array, Shape
from . import _bridge, constants, loader
from .constants import HEAR_AND_ADD, ROW_PARTS
from .handle import LONG_CALL_BYTES, Engine, State, state_of
from .marshalling import Parameter
from .store import Masses, masses_of, room_for_masses

# The parts that a buffer has only if its first step had them. Go stores them as they are.
OPTIONAL_PARTS = ROW_PARTS[ROW_PARTS.index("action") + 1 : ROW_PARTS.index("agents")]


@dataclass(slots=True)
class Steps:
    """The arguments of `add`, for one step or for many."""

    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    terminated: Any
    truncated: Any = False
    error: Any = None
    extras: Any = None


class Unpaired(Steps):
    """Consecutive steps that came without `next_obs`. It repeats `obs`, and is never stored."""


class Input(NamedTuple):
    """One array of a step, as `add` takes it."""

    shape: Shape | None  # None if it varies
    dtype: np.dtype[Any]
    # Gets a value that is not yet exactly right and the number of rows, or None for one step.
    # It returns a buffer of the right bytes, or raises.
    convert: Callable[[Any, int | None], Any]
    # The same for many rows, but it returns an array with an item for each.
    column: Callable[[Any, int | None], Any]
    absent: Any = ...  # a value that Go takes as an empty span

    def checked(self, value: Any, rows: int) -> Any:
        """The column of a value, or None for one that may be left out, and is."""
        return None if value is None and self.absent is None else self.column(value, rows)


class Inputs(Protocol):
    """How to take the arguments of `add` apart."""

    by_argument: dict[str, list[Input]]  # in the order of Steps
    flat: bool  # whether each argument is one array, and there is no optional part
    # As `exact_leaves` takes them, or None if there is more to `leaves` than that.
    plain_skeletons: tuple[Any, ...] | None
    ids: Input
    where: Input
    streams: Input

    def leaves(self, steps: Steps, rows: int | None) -> list[Any]: ...


class Query(NamedTuple):
    """Which steps to read, and what to make of each. The facade's Read takes them in this order."""

    draw: bool
    beta: float
    gamma: float
    n_step: int
    length: int = 0  # above 0 for sequences
    burn_in: int = 0
    cross_episodes: bool = False
    skip: int = 0  # a bit for each of ROW_PARTS that is not wanted
    batches: int = 0  # above 0 for that many, on a new first axis
    full: bool = False
    mask: bool = False  # whether a missing step gives zeros, and no error
    overlap: int = 0  # how many steps in a row may have stacks that are views of the same frames
    newest: int = 0  # above 0 to draw only among the last so many steps


class Among(NamedTuple):
    """Go's replay.Among: which steps can be drawn. By default, all."""

    burn_in: int = 0
    length: int = 0
    cross_episodes: bool = False
    episodes: bool = False
    newest: int = 0


class Output(NamedTuple):
    """One array of a batch, which `make(*arguments)` returns."""

    field: str  # of a Batch, or "agents", "hindsight" or "blocks"
    make: Callable[..., Any]
    arguments: tuple[Any, ...]


class Sizes(NamedTuple):
    """The bytes of one step."""

    step: int  # as it is read
    picked: int  # of those, at most how many a read copies under the lock


Pending: TypeAlias = _bridge.Pending
# Takes the ids or None, the query or else Relabel's arguments, and one of the constants COPY_*.
Pick: TypeAlias = Callable[[Array | None, tuple[Any, ...], int], Pending]

# Takes the number of rows or None, the values of Steps, add_many's `stream`, `stride` and `where`,
# and None or a dict that must still be empty once the lock is held. It returns the ids, or None if
# it has added nothing.
AddUsual: TypeAlias = Callable[..., Array | None]
# The same for one step, from the values of Steps and a stream.
AddOne: TypeAlias = Callable[..., int | None]


class Replay:
    """The calls on one buffer, with names bound to the places that Go has published for them."""

    def __init__(
        self, engine: Engine, inputs: Inputs, sizes: Sizes, refusal: Callable[[int], Exception]
    ) -> None:
        """`refusal` makes the error for steps that Go has refused, from its verdict."""
        self._refusal = refusal
        self._engine, self._call, self._sizes = engine, engine.call, sizes
        self._long_rows = LONG_CALL_BYTES // sizes.step
        self.flat, self._leaves = inputs.flat, inputs.leaves
        # `add` sets the bit of a mistake here if it has begun too late in the run to be refused.
        self.new_mistakes = bytearray(1)
        entries = {name: [*map(_parameter, group)] for name, group in inputs.by_argument.items()}
        one_byte = Parameter(format="B", shape=(1,), size=1, other_type=bytearray)
        mistakes = {"mistakes": [one_byte]}
        self._pack_one = _marshal(entries | mistakes, constants.ADD_SPANS)
        rows = {name: [_parameter(getattr(inputs, name))] for name in ("ids", "where", "streams")}
        self._entries = entries | rows
        self._pack_many = _marshal(self._entries, constants.ADD_MANY_SPANS)
        self._read_places: dict[str, range] = {}
        place = 0
        for name in constants.READ_SPANS:
            count = len(entries[name]) if name in ROW_PARTS else 1
            self._read_places[name], place = range(place, place + count), place + count

    def add(self, step: Steps, stream: int) -> int:
        """Add one step, and return its id."""
        spans = self._pack_one(None, *self._leaves(step, None), self.new_mistakes)
        added: int = self._call("Add", spans, stream)
        if added < 0:
            raise self._refusal(-added)
        return added

    def add_many(
        self,
        steps: Steps,
        ids: Array,
        stream: Any,
        stride: int,
        where: Any,
        hearing: int = HEAR_AND_ADD,
    ) -> None:
        """Add row i to the stream `stream + i * stride` or `stream[i]`, and write its id.

        With an array, the stride is 0 if each stream has many rows in a row, and otherwise 1.
        """
        rows, each = len(ids), None
        if type(stream) is not int:
            stream, each = 0, stream
        spans = self._pack_many(rows, *self._leaves(steps, rows), ids, where, each)
        function = "AddManyLong" if rows > self._long_rows else "AddMany"
        if verdict := self._call(function, spans, stream, stride, hearing):
            self._heed(verdict)

    def add_unpaired(self, steps: Unpaired, ids: Array, stream: int) -> None:
        """Add the steps to one stream, each with the following `obs`, and write their ids."""
        entries, rows = self._entries, len(ids)
        names = (name for name, group in entries.items() for _ in group)
        values = zip(names, [*self._leaves(steps, rows), ids, None, None], strict=True)
        pack = _marshal(entries | {"next_obs": []}, constants.ADD_MANY_SPANS)
        spans = pack(rows, *(value for name, value in values if name != "next_obs"))
        self._call("AddUnpairedLong" if rows > self._long_rows else "AddUnpaired", spans, stream)

    def adders(self, skeletons: tuple[Any, ...] | None, table: Any) -> tuple[AddOne, AddUsual]:
        """Takes `Inputs.plain_skeletons`, and the table whose `after_adding` is due at times."""
        if skeletons is None:
            return (lambda *_: None,) * 2
        adder = _bridge.Adder(
            self._engine, self._pack_one, self._pack_many, skeletons, np.dtype(np.int64), "AddMany",
            "AddManyLong", HEAR_AND_ADD, self._heed, self.new_mistakes, weakref.proxy(table),
            table.growth, MAX_STREAMS, self._long_rows, self.flat,
        )  # fmt: skip
        return adder.add_one, adder.add

    def _heed(self, verdict: int) -> None:
        if verdict & constants.MISTAKE_REFUSED:
            raise self._refusal(verdict)
        self.new_mistakes[0] |= verdict

    def hear(
        self,
        steps: Steps,
        rows: int | None,
        stream: Any,
        stride: int,
        where: Any,
        hearing: int = constants.ONLY_HEAR,
    ) -> int:
        """Go's verdict on steps, which by default are not added. `rows` is None for one step."""
        each = None
        if type(stream) is not int:
            stream, each = 0, stream
        ids = np.empty(() if rows is None else rows, np.int64)
        spans = self._pack_many(rows, *self._leaves(steps, rows), ids, where, each)
        verdict: int = self._call("AddMany", spans, stream, stride, hearing)
        return verdict

    def picker(self, outputs: list[Output], steps: int) -> Pick:
        """A function that makes the outputs, for so many steps, and has Go pick steps for them."""
        spans = sum(map(len, self._read_places.values()))
        last = outputs[-1].field  # hindsight's arrays or the blocks come after Read's own spans
        more = range(spans, spans + sum(x.field not in self._read_places for x in outputs))
        places = {name: iter(x) for name, x in ({last: more} | self._read_places).items()}
        placed = tuple((next(places[name]), make, arguments) for name, make, arguments in outputs)
        # A read from a disk may be long, however small it is.
        on_disk, sizes = self._engine.disk is not None, self._sizes
        long_pick = on_disk or max(steps * sizes.picked, sizes.step) > LONG_CALL_BYTES
        function = ("Relabel" if last == "hindsight" else "Read") + ("Long" if long_pick else "")
        return _bridge.Picker(self._engine, function, more.stop, placed).pick

    def history(
        self, streams: Array, obs: list[Any], stacks: list[Array], numbered: bool | None
    ) -> bool:
        """Fill the stacks that steps with these columns would have, and say if one lacked room.

        `numbered` says whether numbered streams are this process's. With None, any may be named.
        """
        own = 0 if numbered is None else self._engine.own_stream
        return bool(self._call("History", [streams, *obs, *stacks], own, bool(numbered)))

    def draw_episodes(self, count: int, max_length: int, newest: int) -> tuple[Array, int]:
        """The first ids of so many whole episodes, and the length of the longest."""
        ids = np.empty(count, np.int64)
        return ids, self._call("DrawEpisodes", [ids], max_length, newest)

    def group_episodes(self, stored: range) -> tuple[Array, Array]:
        """Those of these ids that are still stored, episode by episode, and where each ends."""
        ids, lengths = (np.empty(len(stored), np.int64) for _ in range(2))
        count = self._call("GroupEpisodesLong", [ids, lengths], stored.start)
        return ids[: lengths[:count].sum()], np.cumsum(lengths[:count])

    def remove(self, ids: Array) -> int:
        removed: int = self._call("Remove", [ids])
        return removed

    def reinstate(self, ids: Array) -> None:
        """Make these rows count as new steps again, even if they are removed."""
        self._call("Reinstate", [ids])

    def stored(self, ids: Array) -> Array:
        """Whether each of these steps can be read."""
        self._call("Stored", [ids, flags := np.empty(ids.shape, bool)])
        return flags

    def removed(self) -> int:
        """The number of rows whose steps are removed."""
        count: int = self._call("Removed", None)
        return count

    def forgettings(self) -> int:
        """A number that grows with each `clear` and `remove`, in any process."""
        count: int = self._call("Forgettings", None)
        return count

    def take_back(self, ids: Array, episodes: bool) -> None:
        """Under `max_draws`, undo the draws that `locate` has counted."""
        self._call("TakeBack", [ids], episodes)

    def shuffle(self, ids: Array) -> None:
        self._call("ShuffleLong", [ids])

    def priorities(self, ids: Array) -> Array:
        priorities = np.empty(ids.shape, np.float64)
        self._call("StepPriorities", [ids, priorities])
        return priorities

    def copy(self, source: Engine, fields: Array, succeed: bool, ids: Array | None = None) -> int:
        """Append all or some steps of a buffer that nobody else is using, and count them."""
        source.attach()
        count: int = self._call("CopyLong", [fields, ids], source.root, succeed)
        return count

    def locate(self, among: Among, fractions: Array) -> tuple[Array, Array, list[float]]:
        """Go's Locate: the ids, their priorities, and the total and the least of all priorities."""
        priorities, ids = np.array(fractions, np.float64), np.empty(len(fractions), np.int64)
        self._call("Locate", [priorities, ids, mass := np.empty(2)], *among)
        return ids, priorities, mass.tolist()

    def update_priorities(self, ids: Array, errors: Array) -> int:
        applied: int = self._call("UpdatePriorities", [ids, errors], errors.itemsize)
        return applied

    def update_extras(self, ids: Array, columns: Sequence[Any]) -> int:
        """Overwrite each leaf of the extras whose column is not None."""
        given = bytes(column is not None for column in columns)
        applied: int = self._call("UpdateExtras", [ids, given, *columns])
        return applied

    def update_rewards(self, ids: Array, owners: Array, rewards: Array) -> int:
        applied: int = self._call("UpdateRewards", [ids, owners, rewards])
        return applied

    def overwrite(self, ids: Array, part: str, leaf: int, column: Array) -> None:
        """Replace one leaf of the "obs", "next_obs" or "action" of stored steps."""
        self._call("Overwrite", [ids, column], ROW_PARTS.index(part), leaf)

    def set_ends(
        self, ids: Array, streams: Array, terminated: Array, truncated: Array, join: Array
    ) -> None:
        """Replace the flags of stored steps, each of which is in the stream beside it.

        Where `join` is set, a step without flags runs on into the next, if that is there yet.
        """
        self._call("SetEnds", [ids, streams, terminated, truncated, join])

    def end_episode(self, stream: int) -> None:
        self._call("EndEpisode", None, stream)

    def end_own_episodes(self, numbers_streams: bool) -> bool:
        """False if it has ended nothing, although other streams have newer steps."""
        return bool(self._call("EndOwnEpisodes", None, self._engine.own_stream, numbers_streams))

    def knows(self, stream: int) -> bool:
        return bool(self._call("Knows", None, stream))

    def state_and_masses(self) -> tuple[State, Masses]:
        """Both at the same moment, for a buffer that has priorities."""
        figures = room_for_masses()
        text, _ = self._engine.call_all([("State", None), ("Masses", [figures])])
        return state_of(text), masses_of(figures)


def rescore(
    ledger: Array, rewards: Array, ends: Array | None, batch: list[Array], gamma: float, width: int
) -> None:
    """Go's replay.Rescore. `batch` has the reward, terminated, truncated and discount to change."""
    _bridge.call(loader.bindings().Rescore, [ledger, rewards, ends, *batch], gamma, width)


def prioritize(sampler: dict[str, Any], errors: Array) -> Array:
    """The priorities that a buffer with this sampler would keep. It raises as that would."""
    priorities = np.array(errors, np.float64, order="C")
    _bridge.call(loader.bindings().Prioritize, [priorities], json.dumps(sampler))
    return priorities


def held_back(limit: dict[str, Any], adding: bool, size: int, added: int, sampled: int) -> bool:
    """Whether a rate limit makes adding, or else sampling, wait at these counts."""
    return bool(loader.bindings().HeldBack(json.dumps(limit), adding, size, added, sampled))


def _parameter(of: Input) -> Parameter:
    if of.shape is None:  # no array has this format, so every value goes to the converter
        return Parameter("varying", shape=(0,), size=0, convert=of.convert)
    code, size = np.empty(1, of.dtype).data.format, math.prod(of.shape) * of.dtype.itemsize
    return Parameter(code, of.shape, size, of.absent, of.dtype, of.dtype.type, of.convert)


def joiner(inputs: Sequence[Input]) -> Callable[[int | None, list[Any]], Array]:
    """A function of `rows` and a value for each input, which puts those side by side in one array.

    The inputs must have one dtype, and fixed shapes.
    """
    width = sum(math.prod(each.shape or ()) for each in inputs)
    return functools.partial(
        _bridge.Marshaller(np.ndarray, (*map(_parameter, inputs),)).join, width
    )


def _marshal(entries: dict[str, list[Parameter]], spans: Sequence[str]) -> Callable[..., Any]:
    """It takes values in the order of `entries`, and lists them for Go in the order of `spans`."""
    order = [(name, at) for name in spans for at in range(len(entries[name]))]
    places = {leaf: place for place, leaf in enumerate(order)}
    placed = (
        parameter._replace(place=places[name, at])
        for name, group in entries.items()
        for at, parameter in enumerate(group)
    )
    return _bridge.Marshaller(np.ndarray, tuple(placed)).marshal
