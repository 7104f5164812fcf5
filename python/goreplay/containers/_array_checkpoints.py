"""The `save` and `load` methods of `zeros`, whose file can hold several that share their frames."""

from collections.abc import Iterable
from typing import Any

from .._base.types import Self
from .._checkpoint import storing
from .._records import saving
from .._records.items import ItemTable
from . import _checkpoints
from ._checkpoints import ARRAY, Checkpointed, State
from ._structured import check_row_column


class CheckpointedArray(Checkpointed):
    _table: ItemTable

    def save(self, path: storing.Path, *others: "CheckpointedArray") -> None:
        """Write a checkpoint.

        A `zeros` that keeps a real array is copied for a save or a load, up to twice. If it shares
        with one that does not, those keep the room of one copy for later rows.

        Args:
            path: a file. Whatever happens, it holds the old checkpoint or the new one, whole.
            others: arrays that share frames with this one, for `load_all` to return after it.

        Raises:
            OSError: the file cannot be written, or the disk is too full.
            TypeError: an attribute is of a type that only pickle can store.
            ValueError: one of `others` does not share with this array, or comes twice.
        """
        arrays, states = [self, *others], dict[int, State]()
        if any(not isinstance(x, CheckpointedArray) or x._table is not self._table for x in others):
            raise ValueError("one file holds only arrays that share frames: make them with `share`")
        if len({*map(id, arrays)}) < len(arrays):
            raise ValueError("an array comes twice. `a.save(path, b)` saves both a and b")

        def find_table() -> ItemTable:
            states.update({id(array): _state_of(array) for array in arrays})
            table: ItemTable = min(states.values(), key=lambda x: "chunks" in x)["table"]
            return table

        _checkpoints.save(path, arrays, find_table, lambda x, table: _moved(states[id(x)], table))

    @storing.constructor
    def load(cls, path: storing.Path, *, classes: Iterable[Any] = ()) -> Self:
        """Read the array that saved a checkpoint. Call it on the class, not on an instance.

        Args:
            path: a file that `save` wrote.
            classes: those of yours that its attributes need. The error names them.

        Raises:
            OSError: the file cannot be read.
            ValueError: it is damaged, from a newer goreplay or of another class.
        """
        made: Self = _checkpoints.load(cls, path, classes, lambda x, y: _build(x, y[:1])[0])
        return made

    @storing.constructor
    def load_all(cls, path: storing.Path, *, classes: Iterable[Any] = ()) -> list[Self]:
        """As `load`, but return `[a, b, c]` for `a.save(path, b, c)`. They share their frames."""
        made: list[Self] = _checkpoints.load(cls, path, classes, _build)
        return made


def _state_of(array: Any) -> State:
    """With a subclass's attributes, which the `__getstate__` of `zeros` leaves out."""
    state, base = _checkpoints.state_of(array), _checkpoints.class_of(ARRAY)
    if type(array) is not base and type(array).__getstate__ is base.__getstate__:
        ours = {*dir(base), *vars(base((0, 2**12)))}
        state["attributes"] = {name: x for name, x in vars(array).items() if name not in ours}
    return state


def _moved(state: State, table: ItemTable) -> State:
    """A dense array comes in a table of its own, and a file has room for only one."""
    if state["table"] is table:
        return state
    number, size = state["chunks"]
    number = saving.copy_list(state.pop("table"), number, size, table)
    return {**state, "table": table, "chunks": (number, size)}


def _build(table: ItemTable, found: list[tuple[Any, State]]) -> list[Any]:
    sharers: list[Any] = []  # by which the arrays find each other
    made = []
    for kind, state in found:
        check_row_column(state["column"])
        made.append(array := storing.instance(kind, state | {"sharers": sharers}))
        vars(array).update(state.get("attributes", {}))
    saving.keep_only(table, {list_of(state) for _, state in found if "chunks" not in state})
    return made


def list_of(state: State) -> Any:
    """The number of the list that has the rows of an array."""
    return state["chunks"][0] if "chunks" in state else state.get("grid", state.get("list"))
