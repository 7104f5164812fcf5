"""What hindsight, full sequences, episodes, forgetting, resizing and the wiring's checks cost."""

import argparse
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import median
from types import SimpleNamespace
from typing import Any

import numpy as np

from goreplay import Hindsight, Prioritized, ReplayBuffer, Uniform
from support import play, report
from support.harness import Steps, in_turns, isolated, ratio

ENVS, EPISODE = 16, 50


def _goal_steps(kind: str) -> Iterator[tuple[Any, ...]]:
    """Arguments of `add_vector`, without end. States have the sizes of the Fetch robot's tasks."""
    rng = np.random.default_rng(0)

    def state() -> Any:
        if kind == "state":
            return rng.random((ENVS, 25), np.float32)
        return rng.integers(256, size=(ENVS, 64, 64, 3), dtype=np.uint8)

    def goal() -> Any:
        return state() if kind == "pixel goals" else rng.random((ENVS, 3), np.float32)

    while True:
        obs = {"observation": state(), "achieved_goal": goal(), "desired_goal": goal()}
        for step in range(EPISODE):
            after = obs | {"observation": state(), "achieved_goal": goal()}
            action, last = rng.random((ENVS, 4), np.float32), np.full(ENVS, step == EPISODE - 1)
            yield obs, action, np.full(ENVS, -1.0), after, np.zeros(ENVS, bool), last
            obs = after


def hindsight(kind: str, size: int, n_step: int, way: str) -> Steps:
    capacity, steps = 1_000_000 if kind == "state" else 40_000, _goal_steps(kind)
    buffer = ReplayBuffer(capacity, n_step=n_step, seed=0)
    for step in itertools.islice(steps, capacity // ENVS):
        buffer.add_vector(*step)
    # The caller's own functions are not ours to time, so these do next to nothing.
    rewards, ends = np.zeros(size * n_step, np.float32), np.arange(size * n_step) % 10 == 0
    options = {
        "plain": None,
        "rewards": (rewarding := Hindsight(lambda goals, *_: rewards[: len(goals)])),
        "ends": replace(rewarding, compute_terminated=lambda goals, *_: ends[: len(goals)]),
    }[way]
    return {"sample": lambda: buffer.sample(size, hindsight=options)}


def assigned_ends(steps: int) -> Steps:
    """A sample of SB3's hindsight buffer, by itself and after an episode has been cut in two."""
    from gymnasium import spaces

    from goreplay.integrations.sb3 import HerReplayBuffer

    goals = _goal_steps("state")
    space = spaces.Dict({key: spaces.Box(0, 1, x.shape[1:]) for key, x in next(goals)[0].items()})
    env: Any = SimpleNamespace(env_method=lambda _, achieved, *rest, indices: [achieved[:, 0]])
    buffer = HerReplayBuffer(steps, space, spaces.Box(0, 1, (4,)), env, "cpu", ENVS)
    for obs, action, reward, after, _, last in itertools.islice(goals, steps // ENVS):
        buffer.add(obs, after, action, reward, last, [{}] * ENVS)
    rng = np.random.default_rng(0)

    def assign() -> None:
        buffer.dones[rng.integers(buffer.buffer_size), rng.integers(ENVS)] = 1
        buffer.sample(256)

    return {"plain": lambda: buffer.sample(256), "assigned": assign}


def _cartpole(steps: int) -> Iterator[tuple[Any, ...]]:
    """Arguments of `extend`, an episode at a time. Such small observations are never shared."""
    for episode in itertools.cycle(play.cartpole_episodes()):
        if (steps := steps - (count := len(episode) - 1)) < -count:
            return
        zeros = np.zeros(count, np.int64)
        yield episode[:-1], zeros, zeros + 1.0, episode[1:], np.arange(count) == count - 1


def windows(steps: int, prioritized: bool) -> Steps:
    """Each step adds an episode first, so that keeping the index up to date is timed too."""
    buffer = ReplayBuffer(steps, sampler=Prioritized() if prioritized else Uniform(), seed=0)
    for episode in _cartpole(steps):
        buffer.extend(*episode)
    more, errors = _cartpole(2**62), np.random.default_rng(0).random(32)

    def turn(full: bool) -> None:
        buffer.extend(*next(more))
        batch = buffer.sample_sequences(32, 16, full=full)
        assert batch.valid[0, -1] or not full
        buffer.update_priorities(batch.ids[:, 0], errors)

    def episodes() -> None:
        buffer.extend(*next(more))
        buffer.sample_episodes(32)

    return {"plain": lambda: turn(False), "full": lambda: turn(True), "episodes": episodes}


def forgetting(steps: int, prioritized: bool) -> Steps:
    """Each turn adds 64 steps, samples 32 and updates their priorities. Each way has a buffer."""
    sampler, errors = Prioritized() if prioritized else Uniform(), np.arange(32.0)
    rng, zeros = np.random.default_rng(0), np.zeros(steps, np.int64)
    obs, ends = rng.random((steps, 4), np.float32), np.arange(steps) % 32 == 31
    columns = obs, zeros, zeros, np.roll(obs, -1, 0) + ends[:, None].astype(np.float32), ends

    def way(removes: int = 0, newest: int | None = None, **options: Any) -> Callable[[], None]:
        buffer = ReplayBuffer(steps, sampler=sampler, seed=0, **options)
        starts = itertools.cycle(range(0, steps, 64))

        def turn() -> None:
            at = next(starts)
            buffer.extend(*(x[at : at + 64] for x in columns))
            ids = buffer.sample(32, newest=newest).ids
            buffer.update_priorities(ids, errors)
            if removes:
                buffer.remove(ids[:removes])

        buffer.extend(*columns)
        for _ in range(3):  # the first draws make the index
            turn()
        return turn

    return {
        "plain": way(),
        "remove": way(removes=8),
        "newest": way(newest=steps // 4),
        "max_draws": way(max_draws=1),
    }


def resizing(steps: int) -> dict[str, float]:
    """The seconds that each way takes to make a buffer of so many Atari steps."""
    buffer, seconds = ReplayBuffer(steps, sampler=Prioritized(), history_length=4), {}
    games = play.endless_games()
    while len(buffer) < steps:
        game = next(games)
        zeros = np.zeros(len(game) - 1)
        buffer.extend(game[:-1], zeros, zeros, game[1:], np.arange(1, len(game)) == len(game) - 1)
    with tempfile.TemporaryDirectory() as folder:
        buffer.save(path := os.path.join(folder, "saved"))
        ways: dict[str, Callable[[], object]] = {
            "`load`": lambda: ReplayBuffer.load(path),
            "`load`, twice the capacity": lambda: ReplayBuffer.load(path, capacity=2 * steps),
            "`load`, half the capacity": lambda: ReplayBuffer.load(path, capacity=steps // 2),
            "`load`, `compress=True`": lambda: ReplayBuffer.load(path, compress=True),
            "`extend_from`": lambda: ReplayBuffer(steps, history_length=4).extend_from(buffer),
        }
        for name, way in ways.items():
            times = []
            for _ in range(3):
                start = time.perf_counter()
                way()
                times.append(time.perf_counter() - start)
            seconds[name] = median(times)
    return seconds


def wiring(data: str, envs: int) -> list[float]:
    """The seconds that adding takes over a whole run, with the checks and without."""
    if data == "Atari":
        episodes: Iterator[Any] = map(play.stacks, play.endless_games())
    else:
        episodes = itertools.cycle(play.cartpole_episodes())

    def steps() -> Iterator[tuple[Any, ...]]:
        for episode in map(np.copy, episodes):
            for t in range(1, len(episode)):
                yield episode[t - 1], 0, 1.0, episode[t], t == len(episode) - 1

    buffers = [ReplayBuffer(20_000, check_wiring=x) for x in (True, False)]
    seconds, sources = [0.0, 0.0], [steps() for _ in range(envs)]
    for turn, rows in zip(range(300_000 // envs), zip(*sources, strict=True), strict=False):
        columns = [np.array(x) for x in zip(*rows, strict=True)] if envs > 1 else rows[0]
        for side in (turn % 2, 1 - turn % 2):  # the first warms the cache for the second
            add = buffers[side].add_vector if envs > 1 else buffers[side].add
            start = time.perf_counter()
            add(*columns)
            seconds[side] += (time.perf_counter() - start) * (turn > 0)  # the first loads Go
    return seconds


def report_wiring() -> None:
    report.table("Adding 300,000 steps", "data", "environments", "time with the checks")
    for data, envs in itertools.product(["CartPole", "Atari"], [1, 8, 64]):
        checked, unchecked = isolated(wiring, data, envs)
        report.row([data, str(envs), f"{checked / unchecked:.2f}x"])


def report_hindsight() -> None:
    report.table("Hindsight", "observations", "B", "n", "plain, µs", "hindsight", "with ends")
    for kind, size, n_step in [
        ("state", 32, 1),
        ("state", 256, 1),
        ("state", 256, 3),
        ("pixels", 256, 1),
        ("pixel goals", 256, 1),
        ("pixel goals", 256, 3),
    ]:
        runs = in_turns(hindsight, [[kind, size, n_step, x] for x in ("plain", "rewards", "ends")])
        plain, *ours = (run["sample"] for run in runs)
        ratios = [f"{ratio(times, plain):.2f}x" for times in ours]
        report.row([kind, str(size), str(n_step), f"{median(plain):,.0f}", *ratios])


def report_ends() -> None:
    report.table("SB3's hindsight", "steps", "sample, µs", "with an assignment to `dones`, µs")
    cases = [[40_000], [1_000_000]]
    for (steps,), run in zip(cases, in_turns(assigned_ends, cases), strict=True):
        report.row([f"{steps:,}", *(f"{median(rounds):,.0f}" for rounds in run.values())])


def report_windows() -> None:
    report.table("Windows", "steps", "sampler", "plain, µs", "`full`, µs", "ratio", "episodes, µs")
    cases = [[steps, x] for x in (False, True) for steps in (40_000, 4_000_000)]
    for (steps, prioritized), run in zip(cases, in_turns(windows, cases), strict=True):
        plain, full, episodes = (f"{median(rounds):.0f}" for rounds in run.values())
        sampler, factor = (
            "prioritized" if prioritized else "uniform",
            ratio(run["full"], run["plain"]),
        )
        report.row([f"{steps:,}", sampler, plain, full, f"{factor:.2f}x", episodes])


def report_forgetting() -> None:
    report.table(
        "Forgetting", "steps", "sampler", "plain, µs", "`remove`", "`newest`", "`max_draws`"
    )
    cases = [[steps, x] for x in (False, True) for steps in (40_000, 4_000_000)]
    for (steps, prioritized), run in zip(cases, in_turns(forgetting, cases), strict=True):
        plain, *others = run.values()
        ratios = [f"{ratio(times, plain):.2f}x" for times in others]
        sampler = "prioritized" if prioritized else "uniform"
        report.row([f"{steps:,}", sampler, f"{median(plain):.0f}", *ratios])


def report_resizing() -> None:
    report.table("Resizing", "call", "seconds", "against `load`")
    for name, seconds in (times := isolated(resizing, 100_000)).items():
        report.row([name, f"{seconds:.2f}", f"{seconds / times['`load`']:.1f}x"])


def main() -> None:
    parts = {
        "hindsight": report_hindsight,
        "ends": report_ends,
        "windows": report_windows,
        "forgetting": report_forgetting,
        "resizing": report_resizing,
        "wiring": report_wiring,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    isolated(play.record)
    for name in [only] if only else parts:
        parts[name]()


if __name__ == "__main__":
    main()
