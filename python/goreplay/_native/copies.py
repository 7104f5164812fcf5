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

from . import system
from .constants import LONG_RUN

# A board's numbers. A slot holds the process id of a child that has unread writes, and _MARKED is
# set whenever some slot may be. _LOST says that some writes will never be read. _ADDER is the last
# child that has added.
ADDS, UPDATES, _MARKED, _LOST, _ADDER, _FIRST_SLOT = range(6)
_SLOTS = 250
_BOARD_BYTES = 8 * (_FIRST_SLOT + _SLOTS)
# After each step, `add` tests one byte for rare work that is due. Setting this bit of that byte,
# which is `Copies.alert`, makes it call `note_add`.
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
    def __init__(self, counts_draws: bool = False) -> None:
        self._counts_draws = counts_draws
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
        self._has_drawn = self._has_counted = False

    def before_fork(self) -> None:
        self._anonymous = self._anonymous or _board(-1)
        self._counts_at_fork = self._hand_out(self._anonymous)

    def after_fork(self) -> None:
        inherited = vars(self).copy()
        Copies.__init__(self, self._counts_draws)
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
        self._first_id = newest_id if self._first_id < 0 else self._first_id
        for board, _ in self._parents:
            board[_ADDER] = os.getpid()
            if newest_id - self._first_id >= LONG_RUN:  # too many for a warm-up
                board[_LOST] = 1
            self.alert[0] |= ALERT

    def note_write(self, kind: int = UPDATES) -> None:
        self.outdate_children(kind)
        if self._parents and not self._written:
            weakref.finalize(self, _mark_lost, self._parents, os.getpid())
        for board, _ in self._parents:
            self._written.add(kind)
            board[_slot(board)], board[_MARKED] = os.getpid(), 1

    def outdate_children(self, kind: int) -> None:
        if kind in self._unwritten:
            self._unwritten.discard(kind)
            for board in self._boards():
                board[kind] += 1

    def note_use(self) -> None:
        """The content is being read or stored, so this process's writes have not been in vain."""
        self._first_id = -1
        for board, _ in self._parents if self._written else ():
            if board[slot := _slot(board)] == os.getpid():
                board[slot] = 0

    def _train_alone(self) -> None:
        self.note_use()
        self._parents.clear()
        self.involved = bool(self._boards())

    def before_read(self, drawing: bool = False) -> None:
        self.check_children()
        self._check_parents()
        if drawing and self._counts_draws and self._parents and ADDS not in self._written:
            raise RuntimeError(
                "this process has its own copy of the buffer, so its draws would not count "
                f"towards max_draws in its parent or in other children. {self.remedy}"
            )
        self._has_drawn |= drawing
        if drawing and ADDS in self._written:
            self._train_alone()
        elif ADDS in self._written:  # a child that only updates is a learner for somebody else
            self.note_use()

    def before_count(self) -> None:
        if any(board[_ADDER] for board in self._boards()):
            self.check_children()
        # A child that will train by itself may ask once before its first add, but not poll.
        if self._has_counted:
            self._check_parents()
        self._has_counted = True

    def _check_parents(self) -> None:
        for board, counts in () if ADDS in self._written else self._parents:
            changed = any(board[kind] != counts[kind] for kind in {ADDS, UPDATES} - self._written)
            adder = board[_ADDER]
            if changed or (adder and (board[_LOST] or adder in board[_FIRST_SLOT:])):
                raise RuntimeError(
                    "this process has its own copy of the buffer, and cannot see what its parent "
                    f"or another child has written since the copy was made. {self.remedy}"
                )

    def check_children(self) -> None:
        """Raise once for each child whose writes were meant for this process."""
        for board in (self._anonymous, self._named):
            if board and board[_MARKED] and self._take_lost(board):
                raise RuntimeError(
                    "a child process has written to its own copy of this buffer, and those "
                    f"steps or updates do not reach this process. {self.remedy}"
                )

    def _take_lost(self, board: _Board) -> bool:
        lost, board[_LOST], board[_MARKED] = bool(board[_LOST]), 0, 0
        for slot in range(_FIRST_SLOT, len(board)):
            if not (child := board[slot]):
                continue
            # If this process adds too, a running child may be warming up to train by itself.
            if not lost and ADDS not in self._unwritten and system.is_running(child):
                board[_MARKED] = 1
            else:
                board[slot], lost = 0, True
        return lost

    def close(self) -> None:
        self._remove_file()
        self._anonymous = self._named = None


def _board(file: int) -> _Board:
    return memoryview(mmap.mmap(file, _BOARD_BYTES)).cast("q")


def _slot(board: _Board) -> int:
    """This process's slot, or else a free one. Children start looking at different places."""
    me, slots = os.getpid(), board[_FIRST_SLOT:].tolist()
    places = ((me + at) % _SLOTS for at in range(_SLOTS))
    free = next((place for place in places if not slots[place]), me % _SLOTS)
    return _FIRST_SLOT + (slots.index(me) if me in slots else free)


def _mark_lost(parents: list[tuple[_Board, list[int]]], writer: int) -> None:
    """A copy is gone. The process may go on, as a Pool's worker does, and use its slot again."""
    for board, _ in parents if writer == os.getpid() else ():
        if board[slot := _slot(board)] == writer:
            board[_LOST], board[slot], board[_MARKED] = 1, 0, 1


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):  # Windows keeps a file while a child has it mapped
        os.remove(path)
