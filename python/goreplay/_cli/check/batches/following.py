"""Follows the list of drawn items to its columns, and each column to all that reads it."""

import ast
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ..code import Code, Comprehension, last_name
from . import rounds
from .draws import Draw
from .joins import ARRAY, Choice, Column, Findings, Need, Use, join_named, need_of
from .project import (
    CannotRewriteError,
    Project,
    called,
    full_name,
    is_only_argument,
    not_none,
    parameter_for,
)
from .rewrites import Parts, Rewrites, indent_of, placeholder, separated, unused_name, with_copy
from .rounds import Round, Steps

_DEEPEST_CALL = 3
# A function that others call too is left to them, and the batch goes to a copy of it.
_MOST_LINES_COPIED = 12
_REPEATING = ast.For | ast.While | ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef
_SKIPPING = ast.If | ast.IfExp | ast.BoolOp | ast.Try | ast.Match


class Items(NamedTuple):
    """The list of drawn items, which becomes the batch."""

    often: bool = False
    maybe: bool = False


class Record(NamedTuple):
    """A tuple, list or iterator, with None for each part that is not followed."""

    parts: "tuple[Value | None, ...]"
    fields: Sequence[str] = ()


Value = Items | Column | Record


class Follower:
    """Raises CannotRewriteError if the items are used in any way that a batch cannot serve."""

    def __init__(
        self, project: Project, place: ast.AST, steps: Steps, returns: bool = False, depth: int = 0
    ) -> None:
        """If it `returns`, what is returned is noted for the callers. If not, it is let go."""
        self._project, self._steps, self._returns = project, steps, returns
        self._source, self._code = project.files[project.path(place)]
        self._depth, self.found = depth, Findings()
        self.returned: dict[ast.Return, list[Value]] = {}

    def start(self, draw: Draw) -> None:
        one, item = Round(self._code, self._steps), draw.item
        if not (draw.loop and item):
            self.follow(draw.node, Items())
        elif isinstance(draw.loop, ast.comprehension):
            one.mention(item)
            self._comprehension(draw.loop, one, draw.node, Items())
        else:
            is_fixed = isinstance(getattr(item, "slice", None), ast.Name)
            for each in ast.walk(draw.loop) if is_fixed else [item]:
                if isinstance(each, ast.expr) and ast.dump(each) == ast.dump(item):
                    one.mention(each)
            self._loop(draw.loop, one, draw.node, Items())

    def follow(self, node: ast.expr, value: Value) -> None:
        match parent := self._code.parent[node]:
            case ast.Assign(targets=[target]) | ast.AnnAssign(target=target) if (
                parent.value is node
            ):
                self._into(target, value)
            case ast.Return() if self._returns:
                self.returned.setdefault(parent, []).append(value)
            case ast.Tuple(elts=all_parts, ctx=ast.Load()) if not _has_star(all_parts):
                self.follow(parent, Record(tuple(value if x is node else None for x in all_parts)))
            case ast.Compare(ops=[ast.Is() | ast.IsNot()], comparators=[ast.Constant(value=None)]):
                pass
            case ast.Delete():
                pass
            case ast.Call() | ast.keyword() if self._enters_call(node, value):
                pass
            case _ if isinstance(value, Items):
                self._items(node, value)
            case _ if isinstance(value, Record):
                self._record(node, value)
            case _ if isinstance(value, Column):
                self._column(node, value)

    def _let_go(self, value: Value | None) -> None:
        """It goes where it cannot be followed, so it has to stay what it was."""
        if isinstance(value, Items):
            raise CannotRewriteError
        if isinstance(value, Column):
            self.found.needs.append(Need(value, Use.OTHER))
        for part in value.parts if isinstance(value, Record) else ():
            self._let_go(part)

    def _into(self, target: ast.expr | ast.arg, value: Value) -> None:
        if isinstance(target, ast.Name | ast.arg):
            self._to_readers(target, self._code.readers(target), value)
        elif (
            isinstance(target, ast.Tuple | ast.List)
            and isinstance(value, Record)
            and len(target.elts) == len(value.parts)
            and not _has_star(target.elts)
        ):
            for each, part in zip(target.elts, value.parts, strict=True):
                if part is not None:
                    self._into(each, part)
        else:
            self._let_go(value)

    def _to_readers(self, name: ast.Name | ast.arg, readers: list[ast.Name], value: Value) -> None:
        code = self._code
        if isinstance(next(code.scopes(name)), ast.ClassDef):
            self._let_go(value)
        for reader in readers:
            # A join would move out of the `try`, whose handler may be there for its error.
            is_tried = any(
                isinstance(x, ast.Try) and x.handlers for x in _between(code, name, reader)
            )
            if code.assignments(reader) == [name] and not is_tried:
                self.follow(reader, _marked(value, *_way(code, name, reader)))
            else:
                self._let_go(value)

    def _enters_call(self, argument: ast.expr, value: Value) -> bool:
        """Follow it into a function of the project, if that can be done for this call alone."""
        call, project = self._code.call_of(argument), self._project
        if not call or self._depth == _DEEPEST_CALL or not (function := project.callee(call)):
            return False
        source, code = project.files[project.path(function)]
        if not (parameter := parameter_for(code, function, call, argument)):
            return False
        inner = Follower(project, function, self._steps, depth=self._depth + 1)
        inner._into(parameter, value)
        if not (project.is_only_caller(call, function) or inner.found.without_edits()):
            name = f"{function.name}_stacked"
            is_short = (function.end_lineno or 0) - function.lineno < _MOST_LINES_COPIED
            is_in_reach = isinstance(call.func, ast.Attribute) or code is self._code
            if not (is_short and is_in_reach and isinstance(value, Items)) or name in source.text:
                return False
            inner.found.rewrites[function] = with_copy(source, code, function, name)
            inner.found.rewrites[call.func] = call.func, "_stacked"
        self.found.add(inner.found)
        return True

    # The items

    def _items(self, node: ast.expr, items: Items) -> None:
        code = self._code
        parent = code.parent[node]
        one = Round(code, self._steps)
        if isinstance(parent, ast.Starred) and is_only_argument(code, parent, "zip"):
            zipped = code.parent[parent]
            if not (isinstance(zipped, ast.Call) and self._steps.are_sequences):
                raise CannotRewriteError
            self.found.rewrites[zipped] = self._iterator(zipped, node)
            self.follow(zipped, self._all_columns(items))
        elif isinstance(parent, ast.Call) and is_only_argument(code, node, "list", "tuple"):
            self.found.rewrites[parent] = (node,)
            self.follow(parent, items)
        elif is_only_argument(code, node, "len") and isinstance(node, ast.Name):
            self.found.lengths.append(node)
        elif isinstance(parent, ast.comprehension) and parent.iter is node:
            one.bind(parent.target)
            self._comprehension(parent, one, node, items)
        elif isinstance(parent, ast.For) and parent.iter is node:
            one.bind(parent.target)
            self._loop(parent, one, node, items)
        elif isinstance(parent, ast.Subscript) and parent.value is node:
            self._one_item(parent, one)
        else:
            raise CannotRewriteError

    def _one_item(self, item: ast.Subscript, one: Round) -> None:
        """`items[0].state` becomes `items.state[0]`."""
        one.mention(item)
        if one.wholes or not isinstance(item.slice, ast.Constant):
            raise CannotRewriteError
        ((read, at),) = one.reads.items()
        self.found.by_key |= one.by_key
        self.found.rewrites[read] = (*one.column((item.value,), at), "[", item.slice, "]")
        is_shape = last_name(self._code.parent[read]) in ("ndim", "shape")
        self.found.needs.append(Need(Column((at,)), Use.LENGTH if is_shape else Use.OTHER))

    def _all_columns(self, items: Items) -> Record:
        count = len(self._steps.members)
        return Record(tuple(Column((at,), False, *items) for at in range(count)))

    def _comprehension(
        self, loop: ast.comprehension, one: Round, batch: ast.expr, items: Items
    ) -> None:
        whole = self._code.parent[loop]
        if not isinstance(whole, ast.ListComp | ast.GeneratorExp) or len(whole.generators) > 1:
            raise CannotRewriteError
        always_true = [x for x in loop.ifs if not_none(x) in one.wholes]
        if len(always_true) < len(one.wholes) or (always_true and self._steps.may_be_none):
            raise CannotRewriteError
        tests = [x for x in loop.ifs if x not in always_true]
        column = self._listed(whole, one, (batch,), whole.elt, tests, items)
        if column:
            self.follow(whole, column)

    def _listed(
        self,
        node: ast.expr,
        one: Round,
        batch: Parts,
        value: ast.expr,
        tests: list[ast.expr],
        items: Items,
    ) -> Column | None:
        """Rewrite `node`, which lists this value of each item. Return the column that it is."""
        self.found.by_key |= one.by_key
        parts, renamed = one.comprehension(batch, value, tests)
        is_lazy = isinstance(node, ast.GeneratorExp)
        is_plain = is_lazy and not is_only_argument(self._code, node, "list", "tuple")
        plain: Rewrites = {node: ("(", *parts, ")") if is_lazy else ("[", *parts, "]"), **renamed}
        members = one.members_in(value, *tests)
        at, own = members[0], one.column(batch, members[0])
        column = Column((at,), bool(tests), *items)
        if value in one.reads and not tests and not is_plain:
            plain = {node: own if is_lazy else ("list(", *own, ")")}
        is_filter = all(one.reads.get(not_none(x) or x) == at and not_none(x) for x in tests)
        if not is_plain and one.member_of(value) == at and is_filter:
            self.found.choices.append(Choice((at,), {node: (*own, "[0]" * bool(tests))}, plain))
            return column
        if not (is_plain or tests) and not_none(value) in one.reads:
            self._mask(node, own, column, plain)
        elif not (is_lazy or tests) and (call := self._stacking(node, value, one)):
            self.found.choices.append(Choice((at,), {node: own}, plain))
            self.found.needs.append(Need(column, Use.JOIN, ARRAY, call))
        else:
            self.found.rewrites |= plain
            self._let_go(Column(tuple(members)))
        return None

    def _stacking(self, node: ast.expr, value: ast.expr, one: Round) -> ast.Call | None:
        """The call in `np.vstack([[x] for ...])`, which stacks each x."""
        match value, self._code.parent.get(node):
            case ast.List([read]), ast.Call() as call if read in one.reads:
                member = self._steps.members[one.reads[read]]
                is_join = is_only_argument(self._code, node, "numpy.vstack", "numpy.concatenate")
                return call if is_join and member.kind == "array" and member.shape else None
        return None

    def _loop(self, loop: ast.For, one: Round, batch: ast.expr, items: Items) -> None:
        code, lines = self._code, list[Parts]()
        name: Parts = (batch,)
        if not isinstance(batch, ast.Name):
            name = (unused_name(code, loop, "batch"),)
            lines.append((*name, " = ", batch))
        lists: list[tuple[ast.Name, ast.expr, Value | None]] = []
        if transposed := self._transposing(loop, one):
            node, everything = placeholder(), tuple(range(len(self._steps.members)))
            plain = ("[list(column) for column in ", *name, "]")
            self.found.choices.append(Choice(everything, {node: name}, {node: plain}))
            lists.append((transposed, node, self._all_columns(items)))
        else:
            for binding, value in rounds.appends(code, loop, one):
                node = placeholder()
                lists.append((binding, node, self._listed(node, one, name, value, [], items)))
        bindings = {binding for binding, _, _ in lists}
        for binding, node, listed in lists:
            lines.append((f"{binding.id} = ", node))
            if listed is not None:
                self._to_readers(binding, code.readers(binding)[1:], listed)
            making = code.statement(binding)
            stored = [x for x in ast.walk(making) if type(getattr(x, "ctx", 0)) is ast.Store]
            if all(x in bindings or isinstance(x, ast.Tuple) for x in stored):
                self.found.rewrites[making] = ()
        self.found.rewrites[loop] = separated(lines, indent_of(self._source, loop))

    def _transposing(self, loop: ast.For, one: Round) -> ast.Name | None:
        """The lists of `for column, value in zip(lists, item): column.append(value)`."""
        match loop.body:
            case [
                ast.For(ast.Tuple([a, b]), ast.Call(args=[ast.Name() as lists, item]), [x], []) as y
            ] if (
                called(self._code, y.iter) == "zip"
                and (one.wholes, one.reads) == ([item], {})
                and ast.unparse(x) == f"{ast.unparse(a)}.append({ast.unparse(b)})"
                and self._steps.are_sequences
            ):
                rounds.check_self_contained(self._code, loop)
                return rounds.new_list(self._code, loop, lists, len(self._steps.members))
        return None

    # All the columns

    def _iterator(self, node: ast.expr, batch: ast.expr) -> Parts:
        """The batch in the place of an iterator over its columns."""
        return (batch,) if _is_read_once(self._code, node) else ("iter(", batch, ")")

    def _record(self, node: ast.expr, record: Record) -> None:
        code, part = self._code, None
        match parent := code.parent[node]:
            case ast.Attribute(attr=name, ctx=ast.Load()) if name in record.fields:
                part = record.parts[record.fields.index(name)]
            case ast.Subscript(ctx=ast.Load()) if parent.value is node and (
                (at := rounds.position_in(parent.slice, len(record.parts))) is not None
            ):
                part = record.parts[at]
            case ast.Call() if is_only_argument(code, node, "list", "tuple"):
                part = Record(record.parts)
            case ast.Starred() if (call := code.call_of(parent)) and call.args == [parent]:
                fields = self._project.fields(call.func) or ()
                if len(fields) == len(record.parts) and not call.keywords:
                    self.follow(call, Record(record.parts, fields))
                else:
                    self._let_go(record)
            case ast.Call(args=[function, last]) if last is node and called(code, parent) == "map":
                self._mapped(parent, function, node, record)
            case ast.comprehension(target=ast.Name(), ifs=[]) if parent.iter is node and (
                (each := _each(record)) and len(getattr(code.parent[parent], "generators", ())) == 1
            ):
                self._over_columns(parent, each)
            case _:
                self._let_go(record)
        if part is not None and isinstance(parent, ast.expr):
            self.follow(parent, part)

    def _over_columns(self, loop: ast.comprehension, each: Column) -> None:
        self._into(loop.target, each)
        whole = self._code.parent[loop]
        joins = [
            x.call for x in self.found.needs if x.call and isinstance(x.call.args[0], ast.Name)
        ]
        if isinstance(whole, ast.ListComp) and whole.elt in joins:
            self.found.choices.append(Choice(each.members, {whole: ("list(", loop.iter, ")")}, {}))

    def _mapped(self, call: ast.Call, function: ast.expr, node: ast.expr, record: Record) -> None:
        each, join = _each(record), join_named(self._code, function)
        is_copy = full_name(self._code, function) in ("list", "tuple")
        if each and (join or is_copy):
            self.found.choices.append(Choice(each.members, {call: self._iterator(call, node)}, {}))
            if join:
                self.found.needs.append(Need(each, Use.JOIN, join))
            else:
                self.follow(call, Record(record.parts))
        elif each and isinstance(function, ast.Lambda) and function.args.args:
            self._into(function.args.args[0], each)
        else:
            self._let_go(record)

    # One column

    def _column(self, node: ast.expr, column: Column) -> None:
        code = self._code
        match parent := code.parent[node]:
            case _ if column.present and (asking := _asks_for_any(code, node)):
                self.found.choices.append(Choice(column.members, asking, {}))
            case ast.Call() if is_only_argument(code, node, "list", "tuple"):
                self.found.choices.append(Choice(column.members, {parent: (node,)}, {}))
                self.follow(parent, column)
            case ast.Call(args=[first, *_]) if first is node:
                self.found.needs.append(need_of(code, parent, column, self._steps.members))
            case ast.Call(args=[ast.Lambda(ast.arguments(args=[name]), test), _]) if (
                called(code, parent) == "map"
                and is_only_argument(code, parent, "list", "tuple")
                and _tests_for_none(test, name.arg)
            ):
                listed = code.call_of(parent)
                takes_a_list = listed and called(code, code.parent[listed]) == "torch.tensor"
                self._mask(listed if listed and takes_a_list else parent, (node,), column, {})
            case ast.comprehension(target=ast.Name(id=name)) if parent.iter is node:
                self._over_column(parent, name, column)
            case _:
                self._let_go(column)

    def _over_column(self, loop: ast.comprehension, name: str, column: Column) -> None:
        code = self._code
        whole, one = code.parent[loop], Round(code, self._steps)
        if not isinstance(whole, ast.ListComp | ast.GeneratorExp) or len(column.members) > 1:
            self._let_go(column)
            return
        names = (x for x in ast.walk(whole) if isinstance(x, ast.Name) and x.id == name)
        one.reads = dict.fromkeys(names, column.members[0])
        is_list = isinstance(whole, ast.ListComp) or is_only_argument(code, whole, "list", "tuple")
        is_simple = is_list and len(whole.generators) == 1 and not column.present
        if is_simple and _tests_for_none(whole.elt, name) and not loop.ifs:
            self._mask(whole, (loop.iter,), column, {})
        elif (
            is_simple
            and one.member_of(whole.elt) is not None
            and all(_tests_for_none(x, name) for x in loop.ifs)
        ):
            joined = (loop.iter, "[0]" * bool(loop.ifs))
            self.found.choices.append(Choice(column.members, {whole: joined}, {}))
            self.follow(whole, column._replace(present=bool(loop.ifs)))
        else:
            self._let_go(column)

    def _mask(self, node: ast.expr, pair: Parts, column: Column, plain: Rewrites) -> None:
        self.found.needs.append(Need(column, Use.OTHER if column.present else Use.MASK))
        self.found.choices.append(Choice(column.members, {node: (*pair, "[1].tolist()")}, plain))


def _has_star(nodes: list[ast.expr]) -> bool:
    return any(isinstance(x, ast.Starred) for x in nodes)


def _asks_for_any(code: Code, values: ast.expr) -> Rewrites:
    """Rewrite a test of whether there are values. If there are none, the container gives None."""
    for test in (values, *itertools.islice(code.ancestors(values), 2)):
        if isinstance(test, ast.expr) and getattr(code.parent[test], "test", None) is test:
            text = ast.unparse(test).replace(ast.unparse(values), "@", 1)
            if text in ("@", "len(@)", "len(@) > 0", "len(@) != 0"):
                return {test: (values, " is not None")}
            if text in ("not @", "len(@) == 0"):
                return {test: (values, " is None")}
    return {}


def _tests_for_none(test: ast.expr, name: str) -> bool:
    tested = not_none(test)
    return isinstance(tested, ast.Name) and tested.id == name


def _each(record: Record) -> Column | None:
    """What the variable of a loop over this is, if it has nothing but whole columns."""
    columns = [x for x in record.parts if isinstance(x, Column) and not x.present]
    if len(columns) < len(record.parts):
        return None
    members = tuple(at for x in columns for at in x.members)
    return Column(members, False, any(x.often for x in columns), any(x.maybe for x in columns))


def _between(code: Code, binding: ast.AST, reader: ast.AST) -> set[ast.AST]:
    """What lies around the reader, but not around the assignment."""
    return set(code.ancestors(reader)).difference(code.ancestors(binding))


def _way(code: Code, binding: ast.AST, reader: ast.AST) -> tuple[bool, bool]:
    """Whether the reader may run more than once for one assignment, and whether it may not run."""
    path, between = [reader, *code.ancestors(reader)], _between(code, binding, reader)
    often = any(
        x.generators[0].iter not in path
        if isinstance(x, Comprehension)
        else isinstance(x, _REPEATING) and getattr(x, "iter", None) not in path
        for x in between
    )
    return often, often or any(isinstance(x, _SKIPPING) for x in between)


def _marked(value: Value, often: bool, maybe: bool) -> Value:
    if isinstance(value, Record):
        parts = (None if x is None else _marked(x, often, maybe) for x in value.parts)
        return Record(tuple(parts), value.fields)
    return value._replace(often=value.often or often, maybe=value.maybe or maybe)


def _is_read_once(code: Code, node: ast.expr) -> bool:
    """Whether all that happens to an iterator is one loop over it."""
    match parent := code.parent[node]:
        case ast.Assign(targets=[ast.Name() as name]):
            readers = code.readers(name)
            is_once = len(readers) == 1 and not _way(code, name, readers[0])[0]
            return is_once and _is_read_once(code, readers[0])
        case ast.Assign(targets=[ast.Tuple() | ast.List()]) | ast.Starred():
            return True
        case ast.For() | ast.comprehension():
            return parent.iter is node
    return called(code, parent) in ("list", "map", "tuple")
