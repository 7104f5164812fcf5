"""Recognises the expressions that create storage, and rewrites each to create a container."""

import ast
import bisect
import enum
import re
from dataclasses import dataclass, field, replace

from .code import FEW, Code, last_name, position, remembered
from .flow import is_named_tuple
from .source import Edit, Source

_EMPTY = {"zeros", "empty", "ndarray"}
_OTHER_ARRAYS = {"ones", "full", "zeros_like", "empty_like", "ones_like", "full_like"}


class Kind(enum.Enum):
    DEQUE = enum.auto()
    LIST = enum.auto()
    OBJECTS = enum.auto()  # a NumPy array of Python objects, used as a list of fixed length
    ARRAY = enum.auto()


@dataclass
class Allocation:
    node: ast.expr
    kind: Kind
    edits: list[Edit] = field(default_factory=list)
    obstacle: str = ""  # why no container can stand in for it
    axes: int | None = None  # of an array, if the code shows how many it has
    deep: bool = False  # whether its rows have, or are written as having, a shape of their own
    shape: ast.expr | None = None
    dtype: ast.expr | None = None
    layout: str = ""  # equal for two arrays that are given the same shape and dtype


def allocation(source: Source, code: Code, node: ast.expr) -> Allocation | None:
    return _plain(source, code, node) or _converted(source, code, node)


def _plain(source: Source, code: Code, node: ast.expr) -> Allocation | None:
    if isinstance(node, ast.Call):
        name = code.qualified(node.func)
        if name == "collections.deque":
            return Allocation(node, Kind.DEQUE, [source.replace(node.func, "goreplay.deque")])
        if isinstance(node.func, ast.Name) and node.func.id == "list":
            return Allocation(node, Kind.LIST, [source.replace(node.func, "goreplay.List")])
        library, _, function = name.partition(".")
        if library == "numpy" and (objects := _objects(source, code, node, function)):
            return objects
        if library in ("numpy", "torch") and (like := _like(source, code, node)):
            return like
        if library in ("numpy", "torch") and function in _EMPTY | _OTHER_ARRAYS:
            rewrite = _numpy if library == "numpy" else _torch
            return rewrite(source, code, node, function)
    if isinstance(node, ast.List) and not node.elts:
        return Allocation(node, Kind.LIST, [source.replace(node, "goreplay.List()")])
    if _is_prefilled(node):
        return Allocation(node, Kind.LIST, source.wrap(node, "goreplay.List(", ")"))
    return None


def _converted(source: Source, code: Code, node: ast.expr) -> Allocation | None:
    """An array that is changed at once, as in `torch.zeros(shape).to(device)`."""

    def inner(outer: ast.expr) -> list[ast.expr]:
        if isinstance(outer, ast.Call):
            return [outer.func.value] if isinstance(outer.func, ast.Attribute) else outer.args[:1]
        return [outer.left, outer.right] if isinstance(outer, ast.BinOp) else []

    for each in code.search(inner(node), inner):
        if (found := _plain(source, code, each)) and found.kind is Kind.ARRAY:
            reason = "it is converted or moved as it is made, which a container cannot be"
            return replace(found, node=node, edits=[], obstacle=reason)
    return None


def _like(source: Source, code: Code, call: ast.Call) -> Allocation | None:
    """`np.zeros_like(self.states)`, where that attribute is an array made just before."""
    first = _model(code, call)
    for _ in range(FEW):  # the model may be made in the same way
        first = _model(code, first) or first
    found = _plain(source, code, first) if first and not _model(code, first) else None
    if not found or found.kind is not Kind.ARRAY:
        return None
    name = source.segment(call.args[0])
    edit = Edit(source.start(call), source.end(call.args[0]), f"goreplay.zeros({name}.shape")
    return replace(found, node=call, edits=[edit, extra_argument(source, call, f"{name}.dtype")])


def _model(code: Code, node: ast.expr | None) -> ast.expr | None:
    match node:
        case ast.Call(function, [ast.Attribute() as model], []):
            if last_name(function) in ("zeros_like", "empty_like"):
                stores = code.stores(code.same_attribute(model))
                at = bisect.bisect_left(stores, position(node), key=position)
                before = [x for x in stores[max(at - FEW, 0) : at] if code.always_before(x, node)]
                return code.assigned(before[-1]) if before else None
    return None


def _is_prefilled(node: ast.expr) -> bool:
    """`[None] * n`, or `[None for _ in range(n)]`."""
    match node:
        case ast.BinOp(ast.List([fill]), ast.Mult(), _) | ast.BinOp(
            _, ast.Mult(), ast.List([fill])
        ):
            return isinstance(fill, ast.Constant | ast.Tuple | ast.List)
        case ast.ListComp(elt=ast.Constant()):
            return True
    return False


def arguments_of(call: ast.Call, *names: str) -> dict[str, ast.expr]:
    """The arguments by name. Those that are not understood get a name such as `*`."""
    positional = zip([*names, "*"], call.args, strict=False)
    found = {"*" if isinstance(value, ast.Starred) else name: value for name, value in positional}
    return found | {each.arg or "**": each.value for each in call.keywords}


def _is_object_dtype(code: Code, dtype: ast.expr | None) -> bool:
    if dtype is None or isinstance(dtype, ast.Constant):
        return dtype is not None and dtype.value in ("O", "object")
    # NumPy takes any class that it does not know for `object`.
    name = last_name(dtype)
    known = name in ("object", "object_", "tuple", "list", "dict") or name in code.classes_named
    return known or is_named_tuple(code, dtype)


def _objects(source: Source, code: Code, call: ast.Call, function: str) -> Allocation | None:
    if function == "array" and call.args and _is_prefilled(call.args[0]):
        dtype = arguments_of(call, "object", "dtype").get("dtype")
        if re.match(r"\[\s*None", source.segment(call.args[0])) and (
            dtype is None or _is_object_dtype(code, dtype)
        ):
            text = f"goreplay.List({source.segment(call.args[0])})"
            return Allocation(call, Kind.OBJECTS, [source.replace(call, text)])
    names = ("shape", "fill_value", "dtype") if function == "full" else ("shape", "dtype")
    given = arguments_of(call, *names)
    fill = "0" if function == "zeros" else "None"
    fill = source.segment(given["fill_value"]) if "fill_value" in given else fill
    implied = function == "full" and fill == "None" and "dtype" not in given
    if function not in {*_EMPTY, "full"} or not (
        implied or _is_object_dtype(code, given.get("dtype"))
    ):
        return None
    length = given.get("shape")
    if isinstance(length, ast.Tuple | ast.List) and len(length.elts) == 1:
        length = length.elts[0]
    if length is None or _axes(code, length) not in (1, None) or fill not in ("0", "None"):
        return Allocation(call, Kind.OBJECTS, obstacle="it is not a plain row of empty slots")
    count = source.segment(length)
    if not isinstance(length, ast.Name | ast.Attribute | ast.Constant | ast.Call | ast.Subscript):
        count = f"({count})"
    text = f"goreplay.List([{fill}] * {count})"
    return Allocation(call, Kind.OBJECTS, [source.replace(call, text)])


def _axes(code: Code, shape: ast.expr) -> int | None:
    counts = set[int | None]()
    for value in code.values(shape):
        if isinstance(value, ast.Tuple | ast.List):
            starred = any(isinstance(size, ast.Starred) for size in value.elts)
            counts.add(None if starred else len(value.elts))
        else:
            counts.add(1 if isinstance(value, ast.Constant) else None)
    return counts.pop() if len(counts) == 1 else None


def _is_extended(shape: ast.expr) -> bool:
    """`(n, *shape)` or `(n,) + shape`."""
    if isinstance(shape, ast.BinOp):
        return isinstance(shape.left, ast.Tuple | ast.List)
    return isinstance(shape, ast.Tuple | ast.List) and _is_starred(shape.elts)


def _array(code: Code, call: ast.Call, function: str, given: dict[str, ast.expr]) -> Allocation:
    """What NumPy's and torch's arrays have in common. The caller adds the edits."""
    found = Allocation(call, Kind.ARRAY)
    if "shape" in given and not function.endswith("_like"):
        found.shape, found.dtype = given["shape"], given.get("dtype")
        found.axes = _axes(code, found.shape)
        found.deep = (found.axes or 0) > 2 or any(map(_is_extended, code.values(found.shape)))
    if function not in _EMPTY:
        found.obstacle = f"it is made by {function}(), and goreplay has only zeros()"
    elif others := sorted(given.keys() - {"shape", "dtype"}):
        found.obstacle = f"goreplay.zeros has no counterpart of its argument `{others[0]}`"
    found.layout = str([_spelling(code, given.get(x)) for x in ("shape", "dtype")])
    return found


def _spelling(code: Code, node: ast.expr | None) -> object:
    items = node.elts if isinstance(node, ast.Tuple) else [node]  # torch's shape is no node
    return [code.spelling[x] for x in items if x]


def _numpy(source: Source, code: Code, call: ast.Call, function: str) -> Allocation:
    given = arguments_of(call, "shape", "dtype")
    found = _array(code, call, function, given)
    for dtype in code.values(given["dtype"]) if "dtype" in given else ():
        fields = any(isinstance(node, ast.List | ast.Dict) for node in ast.walk(dtype))
        if fields or last_name(dtype) in ("str", "bytes") or _is_object_dtype(code, dtype):
            found.obstacle = "its dtype is not a kind of number"
    found.edits = [source.replace(call.func, "goreplay.zeros")]
    return found


def _torch(source: Source, code: Code, call: ast.Call, function: str) -> Allocation:
    keywords = {each.arg or "**": each for each in call.keywords}
    given = {name: each.value for name, each in keywords.items()}
    edits = [source.replace(call.func, "goreplay.zeros")]
    if "size" in given:
        given["shape"], start = given.pop("size"), source.start(keywords["size"])
        edits.append(Edit(start, start + len("size"), "shape"))
    elif function in _EMPTY and (len(call.args) > 1 or _is_starred(call.args)):
        given["shape"] = ast.Tuple(call.args, ast.Load())  # torch.zeros(n, 84, 84)
        start, end = source.start(call.args[0]), source.end(call.args[-1])
        edits += [Edit(start, start, "("), Edit(end, end, ")" if call.args[1:] else ",)")]
    elif call.args:
        given["shape"] = call.args[0]
    device = given.pop("device", None)
    found = _array(code, call, function, given)
    found.edits, found.layout = edits, f"torch {found.layout}"
    if not found.obstacle and (_moved(code, call) if device is None else not _is_cpu(code, device)):
        found.obstacle = (
            "it may be on a GPU, and a container is in RAM. To keep it in RAM, create it with "
            'device="cpu", move each sample to your device, and check again'
        )
    if not isinstance(call.func, ast.Attribute) or (device and not call.args):
        found.obstacle = found.obstacle or "it is not written as torch.zeros(shape, ...)"
        return found
    if device is not None:
        comma, _ = source.token_before(source.start(keywords["device"]))
        edits.append(Edit(comma, source.end(keywords["device"]), ""))
    # goreplay.zeros tells tensors from NumPy arrays by the dtype, so that must be one of torch's.
    torch, dtype = source.segment(call.func.value), given.get("dtype")
    if dtype is None:
        edits.append(extra_argument(source, call, f"dtype={torch}.get_default_dtype()"))
    elif not code.qualified(dtype).startswith("torch."):
        edits += source.wrap(dtype, f"{torch}.empty(0, dtype=", ").dtype")
    return found


def _is_starred(arguments: list[ast.expr]) -> bool:
    return any(isinstance(argument, ast.Starred) for argument in arguments)


def _is_cpu(code: Code, device: ast.expr) -> bool:
    named = (
        x.args[0] if isinstance(x, ast.Call) and _is_device(code, x) and x.args else x
        for x in code.values(device)
    )
    values = (value for x in named for value in code.values(x))
    return all(isinstance(x, ast.Constant) and x.value == "cpu" for x in values)


def _is_device(code: Code, node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and code.qualified(node.func) == "torch.device"


def _moved(code: Code, call: ast.Call) -> bool:
    """Whether torch's default device may be another than the CPU during this call."""
    return not _under_other_devices(code).isdisjoint([code.tree, call])


@remembered
def _under_other_devices(code: Code) -> set[ast.AST]:
    """All that runs inside `with torch.device(...)`, or the whole tree if the default is set."""
    defaults = ("torch.set_default_device", "torch.set_default_tensor_type")
    if any(code.qualified(each.func) in defaults for each in code.calls):
        return {code.tree}

    def moves(context: ast.expr) -> bool:
        values = code.values(context, far=True)
        is_device = any(_is_device(code, x) or "device" in last_name(x) for x in values)
        return is_device and not all(_is_cpu(code, x) for x in values)

    def inside(node: ast.AST) -> list[ast.AST]:
        return [
            *ast.iter_child_nodes(node),
            *(code.callees(node) if isinstance(node, ast.Call) else ()),
        ]

    blocks = [x for x in code.nodes if isinstance(x, ast.With)]
    return set(
        code.search((x for x in blocks if any(moves(y.context_expr) for y in x.items)), inside)
    )


def extra_argument(source: Source, call: ast.expr, text: str) -> Edit:
    """Add an argument after the call's last one, and before any trailing comma or comment."""
    start, end = source.token_before(source.end(call) - 1)
    last = source.text[start:end]
    at = start if last == "," else end
    return Edit(at, at, text if last == "(" else f", {text}")


def with_argument(source: Source, made: Allocation, text: str) -> list[Edit]:
    """The edits that make a deque or list a container, and pass that one more argument."""
    *edits, last = made.edits
    if last.end == source.end(made.node):  # the edit writes the closing bracket itself
        comma = "" if last.text.endswith("()") else ", "
        return [*edits, last._replace(text=f"{last.text[:-1]}{comma}{text})")]
    match made.node:
        case ast.Call(args=[ast.GeneratorExp() as only]) if source.end(only) == source.end(
            made.node
        ):
            return made.edits + source.wrap(only, "(", f", {text})")
    return [*made.edits, extra_argument(source, made.node, text)]
