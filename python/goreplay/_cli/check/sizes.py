"""Reads from the code how large a step is, where the code spells that out."""

import ast
import math

import numpy as np

from .allocations import Allocation, Kind
from .code import FEW, Code, is_main_block, last_name, remembered
from .storage import Storage, is_small, members

SMALL = 512  # bytes. `goreplay.zeros` keeps rows under this in a real array.
_MANY = 500_000  # small steps. This many take hundreds of MB as Python objects.
_FROM_SIZES = {"empty", "ones", "rand", "randn", "random", "standard_normal", "zeros"}
_FROM_VALUES = {"FloatTensor", "Tensor", "array", "as_tensor", "asarray", "from_numpy", "tensor"}
_SAME_SIZE = {"astype", "clone", "copy", "float", "to", "unsqueeze"}


def too_small(code: Code, storage: Storage) -> str:
    """Why a container would not pay for steps this small, or "" if they may be large."""
    if storage.kind is Kind.ARRAY:
        size = max(_row(code, x.shape) * _item_size(code, x) for x in storage.allocations)
        reason = "and a container saves nothing on rows that small"
        return f"its rows have {size:.0f} bytes, {reason}" if size < SMALL else ""
    steps = [value for item in storage.items for value in code.values(item, far=True)]
    steps = [x for x in steps if not (isinstance(x, ast.Constant) and x.value is None)]
    # A step has two states, and a number has at most 8 bytes.
    size = 8 * max((_step(code, step) for step in steps), default=math.inf)
    made = storage.allocations[0].node
    bounds = (
        [*made.args[1:], *(x.value for x in made.keywords)] if isinstance(made, ast.Call) else []
    )
    if size >= SMALL * 2 or any(_MANY <= _product(code, x, 0) < math.inf for x in bounds):
        return ""
    return (
        f"its steps have about {size // 8:.0f} numbers. A container would save little on them, "
        "and be slower to read one by one"
    )


def _is_self_test(code: Code, value: ast.expr) -> bool:
    """A module that trains nothing may try its memory on toy steps, unlike those that it gets."""
    trains = "step" in code.attributes or "backward" in code.attributes
    return not trains and is_main_block(code.around(value, ast.If))


def _step(code: Code, step: ast.expr) -> float:
    parts = members(code, step) or [step]
    if all(map(is_small, parts)):  # storage by its name, which says more than theirs do
        return math.inf
    if len(parts) == 1 and isinstance(parts[0], ast.Starred):  # `Step(*args)`
        names = parts[0].value
        bindings = code.assignments(names) if isinstance(names, ast.Name) else []
        passed = [code.arguments(x) for x in bindings[:1] if isinstance(x, ast.arg)]
        if passed and 0 < len(passed[0]) <= FEW:
            return sum(_count(code, x, 0) for x in passed[0])
    return sum(_count(code, x, 0) for x in parts)


@remembered
def _count(code: Code, node: ast.expr, depth: int) -> float:
    """The most numbers that a value may have. Infinite if that is not known."""
    if depth > 4:
        return math.inf
    return max(_count_of(code, x, depth + 1, is_small(node)) for x in code.values(node, far=True))


def _count_of(code: Code, node: ast.expr, depth: int, named_small: bool) -> float:
    if _is_self_test(code, node):
        return math.inf
    match node:
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return sum(_count(code, x, depth) for x in items)
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Div(), right):
            return max(_count(code, left, depth), _count(code, right, depth))
        case ast.BinOp() | ast.UnaryOp():
            return math.inf
        case ast.Call(function, arguments, keywords):
            name = last_name(function)
            library = code.qualified(function).startswith(("numpy.", "torch."))
            sizes = [x.value for x in keywords if x.arg in ("size", "shape")]
            if name == "reshape" or (library and name in _FROM_SIZES):
                given = arguments[1:] if library and name == "reshape" else arguments
                sizes = sizes or [x for x in given if not code.qualified(x)]  # not the dtype
            if sizes:
                return math.prod(_product(code, x, 0) for x in sizes)
            if library and name in _FROM_VALUES and arguments:
                return _count(code, arguments[0], depth)
            if isinstance(function, ast.Attribute) and name in _SAME_SIZE and not library:
                return _count(code, function.value, depth)
    return 1 if named_small or is_small(node) else math.inf


def _row(code: Code, shape: ast.expr | None) -> float:
    """The most numbers in all but the first axis."""
    sizes = []
    for value in code.values(shape, far=True) if shape else ():
        match value:
            case ast.Tuple([first, *rest]) | ast.List([first, *rest]) if not isinstance(
                first, ast.Starred
            ):
                sizes.append(math.prod(_product(code, x, 0) for x in rest))
            case ast.BinOp(ast.Tuple([_]) | ast.List([_]), ast.Add(), more):
                sizes.append(_product(code, more, 0))
            case _:
                return math.inf
    return max(sizes, default=math.inf)


@remembered
def _product(code: Code, node: ast.expr, depth: int) -> float:
    """The most that a size, or the product of a shape, may be. Infinite if that is not known."""

    def of(value: ast.expr) -> float:
        match value:
            case ast.Constant(int() | float() as number) if 0 < number < 1e15:
                return math.inf if _is_self_test(code, value) else number
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return math.prod(_product(code, x, depth + 1) for x in items)
            case ast.BinOp(left, ast.Mult(), right) if not isinstance(left, ast.Tuple | ast.List):
                return _product(code, left, depth + 1) * _product(code, right, depth + 1)
            case ast.Starred(inner) | ast.Call(ast.Name("int" | "tuple"), [inner]):
                return _product(code, inner, depth + 1)
        return math.inf

    return math.inf if depth > 4 else float(max(map(of, code.values(node, far=True))))


def _item_size(code: Code, made: Allocation) -> int:
    if made.dtype is None:
        return 4 if made.layout.startswith("torch") else 8
    name = str(made.dtype.value) if isinstance(made.dtype, ast.Constant) else last_name(made.dtype)
    spelt = isinstance(made.dtype, ast.Constant) or code.qualified(made.dtype) or name == "bool"
    return np.dtype(name).itemsize if spelt and name in np.sctypeDict else 8
