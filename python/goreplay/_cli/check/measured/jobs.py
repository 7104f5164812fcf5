"""What the command asks of one run of the program, and what that run sends back."""

import math
from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..batches import Member

# Two of a library's methods are timed in place of lines.
LIBRARY_WRITE, LIBRARY_READ = (Path(), 1), (Path(), 2)
Line = tuple[Path, int]


class ObstacleError(Exception):
    """Says why the storage cannot be replaced."""

    def __init__(self, line: Line, reason: str) -> None:
        super().__init__(reason)
        self.line = line


class Site(NamedTuple):
    """An expression or function in one of the user's files."""

    path: Path
    span: tuple[int, int, int, int]  # the line and column of its start, then of its end
    scope: str  # the class around it, or "" outside any

    @property
    def line(self) -> Line:
        return self.path, self.span[0]


class Option(NamedTuple):
    """One way to make the containers."""

    after: float  # the bytes that the whole memory would take at its capacity
    compress: bool
    share: bool


@dataclass
class Part:
    """The lists, arrays or library objects that one expression made."""

    site: Site
    kind: str  # "deque", "list", "objects", "array", "torchrl", "sb3", "sb3 model" or "other"
    uses: dict[Site, float]  # each with the second at which it first ran
    before: float = 0  # bytes at capacity
    obstacle: str = ""  # why no container can take its place
    condition: str = ""  # true where the expression makes storage, if it makes other things too
    dtype: str = ""  # of a tensor
    blank: bool = False  # whether an array started as zeros
    members: list[Member] = field(default_factory=list)
    by_value: list[tuple[str, str]] = field(default_factory=list)  # the module and name of types


@dataclass
class Memory:
    """The storage of one class, or of a file's code outside any class."""

    parts: list[Part]  # that an edit would replace, the heaviest first
    before: float  # bytes at capacity, with its small arrays and lists
    weight: float  # bytes of what the run wrote
    steps: int
    capacity: int
    assumed: bool  # whether the run showed no capacity
    options: list[Option] = field(default_factory=list)


@dataclass
class Job:
    seconds: float
    # It ends sooner once it has trained for `training` seconds, and has run for `least`.
    training: float = math.inf
    least: float = 0
    searching: bool = False  # for the storage
    verify: bool = False
    edited: dict[Path, Path] = field(default_factory=dict)  # the file to run in place of each
    timed: set[Line] = field(default_factory=set)  # where statements and functions start
    watched: set[Line] = field(default_factory=set)  # where the storage is made
    shown: dict[Line, tuple[str, ...]] = field(default_factory=dict)  # variables of the batch


@dataclass
class Result:
    seconds: float = 0
    error: str = ""  # how the program failed, if it did
    ended: bool = False  # by itself
    # From the search:
    memories: list[Memory] = field(default_factory=list)
    ran: set[Line] = field(default_factory=set)
    callers: dict[Line, set[Line]] = field(default_factory=dict)  # by the function's line
    # From any run, a checksum of each of the first losses and batches:
    digests: dict[object, list[int]] = field(default_factory=lambda: defaultdict(list))
    # From a timed run, for each timed statement that ran: its index in `lines`, when it started,
    # and the seconds that it took by the clock and of the processor.
    lines: list[Line] = field(default_factory=list)
    times: "array[float]" = field(default_factory=lambda: array("d"))
    share_kept: float = 0  # of the bytes written to `zeros`, the share that they take
