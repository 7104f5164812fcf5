"""Checkpoints of the containers and the trees, and pickles with a program's own types.

`python test_stored_containers.py` wrote them once.
"""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest

import goreplay
from goreplay._cli import main
from goreplay._records import saving
from goreplay.compat.trees import MinSegmentTree, SumSegmentTree, SumTree
from support.container_kit import exact, frame, stack, step
from support.own_types import Frozen, Graph, LazyFrames, Loose, Move, Plain, Slotted, Store

FOLDER = Path(__file__).with_name("containers5")
NAMED = [list, Loose, Plain, LazyFrames, Graph]


def own_item(n):
    frames = LazyFrames([frame(n + back) for back in range(2)])
    return [
        Frozen(stack(n), n),
        Slotted(frame(n), 0.5),
        Loose(n, None),
        Plain(frames, n),
        Graph(x=n),
    ]


def values_of(item):
    """The types, and every value, of what `own_item` has made."""
    *pairs, plain, graph = item
    assert graph.store.graph() is graph
    values = [(x.state, x.reward) for x in pairs], np.array(plain.state), plain.history
    return [*map(type, item)], exact((*values, graph.store.values))


def items(numbers):
    return [(step(n), {"name": f"é{n}", 1: b"\xff"}, Move.LEFT, [n, frame(n)]) for n in numbers]


def sum_tree():
    tree = SumTree(5)
    for n in range(7):
        tree.add(n + 1.0, step(n))
    return tree


def segment_tree(kind):
    tree = kind(8)
    tree[[1, 2, 5]] = [3.0, 0.25, 7.0]
    return tree


def arrays():
    states = goreplay.zeros((1000, 4, 16, 16), np.uint8)
    after = goreplay.zeros((1000, 4, 16, 16), np.uint8, share=states)
    grid = goreplay.zeros((2, 40, 4, 32, 32), np.uint8, share=states)
    small = goreplay.zeros((1000, 9), share=states)
    for n in range(5):
        states[n * 3], after[n * 3], small[n] = stack(n), stack(n + 1), n / 2
        grid[:, n] = [stack(n, 32), stack(n + 9, 32)]
    return [states, after, grid, small]


BUILDERS = {
    "deque": lambda: goreplay.deque(items(range(6)), maxlen=4, compress=True),
    "long_texts": lambda: goreplay.deque(items(range(6)), maxlen=4),
    "own_types": lambda: goreplay.List([None, *map(own_item, range(3))], by_value=NAMED),
    "zeros": lambda: arrays()[0],
    "sum_tree": sum_tree,
    "sums": lambda: segment_tree(SumSegmentTree),
    "minima": lambda: segment_tree(MinSegmentTree),
}


def path_of(name):
    return FOLDER / f"{name}.safetensors"


@pytest.mark.parametrize("name", ["deque", "long_texts"])
def test_a_stored_deque_goes_on(name):
    loaded = goreplay.deque.load(path_of(name))
    loaded.extend(items([6]))
    assert exact(list(loaded)) == exact(items(range(3, 7)))


@pytest.mark.parametrize("stored_as", ["checkpoint", "pickle"])
def test_stored_objects_come_back_and_new_ones_are_taken_apart(stored_as):
    if stored_as == "pickle":
        loaded = pickle.loads(gzip.decompress((FOLDER / "own_types.pkl.gz").read_bytes()))
    else:
        loaded = goreplay.List.load(path_of("own_types"), classes=[*NAMED, Store])
    loaded.append(own_item(3))
    assert (loaded[0], loaded.stats()["kept_by_reference"]) == (None, 0)
    assert [values_of(x) for x in loaded[1:]] == [values_of(own_item(n)) for n in range(4)]


def test_stored_arrays_still_share():
    loaded, built = goreplay.zeros.load_all(path_of("zeros")), arrays()
    loaded[0][1] = built[0][1] = stack(5)
    assert exact([x[:20] for x in loaded]) == exact([x[:20] for x in built])
    assert loaded[0].stats()["frames"] == built[0].stats()["frames"]
    assert exact(goreplay.zeros.load(path_of("zeros"))[:20]) == exact(arrays()[0][:20])


def test_stored_trees_go_on():
    loaded, built, masses = SumTree.load(path_of("sum_tree")), sum_tree(), np.linspace(0, 20, 30)
    for tree in (loaded, built):
        tree.add(0.5, step(9))
    assert exact(loaded.get(masses)) == exact(built.get(masses))
    sums, minima = SumSegmentTree.load(path_of("sums")), MinSegmentTree.load(path_of("minima"))
    sums[0] = minima[2] = 4.0
    assert (sums.sum(), sums.find_prefixsum_idx(7.1), minima.min()) == (14.25, 2, 3.0)


@pytest.mark.parametrize("name", BUILDERS)
def test_inspect_reads_each(name, capsys):
    assert main(["inspect", str(path_of(name))]) == 0
    assert type(BUILDERS[name]()).__name__ in capsys.readouterr().out


if __name__ == "__main__":
    FOLDER.mkdir()
    (FOLDER / "own_types.pkl.gz").write_bytes(gzip.compress(pickle.dumps(BUILDERS["own_types"]())))
    first, *others = arrays()
    first.save(path_of("zeros"), *others)
    for key in [x for x in BUILDERS if x != "zeros"]:
        saving._MOST_IN_HEADER = 0 if key == "long_texts" else 2**20
        BUILDERS[key]().save(path_of(key))
