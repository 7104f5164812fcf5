"""Ray alone: an actor that sends zeros, for the least that fetching a batch can cost."""

from collections.abc import Callable
from typing import Any

import ray

_PIECE_BYTES = 80_000  # Ray sends a larger value through its object stores, which is slower


def start(options: dict[str, Any]) -> Any:
    class Echo:  # in here, so that Ray sends its code to workers that cannot import this module
        def reply(self, pieces: int, size: int) -> bytes | list[bytes]:
            return bytes(size) if pieces == 1 else [bytes(size // pieces)] * pieces

    options = {"enable_task_events": False, **options}
    return ray.remote(**options)(Echo).remote()


def asker(actor: Any, size: int) -> Callable[[], list[Any]]:
    """A function that asks for so many bytes, and returns references to their pieces."""
    pieces = -(-size // _PIECE_BYTES)
    method = actor.reply.options(num_returns=pieces)
    return lambda: [method.remote(1, size)] if pieces == 1 else method.remote(pieces, size)
