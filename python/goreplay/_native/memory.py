"""What Python cannot do with memory by itself: reserve it, and see who holds or changes it."""

from . import _bridge
from ._bridge import Block, Reservation, Watched

__all__ = ["Block", "Reservation", "Watch", "Watched"]


_NO_KEYS: list[int] = []


class Watch(_bridge.Watch):
    def check(self, keys: list[int] | None = _NO_KEYS) -> None:
        """Call this first in every use of the container, with the keys of the items that it uses.

        With None it compares everything, however long that takes.
        """
        if changed := self.changes(keys):
            self.judge(changed)

    def judge(self, changed: list[Watched]) -> None:
        """Raise unless every change is harmless."""
        raise NotImplementedError
