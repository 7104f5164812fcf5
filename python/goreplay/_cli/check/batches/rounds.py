"""Reads a comprehension or loop over the items as lists, each made from some of their members."""

import ast
from typing import NamedTuple

from ..code import Code, last_name
from .joins import accessor, is_as_array
from .project import CannotRewriteError, Member, called
from .rewrites import Parts, Rewrites, separated, unused_name

_PURE_CALLS = {"abs", "bool", "float", "int", "numpy.array", "numpy.asarray"}


class Steps(NamedTuple):
    """What is known of the stored steps."""

    members: list[Member]
    are_sequences: bool  # a loop over one gives its members
    may_be_none: bool  # as an unfilled slot is


class Round:
    """The places in one round of a loop that read a member of its item."""

    def __init__(self, code: Code, steps: Steps) -> None:
        self._code, self._steps = code, steps
        self.reads: dict[ast.expr, int] = {}  # the member that each reads
        self.wholes: list[ast.expr] = []  # the other mentions of the item
        self.by_key = False

    def bind(self, target: ast.expr) -> None:
        """The item is assigned to this."""
        if isinstance(target, ast.Name):
            for reader in self._code.readers(target):
                self.mention(reader)
            return
        names = getattr(target, "elts", [])
        if len(names) != len(self._steps.members) or not self._steps.are_sequences:
            raise CannotRewriteError
        for at, name in enumerate(names):
            if not isinstance(name, ast.Name):
                raise CannotRewriteError
            self.reads |= dict.fromkeys(self._code.readers(name), at)

    def mention(self, item: ast.expr) -> None:
        names = [member.name for member in self._steps.members]
        match parent := self._code.parent[item]:
            case ast.Attribute(attr=name, ctx=ast.Load()) if name in names:
                self.reads[parent] = names.index(name)
            case ast.Subscript(slice=ast.Constant(value=str(key)), ctx=ast.Load()) if key in names:
                self.reads[parent], self.by_key = names.index(key), True
            case ast.Subscript(ctx=ast.Load()) if self._steps.are_sequences and (
                (at := position_in(parent.slice, len(names))) is not None
            ):
                self.reads[parent] = at
            case _:
                self.wholes.append(item)

    def column(self, batch: Parts, at: int) -> Parts:
        members = self._steps.members
        is_by_position = any(isinstance(x, ast.Subscript) for x in self.reads) and not self.by_key
        name = at if is_by_position else members[at].name
        return *batch, accessor(name, self.by_key)

    def member_of(self, node: ast.AST | None) -> int | None:
        """The member that this is, as far as a join can tell."""
        if isinstance(node, ast.Call) and is_as_array(self._code, node):
            at = self.reads.get(node.args[0])
            member = None if at is None else self._steps.members[at]
            return at if member and member.kind in ("array", "number") else None
        return self.reads.get(node) if isinstance(node, ast.expr) else None

    def members_in(self, *nodes: ast.AST) -> list[int]:
        inside = (y for x in nodes for y in ast.walk(x) if isinstance(y, ast.expr))
        return sorted({self.reads[x] for x in inside if x in self.reads})

    def comprehension(
        self, batch: Parts, value: ast.expr, tests: list[ast.expr]
    ) -> tuple[Parts, Rewrites]:
        """The same values from unjoined columns, without its brackets."""
        members, names = self.members_in(value, *tests), dict[int, str]()
        if not members or (len(members) > 1 and not isinstance(batch[0], str | ast.Name)):
            raise CannotRewriteError
        reads = [x for each in (value, *tests) for x in ast.walk(each) if isinstance(x, ast.expr)]
        reads = [x for x in reads if x in self.reads]
        for read in reads:
            name = str(self._steps.members[self.reads[read]].name)
            wanted = name if name.isidentifier() and not self.by_key else f"x{self.reads[read]}"
            new = last_name(read) if type(read) is ast.Name else None
            names.setdefault(self.reads[read], new or unused_name(self._code, value, wanted))
        columns = separated(self.column(batch, at) for at in members)
        parts = (
            *(("(", value, ")") if isinstance(value, ast.Tuple | ast.NamedExpr) else (value,)),
            f" for {', '.join(names[at] for at in members)} in ",
            *(columns if len(members) == 1 else ("zip(", *columns, ")")),
            *(part for test in tests for part in (" if (", test, ")")),
        )
        return parts, {read: (names[self.reads[read]],) for read in reads}


def position_in(index: ast.expr, length: int) -> int | None:
    text = ast.unparse(index)
    is_position = text.removeprefix("-").isdecimal() and -length <= int(text) < length
    return int(text) % length if is_position else None


def appends(code: Code, loop: ast.For, one: Round) -> list[tuple[ast.Name, ast.expr]]:
    """For a loop that only appends to new lists: where each is made, and what it gets."""
    found: list[tuple[ast.Name, ast.expr]] = []
    for statement in loop.body:
        match statement:
            case ast.Assign(targets=[target], value=value) if value in one.wholes:
                one.wholes.remove(value)
                one.bind(target)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name() as name, "append"), [value], [])):
                found.append((new_list(code, loop, name), value))
            case _:
                raise CannotRewriteError
    if one.wholes or not found:
        raise CannotRewriteError
    for node in (x for _, value in found for x in ast.walk(value)):
        # The lists are now made one after another, which must not reorder random draws.
        if isinstance(node, ast.Call) and called(code, node) not in _PURE_CALLS:
            raise CannotRewriteError
        is_own = isinstance(node, ast.Name) and is_set_in(code, node, loop)
        if is_own and one.reads.keys().isdisjoint([node, *code.ancestors(node)]):
            raise CannotRewriteError
    check_self_contained(code, loop)
    return found


def is_set_in(code: Code, name: ast.Name, loop: ast.For) -> bool:
    return any(loop in code.ancestors(x) for x in code.assignments(name))


def check_self_contained(code: Code, loop: ast.For) -> None:
    """Each of the loop's variables must be assigned once, and be read nowhere else."""
    for name in (x for x in ast.walk(loop) if type(x) is ast.Name and type(x.ctx) is ast.Store):
        for reader in code.readers(name):
            if loop not in code.ancestors(reader) or code.assignments(reader) != [name]:
                raise CannotRewriteError
    if loop.orelse:
        raise CannotRewriteError


def new_list(code: Code, loop: ast.For, name: ast.Name, length: int = 0) -> ast.Name:
    """The assignment that made this list, of so many empty ones, for the loop alone to fill."""
    binding, *others = code.assignments(name) or [name]
    value = code.assigned(binding)
    wanted = [f"[{', '.join(['[]'] * length)}]", f"[[] for _ in range({length})]"]
    if others or not (isinstance(binding, ast.Name) and value):
        raise CannotRewriteError
    end = loop.end_lineno or 0
    if (
        ast.unparse(value) not in (wanted if length else ["[]", "list()"])
        or len(getattr(code.statement(binding), "targets", ())) > 1
        or code.parent[code.statement(binding)] is not code.parent[loop]
        or not code.always_before(binding, loop.iter)
        or any(x is not name and x.lineno <= end for x in code.readers(binding))
    ):
        raise CannotRewriteError
    return binding
