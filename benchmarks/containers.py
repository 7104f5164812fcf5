"""goreplay's containers and trees beside the built-ins that they stand in for, in one run."""

import argparse
import itertools
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np

import goreplay
from support import callers, play, report
from support.harness import Contender, Fed, Result, contest, isolated, ratio, resident_bytes
from support.loops import BUILT_IN, STEPS, Item, training_loop, whole_passes

TREE_LEAVES, TREE_CALLS = 2**20, 1000
# For each kind of data, how many items the container holds, and the batch size. The built-in deque
# is slow to index when it is long, so long ones are lists.
_SMALL = [(100, 32), (1000, 32), (1000, 128), (1000, 250), (4000, 512), (10_000, 256)]
_SMALL += [(10_000, 2500), (1_000_000, 32), (1_000_000, 256), (1_000_000, 250_000)]
_ATARI = [(100, 32), (1000, 32), (1000, 250), (20_000, 32), (20_000, 256)]
LOOPS = {"arrays": _SMALL, "tensors": _SMALL, "Atari": _ATARI, "Atari tensors": _ATARI}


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
    steps, start = STEPS[data](), count // 10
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
        for data in ("Atari", "Atari, float32")
        for kind in (*BUILT_IN, "zeros")
    ]
    for kind, data, count in [*cases, *((kind, "tensors", 500_000) for kind in BUILT_IN)]:
        sides = ("built-in", "goreplay", "compressed")
        report.row(
            [kind, data, *(f"{isolated(step_bytes, x, kind, data, count):,.0f}" for x in sides)]
        )


def _cells(theirs: list[float], ours: list[float], digits: int = 0) -> list[str]:
    times = [f"{median(rounds):,.{digits}f}" for rounds in (theirs, ours)]
    return [*times, f"{ratio(theirs, ours):.2f}x"]


def _over(ours: Result, name: str, theirs: Result, their_name: str = "import") -> str:
    default = ratio(ours.default[name], theirs.default[their_name])
    return f"{default:.2f} ({ratio(ours.pinned[name], theirs.pinned[their_name]):.2f})"


def loops(only: list[str]) -> None:
    ways = "`sample(k, join)`", "`random.sample`", "`sample(k)`", "bare loop", "each `m[i]`"
    report.table(
        "A training step's replay calls: time over the built-in's, with malloc's defaults (pinned)",
        *("data", "items", "batch", "built-in, µs", *ways, "`append`, µs"),
    )
    for data in only:
        for size, batch in LOOPS[data]:
            kind = "deque" if size <= 10_000 else "List"
            sides = [(x, kind, data, size, batch) for x in ("built-in", "goreplay", "bare")]
            rounds = (3, 3) if batch > 10_000 else (7, 5)
            # A round must be long enough to have its share of the collector's full passes.
            seconds = 0.3 if data == "tensors" and size <= 10_000 and batch > 32 else 0.02
            theirs, ours, bare = contest(training_loop, sides, *rounds, seconds=seconds)
            cells = [_over(ours, name, theirs) for name in ("batch", "import", "list")]
            cells += [_over(bare, "list", theirs), _over(ours, "index", theirs, "index")]
            sizes = f"{size:,}", f"{batch:,}", f"{median(theirs.default['import']):,.0f}"
            report.row([data, *sizes, *cells, f"{median(ours.default['append']):.1f}"])


def passes() -> None:
    title = "A pass over 10,000 items, in µs for each"
    report.table(title, "data", "pass", "built-in", "goreplay", "speed-up")
    for data in ("arrays", "tensors"):
        theirs, ours = contest(whole_passes, [(x, data, 10_000) for x in ("built-in", "ours")], 11)
        for name, rounds in theirs.default.items():
            report.row([data, name, *_cells(rounds, ours.default[name], 2)])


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
    parser = argparse.ArgumentParser(description=__doc__)
    names = ["memory", "loops", "passes", "trees"]
    parser.add_argument("--only", choices=names, nargs="+", default=names)
    parser.add_argument("--data", choices=LOOPS, nargs="+", default=list(LOOPS), help="for loops")
    options = parser.parse_args()
    isolated(play.record_game, play.GAME)
    parts = dict(zip(names, [memory, lambda: loops(options.data), passes, trees], strict=True))
    for name in options.only:
        parts[name]()


if __name__ == "__main__":
    main()
