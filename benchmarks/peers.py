"""goreplay beside cpprb, Tianshou, TorchRL and Stable-Baselines3."""

import argparse
import importlib.metadata
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import geometric_mean, median

from support import play, report, workloads
from support.harness import ROOT, Result, contest, isolated, ratio, spread
from support.libraries import MODULES, Task, library_of

ATARI, VECTORS, WIDE_VECTORS, WIDEST_VECTORS = "Atari", "17 floats", "48 floats", "376 floats"
STORED = {ATARI: 50_000, VECTORS: 1_000_000, WIDE_VECTORS: 1_000_000, WIDEST_VECTORS: 250_000}
ROUNDS, PINNED_ROUNDS, LENGTH = 11, 5, 40
OURS, TENSORS = "goreplay", "goreplay, tensors"
FLOAT32, COMPRESS = "goreplay, float32", "goreplay, compress"
PRIORITIZED, OVERLAP = "goreplay, prioritized", "goreplay, overlap"
SB3 = ["Stable-Baselines3", "Stable-Baselines3, optimize_memory_usage"]
LABELS = {
    "add": "add",
    "add_vector": "add from {} environments",
    "sample": "sample, B={}",
    "float32": "sample as float32, B={}",
    "sequences": f"{{}} sequences of {LENGTH}",
    "update": "update, B={}",
    "step": "training step, B={}",
}
Results = dict[str, Result]  # by set-up


def label(cell: str) -> str:
    kind, size = cell.split()
    return LABELS[kind].format(size)


class Bench:
    """Runs contests, prints their tables, and keeps the comparisons for the last table."""

    def __init__(self, libraries: Sequence[str], quick: bool) -> None:
        self._libraries, self._quick = libraries, quick
        self.comparisons: list[list[str]] = []
        self.training: dict[str, Results] = {}

    def stored(self, data: str) -> int:
        return STORED[data] // (20 if self._quick else 1)

    def measure(self, title: str, cases: dict[str, tuple[str, Task, Sequence[str]]]) -> Results:
        """Time the cases and print a table. Each gives a row's set-up, task and cells (columns)."""
        rounds = (2, 2) if self._quick else (ROUNDS, PINNED_ROUNDS)
        args = [(setup, tuple(task), cells) for setup, task, cells in cases.values()]
        results = dict(zip(cases, contest(workloads.prepare, args, *rounds), strict=True))
        cells = list(dict.fromkeys(cell for result in results.values() for cell in result.default))
        report.table(title, "set-up", *map(label, cells), "bytes a step")
        for name, (default, pinned, facts) in results.items():
            times = [
                f"{spread(default[x])}; {median(pinned[x]):,.1f}" if x in default else ""
                for x in cells
            ]
            report.row([name, *times, f"{facts['bytes']:,.0f}" if facts else ""])
        return results

    def run(self, title: str, task: Task, cells: dict[str, Sequence[str]]) -> Results:
        """Time each set-up's cells on one task, leaving out libraries that were not asked for."""
        wanted = [x for x in cells if library_of(x) in self._libraries or x in workloads.FLOORS]
        title = f"{title}: {task.data}, {task.capacity:,} steps"
        cases = {setup: (setup, task, cells[setup]) for setup in wanted}
        # At the usual capacity, compressed steps would fit in the processor's cache: unfairly fast.
        if COMPRESS in cases:
            larger = task._replace(capacity=20 * task.capacity)
            cases[f"{COMPRESS}, {larger.capacity:,} steps"] = (
                COMPRESS,
                larger,
                cases.pop(COMPRESS)[2],
            )
        return self.measure(title, cases)

    def compare(
        self,
        case: str,
        results: Results,
        cell: str,
        ours: str | None = None,
        among: Sequence[str] = (),
    ) -> tuple[float, float] | None:
        """Our speed-up over the fastest peer, with default and pinned malloc. None if none ran."""
        peers = [x for x in among or results if x in results and library_of(x) != OURS]
        if not peers:
            return None
        speed_ups, names = [], []
        for times in ({x: r.default for x, r in results.items()}, _pinned(results)):
            peer = _fastest(times, peers, cell)
            # If the peer returns tensors, compare it with the goreplay set-up that does too.
            like = TENSORS if results[peer].facts.get("tensors") and TENSORS in results else OURS
            speed_ups.append(ratio(times[peer][cell], times[ours or like][cell]))
            names.append((ours or like, peer))
        default, pinned = speed_ups
        times_text = [f"{median(results[x].default[cell]):,.1f}: {x}" for x in names[0]]
        self.note(f"{case}, {label(cell)}", times_text, default, pinned)
        return default, pinned

    def note(self, case: str, times: Sequence[str], default: float, pinned: float) -> None:
        """Keep a row for the table of speed-ups."""
        self.comparisons.append([case, *times, f"{default:.2f}x", f"{pinned:.2f}x"])


def _pinned(results: Results) -> dict[str, dict[str, list[float]]]:
    return {setup: result.pinned for setup, result in results.items()}


def _fastest(times: dict[str, dict[str, list[float]]], setups: Sequence[str], cell: str) -> str:
    return min(setups, key=lambda setup: median(times[setup][cell]))


def training(bench: Bench) -> None:
    steps, floats = ["step 32", "step 256"], ["float32 32", "float32 256"]
    peers = ["cpprb", "cpprb, next_of", "Tianshou", "TorchRL"]
    images: dict[str, Sequence[str]] = dict.fromkeys([OURS, OVERLAP, COMPRESS], steps)
    images[FLOAT32] = floats
    images |= dict.fromkeys(
        sorted([*peers, "cpprb, stack_compress", "Tianshou, stack_num"], key=str.lower),
        (*steps, *floats),
    )
    for data, cells in ((ATARI, images), (VECTORS, dict.fromkeys([OURS, *peers], steps))):
        task = Task(data, bench.stored(data), prioritized=True)
        bench.training[data] = bench.run("Prioritized", task, dict(cells))
    compared = [
        bench.compare(data, results, cell)
        for data, results in bench.training.items()
        for cell in steps
    ]
    if speed_ups := [pair for pair in compared if pair]:
        default, pinned = map(geometric_mean, zip(*speed_ups, strict=True))
        bench.note("training step, geometric mean", ["", ""], default, pinned)
    compressed = next(x for x in bench.training[ATARI] if x.startswith(COMPRESS))
    for cell in steps:
        bench.compare("Atari, overlap", bench.training[ATARI], cell, OVERLAP)
    for cell in steps:
        bench.compare("Atari, compressed", bench.training[ATARI], cell, compressed)
    for cell in floats:
        bench.compare(ATARI, bench.training[ATARI], cell, FLOAT32)


def floor(bench: Bench) -> None:
    task = Task(ATARI, bench.stored(ATARI), prioritized=True)
    cells = ["step 32", "sample 256", "step 256"]
    setups = dict.fromkeys([OURS, OVERLAP, *workloads.BARE, *workloads.OVERLAPPING_BARE], cells)
    setups |= dict.fromkeys(workloads.COPIES, cells[1:2])
    results = bench.run("Prioritized, beside bare loops", task, dict(setups))
    bench.compare("Atari, beside the copy alone", results, cells[1], OURS, workloads.COPIES)
    for cell in cells:
        bench.compare("Atari, beside a bare loop", results, cell, OURS, workloads.BARE)
        bench.compare("the same with overlap", results, cell, OVERLAP, workloads.OVERLAPPING_BARE)


def vector_floor(bench: Bench) -> None:
    task, cells = Task(VECTORS, bench.stored(VECTORS), prioritized=True), ["step 32", "step 256"]
    setups = dict.fromkeys([OURS, workloads.NO_TREE], cells)
    results = bench.run("Prioritized, beside a bare loop", task, dict(setups))
    for cell in cells:
        bench.compare(f"{VECTORS}, beside a bare loop", results, cell)


def uniform(bench: Bench) -> None:
    cells = ["add 1", "sample 32", "sample 256"]
    for data in (ATARI, VECTORS):
        setups = dict.fromkeys([OURS, TENSORS, "cpprb", *SB3], cells)
        results = bench.run("Uniform", Task(data, bench.stored(data)), dict(setups))
        for cell in cells:
            bench.compare(f"{data}, uniform", results, cell, among=SB3)
            bench.compare(f"{data}, uniform", results, cell, among=["cpprb"])


def add_vector(bench: Bench) -> None:
    for data, envs in ((ATARI, 64), (VECTORS, 64), (WIDE_VECTORS, 1024), (WIDEST_VECTORS, 256)):
        cell, task = f"add_vector {envs}", Task(data, bench.stored(data), envs=envs)
        # cpprb's next_of and stack_compress are left out, as they need consecutive steps.
        frames = ["Tianshou, stack_num"] if data == ATARI else []
        peers = ["cpprb", "Tianshou", *frames, "TorchRL", *SB3]
        bare = workloads.BARE if data == ATARI else workloads.BARE[:1]
        results = bench.run(
            "Uniform", task, {x: [cell] for x in [OURS, PRIORITIZED, *peers, *bare]}
        )
        bench.compare(data, results, cell, OURS, peers)
        bench.compare(f"{data}, ours alone prioritized", results, cell, PRIORITIZED, peers)
        bench.compare(f"{data}, beside a bare loop", results, cell, OURS, bare)


def n_step(bench: Bench) -> None:
    # cpprb and TorchRL sum the windows as steps are added, so only a whole step shows their cost.
    cells = ["sample 32", "step 32", "sample 256"]
    setups = [OURS, TENSORS, "cpprb", "Tianshou", "TorchRL", SB3[0]]
    for data in (ATARI, VECTORS):
        task = Task(data, bench.stored(data), n_step=3)
        results = bench.run("Uniform, n=3", task, dict.fromkeys(setups, cells))
        for cell in cells:
            bench.compare(f"{data}, n=3", results, cell)


def sequences(bench: Bench) -> None:
    setups = [OURS, TENSORS, "Tianshou", "TorchRL, SliceSampler", "TorchRL, Sequence"]
    for data, cell in ((ATARI, "sequences 8"), (VECTORS, "sequences 32")):
        task = Task(data, bench.stored(data), length=LENGTH)
        bench.compare(data, bench.run("Uniform", task, {x: [cell] for x in setups}), cell)


def storage(bench: Bench) -> None:
    cells, ours = ["step 32", "step 256"], ["TorchRL, Storage", "TorchRL, compressed Storage"]
    task = Task(ATARI, bench.stored(ATARI), prioritized=True)
    results = bench.run("TorchRL's buffer", task, dict.fromkeys(["TorchRL", *ours], cells))
    for setup in ours if results else []:
        for cell in cells:
            bench.compare(f"Atari, {setup}", results, cell, setup, among=["TorchRL"])


def scale(bench: Bench) -> None:
    cells = ["sample 32", "update 32", "sample 256", "update 256"]
    tasks = [Task(VECTORS, n * bench.stored(VECTORS), prioritized=True) for n in (1, 10)]
    cases = {f"goreplay, {task.capacity:,} steps": (OURS, task, tuple(cells)) for task in tasks}
    small, large = bench.measure(f"Prioritized: {VECTORS}", dict(cases)).values()
    report.table("Ten times the steps", "case", "growth", "pinned")
    for cell in cells:
        default, pinned = (
            ratio(b[cell], a[cell]) for a, b in zip(small[:2], large[:2], strict=True)
        )
        report.row([label(cell), f"{default:.2f}x", f"{pinned:.2f}x"])
    growth = 10 * large.facts["bytes"] / small.facts["bytes"]
    report.row(["memory", f"{growth:.2f}x", ""])


PARTS: dict[str, Callable[[Bench], None]] = {
    part.__name__: part
    for part in (
        training,
        floor,
        vector_floor,
        uniform,
        add_vector,
        n_step,
        sequences,
        storage,
        scale,
    )
}


def main() -> None:
    names = {module: library for library, module in MODULES.items()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    parser.add_argument(
        "--libraries", choices=names, nargs="+", default=list(names), help="goreplay always runs"
    )
    parser.add_argument("--quick", action="store_true", help="small and short: only a smoke test")
    parser.add_argument("--chart", type=Path, help="default: docs/peers.svg, unless cut down")
    args = parser.parse_args()
    libraries = [x for module, x in names.items() if module in args.libraries or x == OURS]
    print(", ".join(f"{x} {importlib.metadata.version(x)}" for x in [*libraries, "numpy", "torch"]))
    print("\nTimes are µs: the median (and quartiles) with malloc's defaults; the median pinned.")
    isolated(play.record)
    bench = Bench(libraries, args.quick)
    for name in args.only:
        PARTS[name](bench)
    if bench.comparisons:
        headings = "case", "goreplay, µs", "the fastest other, µs", "speed-up", "pinned"
        report.table("Speed-ups", *headings)
    for row in bench.comparisons:
        report.row(row)
    whole = not args.quick and len(libraries) == len(names)
    if bench.training and (args.chart or whole):
        from support import chart

        chart.draw(bench.training, args.chart or ROOT / "docs" / "peers.svg")


if __name__ == "__main__":
    main()
