"""What the kit knows about one original: its methods, its operations and its faults."""

import importlib
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ._outcomes import Outcome


@dataclass
class Side:
    """One memory in the middle of a scenario."""

    memory: Any = None
    sample: Any = None  # the latest, whose indices an update passes back


@dataclass(frozen=True)
class Op:
    """One operation. `call` makes its own arguments, so that two sides never share any."""

    text: str
    call: Callable[[Side], Any]
    weights: str | None = None  # the path of the part of the result that may be rounded
    may_raise: bool = False
    needs: str | None = None  # an attribute that a copy may have dropped
    if_missing: Literal["skip", "stop"] = "skip"
    may_hang: bool = False


@dataclass(frozen=True)
class Scenario:
    """A constructor call and the operations after it."""

    args: tuple[Any, ...]
    ops: Sequence[Op]
    keywords: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    data: str = ""  # what is pushed, in words
    needs: str | None = None  # a constructor parameter that a copy may have dropped

    def constructor(self) -> str:
        keywords = (f"{name}={value!r}" for name, value in self.keywords.items())
        return f"__init__({', '.join([*map(repr, self.args), *keywords])})"


@dataclass(frozen=True, eq=False)
class Probe:
    """A scenario whose last operation meets a fault. `symptom` knows the fault by its outcome."""

    scenario: Scenario
    symptom: Callable[[Outcome], bool]


@dataclass(frozen=True, eq=False)
class Fault:
    """A fault that goreplay corrects.

    Where a copy has it, the scenarios keep clear of it. One that they cannot keep clear of has an
    `imitate`, which puts it back into goreplay's class so that everything else can be compared.
    """

    text: str
    probes: Sequence[Probe]
    imitate: Callable[[type], type] | None = None
    refused: bool = False  # whether the correction is an error


@dataclass(frozen=True, eq=False)
class Family:
    """One original, its copies and its replacement."""

    module: str
    name: str
    methods: tuple[str, ...]
    scenario: Callable[[random.Random, Sequence[Fault]], Scenario]  # avoids those faults
    faults: Sequence[Fault] = field(default=(), repr=False)
    # Scenarios that pass errors with the sign given, 1 or -1, and then sample.
    signed: Callable[[int], Sequence[Scenario]] = lambda sign: ()

    @property
    def path(self) -> str:
        return f"goreplay.compat.{self.module}"

    def replacement(self) -> type:
        found: type = getattr(importlib.import_module(self.path), self.name)
        return found


def rounds(rng: random.Random, capacity: int) -> Iterator[range]:
    """The numbers of the steps to add before each round of sampling. They lap the ring."""
    start = 0
    for _ in range(rng.randint(3, 8)):
        count = rng.choice([1, 1, 2, 3, capacity // 2 + 1, capacity, capacity + 1])
        yield range(start, start + count)
        start += count


def adding(method: str, steps: range, values: Callable[[int], Sequence[Any]]) -> Op:
    def call(side: Side) -> None:
        for step in steps:
            getattr(side.memory, method)(*values(step))

    which = f"step {steps[0]}" if len(steps) == 1 else f"steps {steps[0]} to {steps[-1]}"
    return Op(f"{method}({which})", call)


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


LENGTH = Op("len()", lambda side: len(side.memory), needs="__len__")
TREE_TOTAL = Op(".tree.total()", lambda side: float(side.memory.tree.total()), needs="tree")
