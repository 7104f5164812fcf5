"""The ids of a sharded buffer, each of which names a shard, an epoch and a step in that shard.

    | 0 | epoch (20 bits) | local id * shards + shard (42 bits) | 1 |

A shard gets a new epoch each time that it starts. One that restarts from a checkpoint gives out the
same local ids again for other steps, and the epoch tells the two apart. Every id is odd and above
2**53. So a small number cannot pass for one, nor can an id that a float has rounded.
"""

import itertools
import secrets
from collections.abc import Container, Iterator

import numpy as np

from ..._base.types import Array
from ._kv_store import KeyValueStore

_EPOCH_BITS, _PLACE_BITS = 20, 43
MAX_PLACES, _SMALLEST_ID = 1 << (_PLACE_BITS - 1), 1 << 53


def new_epoch(ancestors: Container[int]) -> int:
    """An epoch that no shard of this cluster has had, and that is not among `ancestors`.

    It is random because two clusters that load the same checkpoint would count to the same number.
    """
    taken = KeyValueStore("epochs")
    for _ in range(1000):
        epoch = secrets.randbits(_EPOCH_BITS)
        if (
            epoch << _PLACE_BITS >= _SMALLEST_ID
            and epoch not in ancestors
            and taken.claim(str(epoch))
        ):
            return epoch
    raise RuntimeError("this cluster has started about a million shards, and has no ids for more")


def encode(local: Array, shard: int, shards: int, epoch: int) -> Array:
    return np.where(local < 0, -1, (epoch << _PLACE_BITS) + 2 * (local * shards + shard) + 1)


def decode(ids: Array, shards: int, epoch: int | Array) -> Array:
    """Local ids, and -1 for those of another epoch."""
    return np.where(ids >> _PLACE_BITS == epoch, (ids >> 1) % MAX_PLACES // shards, -1)


def checked(steps: Array) -> Array:
    """Raises IndexError for a number that cannot be an id, except -1."""
    if (unknown := ((steps < _SMALLEST_ID) | (steps % 2 == 0)) & (steps != -1)).any():
        raise IndexError(
            f"step {steps[unknown][0]} was never added: a sharded buffer's ids come from its "
            "batches or `ids()`, and need all 64 bits"
        )
    return steps


def shards_of(ids: Array, shards: int) -> Array:
    """The shard of each id, and -1 for the id -1."""
    return np.where(ids < 0, -1, (ids >> 1) % MAX_PLACES % shards)


def by_shard(ids: Array, shards: int) -> dict[int, Array]:
    """For each shard, the positions of its ids in a vector. The id -1 is left out."""
    return dict(groups(shards_of(ids, shards), skip=-1))


def groups(labels: Array, skip: int | None = None) -> Iterator[tuple[int, Array]]:
    """Each label, with its positions in order."""
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    cuts = (np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist()
    for start, stop in itertools.pairwise([0, *cuts, len(order)]):
        if start < stop and (label := ordered.item(start)) != skip:
            yield label, order[start:stop]
