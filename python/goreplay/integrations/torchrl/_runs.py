"""A batch of steps as runs, each of which has consecutive steps of one trajectory."""

import numpy as np

from .._api import Array


class Runs:
    """Each array has an entry for each run."""

    def __init__(self, names: Array, done: Array) -> None:
        """The arguments have each step's trajectory id, and whether that ends with it."""
        is_end = done.copy()
        is_end[-1] = True
        if len(done) > 1:
            is_end[:-1] |= names[:-1] != names[1:]
        self.starts = self._ends = is_end.nonzero()[0]  # the places of its first and last step
        self.are_single = len(self._ends) == len(done)  # whether each run is one step
        self._sizes: Array | int = 1
        if not self.are_single:
            self.starts = np.concatenate([[0], self._ends[:-1] + 1])
            self._sizes = self._ends - self.starts + 1
        self.names: list[int] = self.at_ends(names).tolist()
        if names.dtype.kind != "i":
            self.names = [*map(int, self.names)]
        # How many steps it adds to its trajectory, or 0 if it ends that.
        self.advances = ~self.at_ends(done) * self._sizes

    def place(self, rows: Array, counts: Array) -> None:
        """Take each run's stream, and the number of steps that its trajectory had before it."""
        self._sources = np.where(counts, rows, -1)
        # The runs that go on from another in this batch, and the last steps of those others.
        self._rejoined: tuple[Array, Array] | None = None
        if len({*self.names}) < len(self.names):
            order = np.argsort(rows, kind="stable")
            earlier, later = order[:-1], order[1:]
            goes_on = (rows[earlier] == rows[later]) & (counts[later] > 0)
            self._rejoined = later[goes_on], self._ends[earlier[goes_on]]

    def for_each_step(self, values: Array) -> Array:
        return values if self.are_single else values.repeat(self._sizes)

    def at_ends(self, column: Array) -> Array:
        return column if self.are_single else column[self._ends]

    def shifted(self, column: Array, lasts: Array) -> Array:
        """For each step, the value of the one before in its trajectory.

        `lasts` has each stream's value before this batch, and at its end that for a first step.
        """
        firsts = lasts.take(self._sources, 0)
        if self._rejoined:
            later, ends = self._rejoined
            firsts[later] = column[ends]
        if self.are_single:
            return firsts
        shifted = np.empty(column.shape, column.dtype)
        shifted[1:], shifted[self.starts] = column[:-1], firsts
        return shifted
