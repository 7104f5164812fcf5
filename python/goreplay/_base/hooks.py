"""Refuses overrides that an original class would call, and the one that stands in for it cannot."""

import contextlib
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any, ClassVar

from .types import Self


class StandIn:
    """A base for a class that takes another's place, and marks that one's hooks as `Uncalled`."""

    _uncalled: ClassVar[Mapping[str, str]] = {}  # by hook, the method that calls it in the original

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._uncalled = {
            hook: value.caller
            for base in cls.__mro__
            for hook, value in vars(base).items()
            if isinstance(value, Uncalled)
        }
        try:
            _refuse_overrides(cls)
        except TypeError:
            # cloudpickle makes a class empty and fills it afterwards, so `__new__` must judge it.
            frames = traceback.walk_stack(inspect.currentframe())
            if all(frame.f_code.co_name != "_make_skeleton_class" for frame, _ in frames):
                raise

    def __new__(cls, *args: Any, **options: Any) -> Self:
        _refuse_overrides(cls)  # a hook may have been assigned to a class since it was defined
        return super().__new__(cls)


class Uncalled:
    """A hook that the original's method `caller` calls, and ours does not.

    Other code can still call it, and gets `method`, or else the inherited one.
    """

    def __init__(self, caller: str, method: Callable[..., Any] | None = None) -> None:
        self.caller, self._method = caller, method

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is not None and self._name in vars(instance):
            return vars(instance)[self._name]
        if self._method:
            return self._method.__get__(instance, owner)
        return getattr(super(self._owner, owner if instance is None else instance), self._name)

    def __set__(self, instance: Any, value: Any) -> None:
        _require_a_call(type(instance), self._name, vars(instance))
        vars(instance)[self._name] = value

    def __delete__(self, instance: Any) -> None:
        del vars(instance)[self._name]


def _package(value: Any) -> str:
    return str(getattr(value, "__module__", None)).partition(".")[0]


def _is_ours(value: Any) -> bool:
    return _package(value) == _package(StandIn)


def _function(value: Any) -> Any:
    """What a bound, static or class method, a partial or a property runs."""
    for name in ("__func__", "func", "fget"):
        value = getattr(value, name, value)
    return value


def _refuse_overrides(cls: type[StandIn]) -> None:
    given = {base for ours in cls.__mro__ if _is_ours(ours) for base in ours.__mro__}
    for hook in cls._uncalled:
        for base in cls.__mro__:
            if hook in vars(base) and not isinstance(value := vars(base)[hook], Uncalled):
                if base not in given or _package(_function(value)) != _package(base):
                    _require_a_call(cls, hook, {})
                break


def _require_a_call(cls: type[StandIn], hook: str, own: Mapping[str, Any]) -> None:
    """Raise unless the program has its own `caller`, whose code leads to the hook's name.

    `own` has the attributes of an instance.
    """

    def definitions(name: str) -> Iterator[Any]:
        """All that `self.name` and then `super().name` can run, until one is ours."""
        for space in (own, *map(vars, cls.__mro__)):
            if name in space and not isinstance(space[name], Uncalled):
                if _is_ours(_function(space[name])):
                    return
                yield space[name]

    caller = cls._uncalled[hook]
    pending, seen = [next(definitions(caller), None)], set()
    while pending:
        function = _function(pending.pop())
        if isinstance(function, FunctionType) and function not in seen and not _is_ours(function):
            seen.add(function)
            if hook in (names := _names(function.__code__)):
                return
            pending += [value for name in names for value in definitions(name)]
            pending += _outside(function, names, cls)
    raise TypeError(
        f"{cls.__name__}.{hook} would never be called: the original calls it from `{caller}`, "
        f"and goreplay's does that work in its engine. Override `{caller}` too and call {hook} "
        "from there, or use the original class"
    )


def _names(code: CodeType) -> set[str]:
    """The attributes, globals and strings that some code mentions."""
    inner = [_names(x) for x in code.co_consts if isinstance(x, CodeType)]
    return {*code.co_names, *(x for x in code.co_consts if isinstance(x, str))}.union(*inner)


def _outside(function: FunctionType, names: set[str], cls: type) -> list[Any]:
    """What a function can call without `self`: `helper(self)`, or `module.Base.sample(self)`."""
    found = [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is still empty
            found.append(cell.cell_contents)
    holders, seen = found.copy(), set()
    while holders:
        holder = holders.pop()
        is_base = any(holder is base for base in cls.__mro__)
        if (is_base or isinstance(holder, ModuleType)) and holder not in seen:
            seen.add(holder)
            (found if is_base else holders).extend(map(vars(holder).get, names))
    return [value for value in found if isinstance(value, FunctionType)]
