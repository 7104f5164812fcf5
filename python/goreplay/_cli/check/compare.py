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
from .code import Code, Function, last_name
from .source import CannotCheckError

_PLAIN_BASES = {"ABC", "Enum", "Exception", "Generic", "NamedTuple", "Protocol", "object"}
_LIBRARIES = {"gym", "gymnasium", "torch", "typing"}


def verdicts(path: Path, code: Code) -> Iterator[Verdict]:
    """Nothing is imported unless the syntax tree shows a class that may have the right methods."""
    definitions = [cls for cls in code.classes if _may_be_a_copy(code, cls)]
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


def _may_be_a_copy(code: Code, cls: ast.ClassDef) -> bool:
    if code.function(cls) or code.owner(cls):
        return False
    methods, bases = _members(code, cls), _bases_elsewhere(code, cls)
    if any(methods.issuperset(family.methods) for family in _families.FAMILIES):
        return True
    # It may inherit the rest. Do not import an agent or a network just to find that it does not.
    return bool(bases) and (
        any(map(words.is_memory, [cls.name, *bases]))
        or any(methods.intersection(family.methods) for family in _families.FAMILIES)
        or all(name.startswith("_") for name in _members(code, cls, functions_only=True))
    )


def _members(code: Code, cls: ast.ClassDef, functions_only: bool = False) -> set[str]:
    statements = [statement for each in code.lineage(cls) for statement in each.body]
    names = {statement.name for statement in statements if isinstance(statement, Function)}
    if functions_only:
        return names
    # A method may also be assigned, as in `push = append` or `Memory.sample = sample`.
    names.update(last_name(x) for y in statements if isinstance(y, ast.Assign) for x in y.targets)
    attributes = (node for node in code.nodes if isinstance(node, ast.Attribute))
    return names | {node.attr for node in attributes if last_name(node.value) == cls.name}


def _bases_elsewhere(code: Code, cls: ast.ClassDef) -> list[str]:
    """The names of the base classes whose methods this file does not show."""
    lineage, found = code.lineage(cls), []
    for each in lineage:
        own = {other.name for other in lineage - {each}} | _PLAIN_BASES
        for base in each.bases:
            base = base.value if isinstance(base, ast.Subscript) else base
            library = code.qualified(base).partition(".")[0] in _LIBRARIES
            if not (library or isinstance(base, ast.Call) or last_name(base) in own):
                found.append(last_name(base))
    return found


def _best(cls: type) -> Verdict:
    tried = []
    for family in _families.candidates(cls):
        tried.append(judge(family, cls, family.replacement()))
        if not tried[-1].difference:
            return tried[-1]
    return next((verdict for verdict in tried if verdict.comparable), tried[0])
