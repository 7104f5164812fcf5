"""Lets a model that was trained with these buffers load where goreplay is not installed.

A saved model holds its `replay_buffer_class`, written by cloudpickle. That would be the class's
name, which fails to import there. It becomes the text of `_stand_ins`, and a call of its `find`.
Text works on any Python, as a pickled function would not.
"""

import abc
import inspect
from typing import Any

import cloudpickle

from . import _stand_ins


class Portable(abc.ABCMeta):
    """The type of such a class."""


def _reduce(cls: type) -> Any:
    if cls.__module__ != __package__:  # a user's subclass
        return cls.__qualname__
    source = inspect.getsource(_stand_ins)
    names = {"source": source, "scope": {"__name__": "stand_ins"}, "name": cls.__name__}
    return eval, ("exec(source, scope) or scope['find'](name)", names)


# Only cloudpickle looks here, so an ordinary pickle names the class.
cloudpickle.Pickler.dispatch_table[Portable] = _reduce
