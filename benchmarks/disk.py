"""Fills a `directory=` buffer that is larger than memory, wraps it, and samples it.

Exits with 1 if a sampled step differs from the one that was added.
"""

import argparse
import os
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from goreplay import Batch, Prioritized, ReplayBuffer
from support import play, report
from support.harness import ROOT, isolated

FOLDER = ROOT / ".cache"
FRAME_BYTES, BATCH, BATCHES = 84 * 84, 32, 300
MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def disk_traffic() -> tuple[int, int]:
    """The bytes read from the disk and written to it for this process."""
    counters = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counters["read_bytes"]), int(counters["write_bytes"])


def checksums(next_obs: np.ndarray) -> list[int]:
    return [zlib.crc32(stack[-1], zlib.crc32(stack[0])) for stack in next_obs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=int(1.25 * MEMORY / FRAME_BYTES))
    parser.add_argument("--compress", action="store_true")
    args = parser.parse_args()
    isolated(play.record_game, play.GAME)
    games = play.endless_games()
    buffer = ReplayBuffer(
        args.steps, sampler=Prioritized(), directory=FOLDER, compress=args.compress, seed=0
    )

    def add(name: str, steps: int) -> None:
        added, seconds, written = 0, 0.0, disk_traffic()[1]
        while added < steps:
            stacks = play.stacks(next(games))
            actions, ends = checksums(stacks[1:]), np.arange(len(stacks) - 1)[::-1] == 0
            start = time.perf_counter()
            buffer.extend(stacks[:-1], actions, np.zeros(len(ends)), stacks[1:], ends)
            added, seconds = added + len(ends), seconds + time.perf_counter() - start
        excess = (disk_traffic()[1] - written) / added / buffer.stats()["bytes_per_step"]
        report.row([name, f"{added / seconds:,.0f} steps a second", f"writes {excess:.2f}x"])

    def sample(name: str, draw: Callable[[], Batch]) -> None:
        wrong, seconds, read = 0, 0.0, disk_traffic()[0]
        for _ in range(BATCHES):
            start = time.perf_counter()
            batch = draw()
            seconds += time.perf_counter() - start
            wrong += int(np.sum(batch.action != checksums(batch.next_obs)))
        traffic = f"reads {(disk_traffic()[0] - read) / BATCHES / BATCH / 1e3:,.0f} KB a step"
        report.row([f"{name}, B={BATCH}", f"{seconds / BATCHES * 1e3:.1f} ms", traffic])
        if wrong:
            raise SystemExit(f"{wrong} sampled steps differ from those that were added")

    title = f"{args.steps:,} Atari steps on disk, with {MEMORY / 1e9:.0f} GB of memory"
    report.table(title, "case", "speed", "disk traffic")
    with buffer:
        add("filling", args.steps)
        add("wrapping", args.steps // 4)
        sample("sample", lambda: buffer.sample(BATCH))
        with buffer.prefetch(BATCH) as batches:
            sample("prefetch", batches.__next__)
        print(f"\nThe buffer took {buffer.stats()['bytes'] / 1e9:.1f} GB.")


if __name__ == "__main__":
    main()
