"""goreplay's drop-in classes beside the originals that they replace, in one run."""

import argparse
from collections.abc import Callable
from statistics import median

from support import callers, play, report
from support.harness import in_turns, isolated, ratio

Rounds = list[float]
SIDES = ("original", "goreplay")
CLASSES = {
    "plain": "`ReplayMemory`",
    "low_footprint": "`ReplayMemory`, `low_footprint`",
    "prioritized": "`PrioritizedReplayBuffer`",
    "slow": "`PrioritizedReplayBuffer_slow`",
}
SAMPLED = [
    ("plain", "CartPole"),
    ("prioritized", "CartPole"),
    ("plain", "Atari"),
    ("low_footprint", "Atari"),
    ("prioritized", "Atari"),
]


def memory() -> None:
    report.table("Resident bytes a step", "class", "data", "original", "goreplay")

    def row(name: str, data: str, original: float, ours: list[float]) -> None:
        spread = " to ".join(dict.fromkeys(f"{x:,.0f}" for x in (min(ours), max(ours))))
        report.row([name, data, f"{original:,.0f}", spread])

    for kind, name in CLASSES.items():
        original = isolated(callers.step_bytes, "original", kind, "Atari", 1, 1)
        cases = [(ahead, divisor) for ahead in (1, 3) for divisor in (1, 255)]
        ours = [isolated(callers.step_bytes, "goreplay", kind, "Atari", *case) for case in cases]
        row(name, "Atari", original, ours)
    original, distinct = (
        isolated(callers.step_bytes, x, "prioritized", "distinct", 3, 255) for x in SIDES
    )
    row(CLASSES["prioritized"], "Atari, no frame repeats", original, [distinct])
    original, folded = (isolated(callers.folded_step_bytes, side) for side in SIDES)
    row("`utils_memory`", "Atari, no frame repeats", original, [folded])
    for kind in ("plain", "prioritized", "slow"):
        original, small = (isolated(callers.step_bytes, x, kind, "CartPole", 1, 1) for x in SIDES)
        row(CLASSES[kind], "CartPole", original, [small])


def _comparison(runs: list[tuple[Rounds, Rounds]]) -> list[str]:
    """Cells for both times and the speed-up: with malloc pinned, and in brackets by default."""
    cells = [
        [f"{median(original):,.0f}", f"{median(ours):,.0f}", f"{ratio(original, ours):.2f}x"]
        for original, ours in runs
    ]
    return [f"{pinned} ({default})" for pinned, default in zip(*cells, strict=True)]


def samples(cells: list[tuple[str, str]]) -> None:
    title = "Sample, join and update, in µs"
    report.table(title, "class", "data", "call", "original", "goreplay", "speed-up")
    for kind, data in cells:
        cases = [(side, kind, data) for side in (*SIDES, *["bare"] * (kind == "plain"))]
        runs = [in_turns(callers.sampling, cases, pinned) for pinned in (True, False)]
        for method in ("sample", "sample_batch"):
            times = [(original["sample"], ours[method]) for original, ours, *_ in runs]
            report.row([CLASSES[kind], data, f"`{method}`", *_comparison(times)])
        if kind == "plain":
            times = [(bare["sample"], ours["sample"]) for _, ours, bare in runs]
            report.row([CLASSES[kind], data, "`sample`, beside a bare loop", *_comparison(times)])


def loops() -> None:
    title = "Four adds, a sample and an update, in µs"
    report.table(title, "module", "original", "goreplay", "speed-up")
    for name in callers.LOOPS:
        cases = [(side, name) for side in SIDES]
        runs = [in_turns(callers.training_loop, cases, pinned) for pinned in (True, False)]
        times = [(original["loop"], ours["loop"]) for original, ours in runs]
        report.row([f"`{name}`", *_comparison(times)])


def main() -> None:
    parts: dict[str, Callable[[], None]] = {
        "memory": memory,
        "samples": lambda: samples([x for x in SAMPLED if set(x) >= set(args.having)]),
        "loops": loops,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    words = sorted({word for cell in SAMPLED for word in cell})
    parser.add_argument("--having", nargs="+", choices=words, default=[], help="of the samples")
    args = parser.parse_args()
    if not callers.REFERENCE.is_dir():
        print(
            f"Skipped: no originals in {callers.REFERENCE}. GOREPLAY_ORIGINALS names their folder."
        )
        return
    isolated(play.record)
    for name in [args.only] if args.only else parts:
        parts[name]()


if __name__ == "__main__":
    main()
