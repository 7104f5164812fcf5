"""Looks at each use of a storage for what a container would refuse, get wrong, or do slowly.

A container copies values in and out, where a list hands out the very objects that it was given.
It is also no subclass of what it replaces. An *obstacle* is a use that depends on either, and keeps
the storage out of the patch. A *note* is about a use that still gives the same samples.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from . import flow, words
from .allocations import Kind
from .code import Code, last_name, position
from .source import Edit, Source
from .storage import Storage, drawing_call

_SAVERS = {"dump", "dumps", "save", "savez", "savez_compressed"}
_COPIERS = {"array", "asarray", "concatenate", "list", "sorted", "stack", "tuple", "vstack"}
_COPIES_ALL = "copies every step out of the container, which is slow if it happens often"

_BY_IDENTITY = "finds a step by its identity, and a container hands out copies"


@dataclass
class Review:
    obstacles: list[tuple[int, str]] = field(default_factory=list)  # by line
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
    return reviewer.review


class _Reviewer:
    def __init__(self, source: Source, code: Code, storage: Storage) -> None:
        self.source, self.code, self.storage, self.review = source, code, storage, Review()

    def _refuse(self, node: ast.expr, reason: str) -> None:
        self.review.obstacles.append((node.lineno, f"{self._quoted(node)} {reason}"))

    def _note(self, node: ast.expr, remark: str) -> None:
        self.review.notes.append((node.lineno, f"{self._quoted(node)} {remark}"))

    def _quoted(self, node: ast.expr) -> str:
        """The node with the code just around it, which shows how it is used."""
        around = self.code.method_call(node) or self.code.call_of(node) or self.code.parent[node]
        simple = isinstance(around, ast.expr | ast.Assign | ast.AugAssign | ast.Return)
        text = ast.unparse(around if simple else node)
        return f"`{text if len(text) <= 70 else text[:67] + '...'}`"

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
            elif set(storage.uses).intersection(ast.walk(value)):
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
                if bound and not (lower and upper) and ast.unparse(target) == ast.unparse(whole):
                    rest = f":{source.segment(bound)}" if lower else f"{source.segment(bound)}:"
                    return source.replace(statement, f"del {source.segment(target)}[{rest}]")
        return None

    def _why_not_in_place(self, part: ast.expr) -> str:
        """Why `m = m[a:b]` may not mean the same as deleting the rest of `m`."""
        for use in self.storage.uses:
            holder = self.code.parent[use]
            holder = self.code.parent[holder] if isinstance(holder, ast.Tuple) else holder
            renamed = isinstance(use, ast.Name) and use.id != self.storage.name
            if renamed or isinstance(holder, ast.Assign | ast.AnnAssign | ast.Return):
                return "makes a new list, while the old one may be in use under another name"
        match part:
            case ast.Subscript(slice=ast.Slice(lower, upper)) if self._may_be_none(lower or upper):
                return "has a bound that may be None"
        return ""

    def _may_be_none(self, node: ast.expr | None, seen: frozenset[ast.AST] = frozenset()) -> bool:
        if node is None or node in seen:
            return False
        code, sources = self.code, list[ast.expr | None]()
        if isinstance(node, ast.Attribute):
            sources += map(code.assigned, code.same_attribute(node))
        elif isinstance(node, ast.IfExp):
            sources += [node.body, node.orelse]
        for x in code.assignments(node) if isinstance(node, ast.Name) else ():
            given = isinstance(x, ast.arg) and [*code.arguments(x), code.default(x)]
            sources += given or [code.assigned(x)]
        is_none = isinstance(node, ast.Constant) and node.value is None
        return is_none or any(self._may_be_none(x, seen | {node}) for x in sources)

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
        elif isinstance(parent, ast.Attribute) and parent.attr in ("shape", "dtype", "ndim"):
            pass
        elif call and last_name(call.func) in ("zeros_like", "empty_like"):
            self.review.copies.append(call)
        elif call and self.code.qualified(call.func) == "numpy.array":
            self._note(use, _COPIES_ALL)
        elif not self._harmless(use):
            self._refuse(use, "needs a whole array, for which a container would unpack every row")

    def _rows(self, rows: ast.Subscript) -> None:
        """A view of a range of rows takes their full size for as long as it is kept."""
        first = rows.slice.elts[0] if isinstance(rows.slice, ast.Tuple) else rows.slice
        if not isinstance(first, ast.Slice):
            return
        for node in flow.reached(self.code, [rows]):
            if isinstance(node, ast.Attribute) and self.code.is_self(node.value):
                self._note(rows, "is kept as a view, and its rows save no memory while it is")
                return

    def _is_many(self, index: ast.expr, seen: frozenset[ast.expr] = frozenset()) -> bool:
        """Whether the index is seen to be a list or array of indices."""
        return any(
            self._makes_many(x, seen | {x}) for x in self.code.values(index) if x not in seen
        )

    def _makes_many(self, value: ast.expr, seen: frozenset[ast.expr]) -> bool:
        match value:
            case ast.List() | ast.ListComp() | ast.Compare():
                return True
            case ast.BinOp():
                return self._is_many(value.left, seen) or self._is_many(value.right, seen)
            case ast.Subscript(slice=ast.Slice()):
                return True
            case ast.Call():
                name, library = last_name(value.func), self.code.qualified(value.func)
                sized = {"choice": 2, "randint": 3, "integers": 3}.get(name, 99) <= len(value.args)
                return (
                    (sized and not library.startswith("random."))
                    or "size" in (each.arg for each in value.keywords)
                    or library in ("torch.randint", "torch.randperm")
                    or name in ("arange", "array", "choices", "list", "permutation", "sample")
                )
        if isinstance(value, ast.Name):  # a parameter, so look at what this file passes for it
            parameters = [x for x in self.code.assignments(value) if isinstance(x, ast.arg)]
            if any(
                self._is_many(x, seen) for each in parameters for x in self.code.arguments(each)
            ):
                return True
        return words.is_indices(last_name(value))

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
            self._refuse(use, "needs a real list or deque")
        elif call and name in ("list", "tuple") and self._only_sampled(call):
            # `random.sample` makes the same draws from the container, without copying it first.
            self.review.edits.append(self.source.replace(call, self.source.segment(use)))
        elif (
            name in (*_COPIERS, "shuffle")
            or (drawing_call(code, use) and not self._only_sampled(use))
            or isinstance(parent, ast.Starred | ast.comprehension | ast.For)
        ):
            self._note(use, _COPIES_ALL)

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
            self._note(use, _COPIES_ALL)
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

    def _shift(self, part: ast.Subscript) -> Edit | None:
        """Rewrite `m[:-1] = m[1:]`, which would copy every step out and in again on each call."""
        statement, name = self.code.statement(part), ast.unparse(part.value)
        if ast.unparse(statement) not in (f"{name}[{x}:-1] = {name}[1:]" for x in ("", "0")):
            return None
        source = self.source
        indent = source.text[source.line_start(statement.lineno) : source.start(statement)]
        between = "; " if indent.strip() else source.newline(statement.lineno) + indent
        return source.replace(statement, f"{name}.append({name}[-1]){between}del {name}[0]")

    def items(self) -> None:
        code, storage = self.code, self.storage
        values = [value for item in storage.items for value in code.values(item)]
        values = [x for x in values if not (isinstance(x, ast.Constant) and x.value is None)]
        kept = [(value, why) for value in values if (why := self._kept_by_reference(value))]
        for value, why in kept:
            self.review.notes.append((value.lineno, why))
        for value in values:
            made = flow.tuple_factories(code, value.func) if isinstance(value, ast.Call) else ()
            for call in (x for x in made if code.function(value) is code.function(x) is not None):
                remark = (
                    "A new named tuple class is made for each step, which takes room. Make it once"
                )
                self.review.notes.append((call.lineno, remark))
        if len(kept) == len(values):
            return  # the container hands out the very objects, as the built-in does
        for node in flow.reached(code, storage.uses, (None,)):
            if flow.changes(code, node) and node not in storage.uses and self._matters(node):
                self._refuse(
                    node,
                    "changes a stored step in place, and a container hands out copies. "
                    "Build a new value instead, and assign the whole step if it is to be stored",
                )
            elif self._identified(node):
                self._refuse(node, _BY_IDENTITY)
        for item in storage.items:
            for node in self._changed_afterwards(item):
                self._refuse(
                    node,
                    "changes a value after it was stored, and a container has copied it by then. "
                    "Store a copy of it, or store it once it is complete",
                )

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

    def _kept_by_reference(self, value: ast.expr) -> str:
        saves = "is kept by reference, which is right but saves nothing"
        if isinstance(value, ast.List | ast.ListComp):
            return f"A step that is a list {saves}. Store a tuple instead"
        if not isinstance(value, ast.Call) or flow.is_named_tuple(self.code, value.func):
            return ""
        name = last_name(value.func)
        own = [cls for cls in self.code.classes if cls.name == name]
        if name == "list" or (own and not any(last_name(x) == "TypedDict" for x in own[0].bases)):
            return f"A step that is a {name} {saves}. Store a tuple or a NamedTuple instead"
        return ""

    def _changed_afterwards(self, item: ast.expr) -> Iterator[ast.expr]:
        for part in set(flow.parts(self.code, item)).difference(self.storage.uses):
            for node in flow.reached(self.code, self._later_mentions(part)):
                augmented = isinstance(self.code.parent[node], ast.AugAssign)
                counter = augmented and not words.is_observation(last_name(node))
                if flow.changes(self.code, node) and not counter:
                    yield node

    def _later_mentions(self, part: ast.Name | ast.Attribute) -> list[ast.expr]:
        """The mentions of a stored variable or attribute that may run once it has been stored."""
        code = self.code
        if isinstance(part, ast.Attribute):
            same = code.same_attribute(part)
            renewed = any(code.assigned(x) and code.always_before(part, x) for x in same)
            return [] if renewed else [x for x in same if not code.assigned(x)]
        if code.is_self(part):
            return []
        found: list[ast.expr] = []
        for binding in code.assignments(part):
            repeats = set(code.loops(part)) - set(code.loops(binding))
            for other in code.readers(binding):
                kept_too = isinstance(code.parent[other], ast.Assign) and other is not part
                later = position(code.statement(other)) > position(part)
                elsewhere = code.function(other) is not code.function(part)
                if later or kept_too or elsewhere or repeats.intersection(code.loops(other)):
                    found.append(other)
        return found
