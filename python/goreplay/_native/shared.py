"""An engine that many processes use at once, through files that have no name.

The system frees such a file when its last descriptor and mapping go, however their owners end.
"""

import errno
import itertools
import os
import weakref
from typing import Any

from .._base.types import Self
from . import _bridge, loader, presence, system
from ._bridge import Descriptor
from .handle import MAX_STREAM_BLOCK, Engine
from .handover import Handovers
from .locks import Lock, new_lock

# The control file: | the lock | description's length (8) | warned of memory (1) | description |
_LENGTH_AT, _WARNED_AT, _DESCRIPTION_AT = 256, 264, 272

_owners: weakref.WeakValueDictionary[int, Engine] = weakref.WeakValueDictionary()  # by control file
# This process's block of streams, by process id. It is random, since ids are used again.
_blocks: dict[int, int] = {}


def _process_block() -> int:
    if os.getpid() not in _blocks:
        _blocks.clear()
    return _blocks.setdefault(
        os.getpid(), int.from_bytes(os.urandom(8), "big") % MAX_STREAM_BLOCK + 1
    )


class SharedEngine(Engine):
    """The process that adds the first step builds the buffer, and publishes a description of it.

    Until then no other process maps anything, so one that dies in between has left nothing behind.
    """

    shared = True

    def __init__(self, files: list[Descriptor], stream_block: int | None) -> None:
        """Takes over the control file, the memory file and, if there is one, the disk file."""
        super().__init__()
        self._handovers, descriptors = Handovers(), [file.fileno() for file in files]
        self._close_files = weakref.finalize(self, _close_all, files, self._handovers)
        self._close_files.atexit = False
        self._descriptors, self._control = descriptors, descriptors[0]
        _owners[self._control] = self
        self.disk = descriptors[2] if len(descriptors) > 2 else None
        self.use_stream_block(_process_block() if stream_block is None else stream_block)
        status = os.fstat(self._control)
        self._inode, is_new = status.st_ino, status.st_size == 0
        if is_new:
            os.ftruncate(self._control, _DESCRIPTION_AT)
            presence.announce(self._control)
        # A mapping keeps its opening of the file alive, which would look like another process.
        with presence.reopened(self._control) as control:
            self.lock = Lock(_bridge.ProcessLock(control, is_new))

    @classmethod
    def create(cls, directory: str | None) -> Self:
        if not system.CAN_SHARE:
            raise OSError(
                errno.ENOTSUP,
                f"`shared=True` and `directory=` work only on Linux, and this is {system.NAME}. "
                "A checkpoint of a shared buffer loads here with `shared=False`",
            )
        files = [Descriptor(_bridge.memory_file) for _ in range(2)]
        if directory is not None:
            os.makedirs(directory, exist_ok=True)
            import tempfile  # only here, since it is slow to import

            with tempfile.TemporaryFile(dir=directory) as file:
                files.append(Descriptor(os.dup, file.fileno()))
        return cls(files, stream_block=0)

    def handle(self) -> dict[str, Any]:
        """What `of_handle` needs, for multiprocessing to pickle once."""
        self.check_open()
        files, blocks = (
            self._handovers.send(self._descriptors),
            {_process_block(): self.stream_block},
        )
        return {"files": files, "blocks": blocks, "seeds": self.pending_seeds.copy()}

    @classmethod
    def of_handle(cls, handle: dict[str, Any]) -> Self:
        descriptors = [file.detach() for file in handle["files"]]
        owned = (owner := _owners.get(descriptors[0])) and not owner.closed
        files = [Descriptor(os.dup if owned else int, descriptor) for descriptor in descriptors]
        for file in files:
            os.set_inheritable(file.fileno(), False)
        engine = cls(files, handle["blocks"].get(_process_block()))
        engine.pending_seeds = handle["seeds"]
        return engine

    def open(self, spec: dict[str, Any]) -> None:
        """Build the buffer or, if it has been published, join it."""
        files = {"memory": self._descriptors[1], "disk": self.disk}
        if join := self.published() is not None:
            self.pending_seeds.clear()  # the generator is shared, and has been seeded
        super().open({**spec, "files": files, "join": join})

    def _attach(self, go: Any) -> None:
        self.open(self._spec)

    def _finalizer(self, root: int) -> tuple[Any, ...]:
        return _unmap, root, self._pool, os.getpid()

    def discard(self) -> None:
        super().discard()
        if not self._description_length():
            for descriptor in self._descriptors[1:]:
                os.ftruncate(descriptor, 0)

    def close(self) -> None:
        with self.lock:
            if not self.closed:
                super().close()
                self.lock = new_lock()
                self._close_files()

    def _read_control(self, size: int, offset: int) -> bytes:
        # Under the lock, since `close` on another thread would take the descriptor away.
        return self.locked(map(os.pread, [self._control], [size], [offset]))[0]

    def _description_length(self) -> int:
        return int.from_bytes(os.pread(self._control, 8, _LENGTH_AT), "big")

    def identity(self) -> tuple[bool, int]:
        return True, self._inode

    def has_peers(self) -> bool:
        with self.lock:
            return not (self.closed or presence.is_alone(self._control))

    def published(self) -> str | None:
        length = int.from_bytes(self._read_control(8, _LENGTH_AT), "big")
        return self._read_control(length, _DESCRIPTION_AT).decode() if length else None

    def publish(self, description: str) -> None:
        text = description.encode()
        if os.pwrite(self._control, text, _DESCRIPTION_AT) < len(text):
            raise MemoryError("cannot get shared memory for the buffer's description")
        os.pwrite(self._control, len(text).to_bytes(8, "big"), _LENGTH_AT)

    def first_to_warn(self) -> bool:
        read = map(os.pread, [self._control], [1], [_WARNED_AT])
        write = map(os.pwrite, [self._control], [b"\1"], [_WARNED_AT])
        return self.locked(itertools.chain(read, write))[0] == b"\0"

    def after_fork(self) -> None:
        """The child has the descriptors and the lock, and none of the buffer's mappings."""
        self.root, self.bindings = 0, None
        self.use_stream_block(_process_block())


def _close_all(files: list[Descriptor], handovers: Handovers) -> None:
    for file in files:
        file.close()
    handovers.withdraw()


def _unmap(root: int, pool: _bridge.Pool, process: int) -> None:
    if process == os.getpid():
        pool.close()
        loader.when_loaded(lambda go: go.Close(root))
