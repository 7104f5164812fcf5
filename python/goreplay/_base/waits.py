"""Waiting for other threads and processes. It polls, since a peer that has died cannot wake us."""

import itertools
import math
import time
from collections.abc import Iterator

_FIRST_NAP, _LONGEST_NAP = 50e-6, 5e-3


def naps(timeout: float | None) -> Iterator[None]:
    """Pace a polling loop: yield at once, and then after each sleep until the time is up.

    The sleeps grow from 50 microseconds to 5 ms.
    """
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    for count in itertools.count():
        yield
        if (left := deadline - time.monotonic()) <= 0:
            return
        time.sleep(min(_FIRST_NAP * (1 + count), _LONGEST_NAP, left))
