"""Errors for changes that an original would obey, but its replacement cannot."""

from typing import Any

from .._records.rows import Rows


class Capacity:
    """The attribute that holds a memory's capacity, under whatever name the original gives it.

    Assigning a different value raises. Assigning the same one is allowed, because subclasses of the
    originals do that.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, memory: Any, owner: type | None = None) -> Any:
        if memory is None:
            return self
        if "_rows" in vars(memory):
            return memory._rows.capacity
        try:
            return vars(memory)[self._name]
        except KeyError:
            raise AttributeError(self._name) from None

    def __set__(self, memory: Any, value: Any) -> None:
        rows: Rows | None = vars(memory).get("_rows")
        if rows is None:
            # A subclass is assigning before it calls super().__init__. As in the original, the
            # constructor's argument then takes the place of this value.
            vars(memory)[self._name] = value
        elif value != rows.capacity:
            raise AttributeError(
                f"{self._name} is fixed at {rows.capacity}: for {value!r}, make a new memory"
            )
