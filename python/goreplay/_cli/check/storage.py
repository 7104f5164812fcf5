"""Finds replay storage: a deque, list or array that steps are put into, and drawn from at random.

A window of scores, an n-step queue or a stack of frames is never read at random. Priorities,
actions and rewards are, but they are single numbers, which a container cannot make smaller.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from . import flow, words
from .allocations import Allocation, Kind, allocation
from .code import Code, Group, last_name, position, remembered
from .source import Source

_NUMBER_FUNCTIONS = {"abs", "bool", "float", "int", "item", "len", "max", "mean", "min", "pow"}
_NUMBER_FUNCTIONS |= {"power", "round", "str", "sum"}


@dataclass
class Storage:
    """A variable, an attribute, or one entry of a dict that is either of those."""

    target: ast.Name | ast.Attribute
    key: str | None
    owner: ast.ClassDef | None
    allocations: list[Allocation]
    uses: list[ast.expr]  # every other mention of it, under any name
    other_values: list[ast.expr]  # what else is assigned to it
    items: list[ast.expr]  # what is put into it

    @property
    def kind(self) -> Kind:
        return self.allocations[0].kind

    @property
    def name(self) -> str:
        return last_name(self.target) if self.key is None else self.key

    def __str__(self) -> str:
        names, node = [], self.target
        while isinstance(node, ast.Attribute):
            names.append(node.attr)
            node = node.value  # type: ignore[assignment]
        written = ".".join([last_name(node) or "(...)", *reversed(names)])
        return written + ("" if self.key is None else f"[{self.key!r}]")


def find(source: Source, code: Code) -> list[Storage]:
    taken, candidates = set[ast.AST](), list[Storage]()
    targets = [node for node in code.nodes if isinstance(node, ast.Name | ast.Attribute)]
    for target in sorted(targets, key=position):
        for key, value in assignments(code, target):
            if value in taken or not allocation(source, code, value):
                continue
            storage = gather(source, code, target, key)
            taken.update(each.node for each in storage.allocations)
            if storage.allocations and _may_hold_steps(code, storage) and _is_drawn(code, storage):
                candidates.append(storage)
    # An array of vectors that is made like one of observations holds the next ones, by any name.
    layouts = {_layout(x) for x in candidates if x.kind is Kind.ARRAY and _has_observations(x)}
    return [x for x in candidates if x.kind is not Kind.ARRAY or _layout(x) in layouts]


def _layout(storage: Storage) -> object:
    return storage.owner, storage.allocations[0].layout


def assignments(code: Code, target: ast.expr) -> Iterator[tuple[str | None, ast.expr]]:
    """What this mention assigns: to the target itself (the key is None), or to dict entries."""
    parent, value = code.parent[target], code.assigned(target)
    if isinstance(value, ast.Dict):
        for key, entry in zip(value.keys, value.values, strict=True):
            if isinstance(key, ast.Constant) and isinstance(key.value, str):
                yield key.value, entry
    elif isinstance(value, ast.Call) and last_name(value.func) == "dict":
        yield from ((each.arg, each.value) for each in value.keywords if each.arg)
    elif isinstance(value, ast.IfExp):
        yield from ((None, value.body), (None, value.orelse))
    elif value is not None:
        yield None, value
    elif isinstance(parent, ast.Subscript) and (entry_value := code.assigned(parent)):
        index = parent.slice
        if isinstance(index, ast.Constant) and isinstance(index.value, str):
            yield index.value, entry_value


def gather(
    source: Source, code: Code, target: ast.Name | ast.Attribute, key: str | None
) -> Storage:
    storage = Storage(target, key, code.owner(target), [], [], [], [])
    values, uses = _sorted_out(code, _mentions(code, target))
    for value in values[key]:
        if found := allocation(source, code, value):
            storage.allocations.append(found)
        elif not (isinstance(value, ast.Constant) and value.value is None):
            storage.other_values.append(value)
    if key is None:
        storage.uses = list(uses)
    else:
        entries = _entries(code, uses)
        storage.uses = _aliases(code, entries[key] + entries[None])
    rows = any(each.kind is Kind.ARRAY for each in storage.allocations)
    storage.items = [item for use in storage.uses for item in flow.written(code, use, rows)]
    return storage


def _mentions(code: Code, target: ast.Name | ast.Attribute) -> tuple[Group[Any], ...]:
    if isinstance(target, ast.Attribute):
        return (code.same_attribute(target),)
    if isinstance(scope := next(code.scopes(target)), ast.ClassDef):  # a class attribute
        holders = frozenset([code.relatives(scope), scope.name])
        return code.mentions(target), code.attribute_of(target.id, holders)
    return (code.mentions(target),)


@remembered
def _sorted_out(
    code: Code, mentions: tuple[Group[Any], ...]
) -> tuple[dict[str | None, list[ast.expr]], Group[ast.expr]]:
    """The values that these mentions assign, by key, and the uses among them."""
    values, uses = defaultdict[str | None, list[ast.expr]](list), []
    for mention in code.search(mentions, lambda _: ()):
        if isinstance(mention, ast.expr):
            assigned = list(assignments(code, mention))
            uses += [] if assigned else [mention]
            for key, value in assigned:
                values[key].append(value)
    return values, Group(_aliases(code, uses))


def _aliases(code: Code, uses: Iterable[ast.expr]) -> list[ast.expr]:
    """Follow `other = storage` and `function(storage)` to where the other name is used."""

    def renamed(use: ast.expr) -> list[Group[ast.Name]]:
        parent = code.parent[use]
        if isinstance(parent, ast.Assign) and parent.value is use:
            return [code.readers(x) for x in parent.targets if isinstance(x, ast.Name)]
        return [code.readers(x) for x in code.parameters(use)]

    return [use for use in code.search(uses, renamed) if not renamed(use)]


@remembered
def _entries(code: Code, uses: Group[ast.expr]) -> dict[object, list[ast.expr]]:
    """Where these uses of a dict reach each entry. Under None are those that may reach any."""
    found = defaultdict[object, list[ast.expr]](list)
    for use in uses:
        parent, call = code.parent[use], code.method_call(use)
        method, loop = (last_name(call.func), code.parent[call]) if call else ("", None)
        if isinstance(parent, ast.Subscript) and parent.value is use:
            index = parent.slice
            found[index.value if isinstance(index, ast.Constant) else None].append(parent)
        elif method != "keys" and not isinstance(parent, ast.For | ast.comprehension | ast.Compare):
            match method, loop.target if isinstance(loop, ast.For | ast.comprehension) else None:
                case ("values", ast.Name() as x) | ("items", ast.Tuple([_, ast.Name() as x])):
                    found[None] += code.readers(x)
                case _:
                    found[None].append(use)
    return found


def _may_hold_steps(code: Code, storage: Storage) -> bool:
    name, is_attribute = storage.name, isinstance(storage.target, ast.Attribute)
    values = [value for item in storage.items for value in code.values(item)]
    if not values or words.is_short_lived(name):
        return False
    if storage.kind is Kind.ARRAY:
        lasts = is_attribute or (
            storage.owner is None and words.is_memory(last_name(storage.target))
        )
        numbers = words.is_small(name) or (all(map(is_small, values)) and not _is_named(storage))
        return lasts and storage.allocations[0].axes != 1 and not numbers
    if not is_attribute and code.function(storage.target) and storage.kind is not Kind.DEQUE:
        named = words.is_memory(name) and not words.is_batch(name)  # most are a batch in the making
        return named and not words.is_small(name) and not all(map(is_small, values))
    records = [members(code, value) for value in values]
    wide = (x for x in records if len(x) >= 4 or any(isinstance(y, ast.Starred) for y in x))
    if not all(is_small(member) for record in wide for member in record):
        return True  # a state, an action, a reward and more, whatever they are called
    if words.is_small(name) or all(map(is_small, values)):
        return False
    names = (last_name(x) for record in records for member in record for x in ast.walk(member))
    named = words.is_memory(last_name(storage.target)) or any(map(words.is_observation, names))
    return storage.kind is Kind.DEQUE or named or _in_memory_class(code, storage)


def _is_named(storage: Storage) -> bool:
    return words.is_observation(storage.name) or all(
        words.is_observation(last_name(item)) for item in storage.items
    )


def _has_observations(storage: Storage) -> bool:
    return _is_named(storage) or storage.allocations[0].deep


def members(code: Code, step: ast.expr) -> list[ast.expr]:
    """What a tuple, list, dict or object is made of. Nothing for any other expression."""
    match step:
        case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Dict(values=items):
            return items
        case ast.Call() if flow.makes_record(code, step):
            return [*step.args, *(each.value for each in step.keywords)]
    return []


def _in_memory_class(code: Code, storage: Storage) -> bool:
    return storage.owner is not None and _is_memory(code, code.relatives(storage.owner))


@remembered
def _is_memory(code: Code, family: Group[ast.ClassDef]) -> bool:
    return any(words.is_memory(x) for cls in family for x in (cls.name, *map(last_name, cls.bases)))


def is_small(value: ast.expr) -> bool:
    """Whether it looks like a number, or a tuple of them."""
    if isinstance(value, ast.Call):
        return last_name(value.func) in _NUMBER_FUNCTIONS
    if isinstance(value, ast.Tuple):
        return all(map(is_small, value.elts))
    if isinstance(value, ast.BinOp):
        return not any(isinstance(x, ast.Tuple) for x in (value.left, value.right))
    # `value` is also a common name for a whole item, as in `def append(self, value)`.
    named = words.is_small(last_name(value)) and last_name(value) not in ("val", "value")
    return named or isinstance(value, ast.Constant | ast.Compare | ast.UnaryOp | ast.JoinedStr)


def drawing_call(code: Code, use: ast.expr) -> ast.Call | None:
    """The `random.sample(use, ...)` or the like that this is the population of."""
    call = code.call_of(use)
    return call if call and last_name(call.func) in ("sample", "choice", "choices") else None


def _is_drawn(code: Code, storage: Storage) -> bool:
    indices = []
    for use in storage.uses:
        parent = code.parent[use]
        if any(drawing_call(code, each) for each in (use, *_copies(code, use))):
            return True
        if (call := code.method_call(use)) and last_name(call.func) == "take":
            indices += call.args[:1]
        elif isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Load):
            if isinstance(parent.slice, ast.Slice):  # `a[:size][indices]`
                outer = code.parent[parent]
                parent = outer if isinstance(outer, ast.Subscript) else parent
            indices += [] if flow.changes(code, parent) else [parent.slice]
    calls = (x for x in flow.origins(code, indices) if isinstance(x, ast.Call))
    if any(words.is_random(last_name(call.func)) for call in calls):
        return True
    if not (_in_memory_class(code, storage) and isinstance(storage.target, ast.Attribute)):
        return False
    # The draw may be in another file: a memory is given its indices, or finds them in a tree.
    return any(
        (isinstance(x, ast.arg) and x.arg != "self")
        or (isinstance(x, ast.Name) and code.is_assignment(x) and code.around(x, ast.While))
        or "tree" in last_name(x)
        for x in flow.origins(code, indices, opaque=("len", "range"))
    )


def _copies(code: Code, use: ast.expr) -> list[ast.expr]:
    """Where `list(use)` or `np.array(use)` is used."""
    call = code.call_of(use)
    copied = call and last_name(call.func) in ("list", "tuple", "array", "asarray")
    return _aliases(code, [call]) if call and copied else []
