"""Times checkpoints beside plain file I/O, and adds to a shared buffer beside cpprb's."""

import argparse
import itertools
import multiprocessing
import os
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from goreplay import Prioritized, ReplayBuffer
from support import play, report
from support.harness import ROOT, isolated, ratio, resident_bytes

STEPS, ROUNDS = 1_000_000, 3
CHECKPOINT, PLAIN = ROOT / ".cache" / "benchmark.safetensors", ROOT / ".cache" / "benchmark.plain"


def _seconds_and_peak(work: Callable[[], object]) -> tuple[float, int]:
    """The seconds that `work` takes, and its peak extra memory, less any buffer that it returns."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the kernel's record of peak memory
    before, start = resident_bytes(), time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    status = Path("/proc/self/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024
    data = int(result.stats()["bytes"]) if isinstance(result, ReplayBuffer) else 0
    return seconds, peak - before - data


def _write_plain(size: int, block: bytes) -> None:
    with open(PLAIN, "wb", buffering=0) as file:
        while size:
            size -= file.write(memoryview(block)[:size])
        os.fsync(file.fileno())


def saving() -> list[list[float]]:
    """In each round: the seconds of a plain write, those of a save, and its extra bytes."""
    buffer, rounds = ReplayBuffer(STEPS, sampler=Prioritized(), n_step=3, seed=0), []
    for game in itertools.takewhile(lambda _: len(buffer) < STEPS, play.endless_games()):
        stacks, zeros = play.stacks(game), np.zeros(len(game) - 1, np.int64)
        buffer.extend(stacks[:-1], zeros, zeros, stacks[1:], np.arange(len(zeros))[::-1] == 0)
    block = np.concatenate(play.atari_games()).tobytes()
    for _ in range(ROUNDS):
        CHECKPOINT.unlink(missing_ok=True)
        seconds, extra = _seconds_and_peak(lambda: buffer.save(CHECKPOINT))
        plain, _ = _seconds_and_peak(lambda: _write_plain(CHECKPOINT.stat().st_size, block))
        PLAIN.unlink()
        rounds.append([plain, seconds, extra])
    return rounds


def _read_plain() -> Any:
    return np.fromfile(CHECKPOINT, np.uint8)


def _load() -> ReplayBuffer:
    buffer = ReplayBuffer.load(CHECKPOINT)
    assert len(buffer) == STEPS
    return buffer


def loading(cached: bool) -> list[list[float]]:
    """In each round: the seconds of a plain read, those of a load, and its extra bytes."""

    def timed(read: Callable[[], object]) -> tuple[float, int]:
        if not cached:
            with open(CHECKPOINT, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return _seconds_and_peak(read)

    ReplayBuffer(1).add(0, 0, 0, 0, False)  # loads Go's runtime before the measurement
    timed(_read_plain)
    return [[timed(_read_plain)[0], *timed(_load)] for _ in range(ROUNDS)]


def checkpoints() -> None:
    try:
        runs = {"save": isolated(saving)}
        runs["load, from the disk"] = isolated(loading, False)
        runs["load, from the page cache"] = isolated(loading, True)
        title = f"A checkpoint of {CHECKPOINT.stat().st_size / 1e9:.1f} GB"
    finally:
        CHECKPOINT.unlink(missing_ok=True)
        PLAIN.unlink(missing_ok=True)
    report.table(title, "call", "plain I/O", "goreplay", "speed", "extra memory")
    for name, rounds in runs.items():
        plain, ours, extra = zip(*rounds, strict=True)
        speed = ratio(plain, ours)
        cells = [f"{median(plain):.1f} s", f"{median(ours):.1f} s", f"{speed:.0%}"]
        report.row([name, *cells, f"{max(extra) / 1e6:.0f} MB"])


def _shared_add(library: str, example: Any, capacity: int) -> Callable[[Any, Any], object]:
    if library == "goreplay":
        ours = ReplayBuffer(capacity, sampler=Prioritized(), shared=True)
        return lambda obs, next_obs: ours.add(obs, 1, 0.5, next_obs, False)
    import cpprb

    field = {"shape": example.shape, "dtype": example.dtype}
    fields = {"obs": field, "act": {"dtype": np.int64}, "rew": {}, "next_obs": field, "done": {}}
    theirs = cpprb.MPPrioritizedReplayBuffer(capacity, fields)
    return lambda obs, next_obs: theirs.add(obs=obs, act=1, rew=0.5, next_obs=next_obs, done=False)


def _act(add: Callable[[Any, Any], object], laps: Any, barrier: Any) -> None:
    for lap in laps:
        steps = list(itertools.pairwise(lap))
        barrier.wait()
        for obs, next_obs in steps:
            add(obs, next_obs)
        barrier.wait()


def _observations(data: str, actor: int, count: int) -> Any:
    """Endless laps, each the observations of `count` steps. No two laps or actors share a step."""
    rng = np.random.default_rng(actor)
    frames = itertools.chain.from_iterable(play.endless_games())
    last = rng.random((1, 17), np.float32) if data == "17 floats" else np.zeros((4, 84, 84), "u1")
    while True:
        if data == "17 floats":
            lap = np.concatenate([last[-1:], rng.random((count, 17), np.float32)])
            last = lap
        else:
            new = np.array(list(itertools.islice(frames, count)))
            new[:, -1, 0] = actor
            last = np.concatenate([last[-4:], new])
            lap = play.stacks(last)[3:].copy()
        yield lap


def shared_adds(data: str, actors: int) -> list[list[float]]:
    """For cpprb and goreplay, the adds a second of all actors together, in each round."""
    context, count, rounds, warm_up = multiprocessing.get_context("fork"), 2000, 15, 10
    example, barriers, processes = next(_observations(data, 0, 1))[0], [], []
    for library in ("cpprb", "goreplay"):
        add = _shared_add(library, example, count * warm_up)  # full before the first timed round
        barriers.append(context.Barrier(actors + 1, timeout=120))
        for actor in range(actors):
            laps = itertools.islice(_observations(data, actor, count), warm_up + rounds)
            processes.append(context.Process(target=_act, args=(add, laps, barriers[-1])))
            processes[-1].start()
    rates: list[list[float]] = [[], []]
    for _, (barrier, rate) in itertools.product(
        range(warm_up + rounds), zip(barriers, rates, strict=True)
    ):
        while sum(x.n_waiting for x in barriers) < sum(p.is_alive() for p in processes):
            time.sleep(0.005)  # until no actor is preparing its next lap
        start = time.perf_counter()
        barrier.wait()
        barrier.wait()
        rate.append(actors * count / (time.perf_counter() - start))
    for process in processes:
        process.join()
    return [rate[warm_up:] for rate in rates]


def shared() -> None:
    headings = ("data", "actors", "cpprb", "goreplay", "speed-up")
    report.table("Shared prioritized adds a second", *headings)
    for data, actors in itertools.product(("17 floats", "Atari"), (1, 2, 4)):
        theirs, ours = isolated(shared_adds, data, actors)
        cells = [f"{median(theirs):,.0f}", f"{median(ours):,.0f}", f"{ratio(ours, theirs):.1f}x"]
        report.row([data, str(actors), *cells])


def main() -> None:
    parts = {"checkpoints": checkpoints, "shared": shared}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    isolated(play.record)
    for name in [only] if only else parts:
        parts[name]()


if __name__ == "__main__":
    main()
