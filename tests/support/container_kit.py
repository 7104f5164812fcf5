"""Items of every kind that a container meets, and an exact comparison of its own."""

import collections
import copy
import struct
from dataclasses import dataclass

import numpy as np

try:
    import torch
except ImportError:
    torch = None

Step = collections.namedtuple("Step", "state action next_state reward")
MARKER = object()


@dataclass
class Opaque:
    value: object


def frame(n, side=16):
    """No two numbers give the same frame."""
    pixels = np.zeros((side, side), np.uint8)
    pixels[0, :4] = np.frombuffer(np.uint32(n + 1).tobytes(), np.uint8)
    return pixels


def stack(n, side=16):
    return np.stack([frame(n + back, side) for back in range(4)])


def step(n):
    return Step(stack(n), n, stack(n + 1), n / 2)


def makers():
    """Functions from a small number to an item."""
    found = [
        lambda n: None,
        lambda n: n,
        lambda n: n / 3,
        lambda n: f"text {n}",
        lambda n: (
            n,
            n % 2 == 0,
            2**70 + n,
            np.float32(n),
            np.int64(n),
            np.bool_(n),
            np.complex64(n),
        ),
        step,
        lambda n: Step(stack(n) / np.float32(255), np.array(n), None, n),
        lambda n: (np.moveaxis(stack(n), 0, -1), np.arange(n * 40.0), np.zeros((0, 3), ">i4")),
        lambda n: {"obs": {"pixels": frame(n), "pose": (n, -0.0)}, 7: MARKER, "info": {}},
        lambda n: ((), [n], Opaque(n), (np.full(3, np.nan), (frame(n).T,))),
    ]
    if torch:
        found += [
            lambda n: Step(
                torch.from_numpy(stack(n)), torch.tensor([[n]]), None, torch.tensor(0.5)
            ),
            lambda n: (torch.full((2, 40), n, dtype=torch.bfloat16).T, torch.zeros(0)),
        ]
    return found


def is_tensor(value):
    return torch is not None and isinstance(value, torch.Tensor)


def exact(value):
    """Something that equals that of another value only if their types and bits are the same."""
    if isinstance(value, dict):
        return dict, [(key, exact(member)) for key, member in value.items()]
    if isinstance(value, tuple | list):
        return type(value), [exact(member) for member in value]
    if is_tensor(value):
        numbers = value.float() if value.dtype is torch.bfloat16 else value
        return torch.Tensor, value.dtype, exact(numbers.numpy().copy())
    if isinstance(value, np.ndarray | np.generic):
        kind = np.ndarray if isinstance(value, np.ndarray) else type(value)
        return kind, value.dtype.str, value.shape, value.tobytes()
    if type(value) is object:
        return object  # the marker, which a pickle makes anew
    return type(value), struct.pack("d", value) if type(value) is float else copy.copy(value)


def outcome(action, *args):
    """What a call returns, or the built-in kind of error that it raises."""
    try:
        return "returns", exact(action(*args))
    except (IndexError, ValueError, TypeError, RuntimeError, AttributeError) as error:
        return "raises", next(x for x in type(error).__mro__ if x.__module__ == "builtins")
