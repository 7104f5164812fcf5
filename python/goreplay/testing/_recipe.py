"""Writes out a scenario in enough detail for a user to repeat it on their own class."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ._outcomes import described
from ._scenario import Op, Scenario


def recipe(scenario: Scenario, count: int, has_rng: bool = False) -> Iterator[str]:
    """Lines for the seeds, the constructor, the first `count` operations, and the steps added."""
    seed, ops = scenario.seed, scenario.ops[:count]
    yield f"  After random.seed({seed}) and np.random.seed({seed}):"
    yield f"    0  {scenario.constructor()}"
    if has_rng:
        yield f"       .rng = np.random.RandomState({seed + 1})"
    for number, op in enumerate(ops, 1):
        yield f"  {number:3}  {op.text}"
    if arguments := _arguments(ops):
        data = f", with {scenario.data}," if scenario.data else ""
        yield f"  The steps{data} all differ, and are passed as:"
        width = max(map(len, arguments))
        for name, forms in arguments.items():
            usual, *others = sorted(forms, key=lambda form: -len(forms[form]))
            exceptions = [f"{form} in {_listed(forms[form])}" for form in others]
            yield f"    {name:{width}}  {', but '.join([usual, *exceptions])}"


def _arguments(ops: Sequence[Op]) -> dict[str, dict[str, list[int]]]:
    """For each argument of the adding method: the forms that it takes, and in which steps."""
    arguments: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for steps, values in (op.adds for op in ops if op.adds):
        for step in steps:
            for name, value in values(step).items():
                form = repr(value) if isinstance(value, bool) else described(value)
                arguments[name][form].append(step)
    return arguments


def _listed(steps: Sequence[int]) -> str:
    return f"step{'s' * (len(steps) > 1)} {', '.join(map(str, steps))}"
