"""goreplay.compat.trees against plain arithmetic, and against the originals' trees."""

import copy
import math
import pickle
import random

import numpy as np
import pytest

from goreplay.compat.trees import MinSegmentTree, SumSegmentTree, SumTree
from support.parity_originals import needs_originals, reference


@pytest.mark.parametrize("capacity", [1, 2, 8, 32])
def test_segment_trees_reduce_every_range_and_find_every_mass(capacity):
    rng, sums, minima = random.Random(capacity), SumSegmentTree(capacity), MinSegmentTree(capacity)
    leaves = [None] * capacity
    for _ in range(3 * capacity):
        at = rng.randrange(capacity)
        sums[at] = minima[at] = leaves[at] = rng.choice([0, 1, 2.0, np.float32(0.5), np.int64(3)])
    for start in range(capacity + 1):
        for end in range(start, capacity + 1):
            some = [x for x in leaves[start:end] if x is not None]
            assert (sums.sum(start, end), minima.min(start, end)) == (
                sum(some),
                min(some, default=math.inf),
            )
    assert sums.sum(0, -1) == sums.reduce(0, capacity - 1)
    assert [sums[at] for at in range(capacity)] == [x or 0 for x in leaves]
    edges = np.cumsum([x or 0 for x in leaves])
    masses = np.arange(0, edges[-1], 0.25)
    expected = np.searchsorted(edges, masses, side="right").tolist()
    assert [sums.find_prefixsum_idx(mass) for mass in masses] == expected
    assert sums.find_prefixsum_idx(masses).tolist() == expected


def test_a_mass_at_the_total_finds_the_last_leaf_that_has_any():
    tree = SumSegmentTree(8)
    tree[[1, 2]] = 1
    assert [tree.find_prefixsum_idx(mass) for mass in (0, 2.0, 2.000001)] == [1, 2, 2]


def test_a_batch_is_its_updates_in_order():
    tree = SumSegmentTree(4)
    tree[np.array([[3], [0], [3]])] = np.float32([[1], [2], [4]])
    assert (tree[np.arange(4)].tolist(), tree.sum()) == ([2, 0, 0, 4], 6)


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("SumSegmentTree(6)", AssertionError),
        ("sums[4]", AssertionError),
        ("sums[-1] = 1.0", IndexError),
        ("sums[[0, 4]] = [5, 5]", IndexError),
        ("sums[[0, 1]] = [5, np.nan]", ValueError),
        ("sums[[0, 1]] = [5, 5, 5]", ValueError),
        ("sums[0] = np.inf", ValueError),
        ("sums[0.5] = 1", TypeError),
        ("sums.sum(0, 5)", IndexError),
        ("sums.find_prefixsum_idx(1.1)", AssertionError),
        ("SumSegmentTree(4).find_prefixsum_idx(0.0)", ValueError),
        ("ring.add(-1.0, 'x')", ValueError),
        ("ring.add([1, np.nan], ['x', 'y'])", ValueError),
        ("ring.add([1, 1], ['x'])", ValueError),
        ("ring.update(1, 1.0)", IndexError),
        ("ring.update([2, 5], [3, 3])", IndexError),
        ("ring.update(2, np.inf)", ValueError),
        ("ring.get(-1)", ValueError),
        ("ring.tree[0] = 5", ValueError),
        ("SumTree(3).get(0)", ValueError),
    ],
)
def test_a_refused_call_changes_nothing(code, error):
    sums, ring = SumSegmentTree(4), SumTree(3)
    sums[0] = 1
    ring.add(1, "first")
    with pytest.raises(error):
        exec(code, {**globals(), "sums": sums, "ring": ring})
    assert (sums.sum(), ring.total(), ring.n_entries, list(ring.data)) == (
        1,
        1,
        1,
        ["first", None, None],
    )


def test_a_sum_tree_is_a_ring_whose_mass_starts_on_its_deepest_level():
    tree = SumTree(5)
    tree.add(np.float32([9]), ("overwritten", 0))
    tree.add(np.ones(4), [(n, np.full(2, n)) for n in range(1, 5)])
    tree.add(1.0, (0, np.zeros(2)))
    assert (tree.write, tree.n_entries, tree.total()) == (1, 5, 5)
    indices, priorities, items = tree.get(np.arange(5) + 0.5)
    assert [item[0] for item in items] == (indices - 4).tolist() == [3, 4, 0, 1, 2]
    tree.update(indices, priorities * [0, 1, 2, 3, 0])
    assert [tree.get(mass)[:2] for mass in (0, 1, 1.5, 99)] == [(8, 1), (8, 1), (4, 2), (5, 3)]
    assert tree.tree.tolist() == [6, 3, 3, 1, 2, 3, 0, 0, 1]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x, 5))])
def test_a_copy_is_independent(duplicate):
    ring, minima = SumTree(2), MinSegmentTree(2)
    ring.add(2.0, np.arange(3))
    minima[0] = 3.0
    ring_copy, minima_copy = duplicate((ring, minima))
    ring_copy.add(1.0, "more")
    minima_copy[1] = 1.0
    assert (ring.total(), ring_copy.total(), minima.min(), minima_copy.min()) == (2, 3, 3, 1)
    assert ring_copy.get(1.0)[2].tolist() == [0, 1, 2]


@needs_originals
@pytest.mark.parametrize("name", ["PrioritizedReplayBuffer", "PrioritizedReplayBuffer_slow"])
def test_the_original_replay_memory_runs_the_same_on_these_trees(name):
    torch = pytest.importorskip("torch")

    def run(module):
        random.seed(0)
        np.random.seed(0)
        memory, seen = getattr(module, name)(37, 1000, 0), []
        for n in range(200):
            memory.push(torch.tensor([n]), torch.tensor([0]), None, torch.tensor([0.0]))
            if n >= 37:
                steps, indices, weights = memory.sample(8)
                seen.append(([x.state.item() for x in steps], list(indices), np.array(weights)))
                memory.update_priority_on_tree(indices, np.random.random(8))
        return seen

    ours = reference().load("replay_memory")
    vars(ours).update(SumTree=SumTree, SumSegmentTree=SumSegmentTree, MinSegmentTree=MinSegmentTree)
    for mine, theirs in zip(run(ours), run(reference().load("replay_memory")), strict=True):
        assert mine[:2] == theirs[:2]
        assert mine[2] == pytest.approx(theirs[2], rel=1e-12)


def test_a_batch_of_items_is_a_list_so_that_a_batch_of_one_is_not_ambiguous():
    tree = SumTree(4)
    with pytest.raises(TypeError, match="list"):
        tree.add(np.ones(2), np.ones((2, 3)))
    tree.add(np.ones(1), np.ones((1, 3)))
    tree.add(np.ones(1), [np.ones(3)])
    assert [np.shape(x) for x in tree.data[: tree.n_entries]] == [(1, 3), (3,)]
