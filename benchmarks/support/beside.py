"""Times each `add`, alone and beside a thread or process that never stops sampling."""

import multiprocessing
import threading
import time
from typing import Any

import numpy as np

from goreplay import Prioritized, ReplayBuffer

from .feeds import Feed
from .learners import fill_with_atari

READERS = ("thread", "process")
BATCHES, _ROUNDS, _ROUND_SECONDS = (32, 512), 9, 0.4


def _read(buffer: ReplayBuffer, size: int, reading: Any, batches: Any) -> None:
    feed = Feed("Atari")
    while reading.wait():
        batch = buffer.sample(size)
        # Checking every row would leave the reader little time for reading.
        serials = feed.serials(batch.obs[-1:])
        assert np.array_equal(batch.next_obs[-1:], feed.observations(serials + 1))
        batches.value += 1


def _round(buffer: ReplayBuffer, feed: Feed) -> list[float]:
    times, clock = [], time.perf_counter
    end = clock() + _ROUND_SECONDS
    while clock() < end:
        for step in feed.run().rows():
            start = clock()
            buffer.add(*step)
            times.append(clock() - start)
    return list(np.percentile(times, [50, 99]) * 1e6)


def add_times(reader: str, size: int, stored: int) -> dict[str, list[list[float]]]:
    """For "alone" and "beside": the median µs of each round, and the 99th percentile of each."""
    feed, context = Feed("Atari"), multiprocessing.get_context("spawn")
    buffer = ReplayBuffer(stored, sampler=Prioritized(), shared=reader == "process", seed=0)
    fill_with_atari(buffer, feed)
    reading, batches = context.Event(), context.RawValue("q")
    kind: Any = context.Process if reader == "process" else threading.Thread
    kind(target=_read, args=(buffer, size, reading, batches), daemon=True).start()
    rounds: dict[str, list[list[float]]] = {"alone": [], "beside": []}
    for _ in range(_ROUNDS):
        rounds["alone"].append(_round(buffer, feed))
        reading.set()
        while not batches.value:
            time.sleep(0.01)
        before = batches.value
        rounds["beside"].append(_round(buffer, feed))
        assert batches.value > before + 10, "the reader has stopped"
        reading.clear()
        time.sleep(0.05)
    return {name: np.transpose(figures).tolist() for name, figures in rounds.items()}
