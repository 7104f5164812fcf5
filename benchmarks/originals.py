"""goreplay beside the originals, in one run. Exits with 1 if a target is missed."""

import argparse
import sys
from statistics import median

from support import callers, play
from support.harness import Report, in_turns, isolated, ratio

Rounds = list[float]
SIDES = ("original", "goreplay")
CLASSES = {
    "plain": "`ReplayMemory`",
    "low_footprint": "`ReplayMemory`, `low_footprint`",
    "prioritized": "`PrioritizedReplayBuffer`",
    "slow": "`PrioritizedReplayBuffer_slow`",
}
# The least speed-up required of `sample` and of `sample_batch`.
SAMPLE_TARGETS = {
    ("plain", "CartPole"): (0.6, 4),
    ("prioritized", "CartPole"): (2.5, 8),
    ("plain", "Atari"): (0.6, 2),
    ("low_footprint", "Atari"): (1.2, 2),
    ("prioritized", "Atari"): (1.2, 2),
}
LOOP_TARGETS = {"td_memory": 1, "prioritized_memory": 3, "mxnet_memory": 3, "utils_memory": 3}


def memory(report: Report) -> None:
    report.table("Resident bytes a step", "class", "data", "original", "goreplay", "target")

    def row(name: str, data: str, original: float, ours: list[float], most: int) -> None:
        spread = " to ".join(dict.fromkeys(f"{x:,.0f}" for x in (min(ours), max(ours))))
        target = report.target(f"≤ {most:,}", max(ours) <= most)
        report.row([name, data, f"{original:,.0f}", spread, target])

    for kind, name in CLASSES.items():
        original = isolated(callers.step_bytes, "original", kind, "Atari", 1, 1)
        cases = [(ahead, divisor) for ahead in (1, 3) for divisor in (1, 255)]
        ours = [isolated(callers.step_bytes, "goreplay", kind, "Atari", *case) for case in cases]
        row(name, "Atari", original, ours, 7600)
    original, distinct = (
        isolated(callers.step_bytes, x, "prioritized", "distinct", 3, 255) for x in SIDES
    )
    row(CLASSES["prioritized"], "Atari, no frame repeats", original, [distinct], 7600)
    original, folded = (isolated(callers.folded_step_bytes, side) for side in SIDES)
    row("`utils_memory`", "Atari, no frame repeats", original, [folded], 7600)
    for kind in ("plain", "prioritized", "slow"):
        original, small = (isolated(callers.step_bytes, x, kind, "CartPole", 1, 1) for x in SIDES)
        row(CLASSES[kind], "CartPole", original, [small], 110)


def _comparison(report: Report, runs: list[tuple[Rounds, Rounds]], least: float) -> list[str]:
    """Cells for the two sides' times with malloc pinned, which has the target, and by default."""
    cells = [
        [f"{median(original):,.0f}", f"{median(ours):,.0f}", f"{ratio(original, ours):.2f}x"]
        for original, ours in runs
    ]
    merged = [f"{pinned} ({default})" for pinned, default in zip(*cells, strict=True)]
    return [*merged, report.target(f"≥ {least}x", ratio(*runs[0]) >= least)]


def samples(report: Report) -> None:
    title = "Sample, join and update, in µs"
    report.table(title, "class", "data", "call", "original", "goreplay", "speed-up", "target")
    for (kind, data), targets in SAMPLE_TARGETS.items():
        cases = [(side, kind, data) for side in SIDES]
        runs = [in_turns(callers.sampling, cases, pinned) for pinned in (True, False)]
        for method, least in zip(("sample", "sample_batch"), targets, strict=True):
            times = [(original["sample"], ours[method]) for original, ours in runs]
            report.row([CLASSES[kind], data, f"`{method}`", *_comparison(report, times, least)])


def loops(report: Report) -> None:
    title = "Four adds, a sample and an update, in µs"
    report.table(title, "module", "original", "goreplay", "speed-up", "target")
    for name, least in LOOP_TARGETS.items():
        cases = [(side, name) for side in SIDES]
        runs = [in_turns(callers.training_loop, cases, pinned) for pinned in (True, False)]
        times = [(original["loop"], ours["loop"]) for original, ours in runs]
        report.row([f"`{name}`", *_comparison(report, times, least)])


def main() -> int:
    parts = {"memory": memory, "samples": samples, "loops": loops}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    if not callers.REFERENCE.is_dir():
        print(f"Skipped: the originals are not part of goreplay, nor in {callers.REFERENCE}")
        return 0
    isolated(play.record)
    report = Report()
    for name in [only] if only else parts:
        parts[name](report)
    return int(report.missed)


if __name__ == "__main__":
    sys.exit(main())
