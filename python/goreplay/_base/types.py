"""Type aliases that the whole package uses."""

import sys
from typing import Any, TypeAlias

import numpy as np

if sys.version_info >= (3, 11):
    from typing import Self as Self
else:
    Self: TypeAlias = Any

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Shape: TypeAlias = tuple[int, ...]
