"""Probe: lets the watch follow an object of any class, and all the lists and objects inside it."""

import collections
import gc
import sys
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import comparing
from .recipes import Split


class _Holder:
    """The one reference that all probes have to an object, so that its count shows the others."""

    __slots__ = ("__weakref__", "value")

    def __init__(self, value: Any) -> None:
        self.value = value

    def references(self) -> int:
        return sys.getrefcount(self.value)


_holders: "weakref.WeakValueDictionary[int, _Holder]" = weakref.WeakValueDictionary()
_UNHELD = _Holder([]).references()


class _Subject:
    def __init__(self, value: Any, was: Split | None = None) -> None:
        self.holder = _holders.setdefault(id(value), _Holder(value))
        self.versions: list[tuple[Any, int]] = []
        self.remember(was or comparing.split(value))

    def remember(self, was: Split) -> None:
        self.was, self.strictly = was, {id(member) for member in was.members}
        self.versions = [(tensor, tensor._version) for tensor, _ in self.versions]
        value = self.holder.value
        self.own_references = _inside(value, was)[1][id(value)] if was.has_repeats else 0

    def now(self) -> Split | None:
        try:
            return comparing.split(self.holder.value)
        except Exception:  # it has become too large, or pickle now refuses it
            return None

    def has_changed(self) -> bool:
        now = self.now()
        return (
            now is None or self.is_written() or not comparing.is_same(self.was, now, self.strictly)
        )

    def is_written(self) -> bool:
        return any(tensor._version != version for tensor, version in self.versions)

    def is_held(self) -> bool:
        return self.holder.references() > _UNHELD + self.own_references

    def held_parts(self) -> list["_Subject"]:
        """The lists, dicts and objects in it that the program holds and no other probe has."""
        now = self.now()
        if now is None or len(now.inner) < 2:
            return []
        parts, counts = _inside(self.holder.value, now)
        held = [key for key, part in parts.items() if part.references() > _UNHELD + counts[key]]
        for key in held:  # a tuple cannot change, but it gives the program all that is in it
            if type(parts[key].value) is tuple:
                held += [x for x in map(id, parts[key].value) if x in parts and x not in held]
        return [_Subject(parts[x].value) for x in held if x in now.inner and x not in _holders]


def _inside(whole: Any, split: Split) -> tuple[dict[int, _Holder], "collections.Counter[int]"]:
    """By id, what an object is really made of, and how many references each has from the rest."""
    parts, counts = {}, collections.Counter[int]()
    pending = [whole]
    while pending:
        for part in gc.get_referents(pending.pop()):
            if (key := id(part)) in split.inner or type(part) in (dict, tuple):
                counts[key] += 1
                if key not in parts and part is not whole:
                    parts[key] = _Holder(part)
                    pending.append(part)
    return parts, counts


class Probe:
    """It answers what the watch asks of a tensor: its `_version` and its `_use_count`."""

    def __init__(self, value: Any, was: Split) -> None:
        self.name, self.subject_id = type(value).__name__, id(value)
        self._subjects = [_Subject(value, was)]
        self._is_new, self._is_read = True, False

    @classmethod
    def of_read(cls, value: Any, members: Sequence[Any]) -> "Probe":
        """For an object that has just been built from these members, which are watched already."""
        probe = cls(value, was := comparing.split(value))
        probe._is_read, given = True, {*map(id, members)}
        for member in was.members:
            if id(member) not in given:  # the class has made a copy of its own
                if type(member) is np.ndarray:
                    member.flags.writeable = False
                elif comparing.is_tensor(member) and not member.is_inference():
                    probe._subjects[0].versions.append((member, member._version))
        return probe

    @property
    def _version(self) -> bool:
        if self._is_new:  # the watch asks at once, to have something to compare with
            self._is_new = False
            return False
        return any(subject.has_changed() for subject in self._subjects)

    def _use_count(self) -> int:
        """1 if the watch should take a last look. A part that outlives its object stays watched."""
        if all(subject.is_held() for subject in self._subjects):
            return 2 if self._subjects else 1
        left = []
        for subject in self._subjects:
            if subject.is_held():
                left.append(subject)
            elif subject.has_changed():
                return 1
            else:
                left += subject.held_parts()
        self._subjects, self.subject_id = left, 0
        return 2 if left else 1

    def accept_caches(self) -> list[Any] | None:
        """If only caches have changed, take that as right, and return the new arrays to watch."""
        changed = [subject for subject in self._subjects if subject.has_changed()]
        for x in changed:
            if x.is_written() or not comparing.has_only_cached(x.was, x.holder.value, x.strictly):
                return None
        old = {key for subject in changed for key in subject.strictly}
        self.renew()
        new = [x for subject in changed for x in subject.was.members if id(x) not in old]
        # An array of the program's own is copied when it is stored, and is not watched.
        return [x for x in new if self._is_read and _is_plain_array(x)]

    def renew(self) -> None:
        """Take the present state for the right one."""
        found = [(subject, subject.now()) for subject in self._subjects]
        self._subjects = [subject for subject, now in found if now]
        for subject, now in found:
            if now:
                subject.remember(now)

    def let_go(self) -> None:
        self._subjects = []


def _is_plain_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.flags.c_contiguous and not value.dtype.hasobject
