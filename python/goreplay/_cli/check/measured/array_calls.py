"""Turns the expression that made an array or tensor into the arguments of `goreplay.zeros`."""

import ast

from ..allocations import arguments_of
from ..code import Code, last_name
from ..source import Source
from .jobs import ObstacleError, Part

_BLANK = {"zeros", "empty", "ndarray"}
_CASTS = {"bool", "byte", "double", "float", "half", "int", "long"}
_CONVERSIONS = {*_CASTS, "astype", "cpu", "to"}
_KNOWN_ARGUMENTS = {"shape", "size", "dtype", "device", "fill_value"}


def with_conversions(code: Code, node: ast.expr) -> ast.expr:
    """All of `torch.zeros(n).to(device)`. On the CPU, its first call is what made the tensor."""
    while (call := code.method_call(node)) and last_name(call.func) in _CONVERSIONS:
        node = call
    return node


def arguments(source: Source, code: Code, part: Part, whole: ast.expr) -> tuple[list[str], str]:
    """The shape, dtype and device as the user wrote them, and the device by itself."""
    text = source.segment
    node, converted, device = _unconverted(code, whole)
    function = code.qualified(getattr(node, "func", None)).partition(".")[2]
    is_blank = function.removesuffix("_like") in _BLANK or part.blank
    if not (isinstance(node, ast.Call) and function and is_blank):
        raise ObstacleError(part.site.line, "it is not made as zeros, as goreplay.zeros is")
    given = arguments_of(node, "shape", *["fill_value"] * function.startswith("full"), "dtype")
    if not isinstance(given.get("fill_value", ast.Constant(0)), ast.Constant):
        raise ObstacleError(part.site.line, "it may be filled with something other than zeros")
    torch = next((x for x, full in code.imports.items() if full == "torch"), "torch")
    shape = given.get("shape", given.get("size"))
    dtype = f"{torch}.get_default_dtype()" if part.dtype else ""
    if part.dtype and function in _BLANK and (node.args[1:] or "*" in given):  # torch.zeros(n, 4)
        given = {x.arg or "**": x.value for x in node.keywords}
        size = f"({', '.join(map(text, node.args))}{',' * (len(node.args) == 1)})"
    elif shape and function.endswith("_like"):
        size, dtype = f"{text(shape)}.shape", f"{text(shape)}.dtype"
    elif function == "array" and "dtype" in given and (length := _repeats(shape)):
        size = text(length)
    elif shape and (function in _BLANK or (function == "full" and "dtype" in given)):
        size = text(shape)
    else:
        raise ObstacleError(part.site.line, "its shape and dtype are not written where it is made")
    if others := given.keys() - _KNOWN_ARGUMENTS:
        raise ObstacleError(part.site.line, f"goreplay.zeros has no argument `{min(others)}`")
    written = converted or given.get("dtype")
    # goreplay.zeros makes a tensor only for one of torch's dtypes, and `float` is none.
    is_builtin = isinstance(written, ast.Name) and written.id in ("bool", "float", "int")
    if part.dtype and (is_builtin or (converted and _is_named_cast(converted))):
        dtype = part.dtype.replace("torch", torch)
    elif written:
        dtype = text(written)
    place = text(where) if (where := device or given.get("device")) else ""
    return [size, *[f"dtype={dtype}"] * bool(dtype), *[f"device={place}"] * bool(place)], place


def _unconverted(code: Code, node: ast.expr) -> tuple[ast.expr, ast.expr | None, ast.expr | None]:
    """The call inside the conversions, and the last dtype and device that they name."""
    dtype = device = None
    while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        given = arguments_of(node, "first", "dtype")
        if node.func.attr not in _CONVERSIONS or code.qualified(node.func):
            break
        first = given.get("first")
        is_dtype = "type" in node.func.attr + last_name(first) or code.qualified(first)
        own = node if _is_named_cast(node) else given.get("dtype", first if is_dtype else None)
        dtype, device = dtype or own, device or given.get("device", None if is_dtype else first)
        node = node.func.value
    return node, dtype, device


def _is_named_cast(node: ast.expr) -> bool:
    """Such as `.float()`, whose dtype is the same in every run."""
    return isinstance(node, ast.Call) and last_name(node.func) in _CASTS


def _repeats(node: ast.expr | None) -> ast.expr | None:
    """The `n` of `[blank] * n`."""
    match node:
        case ast.BinOp(ast.List([_]), ast.Mult(), n) | ast.BinOp(n, ast.Mult(), ast.List([_])):
            return n
    return None
