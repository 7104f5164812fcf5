"""Edits the code that reads a memory, so that the container makes the batch in one call.

`draws` finds where a list of items is drawn. `following` follows it to its columns and their uses,
with `rounds` for loops. `joins` chooses what joins each column, and `rewrites` writes the text.
"""

import ast
import contextlib
from collections.abc import Mapping
from pathlib import Path

from ..code import Function, last_name, position
from ..source import Edit
from . import draws, joins
from .draws import Draw
from .following import Follower, Items, Record, Value
from .joins import Use
from .project import CannotRewriteError, File, Member, Project
from .rewrites import Parts, Rewrites, separated, to_edits
from .rounds import Steps

__all__ = ["File", "Member", "edits"]


def edits(
    files: Mapping[Path, File],
    home: Path,
    uses: list[ast.expr],
    members: list[Member],
    *,
    always_container: bool = False,
) -> dict[Path, list[Edit]]:
    """The edits to the reading side of a storage that becomes a `goreplay.deque` or `List`.

    Args:
        files: the project's files that ran.
        home: the one with the storage.
        uses: the mentions of the storage there.
        members: those of a step, in order, or none if `stack` would not take it apart.
        always_container: whatever else `home` assigns to the storage, such as a loaded pickle, is
            made a container too. Otherwise such a storage gets no edit.
    """
    project, code = Project(files), files[home].code
    names = [member.name for member in members]
    are_sequences = bool(names) and (
        names == list(range(len(names))) or any(x == names for _, x in project.named_tuples())
    )
    rewrites: Rewrites = {}
    for use in uses:
        made = draws.allocations(project, use)
        # What another file assigns to it is not edited, and so has none of a container's methods.
        if not all(x in code.parent for x in made):
            continue
        if not (always_container or len(made) <= 1 or all(map(draws.is_new, made))):
            continue
        new = [x for x in made if draws.is_new(x)] or made
        steps = Steps(members, are_sequences, any(map(draws.has_blanks, new)))
        found, needed = draws.find(code, use, any(map(draws.is_object_array, new)))
        lists: Rewrites = {x.node: x.as_list for x in found if x.as_list not in ((), (x.node,))}
        if not _add(project, rewrites, needed | lists):
            continue
        for draw in found:
            for attempt in (_for_callers, _in_place):
                with contextlib.suppress(CannotRewriteError):
                    if _add(project, rewrites, attempt(project, draw, steps), draw.node):
                        break
    return to_edits(project, rewrites)


def _add(project: Project, rewrites: Rewrites, more: Rewrites, own: ast.AST | None = None) -> bool:
    """Add all of these or, if they cannot be written or another draw has edited there, none."""
    if any(x in rewrites and x is not own for x in more):
        return False
    try:
        for path, each in to_edits(project, rewrites | more).items():
            ast.parse(project.files[path].source.edited(each))
    except (CannotRewriteError, SyntaxError):
        return False
    rewrites |= more
    return True


def _in_place(project: Project, draw: Draw, steps: Steps) -> Rewrites:
    """The batch is made in the function that draws it."""
    place = draw.item or draw.node
    follower = Follower(project, place, steps)
    follower.start(draw)
    plan = joins.choose(follower.found, steps.members, project.code(place), place)
    optional = [f"optional={plan.optional}"] if plan.optional else []
    return plan.rewrites | {draw.node: draw.written(plan.join, *optional)}


def _for_callers(project: Project, draw: Draw, steps: Steps) -> Rewrites:
    """The method only returns the items or columns. It gets a `join`, which its callers pass.

    Without that it returns what it did, since other callers may be in files that did not run.
    """
    place = draw.item or draw.node
    code, follower = project.code(place), Follower(project, place, steps, returns=True)
    follower.start(draw)
    method, inside = code.function(place), follower.found
    if method is None or len(follower.returned) != 1 or inside.needs or inside.lengths:
        raise CannotRewriteError
    ((returning, values),) = follower.returned.items()
    has_items = any(map(_has_items, values))
    if inside.choices or (has_items and inside.rewrites) or not _is_simple(method, returning):
        raise CannotRewriteError

    rewrites, takes_optional = dict(inside.rewrites), False
    for call in project.callers(method):
        with contextlib.suppress(CannotRewriteError):
            caller = Follower(project, call, steps)
            for value in values:
                caller.follow(call, value)
            plan = joins.choose(caller.found, steps.members, project.code(call), call)
            is_read = any(x.use is Use.OTHER for x in caller.found.needs)
            if plan.joins_any or (has_items and is_read):
                added = [f"join={plan.join.removeprefix('join=')}"]
                added += [f"optional={plan.optional}"] if plan.optional else []
                given: Parts = (*call.args, *call.keywords, *added)
                arguments = separated((x,) for x in given)
                if rewrites.keys() & plan.rewrites.keys():
                    continue
                rewrites |= plan.rewrites | {call: (call.func, "(", *arguments, ")")}
                takes_optional |= bool(plan.optional)
    if len(rewrites) == len(inside.rewrites):
        raise CannotRewriteError

    batch = draw.written("join", *["optional=optional"] * takes_optional)
    if has_items and draw.method == "stack":
        batch = (*draw.as_list, " if join is None else ", *batch)
        is_whole = isinstance(code.parent[draw.node], ast.Assign | ast.Return)
        batch = batch if is_whole else ("(", *batch, ")")
    own = method.args
    parameters: list[ast.arg | ast.expr] = [*own.args, *own.defaults, *own.kwonlyargs]
    last = max([*parameters, *filter(None, own.kw_defaults)], key=position)
    default = f", join={'None' if has_items else 'tuple'}" + ", optional=()" * takes_optional
    return rewrites | {draw.node: batch, last: (last, default)}


def _has_items(value: Value | None) -> bool:
    return any(map(_has_items, value.parts)) if type(value) is Record else type(value) is Items


def _is_simple(method: Function, returning: ast.Return) -> bool:
    """Whether it can take two more parameters, and returns nothing else but None."""
    own, nodes = method.args, list(ast.walk(method))
    names = {last_name(x) for x in nodes if isinstance(x, ast.Name | ast.arg)}
    others = [x.value for x in nodes if isinstance(x, ast.Return) and x is not returning]
    return not (
        method.decorator_list
        or own.vararg
        or own.kwarg
        or not own.args
        or names & {"join", "optional"}
        or any(isinstance(x, ast.Yield | ast.YieldFrom) for x in nodes)
        or any(x and set(ast.unparse(x).strip("()").split(", ")) != {"None"} for x in others)
    )
