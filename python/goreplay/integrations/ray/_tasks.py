"""Runs a function after each Ray task or actor method, before its caller can have the result."""

import functools
from collections.abc import Callable
from typing import Any

import ray
from ray._private.worker import global_worker

# Ray has no hook for this. It calls this method after the user's function, however that has ended.
_LAST_CALL = "record_task_log_end"


@functools.cache
def at_each_end(function: Callable[[], None]) -> bool:
    """False if this process runs tasks, and this version of Ray gives no way to see them end."""
    if global_worker.mode != ray.WORKER_MODE:
        return True
    if not (original := getattr(global_worker, _LAST_CALL, None)):
        return False

    def wrapper(*args: Any, **options: Any) -> None:
        original(*args, **options)
        function()

    setattr(global_worker, _LAST_CALL, wrapper)
    return True
