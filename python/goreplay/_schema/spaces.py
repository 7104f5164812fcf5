"""Reads a declared space: Gymnasium's, or any nesting of things with a shape and a dtype."""

from collections.abc import Mapping, Sequence
from typing import Any, get_origin

from .._base import checks
from ..ragged import Ragged
from . import skeletons
from .arrays import FLOAT32, NUMERIC_KINDS, numpy_dtype
from .leaves import Leaf, RaggedLeaf, TextLeaf, ragged
from .messages import LISTS, described
from .parts import Part

_MAX_AXES = 32


def part_of_space(name: str, space: Any) -> Part:
    leaves: list[Leaf] = []
    skeleton = _read(name, space, leaves, 0)
    if len(leaves) > checks.MAX_ARRAYS:
        raise ValueError(
            f"{name}: a step can have {checks.MAX_ARRAYS} arrays, not {len(leaves)}: join those "
            "that are alike into one"
        )
    return Part(skeleton, leaves)


def _read(name: str, space: Any, leaves: list[Leaf], depth: int) -> Any:
    """Return the skeleton of a space, and append its leaves."""
    skeletons.check_depth(name, depth)
    if isinstance(space, Mapping):
        return {key: _read(f"{name}[{key!r}]", x, leaves, depth + 1) for key, x in space.items()}
    if isinstance(space, Sequence) and not isinstance(space, str | bytes):
        items = [_read(f"{name}[{at}]", x, leaves, depth + 1) for at, x in enumerate(space)]
        return items if isinstance(space, list) else tuple(items)
    # Gymnasium's spaces are known by their attributes, so that it need not be imported.
    if hasattr(space, "feature_space"):
        return _read_sequence(name, space, leaves, depth)
    if hasattr(space, "node_space"):
        edges = Leaf((), FLOAT32) if space.edge_space is None else _leaf(name, space.edge_space)
        links = Leaf((2,), numpy_dtype(name, "int32"))
        leaves += [_ragged(name, x) for x in (_leaf(name, space.node_space), edges, links)]
        return skeletons.GRAPH
    leaf = _leaf(name, space)
    leaves.append(_ragged(name, leaf) if isinstance(space, Ragged) else leaf)
    return None


def _read_sequence(name: str, space: Any, leaves: list[Leaf], depth: int) -> Any:
    entries: list[Leaf] = []
    skeleton = _read(name, space.feature_space, entries, depth)
    if isinstance(skeleton, tuple) and not getattr(space, "stack", False):
        raise TypeError(f"{name}: a Sequence of a Tuple needs stack=True")
    leaves += [_ragged(name, leaf) for leaf in entries]
    return skeleton


def _ragged(name: str, entry: Leaf) -> RaggedLeaf:
    if not (leaf := ragged(entry)):
        raise TypeError(
            f"{name}: each entry of a Sequence, Graph or Ragged must be text or 1 or more numbers"
        )
    return leaf


def _leaf(name: str, space: Any) -> Leaf:
    if space is str or space is bytes:
        return TextLeaf(space)
    entries = space.dtype if isinstance(space, Ragged) else None
    if space is list or get_origin(space) is list or isinstance(entries, Mapping):
        raise TypeError(f"{name}: {space} declares no shape and dtype. {LISTS}")
    if isinstance(space, type):
        raise TypeError(f"{name}: expected a shape and a dtype, got the type {space.__name__}")
    if any(kind.__name__ == "OneOf" for kind in type(space).__mro__):
        raise TypeError(
            f"{name}: a OneOf cannot be stored, since the shape and dtype of its values vary. "
            "Declare gymnasium.spaces.flatten_space(space), and add flatten(space, value)"
        )
    shape, dtype = getattr(space, "shape", None), getattr(space, "dtype", None)
    kind = "" if dtype is None else numpy_dtype(name, dtype).kind
    if kind in ("U", "S") and not shape:
        return TextLeaf(str if kind == "U" else bytes)
    if not isinstance(shape, Sequence) or not kind or kind not in NUMERIC_KINDS:
        raise TypeError(
            f"{name}: expected a tuple as `shape` and a numeric `dtype`, or else str or bytes, got "
            + (f"{space}. {LISTS}" if isinstance(space, Ragged) else described(space))
        )
    if len(shape) > _MAX_AXES or any(length is None or length < 0 for length in shape):
        raise ValueError(
            f"{name}: a shape is up to {_MAX_AXES} lengths, not {tuple(shape)}. For a first axis "
            "that varies, give Ragged the shape of the other axes alone"
        )
    lengths = (checks.integer(f"{name}: a length", int(x), 0, checks.MAX_CAPACITY) for x in shape)
    return Leaf(tuple(lengths), numpy_dtype(name, dtype))
