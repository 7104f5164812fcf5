"""Lets `random.sample` hand a container its draws, and get all the items in one call.

For a batch of over a twelfth of a sequence, Python's own code first lists every item. That costs
the built-ins next to nothing, but a container would have to unpack all that it holds.
"""

import copy
import random
import types
from typing import Any

HOOK = "_goreplay_sample"


# This code runs with the globals of the module `random`, so it names only built-ins.
def sample(self: Any, population: Any, k: Any, *, _standard: Any = None, **options: Any) -> Any:
    hook = getattr(type(population), "_goreplay_sample", None)
    if hook is None or options:
        return _standard(self, population, k, **options)
    return hook(population, self, k)


def _install() -> None:
    """The function is changed in place, since `from random import sample` may have come first."""
    function: Any = random.Random.sample
    if getattr(function, "__globals__", None) is not vars(random) or vars(function):
        return  # somebody else has replaced or wrapped it
    standard = types.FunctionType(function.__code__, vars(random), None, function.__defaults__)
    standard.__kwdefaults__ = copy.copy(function.__kwdefaults__)
    function.__wrapped__ = standard  # for `help` and `inspect.signature`
    function.__kwdefaults__ = {**function.__kwdefaults__, "_standard": standard}
    function.__code__ = sample.__code__


_install()
