"""Clear errors for what ReplayBuffer can do and a sharded buffer cannot."""

from typing import NoReturn


def refuse(what: str) -> NoReturn:
    raise NotImplementedError(
        f"a ShardedReplayBuffer does not support {what}. On one machine, "
        "ReplayBuffer(shared=True) does"
    )


def refuse_given(**given: bool) -> None:
    """Refuse the first option that has been given."""
    for name in filter(given.get, given):
        refuse(f"`{name}=`")
