"""Measuring and reporting, for every benchmark."""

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

_CHILD = (
    "import importlib, json, sys; module, name, args = json.loads(sys.argv[1]); "
    "print(json.dumps(getattr(importlib.import_module(module), name)(*args)))"
)


def isolated(function: Callable[..., Any], *args: Any, pinned: bool = False) -> Any:
    """Call a function in a process of its own, so that no run inherits another's heap."""
    module = Path(function.__code__.co_filename).stem
    env = {name: value for name, value in os.environ.items() if name not in PINNED_MALLOC}
    env["PYTHONPATH"] = os.pathsep.join([str(ROOT / "benchmarks"), str(ROOT / "examples")])
    command = [sys.executable, "-c", _CHILD, json.dumps([module, function.__name__, args])]
    env.update(PINNED_MALLOC if pinned else {})
    output = subprocess.check_output(command, env=env)
    return json.loads(output.splitlines()[-1])


def microseconds(step: Callable[[], object], rounds: int = 21, seconds: float = 0.06) -> float:
    """The median over rounds of the mean time of a call. One more round goes first, to warm up."""
    means = []
    for _ in range(rounds + 1):
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds or not calls:
            step()
            calls += 1
        means.append(elapsed / calls * 1e6)
    return statistics.median(means[1:])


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
