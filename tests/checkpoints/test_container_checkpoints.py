"""`save` and `load` of the containers and the trees."""

import collections
import dataclasses
import json
import os
import random
import sys
import tempfile
import threading

import numpy as np
import pytest

import goreplay
from goreplay._native import transfer
from goreplay._records import saving
from goreplay.compat.trees import MinSegmentTree, SumSegmentTree, SumTree
from support.checkpoint_kit import forge, halfway, names_in
from support.container_kit import Opaque, Step, exact, frame, makers, stack, step
from support.own_types import Frozen, Graph, LazyFrames, Loose, Move, Plain, Slotted, Store
from support.platforms import FORK
from support.safety_kit import isolated


@pytest.fixture
def path(tmp_path):
    return tmp_path / "memory.safetensors"


@pytest.fixture(params=["in the header", "in the table"])
def texts(request, monkeypatch):
    if request.param == "in the table":
        monkeypatch.setattr(saving, "_MOST_IN_HEADER", 0)


def again(subject, path, **options):
    subject.save(path)
    return type(subject).load(path, **options)


@pytest.mark.usefixtures("texts")
@pytest.mark.parametrize("compress", [False, True])
def test_a_deque_goes_on_as_its_source_would(path, compress):
    found = makers()
    del found[8:10]  # these have what only pickle can store
    found.append(lambda n: ("é\ud800", b"\xff", Move.LEFT, [n, [frame(n)]], {"a": (), 1: n}))
    items = [make(n) for n in range(3) for make in found]
    real = collections.deque(items, maxlen=len(items) - 2)
    memory = goreplay.deque(items, real.maxlen, compress=compress)
    loaded = again(again(memory, path), path)
    for each in (real, memory, loaded):
        each.extend(items[:5])
    assert exact(list(loaded)) == exact(list(memory)) == exact(list(real))
    for name in ("size", "frames", "kept_by_reference"):
        assert loaded.stats()[name] == memory.stats()[name]
    assert (loaded.maxlen, loaded._items.table.compress) == (real.maxlen, compress)


def test_an_empty_list_and_one_of_nones(path):
    assert again(goreplay.List(), path) == []
    assert again(goreplay.List([None, 1, None]), path) == [None, 1, None]


def test_a_value_that_items_share_is_still_one_object(path):
    loaded = again(goreplay.List([(0, shared := [1]), (1, shared), (2, [1])]), path)
    assert loaded[0][1] is loaded[1][1] is not loaded[2][1]


@pytest.mark.usefixtures("texts")
def test_arrays_that_share_are_saved_together_with_what_views_have_written(path):
    states = goreplay.zeros((10**6, 4, 16, 16), np.uint8)
    after = goreplay.zeros((5, 4, 16, 16), np.uint8, share=states)
    rewards = goreplay.zeros((5, 2), share=states)
    states[7], view, rewards[1] = stack(0), after[2], 0.5
    view[:] = stack(1)
    alone = again(after, path)
    assert exact(alone[:]) == exact(after[:])
    assert alone.stats()["frames"] == 4
    after.save(path, rewards, states)
    second, third, first = goreplay.zeros.load_all(path)
    assert exact((first[:9], second[:], third[:])) == exact((states[:9], after[:], rewards[:]))
    second[0] = stack(0)
    assert (len(first), first.stats()["frames"]) == (10**6, 5)
    for bad, message in ((alone, "share"), (stack(0), "share"), (after, "twice")):
        with pytest.raises(ValueError, match=message):
            after.save(path, bad)


@pytest.mark.parametrize(
    "shapes", [[(3000, 9)], [(3000, 9), (0, 2), (7,)], [(7,), (3, 40, 16, 16, 4)]]
)
def test_arrays_of_every_layout(path, shapes):
    arrays = []
    for shape in shapes:
        arrays.append(goreplay.zeros(shape, np.float32, share=arrays[0] if arrays else None))
        arrays[-1][-2:] = np.random.default_rng(0).random(shape)[-2:]
    before = [arrays[0].stats()[x] for x in ("size", "frames")]
    for _ in range(2):
        arrays[0].save(path, *arrays[1:])
        assert [arrays[0].stats()[x] for x in ("size", "frames")] == before
        loaded = goreplay.zeros.load_all(path)
        assert exact([x[:] for x in loaded]) == exact([x[:] for x in arrays])
        arrays = loaded


def test_an_array_of_tensors(path):
    torch = pytest.importorskip("torch")
    rows = goreplay.zeros((3, 40), torch.bfloat16)
    rows[1] = 1.5
    assert exact(again(rows, path)[:]) == exact(rows[:])


@pytest.mark.parametrize("kind", [SumSegmentTree, MinSegmentTree])
def test_a_tree_that_is_larger_than_a_header(path, kind):
    tree = kind(2**20)
    tree[np.arange(0, 2**20, 999)] = np.random.default_rng(0).random(1050)
    loaded = again(tree, path)
    assert np.array_equal(loaded._tree.nodes, tree._tree.nodes)
    loaded[1] = tree[1] = 0.0001
    assert loaded.reduce() == tree.reduce()


@pytest.mark.usefixtures("texts")
def test_a_sum_tree_goes_on_as_its_source_would(path):
    tree = SumTree(5, by_value=list)
    for n in range(7):
        tree.add(n + 1.0, [step(n)])
    loaded = again(tree, path)
    for each in (tree, loaded):
        each.add(0.5, [step(9)])
    masses = np.linspace(0, tree.total(), 20)
    assert exact(loaded.get(masses)) == exact(tree.get(masses))
    assert (loaded.write, loaded.n_entries, loaded.data.stats()["kept_by_reference"]) == (3, 5, 0)


@pytest.mark.parametrize(
    ("base", "argument"), [(goreplay.deque, [1]), (goreplay.zeros, 2), (SumTree, 2)]
)
def test_a_subclass_keeps_its_attributes(path, base, argument):
    subject = type("Memory", (base,), {})(argument)
    subject.beta, subject._seen, subject.minima = np.float32(0.4), [Move.LEFT], MinSegmentTree(2)
    subject.minima[1] = 3.0
    loaded = again(subject, path)
    assert (type(loaded), loaded._seen, loaded.minima.min()) == (type(subject), [Move.LEFT], 3)
    assert exact(loaded.beta) == exact(subject.beta)
    subject.other = goreplay.List()
    with pytest.raises(TypeError, match=r"attribute \['other'\] is a List.*pickle"):
        subject.save(path)


def test_named_tuples_and_dataclasses_are_found_by_name(path):
    local = collections.namedtuple("Local", "state reward")
    items = [Frozen(frame(0), 0), Slotted(frame(1), 1), Loose(frame(2), 2), local(frame(3), 3)]
    memory = goreplay.List(items, by_value=Loose)
    loaded = again(memory, path)
    for ours, theirs in zip(loaded[:3], items, strict=False):
        assert type(ours) is type(theirs)
        assert exact((ours.state, ours.reward)) == exact((theirs.state, theirs.reward))
    assert (type(loaded[3]).__name__, exact(loaded[3].state)) == ("Local", exact(frame(3)))
    assert type(goreplay.List.load(path, classes=[local])[3]) is local
    loaded.append(items[2])
    assert loaded.stats()["kept_by_reference"] == 0


def test_a_class_that_cannot_be_found_or_has_other_fields_is_named(path, monkeypatch):
    local = dataclasses.make_dataclass("Local", ["reward"], frozen=True)
    goreplay.List([local(1), step(0)]).save(path)
    with pytest.raises(ValueError, match=r"needs .*Local.*classes="):
        goreplay.List.load(path)
    assert goreplay.List.load(path, classes=local)[0] == local(1)
    swapped = collections.namedtuple("Step", Step._fields[::-1], module=Step.__module__)
    monkeypatch.setattr(sys.modules[Step.__module__], "Step", swapped)
    with pytest.raises(ValueError, match=r"Step has the fields \['state'"):
        goreplay.List.load(path, classes=local)
    with pytest.raises(TypeError, match="classes takes"):
        goreplay.List.load(path, classes=["Local"])


def test_the_code_of_a_class_runs_only_if_the_caller_gives_it(path):
    items = [Graph(x=frame(0), name="a"), LazyFrames([frame(1), frame(2)])]
    goreplay.List(items, by_value=[Graph, LazyFrames]).save(path)
    with pytest.raises(ValueError, match=r"code of support.own_types.Store\. .*classes="):
        goreplay.List.load(path, classes=[Graph, LazyFrames])
    graph, frames = goreplay.List.load(path, classes=[Graph, LazyFrames, Store])
    assert exact(graph.store.values) == exact(items[0].store.values)
    assert (graph.store.graph(), exact(np.array(frames))) == (graph, exact(np.array(items[1])))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"copyreg","__newobj__"', '"os","getcwd"', "code of .*getcwd"),
        ('"copyreg","__newobj__"', '"this","s"', "needs this.s"),
        ('"|u1"', '"|O"', "damaged"),
        ('"recipe",3', '"recipe",2', "damaged"),
        ('"frames":131072', '"frames":1e15', "damaged"),
    ],
)
def test_a_false_description_is_refused(path, old, new, message):
    def change(text):
        description = json.loads(text)
        assert old in description["table"]
        return json.dumps(description | {"table": description["table"].replace(old, new)})

    goreplay.List([Plain(frame(0), 0)], by_value=Plain).save(path)
    forge(path, "description", change)
    with pytest.raises(ValueError, match=message):
        goreplay.List.load(path, classes=[Plain])
    assert "this" not in sys.modules


def test_an_array_of_pointers_is_refused(path):
    def change(text):
        description = json.loads(text)
        return json.dumps(description | {"state": description["state"].replace("<f8", "|O")})

    goreplay.zeros((2, 40)).save(path)
    forge(path, "description", change)
    with pytest.raises(ValueError, match="cannot have the dtype"):
        goreplay.zeros.load(path)


def test_a_damaged_file_or_another_classs_is_refused(path):
    goreplay.deque([step(0), "text"]).save(path)
    with pytest.raises(ValueError, match=r"holds a goreplay\.deque, not a goreplay\.List"):
        goreplay.List.load(path)
    with pytest.raises(TypeError, match="fills no existing deque"):
        goreplay.deque().load(path)
    data = path.read_bytes()
    for at in random.Random(0).sample(range(len(data)), 40):
        for bad in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            path.write_bytes(bad)
            with pytest.raises(ValueError, match="cannot load"):
                goreplay.deque.load(path)


@pytest.mark.usefixtures("texts")
def test_a_save_that_fails_leaves_the_old_file_and_the_container(path, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    memory = goreplay.List(stack(n, 256) for n in range(50))
    memory.save(path)
    old = path.read_bytes()
    memory.append(item := {"ret": 0.0})
    item["ret"] = 1.0
    with pytest.raises(RuntimeError, match="'ret' was changed"):
        memory.save(path)
    memory.append(Opaque(1))
    with pytest.raises(TypeError, match=r"kept by reference .*Opaque.*by_value"):
        memory.save(path)
    memory.pop()
    frames = memory.stats()["frames"]
    halfway(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        memory.save(path)
    assert (path.read_bytes(), names_in(path.parent)) == (old, [path.name])
    assert (len(memory), memory.stats()["frames"]) == (51, frames)


@FORK
@isolated()
def test_a_kill_during_a_save_leaves_the_old_file():
    folder = tempfile.TemporaryDirectory()
    path = os.path.join(folder.name, "memory")
    memory = goreplay.deque(stack(n, 256) for n in range(50))
    memory.save(path)
    if not (child := os.fork()):
        memory.append(stack(50, 256))
        halfway(pytest.MonkeyPatch(), lambda: os._exit(9))
        memory.save(path)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    assert exact(list(goreplay.deque.load(path))) == exact(list(memory))


@pytest.mark.usefixtures("texts")
def test_a_save_beside_a_thread_that_writes_and_saves_is_of_one_moment(path, monkeypatch):
    def write():
        for n in range(20, 600):
            memory.append((frame(n), n, str(n)))
            if n % 100 == 0:
                memory.save(path.with_name("other"))

    monkeypatch.setattr(transfer, "_CALL_BYTES", 1001)
    memory = goreplay.deque(((frame(n), n, str(n)) for n in range(20)), maxlen=20)
    (writer := threading.Thread(target=write)).start()
    for _ in range(8):
        first = (loaded := again(memory, path))[0][1]
        expected = [(frame(n), n, str(n)) for n in range(first, first + 20)]
        assert exact(list(loaded)) == exact(expected)
    writer.join()


@pytest.mark.parametrize("place", ["item", "attribute"])
def test_a_class_that_is_a_value_needs_leave_too(path, place):
    """As an attribute it could hide a method, and as a value a recipe could call it."""
    memory = goreplay.List([(0, Plain)] if place == "item" else [])
    memory.kind = Plain if place == "attribute" else Move.LEFT
    memory.save(path)
    with pytest.raises(ValueError, match=r"code of support.own_types.Plain\. .*classes="):
        goreplay.List.load(path)
    loaded = goreplay.List.load(path, classes=[Plain])
    assert (loaded, loaded.kind) == (memory, memory.kind)


def test_the_forms_of_items_of_many_shapes_take_little_of_the_header(tmp_path):
    def item(n):
        return np.ones(n // 50), np.ones(n % 50), [0.5] * 100

    memory = goreplay.deque(map(item, range(250)), 3, by_value=[list])
    memory.save(path := tmp_path / "memory")
    assert path.stat().st_size < 2**20
    assert exact(list(goreplay.deque.load(path))) == exact(list(memory))
