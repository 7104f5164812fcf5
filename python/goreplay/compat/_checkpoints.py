"""The `save` and `load` methods that every drop-in class inherits."""

from typing import Any, ClassVar

from .._base.types import Self
from .._checkpoint import storing
from .._native.transfer import SavedColumn
from .._records.rows import Rows


class Checkpointed:
    """A base for the drop-in classes, each of which keeps its steps in `_rows`."""

    _KIND: ClassVar[str]  # the class's public name, which checkpoints store and subclasses keep
    _VALUES: ClassVar[tuple[str, ...]]  # the name of each column
    _rows: Rows

    def save(self, path: storing.Path) -> None:
        """Write a checkpoint of the steps, the priorities and the attributes.

        Args:
            path: a file. Whatever happens, it holds the old checkpoint or the new one, whole.

        Raises:
            OSError: the file cannot be written, or the disk is too full.
            TypeError: a value is kept by reference, or an attribute is of a type that only pickle
                can store.
        """

        def describe() -> tuple[dict[str, Any], list[SavedColumn]]:
            self._rows.refuse_references(self._VALUES)
            description, columns = self._rows.describe(self._VALUES)
            return {"class": self._KIND, **description, "attributes": self._attributes()}, columns

        self._rows.watch.check(None)
        storing.save(path, self._rows.engine, describe)

    def _attributes(self) -> dict[str, Any]:
        return storing.attributes(self, but="_rows")

    @storing.constructor
    def load(cls, path: storing.Path) -> Self:
        """Read a checkpoint. Call it on the class, not on an instance.

        A checkpoint does not hold the state of the global `random` and `numpy.random`. To resume a
        seeded run, restore those yourself.

        Args:
            path: a file that `save` wrote.

        Returns:
            A new memory with the saved steps, priorities and attributes.

        Raises:
            OSError: the file cannot be read.
            ValueError: it is damaged, from a newer goreplay, or of another class.
        """
        with storing.loading(path, cls._KIND) as (saved, content), storing.as_damage():
            rows = Rows.__new__(Rows)
            rows.restore(saved, content)
            state = {**saved["attributes"], "_rows": rows}
        return storing.instance(cls, state)
