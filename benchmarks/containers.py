"""goreplay's containers and trees beside the built-ins that they stand in for, in one run."""

import argparse
import collections
import itertools
import random
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

import numpy as np

import goreplay
from support import callers, play, report
from support.harness import Contender, Fed, contest, isolated, ratio, resident_bytes

Item = tuple[Any, ...]
BUILT_IN = {"deque": collections.deque, "List": list}
TREE_LEAVES, TREE_CALLS, APPENDS = 2**20, 1000, 4
ARRAY_ROWS, ARRAY_BATCH = 20_000, 32
# The container, the data, how many items it holds, and the batch size.
LOOPS = [
    ("deque", "small", 1_000_000, 128),
    ("deque", "small", 10_000, 128),
    ("List", "small", 1_000_000, 128),
    ("List", "small", 10_000, 128),
    ("deque", "tensors", 50_000, 128),
    ("deque", "Atari", 20_000, 32),
    ("List", "Atari", 20_000, 32),
]


def small_steps() -> Iterator[Item]:
    """Eight floats that never repeat, with Python's numbers for the rest."""
    rng = np.random.default_rng(0)
    state = rng.random(8, np.float32)
    for number in itertools.count():
        after = rng.random(8, np.float32)
        yield state, number % 4, float(after[0]), after, number % 200 == 199
        state = after


def tensor_steps() -> Iterator[Item]:
    """As the PyTorch tutorial stores them: four tensors, with one state shared by two steps."""
    import torch

    state = torch.rand(1, 8)
    for number in itertools.count():
        after = torch.rand(1, 8)
        yield state, torch.tensor([[number % 4]]), after, torch.rand(1)
        state = after


def atari_steps(dtype: str = "uint8") -> Iterator[Item]:
    """Real play. As in a training loop, a step's next state is the next step's state."""
    for game in play.endless_games():
        copies = (x.copy() if dtype == "uint8" else x / np.float32(255) for x in play.stacks(game))
        for state, after in itertools.pairwise(copies):
            yield state, 1, 0.0, after, False


def steps_of(data: str) -> Iterator[Item]:
    if data.startswith("Atari"):
        return atari_steps("float32" if data.endswith("float32") else "uint8")
    return tensor_steps() if data == "tensors" else small_steps()


def adder(side: str, kind: str, first: Item, count: int) -> Callable[[Item], None]:
    """A function that stores one more step. `side` is "built-in", "goreplay" or "compressed"."""
    options: dict[str, Any] = {"compress": True} if side == "compressed" else {}
    if kind != "zeros":
        make = BUILT_IN[kind] if side == "built-in" else getattr(goreplay, kind)
        append: Callable[[Item], None] = make(**options).append
        return append
    shape, dtype, rows = (count, *first[0].shape), first[0].dtype, itertools.count()
    states: Any = np.zeros(shape, dtype)
    next_states: Any = np.zeros(shape, dtype)
    if side != "built-in":
        states = goreplay.zeros(shape, dtype, **options)
        next_states = goreplay.zeros(shape, dtype, share=states)

    def add(step: Item) -> None:
        states[row := next(rows)], next_states[row] = step[0], step[3]

    return add


def step_bytes(side: str, kind: str, data: str, count: int) -> float:
    """How much the process grows for each step, after a first tenth has paid the fixed costs."""
    # goreplay grows by huge pages of 2 MB, so its share of one needs many steps to even out.
    count = count // 10 if side == "built-in" else count
    steps, start = steps_of(data), count // 10
    add = adder(side, kind, next(steps), start + count)
    for step in itertools.islice(steps, start):
        add(step)
    before = resident_bytes()
    for step in itertools.islice(steps, count):
        add(step)
    return (resident_bytes() - before) / count


def memory() -> None:
    report.table("Resident bytes a step", "container", "data", "built-in", "goreplay", "compressed")
    cases = [
        (kind, data, 60_000)
        for data in ("Atari, uint8", "Atari, float32")
        for kind in (*BUILT_IN, "zeros")
    ]
    for kind, data, count in [*cases, *((kind, "tensors", 500_000) for kind in BUILT_IN)]:
        sides = ("built-in", "goreplay", "compressed")
        report.row(
            [kind, data, *(f"{isolated(step_bytes, x, kind, data, count):,.0f}" for x in sides)]
        )


def training_loop(side: str, kind: str, data: str, size: int, batch: int) -> Contender:
    steps, make = steps_of(data), BUILT_IN[kind] if side == "built-in" else getattr(goreplay, kind)
    first = itertools.islice(steps, size)
    container = make(first, size) if kind == "deque" else make(first)
    oldest = itertools.cycle(range(size))
    random.seed(0)

    def loop(new: list[Item]) -> object:
        for step in new:
            if kind == "deque":
                container.append(step)
            else:  # a full list is overwritten in a circle
                container[next(oldest)] = step
        return [np.stack(values) for values in zip(*random.sample(container, batch), strict=True)]

    timed = {"loop": Fed(lambda: list(itertools.islice(steps, APPENDS)), loop)}
    if side == "built-in":
        timed["stack"] = Fed(
            lambda: random.sample(container, batch),
            lambda items: [np.stack(values) for values in zip(*items, strict=True)],
        )
    else:
        timed["stack"] = Fed(lambda: random.sample(range(size), batch), container.stack)
    return Contender(timed)


def _cells(theirs: list[float], ours: list[float], digits: int = 0) -> list[str]:
    times = [f"{median(rounds):,.{digits}f}" for rounds in (theirs, ours)]
    return [*times, f"{ratio(theirs, ours):.2f}x"]


def loops() -> None:
    title = "A training step's replay calls, in µs, with malloc's defaults (and pinned)"
    report.table(title, "container", "data", "items", "timed", "built-in", "goreplay", "speed-up")
    for case in LOOPS:
        theirs, ours = contest(
            training_loop, [(x, *case) for x in ("built-in", "goreplay")], 21, 11
        )
        for name in ("loop", "stack"):
            cells = _cells(theirs.default[name], ours.default[name])
            cells[-1] += f" ({ratio(theirs.pinned[name], ours.pinned[name]):.2f}x)"
            report.row([case[0], case[1], f"{case[2]:,}", name, *cells])


def array_calls(side: str) -> Contender:
    steps, rng = atari_steps(), np.random.default_rng(0)
    make: Any = np.zeros if side == "built-in" else goreplay.zeros
    states = make((ARRAY_ROWS, *next(steps)[0].shape), np.uint8)
    for row, step in zip(range(ARRAY_ROWS), steps, strict=False):
        states[row] = step[0]
    oldest = itertools.cycle(range(ARRAY_ROWS))

    def writes() -> list[tuple[int, Any]]:
        return [(next(oldest), next(steps)[0]) for _ in range(ARRAY_BATCH)]

    def copy_into_views(pairs: list[tuple[int, Any]]) -> None:
        for row, state in pairs:
            np.copyto(states[row], state)

    def draws() -> list[int]:
        return list(rng.integers(ARRAY_ROWS - ARRAY_BATCH, size=ARRAY_BATCH).tolist())

    timed: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
        "a[i] = x": (writes, lambda pairs: [states.__setitem__(*pair) for pair in pairs]),
        "np.copyto(a[i], x)": (writes, copy_into_views),
        "a[indices]": (draws, lambda rows: states[rows]),
        "np.stack of each a[i]": (draws, lambda rows: np.stack([states[row] for row in rows])),
        "a[i:j].copy()": (draws, lambda rows: states[rows[0] : rows[0] + ARRAY_BATCH].copy()),
    }
    return Contender({name: Fed(*pair, ARRAY_BATCH) for name, pair in timed.items()})


def arrays() -> None:
    report.table("One Atari row of an array, in µs", "call", "NumPy", "goreplay", "speed-up")
    theirs, ours = contest(array_calls, [("built-in",), ("goreplay",)], 21)
    for name, rounds in theirs.default.items():
        report.row([name, *_cells(rounds, ours.default[name], 1)])


def tree_calls(side: str, kind: str) -> Contender:
    from goreplay.compat import trees

    module: Any = trees if side == "goreplay" else callers.originals().trees
    rng, first = np.random.default_rng(0), 0
    if kind == "SumTree":
        tree = (module.SumTree if side == "goreplay" else module.SlowBufferTree)(TREE_LEAVES)
        for priority in rng.random(TREE_LEAVES).tolist():
            tree.push(priority, 0)
        first, update, find = TREE_LEAVES - 1, tree.update, tree.get_leaf
    else:
        tree = getattr(module, kind)(TREE_LEAVES)
        for leaf, priority in enumerate(rng.random(TREE_LEAVES).tolist()):
            tree[leaf] = priority
        update, find = tree.__setitem__, getattr(tree, "find_prefixsum_idx", None)

    def updates() -> list[tuple[int, float]]:
        leaves = first + rng.integers(TREE_LEAVES, size=TREE_CALLS)
        return list(zip(leaves.tolist(), rng.random(TREE_CALLS).tolist(), strict=True))

    def masses() -> list[float]:
        return list((rng.random(TREE_CALLS) * 0.49 * TREE_LEAVES).tolist())

    timed = {"update": Fed(updates, lambda pairs: [update(*pair) for pair in pairs], TREE_CALLS)}
    if find:
        timed["lookup"] = Fed(masses, lambda some: [find(mass) for mass in some], TREE_CALLS)
    return Contender(timed)


def trees() -> None:
    report.table(
        "One call on a tree of 2²⁰ leaves, in µs", "tree", "call", "Python", "goreplay", "speed-up"
    )
    if not callers.REFERENCE.is_dir():
        print("Skipped: this needs the originals' trees. Set GOREPLAY_ORIGINALS.")
        return
    for kind in ("SumSegmentTree", "MinSegmentTree", "SumTree"):
        theirs, ours = contest(tree_calls, [(side, kind) for side in ("Python", "goreplay")], 21)
        for name, rounds in theirs.default.items():
            report.row([kind, name, *_cells(rounds, ours.default[name], 2)])


def main() -> None:
    parts = {"memory": memory, "loops": loops, "arrays": arrays, "trees": trees}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    names = parser.parse_args().only
    isolated(play.record_game, play.GAME)
    for name in names:
        parts[name]()


if __name__ == "__main__":
    main()
