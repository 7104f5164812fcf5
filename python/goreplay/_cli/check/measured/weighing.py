"""Picks out the storage among all that the program made, and forecasts its size at capacity."""

import math
import numbers
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ...._records.comparing import is_tensor
from . import arrays, libraries, probes, sequences
from .jobs import Memory, Option, Part, Site
from .probes import Made, Origin

_ASSUMED_CAPACITY = 1_000_000
_FEWEST_STEPS, _LARGEST_BATCH = 16, 1024
_FEW = 64
_TRIAL = 200e6  # the most bytes to copy into a container
_RUNTIME = 4e6  # bytes that the first container adds to a process
_MINOR = 0.05  # a share of the memory that is not worth an edit


@dataclass
class _Found:
    part: Part
    origin: Origin
    made: list[Made]
    steps: int = 0
    capacity: int = 0
    assumed: bool = False
    is_numbers: bool = False  # such as priorities, which a container only makes slower
    alone: float = 0  # its bytes at capacity with those that it shares with another list
    # The bytes at capacity in goreplay, given `compress`. Arrays are tried together instead.
    forecast: Callable[[bool], float] | None = None


def memories(ended: bool) -> list[Memory]:
    """The heaviest first."""
    if not ended:  # or else its variables are gone, and storage is dead like all else
        probes.forget_the_dead()
    found = list(_candidates())
    # Short lists in a list are its steps, and long ones are episodes, which get a container each.
    held = {id(x) for each in found if each.part.kind != "other" for x in _held_by(each)}
    found = [x for x in found if not any(id(y.value) in held and y.longest <= _FEW for y in x.made)]
    inner = {id(x.value) for each in found for x in each.made}
    groups = defaultdict[object, list[_Found]](list)
    for each in found:
        if not any(id(x) in inner for x in _held_by(each)):
            site, is_alone = each.part.site, each.part.kind in {"other", *libraries.KINDS}
            groups[site if is_alone else (site.path, site.scope)].append(each)
    weighed = [(memory, group) for group in groups.values() if (memory := _weighed(group))]
    weighed.sort(key=lambda pair: -_importance(pair[0]))
    for memory, group in weighed[:3]:
        _try(memory, group)
    return [memory for memory, _ in weighed[:3]]


def _importance(memory: Memory) -> float:
    """Its bytes at capacity, since much can outweigh a memory that has only begun to fill."""
    if memory.parts[0].kind == "other":
        return memory.weight
    return min(memory.before, 100 * memory.weight) if memory.assumed else memory.before


def _candidates() -> Iterator[_Found]:
    for number, origin in list(probes.origins.items()):
        site = probes.sites[number]
        is_library = any(x.kind in libraries.KINDS for x in origin.made[:1])
        if origin.last_use < probes.training_clock and not is_library:
            continue  # settings, or data that is read once
        live = [x for x in origin.made if _has_grown(x)]
        writes = [probes.indexed[x] for x in origin.uses if x in probes.indexed]
        # An array that is never indexed is a parameter, and one that is never written a table.
        live = [x for x in live if x.kind != "array" or any(writes) or (writes and x.blank)]
        if len(live) > _FEW and live[0].kind in ("array", "other"):
            continue  # the steps themselves
        if any(is_library or _lasts(x, origin) for x in live):
            kind = Counter(x.kind for x in live).most_common(1)[0][0]
            uses = {probes.sites[use]: at for use, at in origin.uses.items()}
            yield _Found(Part(site, kind, uses), origin, [x for x in live if x.kind == kind])


def _lasts(made: Made, origin: Origin) -> bool:
    """Whether it is no batch, which the next one replaces."""
    if made.length > _LARGEST_BATCH and made.kind == "list":  # as `m = m[-n:]` makes at every step
        return True
    if made.kind not in ("deque", "list"):
        is_replaced = made.earlier_deaths > 2
    elif len(made.value) > made.length:  # of a ring of episodes, some die and many live
        is_replaced = origin.deaths > 3 * len(origin.made)
    else:
        is_replaced = origin.deaths > 2
    return made.born < 0.9 * probes.clock and not is_replaced


def _has_grown(made: Made) -> bool:
    value = made.value
    if made.kind == "array":
        return max(value.shape[:2]) >= _FEWEST_STEPS and not getattr(value, "is_meta", False)
    if made.kind in ("deque", "list", "objects"):
        return len(value) >= _FEWEST_STEPS and len(_steps(made)) >= _FEWEST_STEPS
    return made.kind != "zeros" and (
        not isinstance(value, dict | list) or len(value) >= _FEWEST_STEPS
    )


def _steps(made: Made) -> list[Any]:
    return sequences.steps(made.value, made.length >= _FEWEST_STEPS)


def _held_by(each: _Found) -> list[Any]:
    return [x for made in each.made[:8] for x in _held(made.value)]


def _held(value: Any) -> list[Any]:
    """The first values of a list or dict, and those of the dicts among them."""
    if not isinstance(value, dict | list | deque):
        return []
    values = list(value.values() if isinstance(value, dict) else value)[:32]
    return values + [y for x in values[:8] if isinstance(x, dict) for y in list(x.values())[:32]]


def _weighed(group: list[_Found]) -> Memory | None:
    lists = [x for x in group if x.part.kind in ("deque", "list", "objects")]
    if lists:
        _weigh_sequences(lists)
    for each in group:
        if each.part.kind == "array":
            _weigh_arrays(each)
        elif each.part.kind == "other":
            _weigh_other(each)
        elif each not in lists:
            _weigh_library(each)
    group[:] = sorted((x for x in group if x.steps), key=lambda x: -_weight(x))
    if all(x.is_numbers for x in group):
        return None
    # What is drawn from the memory, or sits beside it, has a length of its own.
    main = next(x for x in group if not x.is_numbers)
    group[:] = [x for x in group if x.capacity == main.capacity or _weight(x) > _weight(main) / 4]
    before, weight = sum(x.part.before for x in group), sum(map(_weight, group))
    parts = [
        x.part for x in group if not x.is_numbers and max(x.part.before, x.alone) >= _MINOR * before
    ]
    return Memory(parts or [main.part], before, weight, main.steps, main.capacity, main.assumed)


def _weight(each: _Found) -> float:
    return each.part.before * each.steps / each.capacity


def _weigh_arrays(each: _Found) -> None:
    largest = max(each.made, key=lambda x: probes.size(x.value))
    each.part.blank = largest.blank
    each.is_numbers = largest.value.ndim == 1 and not getattr(largest.value.dtype, "names", None)
    if is_tensor(value := largest.value):
        each.part.dtype = str(value.dtype)
        if value.device.type != "cpu":
            each.part.obstacle = f"it is on {value.device}, and a container is in RAM"
    elif value.dtype.hasobject or value.dtype.kind in "SU":
        each.part.obstacle = "its dtype is not a kind of number"
    axis, each.steps = arrays.written(value)
    each.capacity = value.shape[axis]
    each.part.before = sum(probes.size(x.value) for x in each.made)
    _narrow(each, [probes.size(x.value) for x in each.made])


def _weigh_sequences(group: list[_Found]) -> None:
    """Together, since lists of states and of next states hold the same objects."""
    for each in group:  # one class may make a large memory and a small one
        largest = max(map(_own_limit, each.made))
        each.made = [x for x in each.made if not 0 < _own_limit(x) < largest / 2]
    made = [(each, x) for each in group for x in each.made[:64]]
    runs, sizes = sequences.tried([_steps(x) for _, x in made], _TRIAL)
    for each in group:
        own = [at for at, (other, _) in enumerate(made) if other is each]
        lengths = [len(_steps(x)) for x in each.made]
        rounds = _rounds(each)
        each.steps = sum(max(len(_steps(x)) for x in lists) for lists in rounds)
        _find_capacity(each, len(rounds))
        scale = sum(lengths) / sum(len(runs[at]) for at in own) * each.capacity / each.steps
        each.part.before = sum(sizes[at] for at in own) * scale
        each.alone = sum(sequences.tried([runs[at] for at in own], _TRIAL)[1]) * scale
        _narrow(each, [sizes[at] for at in own])
        kept = {id(x) for x in each.made}
        taken = [at for at in own if id(made[at][1]) in kept]
        left = each.part.before - sum(sizes[at] for at in taken) * scale
        each_holds = lengths[0] * (1 if len(rounds) > 1 else each.capacity / each.steps)
        _plan_sequences(each, [runs[at] for at in taken], scale, left, each_holds)


def _plan_sequences(
    each: _Found, runs: list[list[Any]], scale: float, left: float, length: float
) -> None:
    types = sequences.mutable_types(runs[0])
    each.part.members = sequences.members(runs[0])
    each.is_numbers = all(isinstance(x, numbers.Number) for x in runs[0])

    def forecast(compress: bool) -> float:
        tried = [
            sequences.forecast(runs, compress, x, length) for x in ([], types)[: 1 + bool(types)]
        ]
        # Taking objects apart is slow, so it has to save something. Lists and records are quick.
        joined = type(runs[0][0]) in types or any(x.kind == "numbers" for x in each.part.members)
        if types and (tried[1] < 0.8 * tried[0] or joined):
            each.part.by_value = [(x.__module__, x.__qualname__) for x in types]
        return left + tried[-bool(each.part.by_value)] * sum(map(len, runs)) * scale

    each.forecast = forecast


def _rounds(each: _Found) -> list[list[Made]]:
    """The lists by episode. Those of one episode, or of several agents, are filled side by side."""
    rounds, live = list[list[Made]](), set(map(id, each.made))
    for made in each.origin.made:
        if not rounds or (made.first and made.kind == "list" and made.length < _FEWEST_STEPS):
            rounds.append([])
        rounds[-1] += [made] * (id(made) in live)
    return [x for x in rounds if x]


def _find_capacity(each: _Found, episodes: int) -> None:
    first, site = each.made[0], each.part.site
    bounds = [(probes.sites[at], x) for at, x in probes.bounds.items() if x]
    if _own_limit(first) > each.steps or getattr(first.value, "maxlen", None):
        limit = _own_limit(first)
    else:
        scopes = {(x.path, x.scope) for x in (site, *each.part.uses)}
        limits = [x for at, x in bounds if (at.path, at.scope) in scopes]
        limit = max([_own_limit(first), *limits])
    most = max(_limits_on_episodes(each, bounds), default=0)
    if episodes > 1 and (most or episodes <= limit < each.steps):
        each.capacity = each.steps * max(most or limit, episodes) // episodes
    elif limit >= each.steps - 1:
        each.capacity = max(limit, each.steps)
    elif each.origin.deaths or _has_stopped_growing(each.made):  # such as one episode's steps
        each.capacity = max(each.steps, *(x.longest for x in each.made))
    else:
        each.capacity, each.assumed = max(_ASSUMED_CAPACITY, each.steps), True


def _has_stopped_growing(lists: list[Made]) -> bool:
    was_emptied = any(len(x.value) < x.longest / 2 for x in lists)
    is_written = any(x.grew > 0.7 * probes.clock for x in lists)
    return was_emptied or not is_written


def _own_limit(made: Made) -> int:
    """A deque's `maxlen`, or the length of a list that was made with all its slots."""
    return getattr(made.value, "maxlen", None) or made.length * (len(made.value) == made.length)


def _limits_on_episodes(each: _Found, bounds: list[tuple[Site, int]]) -> Iterator[int]:
    """Those of the lists that hold these lists."""
    episodes = {id(x.value) for x in each.made}
    for origin in list(probes.origins.values()):
        for holder in (x for x in origin.made[-8:] if x.kind in ("deque", "list")):
            if any(id(x) in episodes for x in _held(holder.value)):
                lines = {probes.sites[x].line for x in origin.uses}
                yield getattr(holder.value, "maxlen", None) or 0
                yield from (x for at, x in bounds if at.line in lines)


def _narrow(each: _Found, sizes: list[float] | list[int]) -> None:
    """Where one expression makes the storage and much else, find what tells them apart."""
    best = 32 if each.part.kind == "array" else 0  # a few small arrays cost nothing as `zeros`
    for name, counts in each.origin.variables.items():
        weights = defaultdict[Any, float](float)
        for made, size in zip(each.made, sizes, strict=False):
            weights[made.variables.get(name)] += size
        heavy = [x for x in weights if weights[x] >= _MINOR * sum(sizes)]
        light = [x for x in counts if x not in heavy]
        if len(counts) > probes.FEW_VALUES or len({*map(type, [*heavy, *light])}) != 1:
            continue
        if (excluded := sum(counts[x] for x in light)) > best and heavy:
            if type(heavy[0]) is str:
                test = f"== {heavy[0]!r}" if len(heavy) == 1 else f"in {tuple(heavy)!r}"
            elif min(heavy) > max(light):
                test = f"> {max(light)}"
            else:
                continue
            best, each.part.condition = excluded, f"{name} {test}"
            chosen = [x for x in each.made if x.variables.get(name) in heavy]
    if each.part.condition:
        each.made = chosen


def _weigh_other(each: _Found) -> None:
    value = each.made[0].value
    each.part.before = sum(sequences.weight(x.value) for x in each.made[:16])
    each.steps = each.capacity = int(each.part.before > 1e6)
    cls = type(value)
    each.part.obstacle = f"goreplay has no container for a {cls.__name__}"
    if isinstance(value, list | deque):
        base = "List" if isinstance(value, list) else "deque"
        each.part.obstacle += f". Keep its steps in an attribute that is a goreplay.{base}"
    elif isinstance(value, dict):
        each.part.obstacle += ". If its keys count the steps or episodes, use a list"


def _weigh_library(each: _Found) -> None:
    value, part = each.made[0].value, each.part
    if part.kind == "torchrl":
        each.steps, size = libraries.try_storage(value, _TRIAL, None)
        each.capacity, part.before = value.max_size, size * value.max_size * len(each.made)
        each.forecast = lambda compress: (
            libraries.try_storage(value, _TRIAL, compress)[1] / size * part.before
        )
    elif (buffer := libraries.sb3_buffer(value)) is not None:
        if libraries.kind(type(buffer)) != "sb3":
            part.obstacle = f"it has a buffer of its own, {type(buffer).__name__}"
        held = libraries.sb3_arrays(buffer)
        each.steps, each.capacity = (x * buffer.n_envs for x in (buffer.size(), buffer.buffer_size))
        part.before = sum(x.nbytes for x in held)
        # Each environment's frames follow each other in time, so one of them stands for all.
        columns = [x[:, 0] for x in held]
        each.forecast = lambda compress: (
            arrays.forecast(columns, _TRIAL, compress, True) * buffer.n_envs
        )


def _try(memory: Memory, group: list[_Found]) -> None:
    edited = [x for x in group if x.part in memory.parts and not x.part.obstacle]
    held = [x.value for each in edited if each.part.kind == "array" for x in each.made]
    held = [x for x in held if arrays.written(x)[1]]
    others = [x for x in edited if x.forecast]
    left = memory.before - sum(x.part.before for x in others) - sum(map(probes.size, held))
    for compress in (False, True) if edited else ():
        alone = arrays.forecast(held, _TRIAL, compress, False)
        shared = arrays.forecast(held, _TRIAL, compress, True) if held[1:] else math.inf
        after = _RUNTIME + left + sum(x.forecast(compress) for x in others if x.forecast)
        share = shared < 0.9 * alone
        memory.options.append(Option(after + (shared if share else alone), compress, share))
