"""The building blocks of a parity check.

An *original* is a public replay memory that a class in `goreplay.compat` replaces, and a *copy* is
a user's version of it. A *scenario* is a list of operations that is run on both the copy
("theirs") and the replacement ("ours"). A *family* holds all that is known about one original.
"""

import importlib
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ._outcomes import Outcome, described

Step = Callable[
    [int], dict[str, Any]
]  # from a step's number to the arguments that add it, in order


@dataclass
class Side:
    """One of the two memories being compared, while a scenario runs on it."""

    memory: Any = None
    sample: Any = None  # the latest sample, whose indices the next priority update uses


@dataclass(frozen=True)
class Op:
    """One operation. `call` builds fresh arguments, so the two memories never share an array."""

    text: str
    call: Callable[[Side], Any]
    weights: str | None = None  # where the result has importance weights, which may be rounded
    may_raise: bool = False
    needs: str | None = None  # skip the operation if the copy lacks this attribute
    if_missing: Literal["skip", "stop"] = "skip"
    may_hang: bool = False  # the original loops for ever here, so give up early
    adds: tuple[range, Step] | None = None  # the steps that it adds, for the report to describe


@dataclass(frozen=True)
class Scenario:
    """A constructor call and the operations after it."""

    args: tuple[Any, ...]
    ops: Sequence[Op]
    keywords: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    data: str = ""  # what is pushed, in words
    needs: str | None = None  # skip the scenario if the copy's constructor lacks this parameter

    def constructor(self) -> str:
        keywords = (f"{name}={value!r}" for name, value in self.keywords.items())
        return f"__init__({', '.join([*map(repr, self.args), *keywords])})"


@dataclass(frozen=True, eq=False)
class Probe:
    """A short scenario whose last operation triggers a fault, which `symptom` then recognises."""

    scenario: Scenario
    symptom: Callable[[Outcome], bool]


@dataclass(frozen=True, eq=False)
class Fault:
    """A fault that goreplay corrects.

    If a copy has the fault, the scenarios avoid triggering it. Some faults affect every sample and
    cannot be avoided. For those, `imitate` makes a subclass of goreplay's class that has the fault
    too, so that everything else can still be compared.
    """

    text: str
    probes: Sequence[Probe]
    imitate: Callable[[type], type] | None = None
    refused: bool = False  # whether goreplay corrects it by raising an error


@dataclass(frozen=True, eq=False)
class Family:
    """One original, its copies and its replacement."""

    module: str
    name: str
    methods: dict[str, tuple[str, ...]]  # those that identify it, with their arguments
    # Fills a memory and samples it, with no corner cases. Any copy of the original can do this.
    first_use: Scenario
    # Makes a random scenario that triggers none of the given faults.
    scenario: Callable[[random.Random, Sequence[Fault]], Scenario]
    faults: Sequence[Fault] = field(default=(), repr=False)
    # Makes scenarios whose TD errors have the given sign, 1 or -1, to see if a copy takes abs().
    signed: Callable[[int], Sequence[Scenario]] = lambda sign: ()
    advice: str = ""  # what a user must do besides changing the import

    @property
    def path(self) -> str:
        return f"goreplay.compat.{self.module}"

    def replacement(self) -> type:
        found: type = getattr(importlib.import_module(self.path), self.name)
        return found


def rounds(rng: random.Random, capacity: int) -> Iterator[range]:
    """Yield the step numbers to add before each round of sampling, usually past the capacity."""
    start = 0
    for _ in range(rng.randint(3, 8)):
        count = rng.choice([1, 1, 2, 3, capacity // 2 + 1, capacity, capacity + 1])
        yield range(start, start + count)
        start += count


def adding(method: str, steps: range, values: Step, **options: Any) -> Op:
    def call(side: Side) -> None:
        for step in steps:
            getattr(side.memory, method)(*values(step).values())

    which = f"step {steps[0]}" if len(steps) == 1 else f"steps {steps[0]} to {steps[-1]}"
    return Op(f"{method}({which})", call, adds=(steps, values), **options)


def updating(method: str, indices: str, errors: Any, call: Callable[[Side], None]) -> Op:
    return Op(f"{method}({indices}, {described(errors, numbers=True)})", call)


def sampling(method: str, *args: Any, **options: Any) -> Op:
    def call(side: Side) -> Any:
        side.sample = getattr(side.memory, method)(*args)
        return side.sample

    return Op(f"{method}({', '.join(map(repr, args))})", call, **options)


def reading(name: str) -> Op:
    return Op(f".{name}", lambda side: getattr(side.memory, name), needs=name)


def setting(name: str, value: Any) -> Op:
    return Op(f".{name} = {value!r}", lambda side: setattr(side.memory, name, value), needs=name)


def raised(outcome: Outcome) -> bool:
    return outcome.error is not None


def hung(outcome: Outcome) -> bool:
    return outcome.hung


def returned(value: Any) -> Callable[[Outcome], bool]:
    return lambda outcome: bool(outcome.leaves) and outcome.data("result").tolist() == value


def one_slot(scenario: Scenario) -> Fault:
    """The fault of most sum trees: with one leaf, an update looks for a parent of the root."""
    probe = Probe(scenario, lambda outcome: raised(outcome) or hung(outcome))
    return Fault("a memory with a capacity of 1 fails.", [probe])


LENGTH = Op("len()", lambda side: len(side.memory), needs="__len__")
TREE_TOTAL = Op(".tree.total()", lambda side: float(side.memory.tree.total()), needs="tree")
