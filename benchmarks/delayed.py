"""Prefetched sampling over a delayed link: ShardedReplayBuffer beside TorchRL's RayReplayBuffer.

The learner is on one host and the buffer on another. They are network namespaces, so this needs
root and the packages that docs/internals/cluster.md names.
"""

import argparse
import collections
import contextlib
import functools
import importlib
import itertools
import logging
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import ray

from goreplay import Prioritized
from goreplay.integrations.ray import ShardedReplayBuffer
from support import echo, network, play, report
from support.cluster import Cluster, on
from support.harness import isolated, ratio

HOST, CAPACITY, CHUNK, BATCH = "replay", 8000, 100, 256
CARTPOLE_BYTES = 62  # in a row of a Batch
SECONDS = 1.0  # the least for which a loop is timed in each round
ERRORS = np.random.default_rng(0).exponential(size=BATCH).astype(np.float32)

Columns = tuple[Any, ...]  # obs, action, reward, next_obs, terminated


class Learner(NamedTuple):
    batches: Callable[[], contextlib.AbstractContextManager[Iterator[Any]]]
    update: Callable[[Any], object]
    next_obs: Callable[[Any], Any]
    close: Callable[[], None]
    ahead: int


def _columns(data: str) -> Columns:
    parts, steps = [], 0
    games = map(play.stacks, play.endless_games())
    for episode in games if data == "Atari" else play.cartpole_episodes():
        parts.append((episode[:-1], episode[1:], np.arange(len(episode))[1:] == len(episode) - 1))
        if (steps := steps + len(episode) - 1) >= CAPACITY:
            break
    obs, next_obs, ends = (
        np.ascontiguousarray(np.concatenate(x)[:CAPACITY]) for x in zip(*parts, strict=True)
    )
    return obs, np.zeros(CAPACITY, np.int64), np.zeros(CAPACITY, np.float32), next_obs, ends


def _chunks(columns: Columns) -> Iterator[Columns]:
    return (tuple(x[at : at + CHUNK] for x in columns) for at in range(0, CAPACITY, CHUNK))


def _goreplay(columns: Columns, ahead: int) -> Learner:
    buffer: Any = ShardedReplayBuffer(
        CAPACITY, shards=1, sampler=Prioritized(), actor_options=on(HOST)
    )
    for chunk in _chunks(columns):
        buffer.extend(*chunk)
    buffer.flush()
    return Learner(
        lambda: buffer.prefetch(BATCH, ahead=ahead),
        lambda batch: buffer.update_priorities(batch.ids, ERRORS),
        lambda batch: batch.next_obs,
        buffer.close,
        ahead,
    )


def _torchrl(columns: Columns, transport: str, ahead: int) -> Learner:
    import torch
    from tensordict import TensorDict

    data = importlib.import_module("torchrl.data")
    logging.getLogger("torchrl").setLevel(logging.ERROR)  # it would log among the tables
    buffer = data.RayReplayBuffer(
        replay_buffer_cls=data.TensorDictReplayBuffer,
        storage=functools.partial(data.LazyTensorStorage, CAPACITY),
        sampler=functools.partial(data.PrioritizedSampler, CAPACITY, alpha=0.6, beta=0.4),
        batch_size=BATCH,
        prefetch=ahead,
        transport=transport,
        remote_config=on(HOST),
    )
    for chunk in _chunks(columns):
        obs, action, reward, next_obs, done = map(torch.from_numpy, chunk)
        after = {"obs": next_obs, "reward": reward[:, None], "done": done[:, None]}
        buffer.extend(TensorDict({"obs": obs, "action": action, "next": after}, [CHUNK]))

    def update(batch: Any) -> None:
        errors = torch.from_numpy(ERRORS)
        if transport == "ray":
            buffer.update_priority(batch["index"], errors)
        else:  # this transport has only the other method, which need not be sent the observations
            buffer.update_tensordict_priority(batch.select("index").set("td_error", errors))

    return Learner(
        lambda: contextlib.nullcontext(buffer.sample() for _ in itertools.count()),
        update,
        lambda batch: batch["next", "obs"],
        buffer.close,
        ahead,
    )


def _with_threads(learner: Learner) -> Learner:
    """TorchRL prefetches only inside its actor. This keeps so many calls on their way as well."""

    def draw() -> Any:
        with learner.batches() as drawn:
            return next(drawn)

    def in_order(threads: ThreadPoolExecutor) -> Iterator[Any]:
        coming = collections.deque(threads.submit(draw) for _ in range(learner.ahead))
        while True:
            batch = coming.popleft().result()
            coming.append(threads.submit(draw))
            yield batch

    @contextlib.contextmanager
    def batches() -> Iterator[Iterator[Any]]:
        with ThreadPoolExecutor(learner.ahead) as threads:
            yield in_order(threads)

    return learner._replace(batches=batches)


def _bare_steps_a_second(row_bytes: int, ahead: int) -> float:
    """Ray alone: an actor sends zeros for so many batches, and they are copied into arrays.

    It is the best of the ways to divide the batches among calls.
    """
    actor = echo.start(on(HOST))

    def rate(batches: int) -> float:
        ask = echo.asker(actor, batches * BATCH * row_bytes)
        coming = collections.deque(ask() for _ in range(ahead // batches))
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < SECONDS / 2:
            reply = ray.get(coming.popleft())
            coming.append(ask())
            np.frombuffer(b"".join(reply), np.uint8).copy()
            count += batches
        ray.get([x[0] for x in coming])
        return count * BATCH / elapsed

    rate(1)
    return max(rate(batches) for batches in (1, 2, 4, 8, 16) if batches <= ahead)


def _steps_a_second(learner: Learner, updating: bool, stored: set[int]) -> float:
    """Each turn starts with no batch under way, so none is drawn in another library's time."""
    with learner.batches() as batches:

        def turn() -> Any:
            batch = next(batches)
            if updating:
                learner.update(batch)
            return batch

        for _ in range(2 * learner.ahead):
            turn()
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < SECONDS or count < 4 * learner.ahead:
            batch = turn()
            count += 1
    rows = np.asarray(learner.next_obs(batch))
    if len(rows) != BATCH or not _hashes(rows) <= stored:
        raise RuntimeError("a batch has observations that were never added")
    time.sleep(0.2)  # for the draws that are still under way
    return count * BATCH / elapsed


def _hashes(rows: Any) -> set[int]:
    return {hash(row.tobytes()) for row in rows}


_SENDER = """
import socket
with socket.create_server(("", 5000)) as server:
    print(flush=True)
    with server.accept()[0] as peer:
        while size := peer.recv(16):
            peer.sendall(bytes(int(size)))
"""


def _describe_link(hosts: network.Network) -> None:
    """The delay is made in software, which also limits the bandwidth, so both are measured."""
    with hosts.start(HOST, [sys.executable, "-c", _SENDER], stdout=subprocess.PIPE) as sender:
        assert sender.stdout
        sender.stdout.readline()
        with socket.create_connection((hosts.address(HOST), 5000)) as peer:

            def fetch(size: int) -> float:
                start = time.perf_counter()
                peer.sendall(b"%d" % size)
                peer.recv(size, socket.MSG_WAITALL)
                return time.perf_counter() - start

            trip, bulk = median(fetch(1) for _ in range(50)), fetch(50_000_000)
    print(f"The link: a round trip of {trip * 1e3:.2f} ms, and {0.4 / bulk:.2f} Gbit/s.")


def _compare(data: str, learners: list[Learner], stored: set[int], rounds: int) -> None:
    for updating in False, True:
        turns = [[_steps_a_second(x, updating, stored) for x in learners] for _ in range(rounds)]
        ours, *theirs = zip(*turns, strict=True)
        rates = [f"{median(x):,.0f}" for x in (ours, *theirs)]
        title = f"{data}, sampled{' and updated' * updating}"
        report.row([title, *rates, f"{ratio(ours, max(theirs, key=median)):.1f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay", type=int, default=1, help="ms each way. 0 is a plain link.")
    parser.add_argument("--ahead", type=int, default=4, help="batches that each library prefetches")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["Atari", "CartPole"])
    arguments = parser.parse_args()
    if not network.is_apart():
        network.run_apart([sys.executable, *sys.argv])
    if arguments.only != "CartPole":
        isolated(play.record_game, play.GAME)
    hosts = network.Network(HOST)
    with contextlib.closing(Cluster(hosts, store_bytes=500 << 20)), contextlib.ExitStack() as stack:
        cases = []
        for data in [arguments.only] if arguments.only else ["Atari", "CartPole"]:
            columns = _columns(data)
            plain, gloo = (_torchrl(columns, x, arguments.ahead) for x in ("ray", "distributed"))
            learners = [_goreplay(columns, arguments.ahead), plain, _with_threads(plain), gloo]
            for learner in learners:
                stack.callback(learner.close)
            cases.append((data, learners, _hashes(columns[3])))
        if arguments.delay:
            hosts.delay(HOST, arguments.delay)
        _describe_link(hosts)
        peers = "TorchRL", "TorchRL with threads", "TorchRL on Gloo"
        report.table("Steps a second", "", "goreplay", *peers, "ratio to the fastest")
        for case in cases:
            _compare(*case, arguments.rounds)
        if arguments.only != "Atari":
            bare = _bare_steps_a_second(CARTPOLE_BYTES, arguments.ahead)
            print(f"\nBare Ray calls with CartPole's bytes: {bare:,.0f} steps a second.")


if __name__ == "__main__":
    main()
