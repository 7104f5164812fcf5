"""The few facts that all of a buffer's processes share, in the cluster's own key-value store.

They could be kept in an actor, but the whole buffer would then depend on that actor staying alive.
"""

import itertools
import pickle
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any

from ray.experimental import internal_kv

_NAMESPACE = b"goreplay"
_LEAST_SECONDS = 1.0  # a call that has used up its time may still have to ask why it has failed


class KeyValueStore:
    def __init__(self, name: str, left: Callable[[], float | None] = lambda: None) -> None:
        """`left` tells how many seconds a request may take, or None for any."""
        self._prefix, self._left = f"{name}/", left

    def _request(self, function: Callable[..., Any], key: str, *args: Any, **options: Any) -> Any:
        """Ray's functions have no timeout, so a thread calls them."""
        answer: futures.Future[Any] = futures.Future()

        def run() -> None:
            try:
                answer.set_result(
                    function(self._prefix + key, *args, namespace=_NAMESPACE, **options)
                )
            except BaseException as error:
                answer.set_exception(error)

        threading.Thread(target=run, name="goreplay-kv", daemon=True).start()
        left = self._left()
        if futures.wait([answer], None if left is None else max(left, _LEAST_SECONDS)).not_done:
            raise TimeoutError("the head of the Ray cluster has not answered in time")
        return answer.result()

    def get(self, key: str, default: Any = None) -> Any:
        found = self._request(internal_kv._internal_kv_get, key)
        return default if found is None else pickle.loads(found)

    def put(self, key: str, value: Any) -> None:
        self._request(internal_kv._internal_kv_put, key, pickle.dumps(value))

    def claim(self, key: str, value: Any = None) -> bool:
        """Set a key unless it is set. Of any number of callers, one gets True."""
        return not self._request(
            internal_kv._internal_kv_put, key, pickle.dumps(value), overwrite=False
        )

    def take_number(self, counter: str) -> int:
        """Take the lowest number of this counter that no other process has taken."""
        numbers = itertools.count(self.get(counter, 0))
        number: int = next(x for x in numbers if self.claim(f"{counter}/{x}"))
        # This only says where the next search starts, so a race to write it does no harm.
        self.put(counter, number + 1)
        return number

    def erase(self) -> None:
        self._request(internal_kv._internal_kv_del, "", del_by_prefix=True)
