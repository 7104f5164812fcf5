"""Keeps removed steps out of a shard that restarts from a checkpoint which still has them."""

import itertools
import os
from dataclasses import dataclass

import numpy as np

from ..._base.types import Array
from . import _ids
from ._kv_store import KeyValueStore
from ._plan import Plan


@dataclass
class _Journal:
    """What has been removed since one checkpoint. Its keys are "epochs", and numbers from 0."""

    kv_store: KeyValueStore
    added: int = 0  # the checkpoint has only local ids below this
    entries: int = 0


class Removals:
    def __init__(self, plan: Plan, index: int) -> None:
        self._plan, self._index = plan, index
        # By generation and oldest first, for each checkpoint that a restart might read.
        self._journals: dict[str, _Journal] = {}
        # The earlier lives that have had the steps which this one started with, and their count.
        self._epochs: list[int] = []
        self._restored = 0

    def _open(self, file: str) -> _Journal:
        name = f"{self._plan.name}/removed/{self._index}/{_generation(file)}"
        return _Journal(KeyValueStore(name))

    def since(self, file: str) -> Array:
        """The local ids to remove from a checkpoint."""
        entries = map(self._open(file).kv_store.get, map(str, itertools.count()))
        found = itertools.takewhile(lambda ids: ids is not None, entries)
        return np.concatenate([np.empty(0, np.int64), *found])

    def started(self, file: str, added: int, epoch: int) -> None:
        """The shard has started from this checkpoint."""
        self._epochs, self._restored = self._open(file).kv_store.get("epochs", []), added
        self.follow(file, added, [*self._epochs, epoch])

    def follow(self, file: str, added: int, epochs: list[int]) -> None:
        """Keep a journal for a checkpoint, whose steps have had ids in these epochs."""
        journal = self._journals[_generation(file)] = self._open(file)
        journal.added = added
        journal.kv_store.put("epochs", epochs)

    def drop_before(self, file: str) -> None:
        """No restart will read an older checkpoint than this."""
        generations = [*self._journals]
        if (kept := _generation(file)) in generations:
            for older in generations[: generations.index(kept)]:
                self._journals.pop(older).kv_store.erase()

    def record(self, ids: Array, local: Array) -> Array:
        """These steps are about to be removed. It fills in the local ids of earlier lives' ones."""
        for epoch in self._epochs:
            old = _ids.decode(ids, self._plan.shards, epoch)
            local = np.where((old >= 0) & (old < self._restored), old, local)
        for journal in self._journals.values():
            if len(saved := local[(local >= 0) & (local < journal.added)]):
                # Earlier lives have written the first entries.
                while not journal.kv_store.claim(str(journal.entries), saved):
                    journal.entries += 1
                journal.entries += 1
        return local


def _generation(file: str) -> str:
    """The random name of a checkpoint's folder."""
    return os.path.basename(os.path.dirname(file))
