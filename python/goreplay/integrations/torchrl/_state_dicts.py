"""A checkpoint as a tensor of bytes, which `torch.load` reads without running code."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

_T = TypeVar("_T")


def file_as_tensor(write: Callable[[Path], object]) -> torch.Tensor:
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "checkpoint"))
        return torch.from_numpy(np.fromfile(path, np.uint8))


def read_as_file(content: torch.Tensor, read: Callable[[Path], _T]) -> _T:
    with tempfile.TemporaryDirectory() as folder:
        content.numpy(force=True).tofile(path := Path(folder, "checkpoint"))
        return read(path)
