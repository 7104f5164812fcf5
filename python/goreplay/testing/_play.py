"""Runs a scenario on a class with seeded random generators, and compares two such runs."""

import contextlib
import copy
import dataclasses
import math
import random
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._base.devices import import_torch
from .._base.warnings import warnings_ignored
from . import _watchdog
from ._outcomes import Mismatch, Outcome, freeze, mismatch
from ._recipe import recipe
from ._scenario import Op, Scenario, Side

TIMEOUT = 20.0  # seconds for one operation
# Seconds of CPU time for an operation in which the original is known to loop for ever. A copy that
# has corrected the loop returns at once, so there is no need to wait for the whole TIMEOUT.
KNOWN_HANG = 0.5


class Difference(NamedTuple):
    scenario: Scenario
    at: int  # the number of the operation that differs, where 0 is the constructor
    found: Mismatch
    theirs: Outcome
    ours: Outcome

    def __str__(self) -> str:
        text = self.scenario.ops[self.at - 1].text if self.at else self.scenario.constructor()
        return "\n".join(
            [
                *recipe(self.scenario, self.at, "`memory.rng`" in self.ours.generators),
                f"  The first difference is in operation {self.at}, {text}",
                f"    at:       {self.found.where}",
                f"    yours:    {self.found.theirs}",
                f"    goreplay: {self.found.ours}",
            ]
        )


@contextlib.contextmanager
def generators_kept() -> Iterator[None]:
    torch = import_torch("the parity check")
    python, numpy, tensors = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(tensors)


@contextlib.contextmanager
def _one_torch_thread() -> Iterator[None]:
    """On a busy machine, torch's threads take twenty times as long over these small tensors."""
    torch = import_torch("the parity check")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def play(cls: type, scenario: Scenario) -> list[Outcome]:
    """The outcomes of the constructor and each operation, up to a hang or an unexpected error."""
    torch, side, outcomes = import_torch("the parity check"), Side(), list[Outcome]()

    def construct(side: Side) -> None:
        side.memory = cls(*copy.deepcopy(scenario.args), **scenario.keywords)
        if isinstance(getattr(side.memory, "rng", None), np.random.RandomState):
            # Replace it, since drawing from the memory's own would disturb the user's program.
            side.memory.rng = np.random.RandomState(scenario.seed + 1)

    def job(allow: _watchdog.Allow) -> None:
        for op in [Op("", construct), *scenario.ops]:
            allow(TIMEOUT, KNOWN_HANG if op.may_hang else math.inf)
            outcome = _attempt(op, side)
            allow(TIMEOUT, math.inf)
            outcome.generators = _checksums(side.memory)
            # No original draws from torch's generator, so it is enough to see whether it moved.
            outcome.generators["torch's generator"] = int(
                not torch.equal(untouched, torch.get_rng_state())
            )
            outcomes.append(outcome)
            failed = outcome.error is not None and not op.may_raise
            if failed or (outcome.skipped and op.if_missing == "stop"):
                return

    # Old code warns on new libraries, and the caller's filters may turn that into errors.
    with generators_kept(), _one_torch_thread(), warnings_ignored():
        random.seed(scenario.seed)
        np.random.seed(scenario.seed)
        untouched = torch.get_rng_state()
        return outcomes if _watchdog.finishes(job, TIMEOUT) else [*outcomes, Outcome(hung=True)]


def _attempt(op: Op, side: Side) -> Outcome:
    try:
        if op.needs and not hasattr(side.memory, op.needs):
            return Outcome(skipped=True)
        return Outcome(freeze(op.call(side), op.weights))
    except (Exception, SystemExit) as error:
        return Outcome(error=error)


def _checksums(memory: Any) -> dict[str, int]:
    sums = {"`random`": zlib.crc32(np.array(random.getstate()[1], "<u4").tobytes())}
    numpy: dict[str, Any] = {"`np.random`": np.random}
    if isinstance(getattr(memory, "rng", None), np.random.RandomState):
        numpy["`memory.rng`"] = memory.rng
    for name, generator in numpy.items():
        _, words, position, *_ = generator.get_state()
        sums[name] = zlib.crc32(words.tobytes(), position)
    return sums


def first_difference(theirs: type, ours: type, scenario: Scenario) -> Difference | None:
    their_outcomes = play(theirs, scenario)
    # Skip on goreplay's side what the user's class lacks, or it would draw extra random numbers.
    ops = [
        Op(f"({op.text} is left out)", lambda side: None)
        if outcome.skipped
        else dataclasses.replace(op, may_hang=False)
        for op, outcome in zip(scenario.ops, their_outcomes[1:], strict=False)
    ]
    played = dataclasses.replace(scenario, ops=ops)
    pairs = zip(their_outcomes, play(ours, played), strict=False)
    for at, (their_outcome, our_outcome) in enumerate(pairs):
        if found := mismatch(their_outcome, our_outcome, at > 0 and ops[at - 1].may_raise):
            return Difference(played, at, found, their_outcome, our_outcome)
    return None
