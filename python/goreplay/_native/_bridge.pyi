from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsIndex, TypeVar

from .._base.types import Array, Self
from .marshalling import Parameter

_T = TypeVar("_T")

def call(binding: Callable[..., int], spans: list[Any], /, *scalars: float | str) -> int:
    """Call `binding(address of a table of spans, *scalars)`, with the spans held in place.

    A span is None (empty), a C-contiguous buffer, or what `lend` returns.
    """

def is_bare_tensor(value: Any, /) -> bool:
    """Whether it is a `torch.Tensor`, and of no subclass."""

def lend(kind: tuple[Any, bool, bytes], value: Any, /) -> tuple[Any, int, int] | None:
    """The memory of a tensor as a span: its storage, an offset and a size in bytes.

    `kind` is a dtype, whether that is complex, and a `records.field`. The result is None unless the
    value is a plain tensor of that kind, without grad and in C order on the CPU.
    """

def indices_within(key: Any, start: int, stop: int, int64: Any, /) -> Array | None:
    """An int, or a plain vector of torch's int64, as an array. None unless all are in the range."""

def assign_rows(
    targets: Any,
    values: Any,
    indices: Any,
    is_one: bool,
    group_type: type,
    stored_type: type,
    in_c_order: Callable[[Any], Any],
    /,
) -> tuple[list[Any], list[tuple[Any, Any, tuple[Any, int, int]]]] | None:
    """`target[indices] = value` for the leaves of two trees, or else None and nothing is written.

    The trees are of dicts, or of TensorDicts if that is the `group_type`. With `is_one` the values
    lack the first axis. A value that cannot be lent is tried again after `in_c_order`.

    It returns the plain tensors that it has written. A target of the `stored_type` is left to the
    caller, who gets it with its value and a loan of that. Its `outline` has its dtype and shape.
    """

def ends_and_real(terminated: Any, truncated: Any, resetting: Any, /) -> tuple[Any, Any] | None:
    """`terminated | truncated, ~resetting`, if the first two are such bools as the last is."""

def put_row(
    handle: Handle,
    patterns: tuple[Any, ...],
    values: tuple[Any, ...],
    priority: float,
    highest: bool,
    /,
) -> int | None:
    """As `store.append`, if each value is None or fits its `records.Pattern`. Otherwise None.

    The row ends with one more byte, which has a bit for each value that is None.
    """

def zipped(kind: type[_T], columns: Sequence[Sequence[Any]], /) -> list[_T]:
    """`kind` of each row of the columns. A subclass of tuple is filled without its `__new__`."""

def exact_leaves(
    skeletons: tuple[Any, ...], values: tuple[Any, ...], rows: int | None, /
) -> list[Any] | None:
    """The leaves of values whose plain dicts, tuples and lists nest just as in their skeletons.

    It is None for any others, and if a leaf is None or a dict. In a skeleton, `...` is a leaf that
    may be anything, and False stands for a value that must be None, and has no leaf.
    """

def count_load() -> tuple[int, bool]:
    """Note that Go is about to be loaded. It returns a number that no ancestor has had, and whether
    another process made the first load."""

def after_fork() -> None:
    """In the child: forget the parent's held signals, and the Locks of threads that are gone."""

def has_room_for_threads(count: int, /) -> bool: ...
def keeping_process_state(function: Callable[[], _T], /) -> _T:
    """Call `function`, then put back the settings of the process that loading Go changes."""

def distinct(getrandbits: Callable[[int], int], population: int, count: int, /) -> bytearray:
    """Different int64 below `population`, picked from random bits as `random.sample` picks."""

def memory_file() -> int:
    """Linux only: the descriptor of a new file in memory. Some Pythons lack os.memfd_create."""

def release_locks(holder: object, /) -> None:
    """Release those of `holder.locks` that this thread holds, and delete the list if it exists."""

class Descriptor:
    """Owns the descriptor that `opener(*arguments)` returns, and closes it when it is dropped."""

    def __init__(self, opener: Callable[..., int], /, *arguments: Any) -> None: ...
    def fileno(self) -> int: ...
    def close(self) -> None: ...
    def __enter__(self) -> int: ...
    def __exit__(self, *exception: object) -> None: ...

class Lock:
    """Wraps a re-entrant lock. While the main thread has it, Python's signal handlers wait.

    They run when that thread has dropped its last Lock, and while it waits for its first.
    """

    bare: Any

    def __init__(self, bare: Any, /) -> None: ...
    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool: ...
    def release(self) -> None: ...
    def _is_owned(self) -> bool: ...
    def __enter__(self) -> object: ...
    def __exit__(self, *exception: object) -> None: ...

class Handle:
    """The base of Engine, which supplies `attach` for a call that finds `bindings` to be None."""

    lock: Lock
    bindings: Any
    root: int
    closed: bool

    def call(self, name: str, spans: Sequence[Any] | SupportsIndex | None, /, *scalars: Any) -> Any:
        """Under the lock, call the binding `name` with any spans, the root and the scalars."""

    def size(self) -> int:
        """Call `Len`."""

    def locked(self, iterable: Iterable[_T], /) -> list[_T]:
        """Under the lock, turn an iterable into a list."""

# For an ItemReader's plans, which records.py explains.
INT: int
FLOAT: int
BOOL: int
CONSTANT: int
OBJECT: int
VALUE: int
ARRAY: int
TENSOR: int
DEVICE_TENSOR: int
TUPLE: int
TUPLE_WITH_ATTRIBUTES: int
MAX_STEPS: int
MAX_VALUES: int
SCALAR: int

# What the items of a Gathered are for.
OWNED: int  # they are the caller's own, and are not watched
STACKED: int  # they are not watched, and it is likely that only the arrays are used
LENT: int  # they are watched
SAMPLED: int  # they are watched, and small tensors share a storage with their neighbours
LOOPED: int  # they are watched, and each counts as a read in a loop when it is built

class Gathered:
    """Some records as they were at one moment. Iterating builds their items, once."""

    count: int
    forms: tuple[int, ...]  # each once, in order
    arrays: dict[Any, Any]  # by lane, with a row for each record that has that lane

    def has(self, forms: tuple[int, ...], /) -> Any:
        """An array of bools: for each record, whether it has one of these forms."""

    def __iter__(self) -> Gathered: ...
    def __next__(self) -> Any: ...

class ItemList:
    """Reads and stores the items of one list of records. All but `take` check the watch."""

    revision: int  # counts the writes, for the loops that read ahead
    # While this thread's `put` has made no more records than this, it returns 0 for their number.
    quiet_thread: int
    quiet_until: int

    def __new__(
        cls,
        handle: Handle,
        list: int,
        plans: Any,
        objects: Any,
        watch: Watch,
        outside_modes: Callable[..., Any],
        /,
    ) -> Self: ...
    def read(self, index: int, site: int = ..., /) -> Any:
        """`site` tells places in the caller's code apart: a read without one,
        or with that of the last read, is taken for part of a loop."""

    def take(self, index: int, /) -> Any:
        """Remove the item too, and build it as the caller's own."""

    def gather_items(self, indices: Any, purpose: int, /) -> Gathered:
        """`indices` is a buffer of int64."""

    def put(
        self, forms: list[tuple[int, Any]], index: int, item: Any, limit: int | None, /
    ) -> int | None:
        """Insert an item or, with no limit, replace one, if it fits one of these (form, pattern).

        It returns None if not, and otherwise the number of records that have ever been stored.
        """

    def checked_length(self) -> int: ...

class Watched:
    key: int
    array: Any  # the one that has its bytes, or None
    object: Any  # a tensor, a dict, a list or None
    was: Any  # the tensor's version, or a shallow copy of the dict or list
    thread: int  # the one that got or gave it
    is_held: bool  # by the program
    place: int  # of a dict, among those of the item that was stored, or -1 if it was read

class Watch:
    """A subclass supplies `judge(changed)`."""

    def __len__(self) -> int:
        """The number of values."""

    def add(
        self, key: int, object: Any, array: Any = None, size: int = 0, place: int = 0, /
    ) -> None: ...
    def changes(self, keys: list[int] | None, /) -> list[Watched] | None:
        """Compare the values with these keys and as many others as time allows, or else all."""

    def renew(self, value: Watched, /) -> None:
        """Take its present state for the right one."""

    def forget(self, key: int, /) -> None: ...
    def keys(self) -> set[int]: ...

class Marshaller:
    def __init__(self, array_type: type, parameters: tuple[Parameter, ...], /) -> None: ...
    def marshal(self, rows: int | None, /, *values: Any) -> SupportsIndex:
        """The address of a table of spans, valid while it lives. `rows` asks for columns."""

    def join(self, width: int, rows: int | None, values: list[Any], /) -> Any:
        """Values of one dtype side by side, in an array whose last axis has `width` numbers."""

class Pending:
    """A batch that has been picked, and whose frames Go may still be copying."""

    lacked_room: bool  # if so, nothing was drawn, and only the sizes of varying values were written

    def wait(self) -> list[Any] | None:
        """The arrays, once. None if the frames were lost, or if another process did the picking."""

class Adder:
    """`Replay.adders` makes it. `AddUsual` and `AddOne` there say what its methods take."""

    def __init__(self, handle: Handle, /, *parts: Any) -> None: ...
    def add(self, /, *arguments: Any) -> Any: ...
    def add_one(self, /, *arguments: Any) -> Any: ...

def flags_at(key: str, no: Any, yes: Any, dicts: Any, /) -> bytes | None:
    """A byte for each dict's flag, which may be missing. None for anything but a list of such."""

class Picker:
    """An output is (place among the spans, a function that makes its array, the arguments)."""

    def __init__(self, handle: Handle, binding: str, spans: int, outputs: Any, /) -> None: ...
    def pick(
        self, ids: Any, query: tuple[Any, ...], when: int, earlier: tuple[Any, ...] = (), /
    ) -> Pending:
        """Call the binding with the spans, of which `ids` is the first, the root and the rest.

        `earlier` has the arguments of any `Handle.call`s to make first, under the same lock.
        """

class ProcessLock:
    """Linux only. Lies at the start of a file, and is for a Lock to wrap. A wait obeys Ctrl-C."""

    def __init__(self, file: int, is_new: bool, /) -> None: ...
    def acquire(self) -> None: ...
    def release(self) -> None: ...

# It and Reservation pass for bytearrays here, since NumPy's stubs list the buffers that it takes.
class Block(bytearray):
    def pieces(self, count: int, size: int, /) -> list[memoryview] | None:
        """A buffer for each row, or None if those are not all of it. If a few of them outlive the
        others for long, the pages of the others are freed. Use the block only through them."""

    def rows(self, array: Any, size: int, /) -> list[Any] | None:
        """As `pieces`, but they are the rows of an array in C order, which have `size` bytes."""

class Pool:
    def take(self, size: int, /) -> Block:
        """A writable buffer that returns to the pool when nothing refers to it."""

    def close(self) -> None:
        """Free the spare blocks, and keep none from now on."""

class Reservation(bytearray):
    """Address space, as a writable buffer. Bytes may be touched once they have been backed."""

    def __init__(self, size: int, /) -> None: ...
    def back(self, start: int, stop: int, /) -> None: ...
    def fill(self, start: int, stop: int, /) -> None:
        """Hint that all of these bytes are about to be written."""

    def give_back(self, start: int, stop: int, /) -> None:
        """Free the memory of whole pages. Their content is then undefined."""
