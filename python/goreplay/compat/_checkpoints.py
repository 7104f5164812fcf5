"""`save` and `load`, for every replacement."""

from typing import Any, ClassVar, Self

from .._checkpoint import storing
from .._native.transfer import Column
from .._records.rows import Rows


class Checkpointed:
    _KIND: ClassVar[str]  # the replacement's public name, which its subclasses keep
    _VALUES: ClassVar[tuple[str, ...]]  # the name of each column
    _rows: Rows

    def save(self, path: storing.Path) -> None:
        """Write a checkpoint. Whatever happens, `path` holds the old one or the new one, whole."""

        def describe() -> tuple[dict[str, Any], list[Column]]:
            self._rows.refuse_references(self._VALUES)
            description, columns = self._rows.describe(self._VALUES)
            return {"class": self._KIND, **description, "attributes": self._attributes()}, columns

        storing.save(path, self._rows.engine, describe)

    def _attributes(self) -> dict[str, Any]:
        return storing.attributes(self, but="_rows")

    @storing.constructor
    def load(cls, path: storing.Path) -> Self:
        """The memory that `save` wrote. Seed `random` and `numpy.random` yourself."""
        with storing.loading(path, cls._KIND) as (saved, content):
            rows = Rows.__new__(Rows)
            rows.restore(saved, content)
            return storing.instance(cls, {**saved["attributes"], "_rows": rows})
