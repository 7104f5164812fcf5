"""Looks at each use of a storage for what a container would refuse, get wrong, or do slowly.

A container copies values in and out, where a list hands out the very objects that it was given.
It is also no subclass of what it replaces. An *obstacle* is a use that depends on either, and keeps
the storage out of the patch. A *loss* gives the same samples, but is seen to cost more than the
container saves, so only a measurement could justify the edit. A *note* is about a smaller cost.
"""

import ast
import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from . import flow, sizes, words
from .allocations import Kind
from .code import FEW, Code, Function, Group, last_name, position, remembered
from .source import Edit, Source
from .storage import Storage, drawing_call

_SAVERS = {"dump", "dumps", "save", "savez", "savez_compressed"}
_COPIERS = {"array", "asarray", "concatenate", "list", "sorted", "stack", "tuple", "vstack"}
_COPIERS |= {"enumerate", "filter", "map", "max", "mean", "min", "shuffle", "sum", "zip"}
_LIST_CHANGES = {"append", "extend", "insert", "remove", "reverse"}
_COPIES_ALL = "copies every step out of the container, which is slow if it happens often"

_BY_IDENTITY = "finds a step by its identity, and a container hands out copies"
_BY_TYPE = "needs a real list or deque"


@dataclass
class Review:
    obstacles: list[tuple[int, str]] = field(default_factory=list)  # by line
    losses: list[tuple[int, str]] = field(default_factory=list)
    by_value: list[str] = field(default_factory=list)  # the types of steps to name to the container
    notes: list[tuple[int, str]] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)  # to uses, which need other words now
    # Calls such as `torch.zeros_like(storage)`. They need a real array unless they are edited too.
    copies: list[ast.Call] = field(default_factory=list)


def review(source: Source, code: Code, storage: Storage) -> Review:
    reviewer = _Reviewer(source, code, storage)
    reviewer.assignments()
    if storage.kind is Kind.ARRAY:
        for use in storage.uses:
            reviewer.array_use(use)
    else:
        for use in storage.uses:
            reviewer.sequence_use(use)
        reviewer.items()
    if reason := sizes.too_small(code, storage):
        reviewer.review.losses.append((storage.allocations[0].node.lineno, reason))
    return reviewer.review


def is_silent(obstacle: str) -> bool:
    """Whether a container could give another result there without raising, even when verified."""
    return obstacle.endswith((_BY_IDENTITY, _BY_TYPE))


class _Reviewer:
    def __init__(self, source: Source, code: Code, storage: Storage) -> None:
        self.source, self.code, self.storage, self.review = source, code, storage, Review()
        self.uses = set(storage.uses)

    def _refuse(self, node: ast.expr, reason: str) -> None:
        self.review.obstacles.append((node.lineno, f"{self._quoted(node)} {reason}"))

    def _note(self, node: ast.expr, remark: str) -> None:
        self.review.notes.append((node.lineno, f"{self._quoted(node)} {remark}"))

    def _quoted(self, node: ast.expr) -> str:
        """The node with the code just around it, which shows how it is used."""
        around = self.code.method_call(node) or self.code.call_of(node) or self.code.parent[node]
        simple = isinstance(around, ast.expr | ast.Assign | ast.AugAssign | ast.Return)
        text, *more = self.source.segment(around if simple else node).splitlines()  # type: ignore[arg-type]
        return f"`{text if len(text) <= 70 and not more else text[:67] + '...'}`"

    def _copies_all(self, use: ast.expr) -> None:
        self._note(use, _COPIES_ALL)
        self._lose_if_frequent(use, "would copy every step out of the container")

    def _lose_if_frequent(self, node: ast.expr, cost: str) -> None:
        """Frequent is what shares a loop or function with a write or a draw, or is called there."""

        def callers(each: ast.AST) -> list[Group[ast.Call]]:
            holder = _runs_with(self.code, each)
            return [self.code.callers(holder)] if isinstance(holder, Function) else []

        if not self.review.losses and any(
            _runs_with(self.code, x) in self._busy for x in self.code.search([node], callers)
        ):
            reason = f"{self._quoted(node)} {cost}, as often as steps are stored or drawn"
            self.review.losses.append((node.lineno, reason))

    @cached_property
    def _busy(self) -> set[ast.AST]:
        code, found = self.code, set[ast.AST]()
        for use in self.uses:
            parent = code.parent[use]
            indexed = any(
                isinstance(x, ast.Subscript) and not isinstance(x.slice, ast.Slice)
                for x in (parent, code.parent[parent])  # `a[i]`, or `a[:size][i]`
            ) and isinstance(parent, ast.Subscript)
            drawn = any(drawing_call(code, x) for x in (use, code.call_of(use) or use))
            if indexed or drawn or flow.written(code, use):
                found.update(filter(None, [code.function(use), *code.loops(use)]))
        return found

    def assignments(self) -> None:
        storage = self.storage
        for each in storage.allocations:
            if each.obstacle:
                self.review.obstacles.append((each.node.lineno, each.obstacle))
            elif each.kind is not storage.kind:
                self._refuse(each.node, "makes it another kind of storage")
        for value in storage.other_values:
            if storage.kind is Kind.LIST and (deletion := self._trimming(value)):
                if reason := self._why_not_in_place(value):
                    self._refuse(value, f"{reason}. Trim it in place, with `del`, if you can")
                self.review.edits.append(deletion)
            elif self.uses.intersection(ast.walk(value)):
                self._refuse(value, "would replace the container with a plain copy")
            elif storage.kind is Kind.OBJECTS:
                self._refuse(value, "may make it a NumPy array again")
            elif not any(self._is_same_attribute(node) for node in ast.walk(value)):
                self._note(
                    value, "replaces the container, and saves memory only if that is one too"
                )

    def _trimming(self, value: ast.expr) -> Edit | None:
        """Rewrite `m = m[-n:]` as `del m[:-n]`, because a slice of a container is a plain list."""
        statement, source = self.code.statement(value), self.source
        match statement:
            case ast.Assign([target], ast.Subscript(whole, ast.Slice(lower, upper, None))):
                bound = lower or upper
                same = self.code.spelling[target] == self.code.spelling[whole]
                if bound and not (lower and upper) and same:
                    rest = f":{source.segment(bound)}" if lower else f"{source.segment(bound)}:"
                    return source.replace(statement, f"del {source.segment(target)}[{rest}]")
        return None

    def _why_not_in_place(self, part: ast.expr) -> str:
        """Why `m = m[a:b]` may not mean the same as deleting the rest of `m`."""
        if self._has_another_name:
            return "makes a new list, while the old one may be in use under another name"
        match part:
            case ast.Subscript(slice=ast.Slice(lower, upper)) if bound := lower or upper:
                if any(map(_is_none, self.code.values(bound, far=True))):
                    return "has a bound that may be None"
        return ""

    @cached_property
    def _has_another_name(self) -> bool:
        for use in self.uses:
            holder = self.code.parent[use]
            holder = self.code.parent[holder] if isinstance(holder, ast.Tuple) else holder
            renamed = isinstance(use, ast.Name) and use.id != self.storage.name
            if renamed or isinstance(holder, ast.Assign | ast.AnnAssign | ast.Return):
                return True
        return False

    def _is_same_attribute(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Attribute) and node.attr == self.storage.name

    def _harmless(self, use: ast.expr) -> bool:
        """Uses that mean the same for every kind of container."""
        parent, call = self.code.parent[use], self.code.call_of(use)
        if isinstance(parent, ast.Compare):
            return all(isinstance(op, ast.Is | ast.IsNot) for op in parent.ops)
        name = last_name(call.func) if call else ""
        if (
            call
            and name in _SAVERS
            and not self.code.qualified(call.func).startswith(("json", "yaml"))
        ):
            if self.code.qualified(call.func).startswith("numpy"):
                self._note(use, _COPIES_ALL)
            else:
                self._note(use, "will save the container, so loading it will need goreplay")
            return True
        return name in ("len", "deepcopy") or isinstance(parent, ast.Delete)

    # Arrays of numbers

    def array_use(self, use: ast.expr) -> None:
        parent, call = self.code.parent[use], self.code.call_of(use)
        if isinstance(parent, ast.Subscript) and parent.value is use:
            if isinstance(parent.ctx, ast.Load):
                self._rows(parent)
        elif isinstance(parent, ast.Attribute) and parent.attr in (
            "shape",
            "dtype",
            "ndim",
            "nbytes",
        ):
            pass
        elif call and last_name(call.func) in ("zeros_like", "empty_like"):
            self.review.copies.append(call)
        elif call and self.code.qualified(call.func) == "numpy.array":
            self._copies_all(use)
        elif not self._harmless(use):
            self._refuse(use, "needs a whole array, for which a container would unpack every row")

    def _rows(self, rows: ast.Subscript) -> None:
        """An integer or a slice gives a view, whose rows are unpacked for as long as it lives."""
        if edits := self._direct_write(rows):
            self.review.edits += edits
        elif flow.changes(self.code, rows):
            self._note(rows, "writes through a view, which is slower than `a[index] = value`")
        first = rows.slice.elts[0] if isinstance(rows.slice, ast.Tuple) else rows.slice
        if not isinstance(first, ast.Slice):
            return
        if first is rows.slice and not first.lower and not isinstance(first.upper, ast.Constant):
            self._lose_if_frequent(rows, "would unpack all those rows to their full size")
        for node in flow.reached(self.code, [rows]):
            if isinstance(node, ast.Attribute) and self.code.is_self(node.value):
                self._note(rows, "is kept as a view, and its rows save no memory while it is")
                return

    def _direct_write(self, rows: ast.Subscript) -> list[Edit]:
        """Rewrite `np.copyto(a[i], x)`, `a[i].copy_(x)` and `a[i][:] = x` as `a[i] = x`."""
        source, statement = self.source, self.code.statement(rows)
        match statement:
            case ast.Expr(ast.Call(function, [target, value], [])):
                fits = self.code.qualified(function) == "numpy.copyto"
            case ast.Expr(ast.Call(ast.Attribute(target, "copy_"), [value], [])):
                fits = True
            case ast.Assign([ast.Subscript(target, ast.Slice(None, None, None))], value):
                fits = True
            case _:
                return []
        if not fits or target is not rows or isinstance(value, ast.Starred | ast.NamedExpr):
            return []
        if "#" in source.segment(statement):  # the comment would be lost
            return []
        opening, closing = ("(", ")") if value.lineno != value.end_lineno else ("", "")
        return [
            Edit(source.start(statement), source.start(rows), ""),
            Edit(source.end(rows), source.start(value), f" = {opening}"),
            Edit(source.end(value), source.end(statement), closing),
        ]

    # Deques, lists and arrays of objects

    def sequence_use(self, use: ast.expr) -> None:
        code = self.code
        parent, call, method = code.parent[use], code.call_of(use), code.method_call(use)
        name, library = (last_name(call.func), code.qualified(call.func)) if call else ("", "")
        searched = isinstance(parent, ast.Compare) and isinstance(parent.ops[0], ast.In | ast.NotIn)
        if self._harmless(use):
            return
        if self.storage.kind is Kind.OBJECTS:
            self._object_array_use(use)
        elif searched or (method and last_name(method.func) in ("count", "index", "remove")):
            self._refuse(use, _BY_IDENTITY)
        elif name in ("isinstance", "type") or library.startswith(
            ("heapq", "json", "torch", "yaml")
        ):
            self._refuse(use, _BY_TYPE)
        elif call and name in ("list", "tuple") and self._only_sampled(call):
            # `random.sample` makes the same draws from the container, without copying it first.
            self.review.edits.append(self.source.replace(call, self.source.segment(use)))
        elif (
            name in _COPIERS
            or (method and last_name(method.func) in ("copy", "sort"))
            or (drawing_call(code, use) and not self._only_sampled(use))
            or isinstance(parent, ast.Starred | ast.comprehension | ast.For)
        ):
            self._copies_all(use)

    def _only_sampled(self, population: ast.expr) -> bool:
        """Whether it is given to a draw of Python's `random`, which only indexes it."""
        draw = drawing_call(self.code, population)
        match draw:
            case ast.Call(ast.Attribute(owner, "sample" | "choices")):  # NumPy has only `choice`
                if self.code.is_generator(owner):
                    return True
        return draw is not None and self.code.qualified(draw.func).startswith("random.")

    def _object_array_use(self, use: ast.expr) -> None:
        parent = self.code.parent[use]
        if isinstance(parent, ast.For | ast.comprehension):
            self._copies_all(use)
        elif not (isinstance(parent, ast.Subscript) and parent.value is use):
            self._refuse(use, "needs a NumPy array, and its container is a list")
        elif shift := self._shift(parent):
            self.review.edits += [shift] if isinstance(parent.ctx, ast.Store) else []
        elif isinstance(parent.slice, ast.Slice | ast.Tuple) or self._is_many(parent.slice):
            numpy = next((x for x, full in self.code.imports.items() if full == "numpy"), None)
            changed = not isinstance(parent.ctx, ast.Load) or flow.changes(self.code, parent)
            if changed or not numpy or isinstance(parent.slice, ast.Tuple):
                self._refuse(parent, "relies on how NumPy indexes, and its container is a list")
            elif isinstance(parent.slice, ast.Slice):  # it gives a list, where an array is expected
                self.review.edits += self.source.wrap(parent, f"{numpy}.fromiter(", ", object)")

    def _is_many(self, index: ast.expr) -> bool:
        """Whether it is computed from a list or a range of indices."""
        nodes = [y for x in self.code.values(index, far=True) for y in (x, getattr(x, "left", x))]
        return any(
            isinstance(x, ast.List | ast.ListComp | ast.Compare)
            or (isinstance(x, ast.Call) and last_name(x.func) in ("arange", "array", "list"))
            or (isinstance(x, ast.Call) and any(each.arg == "size" for each in x.keywords))
            for x in nodes
        )

    def _shift(self, part: ast.Subscript) -> Edit | None:
        """Rewrite `m[:-1] = m[1:]`, which would copy every step out and in again on each call."""
        source, statement = self.source, self.code.statement(part)
        name, text = source.segment(part.value), source.segment(statement).replace(" ", "")
        if text not in (f"{name}[{x}:-1]={name}[1:]" for x in ("", "0")):
            return None
        indent = source.text[source.line_start(statement.lineno) : source.start(statement)]
        between = "; " if indent.strip() else source.newline(statement.lineno) + indent
        return source.replace(statement, f"{name}.append({name}[-1]){between}del {name}[0]")

    def items(self) -> None:
        code, storage = self.code, self.storage
        values = list(dict.fromkeys(value for item in storage.items for value in code.values(item)))
        self.review.by_value = sorted({name for x in values if (name := self._type_to_name(x))})
        for value in values:
            made = flow.tuple_factories(code, value.func) if isinstance(value, ast.Call) else ()
            for call in (x for x in made if code.function(value) is code.function(x) is not None):
                remark = (
                    "A new named tuple class is made for each step, which takes room. Make it once"
                )
                self.review.notes.append((call.lineno, remark))
        for node in flow.reached(code, storage.uses, (None,)):
            if self._changes(node) and node not in self.uses and self._matters(node):
                self._refuse(
                    node,
                    "changes a stored step in place, and a container hands out copies. "
                    "Build a new value instead, and assign the whole step if it is to be stored",
                )
            elif self._identified(node):
                self._refuse(node, _BY_IDENTITY)
        for node in flow.reached(code, self._later_mentions()):
            augmented = isinstance(code.parent[node], ast.AugAssign)
            counter = augmented and not words.is_observation(last_name(node))
            if self._changes(node) and not counter:
                self._refuse(
                    node,
                    "changes a value after it was stored, and a container has copied it by then. "
                    "Store a copy of it, or store it once it is complete",
                )

    def _changes(self, node: ast.expr) -> bool:
        match self.code.parent[node]:
            case ast.Attribute(_, name, context) if self.review.by_value:
                if name in _LIST_CHANGES or not isinstance(context, ast.Load):
                    return True
        return flow.changes(self.code, node)

    def _identified(self, node: ast.expr) -> bool:
        """`id(step)`, or `step is other`. A copy of None or of a flag is still that object."""
        parent, call = self.code.parent[node], self.code.call_of(node)
        if isinstance(parent, ast.Compare) and isinstance(parent.ops[0], ast.Is | ast.IsNot):
            return not any(isinstance(x, ast.Constant) for x in (parent.left, *parent.comparators))
        return call is not None and isinstance(call.func, ast.Name) and call.func.id == "id"

    def _matters(self, node: ast.expr) -> bool:
        """`reward += x` changes a stored tensor in silence, but only rebinds a number."""
        parent = self.code.parent[node]
        if not isinstance(parent, ast.AugAssign) or words.is_observation(last_name(node)):
            return True
        return any(name.startswith("torch") for name in self.code.imports.values())

    def _type_to_name(self, step: ast.expr) -> str:
        """A container takes a list or an object apart only if `by_value` names its type."""
        code, name = self.code, last_name(step.func) if isinstance(step, ast.Call) else ""
        if isinstance(step, ast.List | ast.ListComp) or name == "list":
            return "list"
        if not isinstance(step, ast.Call) or name not in code.classes_named:
            return ""
        cls = code.classes_named[name][-1]
        if flow.is_named_tuple(code, step.func) or "TypedDict" in map(last_name, cls.bases):
            return ""
        made = self.storage.allocations[0].node
        defined = code.parent[cls] is code.tree and (
            code.function(made) or position(cls) < position(made)
        )
        decorators = [x.func if isinstance(x, ast.Call) else x for x in cls.decorator_list]
        if not defined or "dataclass" not in map(last_name, decorators):
            reason = (
                f"a container would keep each {name} by reference, which saves nothing, or with "
                f"`by_value=[{name}]` copy it, which can be slow. Store a tuple or a NamedTuple"
            )
            self.review.losses.append((step.lineno, reason))
        return name

    def _later_mentions(self) -> Iterator[ast.expr | Group[Any]]:
        """The mentions of a stored variable or attribute that may run once it has been stored."""
        code, done = self.code, set[object]()
        for part in sorted(set(flow.parts(code, self.storage.items)) - self.uses, key=position):
            if isinstance(part, ast.Attribute):
                same, (start, end) = code.same_attribute(part), code.after(part)
                stores = code.stores(same)
                at = bisect.bisect_left(stores, start, key=position)
                if not any(code.assigned(x) and position(x) < end for x in stores[at : at + FEW]):
                    yield code.loads(same)  # it is not given a new value straight away
            elif len(bindings := code.assignments(part)) > FEW:
                yield code.readers(bindings[0])  # which they all share
            elif not code.is_self(part):
                # What is later than one store is also later than the first in the same loop.
                place = (bindings, code.function(part), *code.loops(part))
                if place not in done:
                    done.add(place)
                    yield from (x for each in bindings for x in _later(code, part, each))


def _later(code: Code, part: ast.Name, binding: ast.Name | ast.arg) -> Iterator[ast.Name]:
    repeats = set(code.loops(part)) - set(code.loops(binding))
    code.spend(len(code.readers(binding)))
    for other in code.readers(binding):
        kept_too = isinstance(code.parent[other], ast.Assign) and other is not part
        later = position(code.statement(other)) > position(part)
        elsewhere = code.function(other) is not code.function(part)
        if later or kept_too or elsewhere or repeats.intersection(code.loops(other)):
            yield other


@remembered
def _runs_with(code: Code, node: ast.AST) -> ast.AST | None:
    """The loop or function that runs this, or an `if step % 1000 == 0` that makes it rare."""
    statement = code.statement(node)
    condition = code.around(statement, ast.If | ast.For | ast.While | Function)
    if isinstance(condition, ast.If) and any(
        isinstance(x, ast.Mod) for x in ast.walk(condition.test)
    ):
        return condition
    holder: ast.AST | None = code.around(statement, ast.For | ast.While | Function)
    return holder


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None
