"""What every class does to store itself, as a checkpoint or a pickle, and to read that back."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from .._base.sizes import size_text
from .._native import growth, system, transfer
from .._native.errors import CheckpointError
from .._native.handle import Engine
from .._native.locks import new_lock
from .._native.transfer import SavedColumn, Source
from . import atomic, descriptions, progress, typed_json

Describe: TypeAlias = Callable[[], tuple[dict[str, Any], list[SavedColumn]]]
Path: TypeAlias = str | os.PathLike[str]
_T = TypeVar("_T")

PICKLE_FORMAT = 1  # unless the description needs a newer one
# A description has the key "format" only if format 1 cannot hold it. Pickles and Ray's manifest
# have no format 2: it changed only the content of checkpoints.
_FORMATS = (1, 3, 4, 5, 6)
# What reading a description that makes no sense can raise.
DAMAGE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
# The classes whose checkpoints hold a table of items, by their stored names, with their modules.
CONTAINERS = {
    "goreplay.deque": "goreplay.containers.deques",
    "goreplay.List": "goreplay.containers.lists",
    "goreplay.zeros": "goreplay.containers.arrays",
    "goreplay.compat.trees.SumTree": "goreplay.compat.trees",
    "goreplay.compat.trees.SumSegmentTree": "goreplay.compat.trees",
    "goreplay.compat.trees.MinSegmentTree": "goreplay.compat.trees",
}


class _AsSaved:
    def __repr__(self) -> str:
        return "<as saved>"


AS_SAVED: Any = _AsSaved()  # the default of an option of `load`


if TYPE_CHECKING:
    constructor = classmethod
else:

    class constructor(classmethod):
        """A classmethod that raises on an instance: `buffer.load(path)` would not fill `buffer`."""

        def __get__(self, instance, owner=None):
            if instance is None:
                return super().__get__(None, owner)

            def refuse(*args, **options):
                name = type(instance).__name__
                raise TypeError(f"load fills no existing {name}: use `x = {name}.load(path)`")

            return refuse


def path_text(name: str, path: Any) -> str:
    try:
        return os.path.expanduser(os.fsdecode(path))
    except TypeError:
        raise TypeError(f"{name} must be a str or a Path, not {path!r:.80}") from None


def save(path: Path, engine: Engine, describe: Describe) -> None:
    """Write a checkpoint. Nothing changes the buffer between `describe` and the last byte."""
    name = path_text("path", path)
    with (
        contextlib.ExitStack() as until_replaced,
        _naming(name),
        progress.showing("saving") as show,
        atomic.replacing(name) as file,
    ):

        def make_room(size: int) -> Source:
            # Signal handlers wait until the file is in place. One that exits would otherwise throw
            # it away, and one that saves would have its newer file replaced.
            until_replaced.enter_context(new_lock())
            _check_space(file, size)
            return Source(file, [], size, write_back_and_show)

        def write_back_and_show(done: int, total: int) -> None:
            _start_write_back(file)
            show(done, total)

        def describe_as_text() -> tuple[str, list[SavedColumn], int]:
            description, columns = describe()
            version = description.pop("format", 1)
            return _description_text(description), columns, version

        transfer.save(engine, describe_as_text, make_room)


def _description_text(description: dict[str, Any]) -> str:
    try:
        for attribute, value in description["attributes"].items():
            typed_json.dumps(value, f"the attribute {attribute!r}")
        return typed_json.dumps(description, "the buffer's description")
    except typed_json.NeedsPickleError as error:
        raise TypeError(f"cannot save: {error}, which only pickle can store") from None


def _check_space(file: int, size: int) -> None:
    """Fail now on a disk that is too full, and not after gigabytes."""
    if size > (free := system.free_space(file)):
        needs, has = size_text(size), size_text(free)
        raise OSError(errno.ENOSPC, f"the checkpoint needs {needs}, and the disk has {has} free")


def _start_write_back(file: int) -> None:
    """Have the system write what it has so far, and then drop it from the page cache."""
    if hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError):  # it is only advice
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    """Have a system error name the checkpoint, and not its folder or a temporary file."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, path) from None


@contextlib.contextmanager
def loading(path: Path, kind: str, in_memory: bool = True) -> Iterator[tuple[Any, Source]]:
    """Yield the description and the content of a checkpoint that this kind of class has saved.

    Build from them under `as_damage`, and check the caller's own arguments outside it.
    """
    name = path_text("path", path)
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(system.open_to_read(name))
        status = os.fstat(file)
        if stat.S_ISDIR(status.st_mode):
            problem = "a checkpoint is one file. For a sharded one, use ShardedReplayBuffer.load"
            raise IsADirectoryError(errno.EISDIR, problem, name)
        source = Source(file, [], status.st_size, stack.enter_context(progress.showing("loading")))
        with _blaming(f"cannot load {name!r}"):
            text = source.description()
            with as_damage():
                description = typed_json.loads(text)
                saver = description["class"]
            if saver != kind:
                raise ValueError(f"it holds a {saver!s:.80}, not a {kind}: use that class's load")
            if in_memory:
                growth.check_load(source.size)
            with as_damage():
                if kind in CONTAINERS:
                    pass  # its table is a text, which is checked as it is decoded
                elif kind.startswith("goreplay.compat."):
                    descriptions.check_memory(description)
                elif kind.startswith("goreplay.integrations."):
                    descriptions.check_tensors(description)
                else:
                    descriptions.check_buffer(description)
            yield description, source


@contextlib.contextmanager
def _blaming(context: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{context}: {error}") from error.__cause__


@contextlib.contextmanager
def as_damage() -> Iterator[None]:
    """Blame the file for any error. Only code that depends on nothing but the file belongs here."""
    try:
        yield
    except CheckpointError:
        raise
    except DAMAGE as error:
        raise ValueError(f"the checkpoint is damaged: {error!r:.200}") from error


def pickled(engine: Engine, describe: Describe) -> dict[str, Any]:
    """The state of a table, for pickle."""
    description, content = transfer.to_pieces(engine, describe)
    return {"format": PICKLE_FORMAT, **description, "content": content}


def check_format(what: str, version: Any) -> None:
    if version not in _FORMATS:
        raise ValueError(
            f"{what} has format {version!r}, and this version of goreplay reads up to "
            f"{_FORMATS[-1]}: if a newer goreplay wrote it, upgrade"
        )


@contextlib.contextmanager
def unpickling(state: Any) -> Iterator[None]:
    """Check a pickled state's version, and name the cause if reading it fails."""
    check_format("this pickle", state.get("format") if isinstance(state, dict) else None)
    with _blaming("cannot unpickle the buffer"), as_damage():
        yield


def attributes(instance: Any, but: str) -> dict[str, Any]:
    """What pickle would store of an instance, apart from the attribute that holds its engine."""
    # Python 3.10's objects have no `__getstate__` unless their class defines one.
    own = hasattr(instance, "__getstate__")
    state = instance.__getstate__() if own else instance.__reduce_ex__(2)[2]
    if not isinstance(state, dict):
        raise TypeError(f"cannot save: the state of a {type(instance).__name__} is no dict")
    return {name: value for name, value in state.items() if name != but}


def instance(cls: type[_T], state: dict[str, Any]) -> _T:
    made = cls.__new__(cls)
    getattr(made, "__setstate__", vars(made).update)(state)
    return made
