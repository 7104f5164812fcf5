"""Warnings that point at the caller's own line."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_OURS = (_PACKAGE, contextlib.__file__)
_WRAPPER = "torch._dynamo.eval_frame"  # which `compiling.untraced` puts between our own frames


def callers_frame() -> tuple[FrameType, int]:
    """The innermost frame of the program that has called us, and how many of ours lie within it."""
    frame, depth = sys._getframe(1), 0
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_OURS) or frame.f_globals.get("__name__") == _WRAPPER
    ):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def warn(message: str) -> None:
    level = 1 + callers_frame()[1]
    warnings.warn(f"goreplay: {message}", RuntimeWarning, stacklevel=level)


@contextlib.contextmanager
def warnings_ignored() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
