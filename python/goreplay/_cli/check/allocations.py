"""Recognises the expressions that create storage, and rewrites each to create a container."""

import ast
import enum
from dataclasses import dataclass, field, replace

from .code import Code, last_name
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
    layout: str = ""  # equal for two arrays that are given the same shape and dtype


def allocation(source: Source, code: Code, node: ast.expr) -> Allocation | None:
    if isinstance(node, ast.Call):
        name = code.qualified(node.func)
        if name == "collections.deque":
            return Allocation(node, Kind.DEQUE, [source.replace(node.func, "goreplay.deque")])
        if isinstance(node.func, ast.Name) and node.func.id == "list":
            return Allocation(node, Kind.LIST, [source.replace(node.func, "goreplay.List")])
        library, _, function = name.partition(".")
        if library == "numpy" and (objects := _objects(source, code, node, function)):
            return objects
        if library in ("numpy", "torch") and (like := _like(source, code, node, function)):
            return like
        if library in ("numpy", "torch") and function in _EMPTY | _OTHER_ARRAYS:
            rewrite = _numpy if library == "numpy" else _torch
            return rewrite(source, code, node, function)
    if isinstance(node, ast.List) and not node.elts:
        return Allocation(node, Kind.LIST, [source.replace(node, "goreplay.List()")])
    if _is_prefilled(node):
        return Allocation(node, Kind.LIST, source.wrap(node, "goreplay.List(", ")"))
    return _converted(source, code, node)


def _converted(source: Source, code: Code, node: ast.expr) -> Allocation | None:
    """An array that is changed at once, as in `torch.zeros(shape).to(device)`."""
    inner: list[ast.expr] = []
    if isinstance(node, ast.Call):
        inner = [node.func.value] if isinstance(node.func, ast.Attribute) else node.args[:1]
    elif isinstance(node, ast.BinOp):
        inner = [node.left, node.right]
    for each in inner:
        if (found := allocation(source, code, each)) and found.kind is Kind.ARRAY:
            reason = "it is converted or moved as it is made, which a container cannot be"
            return Allocation(node, Kind.ARRAY, obstacle=reason, axes=found.axes)
    return None


def _like(source: Source, code: Code, call: ast.Call, function: str) -> Allocation | None:
    """`np.zeros_like(self.states)`, where that attribute is an array made just before."""
    if function not in ("zeros_like", "empty_like") or len(call.args) != 1 or call.keywords:
        return None
    model = call.args[0]
    for each in code.same_attribute(model) if isinstance(model, ast.Attribute) else ():
        value = code.assigned(each) if code.always_before(each, call) else None
        found = allocation(source, code, value) if value else None
        if found and found.kind is Kind.ARRAY:
            name = source.segment(model)
            edit = Edit(source.start(call), source.end(model), f"goreplay.zeros({name}.shape")
            edits = [edit, extra_argument(source, call, f"{name}.dtype")]
            return replace(found, node=call, edits=edits)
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


def _arguments(call: ast.Call, *names: str) -> dict[str, ast.expr]:
    """The arguments by name. Those that are not understood get a name such as `*`."""
    positional = zip([*names, "*"], call.args, strict=False)
    found = {"*" if isinstance(value, ast.Starred) else name: value for name, value in positional}
    return found | {each.arg or "**": each.value for each in call.keywords}


def _is_object_dtype(code: Code, dtype: ast.expr | None) -> bool:
    if dtype is None or isinstance(dtype, ast.Constant):
        return dtype is not None and dtype.value in ("O", "object")
    # NumPy takes any class that it does not know for `object`.
    classes = {"object", "object_", "tuple", "list", "dict", *(x.name for x in code.classes)}
    return last_name(dtype) in classes or is_named_tuple(code, dtype)


def _objects(source: Source, code: Code, call: ast.Call, function: str) -> Allocation | None:
    if function == "array" and call.args and _is_prefilled(call.args[0]):
        dtype = _arguments(call, "object", "dtype").get("dtype")
        if ast.unparse(call.args[0]).startswith("[None") and (
            dtype is None or _is_object_dtype(code, dtype)
        ):
            text = f"goreplay.List({source.segment(call.args[0])})"
            return Allocation(call, Kind.OBJECTS, [source.replace(call, text)])
    names = ("shape", "fill_value", "dtype") if function == "full" else ("shape", "dtype")
    given = _arguments(call, *names)
    fill = ast.unparse(given.get("fill_value", ast.Constant(0 if function == "zeros" else None)))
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


def _array(code: Code, call: ast.Call, function: str, given: dict[str, ast.expr]) -> Allocation:
    """What NumPy's and torch's arrays have in common. The caller adds the edits."""
    found = Allocation(call, Kind.ARRAY)
    if "shape" in given and not function.endswith("_like"):
        found.axes = _axes(code, given["shape"])
    if function not in _EMPTY:
        found.obstacle = f"it is made by {function}(), and goreplay has only zeros()"
    elif others := sorted(given.keys() - {"shape", "dtype"}):
        found.obstacle = f"goreplay.zeros has no counterpart of its argument `{others[0]}`"
    found.layout = ", ".join(ast.unparse(given[x]) for x in ("shape", "dtype") if x in given)
    return found


def _numpy(source: Source, code: Code, call: ast.Call, function: str) -> Allocation:
    given = _arguments(call, "shape", "dtype")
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
    defaults = ("torch.set_default_device", "torch.set_default_tensor_type")
    moved = any(code.qualified(each.func) in defaults for each in code.calls)
    if not found.obstacle and (moved if device is None else not _is_cpu(code, device)):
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
    def is_cpu(value: ast.expr) -> bool:
        if isinstance(value, ast.Call) and code.qualified(value.func) == "torch.device":
            return len(value.args) == 1 and is_cpu(value.args[0])
        return isinstance(value, ast.Constant) and value.value == "cpu"

    return all(map(is_cpu, code.values(device)))


def extra_argument(source: Source, call: ast.expr, text: str) -> Edit:
    """Add an argument after the call's last one, and before any trailing comma or comment."""
    start, end = source.token_before(source.end(call) - 1)
    at = start if source.text[start:end] == "," else end
    return Edit(at, at, f", {text}")
