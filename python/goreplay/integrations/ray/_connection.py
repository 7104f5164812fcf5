"""Calls from this process to the shards, any of which may be down or have just restarted."""

import collections
import contextlib
import itertools
import math
import operator
import os
import pickle
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import ray
from ray import exceptions
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..._base import waits
from ..._base.warnings import warn
from ..._native.locks import Lock, new_lock
from ._kv_store import KeyValueStore
from ._messages import Reply, Status
from ._plan import Plan
from ._shard import Shard

Calls: TypeAlias = Mapping[int, tuple[Any, ...]]  # arguments, by shard

_PLACING = {"resources", "label_selector", "scheduling_strategy"}
_ACTOR_OPTIONS = _PLACING | {"num_cpus", "memory", "runtime_env"}
# Ray puts an actor that reserves nothing at all on a random node, whatever its strategy.
_RESERVED: dict[str, Any] = {"num_cpus": 0, "memory": 1 << 20}
_PROBE_SECONDS, _PROBE_AGAIN_SECONDS = 0.1, 5.0
# Ray sends a value of up to 100 KB inside the reply, and so up to 10 MB in all. A larger one goes
# through both nodes' object stores, which takes several times the CPU and more round trips.
_PIECE_BYTES, _MOST_PIECES = 80_000, 100
HOLD_SECONDS = 1.0  # the longest that a call waits for another to travel with
_AGE = operator.attrgetter(
    "restarts", "added", "cleared", "removals"
)  # orders one shard's statuses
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


class ClosedError(ValueError):
    """The shards have been ended."""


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
        self.plan, self.actors, self.kv_store = plan, actors, KeyValueStore(plan.name, self.left)
        self.seen = seen  # each shard's restarts and lost steps, as last heard
        self.heard: dict[int, Status] = {}  # each shard's latest
        self.everyone: Calls = dict.fromkeys(range(plan.shards), ())
        # The shards that are down, each with the call that is testing it and its time, or None.
        self._probes: dict[int, Any] = {}
        self._warnings: collections.deque[str] = collections.deque()
        self._lock = new_lock()
        # By shard, the held calls with their numbers. They go with every call until a reply
        # confirms them, since any call may be lost.
        self._held: dict[int, list[tuple[int, str, tuple[Any, ...]]]] = {}
        self._since: dict[int, float] = {}  # by shard, when they were first held or last sent
        self._name, self._holds, self._settled = os.urandom(12), 0, 0
        self._sending, self._has_timer = new_lock(), False  # a thread may take it again
        self.resets = 0  # how often a reply has shown a `clear`, a `remove` or a restart
        self._marks: dict[int, tuple[Any, ...]] = {}  # what showed the last one of each shard
        self._doubted: set[int] = set()  # the shards that `refresh` will ask
        # `run`, by its shard and its reply's pieces. Ray is slow to set a method's options.
        self._methods: dict[tuple[int, int], Any] = {}
        self._thread = threading.local()
        self._warned_of_uneven = False
        self._node = ray.get_runtime_context().get_node_id()

    def begin(self, most: float | None = None) -> None:
        """Give all of this thread's waits from now on the buffer's timeout, or at `most` this."""
        timeout = self.plan.timeout
        seconds = timeout if most is None else min(most, math.inf if timeout is None else timeout)
        self._thread.limit = seconds, time.monotonic()

    def left(self) -> float | None:
        """The seconds that this thread may still wait."""
        seconds, start = getattr(self._thread, "limit", (None, 0))
        return None if seconds is None else float(max(start + seconds - time.monotonic(), 0))

    def acquire(self, lock: Lock) -> None:
        """Take a lock that another thread may keep while it waits for a shard."""
        if not lock.acquire(False):
            left = self.left()
            if not lock.acquire(timeout=-1 if left is None else min(left, threading.TIMEOUT_MAX)):
                raise self.timed_out("another thread, which waits for a shard")

    @contextlib.contextmanager
    def holding(self, lock: Lock) -> Iterator[None]:
        self.acquire(lock)
        try:
            yield
        finally:
            lock.release()

    def connected(self) -> bool:
        """Whether this process is still on the cluster that has the shards."""
        return bool(ray.is_initialized() and self._node == ray.get_runtime_context().get_node_id())

    def _check_ray(self) -> None:
        # Without this check, the next call would have Ray start a cluster with its default
        # settings.
        if not ray.is_initialized():
            raise ClosedError("the buffer is closed: Ray has been shut down")

    def send(self, shard: int, method: str, *args: Any, size: float = 0) -> list[Any]:
        """Return references to the pieces of the reply, which is expected to have this size."""
        pieces = math.ceil(size / _PIECE_BYTES)
        self._check_ray()
        with self._sending:
            calls = []
            if held := self._held.get(shard):
                calls, self._since[shard] = [("catch_up", (self._name, held))], time.monotonic()
            message = pickle.dumps([*calls, (method, args)], 5)
            if 1 < pieces <= _MOST_PIECES:
                if (key := (shard, pieces)) not in self._methods:
                    self._methods[key] = self.actors[shard].run.options(num_returns=pieces)
                return [*self._methods[key].remote(message, pieces)]
            return [self.actors[shard].run.remote(message)]

    def hold(self, method: str, calls: Calls) -> None:
        """Have calls that need no reply travel in front of the next one to their shard."""
        with self._sending:
            self._holds += 1
            for shard, args in calls.items():
                self._held.setdefault(shard, []).append((self._holds, method, args))
                self._since.setdefault(shard, time.monotonic())
            if not self._has_timer:
                self._has_timer = True
                threading.Thread(target=self._watch_held, name="goreplay-hold", daemon=True).start()

    def _watch_held(self) -> None:
        """Send the calls that nothing has carried in time, again and again until they arrive."""
        pending: dict[int, Any] = {}
        while True:
            with self._sending:
                if not self._since:
                    self._has_timer = False
                    return
                since = min(self._since.values())
            time.sleep(max(since + HOLD_SECONDS - time.monotonic(), 0))
            try:
                self.begin(HOLD_SECONDS)
                while pending:
                    shard, answer = pending.popitem()
                    if self.connected() and self.ready(answer):
                        self.receive(shard, answer)
                pending = self.send_held(since)
            except ClosedError:
                self.drop_held()
            except Exception:  # nobody is there to tell, and the next call will meet it too
                time.sleep(HOLD_SECONDS)

    def send_held(self, since: float = math.inf) -> dict[int, Any]:
        """Send the calls that have waited since then or longer, and wait for no reply."""
        with self._sending:
            if not self.connected():
                self.drop_held()
            due = [shard for shard, first in self._since.items() if first <= since]
            return {shard: self.send(shard, "status") for shard in due}

    def deliver_held(self) -> None:
        """Return once the shards have run every call that was ever held."""
        if self._held:
            self.insist("status", dict.fromkeys(self._held.copy(), ()))

    def settle(self) -> None:
        """As `deliver_held`, but wait for no shard that is down, and for no call a second time."""
        before, self._settled = self._settled, self._holds
        if self._held and before != self._holds:
            self.begin()
            self.ask("status", dict.fromkeys(self._held.copy(), ()))

    def drop_held(self) -> None:
        with self._sending:
            self._held.clear()
            self._since.clear()

    def _confirm(self, shard: int, number: int) -> None:
        with self._sending:
            if rest := [call for call in self._held.get(shard, ()) if call[0] > number]:
                self._held[shard] = rest
            elif self._held.pop(shard, None):
                del self._since[shard]

    def doubt(self) -> None:
        """Other processes may now take their turn, and clear the buffer before this one goes on."""
        self._doubted = {*self.everyone}

    def refresh(self, shards: Iterable[int]) -> None:
        """Bring `resets` up to date for these shards, if there has been a `doubt`."""
        if self._doubted and (asked := self._doubted.intersection(shards)):
            self.ask("status", dict.fromkeys(asked, ()))
            self._doubted -= asked

    def ready(self, pending: Any, timeout: float = 0) -> bool:
        self._check_ray()
        return bool(ray.wait(pending, timeout=timeout)[0])

    def receive(self, shard: int, pending: Any) -> Reply | None:
        """Wait for a reply. None means that the shard is down, though it may have run the call."""
        self._check_ray()
        try:
            pieces = ray.get(pending, timeout=self.left())
        except GetTimeoutError:
            raise self.too_late(shard) from None
        except RayError as error:
            cause = error.cause if isinstance(error, RayTaskError) else error
            if not isinstance(cause, _DOWN):
                raise cause from None
            if not self.kv_store.get("open"):
                raise ClosedError("the buffer is closed") from None
            self.heard.pop(shard, None)
            with self.holding(self._lock):
                if shard not in self._probes:
                    self._probes[shard] = None
                    self._warnings.append(f"shard {shard} is down. The others go on without it.")
            return None
        return self._opened(shard, pieces)

    def timed_out(self, awaited: str) -> TimeoutError:
        return TimeoutError(f"waited {self._thread.limit[0]:g} s for {awaited}")

    def too_late(self, shard: int) -> TimeoutError:
        state = "is down" if shard in self._probes else "is busy, or has no node to run on"
        return self.timed_out(f"shard {shard}, which {state}")

    def _opened(self, shard: int, pieces: list[bytes]) -> Reply:
        """Queue a warning if the reply shows a restart that this process has not heard of."""
        status, value, confirmed = pickle.loads(message := b"".join(pieces))
        if confirmed:
            self._confirm(shard, confirmed)
        now = Status(*status)
        # The answer to a parcel may be read long after newer replies.
        self.heard[shard] = max(now, self.heard.get(shard, now), key=_AGE)
        if (mark := (now.restarts, *now.cleared, now.removals)) > self._marks.get(shard, (0,) * 4):
            self._marks[shard] = mark
            self.resets += 1
        if now.restarts > self.seen[shard][0]:
            with self.holding(self._lock):
                restarts, lost = self.seen[shard]
                if now.restarts > restarts:
                    self.seen[shard] = now.restarts, now.lost
                    redrawn = " Its steps may now be drawn more than max_draws times."
                    self._warnings.append(
                        f"shard {shard} died, and is back {now.origin}. It has lost at least "
                        f"{now.lost - lost:,} steps and its latest updates, and its old ids are "
                        f"stale.{redrawn * bool(self.plan.settings.max_draws)}"
                    )
        return Reply(now, value, len(message))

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
        with self.holding(self._lock):
            # The first round collects an earlier probe. If that failed, the shard may have come
            # back since, so the second round sends a new one.
            for patience in (0, _PROBE_SECONDS):
                if shard not in self._probes:
                    break
                probe, sent = self._probes[shard] or (self.send(shard, "status"), time.monotonic())
                self._probes[shard] = None
                if not self.ready(probe, patience):
                    # On a connection that was reset, only another call shows that this one is lost.
                    if time.monotonic() - sent < _PROBE_AGAIN_SECONDS:
                        self._probes[shard] = probe, sent
                    break
                if self.receive(shard, probe):
                    del self._probes[shard]
            return shard not in self._probes

    def ask(self, method: str, calls: Calls, sizes: Mapping[int, float] = {}) -> dict[int, Reply]:
        """Call a method on some shards, and return the replies of those that are up.

        `sizes` has the bytes that any large replies are expected to have.
        """
        up = [shard for shard in calls if self.is_up(shard)]
        with self._sending:
            pending = {x: self.send(x, method, *calls[x], size=sizes.get(x, 0)) for x in up}
        try:
            # Large replies cross the network side by side only if they are fetched together.
            pieces = iter(ray.get([*itertools.chain(*pending.values())], timeout=self.left()))
        except RayError:
            # Ray logs any error that nobody has fetched, and `receive` raises only the first.
            for piece in itertools.chain(*pending.values()):
                with contextlib.suppress(RayError):
                    ray.get([piece], timeout=0)
            found = {shard: self.receive(shard, x) for shard, x in pending.items()}
            return {shard: reply for shard, reply in found.items() if reply}
        return {x: self._opened(x, [next(pieces) for _ in parts]) for x, parts in pending.items()}

    def insist(self, method: str, calls: Calls) -> dict[int, Reply]:
        """As `ask`, but repeat the call to shards that are down until all have replied."""
        replies: dict[int, Reply] = {}
        for _ in waits.naps(self.left()):
            replies |= self.ask(method, {x: args for x, args in calls.items() if x not in replies})
            if len(replies) == len(calls):
                return dict(sorted(replies.items()))
        raise self.too_late(min(calls.keys() - replies.keys()))

    def census(self, replies: dict[int, Reply] | None = None) -> dict[int, Status]:
        """The status of each shard that is up, unless all have just given these replies."""
        replies = self.ask("status", self.everyone) if replies is None else replies
        census = {shard: reply.status for shard, reply in replies.items()}
        if not self._warned_of_uneven:
            self._note_uneven(census)
        return census

    def _note_uneven(self, census: Mapping[int, Status]) -> None:
        """Queue one warning if a shard is overwriting its steps while another has had none."""
        unused = [shard for shard, x in census.items() if not x.added and not x.restarts]
        wrapped = [
            shard for shard, x in census.items() if x.added > x.rows == self.plan.capacity_of(shard)
        ]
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
    empty = [shard for shard, status in census.items() if not status.rows]
    return f"{unsent} Now {_are_empty(empty)}. {_SPREAD}" if empty else unsent


def _are_empty(shards: list[int]) -> str:
    if len(shards) == 1:
        return f"shard {shards[0]} is empty"
    more = f" and {len(shards) - 8} more" if len(shards) > 8 else ""
    return f"shards {', '.join(map(str, shards[:8]))}{more} are empty"
