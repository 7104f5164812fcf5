"""Tells a copy of an original from a class that only has the same method names.

Nearly every replay memory has `push` and `sample`. One that takes other arguments is not a faulty
copy, and comparing it would only report the errors that our own calls cause.
"""

import inspect
from typing import Any

from ._play import play
from ._recipe import recipe
from ._scenario import Family

# What a sampler raises when it unpacks or stacks steps that are not laid out as it expects.
_OTHER_LAYOUT = (TypeError, ValueError, AttributeError, LookupError)


def misfit(family: Family, theirs: type) -> str | None:
    """Why the class cannot be used as the original is, or None if it can."""
    return _other_arguments(family, theirs) or _fails_at_once(family, theirs)


def _other_arguments(family: Family, theirs: type) -> str | None:
    """Look at the signatures alone, so that nothing is called with arguments it cannot take."""
    use, lines = family.first_use, []
    if not _takes(theirs, len(use.args), use.keywords):
        ours = family.replacement()
        lines += [f"    yours:    {_call('__init__', theirs)}"]
        lines += [f"    goreplay: {_call('__init__', ours)}"]
    for name, arguments in family.methods.items():
        method = getattr(theirs, name, None)
        plain = inspect.isfunction(inspect.getattr_static(theirs, name, None))
        if plain and not _takes(method, 1 + len(arguments), {}):
            lines += [f"    yours:    {_call(name, method, skip=1)}"]
            lines += [f"    goreplay: {name}({', '.join(arguments)})"]
    return "\n".join(["  It takes other arguments:", *lines]) if lines else None


def _takes(function: Any, count: int, keywords: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*range(count), **keywords)
    except TypeError:
        return False
    except ValueError:  # a function written in C may have no signature
        pass
    return True


def _call(name: str, function: Any, skip: int = 0) -> str:
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    return f"{name}{inspect.Signature([x.replace(annotation=x.empty) for x in parameters])}"


def _fails_at_once(family: Family, theirs: type) -> str | None:
    """A signature such as `push(*args)` takes anything, so try the simplest use as well."""
    outcomes = play(theirs, family.first_use)
    at, last = len(outcomes) - 1, outcomes[-1]
    sampling = at == len(family.first_use.ops)
    if last.error is None or (sampling and not isinstance(last.error, _OTHER_LAYOUT)):
        return None
    lines = [
        "  It expects other arguments, or cannot run here: the original's simplest use fails.",
        *recipe(family.first_use, at),
        f"  Operation {at} {last.summary()}",
    ]
    return "\n".join(lines)
