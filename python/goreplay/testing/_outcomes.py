"""Records what an operation returned or raised, and finds where two such records differ.

Results are copied at once, because a later operation may overwrite the arrays in them.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._base.types import Array

_NO_DATA = np.empty(0)


class Leaf(NamedTuple):
    """One part of a result: an array, a number, or the list or tuple around other parts."""

    path: str  # where it is in the result, such as "result[0].state"
    form: str  # type, shape, dtype and device
    data: Array = _NO_DATA
    rounded: bool = False  # whether it may differ in the last bits, as importance weights do


class Mismatch(NamedTuple):
    where: str
    theirs: str
    ours: str


@dataclass
class Outcome:
    """What one operation did on one memory."""

    leaves: list[Leaf] = field(default_factory=list)
    generators: dict[str, int] = field(default_factory=dict)  # checksums of the random states
    error: BaseException | None = None
    hung: bool = False
    skipped: bool = False  # the class lacks the method or attribute

    def data(self, path: str) -> Array:
        return next((leaf.data for leaf in self.leaves if leaf.path == path), _NO_DATA)

    def summary(self) -> str:
        if self.hung:
            return "did not finish, and was timed out"
        if self.error is not None:
            return f"raised {type(self.error).__name__}: {self.error}"
        return f"returned {_shown(self.leaves[0])}" if self.leaves else "has no such attribute"


def freeze(value: Any, weights: str | None) -> list[Leaf]:
    """Copy a result into leaves. Those under the path `weights` are compared with a tolerance."""
    return [
        leaf._replace(rounded=True) if weights and leaf.path.startswith(weights) else leaf
        for leaf in _leaves("result", value)
    ]


def described(value: Any, numbers: bool = False) -> str:
    """A value's type, shape and dtype, and with `numbers` all that it holds."""
    leaf = next(_leaves("", value))
    return f"{leaf.form}: {leaf.data.tolist()}" if numbers else leaf.form


def _leaves(path: str, value: Any) -> Iterator[Leaf]:
    torch, kind = sys.modules.get("torch"), type(value).__name__
    if torch and isinstance(value, torch.Tensor):
        grad = " that requires grad" if value.requires_grad else ""
        form = f"{kind} {tuple(value.shape)} {value.dtype} on {value.device}{grad}"
        plain = value.detach().cpu()
        plain = plain.float() if plain.dtype is torch.bfloat16 else plain
        yield Leaf(path, form, plain.numpy().copy())
    elif isinstance(value, np.ndarray):
        yield Leaf(path, f"{kind} {value.shape} {value.dtype}", value.copy())
    elif isinstance(value, np.generic):
        yield Leaf(path, f"NumPy {value.dtype}", np.array(value))
    elif isinstance(value, bool | int | float | str):
        yield Leaf(path, kind, np.array(value))
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        # Each file defines its own named tuple classes, so compare field names and not classes.
        yield Leaf(path, f"named tuple ({', '.join(value._fields)})")
        for name, item in zip(value._fields, value, strict=True):
            yield from _leaves(f"{path}.{name}", item)
    elif isinstance(value, list | tuple):
        yield Leaf(path, f"{kind} of {len(value)}")
        for at, item in enumerate(value):
            yield from _leaves(f"{path}[{at}]", item)
    else:
        yield Leaf(path, "None" if value is None else f"a {kind}")


def mismatch(theirs: Outcome, ours: Outcome, may_raise: bool) -> Mismatch | None:
    if theirs.skipped:
        return None
    if not (theirs.leaves and ours.leaves):
        # The user's `except` clauses must still catch goreplay's error, so it may be a subclass.
        alike = theirs.error is not None and isinstance(ours.error, type(theirs.error))
        if not (may_raise and alike):
            return Mismatch("outcome", theirs.summary(), ours.summary())
    # A list's own leaf records its length, so unequal lengths are reported before zip runs out.
    for their_leaf, our_leaf in zip(theirs.leaves, ours.leaves, strict=True):
        if found := _leaf_mismatch(their_leaf, our_leaf):
            return found
    for name, state in theirs.generators.items():
        if state != (other := ours.generators.get(name, 0)):
            where = f"the state of {name} afterwards, so the draws were not the same"
            return Mismatch(where, f"checksum {state:08x}", f"checksum {other:08x}")
    return None


def agree(theirs: Array, ours: Array, rounded: bool) -> Array:
    """For each element, whether it matches. A NaN matches nothing: no scenario expects one."""
    if rounded and ours.dtype.kind == "f":
        tolerance = 1e-6 if ours.dtype == np.float32 else 1e-12
        return np.asarray(np.isclose(theirs, ours, rtol=tolerance, atol=0))
    return np.asarray(theirs == ours)


def _leaf_mismatch(theirs: Leaf, ours: Leaf) -> Mismatch | None:
    if theirs.form != ours.form:
        return Mismatch(theirs.path, _shown(theirs), _shown(ours))
    same = agree(theirs.data, ours.data, ours.rounded)
    if same.all():
        return None
    at, where = tuple(np.argwhere(~same)[0].tolist()), theirs.path
    if at:
        where += f"{list(at)} ({same.size - same.sum()} of its {same.size} elements differ)"
    return Mismatch(where, repr(theirs.data.item(at)), repr(ours.data.item(at)))


def _shown(leaf: Leaf) -> str:
    if not leaf.data.size:
        return leaf.form
    values = ", ".join(map(repr, leaf.data.ravel()[:6].tolist()))
    return f"{leaf.form}: {values}{', ...' if leaf.data.size > 6 else ''}"
