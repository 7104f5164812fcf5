"""Times every way of adding steps, with every option, at every size, and sorts the cells by gap.

A cell's *gap* is its time over that of plain arrays with no option, at the same size.
"""

import argparse
import itertools
from collections import deque
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from support import play, report, verify
from support.feeds import Array, Feed, Step
from support.harness import Fed, alternately, isolated, ratio
from support.ways_in import OPTIONS, WAYS


class Size(NamedTuple):
    data: str
    envs: int
    capacity: int


# Small steps come first, since a large allocation changes malloc's defaults for good. The rings
# are small, so that filling each by its own way takes a fraction of a second. But none is smaller
# than the opening that `check_wiring` examines, and slows: 2,048 steps of up to eight streams.
SIZES = {
    "1x17": Size("17 floats", 1, 2048),
    "256x40": Size("40 floats", 256, 65_536),
    "256x376": Size("376 floats", 256, 65_536),
    "1xAtari": Size("Atari", 1, 2048),
    "16xAtari": Size("Atari", 16, 4096),
}
_SINGLE_ADDS_PER_TIMING, _SECONDS, _CHECKED = 16, 0.004, 48


class Cell(NamedTuple):
    size: str
    way: str
    option: str

    def exists(self) -> bool:
        size, way = SIZES[self.size], WAYS[self.way]
        has_channels = self.option != "channels last" or size.data == "Atari"
        return (
            has_channels and self.option not in way.lacks and (way.takes_vectors or size.envs == 1)
        )


class Figures(NamedTuple):
    microseconds: float
    gap: float


class Adding:
    """A cell's buffer, which is full, and the steps that come next."""

    def __init__(self, cell: Cell) -> None:
        data, self._envs, capacity = SIZES[cell.size]
        self._cell, self._feed = cell, Feed(data, self._envs)
        self._turned = cell.option == "channels last"
        example = next(self._arranged(self._feed.steps(np.zeros(1, int))).rows())
        self._way = WAYS[cell.way](cell.option, capacity, self._envs, example)
        self._held: deque[Array] = deque(maxlen=capacity // self._envs)  # their serial numbers
        self._rows = itertools.chain.from_iterable(map(self._numbered, itertools.repeat(None)))
        calls = _SINGLE_ADDS_PER_TIMING if self._envs == 1 else 1
        self.fed = Fed(lambda: [self._next() for _ in range(calls)], self._add, calls)
        for _ in range(capacity // self._envs // calls + 2):
            self._add(self.fed.feed())

    def _arranged(self, steps: Step) -> Step:
        if not self._turned:
            return steps
        obs, after = (np.stack([*x.swapaxes(0, 1)], -1) for x in (steps.obs, steps.next_obs))
        return steps._replace(obs=obs, next_obs=after)

    def _numbered(self, _: None) -> Any:
        steps = self._feed.run() if self._envs == 1 else self._feed.across()
        serials, steps = self._feed.serials(steps.obs), self._arranged(steps)
        return zip(serials, steps.rows(), strict=True) if self._envs == 1 else [(serials, steps)]

    def _next(self) -> tuple[Any, ...]:
        serials, step = next(self._rows)
        self._held.append(serials)
        return self._way.pack(step)

    def _add(self, steps: list[tuple[Any, ...]]) -> None:
        add = self._way.add
        for step in steps:
            add(*step)

    def check(self) -> None:
        """Raise unless a sample has only steps that were fed last, byte for byte."""
        try:
            step = Step(*map(np.asarray, self._way.sample(_CHECKED)))
            if self._turned:
                obs, after = (np.moveaxis(x, -1, 1) for x in (step.obs, step.next_obs))
                step = step._replace(obs=obs, next_obs=after)
            verify.batch(self._feed, step, np.array(self._held))
        except AssertionError as error:
            raise RuntimeError(f"{self._cell} returned wrong steps") from error


def measure(cells: list[tuple[str, str, str]], rounds: int) -> list[Figures]:
    """Each cell takes turns with plain arrays, so that a machine that drifts slows both alike."""
    found = []
    for size, group in itertools.groupby(map(Cell._make, cells), lambda cell: cell.size):
        plain = Adding(Cell(size, "arrays", "none"))
        for cell in group:
            adding = Adding(cell)
            base, times = alternately([plain.fed, adding.fed], rounds, _SECONDS)
            adding.check()
            found.append(Figures(median(times), ratio(times, base)))
        plain.check()
    return found


def _shown(runs: list[Figures], figure: str) -> str:
    first, *rest = (f"{x:.{2 if x < 10 else 1}f}" for x in (getattr(y, figure) for y in runs))
    return first + "".join(f" ({x})" for x in rest)


def _print_tables(cells: list[Cell], found: dict[Cell, list[Figures]], worst: int) -> None:
    options = list(dict.fromkeys(cell.option for cell in cells))
    for size, of_size in itertools.groupby(cells, lambda cell: cell.size):
        plain = found.get(Cell(size, "arrays", "none"))
        taking = f", where plain arrays take {_shown(plain, 'microseconds')} µs" if plain else ""
        report.table(f"Gaps at {size}{taking}", "way", *options)
        for way, row in itertools.groupby(of_size, lambda cell: cell.way):
            report.row([way, *(_shown(found[x], "gap") if x in found else "n/a" for x in row)])
    report.table("The widest gaps", "size", "way", "option", "µs a call", "gap")
    for cell in sorted(found, key=lambda cell: -max(x.gap for x in found[cell]))[:worst]:
        report.row([*cell, _shown(found[cell], "microseconds"), _shown(found[cell], "gap")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    mallocs = ("pinned", "default")
    choices: dict[str, Any] = {"sizes": SIZES, "ways": WAYS, "options": OPTIONS, "malloc": mallocs}
    for name, names in choices.items():
        parser.add_argument(f"--{name}", nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--worst", type=int, default=20, help="how many of the widest gaps to list")
    args = parser.parse_args()
    *axes, settings = ([x for x in names if x in vars(args)[at]] for at, names in choices.items())
    cells = [*map(Cell._make, itertools.product(*axes))]
    existing = [cell for cell in cells if cell.exists()]
    if any(SIZES[cell.size].data == "Atari" for cell in existing):
        isolated(play.record_game, play.GAME)
    asked = [*map(tuple, existing)]
    runs = [isolated(measure, asked, args.rounds, pinned=x == "pinned") for x in settings]
    print(f"malloc: {', and in brackets '.join(settings)}. n/a: there is no such combination.")
    found = {x: [*map(Figures._make, each)] for x, *each in zip(existing, *runs, strict=True)}
    _print_tables(cells, found, args.worst)


if __name__ == "__main__":
    main()
