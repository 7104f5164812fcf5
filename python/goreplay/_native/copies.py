"""Finds out when a parent and its child use their copies of a private buffer as one buffer.

They share a small board. The parent counts its writes there, but only the first after a child has
taken a copy, so the others cost nothing. A child marks a slot while it has writes that it has never
read. A child that both adds and samples is training by itself, and both stop looking.
"""

import contextlib
import mmap
import os
import weakref
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from .constants import LONG_RUN

# A board's numbers. A slot holds a child's process id, or the negative of that once its writes are
# certainly lost. _MARKED is set whenever some slot is, and _ADDER is the last child that has added.
ADDS, UPDATES, _MARKED, _ADDER, _FIRST_SLOT = range(5)
_SLOTS = 61
_BOARD_BYTES = 8 * (_FIRST_SLOT + _SLOTS)
# `add` has one byte to tell it that more is to do. This bit of it says to call `note_add`.
ALERT = 0x80

_Board: TypeAlias = memoryview
_REMEDY = (
    "Make the buffer with shared=True, which needs Linux. If a snapshot is meant, give the child a "
    "copy.deepcopy of the buffer."
)


class Ticket(NamedTuple):
    """What a pickled copy needs to find the board of the process that has sent it."""

    sender: int | None  # its process id, or None if it is starting the receiver
    path: str
    counts: list[int]


class Copies:
    def __init__(self) -> None:
        self.alert = bytearray(1)
        self.involved = False  # whether there is a parent or a child to look out for
        self.remedy = _REMEDY
        # As a parent. A forked child inherits anonymous memory, and any other opens a file.
        self._anonymous: _Board | None = None
        self._named: _Board | None = None
        self._path, self._counts_at_fork = "", [0, 0]
        self._remove_file: Callable[[], object] = bool
        self._unwritten: set[int] = set()  # ADDS and UPDATES, until the first after a copy
        # As a child: each ancestor's board, and its counts when the copy was taken.
        self._parents: list[tuple[_Board, list[int]]] = []
        self._written: set[int] = set()  # ADDS and UPDATES, if this process has made any
        self._first_id = -1
        self._has_drawn = self._trains = self._has_counted = False

    def before_fork(self) -> None:
        self._anonymous = self._anonymous or _board(-1)
        self._counts_at_fork = self._hand_out(self._anonymous)

    def after_fork(self) -> None:
        inherited = vars(self).copy()
        Copies.__init__(self)
        self.alert, self.remedy = inherited["alert"], inherited["remedy"]
        if board := inherited["_anonymous"]:
            self._watch([*inherited["_parents"], (board, inherited["_counts_at_fork"])])

    def ticket(self, starting: bool) -> Ticket:
        """For a copy that multiprocessing is about to send."""
        if self._named is None:
            import tempfile
            from multiprocessing.util import Finalize, get_temp_dir

            file, self._path = tempfile.mkstemp(dir=get_temp_dir())
            with open(file, "wb") as opened:
                opened.write(bytes(_BOARD_BYTES))
                opened.flush()
                self._named = _board(file)
            # Unlike weakref's, this finalizer does nothing in a forked child.
            self._remove_file = Finalize(self, _remove, [self._path])
        return Ticket(None if starting else os.getpid(), self._path, self._hand_out(self._named))

    def redeem(self, ticket: Ticket) -> None:
        """Watch the sender, if that is the parent. Between any others, sending is copying."""
        from multiprocessing import parent_process

        # A new child does not know its parent yet while it unpickles its arguments.
        if ticket.sender is None or ticket.sender == getattr(parent_process(), "pid", None):
            # The file is gone if the sender has dropped its buffer.
            with contextlib.suppress(FileNotFoundError), open(ticket.path, "r+b") as file:
                self._watch([(_board(file.fileno()), ticket.counts)])

    def _hand_out(self, board: _Board) -> list[int]:
        self.involved, self._unwritten = True, {ADDS, UPDATES}
        self.alert[0] |= ALERT
        return board[:_MARKED].tolist()

    def _watch(self, parents: list[tuple[_Board, list[int]]]) -> None:
        self.involved, self._parents = True, parents
        self.alert[0] |= ALERT

    def _boards(self) -> list[_Board]:
        return [board for board in (self._anonymous, self._named) if board]

    def note_add(self, newest_id: int) -> None:
        self.note_write(ADDS)
        if self._has_drawn:
            self._train_alone()
        for board, _ in self._parents:
            board[_ADDER] = os.getpid()
        if self._parents:
            self._first_id = newest_id if self._first_id < 0 else self._first_id
            if newest_id - self._first_id >= LONG_RUN:  # too many for a warm-up
                _mark(self._parents, -os.getpid())
            self.alert[0] |= ALERT

    def note_write(self, kind: int = UPDATES) -> None:
        self.outdate_children(kind)
        if self._parents:
            if not self._written:
                weakref.finalize(self, _mark_lost, self._parents, os.getpid())
            self._written.add(kind)
            if not self._trains:
                _mark(self._parents, os.getpid())

    def outdate_children(self, kind: int) -> None:
        if kind in self._unwritten:
            self._unwritten.discard(kind)
            for board in self._boards():
                board[kind] += 1

    def note_use(self) -> None:
        """The content is being read or stored, so this process's writes have not been in vain."""
        if self._written:
            self._first_id = -1
            _mark(self._parents, 0)

    def _train_alone(self) -> None:
        self.note_use()
        self._trains = bool(self._written)
        if ADDS in self._written:
            self._parents, self.involved = [], bool(self._boards())

    def before_read(self, drawing: bool = False) -> None:
        self.check_children()
        self._check_parents()
        if drawing:
            self._has_drawn = True
            self._train_alone()
        else:
            self.note_use()

    def before_count(self) -> None:
        self.check_children()
        # A child that will train by itself may ask once before its first add, but not poll.
        if self._has_counted:
            self._check_parents()
        self._has_counted = True

    def _check_parents(self) -> None:
        for board, counts in () if ADDS in self._written else self._parents:
            changed = any(board[kind] != counts[kind] for kind in {ADDS, UPDATES} - self._written)
            adder = board[_ADDER]
            if changed or (adder and abs(board[_slot(adder)]) == adder):
                raise RuntimeError(
                    "this process has its own copy of the buffer, and cannot see what its parent "
                    f"or another child has written since the copy was made. {self.remedy}"
                )

    def check_children(self) -> None:
        """Raise once for each child whose writes were meant for this process."""
        for board in (self._anonymous, self._named):
            if board and board[_MARKED] and self._take_lost(board):
                raise RuntimeError(
                    "a child process has written to its own copy of this buffer, and never read "
                    f"it. Those steps or updates do not reach this process. {self.remedy}"
                )

    def _take_lost(self, board: _Board) -> bool:
        from multiprocessing import active_children

        board[_MARKED], lost = 0, False
        # If this process adds too, a running child may be warming up for a training of its own.
        running = () if ADDS in self._unwritten else [child.pid for child in active_children()]
        for slot in range(_FIRST_SLOT, len(board)):
            if (child := board[slot]) in running:
                board[_MARKED] = 1
            elif child:
                board[slot], lost = 0, True
        return lost

    def close(self) -> None:
        self._remove_file()
        self._anonymous = self._named = None


def _board(file: int) -> _Board:
    return memoryview(mmap.mmap(file, _BOARD_BYTES)).cast("q")


def _slot(child: int) -> int:
    return _FIRST_SLOT + child % _SLOTS


def _mark(parents: list[tuple[_Board, list[int]]], value: int) -> None:
    for board, _ in parents:
        board[_slot(os.getpid())], board[_MARKED] = value, 1


def _mark_lost(parents: list[tuple[_Board, list[int]]], writer: int) -> None:
    """A copy is gone. A slot that the parent has already cleared stays so."""
    if writer == os.getpid():
        _mark([x for x in parents if x[0][_slot(writer)] == writer], -writer)


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):  # Windows keeps a file while a child has it mapped
        os.remove(path)
