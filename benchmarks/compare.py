"""Times the main paths of this checkout beside those of a commit, and prints the ratios.

Each build runs in several processes, because a process can be a few percent faster or slower for
life, by where its memory happens to lie. A process of each build makes a pair. The two take short
turns at the same calls, so that both meet the machine at the same speed.
"""

import argparse
import contextlib
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median, median_low
from typing import Any, NamedTuple

from support import builds, harness, main_paths, play, report
from support.harness import Fed

BASE, CHECKOUT = "the base", "this checkout"
TURN_SECONDS, MIN_ROUNDS, CONFIDENCE = 0.003, 3, 0.95
CHECKPOINT_BYTES = 64 << 20  # room for a process's old and new checkpoint at once


@contextlib.contextmanager
def on_one_core() -> Iterator[None]:
    """Keep this thread on the core that every worker uses, as cores differ in speed and load."""
    cores = os.sched_getaffinity(0)
    # A thread that Go started in an earlier turn inherited the limit, and must be free to help.
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


@on_one_core()
def take_turn(fed: Fed, runs: int) -> float:
    """The median µs of a call, after a few that refill the caches which other workers emptied."""
    for _ in range((runs + 2) // 4):
        fed.step(fed.feed())
    seconds = []
    for _ in range(runs):
        argument = fed.feed()
        start = time.perf_counter()
        fed.step(argument)
        seconds.append(time.perf_counter() - start)
    return median_low(seconds) / fed.calls * 1e6


def serve(build: str) -> None:
    """Be a worker: a name asks to set up that path, and a number to run it so many times."""
    paths = main_paths.Paths(Path(build))
    for request in map(json.loads, sys.stdin):
        try:
            if isinstance(request, str):
                fed = paths.prepare(request)
                harness.answer({})
            else:
                harness.answer({"microseconds": take_turn(fed, request)})
        except Exception:
            harness.answer({"error": traceback.format_exc()})


class PathError(Exception):
    """A path raised an exception in a worker."""

    def __init__(self, side: str, trace: str) -> None:
        super().__init__(trace)
        self.side = side


class Worker(NamedTuple):
    side: str
    process: subprocess.Popen[str]

    def send(self, request: str | int) -> None:
        print(json.dumps(request), file=self.process.stdin, flush=True)

    def time(self, runs: int) -> float:
        reply = harness.ask(self.process, json.dumps(runs))
        if "error" in reply:
            raise PathError(self.side, reply["error"])
        return float(reply["microseconds"])


Pair = tuple[Worker, Worker]  # the base's, then the checkout's


@contextlib.contextmanager
def start_worker(side: str, build: Path, scratch: Path | None) -> Iterator[Worker]:
    env = harness.environment(pinned=True)
    env["PYTHONPATH"] = os.pathsep.join([str(build), env["PYTHONPATH"]])
    env["OMP_NUM_THREADS"] = "1"  # PyTorch's idle threads would spin through another's turn
    command = [sys.executable, "-c", f"import compare; compare.serve({str(build)!r})"]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryDirectory(dir=scratch) as folder,
        subprocess.Popen(command, cwd=folder, env=env, stdin=pipe, stdout=pipe, text=True) as child,
    ):
        try:
            yield Worker(side, child)
        finally:
            child.kill()  # unloading PyTorch takes about a second for each worker


def folder_in_memory(size: int) -> Path | None:
    """Somewhere for checkpoints where the disk's speed does not drown out ours, if there is one."""
    folder = Path("/dev/shm")
    return folder if os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > size else None


def prepare(name: str, pairs: Sequence[Pair]) -> None:
    """Set a path up in all workers at once."""
    workers = [worker for pair in pairs for worker in pair]
    for worker in workers:
        worker.send(name)
    errors = {x.side: reply["error"] for x in workers if (reply := harness.ask(x.process))}
    for side in (CHECKOUT, BASE):
        if side in errors:
            raise PathError(side, errors[side])


def measure(pairs: Sequence[Pair], seconds: float) -> list[list[tuple[float, float]]]:
    """For each pair and each round, the µs of a call in the base and in the checkout.

    In a round every worker makes the same number of calls. So all hold the same steps throughout,
    and make the same draws.
    """
    times: list[list[tuple[float, float]]] = [[] for _ in pairs]
    runs, end = 1, time.perf_counter() + seconds
    while len(times[0]) <= MIN_ROUNDS or time.perf_counter() < end:
        durations = []
        for number, (pair, rounds) in enumerate(zip(pairs, times, strict=True)):
            start = time.perf_counter()
            # Going first may help or hurt, so the two sides take that in turn.
            order = pair if (number + len(rounds)) % 2 else pair[::-1]
            turn = {worker.side: worker.time(runs) for worker in order}
            rounds.append((turn[BASE], turn[CHECKOUT]))
            durations.append((time.perf_counter() - start) / 2)
        runs = max(1, round(runs * TURN_SECONDS / median(durations)))
    return [rounds[1:] for rounds in times]  # the first round pays for whatever is done only once


def interval(values: Sequence[float]) -> tuple[float, float]:
    """Bounds on the true median of independent values, by the sign test.

    It assumes nothing about their distribution. Up to 8 values, the bounds are the lowest and the
    highest, and it takes 6 to reach `CONFIDENCE`.
    """
    count, left_out = len(values), 0
    while sum(math.comb(count, k) for k in range(left_out + 2)) / 2**count <= (1 - CONFIDENCE) / 2:
        left_out += 1
    ordered = sorted(values)
    return ordered[left_out], ordered[-1 - left_out]


def cells(times: list[list[tuple[float, float]]]) -> list[str]:
    # A pair's rounds share its luck with memory, so each pair counts as one measurement.
    ratios = [median(checkout / base for base, checkout in rounds) for rounds in times]
    sides = zip(*(turn for rounds in times for turn in rounds), strict=True)
    each = [f"{x:,.{2 if x < 100 else 0}f}" for x in map(median, sides)]
    return [*each, f"{median(ratios):.3f}", "{:.3f} to {:.3f}".format(*interval(ratios))]


def compare(folders: dict[str, Path], names: Sequence[str], count: int, seconds: float) -> bool:
    """Print a row for each path, and return whether all ran in the checkout."""
    scratch, all_ran = folder_in_memory(2 * count * CHECKPOINT_BYTES), True
    with contextlib.ExitStack() as stack:

        def start(side: str) -> Worker:
            return stack.enter_context(start_worker(side, folders[side], scratch))

        pairs = [(start(BASE), start(CHECKOUT)) for _ in range(count)]
        for name in names:
            try:
                prepare(name, pairs)
                report.row([name, *cells(measure(pairs, seconds))])
            except PathError as error:
                # The base may be older than the feature, which is no fault of the checkout's.
                all_ran &= error.side == BASE
                report.row([name, "", "", "", f"fails in {error.side}"])
                print(error, file=sys.stderr)
    return all_ran


def parse_arguments() -> Any:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("base", nargs="?", help="the commit to compare with: a hash, a branch, HEAD~1, ...")
    add("--only", nargs="+", default=[""], metavar="TEXT", help="paths whose name has any of these")
    add("--list", action="store_true", help="print the names of the paths, and time nothing")
    add("--pairs", type=int, default=6, help="processes for each build (default: %(default)s)")
    add("--seconds", type=float, default=1.2, help="time for each path (default: %(default)s)")
    args = parser.parse_args()
    for text in args.only:
        if not any(text in name for name in main_paths.NAMES):
            parser.error(f"no path has {text!r} in its name: see --list")
    if not args.base and not args.list:
        parser.error("name the commit to compare with, such as HEAD or main")
    if args.pairs < 1 or not 0 <= args.seconds < math.inf:
        parser.error("--pairs must be at least 1, and --seconds a finite number from 0")
    return args


def main() -> None:
    args = parse_arguments()
    names = [name for name in main_paths.NAMES if any(text in name for text in args.only)]
    if args.list:
        print(*names, sep="\n")
        return
    try:
        commit = builds.find_commit(args.base)
        folders = {BASE: builds.of_commit(commit), CHECKOUT: builds.of_checkout()}
    except builds.BuildError as error:
        raise SystemExit(f"Cannot compare: {error}") from None
    if any("/atari/" in name for name in names):
        harness.isolated(play.record_game, play.GAME)
    title = f"This checkout beside {commit[:10]}. A ratio above 1 means that the checkout is slower"
    report.table(title, "path", "base, µs", "checkout, µs", "ratio", "spread")
    if not compare(folders, names, args.pairs, args.seconds):
        raise SystemExit("Some paths fail in this checkout.")


if __name__ == "__main__":
    main()
