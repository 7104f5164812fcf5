"""Small containers, trees and memories with records, built the same way every time.

In tests/, `python -m support.record_specimens` stores those that have no file yet. Never replace a
stored file.
"""

import gzip
import pickle

import numpy as np
import pytest

import goreplay
from goreplay.compat import trees
from goreplay.compat.replay_memory import ReplayMemory
from support.container_kit import Opaque, Step, exact, frame, stack
from support.specimens import FOLDER, seed

PICKLES = FOLDER / "containers1.pkl.gz"


def _torch():
    return pytest.importorskip("torch")


def _push(memory, n):
    """The first step sets the columns. Later ones differ in type, dtype and shape."""
    state, after = (
        stack(at, 32) / np.float32(255) if n % 3 else stack(at, 32) for at in (n, n + 1)
    )
    action = [np.int64(n), n, np.int32([n, 1])][n % 3]
    memory.push(state, action, None if n == 8 else after, n / 2 if n % 2 else n)


def _push_tensors(memory, n):
    torch = _torch()
    state, after = (torch.from_numpy(stack(at)) for at in (n, n + 1))
    reward = torch.tensor([n], dtype=[torch.float32, torch.int64, torch.bfloat16][n % 3])
    memory.push(
        state, torch.tensor([[n]]) if n % 2 else n, after.float() if n % 2 else after, reward
    )


def _item(n):
    state, after = (stack(at, 32) / np.float32(255) for at in (n, n + 1))
    return [
        Step(state, n, after, n / 2),
        Step(state, np.int64(n), None, Opaque(n)),
        {"obs": {"pixels": frame(n), "pose": (np.float16([n, -0.0]), n > 9)}, 7: f"text {n}"},
        None,
        (np.moveaxis(stack(n), 0, -1), np.arange(n * 30.0), np.zeros((0, 3), ">i4")),
    ][n % 5]


def _tensors(n):
    torch = _torch()
    return Step(torch.from_numpy(stack(n)), torch.tensor([[n]]), None, torch.tensor(n).bfloat16())


def _sharing(dtype):
    states = goreplay.zeros((9, 4, 16, 16), dtype)
    return states, goreplay.zeros((9, 4, 16, 16), dtype, share=states)


def _assign(pair, n, convert=np.asarray):
    """The last two rows are never written."""
    pair[0][n % 7], pair[1][n % 7] = convert(stack(n)), convert(stack(n + 1))


def _read_items(items):
    stats = items.stats()
    return list(items), getattr(items, "maxlen", None), stats["frames"], stats["kept_by_reference"]


def _read_rows(pair):
    return [(rows[list(range(9))], rows.stats()["frames"], rows.stats()["size"]) for rows in pair]


def _set_leaf(tree, n):
    tree[n * 3 % 7] = (n + 1) / 3


def _read_memory(memory):
    return memory.sample(7)


# How to make each, add step n to it, and read from it. Those with tensors say so in their names.
IN_CHECKPOINTS = {
    "varying": (lambda: ReplayMemory(7), _push, _read_memory),
    "varying compressed": (lambda: ReplayMemory(7, compress=True), _push, _read_memory),
    "varying tensors": (lambda: ReplayMemory(7), _push_tensors, _read_memory),
}
IN_PICKLES = {
    **IN_CHECKPOINTS,
    "deque": (lambda: goreplay.deque(maxlen=7), lambda m, n: m.append(_item(n)), _read_items),
    "List": (lambda: goreplay.List(compress=True), lambda m, n: m.append(_item(n)), _read_items),
    "deque of tensors": (
        lambda: goreplay.deque(maxlen=7),
        lambda m, n: m.appendleft(_tensors(n)),
        _read_items,
    ),
    "zeros": (lambda: _sharing(np.float32), _assign, _read_rows),
    "zeros of tensors": (
        lambda: _sharing(_torch().uint8),
        lambda pair, n: _assign(pair, n, _torch().from_numpy),
        _read_rows,
    ),
    "SumSegmentTree": (
        lambda: trees.SumSegmentTree(8),
        _set_leaf,
        lambda tree: (tree[range(8)], tree.sum(1, 6), tree.find_prefixsum_idx(tree.sum() / 2)),
    ),
    "MinSegmentTree": (
        lambda: trees.MinSegmentTree(8),
        _set_leaf,
        lambda tree: (tree[range(8)], tree.min(1, 6), tree.min()),
    ),
    "SumTree": (
        lambda: trees.SumTree(7),
        lambda tree, n: tree.add((n + 1) / 3, _item(n)),
        lambda tree: (tree.tree, tree.write, tree.n_entries, tree.get(np.arange(20.0))),
    ),
}


def build(name):
    make, add, _ = IN_PICKLES[name]
    specimen = make()
    for n in range(12):
        add(specimen, n)
    return specimen


def continuation(name, specimen):
    seed()
    _, add, read = IN_PICKLES[name]
    reads = [type(specimen), exact(read(specimen))]
    for n in range(12, 20):
        add(specimen, n)
        reads.append(exact(read(specimen)))
    return reads


def checkpoint_of(name):
    return FOLDER / "format2" / f"{name.replace(' ', '_')}.safetensors"


if __name__ == "__main__":
    for name in IN_CHECKPOINTS:
        if not (path := checkpoint_of(name)).exists():
            path.parent.mkdir(exist_ok=True)
            build(name).save(path)
    if not PICKLES.exists():
        pickles = {name: pickle.dumps(build(name)) for name in IN_PICKLES}
        PICKLES.write_bytes(gzip.compress(pickle.dumps(pickles)))
