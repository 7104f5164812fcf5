"""Follows a value through a file: where it came from, and where it goes."""

import ast
from collections.abc import Container, Iterable, Iterator
from typing import Any

from .code import FEW, Code, Comprehension, Group, last_name, remembered

# The new tuples and lists around a value, the outermost first. Each is the value's position in it,
# or None if that is not known. With no layers, an expression is the value itself or a part of it.
Layers = tuple[int | None, ...]
_Place = tuple[ast.expr | Group[Any], Layers]

# These may return their argument's own memory, so a write into the result changes the argument.
_VIEW_FUNCTIONS = {"as_tensor", "asarray", "ascontiguousarray", "expand_dims", "from_numpy"}
_VIEW_FUNCTIONS |= {"ByteTensor", "DoubleTensor", "FloatTensor", "LongTensor", "Tensor"}
_VIEW_METHODS = {"cpu", "detach", "flatten", "float", "get", "numpy", "permute", "ravel"}
_VIEW_METHODS |= {"reshape", "squeeze", "to", "transpose", "unsqueeze", "view"}
_VIEW_METHODS |= {"byte", "contiguous", "double", "expand", "half", "long", "moveaxis", "narrow"}
_VIEW_METHODS |= {"swapaxes", "type", "type_as", "view_as"}
_IN_PLACE = {"clear", "fill", "pop", "put", "resize", "setdefault", "sort", "update"}
_REORDERING = {"choices", "islice", "list", "reversed", "sample", "sorted", "tuple"}


def origins(
    code: Code, starts: Iterable[ast.expr], opaque: Container[str] = ("len",)
) -> list[ast.AST]:
    """Every node that the values may have been computed from, but not through `opaque` calls."""

    def following(node: ast.AST) -> Iterable[Any]:
        if isinstance(node, ast.arg):
            return [code.arguments(node)]
        if isinstance(node, ast.Name):
            return _inputs(code, node) if code.is_assignment(node) else [code.assignments(node)]
        if not isinstance(node, ast.Call):
            return ast.iter_child_nodes(node)
        if last_name(node.func) in opaque:
            return []
        return [*ast.iter_child_nodes(node), *(_returns(code, x) for x in code.callees(node))]

    return code.search(starts, following)


def _inputs(code: Code, binding: ast.Name) -> Iterator[Any]:
    holder = next(x for x in code.ancestors(binding) if not isinstance(x, ast.Tuple | ast.List))
    if isinstance(holder, ast.For | ast.comprehension):
        yield holder.iter
    elif isinstance(holder, ast.Assign | ast.AnnAssign | ast.NamedExpr):
        yield code.assigned(binding) or holder.value
    yield _written_through(code, code.readers(binding))


@remembered
def _written_through(code: Code, mentions: Group[ast.Name]) -> Group[ast.expr]:
    return Group(item for mention in mentions for item in written(code, mention))


@remembered
def _returns(code: Code, function: ast.AST) -> Group[ast.Return]:
    return Group(x for x in ast.walk(function) if isinstance(x, ast.Return))


def written(code: Code, container: ast.expr, rows: bool = True) -> list[ast.expr]:
    """What this mention puts into a container. With `rows`, `a[i][0] = x` counts as well."""
    parent, call = code.parent[container], code.method_call(container)
    if call and last_name(call.func) in ("append", "appendleft", "insert"):
        return call.args[-1:]
    many = None
    if call and call.args and last_name(call.func) in ("extend", "extendleft"):
        many = call.args[0]
    elif isinstance(parent, ast.AugAssign) and parent.target is container:
        many = parent.value
    if many is not None:
        return many.elts if isinstance(many, ast.Tuple | ast.List) else [many]
    while isinstance(parent, ast.Subscript) and parent.value is container:
        if value := code.assigned(parent):
            return [value]
        if not rows:
            break
        if (call := code.call_of(parent) or code.method_call(parent)) and changes(code, parent):
            return call.args[-1:]  # np.copyto(a[i], x) or a[i].copy_(x)
        container, parent = parent, code.parent[parent]
    return []


def changes(code: Code, node: ast.expr) -> bool:
    """Whether this mention of a value writes into it."""
    parent = code.parent[node]
    if isinstance(parent, ast.Subscript) and parent.value is node:
        return not isinstance(parent.ctx, ast.Load)
    if isinstance(parent, ast.AugAssign):
        return parent.target is node
    if isinstance(parent, ast.keyword):
        return parent.arg == "out"
    if isinstance(parent, ast.Attribute) and parent.attr == "data":
        return not isinstance(parent.ctx, ast.Load)
    if call := code.method_call(node):
        name = last_name(call.func)
        return name in _IN_PLACE or _marked_in_place(name)
    call = code.call_of(node)
    if call is None or call.args[:1] != [node]:
        return False
    name = last_name(call.func)
    return (
        name in ("copyto", "put", "putmask", "shuffle")
        or (code.qualified(call.func).startswith("torch.") and _marked_in_place(name))
        or _may_pass(call, "inplace", True)
        or (name == "nan_to_num" and _may_pass(call, "copy", False))
    )


def _marked_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")


def _may_pass(call: ast.Call, keyword: str, flag: bool) -> bool:
    """Whether the call has this keyword, with anything but the opposite flag."""
    values = (x.value for x in call.keywords if x.arg == keyword)
    return any(not (isinstance(x, ast.Constant) and x.value is (not flag)) for x in values)


def viewed(code: Code, node: ast.AST) -> ast.expr | None:
    """The `x` of `torch.from_numpy(x)` or `x.reshape(...)`, whose memory the result may share."""
    if not isinstance(node, ast.Call):
        return None
    name = last_name(node.func)
    view = name in _VIEW_METHODS or (name in ("array", "astype") and _may_pass(node, "copy", False))
    if code.qualified(node.func):
        return node.args[0] if node.args and (view or name in _VIEW_FUNCTIONS) else None
    return node.func.value if isinstance(node.func, ast.Attribute) and view else None


def is_named_tuple(code: Code, function: ast.expr) -> bool:
    if any(map(_has_tuple_base, code.classes_named.get(last_name(function), Group())[-FEW:])):
        return True
    return any(tuple_factories(code, function))


def _has_tuple_base(cls: ast.ClassDef) -> bool:
    bases = (base.func if isinstance(base, ast.Call) else base for base in cls.bases)
    return any(last_name(base).lower() in ("namedtuple", "tuple") for base in bases)


def tuple_factories(code: Code, function: ast.expr) -> Iterator[ast.Call]:
    """The `namedtuple(...)` calls that made this class."""
    for value in code.values(function, far=True):
        if isinstance(value, ast.Call) and last_name(value.func).lower() == "namedtuple":
            yield value


def makes_record(code: Code, call: ast.Call) -> bool:
    """Whether the call puts its arguments, as they are, into a tuple, a dict or an object."""
    name = last_name(call.func)
    library = code.qualified(call.func).partition(".")[0] in ("numpy", "torch")
    imported_class = name[:1].isupper() and bool(code.qualified(call.func)) and not library
    own = imported_class or name in code.classes_named
    return name in ("dict", "tuple") or own or is_named_tuple(code, call.func)


def parts(code: Code, starts: Iterable[ast.expr]) -> list[ast.Name | ast.Attribute]:
    """The variables and attributes whose own objects, not copies, are in these values."""

    def following(node: ast.AST) -> Iterable[Any]:
        match node:
            case ast.arg():
                return [code.arguments(node)]
            case ast.Name():
                return [code.assigned(node) if code.is_assignment(node) else code.assignments(node)]
            case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Dict(values=items):
                return items
            case ast.Starred() | ast.Subscript():
                return [node.value]
            case ast.IfExp():
                return [node.body, node.orelse]
            case ast.Call() if makes_record(code, node):
                return [*node.args, *(each.value for each in node.keywords)]
        return [viewed(code, node)]

    found = (x for x in code.search(starts, following) if isinstance(x, ast.Name | ast.Attribute))
    return [x for x in found if isinstance(x.ctx, ast.Load)]


def reached(
    code: Code, starts: Iterable[ast.expr | Group[Any]], layers: Layers = ()
) -> list[ast.expr]:
    """Every expression that may be one of these values, a part of one, or a view of one."""
    places = code.search(((start, layers) for start in starts), lambda x: _next(code, *x))
    found = (node for node, layers in places if not layers and isinstance(node, ast.expr))
    return sorted(found, key=lambda node: (node.lineno, node.col_offset, node.end_col_offset))


def _next(code: Code, node: ast.expr | Group[Any], layers: Layers) -> Iterator[_Place]:
    if len(layers) > 4:  # a loop could add layers for ever
        return
    if isinstance(node, Group):
        yield from ((each, layers) for each in node)
        return
    parent = code.parent[node]
    if call := code.method_call(node):
        if viewed(code, call) is node or (layers and last_name(call.func) == "copy"):
            yield call, layers
        elif last_name(call.func) in ("items", "values"):
            yield call, (None, 1) if last_name(call.func) == "items" else (None,)
        return
    if call := code.call_of(node):
        yield from _through_call(code, call, node, layers)
        return
    match parent:
        case ast.Subscript(ctx=ast.Load(), slice=index) if parent.value is node:
            if isinstance(index, ast.Slice):
                yield parent, layers
            elif not isinstance(index, ast.Constant) or layers[:1] in ((), (None,), (index.value,)):
                yield parent, layers[1:]
        case ast.Attribute(ctx=ast.Load()) if parent.attr not in ("shape", "dtype", "size"):
            yield parent, layers[1:]
        case ast.Starred():
            yield parent, layers[1:]
        case ast.Tuple(elts=items) | ast.List(elts=items):
            yield parent, (_index(node, items), *layers)
        case ast.IfExp() if parent.test is not node:
            yield parent, layers
        case ast.Assign():
            for target in parent.targets if parent.value is node else ():
                yield from _into(code, target, layers)
        case ast.AnnAssign() | ast.NamedExpr() if parent.value is node:
            yield from _into(code, parent.target, layers)
        case ast.For() | ast.comprehension() if parent.iter is node:
            yield from _into(code, parent.target, layers[1:])
        case ast.Return():
            yield code.callers(code.function(parent)), layers
        case _ if isinstance(parent, Comprehension | ast.Dict):
            yield parent, (None, *layers)


def _index(node: ast.expr, items: list[ast.expr]) -> int | None:
    known = len(items) <= FEW and not any(isinstance(x, ast.Starred) for x in items)
    return items.index(node) if known and node in items else None


def _through_call(
    code: Code, call: ast.Call, argument: ast.expr, layers: Layers
) -> Iterator[_Place]:
    name = last_name(call.func)
    for parameter in code.parameters(argument):
        packed = getattr(code.parent[parameter], "vararg", None) is parameter
        yield code.readers(parameter), (None, *layers) if packed else layers
    if code.callees(call) and not makes_record(code, call):
        return
    if viewed(code, call) is argument and not layers:
        yield call, ()
    elif name == "enumerate":
        yield call, (None, 1, *layers[1:])
    elif name == "zip":
        yield call, (None, _index(argument, call.args), *layers[1:])
    elif name == "map" and call.args and last_name(call.args[0]) in ("list", "tuple"):
        yield call, (None, None, *layers[2:])
    elif name in _REORDERING:
        yield call, (None, *layers[1:])
    elif name in ("choice", "next"):
        yield call, layers[1:]
    elif makes_record(code, call):
        yield call, (None, *layers)
    elif name == "append" and isinstance(call.func, ast.Attribute):
        target = call.func.value
        # More than a few assignments all have the same readers.
        for binding in code.assignments(target)[:FEW] if isinstance(target, ast.Name) else ():
            yield code.readers(binding), (None, *layers)


def _into(code: Code, target: ast.expr, layers: Layers) -> Iterator[_Place]:
    """Where a value is read again after it is assigned to this target."""
    if isinstance(target, ast.Name):
        yield code.readers(target), layers
    elif isinstance(target, ast.Attribute):
        yield code.loads(code.same_attribute(target)), layers
    elif isinstance(target, ast.Tuple | ast.List):
        starred = any(isinstance(item, ast.Starred) for item in target.elts)
        for at, item in enumerate(target.elts):
            if isinstance(item, ast.Starred):
                yield from _into(code, item.value, (None, *layers[1:]))
            elif starred or layers[:1] in ((), (None,), (at,)):
                yield from _into(code, item, layers[1:])
