"""Finds the expressions that draw a list of items from the storage."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from ..code import Code, last_name, position
from ..source import Located
from .project import Project, called, is_only_argument
from .rewrites import Parts, Rewrites, placeholder, separated, unused_name

_HARMLESS = {"float", "int", "len", "list", "max", "min", "print", "range", "sum"}
_VECTORS = {"arange", "choices", "multinomial", "permutation", "randperm", "range", "sample"}
_VECTORS |= {"list", "sorted", "tolist"}
_SIZE_POSITION = {"choice": 1, "integers": 2, "randint": 2}


class Draw(NamedTuple):
    node: ast.expr  # what the container's call replaces
    storage: ast.expr
    method: str  # "sample" takes a count, and "stack" takes indices
    argument: Parts
    as_list: Parts  # gives the same list as `node`
    # It reads one item in each round and takes it apart, and `node` is a placeholder.
    loop: ast.For | ast.comprehension | None = None
    item: ast.expr | None = None  # where it does that

    def written(self, *arguments: str) -> Parts:
        rest = "".join(f", {each}" for each in arguments)
        return self.storage, f".{self.method}(", *self.argument, f"{rest})"


def allocations(project: Project, node: ast.expr | None, depth: int = 0) -> list[ast.expr | None]:
    """All that this mention of the storage may have been given. None is something unknown."""
    if depth > 8 or not isinstance(node, ast.Name | ast.Attribute):
        return [] if isinstance(node, ast.Constant) else [None if depth > 8 else node]
    code, values = project.code(node), list[ast.expr | None]()
    if isinstance(node, ast.Attribute):
        values += project.assigned_to(node)
    else:
        for x in code.assignments(node):
            values += (code.arguments(x) or [None]) if type(x) is ast.arg else [code.assigned(x)]
    return [y for x in values for y in allocations(project, x, depth + 1)]


def is_new(node: ast.expr | None) -> bool:
    """Whether it makes an empty memory, as opposed to loading one or slicing one."""
    if isinstance(node, ast.BinOp):
        return isinstance(node.op, ast.Mult)
    if isinstance(node, ast.Call):
        name = last_name(node.func)
        is_empty = all(isinstance(x, ast.List) and not x.elts for x in node.args[:1])
        return name in ("empty", "full", "zeros") or (name in ("deque", "list") and is_empty)
    return isinstance(node, ast.List)


def has_blanks(node: ast.expr | None) -> bool:
    return not is_new(node) or is_object_array(node) or isinstance(node, ast.BinOp)


def is_object_array(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Call) and last_name(node.func) in ("empty", "full", "zeros")


def find(code: Code, use: ast.expr, takes_vectors: bool) -> tuple[list[Draw], Rewrites]:
    """The draws from this mention, and the rewrites that they rely on."""
    copy = code.parent[use]
    if not (isinstance(copy, ast.Call) and is_only_argument(code, use, "list", "tuple")):
        return list(_draws(code, use, use, takes_vectors)), {}
    if draws := list(_draws(code, copy, use, False)):
        return draws, {copy: (use,)}
    readers = _readers_of_copy(code, copy)
    shuffles = [x for x in readers if _is_shuffled(code, x)]
    readers = [x for x in readers if x not in shuffles and not is_only_argument(code, x, "len")]
    found = [
        list(_slices(code, x, use) if shuffles else _draws(code, x, x, False)) for x in readers
    ]
    if not found or not all(found):
        return [], {}
    # A shuffle moves the indices as it would have moved the items.
    stand_in = ("list(range(len(", use, ")))") if shuffles else (use,)
    return [draw for each in found for draw in each], {copy: stand_in}


def _draws(code: Code, node: ast.expr, storage: ast.expr, takes_vectors: bool) -> Iterator[Draw]:
    parent = code.parent[node]
    if isinstance(parent, ast.Subscript) and parent.value is node:
        index = parent.slice
        if not isinstance(parent.ctx, ast.Load) or isinstance(index, ast.Slice | ast.Tuple):
            return
        if takes_vectors and _is_vector(code, index):
            yield Draw(parent, storage, "stack", (index,), (parent,))
        else:
            yield from _one_by_one(code, parent, storage, (index,))
    call = code.call_of(node)
    if call is None or call.args[:1] != [node] or not _is_pythons_generator(code, call):
        return
    name, population = last_name(call.func), ("range(len(", storage, "))")
    rest: list[ast.expr | ast.keyword] = [*call.args[1:], *call.keywords]
    same_draw = (call.func, "(", *separated([population, *((x,) for x in rest)]), ")")
    count = [*call.args[1:], *(x.value for x in call.keywords if x.arg == "k")]
    if called(code, call) == "random.sample" and len(rest) == len(count) == 1:
        yield Draw(call, storage, "sample", (count[0],), (storage, ".sample(", count[0], ")"))
    elif name in ("sample", "choices"):
        yield Draw(call, storage, "stack", same_draw, (call,))
    elif name == "choice":
        yield from _one_by_one(code, call, storage, same_draw)


def _is_pythons_generator(code: Code, call: ast.Call) -> bool:
    if name := code.qualified(call.func):
        return name.startswith("random.")
    if not isinstance(call.func, ast.Attribute):
        return False
    generator = call.func.value
    values = code.values(generator)
    if isinstance(generator, ast.Attribute):
        values = [value for x in code.same_attribute(generator) if (value := code.assigned(x))]
    return bool(values) and all(called(code, x) == "random.Random" for x in values)


def _one_by_one(code: Code, item: ast.expr, storage: ast.expr, index: Parts) -> Iterator[Draw]:
    """A comprehension or loop that reads this item in each round."""
    around = code.parent[item]
    if isinstance(around, ast.ListComp | ast.GeneratorExp):
        first, *others = around.generators
        is_spread = isinstance(code.parent[around], ast.Starred)
        if not (others or first.ifs) and (is_spread or isinstance(around, ast.ListComp)):
            yield Draw(around, storage, "stack", _indices(code, index, first), (around,))
        return
    match code.parent.get(around), code.parent[code.statement(item)]:
        case (ast.ListComp(generators=[loop]), _) | (_, ast.For() as loop):
            if not getattr(loop, "ifs", None) and loop.iter not in (around, *code.ancestors(item)):
                indices = _indices(code, index, loop)
                yield Draw(placeholder(), storage, "stack", indices, (), loop, item)


def _indices(code: Code, index: Parts, loop: ast.For | ast.comprehension) -> Parts:
    first = index[0]
    if not (isinstance(first, ast.Name) and index == (first,) and _same_name(first, loop.target)):
        return "[", *index, " for ", loop.target, " in ", *_bracketed(loop.iter), "]"
    return (loop.iter,) if _is_vector(code, loop.iter) else ("list(", loop.iter, ")")


def _same_name(name: ast.Name, other: ast.expr) -> bool:
    return isinstance(other, ast.Name) and other.id == name.id


def _bracketed(node: ast.expr) -> Parts:
    return ("(", node, ")") if isinstance(node, ast.IfExp | ast.Tuple) else (node,)


def _is_vector(code: Code, node: ast.expr) -> bool:
    """Whether it is surely a list, range, array or tensor."""

    def is_one(value: ast.expr) -> bool:
        if isinstance(value, ast.Subscript):
            return isinstance(value.slice, ast.Slice)
        if not isinstance(value, ast.Call):
            return isinstance(value, ast.List | ast.ListComp)
        name = last_name(value.func)
        is_sized = len(value.args) > _SIZE_POSITION.get(name, 99)
        return name in _VECTORS or is_sized or any(x.arg == "size" for x in value.keywords)

    return all(map(is_one, code.values(node)))


def _readers_of_copy(code: Code, copy: ast.Call) -> list[ast.Name]:
    """Those of `name = list(storage)`, if the storage cannot have changed before the last."""
    match statement := code.parent[copy]:
        case ast.Assign(targets=[ast.Name() as name]) if readers := code.readers(name):
            pass
        case _:
            return []
    function, loops = code.function(name), set(code.loops(name))
    if any(code.assignments(x) != [name] or code.function(x) is not function for x in readers):
        return []
    users = [y for x in readers for y in (x, *code.loops(x)) if y not in loops]
    end = max((x.end_lineno or 0, x.end_col_offset or 0) for x in users if isinstance(x, Located))
    # A call that only gets the last result starts too late to matter.
    harmless: set[ast.AST] = {code.parent[x] for x in readers}
    harmless |= set(code.ancestors(readers[-1])) if len(users) == len(readers) else set()
    for node in ast.walk(function or code.tree):
        if not (isinstance(node, ast.expr) and position(copy) < position(node) < end):
            continue
        if isinstance(node, ast.Call) and node not in harmless:
            callee = called(code, node)
            if callee not in _HARMLESS and not callee.startswith(("numpy.", "random.", "torch.")):
                return []
        is_write = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        if isinstance(node, ast.Yield | ast.Await) or (is_write and not _is_local(code, node)):
            return []
    return readers if position(statement) < position(readers[0]) else []


def _is_local(code: Code, target: ast.expr) -> bool:
    is_update = isinstance(code.parent[target], ast.AugAssign)
    return isinstance(target, ast.Name | ast.Tuple | ast.List) and not is_update


def _is_shuffled(code: Code, node: ast.expr) -> bool:
    call = code.call_of(node)
    if call is None or last_name(call.func) != "shuffle":
        return False
    receiver = call.func.value if isinstance(call.func, ast.Attribute) else None
    is_known = called(code, call) in ("random.shuffle", "numpy.random.shuffle")
    return is_known or (receiver is not None and code.is_generator(receiver))


def _slices(code: Code, shuffled: ast.expr, storage: ast.expr) -> Iterator[Draw]:
    match part := code.parent[shuffled]:
        case ast.Subscript(slice=ast.Slice(), ctx=ast.Load()):
            i = unused_name(code, part, "i")
            as_list = ("[", storage, f"[{i}] for {i} in ", part, "]")
            yield Draw(part, storage, "stack", (part,), as_list)
