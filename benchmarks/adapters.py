"""What adding costs through the integrations, beside the code that each one replaces or wraps."""

import argparse
import itertools
import logging
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from support import libraries, play, report, verify, workloads
from support.feeds import Feed, Step
from support.harness import Fed, alternately, isolated, ratio
from support.libraries import Task

ATARI, TRAINING = "Atari", "training step, B=32"
STORED, STORED_ATARI, CHECKED = 100_000, 10_000, 256
ROUNDS, SECONDS = 21, 0.01


class Case(NamedTuple):
    """A row of a table."""

    data: str
    envs: int
    variant: str = ""

    def __str__(self) -> str:
        return f"{self.envs} x {self.data}{self.variant and ', '}{self.variant}"

    def capacity(self, quick: bool) -> int:
        return (STORED_ATARI if self.data == ATARI else STORED) // (4 if quick else 1)


def in_bursts(arguments: Iterator[Any], call: Callable[..., object], count: int) -> Fed:
    """Times several calls at once, since reading the clock would be a tenth of a short one."""

    def burst(some: list[Any]) -> None:
        for each in some:
            call(*each)

    return Fed(lambda: list(itertools.islice(arguments, count)), burst, count)


def rows_of(feed: Feed, envs: int) -> Iterator[Step]:
    """A step of each environment, for ever."""
    while envs > 1:
        yield feed.across()
    while True:
        yield from map(Step, *(column[:, None] for column in feed.run()))


def as_given(case: Case, step: Step) -> Step:
    """The step in the spaces and dtypes of the case's variant."""
    if case.variant == "Dict":
        obs, next_obs = ({"state": x, "goal": x[:, :3].copy()} for x in (step.obs, step.next_obs))
        return step._replace(obs=obs, next_obs=next_obs)
    if case.variant == "Discrete, float64 rewards":
        action = (step.action[:, 0] * 6).astype(np.int64)
        return step._replace(action=action, reward=step.reward.astype(np.float64))
    return step


def lockstep_add(kind: Any, case: Case, quick: bool, infos: Any) -> Fed:
    """`add` of a full buffer that has SB3's interface, once its samples have been checked."""
    from gymnasium import spaces

    def space(rows: Any) -> Any:
        if isinstance(rows, dict):
            return spaces.Dict({key: space(x) for key, x in rows.items()})
        return (
            spaces.Box(0, 255, rows.shape[1:], rows.dtype) if rows.ndim > 1 else spaces.Discrete(6)
        )

    feed, capacity = Feed(case.data, case.envs), case.capacity(quick)
    steps = (as_given(case, step) for step in rows_of(feed, case.envs))
    first = next(steps)
    buffer = kind(capacity, space(first.obs), space(first.action), "cpu", case.envs)
    arguments = ((x.obs, x.next_obs, x.action, x.reward, x.terminated, infos) for x in steps)
    for each in itertools.islice(arguments, capacity // case.envs + 2):
        buffer.add(*each)

    batch = buffer.sample(CHECKED)
    obs = batch.observations["state"] if case.variant == "Dict" else batch.observations
    sampled = batch.observations, batch.actions, batch.rewards, batch.next_observations, batch.dones
    for got, fed in zip(sampled, as_given(case, feed.steps(feed.serials(obs))), strict=True):
        for a, b in [(got[x], fed[x]) for x in fed] if isinstance(fed, dict) else [(got, fed)]:
            assert np.array_equal(a.reshape(b.shape), b), f"{case}: wrong samples"
    return in_bursts(arguments, buffer.add, 1 if feed.images or case.envs > 16 else 16)


def sb3(ours: bool, case: Case, quick: bool) -> Fed:
    from stable_baselines3.common import buffers

    from goreplay.integrations.sb3 import ReplayBuffer

    theirs = buffers.DictReplayBuffer if case.variant == "Dict" else buffers.ReplayBuffer
    infos = [{"TimeLimit.truncated": False} for _ in range(case.envs)]
    return lockstep_add(ReplayBuffer if ours else theirs, case, quick, infos)


def cleanrl(ours: bool, case: Case, quick: bool) -> Fed:
    """CleanRL's own buffer is a copy of SB3's, and its scripts turn the timeouts off."""
    from stable_baselines3.common import buffers

    from goreplay.integrations.cleanrl import ReplayBuffer

    def kind(*arguments: Any) -> Any:
        made: Any = ReplayBuffer if ours else buffers.ReplayBuffer
        return made(*arguments, handle_timeout_termination=False)

    return lockstep_add(kind, case, quick, {})


def random_actions(envs: int) -> Iterator[Any]:
    rng = np.random.default_rng(0)
    return ((x,) for _ in itertools.count() for x in rng.integers(2, size=(64, envs)))


def record(ours: bool, case: Case, quick: bool) -> Fed:
    """A step of the environment, recorded in a full buffer or else bare."""
    import gymnasium as gym

    import goreplay
    from goreplay.integrations.gymnasium import RecordTransitions

    capacity = case.capacity(quick)
    env: Any = gym.make_vec(case.data, case.envs, case.variant or None)
    if ours:
        env = RecordTransitions(env, buffer := goreplay.ReplayBuffer(capacity))
    env.reset(seed=0)
    actions = random_actions(case.envs)
    if ours:
        while len(buffer) < capacity:
            env.step(*next(actions))
        batch = buffer.sample(CHECKED)
        moved = batch.obs[:, ::2] + 0.02 * batch.obs[:, 1::2]  # CartPole's law of motion
        pushed = batch.next_obs[:, 1] > batch.obs[:, 1]
        assert np.allclose(batch.next_obs[:, ::2], moved, atol=1e-6), f"{case}: wrong samples"
        assert np.array_equal(pushed, batch.action), f"{case}: wrong actions"
    return in_bursts(actions, env.step, 4)


def bare_record(case: Case, quick: bool) -> Fed:
    """The step, and only the copies of its real rows into NumPy arrays. It keeps no episodes."""
    import gymnasium as gym

    env, capacity = gym.make_vec(case.data, case.envs, case.variant or None), case.capacity(quick)
    kinds = ((4,), "f"), ((), int), ((), "f"), ((4,), "f"), ((), bool), ((), bool)
    ring = [np.ones((capacity + case.envs, *shape), dtype) for shape, dtype in kinds]
    obs, ended, at = env.reset(seed=0)[0], np.zeros(case.envs, bool), 0

    def step(action: Any) -> None:
        nonlocal obs, ended, at
        next_obs, reward, terminated, truncated, _ = env.step(action)
        real, next_obs = (~ended).nonzero()[0], next_obs.copy()
        row = obs, action, reward, next_obs, terminated, truncated
        for column, values in zip(ring, row, strict=True):
            column[at : at + len(real)] = values.take(real, 0)
        obs, ended, at = next_obs, terminated | truncated, (at + len(real)) % capacity

    return in_bursts(random_actions(case.envs), step, 4)


def _timed(adapter: Any, feed: Feed, case: Case) -> Fed:
    workload = workloads.Workload(adapter, feed)
    if case.variant == TRAINING:
        return workload.step(32)
    return workload.add_vector(0) if case.envs > 1 else workload.add(0)


def _task(case: Case, quick: bool) -> Task:
    capacity = case.capacity(quick) // case.envs * case.envs
    return Task(case.data, capacity, prioritized=case.variant == TRAINING, envs=case.envs)


def storage(ours: bool, case: Case, quick: bool) -> Fed:
    """`extend` of TorchRL's buffer with a step of each environment, or for one, `add`."""
    feed = Feed(case.data, case.envs)
    adapter = workloads.filled("TorchRL, Storage" if ours else "TorchRL", _task(case, quick), feed)
    verify.steps(adapter, feed)
    return _timed(adapter, feed, case)


def bare_storage(case: Case, quick: bool) -> Fed | None:
    """TorchRL's buffer, on a storage that compares the repeated frames and copies the rest.

    It keeps the counts that samplers read. It checks nothing, and stops comparing a batch where an
    episode starts.
    """
    if case.data == ATARI and case.envs > 1:
        return None
    import torch
    from tensordict import TensorDict
    from torchrl import data

    feed, task, envs = Feed(case.data, case.envs), _task(case, quick), case.envs
    example = next(feed.steps(np.zeros(1, int)).rows())
    adapter: Any = libraries.create("TorchRL", task, example)
    depth = len(example.obs) if feed.images else 1
    size = example.obs.nbytes // depth
    memory = bytearray(b"\1") * ((task.capacity + depth * envs) * size)  # `startswith` is memcmp
    frames = np.frombuffer(memory, example.obs.dtype).reshape(-1, size // example.obs.itemsize)
    small = adapter.pack(feed.steps(np.zeros(1, int)))
    keys = "action", ("next", "reward"), ("next", "done")
    ring = {x: np.repeat(small[x].numpy(), task.capacity, 0) for x in keys}
    stacks, offsets = np.ones((2, 32 * depth, frames.shape[1]), frames.dtype), np.arange(depth)

    class Bare(data.LazyTensorStorage):  # type: ignore[misc]
        def set(self, cursor: Any, steps: Any) -> None:
            at = cursor if envs == 1 else cursor.tolist()[0]
            obs, after = steps["observation"].numpy(), steps["next", "observation"].numpy()
            after = after.reshape(envs, depth, -1)
            memory.startswith(obs, at * size)
            memory.startswith(after[0, :-1], (at + 1) * size)
            frames[at + depth * envs :][:envs] = after[:, -1]
            for key, column in ring.items():
                column[at : at + envs] = steps[key].numpy()
            self._set_last_cursor(at + envs - 1)
            self._bump_mutation_revision()

        def get(self, cursor: Any) -> Any:
            rows = ((places := cursor.numpy())[:, None] + offsets).ravel()
            obs, after = (frames.take(rows + i, 0, stacks[i], "clip") for i in (0, 1))
            action, reward, done = (torch.from_numpy(x.take(places, 0)) for x in ring.values())
            obs, after = (torch.from_numpy(x.reshape(len(places), -1)) for x in (obs, after))
            made, batch = TensorDict._new_unsafe, cursor.shape
            later = made({"observation": after, "reward": reward, "done": done}, batch)
            return made({"observation": obs, "action": action, "next": later}, batch)

    bare = Bare(task.capacity)
    bare._len = task.capacity
    adapter._buffer = data.ReplayBuffer(storage=bare, sampler=adapter._buffer.sampler)
    if task.prioritized:
        adapter._buffer.mark_update(torch.arange(task.capacity))
    return _timed(adapter, feed, case)


def collected(feed: Feed, case: Case) -> Iterator[Any]:
    """TensorDicts with the keys and shapes that TorchRL's collectors give, for ever."""
    import torch
    from tensordict import TensorDict

    length, rows = int(case.variant.split()[0]) if case.variant else 1, rows_of(feed, case.envs)
    shape = [case.envs] * (case.envs > 1) + [length] * (length > 1)
    episodes = np.zeros((case.envs, 1), np.int64)

    def tensor(column: Any) -> Any:
        return torch.from_numpy(column).reshape([*shape, *column.shape[2:]])

    while True:
        step = Step(*(np.stack(x, 1) for x in zip(*itertools.islice(rows, length), strict=True)))
        done = step.terminated[..., None]
        ended = episodes + step.terminated.cumsum(1)
        names = (ended - step.terminated) * case.envs + np.arange(case.envs)[:, None]
        episodes = ended[:, -1:]
        unset = {name: tensor(done & False) for name in ("done", "terminated", "truncated")}
        after = {"observation": step.next_obs, "reward": step.reward[..., None], "done": done}
        after |= {"terminated": done.copy(), "truncated": done & False}
        entries = {"observation": tensor(step.obs), "action": tensor(step.action), **unset}
        entries["next"] = {name: tensor(x) for name, x in after.items()}
        yield TensorDict(entries | {"collector": {"traj_ids": tensor(names)}}, shape)


def torchrl(ours: bool, case: Case, quick: bool) -> Fed:
    """TorchRL's buffer gets its batches flattened, before the clock starts."""
    from torchrl import data as rl

    from goreplay.integrations.torchrl import ReplayBuffer

    logging.getLogger("torchrl").setLevel(logging.WARNING)  # it logs where the results go
    feed, capacity = Feed(case.data, case.envs), case.capacity(quick)
    capacity = capacity if case.envs > 1 or case.variant else 2048  # single steps fill it slowly
    buffer: Any = ReplayBuffer(capacity)
    if not ours:
        buffer = rl.TensorDictReplayBuffer(storage=rl.LazyTensorStorage(capacity))
    add = buffer.extend if case.variant or (case.envs > 1 and not ours) else buffer.add
    batches = ((x if ours or x.ndim < 2 else x.reshape(-1),) for x in collected(feed, case))
    while len(buffer) < capacity:
        add(*next(batches))

    batch = buffer.sample(CHECKED)
    after = batch["next"]
    sampled = batch["observation"], batch["action"], after["reward"], after["observation"]
    for got, fed in zip(
        (*sampled, after["done"]), feed.steps(feed.serials(sampled[0])), strict=True
    ):
        assert np.array_equal(got.reshape(fed.shape), fed), f"{case}: wrong samples"
    return in_bursts(batches, add, 1)


VECTORS, DISCRETE, CARTPOLE = "17 floats", "Discrete, float64 rewards", "CartPole-v1"
# For each part: its title, and its cases from the smallest up, since a large allocation changes
# malloc's defaults for good.
PARTS = {
    sb3: (
        "`add` of the Stable-Baselines3 adapter, beside SB3's own",
        [
            *(Case(VECTORS, envs, x) for envs in (1, 16) for x in ("", "Dict")),
            Case(VECTORS, 4, DISCRETE),
            Case("376 floats", 4),
            Case(VECTORS, 256),
            Case(ATARI, 1),
            Case(ATARI, 16),
        ],
    ),
    cleanrl: (
        "`add` of the CleanRL adapter, beside the original",
        [Case(VECTORS, 1, DISCRETE), Case(VECTORS, 16), Case(ATARI, 1)],
    ),
    record: (
        "A step under `RecordTransitions`, beside the bare step",
        [Case(CARTPOLE, 4), Case(CARTPOLE, 64), Case(CARTPOLE, 256), Case(CARTPOLE, 16, "sync")],
    ),
    storage: (
        "TorchRL's buffer on `Storage`, beside `LazyTensorStorage`",
        [
            Case("376 floats", 1),
            Case(VECTORS, 64),
            Case("376 floats", 64),
            Case("376 floats", 256),
            Case(ATARI, 1),
            Case(ATARI, 16),
            Case(ATARI, 1, TRAINING),
        ],
    ),
    torchrl: (
        "Adding to the TorchRL class, beside `TensorDictReplayBuffer` on `LazyTensorStorage`",
        [
            Case(VECTORS, 1),
            Case(VECTORS, 1, "200 steps each"),
            Case(VECTORS, 16, "64 steps each"),
            Case("40 floats", 256),
            Case("40 floats", 256, "4 steps each"),
            Case("376 floats", 64),
            Case("376 floats", 8, "125 steps each"),
            Case(ATARI, 1),
            Case(ATARI, 8, "8 steps each"),
        ],
    ),
}
NAMES = {part.__name__: part for part in PARTS}
# Loops that do only the work that cannot be avoided.
BARE: dict[str, Callable[[Case, bool], Fed | None]] = {
    "record": bare_record,
    "storage": bare_storage,
}


def measure(name: str, quick: bool, text: str) -> dict[str, list[list[float]]]:
    """For each case whose name has the text, their µs, ours and any bare loop's in each round."""
    part, times = NAMES[name], {}
    for case in PARTS[part][1]:
        if text in str(case):
            sides = [part(ours, case, quick) for ours in (False, True)]
            if name in BARE and (bare := BARE[name](case, quick)):
                sides.append(bare)
            times[str(case)] = alternately(sides, 5 if quick else ROUNDS, SECONDS)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=NAMES, nargs="+", default=list(NAMES))
    parser.add_argument("--rows", default="", help="only those whose name has this text")
    parser.add_argument("--quick", action="store_true", help="smaller buffers and fewer rounds")
    args = parser.parse_args()
    isolated(play.record_game, play.GAME)
    for name in args.only:
        runs = [isolated(measure, name, args.quick, args.rows, pinned=x) for x in (False, True)]
        wraps = name == "record"
        figure = "added, as a share of the step" if wraps else "speed-up"
        headings = "steps", "theirs, µs", "ours, µs", figure, "pinned", "ours over a bare loop"
        report.table(PARTS[NAMES[name]][0], *headings)
        for case, (theirs, ours, *bare) in runs[0].items():
            ratios = [ratio(*run[case][:2]) for run in runs]
            figures = [f"{1 / x - 1:.2f}" if wraps else f"{x:.2f}x" for x in ratios]
            times = [f"{median(x):,.1f}" for x in (theirs, ours)]
            report.row([case, *times, *figures, f"{ratio(ours, *bare):.2f}" if bare else ""])


if __name__ == "__main__":
    main()
