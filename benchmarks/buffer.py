"""ReplayBuffer at scale: a million steps, ten million calls."""

import argparse
import itertools
import time
from statistics import median
from typing import Any

import numpy as np

import goreplay
from goreplay import Prioritized, ReplayBuffer
from support import play, report
from support.harness import Steps, in_turns, isolated, resident_bytes

MILLION = 1_000_000


def full_atari() -> list[float]:
    """Overfill a drop-in memory and check a sample. Returns the bytes a step and the µs a push."""
    import torch

    memory, games = goreplay.PrioritizedReplayBuffer(MILLION, 1e8, 0), play.endless_games()
    next(games)
    before, pushed, pushing = resident_bytes(), 0, 0.0
    for game in games:
        states = torch.from_numpy(play.stacks(game).copy()).float()[:, None].unbind()
        start = time.perf_counter()
        for state, after in itertools.pairwise(states):
            memory.push(state, torch.tensor([[0]]), after, state[:, -1, -1, -4:])
        pushed, pushing = pushed + len(game) - 1, pushing + time.perf_counter() - start
        if pushed > 1.05 * MILLION:
            break
    batch = memory.sample_batch(256)[0]  # each reward is its own state's serial number
    assert len(memory) == MILLION
    assert torch.equal(batch.state[:, -1, -1, -4:], batch.reward)
    assert torch.equal(batch.state[:, 1:], batch.next_state[:, :-1])
    return [(resident_bytes() - before) / MILLION, pushing / pushed * 1e6]


def soak(stalled: bool) -> list[int]:
    """Resident bytes after one million calls and after ten. The ring wraps 100 times."""
    buffer = ReplayBuffer(90_000, sampler=Prioritized(), history_length=4, n_step=3, seed=0)
    first = np.full((84, 84), 7, np.uint8)
    if stalled:
        buffer.add(first, 0, 0.0, first + 1, False, stream=1)
    steps = (
        (obs, after, at == len(game) - 2)
        for game in play.endless_games()
        for at, (obs, after) in enumerate(itertools.pairwise(game))
    )
    errors, sizes = np.random.default_rng(0).random(32), []
    for rounds in (50_000, 450_000):  # a round is 20 calls
        for _ in range(rounds):
            for obs, after, done in itertools.islice(steps, 18):
                buffer.add(obs, 0, 0.0, after, done, stream=0)
            buffer.update_priorities(buffer.sample(32).ids, errors)
        sizes.append(resident_bytes())
    if stalled:
        assert buffer.history(first + 1, stream=1)[:, 0, 0].tolist() == [0, 0, 7, 8]
    return sizes


def _offline_data(steps: int) -> tuple[Any, ...]:
    """17 floats an observation, 6 an action, and episodes of 1,000 steps."""
    rng = np.random.default_rng(0)
    observations = rng.random((steps // 1000, 1001, 17), np.float32)
    obs, next_obs = observations[:, :-1].reshape(-1, 17), observations[:, 1:].reshape(-1, 17)
    ends = np.arange(steps) % 1000 == 999
    return obs, rng.random((steps, 6), np.float32), rng.random(steps, np.float32), next_obs, ends


def load(prioritized: bool) -> list[float]:
    """Seconds to `extend` by a million steps, seconds to `add` them, and bytes a step."""
    data = _offline_data(MILLION)
    sampler = Prioritized() if prioritized else goreplay.Uniform()
    ReplayBuffer(1).add(0, 0, 0, 0, False)  # loads Go's runtime before the measurement
    whole, single = (ReplayBuffer(MILLION, sampler=sampler) for _ in range(2))
    before, start = resident_bytes(), time.perf_counter()
    whole.extend(*data)
    extending, size = time.perf_counter() - start, resident_bytes() - before
    start = time.perf_counter()
    for step in zip(*data, strict=True):
        single.add(*step)
    return [extending, time.perf_counter() - start, size / MILLION]


def sequences(steps: int) -> Steps:
    buffer = ReplayBuffer(steps, sampler=Prioritized(), seed=0)
    buffer.extend(*_offline_data(steps))
    return {"sample": lambda: buffer.sample_sequences(32, 40, burn_in=20)}


def stack_bytes(shape: list[int]) -> float:
    """What one more step of random pixels costs in resident memory, counted in frames."""
    buffer, rng = ReplayBuffer(MILLION, seed=0), np.random.default_rng(0)
    axis = next((at for at, length in enumerate(shape) if length in (4, 9)), 0)
    new = 3 if shape[axis] == 9 else 1
    frame = [new if at == axis else length for at, length in enumerate(shape)]
    obs, sizes = np.zeros(shape, np.uint8), []
    for steps in (5_000, 20_000):
        for _ in range(steps):
            after = np.concatenate([obs, rng.integers(256, size=frame, dtype=np.uint8)], axis)
            after = after.take(range(new, after.shape[axis]), axis)
            buffer.add(obs, 0, 0.0, after, False)
            obs = after
        sizes.append(resident_bytes())
    return (sizes[1] - sizes[0]) / 20_000 / int(np.prod(frame))


def scale() -> None:
    report.table("Scale", "case", "measured")
    size, push = isolated(full_atari)
    figure = f"{size:,.0f} bytes a step, {push:.0f} µs a push"
    report.row(["1,000,000 Atari steps", figure])
    for stalled, name in ((False, "10,000,000 calls"), (True, "the same, one stream stalled")):
        early, late = isolated(soak, stalled)
        figure = f"{early / 1e6:,.1f} MB, then {late / 1e6:,.1f} MB"
        report.row([name, figure])


def features() -> None:
    report.table("Features", "case", "measured")
    for prioritized, name in ((False, "uniform"), (True, "prioritized")):
        extending, adding, size = isolated(load, prioritized)
        figure = f"{extending:.2f} s, {adding / extending:.0f}x `add`; {size:.0f} bytes a step"
        report.row([f"`extend`, {name}", figure])
    times = [run["sample"] for run in in_turns(sequences, [[40_000], [400_000], [4 * MILLION]])]
    figure = ", ".join(f"{median(rounds):.0f}" for rounds in times) + " µs"
    report.row(["sequences from 40,000, 400,000 and 4,000,000 steps", figure])
    shapes = [(4, 84, 84), (1, 4, 84, 84), (4, 84, 84, 1), (84, 84, 4), (9, 84, 84), (4, 64, 64, 3)]
    for shape in shapes:
        frames = isolated(stack_bytes, shape)
        report.row([f"stacks of {shape}", f"{frames:.3f} frames a step"])


def main() -> None:
    parts = {"scale": scale, "features": features}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    isolated(play.record)
    for name in [only] if only else parts:
        parts[name]()


if __name__ == "__main__":
    main()
