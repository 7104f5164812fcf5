"""Arrays whose first axis varies from step to step: how to declare one, and what comes back."""

import functools
import operator
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._base.types import Array

__all__ = ["Ragged", "RaggedArray"]


@dataclass(frozen=True)
class Ragged:
    """Stands in a declared space for an array with any number of entries on its first axis.

    Args:
        shape: that of one entry, such as () for tokens or (3,) for a point cloud.
        dtype: NumPy's or torch's, or str or bytes for a list of texts.
    """

    shape: tuple[int, ...]
    dtype: Any


@dataclass(eq=False)
class RaggedArray:
    """A batch of arrays of different lengths. Index it as you would index `lengths`."""

    values: Any
    """The entries of all the arrays, end to end: (total, *the shape of an entry).

    Texts are in an object array, even in a batch of tensors.
    """
    lengths: Any
    """int64: how many entries each array has. Its shape is the batch's, such as (B,) or (B, T)."""

    @functools.cached_property
    def _bounds(self) -> tuple[Array, Array]:
        lengths = _on_host(self.lengths)
        return np.cumsum(lengths).reshape(lengths.shape) - lengths, lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        """One array, as a view of `values`, or a RaggedArray if the index picks several."""
        starts, lengths = (indexed(x, index) for x in self._bounds)
        if not starts.ndim:
            return self.values[starts : starts + lengths]
        counts = lengths.ravel()
        shifts = np.repeat(starts.ravel() - (np.cumsum(counts) - counts), counts)
        return RaggedArray(
            self.values[np.arange(len(shifts)) + shifts], indexed(self.lengths, index)
        )

    def padded(self, fill: Any = None) -> Any:
        """One array of shape (*lengths.shape, the longest length, *the shape of an entry).

        Args:
            fill: the value after the end of each shorter array: by default 0, or an empty text.
        """
        values, lengths = self.values, self._bounds[1]
        filled = np.arange(lengths.max(initial=0)) < lengths[..., None]
        shape = (*filled.shape, *values.shape[1:])
        is_array = isinstance(values, np.ndarray)
        if fill is None:
            texts = is_array and values.dtype == object
            fill = next(iter(values.flat), "")[:0] if texts else 0
        whole = np.full(shape, fill, values.dtype) if is_array else values.new_full(shape, fill)
        whole[np.nonzero(filled)] = values
        return whole


class Graphs(tuple[Any, ...]):
    """What a Gymnasium Graph comes back as: a RaggedArray for each field of a GraphInstance.

    A graph without edges has a length of 0 in the last two.
    """

    nodes = property(operator.itemgetter(0))
    edges = property(operator.itemgetter(1))
    edge_links = property(operator.itemgetter(2))


def concatenated(leaves: Sequence[Any]) -> Any:
    """Arrays, tensors or RaggedArrays, joined along their first axis."""
    if isinstance(leaves[0], RaggedArray):
        values, lengths = [x.values for x in leaves], [x.lengths for x in leaves]
        return RaggedArray(concatenated(values), concatenated(lengths))
    if isinstance(leaves[0], np.ndarray):
        return np.concatenate(leaves)
    return sys.modules["torch"].cat(leaves)


def indexed(leaf: Any, index: Any) -> Any:
    """`leaf[index]`, wherever the tensors in the index are."""
    if isinstance(index, list) and index and hasattr(index[0], "cpu"):
        index = [x.tolist() for x in index]  # torch would take each tensor for another axis
    if isinstance(leaf, np.ndarray):
        # NumPy would take a tensor of one number for that number, and drop an axis.
        return leaf[_on_host(index)]
    return leaf[index.cpu() if getattr(leaf, "is_cpu", False) and hasattr(index, "cpu") else index]


def _on_host(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_on_host, value))
    return value.cpu().numpy() if hasattr(value, "cpu") else value
