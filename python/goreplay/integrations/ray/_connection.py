"""Calls from this process to the shards, any of which may be down or have just restarted."""

import collections
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import ray
from ray import exceptions
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..._base import waits
from ..._base.warnings import warn
from ..._native.locks import new_lock
from ._kv_store import KeyValueStore
from ._messages import Reply, Status
from ._plan import Plan
from ._shard import Shard

Calls: TypeAlias = Mapping[int, tuple[Any, ...]]  # arguments, by shard

_PLACING = {"resources", "label_selector", "scheduling_strategy"}
_ACTOR_OPTIONS = _PLACING | {"num_cpus", "memory", "runtime_env"}
# Ray puts an actor that reserves nothing at all on a random node, whatever its strategy.
_RESERVED: dict[str, Any] = {"num_cpus": 0, "memory": 1 << 20}
_PROBE_SECONDS = 0.1
_SPREAD = "A stream stays on one shard, so use at least as many streams as shards."
# The errors that mean a shard is down for now, and worth waiting for. Other RayErrors are raised,
# because no wait mends a bad runtime_env or impossible resources.
_DOWN = (
    exceptions.LocalRayletDiedError,
    exceptions.NodeDiedError,
    exceptions.ObjectLostError,
    exceptions.ObjectStoreFullError,
    exceptions.OutOfDiskError,
    exceptions.OutOfMemoryError,
    exceptions.RayActorError,
    exceptions.RaySystemError,
    exceptions.RpcError,
    exceptions.WorkerCrashedError,
)


def check_actor_options(options: Any) -> dict[str, Any]:
    if not isinstance(options, Mapping | None):
        raise TypeError(f"actor_options must be a dict, not {options!r:.80}")
    if others := set(options or ()) - _ACTOR_OPTIONS:
        raise ValueError(f"actor_options can have {sorted(_ACTOR_OPTIONS)}, not {list(others)}")
    return dict(options or {})


def start_shards(plan: Plan, options: dict[str, Any]) -> list[Any]:
    places: Iterator[Any] = itertools.repeat("SPREAD")
    if not _PLACING & options.keys():
        # Ray's SPREAD does not promise an even share, so the shards are dealt out to the nodes
        # here. The affinity is soft, so that the shards of a dead node can restart elsewhere.
        alive = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        nodes = [node for node in alive if node["Resources"].get("CPU")] or alive
        places = itertools.cycle(
            NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes
        )
    # Ray's own retries would wait for a dead shard, and could reorder a writer's batches.
    restarts: dict[str, Any] = {"max_restarts": -1, "max_task_retries": 0}
    # Ray would otherwise send an event for every call to the cluster's head, and flood it.
    # Any, as Ray's annotations lack it
    quiet: dict[str, Any] = {"enable_task_events": False}
    kind: Any = ray.remote(**_RESERVED, **restarts, **quiet)(Shard)
    return [
        kind.options(**{"scheduling_strategy": place, **options}).remote(plan, index)
        for index, place in zip(range(plan.shards), places, strict=False)
    ]


class Connection:
    """Makes calls to the shards, and keeps track of which are down. Threads may share it."""

    def __init__(self, plan: Plan, actors: list[Any], seen: list[tuple[int, int]]) -> None:
        self.plan, self.actors, self.kv_store = plan, actors, KeyValueStore(plan.name)
        self.seen = seen  # each shard's restarts and lost steps, as last heard
        self.everyone: Calls = dict.fromkeys(range(plan.shards), ())
        # The shards that are down, each with the status call that is testing it, or None.
        self._probes: dict[int, Any] = {}
        self._warnings: collections.deque[str] = collections.deque()
        self._lock = new_lock()
        self._warned_of_uneven = False
        self._node = ray.get_runtime_context().get_node_id()

    def connected(self) -> bool:
        """Whether this process is still on the cluster that has the shards."""
        return bool(ray.is_initialized() and self._node == ray.get_runtime_context().get_node_id())

    def _check_ray(self) -> None:
        # Without this check, the next call would have Ray start a cluster with its default
        # settings.
        if not ray.is_initialized():
            raise ValueError("the buffer is closed: Ray has been shut down")

    def send(self, shard: int, method: str, *args: Any) -> Any:
        self._check_ray()
        return getattr(self.actors[shard], method).remote(*args)

    def ready(self, pending: Any, timeout: float = 0) -> bool:
        self._check_ray()
        return bool(ray.wait([pending], timeout=timeout)[0])

    def receive(self, shard: int, pending: Any, timeout: float | None) -> Reply | None:
        """Wait for a reply. None means that the shard is down, though it may have run the call."""
        self._check_ray()
        try:
            reply: Reply = ray.get(pending, timeout=timeout)
        except GetTimeoutError:
            raise self.too_late(shard) from None
        except RayError as error:
            cause = error.cause if isinstance(error, RayTaskError) else error
            if not isinstance(cause, _DOWN):
                raise cause from None
            if not self.kv_store.get("open"):
                raise ValueError("the buffer is closed") from None
            with self._lock:
                if shard not in self._probes:
                    self._probes[shard] = None
                    self._warnings.append(f"shard {shard} is down. The others go on without it.")
            return None
        self._note(shard, reply.status)
        return reply

    def too_late(self, shard: int) -> TimeoutError:
        state = "is down" if shard in self._probes else "is busy, or has no node to run on"
        return TimeoutError(f"waited {self.plan.timeout:g} s for shard {shard}, which {state}")

    def _note(self, shard: int, now: Status) -> None:
        """Queue a warning if this status shows a restart that this process has not heard of."""
        with self._lock:
            restarts, lost = self.seen[shard]
            if now.restarts > restarts:
                self.seen[shard] = now.restarts, now.lost
                self._warnings.append(
                    f"shard {shard} died, and is back {now.origin}. It has lost at least "
                    f"{now.lost - lost:,} steps and its latest updates, and its old ids are stale."
                )

    def give_warnings(self) -> None:
        """Give the queued warnings, such as those of shards that died or came back.

        They are queued so that they reach the caller's thread, and at a point where a warning that
        is turned into an error cannot leave an operation half done.
        """
        while self._warnings:
            try:
                message = self._warnings.popleft()
            except IndexError:  # another thread was quicker
                return
            warn(message)

    def is_up(self, shard: int) -> bool:
        """Whether a shard is thought to be up. Unlike a call to it, this waits a moment at most."""
        if shard not in self._probes:
            return True
        with self._lock:
            # The first round collects an earlier probe. If that failed, the shard may have come
            # back since, so the second round sends a new one.
            for patience in (0, _PROBE_SECONDS):
                if shard not in self._probes:
                    break
                probe = self._probes[shard] = self._probes[shard] or self.send(shard, "status")
                if not self.ready(probe, patience):
                    break
                self._probes[shard] = None
                if self.receive(shard, probe, None):
                    del self._probes[shard]
            return shard not in self._probes

    def ask(self, method: str, calls: Calls, patient: bool = False) -> dict[int, Reply]:
        """Call a method on some shards, and return the replies of those that are up.

        With `patient`, a shard that is up may take any time.
        """
        pending = {x: self.send(x, method, *args) for x, args in calls.items() if self.is_up(x)}
        timeout = None if patient else self.plan.timeout
        try:
            # Large replies cross the network side by side only if they are fetched together.
            replies = dict(zip(pending, ray.get([*pending.values()], timeout=timeout), strict=True))
        except RayError as error:
            timeout = 0 if isinstance(error, GetTimeoutError) else timeout
            found = {shard: self.receive(shard, x, timeout) for shard, x in pending.items()}
            return {shard: reply for shard, reply in found.items() if reply}
        for shard, reply in replies.items():
            self._note(shard, reply.status)
        return replies

    def insist(self, method: str, calls: Calls, patient: bool = False) -> dict[int, Reply]:
        """As `ask`, but repeat the call to shards that are down until all have replied."""
        replies: dict[int, Reply] = {}
        for _ in waits.naps(self.plan.timeout):
            left = {shard: args for shard, args in calls.items() if shard not in replies}
            replies |= self.ask(method, left, patient)
            if len(replies) == len(calls):
                return replies
        raise self.too_late(min(calls.keys() - replies.keys()))

    def census(self) -> dict[int, Status]:
        """The status of each shard that is up."""
        census = {shard: x.status for shard, x in self.ask("status", self.everyone).items()}
        if not self._warned_of_uneven:
            self._note_uneven(census)
        return census

    def _note_uneven(self, census: Mapping[int, Status]) -> None:
        """Queue one warning if a shard is overwriting its steps while another has had none."""
        unused = [shard for shard, x in census.items() if not x.added and not x.restarts]
        wrapped = [shard for shard, x in census.items() if x.added > x.size]
        if unused and wrapped:
            with self._lock:
                if not self._warned_of_uneven:
                    self._warned_of_uneven = True
                    self._warnings.append(
                        f"shard {wrapped[0]} is overwriting its steps while {_are_empty(unused)}. "
                        f"{_SPREAD}"
                    )


def why_few(census: Mapping[int, Status]) -> str:
    """Likely reasons why the shards have few steps, to add to the message of a timeout."""
    unsent = "Steps stay with their writer until its batch is full or it calls `flush`."
    empty = [shard for shard, status in census.items() if not status.size]
    return f"{unsent} Now {_are_empty(empty)}. {_SPREAD}" if empty else unsent


def _are_empty(shards: list[int]) -> str:
    if len(shards) == 1:
        return f"shard {shards[0]} is empty"
    more = f" and {len(shards) - 8} more" if len(shards) > 8 else ""
    return f"shards {', '.join(map(str, shards[:8]))}{more} are empty"
