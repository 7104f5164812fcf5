"""A handle on one stream of a table, for code that keeps several sources of steps apart."""

from typing import NamedTuple

from .table import StepTable


class Stream(NamedTuple):
    table: StepTable
    number: int

    @classmethod
    def named(cls, table: StepTable, stream: int | None) -> "Stream":
        """The stream that `add` uses for this `stream` argument."""
        return cls(table, table.stream_number(stream))

    @classmethod
    def of_row(cls, table: StepTable, row: int, stream: int | None = None) -> "Stream":
        """The stream that `add_vector` uses for a row, given this `stream` argument."""
        first, stride = table.row_streams(stream)
        return cls(table, first + row * stride)

    def end_episode(self) -> None:
        """Mark the last step as truncated, unless it already ends an episode."""
        self.table.end_episode(self.number)
