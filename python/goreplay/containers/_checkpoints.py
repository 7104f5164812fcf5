"""The `save` and `load` methods of the containers and the trees."""

import contextlib
import functools
import importlib
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from .._base.types import Self
from .._checkpoint import storing, typed_json
from .._native.transfer import SavedColumn
from .._records import names, saving
from .._records.items import ItemTable
from ._lock import LOCK

State: TypeAlias = dict[str, Any]
ARRAY = "goreplay.zeros"


class Checkpointed:
    """A base for a class whose state, with that of the containers in it, has at most one table."""

    def save(self, path: storing.Path) -> None:
        """Write a checkpoint.

        Values that are kept by reference, and a tree's nodes, are written as text, which takes
        several times their memory.

        Args:
            path: a file. Whatever happens, it holds the old checkpoint or the new one, whole.

        Raises:
            OSError: the file cannot be written, or the disk is too full.
            TypeError: an attribute, or a value that is kept by reference, is of a type that only
                pickle can store.
        """
        save(path, [self], lambda: _table_of(self) or ItemTable.new(0, False), _state_in)

    @storing.constructor
    def load(cls, path: storing.Path, *, classes: Iterable[Any] = ()) -> Self:
        """Read a checkpoint. Call it on the class, not on an instance.

        A named tuple takes the imported class of its name, which must have the saved fields. If
        there is none it gets a new class, unless it had methods of its own. No code of a dataclass
        or an enum runs. Any other type must be in `classes`, with the types inside it and any
        function by which pickle would rebuild them. Python's own collections need no naming.

        Args:
            path: a file that `save` wrote.
            classes: those of yours that it needs, and cannot find or will not run unasked. The
                error names them.

        Returns:
            A new container or tree with the saved content and attributes.

        Raises:
            OSError: the file cannot be read.
            ValueError: it is damaged, from a newer goreplay or of another class, or it needs a
                class that was not given.
        """
        made: Self = load(cls, path, classes, lambda _, found: storing.instance(*found[0]))
        return made


def class_of(kind: str) -> Any:
    return getattr(importlib.import_module(storing.CONTAINERS[kind]), kind.rpartition(".")[2])


def _kind_of(cls: type) -> str:
    known = {(module, kind.rpartition(".")[2]): kind for kind, module in storing.CONTAINERS.items()}
    return next(filter(None, (known.get((x.__module__, x.__name__)) for x in cls.__mro__)))


def state_of(container: Any) -> State:
    return storing.attributes(container, but="")


def _state_in(container: Any, table: ItemTable) -> State:
    return state_of(container)


def _table_of(container: Any) -> ItemTable | None:
    values = state_of(container).values()
    inner = (_table_of(x) for x in values if _can_be_inside(x))
    own = (x for x in values if isinstance(x, ItemTable))
    return next(own, None) or next(filter(None, inner), None)


def _can_be_inside(value: Any) -> bool:
    return isinstance(value, Checkpointed) and _kind_of(type(value)) != ARRAY


def save(
    path: storing.Path,
    containers: list[Any],
    find_table: Callable[[], ItemTable],
    state_in: Callable[[Any, ItemTable], State],
) -> None:
    """`find_table` runs before the engine's lock is taken, and `state_in` under it."""
    with contextlib.ExitStack() as until_described:
        # A `zeros` takes this lock to write, and it must come before the engine's.
        until_described.enter_context(LOCK)
        (table := find_table()).flattener.watch.check(None)

        def describe() -> tuple[dict[str, Any], list[SavedColumn]]:
            with until_described:
                saving.tidy(table)
                text = _text([(each, state_in(each, table)) for each in containers], table)
            return saving.describe(table, _kind_of(type(containers[0])), text), []

        try:
            storing.save(path, table.engine, describe)
        finally:
            saving.tidy(table)


def _text(states: list[tuple[Any, State]], table: ItemTable) -> str:
    """A list of pairs: a container's class, or None for that of the first, and its state."""

    def encode(value: Any) -> tuple[str, Any] | None:
        if value is table:
            return "table", []
        if _can_be_inside(value) and _table_of(value) in (None, table):
            return "container", [which(type(value)), state_of(value)]
        return names.encode(value)

    def which(cls: type) -> Any:
        return kind if cls is class_of(kind := _kind_of(cls)) else cls

    first = type(states[0][0])
    pairs = [[None if type(x) is first else which(type(x)), state] for x, state in states]
    try:
        return f"[{','.join(typed_json.dumps(pair, '', encode) for pair in pairs)}]"
    except typed_json.NeedsPickleError as error:
        problem = re.sub(r"^\[1\](\['attributes'\])?", "the attribute ", str(error))
        raise TypeError(f"cannot save: {problem}, which only pickle can store") from None


def load(
    cls: type,
    path: storing.Path,
    given: Any,
    build: Callable[[ItemTable, list[tuple[Any, State]]], Any],
) -> Any:
    """Return what `build` makes of the table, and of each saved container's class and state."""
    finder = names.Finder(given)

    def which(kind: Any) -> Any:
        found = cls if kind is None else class_of(kind) if isinstance(kind, str) else kind
        if not issubclass(found, Checkpointed):
            raise ValueError(f"{found} is no container")
        return found

    def decode(kind: str, parts: Any) -> Any:
        if kind == "table":
            return table
        if kind == "container" and _kind_of(inner := which(parts[0])) != ARRAY:
            return storing.instance(inner, parts[1])
        return finder.decode(kind, parts)

    table_of = functools.partial(saving.table_of, finder=finder)
    with saving.loading(path, _kind_of(cls), table_of) as (table, text, objects, _):
        table.flattener.adopt(saving.objects_of(objects, finder.decode))
        states = typed_json.loads(text, decode)
        if type(states) is not list or states[0][0] is not None:
            raise ValueError("it starts with the container that saved it")
        return build(table, [(which(kind), state) for kind, state in states])
