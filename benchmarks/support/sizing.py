"""Estimates the cluster for 1,000 actors and a billion steps, from measured costs.

No such cluster has been run, and the estimate leaves out the stalls of checkpoints.
"""

import math
from typing import NamedTuple

from . import report

ACTORS, ACTOR_STEPS_A_SECOND, STORED = 1000, 100, 10**9
BATCH, BATCHES_A_SECOND = 512, 20
HOST_BYTES, HOST_CORES, LINK_BYTES_A_SECOND = 200e9, 16, 10e9 / 8
BUSY = 0.5  # the share of its core that a shard is planned to use
MEASURED_SHARDS, PREFETCH = 16, 8
CALLS_A_BATCH = 2 / PREFETCH  # to each shard: a call fetches half of the prefetched batches


class Cost(NamedTuple):
    bytes: float
    shard_us: float
    caller_us: float


class Shard(NamedTuple):
    held: float  # bytes for each step
    add: Cost
    sample: Cost
    call: Cost


def estimate(shard: Shard, learner_us: float) -> None:
    """`learner_us` is for a batch and its update, with MEASURED_SHARDS and PREFETCH."""
    adds, samples = ACTORS * ACTOR_STEPS_A_SECOND, BATCH * BATCHES_A_SECOND
    cores = (adds * shard.add.shard_us + samples * shard.sample.shard_us) / 1e6
    calls = BATCHES_A_SECOND * CALLS_A_BATCH
    own_cores = calls * shard.call.shard_us / 1e6
    shards = math.ceil(cores / (BUSY - own_cores))
    hosts = max(math.ceil(STORED * shard.held / HOST_BYTES), math.ceil(shards / HOST_CORES))
    shards = math.ceil(shards / hosts) * hosts
    inward, outward = adds * shard.add.bytes, samples * shard.sample.bytes
    # Only part of the time grows with the number of shards, so this errs on the high side.
    learner = BATCHES_A_SECOND * learner_us * max(shards / MEASURED_SHARDS, 1) / 1e6
    busiest = max(inward, outward) / hosts
    loads = {
        "the learner's process": (f"{learner:.2f} cores of one", learner),
        "the learner's link": (_gigabits(outward), outward / LINK_BYTES_A_SECOND),
        "each replay host's link": (_gigabits(busiest), busiest / LINK_BYTES_A_SECOND),
        "each shard's process": (f"{(x := cores / shards + own_cores):.2f} cores of one", x),
    }
    report.table("Estimate, with `compress=True`", "", "needs", "share of its limit")
    memory = f"{shard.held:,.0f} bytes a step, {STORED * shard.held / 1e9:,.0f} GB"
    report.row(["memory", memory, f"{STORED * shard.held / HOST_BYTES / hosts:.0%}"])
    report.row(["replay hosts", f"{hosts}, with {shards} shards in all", ""])
    report.row(["all actors' sending", _gigabits(inward), ""])
    for name, (need, share) in loads.items():
        report.row([name, need, f"{share:.0%}"])
    # Only the learner's two loads can be the bottleneck, as more hosts and shards can be added.
    first = max([*loads][:2], key=lambda name: loads[name][1])
    limit = f"{first}, at about {BATCHES_A_SECOND / loads[first][1]:.0f} batches a second"
    report.row(["first bottleneck", limit, ""])


def _gigabits(bytes_a_second: float) -> str:
    return f"{bytes_a_second * 8 / 1e9:.2f} Gbit/s"
