"""Tells when a program has dropped an array that it gave us to use as our own."""

import sys
import weakref
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base.types import Array

_all: "weakref.WeakSet[Adopted]" = weakref.WeakSet()


class Adopted:
    """Holds the one reference that we have to such an array."""

    def __init__(self, array: Array) -> None:
        self.array = array
        _all.add(self)

    def _chain(self) -> Iterator[tuple[int, int, int]]:
        """For the array and each that it is a view of: its holder's id, its own, its references."""
        holder: int = id(self)
        link: Any = self.array
        while link is not None:
            # Who else has the memory of a tensor or a file cannot be told.
            yield (
                holder,
                id(link),
                sys.getrefcount(link) if type(link) is np.ndarray else sys.maxsize,
            )
            holder, link = id(link), getattr(link, "base", None)

    def is_held(self) -> bool:
        """Whether anybody else can still reach its memory. Other adopted arrays do not count."""
        owner = [*self._chain()][-1][1]
        chains = [chain for other in list(_all) if (chain := [*other._chain()])[-1][1] == owner]
        links = {(holder, link): count for chain in chains for holder, link, count in chain}
        ours = Counter(link for _, link in links)
        return any(count > _WHILE_COUNTING + ours[link] for (_, link), count in links.items())


# The references that counting makes itself, which differ between Pythons.
_WHILE_COUNTING = next(Adopted(np.empty(1))._chain())[2] - 1
