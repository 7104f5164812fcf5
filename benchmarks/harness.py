"""Measuring and reporting, for every benchmark."""

import contextlib
import gc
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
# With glibc's defaults, whether a large batch gets fresh pages depends on the process's history.
PINNED_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**32)}

Steps = dict[str, Callable[[], object]]
_ROUNDS, _WARM_UP_SECONDS, _ROUND_SECONDS = 25, 0.02, 0.05


def _start(
    entry: str, function: Callable[..., Any], args: Sequence[Any], pinned: bool
) -> subprocess.Popen[str]:
    """A process of its own for each measurement, so that none inherits another's heap."""
    env = {name: value for name, value in os.environ.items() if name not in PINNED_MALLOC}
    env.update(PINNED_MALLOC if pinned else {})
    folders = [str(ROOT / "benchmarks"), str(ROOT / "examples"), env.get("PYTHONPATH")]
    env["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    module = Path(function.__code__.co_filename).stem
    program = f"import harness, {module}; harness.{entry}({module}.{function.__name__}(*{args!r}))"
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, "-c", program], env=env, stdin=pipe, stdout=pipe, text=True
    )


def _answer(value: Any) -> None:
    print(json.dumps(value), flush=True)


def _ask(process: subprocess.Popen[str], question: str = "") -> Any:
    assert process.stdin
    assert process.stdout
    if question:
        print(question, file=process.stdin, flush=True)
    if not (line := process.stdout.readline()):
        raise RuntimeError(f"a measuring process ended with status {process.wait()}")
    return json.loads(line)


def isolated(function: Callable[..., Any], *args: Any) -> Any:
    with _start("_answer", function, args, pinned=False) as process:
        return _ask(process)


def _mean_microseconds(step: Callable[[], object], seconds: float) -> float:
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds or not calls:
        step()
        calls += 1
    return elapsed / calls * 1e6


def _time_on_request(steps: Steps) -> None:
    _answer(list(steps))
    for line in sys.stdin:
        _mean_microseconds(steps[line.strip()], _WARM_UP_SECONDS)
        _answer(_mean_microseconds(steps[line.strip()], _ROUND_SECONDS))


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
        times: list[dict[str, list[float]]] = [{n: [] for n in _ask(p)} for p in processes]
        for _ in range(_ROUNDS):
            for process, steps in zip(processes, times, strict=True):
                for name, rounds in steps.items():
                    rounds.append(_ask(process, name))
    return times


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    """The median over rounds."""
    return statistics.median(a / b for a, b in zip(numerators, denominators, strict=True))


def resident_bytes() -> int:
    gc.collect()
    # Unlike statm, smaps_rollup is exact.
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Rss:")) * 1024


class Report:
    """Prints Markdown tables row by row, and remembers whether a target was missed."""

    def __init__(self) -> None:
        self.missed = False

    def table(self, title: str, *headings: str) -> None:
        print(f"\n### {title}\n")
        self.row(headings)
        self.row(["---"] * len(headings))

    def row(self, cells: Sequence[str]) -> None:
        print("| " + " | ".join(cells) + " |", flush=True)

    def target(self, text: str, met: bool) -> str:
        self.missed |= not met
        return text if met else f"{text}: MISSED"
