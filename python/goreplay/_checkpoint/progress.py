"""One line on a terminal that shows how far a long save or load has come."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

_QUIET_SECONDS, _REDRAW_SECONDS, _BAR = 0.5, 0.1, 20


def size_text(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:.0f} bytes"


@contextlib.contextmanager
def showing(doing: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes the bytes done and their total."""
    due, drawn = time.monotonic() + _QUIET_SECONDS, False

    def show(done: int, total: int) -> None:
        nonlocal due, drawn
        if time.monotonic() >= due:
            due, drawn = time.monotonic() + _REDRAW_SECONDS, True
            bar = ("#" * (_BAR * done // total)).ljust(_BAR, ".")
            _draw(f"goreplay: {doing} [{bar}] {size_text(done)} of {size_text(total)}")

    try:
        yield show
    finally:
        if drawn:
            _draw("")


def _draw(line: str) -> None:
    # A terminal that has gone away must not cost a checkpoint.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        if sys.stderr.isatty():
            print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
