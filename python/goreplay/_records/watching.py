"""Raises when the program changes something of which a container has only a copy.

The built-in would have stored that change. To pass it on could be as wrong as to drop it, since the
program may rely on either, so the error lets the user say which is meant.
"""

import sys
import threading
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from .._native import memory
from .._native.memory import Watched
from .columns import outside_modes
from .comparing import difference, is_tensor
from .probes import Probe

_ASSIGN = (
    "To change the stored item, assign a new one, as in `m[i] = m[i]._replace(reward=new_reward)`."
)


class Watch(memory.Watch):
    """The values that one container has handed out or copied, by a key for each stored item."""

    def __init__(self, advice: str = _ASSIGN) -> None:
        self._advice = advice

    def judge(
        self,
        changed: list[Watched],
        replaced: Collection[int] = (),
        stored: Sequence[Sequence[Any]] = (),
    ) -> None:
        """Raise unless every change is harmless.

        A call that is about to write gives the keys of the `replaced` items, and the dicts of each
        item that is to be `stored`.
        """
        replaced, problem = {*replaced}, None
        places = {(_id(each), place) for dicts in stored for place, each in enumerate(dicts)}
        again = [x for x in changed if (_id(x.object), x.place) in places and x.key not in replaced]
        refilled = {_id(x.object): _structure(x.object) for x in again}
        for value in changed:
            was_read = value.place < 0  # the built-in's item would have changed with it
            if _id(value.object) in refilled and not was_read:
                if isinstance(value.object, Probe):
                    value.object.let_go()  # the new item brings a probe of its own
                self.renew(value)
                continue
            if isinstance(value.object, Probe) and self._has_only_cached(value):
                continue
            # A loop may refill a dict for each of its environments, and then append them in turn.
            is_next = isinstance(value.object, dict | list | Probe) and not was_read
            is_next = is_next and _structure(value.object) in refilled.values()
            if not (value.key in replaced or is_next or _is_another_threads(value)):
                problem = problem or self._problem(value)
                if isinstance(value.object, Probe):
                    value.object.renew()
                self.renew(value)  # so that one change raises once
        if problem:
            raise RuntimeError(problem)

    def _has_only_cached(self, value: Watched) -> bool:
        if (cached := value.object.accept_caches()) is None:
            return False
        for array in cached:  # the built-in would store a write into one of these
            self.add(value.key, None, array, array.nbytes)
        return True

    def _problem(self, value: Watched) -> str | None:
        now, was, stays = value.object, value.was, "The stored item is a copy, and stays as it was."
        if isinstance(now, Probe):
            return (
                f"a {now.name} was changed after goreplay had copied it. {stays} If the change is "
                "meant for it, assign it again at once, as in `m[-1] = step`. If it is a cache, "
                "leave it out of `__getstate__`."
            )
        if isinstance(now, dict | list):
            if difference(_members(now), _members(was), strict=True) is None:
                return None
            if isinstance(now, list):
                return f"a step that goreplay has copied has been changed. {stays} {self._advice}"
            key = next((x for x in [*now, *was] if _differs_at(x, now, was)), [*now, *was][0])
            return (
                f"the key or attribute {key!r} was changed after goreplay had copied its dict or "
                f"object. {stays} If the change is meant for it, assign it again at once, as "
                "in `m[-1] = step`. If you are filling the dict for the next step, store "
                "`dict(step)` each time."
            )
        if now is not None and now._version == was and now.is_shared():
            return None  # multiprocessing has moved its numbers
        what = "an array or tensor" if now is None else f"a tensor of shape {tuple(now.shape)}"
        return (
            f"{what} that was read from goreplay has been changed in place. {stays} "
            f"{self._advice} To change only your own, `clone()` or `copy()` it first."
        )

    def lend(self, key: int, value: Any) -> Any:
        """Return the value to hand out in the place of a fresh copy from the item with this key."""
        if type(value) is np.ndarray:
            (value := value.copy()).flags.writeable = False
            self.add(key, None, value, value.nbytes)
        elif is_tensor(value):
            value = outside_modes(self._lend_tensor, key, value)
        return value

    def add_on_device(self, key: int, tensor: Any) -> None:
        """Watch a tensor that is not on the CPU. `csrc/building.c` calls this too."""
        self.add(key, outside_modes(_OnDevice, tensor))

    def _lend_tensor(self, key: int, tensor: Any) -> Any:
        torch = sys.modules["torch"]
        if not tensor.is_cpu:
            self.add_on_device(key, tensor := tensor.clone() if tensor.is_inference() else tensor)
            return tensor
        # Every view of the new tensor, even through NumPy, keeps this one array alive.
        data = tensor.contiguous().reshape(-1).view(torch.uint8).numpy()
        tensor = torch.from_numpy(data).view(tensor.dtype).view(tensor.shape)
        self.add(key, tensor, data, data.nbytes)
        return tensor


class _OnDevice:
    """What the watch asks of a tensor on a device, answered for all that share its memory."""

    def __init__(self, tensor: Any) -> None:
        torch, self.shape = sys.modules["torch"], tensor.shape
        self._memory = torch.multiprocessing.reductions.StorageWeakRef(tensor.untyped_storage())
        # This shares the tensor's version counter, and does not keep its memory.
        self._counter = tensor.detach()
        self._counter.data = tensor.new_empty(0)

    @property
    def _version(self) -> int:
        return int(self._counter._version)

    def _use_count(self) -> int:
        return 1 if self._memory.expired() else 2

    def is_shared(self) -> bool:
        return False


def _members(values: Any) -> Any:
    return values if isinstance(values, dict) else tuple(values)


def _differs_at(key: Any, now: dict[Any, Any], was: dict[Any, Any]) -> bool:
    return key not in now or key not in was or bool(difference(now[key], was[key], strict=True))


def _id(watched: Any) -> int:
    return watched.subject_id if isinstance(watched, Probe) else id(watched)


def _structure(watched: Any) -> Any:
    if isinstance(watched, Probe):
        return watched.name
    return [*watched] if isinstance(watched, dict) else len(watched)


def _is_another_threads(value: Watched) -> bool:
    """Whether another thread has it, whose next call may store it again, and raises if not."""
    is_other = value.thread != threading.get_ident() and value.thread in sys._current_frames()
    return is_other and value.is_held
