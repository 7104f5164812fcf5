"""Answers questions about a file's syntax tree: what a name refers to, and who calls what.

Nothing is run, so the answers are approximate. They cover only what is written in this one file.
"""

import ast
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cached_property

Function = ast.FunctionDef | ast.AsyncFunctionDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Binding = ast.Name | ast.arg
_SCOPES = Function | Comprehension | ast.Lambda | ast.ClassDef | ast.Module
_BUILT_IN_METHODS = {*dir(list), *dir(dict), *dir(set), *dir(deque)}
_GENERATORS = {"prng", "rand", "random", "rnd", "rng"}


def last_name(node: ast.AST | None) -> str:
    """The `c` of `a.b.c`, or "" for anything that is not a name."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.arg(arg=name):
            return name
    return ""


def position(node: ast.expr | ast.stmt | ast.arg) -> tuple[int, int]:
    return node.lineno, node.col_offset


class Code:
    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree
        self.nodes = list(ast.walk(tree))
        self.parent = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self.classes = [node for node in self.nodes if isinstance(node, ast.ClassDef)]
        self.calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        self.imports = dict(self._imports())
        self.attributes = defaultdict[str, list[ast.Attribute]](list)
        for node in self.nodes:
            if isinstance(node, ast.Attribute):
                self.attributes[node.attr].append(node)

    def _imports(self) -> Iterator[tuple[str, str]]:
        for node in self.nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    top = alias.name.partition(".")[0]
                    yield (alias.asname, alias.name) if alias.asname else (top, top)
            elif isinstance(node, ast.ImportFrom):
                module = "." * node.level + (f"{node.module}." if node.module else "")
                for alias in node.names:
                    if alias.name == "*" and module == "collections.":
                        yield "deque", "collections.deque"
                    yield alias.asname or alias.name, module + alias.name

    def qualified(self, node: ast.AST | None) -> str:
        """The full name of something imported: "numpy.zeros" for `np.zeros`. Otherwise ""."""
        if isinstance(node, ast.Attribute):
            return f"{start}.{node.attr}" if (start := self.qualified(node.value)) else ""
        if isinstance(node, ast.Name) and not self._assignments(node):
            return self.imports.get(node.id, "")
        return ""

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parent:
            node = self.parent[node]
            yield node

    def statement(self, node: ast.AST) -> ast.stmt:
        return next(x for x in (node, *self.ancestors(node)) if isinstance(x, ast.stmt))

    def function(self, node: ast.AST) -> Function | None:
        return next((x for x in self.ancestors(node) if isinstance(x, Function)), None)

    def owner(self, node: ast.AST) -> ast.ClassDef | None:
        return next((x for x in self.ancestors(node) if isinstance(x, ast.ClassDef)), None)

    def call_of(self, argument: ast.AST) -> ast.Call | None:
        """The call that this node is an argument of."""
        parent = self.parent[argument]
        parent = self.parent[parent] if isinstance(parent, ast.keyword) else parent
        return parent if isinstance(parent, ast.Call) and parent.func is not argument else None

    def method_call(self, receiver: ast.AST) -> ast.Call | None:
        """The call `receiver.method(...)`, if that is how this node is used."""
        parent = self.parent[receiver]
        call = self.parent.get(parent)
        is_method = isinstance(parent, ast.Attribute) and isinstance(call, ast.Call)
        return call if is_method and isinstance(call, ast.Call) and call.func is parent else None

    # Variables

    def scopes(self, node: ast.AST) -> Iterator[ast.AST]:
        """The scopes in which Python looks for a name at this node, the innermost first."""
        path, innermost = [node, *self.ancestors(node)], True
        for scope in path[1:]:
            if isinstance(scope, Comprehension) and scope.generators[0].iter in path:
                continue  # the first iterable is evaluated outside the comprehension
            if isinstance(scope, _SCOPES) and (innermost or not isinstance(scope, ast.ClassDef)):
                innermost = False
                yield scope

    @cached_property
    def _variables(self) -> dict[Binding, tuple[ast.AST, list[Binding]]]:
        """For each name, the scope that its variable belongs to, and all mentions of that."""
        names = [node for node in self.nodes if isinstance(node, Binding)]
        local = {(next(self.scopes(x)), last_name(x)) for x in names if self._is_target(x)}
        for node in self.nodes:
            if isinstance(node, ast.Global | ast.Nonlocal):
                local -= {(next(self.scopes(node)), name) for name in node.names}
        groups, variables = defaultdict[object, list[Binding]](list), {}
        for node in sorted(names, key=position):
            name = last_name(node)
            home = next((x for x in self.scopes(node) if (x, name) in local), self.tree)
            groups[home, name].append(node)
            variables[node] = home, groups[home, name]
        return variables

    def mentions(self, name: Binding) -> list[Binding]:
        """Every place where the same variable is read or assigned, in the order of the text."""
        return self._variables[name][1]

    def is_global(self, name: ast.Name) -> bool:
        # In a class body, `alpha = alpha` reads the global.
        return isinstance(self._variables[name][0], ast.Module | ast.ClassDef)

    def _is_target(self, node: Binding) -> bool:
        return isinstance(node, ast.arg) or isinstance(node.ctx, ast.Store)

    def _is_assignment(self, node: Binding) -> bool:
        # After `x += y`, x may be the same object as before, so that counts as reading x.
        return self._is_target(node) and not isinstance(self.parent[node], ast.AugAssign)

    def _assignments(self, name: Binding) -> list[Binding]:
        return [node for node in self.mentions(name) if self._is_assignment(node)]

    def assignments(self, name: ast.Name) -> list[Binding]:
        """The assignments and parameters whose value this name may hold where it stands."""
        found, scope = self._assignments(name), self.function(name)
        if any(self.function(x) is not scope for x in found):
            return found  # a global, which may be assigned before any call
        certain = [x for x in found if self.always_before(x, name)]
        if not certain:
            return found
        loops = set(self.loops(name)) - set(self.loops(certain[-1]))
        return [
            x
            for x in found[found.index(certain[-1]) :]
            if x is certain[-1]
            or loops.intersection(self.loops(x))
            or (position(x) < position(name) and self.statement(x) is not self.statement(name))
        ]

    def readers(self, binding: Binding) -> list[ast.Name]:
        """The places that may read the value that this assignment or parameter gave."""
        return [
            node
            for node in self.mentions(binding)
            if isinstance(node, ast.Name)
            and not self._is_assignment(node)
            and binding in self.assignments(node)
        ]

    def loops(self, node: ast.AST) -> list[ast.AST]:
        return [x for x in self.ancestors(node) if isinstance(x, ast.For | ast.While)]

    def always_before(self, first: ast.expr | ast.arg, then: ast.expr) -> bool:
        """Whether the statement with `first` has always run by the time `then` is reached."""
        statement, path = self.statement(first), set(self.ancestors(then))
        if isinstance(statement, Function | ast.For | ast.With):  # a parameter, or `for first in`
            return bool(path.intersection(statement.body))
        for _, block in ast.iter_fields(self.parent[statement]):
            if isinstance(block, list) and statement in block:
                return bool(path.intersection(block[block.index(statement) + 1 :]))
        return False

    def assigned(self, target: ast.AST) -> ast.expr | None:
        """The expression that is assigned to exactly this target, as in `a, target = b, value`."""
        parent = self.parent[target]
        if isinstance(parent, ast.Assign | ast.AnnAssign | ast.NamedExpr):
            return parent.value if parent.value is not target else None
        if isinstance(parent, ast.Tuple) and isinstance(whole := self.assigned(parent), ast.Tuple):
            pairs = zip(parent.elts, whole.elts, strict=False)
            return next((value for each, value in pairs if each is target), None)
        return None

    def values(self, node: ast.expr, seen: frozenset[ast.AST] = frozenset()) -> list[ast.expr]:
        """The expressions that this one stands for, looking through variables and `if`-`else`."""
        if isinstance(node, ast.IfExp):
            return self.values(node.body, seen) + self.values(node.orelse, seen)
        if not isinstance(node, ast.Name) or node in seen or len(seen) > 6:
            return [node]
        sources = [self.assigned(binding) for binding in self.assignments(node)] or [None]
        return [y for x in sources for y in (self.values(x, seen | {node}) if x else [node])]

    # Classes and calls

    def relatives(self, cls: ast.ClassDef) -> set[ast.ClassDef]:
        """The class with its bases and subclasses: all whose `self` may be the same object."""
        return self.lineage(cls) | {other for other in self.classes if cls in self.lineage(other)}

    def lineage(self, cls: ast.ClassDef) -> set[ast.ClassDef]:
        names = {last_name(base) for base in cls.bases}
        bases = [x for x in self.classes if x.name in names and position(x) < position(cls)]
        return {cls}.union(*map(self.lineage, bases))

    def is_self(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Call):
            return last_name(node.func) == "super"
        if not isinstance(node, ast.Name):
            return False
        first = self.mentions(node)[0]
        method = self.function(first) if isinstance(first, ast.arg) else None
        if method is None or not isinstance(self.parent[method], ast.ClassDef):
            return False
        return [*method.args.posonlyargs, *method.args.args][:1] == [first] and not _static(method)

    def classes_of(self, node: ast.expr) -> set[ast.ClassDef]:
        """The classes in this file that the value is seen to be an instance of."""
        if self.is_self(node) and (owner := self.owner(node)):
            return self.relatives(owner)
        return self._instances.get(last_name(node), set())

    @cached_property
    def _instances(self) -> dict[str, set[ast.ClassDef]]:
        """By the name of a variable or attribute, as in `self.tree = SumTree(n)`."""
        found = defaultdict[str, set[ast.ClassDef]](set)
        named = [x for x in self.nodes if isinstance(x, Binding | ast.Attribute)]
        for node in sorted(named, key=position):
            value = node.annotation if isinstance(node, ast.arg) else self.assigned(node)
            if isinstance(value, ast.Call) and last_name(value.func) in ("copy", "deepcopy"):
                value = next(iter(value.args), None)
            if value is not None and self.is_self(value) and (owner := self.owner(value)):
                found[last_name(node)] |= self.relatives(owner)
            name = last_name(value.func if isinstance(value, ast.Call) else value)
            for cls in self.classes:
                found[last_name(node)] |= self.lineage(cls) if cls.name == name else set()
            if name and not isinstance(value, ast.Call):
                found[last_name(node)] |= found[name]
        return found

    @cached_property
    def _callees(self) -> dict[ast.Call, list[Function]]:
        functions = defaultdict[str, list[Function]](list)
        for node in self.nodes:
            if isinstance(node, Function):
                functions[node.name].append(node)
        return {
            call: [x for x in functions[last_name(call.func)] if self._may_call(call.func, x)]
            for call in self.calls
        }

    def _may_call(self, callee: ast.expr, function: Function) -> bool:
        owner = self.parent[function]
        if not isinstance(callee, ast.Attribute):
            return not isinstance(owner, ast.ClassDef)
        if classes := self.classes_of(callee.value):
            return owner in classes
        foreign = self.qualified(callee) or callee.attr in _BUILT_IN_METHODS
        return isinstance(owner, ast.ClassDef) and not (foreign or self.is_generator(callee.value))

    def is_generator(self, node: ast.expr) -> bool:
        """Whether it is a random generator, whose `sample` is not the memory's own."""
        values = self.values(node)
        if isinstance(node, ast.Attribute):
            values = [value for x in self.same_attribute(node) if (value := self.assigned(x))]
        makers = (self.qualified(x.func) for x in values if isinstance(x, ast.Call))
        return last_name(node).lower().rpartition("_")[2] in _GENERATORS or any(
            name.startswith(("random.", "numpy.random.")) for name in makers
        )

    def callees(self, call: ast.Call) -> list[Function]:
        return self._callees[call]

    def callers(self, function: Function | None) -> list[ast.Call]:
        return [call for call in self.calls if function in self._callees[call]]

    @cached_property
    def _passed(self) -> list[tuple[ast.expr, ast.arg]]:
        """Each argument of a call within the file, with the parameter that receives it."""
        pairs: list[tuple[ast.expr, ast.arg]] = []
        for call, functions in self._callees.items():
            for function in functions:
                bound = isinstance(self.parent[function], ast.ClassDef) and not _static(function)
                own = function.args
                parameters = [*own.posonlyargs, *own.args][bound:]
                rest = [own.vararg] * len(call.args) if own.vararg else []
                pairs += zip(call.args, parameters + rest, strict=False)
                by_name = {each.arg: each for each in parameters + own.kwonlyargs}
                pairs += [(x.value, by_name[x.arg]) for x in call.keywords if x.arg in by_name]
        return pairs

    def arguments(self, parameter: ast.arg) -> list[ast.expr]:
        return [argument for argument, each in self._passed if each is parameter]

    def default(self, parameter: ast.arg) -> ast.expr | None:
        own = self.parent[parameter]
        assert isinstance(own, ast.arguments)
        positional = zip(reversed(own.posonlyargs + own.args), reversed(own.defaults), strict=False)
        return dict([*positional, *zip(own.kwonlyargs, own.kw_defaults, strict=True)]).get(
            parameter
        )

    def parameters(self, argument: ast.AST) -> list[ast.arg]:
        return [parameter for each, parameter in self._passed if each is argument]

    def same_attribute(self, node: ast.Attribute) -> list[ast.Attribute]:
        """Every mention of this attribute on what may be the same object."""
        classes, written = self.classes_of(node.value), ast.dump(node.value)
        return [
            other
            for other in self.attributes[node.attr]
            if (
                classes & self.classes_of(other.value)
                if classes
                else written == ast.dump(other.value)
            )
        ]


def _static(function: Function) -> bool:
    return "staticmethod" in map(last_name, function.decorator_list)
