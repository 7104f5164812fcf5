"""Classes of the kinds that programs keep their steps in. Stored files name some of them."""

import enum
import functools
import weakref
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Frozen:
    state: object
    reward: object


@dataclass(frozen=True, slots=True)
class Slotted:
    state: object
    reward: object


@dataclass
class Loose:
    state: object
    reward: object

    @functools.cached_property
    def doubled(self):
        return self.state * 2


class Plain:
    def __init__(self, state, reward):
        self.state, self.reward, self.history = state, reward, [reward]


class Move(enum.Enum):
    LEFT, RIGHT = range(2)


class LazyFrames:
    """It joins its frames when it is first used, and then drops them."""

    def __init__(self, frames):
        self._frames, self._out = frames, None

    def __array__(self, dtype=None, copy=None):
        if self._out is None:
            self._out, self._frames = np.concatenate(self._frames, axis=-1), None
        return self._out.copy() if copy else self._out


class SlottedFrames:
    __slots__ = ("_frames", "dtype", "shape")

    def __init__(self, frames):
        self._frames, self.dtype = frames, frames[0].dtype
        self.shape = (len(frames), *frames[0].shape)

    def __array__(self, dtype=None, copy=None):
        return np.stack(self._frames)


class Store:
    """Its state has its graph, where it has only a weak reference itself."""

    def __init__(self, graph, values):
        self.graph, self.values = weakref.ref(graph), values

    def __getstate__(self):
        return {**vars(self), "graph": self.graph()}

    def __setstate__(self, state):
        vars(self).update(state, graph=weakref.ref(state["graph"]))


class Graph:
    def __init__(self, **values):
        self.store = Store(self, values)
