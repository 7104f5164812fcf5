"""Clear errors for what ReplayBuffer can do and a sharded buffer cannot."""

from typing import Any, NoReturn


def refuse(what: str) -> NoReturn:
    raise NotImplementedError(
        f"a ShardedReplayBuffer does not support {what}. On one machine, "
        "ReplayBuffer(shared=True) does"
    )


def refuse_given(**given: bool) -> None:
    """Refuse the first option that has been given."""
    for name in filter(given.get, given):
        refuse(f"`{name}=`")


class Unsupported:
    """A method that only says that it is not there."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __call__(self, *args: Any, **options: Any) -> NoReturn:
        refuse(f"`{self._name}`")
