"""ShardedReplayBuffer beside TorchRL's RayReplayBuffer.

The cluster has two nodes on loopback. The caller is on one and the buffer on the other, so steps
cross TCP. Bytes are read from the loopback device's counter, so run nothing else that uses it.

The buffer is prioritized. Atari is recorded play, as stacks of four 84x84 frames that are all
distinct. Beside TorchRL, adding is timed until the buffer has the steps, and nothing is prefetched.
"""

import argparse
import contextlib
import functools
import importlib
import itertools
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import ray
from ray.cluster_utils import Cluster

from goreplay import Prioritized
from goreplay.integrations.ray import ShardedReplayBuffer, _local
from support import echo, play, report, sizing
from support.harness import Steps, in_turns, isolated, ratio

# The recording is longer than the capacity, so that no frame is added while it is still stored.
CAPACITY, WRITE_BATCH, BATCH = 16_000, 100, 256
PREFETCH, TURNS = (0, sizing.PREFETCH), 16
WRITES = 10  # that are timed together, until the buffer has them all
ON_THE_OTHER_NODE: dict[str, Any] = {"num_cpus": 0, "resources": {"replay": 1}}
ERRORS = np.random.default_rng(0).exponential(size=BATCH)
# For a step of a batch: the bytes that cross the network, and those of its arrays.
ROW_BYTES = {"vectors": (190, 190), "Atari": (4500, 2 * 4 * 84 * 84)}

Chunk = tuple[Any, ...]  # obs, action, reward, next_obs, terminated


def _chunks(stacked: bool) -> Iterator[Chunk]:
    chunks, zeros = [], np.zeros(WRITE_BATCH)
    for game in itertools.islice(play.endless_games(), len(play.atari_games())):
        stacks = np.ascontiguousarray(play.stacks(game)) if stacked else game.copy()
        stops = range(WRITE_BATCH, len(game), WRITE_BATCH)
        for stop in stops:
            ends = (np.arange(WRITE_BATCH) == WRITE_BATCH - 1) & (stop == stops[-1])
            obs, next_obs = (
                stacks[stop - WRITE_BATCH : stop],
                stacks[stop - WRITE_BATCH + 1 : stop + 1],
            )
            chunks.append((obs, zeros.astype(np.int64), zeros.astype(np.float32), next_obs, ends))
    assert len(chunks) * WRITE_BATCH > CAPACITY
    return itertools.cycle(chunks)


def _goreplay(stacked: bool, **options: Any) -> tuple[ShardedReplayBuffer, Steps]:
    chunks = _chunks(stacked)
    buffer = ShardedReplayBuffer(
        CAPACITY,
        shards=1,
        write_batch=WRITE_BATCH,
        actor_options=ON_THE_OTHER_NODE,
        sampler=Prioritized(),
        history_length=None if stacked else 4,
        **options,
    )

    def add() -> None:
        for chunk in itertools.islice(chunks, WRITES):
            buffer.extend(*chunk)
        buffer.flush()

    def sample() -> None:
        batch = buffer.sample(BATCH)
        assert batch.next_obs.shape == (BATCH, 4, 84, 84)
        buffer.update_priorities(batch.ids, ERRORS)

    return buffer, {"add": add, "sample": sample}


def _torchrl(stacked: bool) -> tuple[Any, Steps]:
    import torch
    from tensordict import TensorDict

    data = importlib.import_module("torchrl.data")
    chunks, errors = _chunks(stacked), torch.from_numpy(ERRORS).float()
    buffer = data.RayReplayBuffer(
        replay_buffer_cls=data.TensorDictReplayBuffer,
        storage=functools.partial(data.LazyTensorStorage, CAPACITY),
        sampler=functools.partial(data.PrioritizedSampler, CAPACITY, alpha=0.6, beta=0.4),
        batch_size=BATCH,
        remote_config=ON_THE_OTHER_NODE,
    )

    def add() -> None:
        for chunk in itertools.islice(chunks, WRITES):
            obs, action, reward, next_obs, done = map(torch.from_numpy, chunk)
            after = {"pixels": next_obs, "reward": reward[:, None], "done": done[:, None]}
            buffer.extend(TensorDict({"pixels": obs, "action": action, "next": after}, [len(obs)]))

    def sample() -> None:
        batch = buffer.sample()
        assert batch["next", "pixels"].shape == (BATCH, 4, 84, 84)
        buffer.update_priority(batch["index"], errors)

    return buffer, {"add": add, "sample": sample}


def _connect(address: str) -> None:
    with _local.loopback():
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)


def _fill(steps: Steps) -> None:
    for _ in range(CAPACITY // (WRITES * WRITE_BATCH)):
        steps["add"]()


def prepare(address: str, library: str) -> Steps:
    _connect(address)
    make = _goreplay if library == "goreplay" else _torchrl
    # TorchRL's manual advises against storing stacks, so adding is also timed with single frames.
    stacks, frames = make(True)[1], make(False)[1]
    _fill(stacks)
    _fill(frames)
    return {**stacks, "add frames": frames["add"]}


def _loopback_bytes() -> int:
    lines = Path("/proc/net/dev").read_text().splitlines()
    return next(int(line.split(":")[1].split()[0]) for line in lines if "lo:" in line.split()[0])


def _cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _cost(buffer: Any, run: Callable[[], object], calls: int, steps: int) -> sizing.Cost:
    # The shard's CPU time includes that of its parent, the raylet, which carries large messages.
    actor = buffer._core.connection.actors[0]
    pids = ray.get(actor.__ray_call__.remote(lambda _: (os.getpid(), os.getppid())))

    def counters() -> Any:
        shard = sum(map(_cpu_seconds, pids))
        return np.array([_loopback_bytes(), shard * 1e6, time.process_time() * 1e6])

    run()
    before = counters()
    for _ in range(calls):
        run()
    return sizing.Cost(*((counters() - before) / (calls * steps)).tolist())


def costs(address: str, compress: bool) -> tuple[float, sizing.Cost, sizing.Cost, sizing.Cost]:
    """A full shard's bytes a step, and its costs for a step added, a step sampled and a `len`."""
    _connect(address)
    buffer, steps = _goreplay(True, compress=compress, n_step=3)
    with buffer:
        _fill(steps)
        add = _cost(buffer, steps["add"], 25, WRITES * WRITE_BATCH)
        sample = _cost(buffer, steps["sample"], 50, BATCH)
        call = _cost(buffer, buffer.__len__, 500, 1)
        assert buffer.stats()["frames"] > CAPACITY
        return buffer.stats()["bytes_per_step"], add, sample, call


def _vectors() -> Iterator[Chunk]:
    rng, zeros = np.random.default_rng(0), np.zeros(WRITE_BATCH, np.float32)
    while True:
        walk = rng.normal(size=(WRITE_BATCH + 1, 17)).astype(np.float32).cumsum(0)
        yield walk[:-1], walk[1:, :6], zeros, walk[1:], np.arange(WRITE_BATCH) == WRITE_BATCH - 1


def learner_times(address: str, data: str) -> list[float]:
    """The CPU time of all the learner's threads for a batch and its update, in µs.

    The bare loop's comes first, and then one for each of PREFETCH.
    """
    _connect(address)
    chunks = _chunks(stacked=True) if data == "Atari" else _vectors()
    errors = np.random.default_rng(0).exponential(size=(TURNS, sizing.BATCH))

    shards = sizing.MEASURED_SHARDS

    def cpu_time(turn: Callable[[Any], object]) -> float:
        rounds = []
        for _ in range(6):
            start = time.process_time()
            for each in errors:
                turn(each)
            rounds.append((time.process_time() - start) * 1e6 / TURNS)
        return median(rounds[1:])

    def measure(prefetch: int) -> float:
        options: dict[str, Any] = {
            "sampler": Prioritized(),
            "n_step": 3,
            "compress": True,
            "prefetch": prefetch,
        }
        with ShardedReplayBuffer(
            CAPACITY, shards=shards, actor_options=ON_THE_OTHER_NODE, **options
        ) as buffer:
            for at, chunk in enumerate(itertools.islice(chunks, CAPACITY // WRITE_BATCH)):
                buffer.extend(*chunk, stream=at * shards * WRITE_BATCH // CAPACITY)
            return cpu_time(lambda x: buffer.update_priorities(buffer.sample(sizing.BATCH).ids, x))

    def bare() -> float:
        """One call to each of as many actors for a batch's bytes, and one write of its arrays."""
        sent, made = ROW_BYTES[data]
        actors = [echo.start(ON_THE_OTHER_NODE) for _ in range(shards)]
        askers = [echo.asker(x, sent * sizing.BATCH // shards) for x in actors]
        batch = np.zeros(sizing.BATCH * made, np.uint8)

        def turn(_: object) -> None:
            ray.get([piece for ask in askers for piece in ask()])
            batch.fill(1)

        return cpu_time(turn)

    # Ray prints a warning of many actors on few CPUs, and stdout is for the result.
    with contextlib.redirect_stdout(sys.stderr):
        times = [bare(), *map(measure, PREFETCH)]
        ray.shutdown()
    return times


def _measure_learner(address: str, kinds: list[str]) -> dict[str, list[float]]:
    title = f"The learner's CPU time for a batch of {sizing.BATCH} and its update"
    columns = "bare loop", *(f"`prefetch={x}`" for x in PREFETCH)
    report.table(f"{title}, {sizing.MEASURED_SHARDS} shards, ms", "", *columns)
    found = {}
    for data in kinds:
        found[data] = isolated(learner_times, address, data)
        report.row([data, *(f"{x / 1000:.1f}" for x in found[data])])
    return found


def _compare(address: str) -> None:
    ours, theirs = in_turns(prepare, [(address, "goreplay"), (address, "torchrl")])
    report.table("Steps a second", "", "goreplay", "TorchRL", "ratio")
    rows = [
        ("add", f"added as stacks, {WRITE_BATCH} to a call", WRITES * WRITE_BATCH),
        ("add frames", f"added as single frames, {WRITE_BATCH} to a call", WRITES * WRITE_BATCH),
        ("sample", f"sampled and updated, {BATCH} to a call", BATCH),
    ]
    for name, title, steps in rows:
        rates = [f"{steps * 1e6 / median(times[name]):,.0f}" for times in (ours, theirs)]
        gain = ratio(theirs[name], ours[name])
        report.row([title, *rates, f"{gain:.1f}"])


def _measure_shard(address: str) -> sizing.Shard:
    headings = "bytes sent", "shard CPU, µs", "caller CPU, µs"
    report.table("The cost of one shard", "`compress`", "for each", *headings)
    for compress in (False, True):
        held, *found = isolated(costs, address, compress)
        shard = sizing.Shard(held, *(sizing.Cost(*cost) for cost in found))
        rows = [("step added", shard.add), ("step sampled", shard.sample)]
        for name, cost in rows + [("small call", shard.call)] * compress:
            cells = f"{cost.bytes:,.0f}", f"{cost.shard_us:,.1f}", f"{cost.caller_us:,.1f}"
            report.row(["yes" if compress else "no", name, *cells])
    return shard


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    kinds = ["vectors", "Atari"]
    parser.add_argument("--learner", choices=kinds, help="measure only the learner, on this data")
    only = parser.parse_args().learner
    isolated(play.record_game, play.GAME)
    cluster: Any = Cluster()
    try:
        with _local.loopback() as options:
            node = {**options, "num_cpus": 0, "object_store_memory": 300 << 20}
            cluster.add_node(**node)
            cluster.add_node(**node | {"resources": {**options["resources"], "replay": 64}})
        learner = _measure_learner(cluster.address, [only] if only else kinds)
        if not only:
            _compare(cluster.address)
            sizing.estimate(_measure_shard(cluster.address), learner["Atari"][-1])
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    main()
