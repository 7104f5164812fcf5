"""Takes a nested value apart into its leaves, for one step or for many.

Many steps may come as one nested value of columns, or as a list with a nested value for each.
Where a tuple has as many parts as there are steps, a list of tuples is taken for steps, and a tuple
of arrays or lists for columns. Anything else is read in the one way that fits, or refused.
"""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.types import Shape
from .._native.marshalling import exact_leaves
from ..ragged import Graphs
from .arrays import to_array
from .leaves import Leaf, RaggedLeaf, ragged
from .messages import (
    AmbiguousError,
    either_error,
    is_reset_pair,
    listed,
    refused,
    reset_pair_error,
    space_option,
)
from .skeletons import Nested, count_leaves

LEFT_OUT: Any = object()


def is_rows(value: Any) -> bool:
    """Whether a value is of a type that can hold one nested value for each step."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "O" and value.ndim > 0
    return isinstance(value, list | tuple | deque) and not isinstance(value, Nested | Graphs)


def transposed(rows: list[list[Any]], width: int) -> list[Any]:
    return [[row[at] for row in rows] for at in range(width)]


class Splitter(NamedTuple):
    """Splits the values of one part. In its methods, `at` is the number of the next leaf."""

    leaves: list[Leaf]
    skips_other_keys: bool = False
    agents: Collection[Any] = ()  # keys that may be missing or None, and then give blank leaves
    partial: bool = False  # whether any key may be missing, and then gives LEFT_OUT

    def split(self, name: str, skeleton: Any, value: Any, leading: Shape, at: int = 0) -> list[Any]:
        """The leaves, unchecked. The `leading` axes count steps."""
        if skeleton is None:
            return [value]
        rows = leading[0] if leading else None
        if (found := exact_leaves((skeleton,), (value,), rows)) is not None:
            return found
        if not isinstance(skeleton, dict) and hasattr(value, "__dlpack__") and not is_rows(value):
            value = to_array(name, value)  # so that a tensor is read as an array would be
        if type(value) is not dict and self._holds_rows(name, skeleton, value, leading, at):
            return self._split_rows(name, skeleton, value, leading, at)
        if isinstance(skeleton, dict):
            return self._split_mapping(name, skeleton, value, leading, at)
        return self._split_sequence(name, skeleton, value, leading, at)

    def _split_rows(
        self, name: str, skeleton: Any, rows: Any, leading: Shape, at: int
    ) -> list[Any]:
        whole = self._replace(partial=False)
        if self.partial and isinstance(skeleton, dict) and _have_the_same_keys(rows):
            columns = {key: [row[key] for row in rows] for key in rows[0]}
            return self._split_mapping(name, skeleton, columns, leading, at)
        split = [
            whole.split(f"{name}: entry [{number}]", skeleton, row, leading[1:], at)
            for number, row in enumerate(rows)
        ]
        return transposed(split, count_leaves(skeleton))

    def _split_mapping(
        self, name: str, skeleton: dict[Any, Any], value: Any, leading: Shape, at: int
    ) -> list[Any]:
        if not isinstance(value, (dict, Mapping)):  # a dict is much quicker to recognize
            if is_reset_pair(value):
                raise reset_pair_error(name)
            raise TypeError(
                f"{name}: expected a mapping of {listed(skeleton)}, got {refused(name, value)}"
            )
        given = set(value.keys())
        if self.agents:
            given -= {key for key in given if key in self.agents and value[key] is None}
        if given != skeleton.keys():
            self._check_keys(name, skeleton, given)
        found: list[Any] = []
        for key, child in skeleton.items():
            if key not in given:
                missing = self.leaves[at + len(found) :][: count_leaves(child)]
                found += [LEFT_OUT if self.partial else leaf.blank(leading) for leaf in missing]
            elif child is None:
                found.append(value[key])
            else:
                inner = self._replace(agents=()) if key in self.agents else self
                found += inner.split(
                    f"{name}[{key!r}]", child, value[key], leading, at + len(found)
                )
        return found

    def _check_keys(self, name: str, skeleton: dict[Any, Any], given: set[Any]) -> None:
        expected = f"{name}: expected the keys {listed(skeleton)}"
        missing = [key for key in skeleton if key not in given and key not in self.agents]
        if missing and not self.partial:
            raise ValueError(f"{expected}, but it lacks {listed(missing)}")
        # To skip a misspelt key would make an update do nothing, or store every agent as absent.
        strict = self.partial or given.isdisjoint(skeleton)
        if (others := given - skeleton.keys()) and (strict or not self.skips_other_keys):
            advice = "" if strict else ". To skip keys or allow more, declare the space"
            raise ValueError(f"{expected}, but it also has {listed(others)}{advice}")

    def _split_sequence(
        self, name: str, skeleton: Any, value: Any, leading: Shape, at: int
    ) -> list[Any]:
        if is_reset_pair(value) and (len(skeleton) != 2 or not isinstance(skeleton[1], dict)):
            raise reset_pair_error(name)
        if not _has_items(value, len(skeleton)):
            rows = f", or one for each of {leading[0]} steps" if leading else ""
            may_vary = is_rows(value) and (not self.skips_other_keys or len(skeleton) == 1)
            mend = _ragged_advice(name, skeleton, self.leaves[at:]) if may_vary else ""
            expected = f"a sequence of {len(skeleton)}{rows}"
            raise ValueError(f"{name}: expected {expected}, got {refused(name, value)}{mend}")
        if isinstance(skeleton, Graphs):  # Gymnasium gives None for the edges of a graph with none
            blanks = (leaf.blank(leading) for leaf in self.leaves[at:])
            return [blank if x is None else x for x, blank in zip(value, blanks, strict=False)]
        inner, found = self._replace(agents=()) if self.agents else self, list[Any]()
        for index, child in enumerate(skeleton):
            found += inner.split(f"{name}[{index}]", child, value[index], leading, at + len(found))
        return found

    def _holds_rows(self, name: str, skeleton: Any, value: Any, leading: Shape, at: int) -> bool:
        """Whether the items of a value are steps, and not the parts of the skeleton."""
        if isinstance(skeleton, dict):
            # Gymnasium's Sequence of a Dict has a dict for each entry of its ragged leaves.
            leaves = self.leaves[at:][: count_leaves(skeleton)]
            return is_rows(value) and (
                bool(leading) or all(isinstance(leaf, RaggedLeaf) for leaf in leaves)
            )
        if not leading:
            return False
        if isinstance(value, np.ndarray):
            return value.ndim > 0
        if not is_rows(value) or hasattr(value, "_fields"):
            return False
        if len(value) != leading[0] or len(value) != len(skeleton):
            return len(value) == leading[0]
        return self._holds_square_rows(name, skeleton, value, leading, at)

    def _holds_square_rows(
        self, name: str, skeleton: Any, value: Any, leading: Shape, at: int
    ) -> bool:
        """The same, for as many steps as the skeleton has parts."""
        tuples = [isinstance(item, tuple) for item in value]
        if isinstance(value, tuple) and (not any(tuples) or _nests_arrays(skeleton, value)):
            return False  # as a vector environment gives it

        def fits(split: Any) -> bool:
            try:
                columns = split(name, skeleton, value, leading, at)
                for leaf, column in zip(self.leaves[at:], columns, strict=False):
                    leaf.column(name, column, leading)
            except (TypeError, ValueError) as error:
                return isinstance(error, AmbiguousError)
            return True

        as_rows, as_parts = fits(self._split_rows), fits(self._split_sequence)
        if as_rows != as_parts:
            return as_rows
        if all(tuples) and not isinstance(value, tuple):
            return True
        if as_rows and len(value) > 1:
            raise either_error(name, value, self.skips_other_keys)
        return False


def _ragged_advice(name: str, skeleton: Any, leaves: list[Leaf]) -> str:
    """How to store any number of the entries that a sequence had in the first step."""
    declared = (leaf.declaration() if leaf else None for leaf in map(ragged, leaves))

    def written(entry: Any) -> str | None:
        if not isinstance(entry, dict):
            return next(declared) if entry is None else None
        items = {key: written(child) for key, child in entry.items()}
        text = ", ".join(f"{key!r}: {item}" for key, item in items.items())
        return f"{{{text}}}" if all(items.values()) else None

    first, *rest = [*map(written, skeleton)] or [None]
    if first and all(other == first for other in rest):
        return f". If its length varies, declare it in {space_option(name)} as `{first}`"
    return ". If its length varies, store it as text or bytes, with json.dumps or pickle.dumps"


def _nests_arrays(skeleton: Any, value: Any) -> bool:
    """Whether tuples nest just as the skeleton's do, with an array or a dict in every place."""
    if not isinstance(skeleton, tuple | list):
        return isinstance(value, np.ndarray | Mapping) or hasattr(value, "__dlpack__")
    is_alike = isinstance(value, tuple) and len(value) == len(skeleton)
    return is_alike and all(map(_nests_arrays, skeleton, value))


def _has_items(value: Any, count: int) -> bool:
    if isinstance(value, np.ndarray):
        return bool(value.shape[:1] == (count,))
    return isinstance(value, Sequence) and not isinstance(value, str) and len(value) == count


def _have_the_same_keys(rows: Any) -> bool:
    return len(rows) > 0 and all(
        isinstance(x, Mapping) and x.keys() == rows[0].keys() for x in rows
    )
