"""Steps that say who they are, calls that are watched for lateness, and actors that make them."""

import contextlib
import ipaddress
import os
import pickle
import threading
import time
from concurrent.futures import Future, wait
from pathlib import Path
from unittest import mock

import numpy as np
import ray

from benchmarks.support.cluster import on
from benchmarks.support.network import SUBNET
from goreplay import Prioritized
from goreplay.integrations.ray import ShardedReplayBuffer

# A busy machine may be late by SLACK. That is less than TIMEOUT, so waiting twice over still shows.
TIMEOUT, SLACK, PATIENCE = 10, 4, 120
PER_STREAM = 1_000_000
# Ray leaves files and processes to the collector. Tests that expect the other warnings catch them.
QUIET = ["ignore::ResourceWarning", r"ignore:goreplay. shard \d+ (is down|died)"]


def assert_closed_off(network):
    """No host has a route or a link that leads out, and no program has tried to find one."""
    for host in network.hosts:
        for route in network.show(host, "-4 route show table all"):
            assert "gateway" not in route
            assert route["dst"] != "default"
            target = ipaddress.ip_network(route["dst"])
            assert target.is_loopback or target.subnet_of(ipaddress.ip_network(SUBNET))
        for route in network.show(host, "-6 route show table all"):
            assert route["dst"].startswith(("::1", "fe80::", "ff00::"))
        counters = network.run(host, "nstat --ignore --noupdate IpOutNoRoutes Ip6OutNoRoutes")
        assert "NoRoutes" not in counters, f"a program on {host} tried to leave the network"
    ends = {
        (host, link["ifname"], link["linkinfo"]["info_kind"])
        for host in network.hosts
        for link in network.show(host, "link show")
        if link["ifname"] != "lo"
    }
    head, *others = network.hosts
    pairs = [end for x in others for end in [(head, f"to-{x}", "veth"), (x, "eth0", "veth")]]
    assert ends == {(head, "eth0", "bridge"), *pairs}


def processes():
    """The network namespace and the command of each live process of this run."""
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            yield os.readlink(folder / "ns/net"), (folder / "cmdline").read_text()
        except (FileNotFoundError, ProcessLookupError):
            continue


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)


def patiently(call, *args, **options):
    """Repeat a call while it times out, as one may until the network has recovered."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return call(*args, **options)
        except TimeoutError:
            if time.monotonic() > deadline:
                raise


def in_thread(call, *args):
    """A future of the call. Unlike with an executor, one that hangs does not hold up the exit."""
    future = Future()

    def run():
        try:
            future.set_result(call(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def outcomes(calls, timeout=TIMEOUT):
    """Make the calls at once. For each, the name of its error, "returned" or "late"."""
    futures = {name: in_thread(call) for name, call in calls.items()}
    wait(futures.values(), timeout + SLACK)
    return {name: _outcome(future) for name, future in futures.items()}


def _outcome(future):
    if not future.done():
        return "late"
    return type(future.exception()).__name__ if future.exception() else "returned"


class Watch:
    """Makes calls patiently, and notes how they went."""

    def __init__(self):
        self.longest, self.timeouts = 0.0, 0

    def __call__(self, call, *args, **options):
        return patiently(self._attempt, call, args, options)

    def _attempt(self, call, args, options):
        start = time.monotonic()
        try:
            return call(*args, **options)
        except TimeoutError:
            self.timeouts += 1
            raise
        finally:
            self.longest = max(self.longest, time.monotonic() - start)


def new_buffer(**options):
    """Stream s goes to shard s % 2.

    Ray passes over 100 KB through its object store, and less inside the call. A full write batch
    takes the first way, and a part of one the second.
    """
    sampler = Prioritized(alpha=1, eps=0, normalize="buffer")
    options |= {"shards": 2, "write_batch": 50, "timeout": TIMEOUT, "sampler": sampler}
    return patiently(ShardedReplayBuffer, 200_000, **options)


def names(stream, start, stop):
    return list(range(stream * PER_STREAM + start, stream * PER_STREAM + stop))


def frames(of):
    """Noise, so that it does not compress, and so that each name has its own."""
    return np.array([np.random.default_rng(x).integers(0, 256, (48, 48), np.uint8) for x in of])


def steps(of):
    """The arguments of `extend` or `add_vector`. A step's action is its name."""
    of = np.array(of)
    return frames(of), of, np.ones(len(of)), frames(of + 1), np.zeros(len(of), bool)


def fill(buffer, start, stop):
    """Add and flush these steps of the streams 0 and 1."""
    for stream in 0, 1:
        patiently(buffer.extend, *steps(names(stream, start, stop)), stream=stream)
    patiently(buffer.flush)


def check_batch(batch):
    assert np.array_equal(batch.obs, frames(batch.action))
    assert np.array_equal(batch.next_obs, frames(batch.action + 1))


def wait_for_shards(buffer):
    until(lambda: patiently(buffer.stats)["shards_down"] == 0)


def contents(buffer):
    """The names of each stream's steps, oldest first. It checks their frames."""
    wait_for_shards(buffer)
    batch = patiently(buffer.get, patiently(buffer.ids))
    check_batch(batch)
    streams = batch.action // PER_STREAM
    return {x: batch.action[streams == x].tolist() for x in set(streams.tolist())}


def saved_contents(folder):
    with patiently(ShardedReplayBuffer.load, folder, timeout=PATIENCE) as loaded:
        return contents(loaded)


def generations(folder):
    return set(Path(folder).glob("generation-*"))


@contextlib.contextmanager
def in_mid_save(action):
    """Act once `save` has flushed and made its generation, which no shard has written to yet."""
    mkdir, made = os.mkdir, []

    def mkdir_and_act(path, *args, **options):
        mkdir(path, *args, **options)
        if Path(path).name.startswith("generation-"):
            made.append(Path(path))
            action()

    with mock.patch("os.mkdir", mkdir_and_act):
        yield made


@ray.remote
class _Process:
    def call(self, function, *args):
        return function(*args)


@contextlib.contextmanager
def process_on(host):
    """Yields a function that starts a call in one process on that host, and gives its future."""
    actor = _Process.options(**on(host)).remote()
    try:
        ray.get(actor.call.remote(os.getpid), timeout=PATIENCE)
        yield lambda function, *args: actor.call.remote(function, *args).future()
    finally:
        ray.kill(actor)


def start_writing(buffer, method, first, folder):
    """Signals and the result pass through the folder, since a cut would break a call that waits."""

    def report(writing):
        draft = folder / f"{method}.draft"
        draft.write_bytes(pickle.dumps(writing.exception() or writing.result()))
        draft.rename(folder / f"{method}.result")

    in_thread(_write_until_stopped, buffer, method, first, folder).add_done_callback(report)


def result_of_writing(method, folder):
    """How many steps each of the writer's streams got, and its Watch."""
    until((folder / f"{method}.result").exists)
    result = pickle.loads((folder / f"{method}.result").read_bytes())
    if isinstance(result, BaseException):
        raise result
    return result


def _write_until_stopped(buffer, method, first, folder):
    """Add to the streams `first` and `first + 1`, and flush now and then."""
    watch, count, streams = Watch(), 0, [first, first + 1]
    while not (folder / "stop").exists():
        for place in range(count, count + 10):
            rows = [stream * PER_STREAM + place for stream in streams]
            if method == "add_vector":
                watch(buffer.add_vector, *steps(rows), stream=streams)
            for stream, step in zip(streams, zip(*steps(rows), strict=True), strict=True):
                if method == "add":
                    watch(buffer.add, *step, stream=stream)
        for stream in streams if method == "extend" else ():
            watch(buffer.extend, *steps(names(stream, count, count + 10)), stream=stream)
        count += 10
        # The `add` writer never flushes on the way, so that its adds have to wait for room.
        if count % 120 == 0 and method != "add":
            watch(buffer.flush)
        (folder / f"{method}-{count}").touch()
        time.sleep(0.03)
    watch(buffer.flush)
    return count, watch
