"""Answers questions about a file's syntax tree: what a name refers to, and who calls what.

Nothing is run, so the answers are approximate. They cover only what is written in this one file.

The time must grow no faster than the file, and a tree can be thousands of levels deep. So answers
come from indexes that are built once, nothing recurses (as `ast.unparse` does), and whatever
follows a value from node to node does so with `Code.search`.
"""

import ast
import bisect
import functools
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar, cast

from .source import CannotCheckError

Function = ast.FunctionDef | ast.AsyncFunctionDef
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Binding = ast.Name | ast.arg
Position = tuple[int, int]
FEW = 32  # the most values of a name, or targets of a call, that are told apart
_SPARE_STEPS = 500_000  # of searching, besides ten for each node
_SCOPES = Function | Comprehension | ast.Lambda | ast.ClassDef | ast.Module
_BUILT_IN_METHODS = {*dir(list), *dir(dict), *dir(set), *dir(deque)}
_GENERATORS = {"prng", "rand", "random", "rnd", "rng"}
_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., Any])


class Group(list[_T]):
    """An answer that many nodes share. It hashes by identity, so that a search opens it once."""

    __hash__ = object.__hash__  # type: ignore[assignment]


def remembered(function: _F) -> _F:
    """Compute `function(code, *arguments)` once for each `Code`."""

    @functools.wraps(function)
    def lookup(code: "Code", *arguments: Hashable) -> Any:
        if (key := (function, *arguments)) not in code.answers:
            code.answers[key] = function(code, *arguments)
        return code.answers[key]

    return cast(_F, lookup)


def last_name(node: ast.AST | None) -> str:
    """The `c` of `a.b.c`, or "" for anything that is not a name."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.arg(arg=name):
            return name
    return ""


def position(node: ast.expr | ast.stmt | ast.arg) -> Position:
    return node.lineno, node.col_offset


def _end(node: ast.stmt) -> Position:
    return node.end_lineno or 0, node.end_col_offset or 0


@dataclass(eq=False)
class _Variable:
    scope: ast.AST
    mentions: Group[Binding] = field(default_factory=Group)
    assignments: Group[Binding] = field(default_factory=Group)
    reads: Group[ast.Name] = field(default_factory=Group)
    augmented: bool = False  # by `+=` or the like


class Code:
    def __init__(self, tree: ast.Module) -> None:
        self.tree, self.nodes = tree, list[ast.AST]([tree])  # each parent before its children
        self.parent, self.answers = dict[ast.AST, ast.AST](), dict[Hashable, Any]()
        for node in self.nodes:
            for child in ast.iter_child_nodes(node):
                if not isinstance(child, ast.expr_context):
                    self.parent[child] = node
                    self.nodes.append(child)
        self.classes = [node for node in self.nodes if isinstance(node, ast.ClassDef)]
        self.classes_named = _grouped((x.name, x) for x in sorted(self.classes, key=position))
        self.calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        self.imports = dict(self._imports())
        self.attributes = _grouped((x.attr, x) for x in self.nodes if isinstance(x, ast.Attribute))
        self._nearest = defaultdict[object, dict[ast.AST, Any]](dict)
        self._steps_left = _SPARE_STEPS + 10 * len(self.nodes)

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

    def search(self, starts: Iterable[Any], following: Callable[[Any], Iterable[Any]]) -> list[Any]:
        """All that can be reached from the starts, each once. A `Group` stands for its members."""
        found, seen, pending = [], set(), list(starts)
        for each in pending:
            if each is not None and each not in seen:
                seen.add(each)
                found += [] if isinstance(each, Group) else [each]
                pending += each if isinstance(each, Group) else following(each)
        self.spend(len(pending))
        return found

    def spend(self, steps: int) -> None:
        """Each search is linear, but a file can call for any number of them."""
        self._steps_left -= steps
        if self._steps_left < 0:
            raise CannotCheckError(
                "too many of the file's lists and arrays go through the same code to follow them "
                "all: move the replay memory to a file of its own, and check that"
            )

    def qualified(self, node: ast.AST | None) -> str:
        """The full name of something imported: "numpy.zeros" for `np.zeros`. Otherwise ""."""
        names = []
        while isinstance(node, ast.Attribute):
            names.append(node.attr)
            node = node.value
        if not isinstance(node, ast.Name) or node.id not in self.imports:
            return ""
        hidden = self._variables[node].assignments
        return "" if hidden else ".".join([self.imports[node.id], *reversed(names)])

    @cached_property
    def spelling(self) -> dict[ast.AST, int]:
        """A number for each node, which is the same for nodes that are written alike."""
        found, numbers = dict[Any, int](), dict[Hashable, int]()

        def part(value: object) -> Hashable:
            return found.get(value) if isinstance(value, ast.AST) else (value,)

        for node in reversed(self.nodes):
            fields = (value for _, value in ast.iter_fields(node))
            parts = (tuple(map(part, x)) if isinstance(x, list) else part(x) for x in fields)
            found[node] = numbers.setdefault((type(node), *parts), len(numbers))
        return found

    # What is around a node

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parent:
            node = self.parent[node]
            yield node

    def around(self, node: ast.AST, kind: Any) -> Any:
        """The nearest ancestor of this type or union of types, or None."""
        known, path = self._nearest[kind], [node]
        while path[-1] not in known:
            parent = self.parent.get(path[-1])
            if parent is None or isinstance(parent, kind):
                known[path[-1]] = parent
            else:
                path.append(parent)
        known.update(dict.fromkeys(path, known[path[-1]]))
        return known[node]

    def statement(self, node: ast.AST) -> ast.stmt:
        return node if isinstance(node, ast.stmt) else cast(ast.stmt, self.around(node, ast.stmt))

    def function(self, node: ast.AST) -> Function | None:
        return cast(Function | None, self.around(node, Function))

    def owner(self, node: ast.AST) -> ast.ClassDef | None:
        return cast(ast.ClassDef | None, self.around(node, ast.ClassDef))

    def loops(self, node: ast.AST) -> list[ast.For | ast.While]:
        """The innermost first."""
        found = []
        while loop := self.around(node, ast.For | ast.While):
            found.append(loop)
            node = loop
        return found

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

    def after(self, node: ast.AST) -> tuple[Position, Position]:
        """The start and end of the text that runs only once the node's statement has."""
        statement = self.statement(node)
        if isinstance(statement, Function | ast.For | ast.With):  # a parameter, or `for node in`
            return position(statement.body[0]), _end(statement.body[-1])
        return _end(statement), self._block_ends(self.parent[statement])[statement]

    @remembered
    def _block_ends(self, holder: ast.AST) -> dict[ast.AST, Position]:
        blocks = (getattr(holder, name, []) for name in ("body", "orelse", "finalbody"))
        return {statement: _end(block[-1]) for block in blocks for statement in block}

    def always_before(self, first: ast.expr | ast.arg, then: ast.expr) -> bool:
        """Whether the statement with `first` has always run by the time `then` is reached."""
        start, end = self.after(first)
        return start <= position(then) < end

    # Variables

    def scopes(self, node: ast.AST) -> Iterator[ast.AST]:
        """The scopes in which Python looks for a name at this node, the innermost first."""
        scope, innermost = node, True
        while scope := self.around(scope, _SCOPES):
            if isinstance(scope, Comprehension) and _within(node, scope.generators[0].iter):
                continue  # the first iterable is evaluated outside the comprehension
            if innermost or not isinstance(scope, ast.ClassDef):
                innermost = False
                yield scope

    @cached_property
    def _variables(self) -> dict[Binding, _Variable]:
        names = sorted((node for node in self.nodes if isinstance(node, Binding)), key=position)
        local = {(next(self.scopes(x)), last_name(x)) for x in names if _is_target(x)}
        for node in self.nodes:
            if isinstance(node, ast.Global | ast.Nonlocal):
                local -= {(next(self.scopes(node)), name) for name in node.names}
        by_name, variables = dict[object, _Variable](), {}
        for node in names:
            name = last_name(node)
            home = next((x for x in self.scopes(node) if (x, name) in local), self.tree)
            variable = by_name.get((home, name)) or _Variable(home)
            variables[node] = by_name[home, name] = variable
            variable.mentions.append(node)
            if self.is_assignment(node):
                variable.assignments.append(node)
            elif isinstance(node, ast.Name):
                variable.reads.append(node)
                variable.augmented |= _is_target(node)
        return variables

    def mentions(self, name: Binding) -> Group[Binding]:
        """Every place where the same variable is read or assigned, in the order of the text."""
        return self._variables[name].mentions

    def is_global(self, name: ast.Name) -> bool:
        # In a class body, `alpha = alpha` reads the global.
        return isinstance(self._variables[name].scope, ast.Module | ast.ClassDef)

    def is_assignment(self, node: Binding) -> bool:
        # After `x += y`, x may be the same object as before, so that counts as reading x.
        return _is_target(node) and not isinstance(self.parent[node], ast.AugAssign)

    def assignments(self, name: ast.Name) -> Group[Binding]:
        """The assignments and parameters whose value this name may hold where it stands."""
        variable = self._variables[name]
        return self._links(variable).get(name, variable.assignments)

    def readers(self, binding: Binding) -> Group[ast.Name]:
        """The places that may read the value that this assignment or parameter gave."""
        variable = self._variables[binding]
        links = self._links(variable) if self.is_assignment(binding) else {}
        return links.get(binding, variable.reads)

    @remembered
    def _links(self, variable: _Variable) -> dict[Binding, Group[Any]]:
        """The assignments of each read, and the reads of each assignment.

        Empty if a read has more than a few. Every read is then taken to see every assignment.
        """
        found, ranges = variable.assignments, dict[tuple[int, int], Group[Binding]]()
        starts, functions = [position(x) for x in found], set(map(self.function, found))
        coming = deque(sorted((*self.after(x), at) for at, x in enumerate(found)))
        certain = list[tuple[Position, Position, int]]()
        links: dict[Binding, Group[Any]] = {x: Group() for x in found}
        for read in variable.reads:
            while coming and coming[0][0] <= position(read):
                certain.append(coming.popleft())
            while certain and certain[-1][1] <= position(read):
                certain.pop()
            first, last = 0, len(found)
            # A global that another function assigns may have any of its values.
            if certain and functions == {self.function(read)}:
                first = certain[-1][2]
                loops = set(self.loops(read)).difference(self.loops(found[first]))
                limit = max(map(_end, loops), default=position(self.statement(read)))
                last = max(bisect.bisect_left(starts, limit), first + 1)
            if last - first > FEW:
                return {}
            links[read] = ranges.setdefault((first, last), Group(found[first:last]))
            for binding in links[read]:
                links[binding].append(read)
        return links

    def assigned(self, target: ast.AST) -> ast.expr | None:
        """The expression that is assigned to exactly this target, as in `a, target = b, value`."""
        return self._assigned.get(target)

    @cached_property
    def _assigned(self) -> dict[ast.AST, ast.expr]:
        found = dict[ast.AST, ast.expr]()
        for node in self.nodes:
            if isinstance(node, ast.Assign):
                found.update(dict.fromkeys(node.targets, node.value))
            elif isinstance(node, ast.AnnAssign | ast.NamedExpr) and node.value:
                found[node.target] = node.value
            elif isinstance(node, ast.Tuple) and isinstance(whole := found.get(node), ast.Tuple):
                found.update(zip(node.elts, whole.elts, strict=False))
        return found

    def values(self, node: ast.expr, far: bool = False) -> list[ast.expr]:
        """The expressions that this one stands for, looking through variables and `if`-`else`.

        With `far`, also through attributes, and parameters that the file passes something for.
        A name stands for itself where a value of it is not known, or if it has too many.
        """
        found, pending = [], [node]
        for each in pending:
            sources = list(itertools.islice(self._sources(each, far), FEW + 1))
            found += [each] if None in sources or not sources else []
            pending += [x for x in dict.fromkeys(sources) if x and x not in pending]
            if len(sources) > FEW or len(pending) > 2 * FEW:
                return [node]
        return found or [node]

    def _sources(self, node: ast.expr, far: bool) -> Iterator[ast.expr | None]:
        if isinstance(node, ast.IfExp):
            yield from (node.body, node.orelse)
        elif isinstance(node, ast.Name):
            yield from [None] * (far and self._variables[node].augmented)
            for binding in self.assignments(node):
                if far and isinstance(binding, ast.arg):
                    yield from self.arguments(binding) or [None]
                    yield from filter(None, [self.default(binding)])
                else:
                    yield self.assigned(binding)
        elif far and isinstance(node, ast.Attribute):
            yield from map(self.assigned, self.stores(self.same_attribute(node)))
            for family in self._families_of(node.value):
                yield from map(self.assigned, self._class_attributes(family).get(node.attr, ()))

    # Classes

    @remembered
    def bases(self, cls: ast.ClassDef) -> list[ast.ClassDef]:
        """For each base that the file defines, the last class of that name before this one."""
        found = []
        for base in cls.bases:
            named = self.classes_named.get(last_name(base), Group())
            at = bisect.bisect_left(named, position(cls), key=position)
            found += named[max(at - 1, 0) : at]
        return found

    def relatives(self, cls: ast.ClassDef) -> Group[ast.ClassDef]:
        """The classes that inheritance ties it to: all whose `self` may be the same object."""
        return self._families[cls]

    @cached_property
    def _families(self) -> dict[ast.ClassDef, Group[ast.ClassDef]]:
        heirs = _grouped((base, cls) for cls in self.classes for base in self.bases(cls))
        found = dict[ast.ClassDef, Group[ast.ClassDef]]()
        for cls in (x for x in self.classes if x not in found):
            family = Group(self.search([cls], lambda x: [*self.bases(x), heirs.get(x)]))
            found.update(dict.fromkeys(family, family))
        return found

    @remembered
    def _class_attributes(self, family: Group[ast.ClassDef]) -> dict[str, Group[ast.expr]]:
        body = [statement for cls in family for statement in cls.body]
        targets = [x for each in body if isinstance(each, ast.Assign) for x in each.targets]
        targets += [each.target for each in body if isinstance(each, ast.AnnAssign)]
        return _grouped((last_name(target), target) for target in targets)

    def is_self(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Call):
            return last_name(node.func) == "super"
        if not isinstance(node, ast.Name):
            return False
        first = self.mentions(node)[0]
        method = self.function(first) if isinstance(first, ast.arg) else None
        if method is None or not isinstance(self.parent[method], ast.ClassDef):
            return False
        return (method.args.posonlyargs or method.args.args)[:1] == [first] and not _static(method)

    def _families_of(self, node: ast.expr) -> frozenset[Group[ast.ClassDef]]:
        """Those of the file's classes that the value is seen to be an instance of."""
        if self.is_self(node) and (owner := self.owner(node)):
            return frozenset([self.relatives(owner)])
        found = self._instances.get(last_name(node), frozenset())
        return found if len(found) <= FEW else frozenset()

    @cached_property
    def _instances(self) -> dict[str, frozenset[Group[ast.ClassDef]]]:
        """By the name of a variable or attribute, as in `self.tree = SumTree(n)`."""
        found = defaultdict[str, frozenset[Group[ast.ClassDef]]](frozenset)
        named = [x for x in self.nodes if isinstance(x, Binding | ast.Attribute)]
        for node in sorted(named, key=position):
            value = node.annotation if isinstance(node, ast.arg) else self.assigned(node)
            if isinstance(value, ast.Call) and last_name(value.func) in ("copy", "deepcopy"):
                value = next(iter(value.args), None)
            if value is None or len(found[last_name(node)]) > FEW:
                continue
            name = last_name(value.func if isinstance(value, ast.Call) else value)
            classes = self.classes_named.get(name, Group())[: FEW + 1]
            if self.is_self(value) and (owner := self.owner(value)):
                classes.append(owner)
            found[last_name(node)] |= set(map(self.relatives, classes))
            if name and not isinstance(value, ast.Call):
                found[last_name(node)] |= found[name]
        return found

    def same_attribute(self, node: ast.Attribute) -> Group[ast.Attribute]:
        """Every mention of this attribute on what may be the same object, in the text's order."""
        holders: frozenset[Hashable] = self._families_of(node.value)
        return self.attribute_of(node.attr, holders or frozenset([self._holder(node)]))

    @remembered
    def attribute_of(self, name: str, holders: frozenset[Hashable]) -> Group[ast.Attribute]:
        """Its mentions on these holders, each of which is `relatives(cls)` or a variable's name."""
        found = {x for holder in holders for x in self._by_holder(name).get(holder, ())}
        self.spend(len(found))
        return Group(sorted(found, key=position))

    @remembered
    def _by_holder(self, name: str) -> dict[Hashable, Group[ast.Attribute]]:
        nodes = self.attributes.get(name, Group())
        return _grouped(
            (y, x) for x in nodes for y in (self._holder(x), *self._families_of(x.value))
        )

    def _holder(self, node: ast.Attribute) -> Hashable:
        return node.value.id if isinstance(node.value, ast.Name) else self.spelling[node.value]

    @remembered
    def stores(self, mentions: Group[ast.Attribute]) -> Group[ast.Attribute]:
        return Group(x for x in mentions if isinstance(x.ctx, ast.Store))

    @remembered
    def loads(self, mentions: Group[ast.Attribute]) -> Group[ast.Attribute]:
        return Group(x for x in mentions if not self.assigned(x))

    # Calls

    @cached_property
    def _functions(self) -> dict[tuple[Hashable, str], Group[Function]]:
        """By name, and by where one may look for it. A class is called through its `__init__`."""
        pairs = list[tuple[tuple[Hashable, str], Function]]()
        for node in (x for x in self.nodes if isinstance(x, Function)):
            if not isinstance(owner := self.parent[node], ast.ClassDef):
                pairs.append((("function", node.name), node))
                continue
            pairs += [((place, node.name), node) for place in ("method", self.relatives(owner))]
            pairs += [(("function", owner.name), node)] * (node.name == "__init__")
        return _grouped(pairs)

    @remembered
    def callees(self, call: ast.Call) -> list[Function]:
        """None if there are more than a few, as for a call into another file."""
        callee, name = call.func, last_name(call.func)
        places: Iterable[Hashable] = ["function"]
        if isinstance(callee, ast.Attribute):
            if ("method", name) not in self._functions:
                return []
            foreign = self.qualified(callee) or name in _BUILT_IN_METHODS
            unknown = [] if foreign or self.is_generator(callee.value) else ["method"]
            places = self._families_of(callee.value) or unknown
        every = (x for place in places for x in self._functions.get((place, name), ()))
        found = list(itertools.islice(every, FEW + 1))
        return sorted(found, key=position) if len(found) <= FEW else []

    def is_generator(self, node: ast.expr) -> bool:
        """Whether it is a random generator, whose `sample` is not the memory's own."""
        values = self.values(node)
        if isinstance(node, ast.Attribute):
            stores = self.stores(self.same_attribute(node))[:FEW]
            values = [value for x in stores if (value := self.assigned(x))]
        makers = (self.qualified(x.func) for x in values if isinstance(x, ast.Call))
        return last_name(node).lower().rpartition("_")[2] in _GENERATORS or any(
            name.startswith(("random.", "numpy.random.")) for name in makers
        )

    def callers(self, function: Function | None) -> Group[ast.Call]:
        return self._callers.get(function, Group())

    @cached_property
    def _callers(self) -> dict[Function | None, Group[ast.Call]]:
        return _grouped((function, call) for call in self.calls for function in self.callees(call))

    @remembered
    def _passed(self, call: ast.Call) -> dict[ast.AST, Group[ast.arg]]:
        """For each argument, the parameters in this file that may receive it."""
        pairs = list[tuple[ast.AST, ast.arg]]()
        for function in self.callees(call):
            bound = isinstance(self.parent[function], ast.ClassDef) and not _static(function)
            own = function.args
            parameters = [*own.posonlyargs, *own.args][bound:]
            rest = [own.vararg] * len(call.args) if own.vararg else []
            pairs += zip(call.args, parameters + rest, strict=False)
            by_name = {each.arg: each for each in parameters + own.kwonlyargs}
            pairs += [(x.value, by_name[x.arg]) for x in call.keywords if x.arg in by_name]
        return _grouped(pairs)

    def parameters(self, argument: ast.AST) -> list[ast.arg]:
        call = self.call_of(argument)
        return self._passed(call).get(argument, []) if call else []

    def arguments(self, parameter: ast.arg) -> Group[ast.expr]:
        return self._arguments(self.function(parameter)).get(parameter, Group())

    @remembered
    def _arguments(self, function: Function | None) -> dict[ast.arg, Group[Any]]:
        passed = (pair for call in self.callers(function) for pair in self._passed(call).items())
        return _grouped((x, argument) for argument, parameters in passed for x in parameters)

    def default(self, parameter: ast.arg) -> ast.expr | None:
        return self._defaults(self.parent[parameter]).get(parameter)

    @remembered
    def _defaults(self, own: Any) -> dict[ast.arg, ast.expr | None]:
        positional = zip(reversed(own.posonlyargs + own.args), reversed(own.defaults), strict=False)
        return dict([*positional, *zip(own.kwonlyargs, own.kw_defaults, strict=True)])


def _grouped(pairs: Iterable[tuple[Any, _T]]) -> dict[Any, Group[_T]]:
    found = defaultdict[Any, Group[_T]](Group)
    for key, value in pairs:
        found[key].append(value)
    return found


def is_main_block(node: ast.AST | None) -> bool:
    """`if __name__ == "__main__":`"""
    parts = ast.walk(node.test) if isinstance(node, ast.If) else ()
    return any(isinstance(x, ast.Constant) and x.value == "__main__" for x in parts)


def _within(node: Any, outer: Any) -> bool:
    return position(outer) <= position(node) < _end(outer)


def _is_target(node: Binding) -> bool:
    return isinstance(node, ast.arg) or isinstance(node.ctx, ast.Store)


def _static(function: Function) -> bool:
    return "staticmethod" in map(last_name, function.decorator_list)
