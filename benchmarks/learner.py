"""How far replay is in the way of a learner that prefetches, and of an actor beside a reader."""

import argparse
import itertools
from statistics import median

from support import beside, learners, play, report
from support.harness import Result, contest, isolated, ratio
from support.libraries import Task, library_of

ATARI, STORED = "Atari", 50_000
ROUNDS, PINNED_ROUNDS, ROUND_SECONDS = 9, 5, 0.12
OURS, PREFETCHING = "goreplay", "goreplay, prefetch"
PEERS = ["cpprb", "cpprb, stack_compress", "Tianshou, stack_num", "TorchRL", "TorchRL, prefetch"]
CASES = {
    "waiting": "sample and update, between waits",
    "acting": "the same, with four adds",
    "busy": "sample and update, with no idle core",
    "busy_turn": "a whole turn, with no idle core",
}


def _speed_up(others: list[Result], ours: Result, cell: str) -> str:
    """Over the fastest of the others: with malloc's defaults, and in brackets pinned."""
    default = ratio(min((x.default[cell] for x in others), key=median), ours.default[cell])
    pinned = ratio(min((x.pinned[cell] for x in others), key=median), ours.pinned[cell])
    return f"{default:.2f}x ({pinned:.2f}x)"


def prefetch(stored: int) -> None:
    cells = [f"{case} {size}" for size in learners.WAIT_SECONDS for case in CASES]
    setups, task = [PREFETCHING, OURS, *PEERS], tuple(Task(ATARI, stored, prioritized=True))
    cases = [(setup, task, cells) for setup in setups]
    found = contest(learners.prepare, cases, ROUNDS, PINNED_ROUNDS, ROUND_SECONDS)
    results = dict(zip(setups, found, strict=True))
    peers = [result for setup, result in results.items() if library_of(setup) != OURS]
    title = "A simulated learner on Atari, in µs"
    report.table(title, "case", *setups, "speed-up over the fastest peer")
    for cell in cells:
        case, size = cell.split()
        times = [f"{median(result.default[cell]):,.0f}" for result in found]
        report.row([f"B={size}: {CASES[case]}", *times, _speed_up(peers, found[0], cell)])


def drawing(stored: int) -> None:
    cells = [f"drawing {size}" for size in learners.WAIT_SECONDS]
    setups, task = [PREFETCHING, OURS, learners.BARE], tuple(Task(ATARI, stored, prioritized=True))
    cases = [(setup, task, cells) for setup in setups]
    found = contest(learners.prepare, cases, ROUNDS, ROUNDS, ROUND_SECONDS)
    headings = "`next` of `prefetch`", "`sample`", learners.BARE, "speed-up", "over the bare loop"
    report.table("The wait for an Atari batch alone, in µs", "B", *headings)
    for cell in cells:
        times = [f"{median(result.default[cell]):,.0f}" for result in found]
        report.row([cell.split()[1], *times, *(_speed_up([x], found[0], cell) for x in found[1:])])


def writer(stored: int) -> None:
    title = "Atari `add` beside a reader that loops on `sample`, in µs"
    report.table(title, "reader", "figure", "alone", "beside", "ratio")
    for reader, size in itertools.product(beside.READERS, beside.BATCHES):
        runs = [isolated(beside.add_times, reader, size, stored, pinned=x) for x in (False, True)]
        for at, figure in enumerate(["median", "99th percentile"]):
            default, pinned = (ratio(x["beside"][at], x["alone"][at]) for x in runs)
            times = [f"{median(runs[0][x][at]):.1f}" for x in ("alone", "beside")]
            report.row([f"{reader}, B={size}", figure, *times, f"{default:.2f}x ({pinned:.2f}x)"])


def fields(stored: int) -> None:
    cases = [(stored, None), (stored, ["obs", "action"])]
    whole, part = contest(learners.prepare_sequences, cases, 3 * ROUNDS, 3 * PINNED_ROUNDS)
    report.table("16 Atari sequences of 64, in µs", "every field", "without `next_obs`", "speed-up")
    times = [f"{median(x.default['sequences']):,.0f}" for x in (whole, part)]
    report.row([*times, _speed_up([whole], part, "sequences")])


def main() -> None:
    parts = {part.__name__: part for part in (prefetch, drawing, writer, fields)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    parser.add_argument("--quick", action="store_true", help="small buffers: only a smoke test")
    args = parser.parse_args()
    isolated(play.record)
    for name in args.only:
        parts[name](STORED // (20 if args.quick else 1))


if __name__ == "__main__":
    main()
