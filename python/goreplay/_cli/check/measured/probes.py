"""The functions that the user's instrumented code calls, and what they have seen so far."""

import os
import sys
import threading
import time
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from typing import Any, TypeVar

import numpy as np

from ...._records.comparing import is_tensor
from .. import words
from . import libraries
from .jobs import LIBRARY_READ, LIBRARY_WRITE, Result, Site

_T = TypeVar("_T")

_SMALLEST_ARRAY = 4096  # bytes
_MOST_OBJECTS = 4096  # that are followed, of those that one expression makes
_MOST_DIGESTS = 50
FEW_VALUES = 16
_SEQUENCES = {"deque", "list", "objects"}


@dataclass
class Made:
    value: Any
    kind: str
    born: int  # on the clock
    length: int  # at birth
    blank: bool  # whether an array was all zeros at birth
    earlier_deaths: int  # among what the same expression made
    first: bool  # False for a list that is filled in step with the one made before it
    variables: dict[str, object]
    longest: int = 0
    grew: int = 0  # when it last did, on the clock


@dataclass
class Origin:
    """What one expression has made."""

    made: list[Made] = field(default_factory=list)
    uses: dict[int, float] = field(default_factory=dict)
    variables: dict[str, Counter[Any]] = field(default_factory=lambda: defaultdict(Counter))
    sweep_at: int = 8
    deaths: int = 0
    last_use: int = 0  # on the clock


result = Result()
sites: list[Site] = []
variables_at: dict[int, set[str]] = {}  # the names in the statement of each site that makes a value
draws: set[int] = set()  # the sites that call a random function
indexed: dict[int, bool] = {}  # the sites that are the `a` of `a[i]`, and if that is assigned to
origins = defaultdict[int, Origin](Origin)
ran = set[int]()
callers = set[tuple[int, str, int]]()
bounds: dict[int, int | None] = {}  # None once it has changed
clock = training_clock = 0  # these count the calls of `note`
started = time.perf_counter()
training_since: float | None = None
process = 0  # that is measured. A worker may get instrumented code too.
_known: dict[int, tuple[Origin, Made]] = {}
_stopped = False
_timers = threading.local()


def note(site: int, value: _T) -> _T:
    """Called with each value that may be storage, where it is made and where it is used."""
    global clock
    clock += 1
    ran.add(site)
    if _stopped:
        _wait()
    if known := _known.get(id(value)):
        origin, made = known
        if made.kind in _SEQUENCES and len(made.value) > made.longest:
            made.longest, made.grew = len(made.value), clock
        origin.last_use = clock
        if site not in origin.uses:
            origin.uses[site] = time.perf_counter() - started
    elif process:
        try:
            if kind := _kind(type(value)):  # type: ignore[arg-type]
                _register(site, value, kind)
        except Exception:  # such as a tensor inside vmap, which cannot be read and is no storage
            return value
    return value


def noting(site: int, factory: Callable[[], Any]) -> Callable[[], Any]:
    return partial(_make, site, factory)  # unlike a lambda, it can be pickled


def _make(site: int, factory: Callable[[], Any]) -> Any:
    return note(site, factory())


@cache
def _kind(cls: type) -> str:
    if cls in (list, deque):
        return cls.__name__
    if kind := libraries.kind(cls):
        return kind
    if cls is np.ndarray or f"{cls.__module__}.{cls.__name__}" == "torch.Tensor":
        return "array"
    if cls.__module__.startswith("goreplay."):
        return "zeros" if cls.__name__ == "zeros" else ""
    if issubclass(cls, list | deque | dict):
        return "other"
    # The insides of a library are not instrumented, so its memory is only seen as a whole.
    file = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    return "other" if words.is_memory(cls.__name__) and "-packages" in file else ""


def _is_batch(drawn: Any) -> bool:
    """Whether it is a list of items or a row of indices, as opposed to noise."""
    indices = getattr(drawn, "ndim", 0) == 1 and "int64" in str(drawn.dtype)
    return (indices or type(drawn) is list) and len(drawn) >= 16


def _register(site: int, value: Any, kind: str) -> None:
    if site in draws and _is_batch(value):
        training()
    origin, variables, blank = origins[site], {}, False
    if variables_at.get(site) and kind != "other":
        local = sys._getframe(2).f_locals
        variables = {x: local[x] for x in variables_at[site] if type(local.get(x)) in (int, str)}
        for name, each in variables.items():
            if len(origin.variables[name]) <= FEW_VALUES:
                origin.variables[name][each] += 1
    if kind == "array":
        if is_tensor(value) and (value.requires_grad or value.is_sparse or value.is_nested):
            return
        if value.dtype == object and value.ndim == 1:
            kind = "objects"
        elif not value.ndim or size(value) < _SMALLEST_ARRAY:
            return
        else:
            blank = site in variables_at and is_blank(value[:1]) and is_blank(value[-1:])
    made = origin.made
    if len(made) >= origin.sweep_at:
        origin.made = made = [x for x in made if not _forget_if_dead(origin, x)]
        origin.sweep_at = 2 * len(made) + 8
    elif made and _forget_if_dead(origin, made[-1]):
        made.pop()
    if len(made) < _MOST_OBJECTS:
        length = len(value) if kind in _SEQUENCES else 0
        first = not (made and made[-1].kind == "list" and len(made[-1].value) <= length + 1)
        made.append(Made(value, kind, clock, length, blank, origin.deaths, first, variables))
        _known[id(value)] = origin, made[-1]
        if kind in libraries.KINDS:
            libraries.time_methods(value, kind, _timed)


def _timed(method: Callable[..., _T], reads: bool) -> Callable[..., _T]:
    result.lines.append(LIBRARY_READ if reads else LIBRARY_WRITE)
    line = len(result.lines) - 1

    @wraps(method)
    def timed(*arguments: Any, **options: Any) -> _T:
        with Timer(line):
            value = method(*arguments, **options)
        if reads:
            training()
            show("samples", value)
        return value

    return timed


def forget_the_dead() -> None:
    """Again and again, since a dead dict keeps its lists alive for as long as we hold it."""
    count = 0
    while count != (count := len(_known)):
        for origin in list(origins.values()):
            origin.made = [x for x in origin.made if not _forget_if_dead(origin, x)]


def _forget_if_dead(origin: Origin, made: Made) -> bool:
    if dead := sys.getrefcount(made.value) <= 2:  # `made`, and the argument
        _known.pop(id(made.value), None)
        origin.deaths += 1
    return dead


def size(array: Any) -> int:
    return int(array.numel() * array.element_size() if is_tensor(array) else array.nbytes)


def is_blank(array: Any) -> bool:
    return not (array.is_meta or array.any() if is_tensor(array) else _bytes(array).any())


def _bytes(array: Any) -> Any:
    return np.frombuffer(array.tobytes(), np.uint8)


def bound(site: int, value: _T) -> _T:
    """Called with each number that a length is compared with, or that an index wraps around at."""
    if type(value) in (int, float, np.int64) and 1 < value < 1e12:  # type: ignore[operator]
        number = int(value)  # type: ignore[call-overload]
        if bounds.setdefault(site, number) != number:
            bounds[site] = None
    return value


def called(site: int) -> None:
    if frame := sys._getframe(1).f_back:
        callers.add((site, frame.f_code.co_filename, frame.f_lineno))


def training() -> None:
    """Called for each loss, and for each draw of what looks like a batch."""
    global training_since, training_clock
    if training_since is None:
        training_since, training_clock = time.perf_counter(), clock


class Timer:
    """Times a statement, unless it runs inside another that is being timed."""

    __slots__ = "line", "since", "used"

    def __init__(self, line: int) -> None:
        self.line = line

    def __enter__(self) -> None:
        if _stopped:
            _wait()
        outermost = not getattr(_timers, "running", False)
        _timers.running = True
        self.used = time.process_time() if outermost else 0
        self.since = time.perf_counter() if outermost else 0

    def __exit__(self, *error: object) -> None:
        if self.since:
            took = time.perf_counter() - self.since
            result.times.extend((self.line, self.since, took, time.process_time() - self.used))
            _timers.running = False


def show(key: object, value: Any) -> None:
    if len(digests := result.digests[key]) < _MOST_DIGESTS and not _stopped:
        digests.append(_digest(value, 0))


def show_variables(key: object, names: tuple[str, ...]) -> None:
    if len(result.digests[key]) < _MOST_DIGESTS:
        local = sys._getframe(1).f_locals
        show(key, [local.get(name) for name in names])


def _digest(value: Any, depth: int) -> int:
    """A checksum of the numbers in a value. Objects of other kinds count as equal."""
    if is_tensor(value) and not (value.is_sparse or value.is_nested or value.is_meta):
        flat = value.detach().cpu().contiguous().reshape(-1).view(sys.modules["torch"].uint8)
        return zlib.crc32(flat.numpy(), zlib.crc32(f"{value.dtype}{value.shape}".encode()))
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return zlib.crc32(value.tobytes(), zlib.crc32(f"{value.dtype}{value.shape}".encode()))
    if isinstance(value, int | float):
        return zlib.crc32(repr(value).encode())
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value.keys(), key=str)]
    if isinstance(value, tuple | list | np.ndarray) and depth < 6 and np.iterable(value):
        return hash(tuple(_digest(x, depth + 1) for x in value))
    return 0


def freeze() -> None:
    """Hold the program at its next probe, so that its storage can be weighed."""
    global _stopped
    _stopped = True


def _wait() -> None:
    if os.getpid() == process and threading.current_thread().name != "goreplay":
        threading.Event().wait()
