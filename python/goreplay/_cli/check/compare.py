"""Runs each class that may be a copy of an original beside its replacement."""

import ast
import inspect
from collections.abc import Iterator
from pathlib import Path

from ..._base.devices import import_torch
from ...testing import _families
from ...testing._verdict import Verdict, judge
from . import importing, needed, words
from .absent import AbsentBase
from .code import Code, Function, last_name, position
from .source import CannotCheckError

_PLAIN_BASES = {"ABC", "Enum", "Exception", "Generic", "NamedTuple", "Protocol", "object"}
_LIBRARIES = {"gym", "gymnasium", "torch", "typing"}


def verdicts(path: Path, code: Code) -> Iterator[Verdict]:
    """Nothing is imported unless the syntax tree shows a class that may have the right methods."""
    definitions = list(_possible_copies(code))
    if not definitions:
        return
    try:
        import_torch("the parity check")
    except ImportError as error:
        raise CannotCheckError(str(error)) from error
    with importing.imported(path, needed.module(code, definitions)) as (module, absent):
        values = (vars(module).get(definition.name) for definition in definitions)
        classes = dict.fromkeys(value for value in values if isinstance(value, type))
        known = [
            cls for cls in classes if _families.candidates(cls) and not inspect.isabstract(cls)
        ]
        for cls in known or classes:
            if issubclass(cls, AbsentBase):
                raise CannotCheckError(
                    f"{cls.__name__} in {path} has a base class from a module that cannot be "
                    f"found: {', '.join(absent.names)}"
                )
        for cls in known:
            verdict = _best(cls)
            if absent.needed:
                raise CannotCheckError(
                    f"{cls.__name__} in {path} uses a module that cannot be found: {absent.needed}"
                )
            yield verdict


def _possible_copies(code: Code) -> Iterator[ast.ClassDef]:
    wanted = [set(family.methods) for family in _families.FAMILIES]
    known, traits = set[str]().union(*wanted), dict[ast.ClassDef, set[str]]()
    for cls in sorted(code.classes, key=position):
        has = traits[cls] = _traits(code, cls, known).union(*(traits[x] for x in code.bases(cls)))
        # It may inherit the rest. Do not import an agent or a network just to find out.
        may_inherit = "foreign base" in has and (
            words.is_memory(cls.name) or has & {"memory base", *known} or "public" not in has
        )
        if not (code.function(cls) or code.owner(cls)) and (
            may_inherit or any(map(has.issuperset, wanted))
        ):
            yield cls


def _traits(code: Code, cls: ast.ClassDef, methods: set[str]) -> set[str]:
    """Which of these methods the class itself has, and what else its subclasses inherit."""
    functions = {x.name for x in cls.body if isinstance(x, Function)}
    # A method may also be assigned, as in `push = append` or `Memory.sample = sample`.
    assigned = {last_name(x) for y in cls.body if isinstance(y, ast.Assign) for x in y.targets}
    assigned |= {x for x in methods if code.attribute_of(x, frozenset([cls.name]))}
    found = methods & (functions | assigned) | {"public" for x in functions if x[0] != "_"}
    own = {x.name for x in code.bases(cls)} | _PLAIN_BASES
    for base in cls.bases:
        base = base.value if isinstance(base, ast.Subscript) else base
        library = code.qualified(base).partition(".")[0] in _LIBRARIES
        if not (library or isinstance(base, ast.Call) or last_name(base) in own):
            found |= {"foreign base", *["memory base"] * words.is_memory(last_name(base))}
    return found


def _best(cls: type) -> Verdict:
    tried = []
    for family in _families.candidates(cls):
        tried.append(judge(family, cls, family.replacement()))
        if not tried[-1].difference:
            return tried[-1]
    return next((verdict for verdict in tried if verdict.comparable), tried[0])
