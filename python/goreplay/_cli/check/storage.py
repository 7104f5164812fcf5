"""Finds replay storage: a deque, list or array that steps are put into, and drawn from at random.

A window of scores, an n-step queue or a stack of frames is never read at random. Priorities,
actions and rewards are, but they are single numbers, which a container cannot make smaller.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from . import flow, words
from .allocations import Allocation, Kind, allocation
from .code import Code, last_name, position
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
        return ast.unparse(self.target) + ("" if self.key is None else f"[{self.key!r}]")


def find(source: Source, code: Code) -> Iterator[Storage]:
    taken = set[ast.AST]()
    targets = [node for node in code.nodes if isinstance(node, ast.Name | ast.Attribute)]
    for target in sorted(targets, key=position):
        for key, value in _assignments(code, target):
            if value in taken or not allocation(source, code, value):
                continue
            storage = gather(source, code, target, key)
            taken.update(each.node for each in storage.allocations)
            if storage.allocations and _holds_steps(code, storage) and _is_drawn(code, storage):
                yield storage


def _assignments(code: Code, target: ast.expr) -> Iterator[tuple[str | None, ast.expr]]:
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
    for mention in _mentions(code, target):
        assignments = list(_assignments(code, mention))
        for value in (value for each, value in assignments if each == key):
            if found := allocation(source, code, value):
                storage.allocations.append(found)
            elif not (isinstance(value, ast.Constant) and value.value is None):
                storage.other_values.append(value)
        if not assignments:
            for use in _aliases(code, [mention]):
                storage.uses += [use] if key is None else _aliases(code, _entries(code, use, key))
    rows = any(each.kind is Kind.ARRAY for each in storage.allocations)
    storage.items = [item for use in storage.uses for item in flow.written(code, use, rows)]
    return storage


def _mentions(code: Code, target: ast.Name | ast.Attribute) -> list[ast.expr]:
    if isinstance(target, ast.Attribute):
        return sorted(code.same_attribute(target), key=position)
    found: list[ast.expr] = [x for x in code.mentions(target) if isinstance(x, ast.Name)]
    if isinstance(scope := next(code.scopes(target)), ast.ClassDef):  # a class attribute
        found += [
            node
            for node in code.attributes[target.id]
            if scope in code.classes_of(node.value) or last_name(node.value) == scope.name
        ]
    return found


def _aliases(code: Code, uses: list[ast.expr]) -> list[ast.expr]:
    """Follow `other = storage` and `function(storage)` to where the other name is used."""
    found, seen, pending = [], set[ast.expr](), list(uses)
    while pending:
        use = pending.pop(0)
        if use in seen:
            continue
        seen.add(use)
        parent = code.parent[use]
        names: list[ast.Name | ast.arg] = [*code.parameters(use)]
        if isinstance(parent, ast.Assign) and parent.value is use:
            names = [target for target in parent.targets if isinstance(target, ast.Name)]
        pending += [reader for name in names for reader in code.readers(name)]
        found += [] if names else [use]
    return found


def _entries(code: Code, use: ast.expr, key: str) -> list[ast.expr]:
    """Where this use of a dict may reach the entry. A use of the whole dict counts as one too."""
    parent, call = code.parent[use], code.method_call(use)
    if isinstance(parent, ast.Subscript) and parent.value is use:
        other = isinstance(parent.slice, ast.Constant) and parent.slice.value != key
        return [] if other else [parent]
    method = last_name(call.func) if call else ""
    if method == "keys" or isinstance(parent, ast.For | ast.comprehension | ast.Compare):
        return []
    if call and isinstance(loop := code.parent[call], ast.For | ast.comprehension):
        match method, loop.target:
            case ("values", ast.Name() as name) | ("items", ast.Tuple([_, ast.Name() as name])):
                return [*code.readers(name)]
    return [use]


def _holds_steps(code: Code, storage: Storage) -> bool:
    name, items = storage.name, storage.items
    if not items or words.is_small(name) or words.is_short_lived(name):
        return False
    in_memory = _in_memory_class(code, storage) or words.is_memory(last_name(storage.target))
    observations = words.is_observation(name) or all(
        words.is_observation(last_name(item)) for item in items
    )
    if storage.kind is Kind.ARRAY:
        axes = storage.allocations[0].axes
        lasts = storage.owner is None or isinstance(storage.target, ast.Attribute)
        if axes == 1 or not lasts:
            return False
        if in_memory:
            return observations or (axes or 0) > 2
        return observations and words.is_memory(name)
    values = [value for item in items for value in code.values(item)]
    if all(map(_is_small, values)):
        return False
    names = [last_name(node) for value in values for node in ast.walk(value)]
    like_a_step = any(map(words.is_observation, names)) and any(map(words.is_small, names))
    local = isinstance(storage.target, ast.Name) and code.function(storage.target)
    if local and storage.kind is not Kind.DEQUE:  # most are a batch that is being put together
        return words.is_memory(name) and not words.is_batch(name)
    return in_memory or like_a_step


def _in_memory_class(code: Code, storage: Storage) -> bool:
    return storage.owner is not None and any(
        words.is_memory(cls.name) or any(words.is_memory(last_name(base)) for base in cls.bases)
        for cls in code.relatives(storage.owner)
    )


def _is_small(value: ast.expr) -> bool:
    if isinstance(value, ast.Call):
        return last_name(value.func) in _NUMBER_FUNCTIONS
    if isinstance(value, ast.Tuple):
        return all(map(_is_small, value.elts))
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
    # The draw may be in another file: a memory is given its indices, or finds them in a tree.
    serves_indices = _in_memory_class(code, storage) and isinstance(storage.target, ast.Attribute)
    for use in storage.uses:
        parent = code.parent[use]
        if any(drawing_call(code, each) for each in (use, *_copies(code, use))):
            return True
        if (call := code.method_call(use)) and last_name(call.func) == "take" and call.args:
            index = call.args[0]
        elif isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Load):
            index = parent.slice
        else:
            continue
        origins = list(flow.origins(code, index))
        calls = [last_name(node.func) for node in origins if isinstance(node, ast.Call)]
        if any(map(words.is_random, calls)):
            return True
        given = any(isinstance(x, ast.arg) and x.arg != "self" for x in origins)
        searched = any(isinstance(x, ast.Name) and _set_in_while(code, x) for x in origins)
        asked = any(isinstance(x, ast.Call) and "tree" in ast.unparse(x.func) for x in origins)
        if serves_indices and "range" not in calls and (given or searched or asked):
            return True
    return False


def _set_in_while(code: Code, name: ast.Name) -> bool:
    return any(
        isinstance(loop, ast.While) for x in code.assignments(name) for loop in code.loops(x)
    )


def _copies(code: Code, use: ast.expr) -> list[ast.expr]:
    """Where `list(use)` or `np.array(use)` is used."""
    call = code.call_of(use)
    copied = call and last_name(call.func) in ("list", "tuple", "array", "asarray")
    return _aliases(code, [call]) if call and copied else []
