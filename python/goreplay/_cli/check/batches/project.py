"""What a batch edit is given, and the questions whose answers may lie in another file."""

import ast
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..code import Code, Function, last_name
from ..source import Source

_IMPORT = r"\b(?:from|import) [\w., ]*\b{}\b"
Classes = set[ast.ClassDef] | None  # None if a value may be of a class that is not known


class File(NamedTuple):
    source: Source
    code: Code


class Member(NamedTuple):
    """One member of the stored step, as seen in the real run."""

    name: str | int  # a field's name, a dict's key, or a position in a plain tuple or list
    kind: str  # "array", "tensor", "number", "numbers" (a list or tuple of them) or "other"
    optional: bool  # it was None in some steps
    shape: tuple[int, ...] | None  # None if the shapes differ
    dtype: str | None = None  # of an array, if it was the same in all steps


class CannotRewriteError(Exception):
    """The edited program might mean something else."""


class Project:
    def __init__(self, files: Mapping[Path, File]) -> None:
        self.files = files
        self._codes = [file.code for file in files.values()]
        self._all_classes = [cls for code in self._codes for cls in code.classes]
        self._known: dict[ast.AST, Classes] = {}

    def path(self, node: ast.AST) -> Path:
        return next(path for path, file in self.files.items() if node in file.code.parent)

    def code(self, node: ast.AST) -> Code:
        return self.files[self.path(node)].code

    def _original_name(self, node: ast.expr) -> str:
        return self.code(node).qualified(node).rpartition(".")[2] or last_name(node)

    # Named tuples

    def named_tuples(self) -> Iterator[tuple[str, list[str] | None]]:
        """The name and fields of each. They are None if they are not written out."""
        for code in self._codes:
            for call in code.calls:
                parent = code.parent[call]
                if last_name(call.func) == "namedtuple" and isinstance(parent, ast.Assign):
                    yield last_name(parent.targets[0]), _field_names(code, call)
        for cls in self._all_classes:
            if [*map(last_name, cls.bases)] == ["NamedTuple"]:
                yield cls.name, [last_name(x.target) for x in cls.body if type(x) is ast.AnnAssign]

    def fields(self, function: ast.expr) -> list[str] | None:
        """Those of the named tuple that a call of this makes."""
        name = self._original_name(function)
        found = [fields for each, fields in self.named_tuples() if each == name]
        return found[0] if found and found.count(found[0]) == len(found) else None

    # Who calls what

    def callers(self, method: Function) -> Iterator[ast.Call]:
        """The calls that reach this method and no other, whichever way the program goes."""
        for code in self._codes:
            for node in code.attributes.get(method.name, ()):
                if (call := code.method_call(node.value)) and self.callee(call) is method:
                    yield call

    def callee(self, call: ast.Call) -> Function | None:
        """The one function or method of the project that this can call."""
        code, function = self.code(call), call.func
        found: set[ast.stmt | None] = set()
        if isinstance(function, ast.Attribute) and not code.qualified(function):
            found = {self._method(x, function.attr) for x in self._classes(function.value) or ()}
        elif full_name(code, function):
            *module, name = full_name(code, function).split(".")
            codes = [y.code for x, y in self.files.items() if module[-1:] == [x.stem]]
            nodes = (y for x in (codes if module else [code]) for y in x.nodes)
            found = {x for x in nodes if isinstance(x, Function) and x.name == name}
            if any(isinstance(self.code(x).parent[x], ast.ClassDef) for x in found if x):
                return None
        only = found.pop() if len(found) == 1 else None
        return only if isinstance(only, ast.FunctionDef) and not only.decorator_list else None

    def is_only_caller(self, call: ast.Call, function: Function) -> bool:
        """Whether nothing else uses the function, even in a file that did not run."""
        owner = self.code(function).parent[function]
        family = self._subclasses(owner) if isinstance(owner, ast.ClassDef) else set()
        if any(self._library_may_call(cls, function.name) for cls in family):
            return False
        for code in self._codes:
            for node in code.attributes.get(function.name, ()) if family else code.nodes:
                if node is call.func or function.name != last_name(node):
                    continue
                found = self._classes(node.value) if isinstance(node, ast.Attribute) else None
                if found is None or found & family:
                    return False
        name, module = re.escape(function.name), re.escape(self.path(function).stem)
        return not any(
            re.search(rf"\b{name}\b", text)
            # A file with a function of its own by that name means its own, unless it imports ours.
            and (not re.search(rf"def {name}\b", text) or re.search(_IMPORT.format(module), text))
            for text in self._other_texts
        )

    def _library_may_call(self, cls: ast.ClassDef, method: str) -> bool:
        harmless = {"ABC", "object", *(x.name for x in self._all_classes)}
        harmless |= set() if method == "forward" else {"Module"}
        bases = {self._original_name(y) for x in self._bases(cls) for y in x.bases}
        return method.startswith("__") or not bases <= harmless

    @cached_property
    def _other_texts(self) -> list[str]:
        """Those of the scripts and notebooks that lie with the files that ran."""
        ran, texts = {path.resolve() for path in self.files}, []
        for folder, inner, names in os.walk(os.path.commonpath([x.parent for x in ran])):
            is_environment = "pyvenv.cfg" in names or "conda-meta" in inner
            inner[:] = [] if is_environment else [x for x in inner if not x.startswith(".")]
            for path in (Path(folder, x) for x in names if x.endswith((".py", ".ipynb"))):
                if path not in ran and path.is_file() and os.access(path, os.R_OK):
                    texts.append(path.read_text("latin-1"))
        return texts

    def _bases(self, cls: ast.ClassDef) -> list[ast.ClassDef]:
        """The class, and then all that it inherits from."""
        found = [cls]
        for each in found:
            names = [self._original_name(base) for base in each.bases]
            found += [x for x in self._all_classes if x.name in names and x not in found]
        return found

    def _subclasses(self, cls: ast.ClassDef) -> set[ast.ClassDef]:
        return {x for x in self._all_classes if x is cls or (x.bases and cls in self._bases(x))}

    def _method(self, cls: ast.ClassDef, name: str) -> ast.stmt | None:
        body = (x for each in self._bases(cls) for x in reversed(each.body))
        return next((x for x in body if isinstance(x, Function) and x.name == name), None)

    def _classes(self, node: ast.AST | None) -> Classes:
        if node is None:
            return None
        if node not in self._known:
            self._known[node] = None  # for a value that depends on itself
            self._known[node] = self._find_classes(node)
        return self._known[node]

    def _union(self, nodes: Iterable[ast.AST | None]) -> Classes:
        found = [self._classes(node) for node in nodes]
        return None if not found or None in found else {y for x in found for y in x or ()}

    def _find_classes(self, node: ast.AST) -> Classes:
        code = self.code(node)
        match node:
            case ast.Constant(value=None):
                return set()
            case ast.IfExp():
                return self._union([node.body, node.orelse])
            case ast.Call():
                name = self._original_name(node.func)
                return {cls for cls in self._all_classes if cls.name == name} or None
            case ast.Name() if code.is_self(node) and (owner := code.owner(node)):
                return self._subclasses(owner)
            case ast.Name():
                bindings = code.assignments(node)
                return self._union(x if type(x) is ast.arg else code.assigned(x) for x in bindings)
            case ast.Attribute():
                return self._union(self.assigned_to(node))
            case ast.arg():
                return self._union(self._arguments(node))
        return None

    def assigned_to(self, node: ast.Attribute) -> Iterator[ast.expr | None]:
        """What any file assigns to this attribute of what may be the same object."""
        owners = self._classes(node.value)
        for code in self._codes:
            for other in code.attributes.get(node.attr, ()):
                if type(other.ctx) is ast.Store and type(code.parent[other]) is not ast.AugAssign:
                    others = self._classes(other.value)
                    if owners is None or others is None or owners & others:
                        yield code.assigned(other)

    def _arguments(self, parameter: ast.arg) -> Iterator[ast.expr | None]:
        code = self.code(parameter)
        function = code.parent[code.parent[parameter]]
        if not isinstance(function, Function):
            return
        cls, own = code.parent[function], function.args
        positional = [*own.posonlyargs, *own.args][isinstance(cls, ast.ClassDef) :]
        for call in (x for each in self._codes for x in each.calls if self._may_call(x, function)):
            given: dict[str | None, ast.expr] = {x.arg: x.value for x in call.keywords}
            given |= {x.arg: y for x, y in zip(positional, call.args, strict=False)}
            is_spread = None in given or any(type(x) is ast.Starred for x in call.args)
            yield given.get(parameter.arg, None if is_spread else code.default(parameter))

    def _may_call(self, call: ast.Call, function: Function) -> bool:
        cls, name = self.code(function).parent[function], last_name(call.func)
        if not isinstance(cls, ast.ClassDef):
            return name == function.name
        family = self._subclasses(cls) if function.name in (name, "__init__") else set()
        if function.name == "__init__" and any(x.name == name for x in family):
            return all(self._method(x, "__init__") is function for x in family if x.name == name)
        if name != function.name or not isinstance(call.func, ast.Attribute):
            return False
        code, receiver = self.code(call), call.func.value
        if isinstance(receiver, ast.Call) and code.is_self(receiver):  # super()
            return code.owner(call) in family - {cls}
        found = self._classes(receiver)
        if found is None:  # such as a dict's `update`, if there are too few arguments for ours
            needed = len(function.args.args) - len(function.args.defaults) - 1
            return len(call.args) + len(call.keywords) >= needed
        return bool(found & family)


def _field_names(code: Code, call: ast.Call) -> list[str] | None:
    given = [*call.args[1:2], *(x.value for x in call.keywords if x.arg == "field_names")]
    try:
        (names,) = (ast.literal_eval(value) for x in given for value in code.values(x))
    except ValueError:
        return None
    return names.replace(",", " ").split() if isinstance(names, str) else list(names)


def called(code: Code, node: ast.AST | None) -> str:
    """The full name of the function that this calls: "numpy.stack", or "zip" for a built-in."""
    return full_name(code, node.func) if isinstance(node, ast.Call) else ""


def full_name(code: Code, function: ast.expr) -> str:
    is_built_in = isinstance(function, ast.Name) and not code.assignments(function)
    return code.qualified(function) or (last_name(function) if is_built_in else "")


def is_only_argument(code: Code, node: ast.expr, *functions: str) -> bool:
    call = code.parent[node]
    is_alone = isinstance(call, ast.Call) and call.args == [node] and not call.keywords
    return is_alone and called(code, call) in functions


def not_none(test: ast.AST) -> ast.expr | None:
    """The `x` of `x is not None`."""
    match test:
        case ast.Compare(ops=[ast.IsNot()], comparators=[ast.Constant(value=None)]):
            return test.left
    return None


def parameter_for(
    code: Code, function: Function, call: ast.Call, argument: ast.expr
) -> ast.arg | None:
    """`code` is the function's."""
    own, is_method = function.args, isinstance(code.parent[function], ast.ClassDef)
    for keyword in (x for x in call.keywords if x.value is argument):
        return next((x for x in (*own.args, *own.kwonlyargs) if x.arg == keyword.arg), None)
    if any(isinstance(x, ast.Starred) for x in call.args):
        return None
    return dict(zip(call.args, [*own.posonlyargs, *own.args][is_method:], strict=False)).get(
        argument
    )
