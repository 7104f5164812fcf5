"""Calls from this process to the shards, any of which may be down or newly back."""

import collections
import itertools
import threading
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import ray
from ray import exceptions
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..._base import waits
from ..._base.warnings import warn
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
# What may pass. Not every RayError: no wait mends a bad runtime_env, or impossible resources.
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
        # SPREAD promises no even share. Soft, so that a dead node's shards can move.
        alive = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        nodes = [node for node in alive if node["Resources"].get("CPU")] or alive
        places = itertools.cycle(
            NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes
        )
    # Ray's own retries would wait for a dead shard, and could reorder a writer's batches.
    restarts: dict[str, Any] = {"max_restarts": -1, "max_task_retries": 0}
    # A record of every call would flood the cluster's head.
    quiet: dict[str, Any] = {"enable_task_events": False}  # which Ray's annotations lack
    kind: Any = ray.remote(**_RESERVED, **restarts, **quiet)(Shard)
    return [
        kind.options(**{"scheduling_strategy": place, **options}).remote(plan, index)
        for index, place in zip(range(plan.shards), places, strict=False)
    ]


class Connection:
    """Threads may share it."""

    def __init__(self, plan: Plan, actors: list[Any], seen: list[tuple[int, int]]) -> None:
        self.plan, self.actors, self.kv_store = plan, actors, KeyValueStore(plan.name)
        self.seen = seen  # each shard's restarts and lost steps, as last heard
        self.everyone: Calls = dict.fromkeys(range(plan.shards), ())
        self._probes: dict[int, Any] = {}  # a call to each shard that is down
        self._news: collections.deque[str] = collections.deque()
        self._lock = threading.RLock()
        self._told_uneven = False
        self._node = ray.get_runtime_context().get_node_id()

    def connected(self) -> bool:
        return bool(ray.is_initialized() and self._node == ray.get_runtime_context().get_node_id())

    def _check_ray(self) -> None:
        # Or Ray would start a cluster by itself, with settings of its own.
        if not ray.is_initialized():
            raise ValueError("the buffer is closed: Ray has been shut down")

    def send(self, shard: int, method: str, *args: Any) -> Any:
        self._check_ray()
        return getattr(self.actors[shard], method).remote(*args)

    def ready(self, pending: Any, timeout: float = 0) -> bool:
        self._check_ray()
        return bool(ray.wait([pending], timeout=timeout)[0])

    def receive(self, shard: int, pending: Any, timeout: float | None) -> Reply | None:
        """None if the shard is down. It may have run the call all the same."""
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
                    self._news.append(f"shard {shard} is down. The others go on without it.")
            return None
        self._note(shard, reply.status)
        return reply

    def too_late(self, shard: int) -> TimeoutError:
        state = "is down" if shard in self._probes else "is busy, or has no node to run on"
        return TimeoutError(f"waited {self.plan.timeout:g} s for shard {shard}, which {state}")

    def _note(self, shard: int, now: Status) -> None:
        with self._lock:
            restarts, lost = self.seen[shard]
            if now.restarts > restarts:
                self.seen[shard] = now.restarts, now.lost
                self._news.append(
                    f"shard {shard} died, and is back {now.origin}. It has lost at least "
                    f"{now.lost - lost:,} steps and its latest updates, and its old ids are stale."
                )

    def tell(self) -> None:
        """Warn of deaths and returns: in the caller's thread, and between changes of state."""
        while self._news:
            try:
                message = self._news.popleft()
            except IndexError:  # another thread was quicker
                return
            warn(message)

    def is_up(self, shard: int) -> bool:
        """Does not wait for a shard that is down, as a call to it might."""
        if shard not in self._probes:
            return True
        with self._lock:
            for patience in (0, _PROBE_SECONDS):  # an old probe's failure is old news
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
        """The replies of the shards that are up."""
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
        """Every reply. `patient` lets a shard that is up take any time."""
        replies: dict[int, Reply] = {}
        for _ in waits.naps(self.plan.timeout):
            left = {shard: args for shard, args in calls.items() if shard not in replies}
            replies |= self.ask(method, left, patient)
            if len(replies) == len(calls):
                return replies
        raise self.too_late(min(calls.keys() - replies.keys()))

    def census(self) -> dict[int, Status]:
        census = {shard: x.status for shard, x in self.ask("status", self.everyone).items()}
        if not self._told_uneven:
            self._note_uneven(census)
        return census

    def _note_uneven(self, census: Mapping[int, Status]) -> None:
        unused = [shard for shard, x in census.items() if not x.added and not x.restarts]
        wrapped = [shard for shard, x in census.items() if x.added > x.size]
        if unused and wrapped:
            with self._lock:
                if not self._told_uneven:
                    self._told_uneven = True
                    self._news.append(
                        f"shard {wrapped[0]} is overwriting its steps while {_are_empty(unused)}. "
                        f"{_SPREAD}"
                    )


def why_few(census: Mapping[int, Status]) -> str:
    """What may keep steps from the shards, for the message of a wait that has timed out."""
    unsent = "Steps stay with their writer until its batch is full or it calls `flush`."
    empty = [shard for shard, status in census.items() if not status.size]
    return f"{unsent} Now {_are_empty(empty)}. {_SPREAD}" if empty else unsent


def _are_empty(shards: list[int]) -> str:
    if len(shards) == 1:
        return f"shard {shards[0]} is empty"
    more = f" and {len(shards) - 8} more" if len(shards) > 8 else ""
    return f"shards {', '.join(map(str, shards[:8]))}{more} are empty"
