"""Works out the edit for a file, from its syntax tree alone."""

import ast
import itertools
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from . import hazards, storage, trees
from .allocations import Allocation, Kind, extra_argument, with_argument
from .code import FEW, Code, last_name, position
from .source import CannotCheckError, Edit, Source
from .storage import Storage


@dataclass
class Change:
    """What was found in one file."""

    source: Source
    edits: list[Edit] = field(default_factory=list)
    notes: list[tuple[int, str]] = field(default_factory=list)  # by line
    left_alone: list[tuple[int, str]] = field(default_factory=list)
    moved: list[Storage] = field(default_factory=list)
    owners: set[str] = field(default_factory=set)  # the classes with storage; "" outside any


@dataclass
class Plan:
    changes: list[Change]  # the file itself, then the files of the trees that it imports
    trees: list[trees.Tree]

    @property
    def edited(self) -> list[Change]:
        return [change for change in self.changes if change.edits]


def make(source: Source, code: Code) -> Plan:
    plan = Plan([_change(source, code)], list(dict.fromkeys(trees.find(code))))
    for tree in plan.trees:
        # Many trees hold the steps too, so the storage is in the tree's file.
        path = trees.file_of(tree, source.path)
        if path and not any(path.samefile(change.source.path) for change in plan.changes):
            try:
                other = Source(path)
            except CannotCheckError:
                continue
            change = _change(other, Code(other.tree), only_in=tree.name)
            change.owners = {tree.owner} if change.owners else set()
            plan.changes.append(change)
    return plan


def _change(source: Source, code: Code, only_in: str | None = None) -> Change:
    change, arrays = Change(source), list[tuple[Storage, Allocation]]()
    found = [x for x in storage.find(source, code) if only_in in (None, _owner(x))]
    reviews = [(each, hazards.review(source, code, each)) for each in found]
    edited = set[ast.expr]()
    for each, review in reversed(reviews):  # an array made by zeros_like comes after its model
        reason = "another array is made from it, and that one needs a real array"
        needed = [(call.lineno, reason) for call in review.copies if call not in edited]
        review.obstacles = review.obstacles or review.losses or needed
        edited.update(() if review.obstacles else (x.node for x in each.allocations))
    for each, review in reviews:
        change.owners.add(_owner(each))
        if review.obstacles:
            line, reason = min(review.obstacles)
            change.left_alone.append((line, f"{each} is left as it is: {reason}"))
            continue
        change.moved.append(each)
        change.notes += review.notes
        change.edits += review.edits
        by_value = f"by_value=[{', '.join(review.by_value)}]"
        for made in each.allocations:
            change.edits += with_argument(source, made, by_value) if review.by_value else made.edits
        arrays += [(each, made) for made in each.allocations if made.kind is Kind.ARRAY]
    if change.edits:
        change.edits = list(dict.fromkeys(change.edits + sharing(source, code, arrays)))
        # A notebook's cells can be run in any order, so each imports goreplay for itself.
        firsts = {source.cell(x.start): x.start for x in sorted(change.edits, reverse=True)}
        change.edits[:0] = [x for first in firsts.values() for x in import_edit(source, first)]
    change.notes = sorted(set(change.notes))
    return change


def _owner(each: Storage) -> str:
    return each.owner.name if each.owner else ""


def sharing(source: Source, code: Code, arrays: list[tuple[Storage, Allocation]]) -> list[Edit]:
    """Let each array share its frames with an earlier one of the same shape and dtype."""
    edits, names, unused = [], dict[ast.expr, str](), unused_names(code)
    alike = defaultdict[object, deque[tuple[Storage, Allocation]]](lambda: deque(maxlen=FEW))
    for each, made in sorted(arrays, key=lambda pair: position(pair[1].node)):
        firsts = alike[made.layout, code.function(made.node)]
        for other, first in firsts:
            if code.always_before(first.node, made.node):
                name = _written_name(source, code, other, first.node)
            elif _in_one_dict(code, first.node, made.node):
                # The dict does not exist yet, so the first array needs a name of its own.
                if first.node not in names:
                    names[first.node] = next(unused)
                    edits += source.wrap(first.node, f"({names[first.node]} := ", ")")
                name = names[first.node]
            else:
                continue
            edits.append(extra_argument(source, made.node, f"share={name}"))
            break
        else:
            firsts.append((each, made))
    return edits


def _written_name(source: Source, code: Code, each: Storage, value: ast.expr) -> str:
    """The storage as the statement that creates it spells it, which may not be through `self`."""
    name = last_name(each.target)
    nodes = ast.walk(code.statement(value))
    target = next(x for x in nodes if isinstance(x, ast.expr) and last_name(x) == name)
    return source.segment(target) + ("" if each.key is None else f"[{each.key!r}]")


def _in_one_dict(code: Code, one: ast.expr, other: ast.expr) -> bool:
    holders = [code.call_of(node) or code.parent[node] for node in (one, other)]
    return holders[0] is holders[1] and isinstance(holders[0], ast.Dict | ast.Call)


def unused_names(code: Code) -> Iterator[str]:
    used = {*map(last_name, code.nodes), *code.imports}
    names = (f"shared_frames{number or ''}" for number in itertools.count())
    yield from (name for name in names if name not in used)


def import_edit(source: Source, first_edit: int) -> list[Edit]:
    """`import goreplay`, after the file's or cell's opening imports, or before the first edit."""
    body = source.statements(source.cell(first_edit))
    before = [statement for statement in body if source.end(statement) <= first_edit]
    for statement in before:
        aliases = statement.names if isinstance(statement, ast.Import) else []
        if any(alias.name == "goreplay" and not alias.asname for alias in aliases):
            return []
    is_import = [isinstance(statement, ast.Import | ast.ImportFrom) for statement in before]
    if any(is_import):
        at = is_import.index(True)
        while at < len(before) and is_import[at]:
            at += 1
    else:
        at = len(before)
    step = 1  # past statements joined by semicolons, or back before them if the edit is there
    while 0 < at < len(body) and body[at - 1].end_lineno == body[at].lineno:
        step = step if at < len(before) else -1
        at += step
    if at and is_import[at - 1]:
        line = (body[at - 1].end_lineno or 0) + 1
    else:
        line = min(x.lineno for x in [body[at], *getattr(body[at], "decorator_list", [])])
    start = source.line_start(line)
    return [Edit(start, start, "import goreplay" + source.newline(max(line - 1, 1)))]
