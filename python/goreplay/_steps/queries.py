"""Checks the arguments of the methods that read steps, and turns them into a Query."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from .._base import checks
from .._native.constants import ROW_PARTS
from .._native.replay import OPTIONAL_PARTS, Query
from ..batch import Batch
from ..hindsight import Hindsight
from .settings import Settings

__all__ = [
    "LARGE_PARTS",
    "Query",
    "check_size",
    "checked_hindsight",
    "of_options",
    "sequences",
    "skips",
    "transitions",
    "with_missing",
]

_FIELDS = [field.name for field in dataclasses.fields(Batch)]
# The fields that `fields=` can leave out, and the bit of each in Query.skip.
_LARGE = {
    name: 1 << ROW_PARTS.index(name) for name in ("obs", "action", "next_obs", *OPTIONAL_PARTS)
}
LARGE_PARTS = sum(_LARGE.values())
_DEFAULTS = tuple(Query._field_defaults.values())


def transitions(
    settings: Settings,
    n_step: Any,
    gamma: Any,
    fields: Any = None,
    beta: float | None = None,
    batches: Any = None,
    overlap: Any = False,
    newest: Any = None,
) -> Query:
    """A query for single steps or n-step windows.

    With a `beta`, which the caller must have checked, it draws steps. Without, it reads given ids.
    """
    drawing = (
        beta is not None,
        beta or 0.0,
        settings.gamma if gamma is None else checks.real("gamma", gamma, 0, 1),
        settings.n_step if n_step is None else checks.count("n_step", n_step, checks.MAX_CAPACITY),
    )
    if fields is None and batches is None and overlap is False and newest is None:
        return tuple.__new__(Query, drawing + _DEFAULTS)  # a third of the time of Query(...)
    return Query(
        *drawing,
        skip=0 if fields is None else _skipped(fields),
        batches=0 if batches is None else checks.integer("batches", batches, 1, checks.MAX_BATCH),
        overlap=int(checks.flag("overlap", overlap)),
        newest=0 if newest is None else checks.count("newest", newest, 2**62),
    )


def sequences(
    settings: Settings,
    length: Any,
    burn_in: Any,
    cross_episodes: Any,
    fields: Any = None,
    beta: float | None = None,
    batches: Any = None,
    full: Any = False,
    overlap: Any = False,
    newest: Any = None,
) -> Query:
    """A query for sequences. `beta` means what it does for `transitions`."""
    query = transitions(settings, 1, None, fields, beta, batches, overlap, newest)._replace(
        length=checks.integer("length", length, 1, checks.MAX_BATCH),
        burn_in=checks.integer("burn_in", burn_in, 0, checks.MAX_BATCH),
        cross_episodes=checks.flag("cross_episodes", cross_episodes),
        full=checks.flag("full", full),
    )
    return query._replace(overlap=query.burn_in + query.length) if query.overlap else query


def with_missing(query: Query, missing: Any) -> Query:
    """A query by id, with the argument `missing`."""
    masks = checks.choice("missing", missing, "raise", "mask") == "mask"
    return query._replace(mask=True) if masks else query


def checked_hindsight(hindsight: Any) -> Hindsight | None:
    if hindsight is None or isinstance(hindsight, Hindsight):
        return hindsight
    raise TypeError(f"hindsight must be a Hindsight(compute_reward), not {hindsight!r:.80}")


def of_options(
    settings: Settings, beta: float, options: dict[str, Any]
) -> tuple[Query, Hindsight | None]:
    """What to draw, for the options of `sample` or, if they have a length, of sequences."""
    known: dict[str, Any] = {"fields": None, "batches": None, "overlap": False, "newest": None}
    if options.get("length") is None:
        known |= {"n_step": None, "gamma": None, "hindsight": None}
        options = {name: value for name, value in options.items() if name != "length"}
        build: Any = transitions
    else:
        known |= {"length": None, "burn_in": 0, "cross_episodes": False, "full": False}
        build = sequences
    if unknown := [name for name in options if name not in known]:
        raise TypeError(
            f"prefetch got {unknown[0]!r}. It takes ahead, beta, batches, fields, overlap and "
            "newest, and then either n_step, gamma and hindsight or, for sequences, length with "
            "burn_in, cross_episodes and full"
        )
    known |= options
    hindsight = checked_hindsight(known.pop("hindsight", None))
    return build(settings, **known, beta=beta), hindsight


def _skipped(fields: Any) -> int:
    try:
        if isinstance(fields, Mapping):  # it would seem to choose among the keys inside a field
            raise TypeError
        names = [fields] if isinstance(fields, str) else list(fields)
    except TypeError:
        raise TypeError(f"fields must be a list of names, not {fields!r:.80}") from None
    for name in names:
        if not isinstance(name, str) or name not in _FIELDS:
            raise ValueError(f"fields: a Batch has no {name!r:.80}. It has {', '.join(_FIELDS)}")
    return sum(bit for name, bit in _LARGE.items() if name not in names)


def skips(query: Query, field: str) -> bool:
    """Whether a field of the Batch is to be None."""
    return bool(query.skip & _LARGE.get(field, 0))


def check_size(count: int, query: Query) -> int:
    """The number of steps in `count` transitions or sequences. Raises if that is too many."""
    steps = count * max(query.burn_in + query.length, 1) * max(query.batches, 1)
    if steps > checks.MAX_BATCH:
        raise ValueError(f"a batch can have {checks.MAX_BATCH} steps, not {steps}")
    return steps
