"""Keeps `torch.compile` out of our code, whose NumPy calls it would turn into torch's."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


def untraced(function: _Function) -> _Function:
    """As `torch.compiler.disable`, but without its import, which takes seconds."""
    disabled = None

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        nonlocal disabled
        if disabled is None:
            if not hasattr(dynamo := sys.modules.get("torch._dynamo"), "disable"):
                return function(*args, **options)
            disabled = cast(Any, dynamo).disable(function)
        return disabled(*args, **options)

    return cast(_Function, call)


def tracing() -> bool:
    """Whether `torch.compile` is reading this code, and not running it."""
    compiler = sys.modules.get("torch.compiler")
    return hasattr(compiler, "is_compiling") and bool(cast(Any, compiler).is_compiling())
