"""Runs measurements in processes of their own, and sums up their times.

A *step* is a function to time. A *case* is the arguments with which one process prepares its steps.
In a *round*, each process times a step once. *Pinned* means that malloc's thresholds are set so
high that it keeps large blocks for reuse.
"""

import contextlib
import ctypes
import gc
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[2]
# With glibc's defaults, a large batch may reuse memory or get fresh pages, which are much slower.
# Which it gets depends on what the process allocated before.
PINNED_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**32)}

Steps = dict[str, Callable[[], object]]
_ROUNDS, _WARM_UP_SECONDS, _ROUND_SECONDS = 25, 0.02, 0.05
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Fed(NamedTuple):
    """`step(feed())`, of which only `step` is timed. Its time is divided by `calls`."""

    feed: Callable[[], Any]
    step: Callable[[Any], object]
    calls: int = 1


class Contender(NamedTuple):
    """One process's part in a `contest`: steps to time, and other figures to report afterwards."""

    steps: Mapping[str, Fed]
    facts: Callable[[], dict[str, float]] = dict


class Result(NamedTuple):
    """The µs of each step in each round, with malloc's defaults and with its thresholds pinned."""

    default: dict[str, list[float]]
    pinned: dict[str, list[float]]
    facts: dict[str, float]


def environment(pinned: bool) -> dict[str, str]:
    """The environment variables for a measuring process."""
    env = {name: value for name, value in os.environ.items() if name not in PINNED_MALLOC}
    env.update(PINNED_MALLOC if pinned else {})
    folders = [str(ROOT / "benchmarks"), str(ROOT / "examples"), env.get("PYTHONPATH")]
    env["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    return env


def _start(
    entry: str, function: Callable[..., Any], args: Sequence[Any], pinned: bool
) -> subprocess.Popen[str]:
    """Run `entry(function(*args))` in a new process, which inherits no measurement's heap."""
    module = function.__module__
    if module == "__main__":
        module = Path(function.__code__.co_filename).stem
    call = f"{module}.{function.__name__}(*{args!r})"
    program = f"from support import harness; import {module}; harness.{entry}({call})"
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, "-c", program], env=environment(pinned), stdin=pipe, stdout=pipe, text=True
    )


def answer(value: Any) -> None:
    """In a measuring process: reply to `ask`."""
    print(json.dumps(value), flush=True)


def ask(process: subprocess.Popen[str], question: str = "") -> Any:
    """Send a line to a measuring process, if one is given, and wait for its next answer."""
    assert process.stdin
    assert process.stdout
    if question:
        print(question, file=process.stdin, flush=True)
    if not (line := process.stdout.readline()):
        raise RuntimeError(f"a measuring process ended with status {process.wait()}")
    return json.loads(line)


def isolated(function: Callable[..., Any], *args: Any, pinned: bool = False) -> Any:
    """Call a function in a new process, and return its result, which must fit in JSON."""
    with _start("answer", function, args, pinned) as process:
        return ask(process)


def _mean_microseconds(step: Callable[[], object], seconds: float) -> float:
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds or not calls:
        step()
        calls += 1
    return elapsed / calls * 1e6


def _time_on_request(steps: Steps) -> None:
    answer(list(steps))
    for line in sys.stdin:
        _mean_microseconds(steps[line.strip()], _WARM_UP_SECONDS)
        answer(_mean_microseconds(steps[line.strip()], _ROUND_SECONDS))


def in_turns(
    prepare: Callable[..., Steps], cases: Sequence[Sequence[Any]], pinned: bool = False
) -> list[dict[str, list[float]]]:
    """For each case, the µs of each of its steps in each round.

    The cases take turns, so that a machine whose speed drifts slows them all alike.
    """
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(_start("_time_on_request", prepare, args, pinned)) for args in cases
        ]
        times: list[dict[str, list[float]]] = [{n: [] for n in ask(p)} for p in processes]
        for _ in range(_ROUNDS):
            for process, steps in zip(processes, times, strict=True):
                for name, rounds in steps.items():
                    rounds.append(ask(process, name))
    return times


def _fed_microseconds(fed: Fed, seconds: float) -> float:
    (feed, step, calls), clock = fed, time.perf_counter
    runs, spent, end = 0, 0.0, clock() + seconds
    while not runs or clock() < end:
        argument = feed()
        start = clock()
        step(argument)
        spent += clock() - start
        runs += 1
    return spent / (runs * calls) * 1e6


def alternately(steps: Sequence[Fed], rounds: int, seconds: float) -> list[list[float]]:
    """The µs of each step in each round, where the steps take turns in this process."""
    times: list[list[float]] = [[] for _ in steps]
    for _ in range(rounds):
        for fed, found in zip(steps, times, strict=True):
            _fed_microseconds(fed, seconds / 4)
            found.append(_fed_microseconds(fed, seconds))
    return times


def _pin_malloc() -> None:
    mallopt = ctypes.CDLL(None).mallopt
    if not (mallopt(_M_MMAP_THRESHOLD, 2**30) and mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)):
        raise RuntimeError("this C library would not pin malloc's thresholds")


def _contend(contender: Contender) -> None:
    answer(list(contender.steps))
    for line in sys.stdin:
        match json.loads(line):
            case ["time", name, seconds]:
                _fed_microseconds(contender.steps[name], _WARM_UP_SECONDS)
                answer(_fed_microseconds(contender.steps[name], seconds))
            case ["pin"]:
                _pin_malloc()
                answer(None)
            case _:
                answer(contender.facts())


def contest(
    prepare: Callable[..., Contender],
    cases: Sequence[Sequence[Any]],
    rounds: int,
    pinned_rounds: int = 0,
    seconds: float = _ROUND_SECONDS,
) -> list[Result]:
    """Like `in_turns`, for cases that are slow to prepare: one process serves both malloc settings.

    A large allocation raises malloc's default thresholds for the rest of the process. So each step
    has all its rounds before the next begins, and should be listed before those that allocate more.
    """
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(_start("_contend", prepare, x, False)) for x in cases]
        offers: list[list[str]] = [ask(process) for process in processes]

        def take_turns(count: int) -> list[dict[str, list[float]]]:
            times: list[dict[str, list[float]]] = [{n: [] for n in names} for names in offers]
            for name in dict.fromkeys(name for names in offers for name in names):
                for _ in range(count):
                    for process, steps in zip(processes, times, strict=True):
                        if name in steps:
                            steps[name].append(ask(process, json.dumps(["time", name, seconds])))
            return times

        default = take_turns(rounds)
        for process in processes if pinned_rounds else []:
            ask(process, '["pin"]')
        pinned = take_turns(pinned_rounds)
        facts = [ask(process, '["facts"]') for process in processes]
    return [Result(*parts) for parts in zip(default, pinned, facts, strict=True)]


def spread(values: Sequence[float]) -> str:
    """The median, and the quartiles in brackets."""
    low, middle, high = statistics.quantiles(values, method="inclusive")
    digits = int(middle < 100)
    return f"{middle:,.{digits}f} ({low:,.{digits}f} to {high:,.{digits}f})"


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    """The median of the ratios in each round, which cancels drift in the machine's speed."""
    return statistics.median(a / b for a, b in zip(numerators, denominators, strict=True))


def resident_bytes() -> int:
    gc.collect()
    # /proc/self/statm is simpler, but its count is approximate.
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Rss:")) * 1024
