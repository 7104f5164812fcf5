"""goreplay.zeros beside NumPy's and torch's arrays, in one run."""

import argparse
import functools
import itertools
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

import numpy as np

import goreplay
from support import play, report
from support.harness import Contender, Fed, contest, isolated, ratio, resident_bytes

SIDES, LIBRARIES = ("real", "goreplay"), ("NumPy", "torch")
SIZES = {"small": (100, 10_000, 1_000_000), "Atari": (100, 20_000)}
BATCH, ENVIRONMENTS, ROUNDS, SECONDS = 32, 8, 9, 0.01
# The shape and the data of each array that has an axis of environments.
VECTORS: list[tuple[tuple[int, ...], str]] = [
    ((ENVIRONMENTS, 100_000), "small"),
    ((ENVIRONMENTS, 2_500), "Atari"),
    ((2_500, ENVIRONMENTS), "Atari"),
]


def states(data: str, stream: int = 0) -> Iterator[Any]:
    """Nine floats or so many random bytes, which never repeat, or real play."""
    if data == "Atari":
        for game in itertools.islice(play.endless_games(), stream, None):
            game[:, -1, -5] = stream  # no two environments have a frame in common
            yield from (stack.copy() for stack in play.stacks(game))
    rng = np.random.default_rng(stream)
    while data == "small":
        yield from rng.random((1000, 9), np.float32)
    while True:
        yield rng.integers(256, size=int(data.split()[0]), dtype=np.uint8)


def steps_of(leading: tuple[int, ...], data: str) -> Iterator[tuple[Any, Any]]:
    """The key and the value of each write, round and round the array."""
    times = itertools.chain.from_iterable(itertools.repeat(range(max(leading))))  # `cycle` copies
    if len(leading) == 1:
        return zip(times, states(data), strict=False)
    keys = times if leading[0] > leading[1] else ((slice(None), time) for time in times)
    streams = [states(data, stream) for stream in range(ENVIRONMENTS)]
    return zip(keys, map(np.stack, zip(*streams, strict=True)), strict=False)


def empty(side: str, library: str, leading: tuple[int, ...], data: str, **options: Any) -> Any:
    like: Any = next(states(data))
    module: Any = np
    if library == "torch":
        import torch

        module, like = torch, torch.from_numpy(like)
    make: Any = module.zeros if side == "real" else functools.partial(goreplay.zeros, **options)
    return make((*leading, *like.shape), dtype=like.dtype)


def filled(side: str, library: str, leading: tuple[int, ...], data: str) -> dict[str, Fed]:
    """The calls to time on one full array."""
    array, steps = empty(side, library, leading, data), steps_of(leading, data)
    rng, size = np.random.default_rng(0), int(np.prod(leading))
    typed: Callable[[Any], Any] = np.asarray
    if library == "torch":
        import torch

        typed = torch.from_numpy

    def writes(count: int = BATCH) -> list[tuple[Any, Any]]:
        return [(key, typed(value)) for key, value in itertools.islice(steps, count)]

    def write(pairs: list[tuple[Any, Any]]) -> None:
        for key, value in pairs:
            array[key] = value

    def draws(batch: int) -> list[Any]:
        keys = [[typed(rng.integers(x, size=batch)) for x in leading] for _ in range(calls(batch))]
        return [key[0] if len(key) == 1 else tuple(key) for key in keys]

    def calls(batch: int) -> int:
        return max(1024 // batch, 1)

    def gather(keys: list[Any]) -> None:
        for key in keys:
            array[key]

    if data == "small" and len(leading) == 1:  # a million writes would take most of the run
        array[:] = typed(rng.random(tuple(array.shape), np.float32))
    else:
        for _ in range(0, max(leading), BATCH):
            write(writes())
    columns = len(leading) > 1 and leading[0] < leading[1]
    timed = {"`a[:, t] = x`" if columns else "`a[i] = x`": Fed(writes, write, BATCH)}
    for batch in sorted({BATCH, max(size // 4, BATCH)} if len(leading) == 1 else {BATCH}):
        timed[f"gather {batch:,}"] = Fed(functools.partial(draws, batch), gather, calls(batch))
    return timed


def row_calls(side: str, library: str, cases: list[tuple[tuple[int, ...], str]]) -> Contender:
    if library == "torch":
        import torch

        torch.optim.SGD([torch.zeros(1)], 0.1)  # any optimizer loads the compiler, which we dodge
    timed = {}
    for leading, data in cases:
        for call, fed in filled(side, library, leading, data).items():
            timed[f"{data}|{' x '.join(f'{x:,}' for x in leading)}|{call}"] = fed
    return Contender(timed)


def _cells(theirs: list[float], ours: list[float]) -> list[str]:
    return [*(f"{median(rounds):,.2f}" for rounds in (theirs, ours)), f"{ratio(ours, theirs):.2f}"]


def _compare(title: str, cases: list[tuple[tuple[int, ...], str]]) -> None:
    report.table(title, "library", "data", "rows", "call", "real", "goreplay", "time over real")
    for library in LIBRARIES:
        sides = [(side, library, cases) for side in SIDES]
        theirs, ours = contest(row_calls, sides, ROUNDS, seconds=SECONDS)
        for name, rounds in theirs.default.items():
            report.row([library, *name.split("|"), *_cells(rounds, ours.default[name])])


def rows() -> None:
    _compare("One call, in µs", [((size,), data) for data in SIZES for size in SIZES[data]])


def vectors() -> None:
    _compare("One call on an array with an axis of environments, in µs", VECTORS)


def view_calls(side: str) -> Contender:
    size, rng = SIZES["Atari"][-1], np.random.default_rng(0)
    array, steps = empty(side, "NumPy", (size,), "Atari"), steps_of((size,), "Atari")
    for row, state in itertools.islice(steps, size):
        array[row] = state

    def copy_into_views(pairs: list[tuple[int, Any]]) -> None:
        for row, state in pairs:
            np.copyto(array[row], state)

    def draws() -> list[int]:
        return list(rng.integers(size - BATCH, size=BATCH).tolist())

    timed: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
        "`np.copyto(a[i], x)`": (lambda: list(itertools.islice(steps, BATCH)), copy_into_views),
        "`np.stack` of each `a[i]`": (draws, lambda rows: np.stack([array[row] for row in rows])),
        "`a[i:j].copy()`": (draws, lambda rows: array[rows[0] : rows[0] + BATCH].copy()),
    }
    return Contender({name: Fed(*pair, BATCH) for name, pair in timed.items()})


def views() -> None:
    title = "One Atari row through a view, in µs"
    report.table(title, "call", "NumPy", "goreplay", "time over NumPy's")
    theirs, ours = contest(view_calls, [(side,) for side in SIDES], 21)
    for name, rounds in theirs.default.items():
        report.row([name, *_cells(rounds, ours.default[name])])


def step_bytes(side: str, leading: tuple[int, ...], data: str) -> float:
    """How much the process grows for each row of an array that is filled once."""
    steps = steps_of(leading, data)
    key, value = next(steps)
    empty(side, "NumPy", leading, data)[key] = value  # this pays for loading Go and the recording
    before, array = resident_bytes(), empty(side, "NumPy", leading, data)
    for key, value in itertools.islice(steps, max(leading)):
        array[key] = value
    return (resident_bytes() - before) / int(np.prod(leading))


def memory() -> None:
    report.table("Resident bytes a row", "data", "rows", "NumPy", "goreplay", "bytes over NumPy's")
    cases: list[tuple[tuple[int, ...], str]] = [
        ((2_000_000,), "small"),
        ((ENVIRONMENTS, 250_000), "small"),
        ((100_000,), "1000 random bytes"),
        ((20_000,), "20000 random bytes"),
        ((ENVIRONMENTS, 5_000), "Atari"),
        ((5_000, ENVIRONMENTS), "Atari"),
    ]
    for leading, data in cases:
        theirs, ours = (isolated(step_bytes, side, leading, data) for side in SIDES)
        shape = " x ".join(f"{x:,}" for x in leading)
        report.row([data, shape, f"{theirs:,.0f}", f"{ours:,.0f}", f"{ours / theirs:.2f}"])


def main() -> None:
    parts = {"memory": memory, "rows": rows, "vectors": vectors, "views": views}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    names = parser.parse_args().only
    isolated(play.record_game, play.GAME)
    for name in names:
        parts[name]()


if __name__ == "__main__":
    main()
