"""Finds out that nobody is left who could end a wait.

It errs on the side of waiting: any thread that it knows nothing of may still come.
"""

import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from types import FrameType

LOOK_SECONDS = 1.0
# These packages run threads beside a training loop that never call the program's own code.
_HOUSEKEEPERS = {"IPython", "ipykernel", "tensorboard", "tqdm", "wandb"}
_THEIR_TOOLS = {"decorator", "tornado", "zmq", *sys.stdlib_module_names} - {"__main__"}
_IDLE_WORKER = ("concurrent.futures.thread", "_worker")  # of a ThreadPoolExecutor

_waits: "weakref.WeakValueDictionary[int, Wait]" = weakref.WeakValueDictionary()  # by thread


class Wait:
    """A thread's polling, with no timeout, for something that only others can bring about."""

    def __init__(self, outsiders: Callable[[], bool]) -> None:
        """`outsiders` says whether anyone but this process's threads could bring it about."""
        self._outsiders, self._failures = outsiders, 0
        self._next_look = time.monotonic() + LOOK_SECONDS
        # If nobody could act at the last look: the wait of each thread, and its failures by then.
        self._seen: dict[int, tuple[weakref.ref[Wait], int]] | None = None
        _waits[threading.get_ident()] = self

    def is_hopeless(self) -> bool:
        """Call this after each poll that has failed."""
        self._failures += 1
        if time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + LOOK_SECONDS
        before, waits = self._seen, _waits_if_all_wait()
        if waits is None or any(wait._outsiders() for wait in waits.values()):
            self._seen = None
        elif before is None or {at: wait() for at, (wait, _) in before.items()} != waits:
            self._seen = {at: (weakref.ref(wait), wait._failures) for at, wait in waits.items()}
        else:
            # A thread may have its turn and not know it yet, so each must have made a whole poll.
            return all(waits[at]._failures >= failures + 2 for at, (_, failures) in before.items())
        return False


def _waits_if_all_wait() -> dict[int, Wait] | None:
    """The waits by thread, or None if some thread can act of its own accord."""
    frames, waits = sys._current_frames(), {}
    # A thread has no frame while it is starting or, if C code has started it, between its calls.
    if any(thread.ident not in frames for thread in threading.enumerate()):
        return None
    # The threads that serve torch's remote calls are in no list while they are idle.
    if getattr(sys.modules.get("torch.distributed.rpc"), "_is_current_rpc_agent_set", bool)():
        return None
    for thread, frame in frames.items():
        if _awaits_a_thread(frame, frames) or _keeps_house(thread, frame):
            continue
        if not (wait := _waits.get(thread)):
            return None
        waits[thread] = wait
    return waits


def _awaits_a_thread(frame: FrameType, alive: dict[int, FrameType]) -> bool:
    """Whether it is in a `join`, or a wait for an Event, Queue or Future, with no timeout."""
    if frame.f_code.co_name == "_wait_for_tstate_lock" and frame.f_back:  # before Python 3.13
        frame = frame.f_back
    if (frame.f_globals.get("__name__"), frame.f_code.co_name) == _IDLE_WORKER:
        return frame.f_locals.get("work_item") is None and frame.f_locals["work_queue"].empty()
    if frame.f_globals is not vars(threading):
        return False
    name, values = frame.f_code.co_name, frame.f_locals
    if name == "_shutdown":  # the program has ended, and Python joins its threads
        return True
    if values.get("timeout", 0) is not None:
        return False
    if name == "join":
        return values["self"].ident in alive
    return name == "wait" and values.get("waiter") in getattr(values["self"], "_waiters", ())


def _keeps_house(thread: int, frame: FrameType) -> bool:
    names = (str(each.f_globals.get("__name__")) for each, _ in traceback.walk_stack(frame))
    packages = {name.partition(".")[0] for name in names} - _THEIR_TOOLS
    # A notebook's main thread may look idle, but it runs the next cell.
    return thread != threading.main_thread().ident and set() < packages <= _HOUSEKEEPERS
