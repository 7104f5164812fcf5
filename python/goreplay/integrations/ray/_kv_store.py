"""The few facts that all of a buffer's processes share, in the cluster's own key-value store.

They could be kept in an actor, but the whole buffer would then depend on that actor staying alive.
"""

import itertools
import pickle
from typing import Any

from ray.experimental import internal_kv

_NAMESPACE = b"goreplay"


class KeyValueStore:
    def __init__(self, name: str) -> None:
        self._prefix = f"{name}/"

    def get(self, key: str, default: Any = None) -> Any:
        found = internal_kv._internal_kv_get(self._prefix + key, namespace=_NAMESPACE)
        return default if found is None else pickle.loads(found)

    def put(self, key: str, value: Any) -> None:
        internal_kv._internal_kv_put(self._prefix + key, pickle.dumps(value), namespace=_NAMESPACE)

    def claim(self, key: str, value: Any = None) -> bool:
        """Set a key unless it is set. Of any number of callers, one gets True."""
        return not internal_kv._internal_kv_put(
            self._prefix + key, pickle.dumps(value), overwrite=False, namespace=_NAMESPACE
        )

    def take_number(self, counter: str) -> int:
        """Take the lowest number of this counter that no other process has taken."""
        numbers = itertools.count(self.get(counter, 0))
        number: int = next(x for x in numbers if self.claim(f"{counter}/{x}"))
        # This only says where the next search starts, so a race to write it does no harm.
        self.put(counter, number + 1)
        return number

    def erase(self) -> None:
        internal_kv._internal_kv_del(self._prefix, del_by_prefix=True, namespace=_NAMESPACE)
