"""What views of a zeros cost, and that they serve wherever those of a real array do."""

import itertools
import pickle
import threading

import numpy as np
import pytest

import goreplay
from goreplay.containers import _checkout
from goreplay.testing import verified
from support.container_kit import exact, stack
from support.platforms import ADDRESS_LIMIT, LINUX, OWN_MEMORY, PROC
from support.process import memory
from support.safety_kit import MB, interrupted_at, isolated, run_python
from support.zeros_kit import dense, packed

PROGRAMS = [
    "row = a[1]; a[1] = 7; found = row[0]",
    "a[:] = 8; flat = a[::2].reshape(-1); flat /= 8",
    "a[0] = 1; a[0], a[1] = a[1], a[0]",
    "found = a[3:0:-2]; a[1] = 2; found[0] = 3",
    "found = a[1]; a[[1, 2], 0] = 4",
    "found = a[..., 0]; a[2] = 5; found[0] = 1",
    "a[None][0, 1] = 3",
    "a[np.array(1)][0] = 5",
    "a[1, [0]][0] = 5",
    "np.divmod(x, 4, out=(a[0, 0], a[0, 1]))",
    "np.asarray(a)[0] = 1",
    "a[1].flat[0] = 1",
    "np.copyto(a, x)",
    "np.random.default_rng(0).shuffle(a[:]); a[2] = 1; np.random.default_rng(0).shuffle(a[:])",
    "a[:, 0] = np.arange(4)[:, None]; np.random.RandomState(0).shuffle(a)",
    "a[:, 0] = np.arange(4)[:, None]; np.random.default_rng(0).shuffle(a)",
    "a[1] = 1\nfor i in (0, 1): a[i] = a[1 - i]",
    "found = a.strides",
    "memoryview(a[1])[0, 0] = 2.5",
    "a[1].view(np.uint8)[0, 3] = 128",  # -0.0, which equals what was there
    "found = type(a[1]), a[1].flags.writeable, np.shares_memory(a[1], a[:2]), np.shape(a)",
]
WITH_TORCH = [
    "torch.from_numpy(a[1]).copy_(torch.ones(20))",
    "found = torch.as_tensor(a[1:3]); a[2] = 6",
    "torch.as_tensor(a[:])[1] = 9",
    "def put(i): a[i][0] = 3; a[[0]] = a[[i]]\ntorch.compile(put, backend='eager')(1)",
    "torch.from_dlpack(a)[1] = 9",
    "found = a[torch.tensor([1])]; a[torch.tensor([[2]])] = 3; a[1] = 2",
]
TENSOR_PROGRAMS = [
    *PROGRAMS[:3],
    "torch.Tensor(a[1])[0] = 1",
    "found = a[1].numpy(); a[1] = 2",
    "a[torch.tensor(1)][0] = 5",
    "found = type(a[1]), a.stride(), a.is_contiguous()",
    "from multiprocessing.reduction import ForkingPickler as P\n"
    "a[1] = 2; row = a[1]; found = P.loads(P.dumps(row)).clone(); row += 1",
    "a[:] = 1; found = a[[slice(0, 1), slice(0, 3)]]; a[[slice(0, 2), 1]] = 4",
    "a[[[0, 1], [1, 0]]] = 3",
    "a[:] = 2\nwith torch.inference_mode(): part = a[:2]\n"
    "(part * w).sum().backward(); part += 1; found = w.grad",
    "with torch.inference_mode(): a[1] = 2; a[2].add_(1)",
    "a[:] = 2; found = torch.func.grad(lambda w: (a[:2] * w).sum())(w.detach())",
    "a[:] = 2; part = a[:2]; found = torch.func.grad(lambda w: (part * w).sum())(w.detach())",
    "a[:] = 2; found = torch.vmap(lambda w: a[1] * w)(w.detach())",
    "a[:] = 2; found = torch.compile(lambda x: -x, backend='eager', fullgraph=True)(a[:2])",
    "a[:] = 2; found = torch.compile(lambda i: a[i].add_(1) * 2, backend='eager')(1)",
    "def put(x): a[1] = x * 2\ntorch.compile(put, backend='eager')(x)",
]


def run(make, library, code):
    names = {"np": np, "torch": pytest.importorskip("torch") if "torch" in code else None}
    names["a"] = make((4, 2, 20), dtype=library.float32)
    names["x"] = library.arange(20, dtype=library.float32)
    if library is not np:
        names["w"] = library.ones(20, requires_grad=True)
    exec(code, names)
    return exact([names.get("found"), names["a"][[0, 1, 2, 3]]])


@pytest.mark.filterwarnings("ignore:you are shuffling", "ignore::DeprecationWarning")
@pytest.mark.parametrize("code", PROGRAMS + WITH_TORCH)
@pytest.mark.parametrize("make", [packed, dense])
def test_a_program_gives_what_it_does_with_an_array(make, code):
    assert run(make, np, code) == run(np.zeros, np, code)


@pytest.mark.filterwarnings("ignore:Using a non-tuple", "ignore::DeprecationWarning")
@pytest.mark.parametrize("code", TENSOR_PROGRAMS)
@pytest.mark.parametrize("make", [packed, dense])
def test_a_program_gives_what_it_does_with_a_tensor(make, code):
    torch = pytest.importorskip("torch")
    assert run(make, torch, code) == run(torch.zeros, torch, code)


def test_as_tensor_gives_a_view_of_the_whole_array():
    pytest.importorskip("torch", minversion="2.16")  # 2.0 reads all but arrays number by number
    code = "torch.as_tensor(a)[1] = 9"
    assert run(packed, np, code) == run(dense, np, code) == run(np.zeros, np, code)


@pytest.mark.parametrize("write", ["a[0] = 5", "a[0].add_(1)"])
@pytest.mark.parametrize("make", [packed, dense])
def test_autograd_notices_a_row_that_has_changed_since_the_forward_pass(make, write):
    torch = pytest.importorskip("torch")
    a = make((2, 20), torch.float32)
    loss = (a[0] * torch.ones(20, requires_grad=True)).sum()
    exec(write)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_pickle_and_stats_have_the_writes_to_every_array_that_shares():
    first = goreplay.zeros((3, 4, 16, 16), np.uint8)
    second = goreplay.zeros(first.shape, first.dtype, share=first)
    (row := second[1])[:] = stack(0)
    assert first.stats()["frames"] == 4
    row[:] = stack(9)
    assert exact(pickle.loads(pickle.dumps((first, second)))[1][1]) == exact(stack(9))


def test_looking_at_rows_stores_nothing():
    a = goreplay.zeros((1000, 300))
    assert not a[:].any()
    assert a.stats()["size"] == 0


@pytest.fixture
def rows_moved(monkeypatch):
    counts, load = [], goreplay.zeros._load

    def counted(self, rows, into=None):
        counts.append(len(rows))
        return load(self, rows, into)

    monkeypatch.setattr(goreplay.zeros, "_load", counted)
    return counts


@pytest.mark.parametrize(
    "code",
    [
        "for row in a[:800]: row /= 255",
        "for row in a: row /= 255",
        "for i in range(800): a[i] /= 255",
        "for i in range(800): a[:800][i] /= 255",
    ],
)
def test_a_loop_over_rows_moves_each_only_a_few_times(code, rows_moved):
    a = goreplay.zeros((800, 4, 32, 32), np.float32)
    a[:] = 255
    exec(code, {"a": a})
    assert np.all(a[np.arange(800)] == 1)
    assert sum(rows_moved) <= 3 * 800


def test_rows_that_are_sliced_for_each_sample_stay_out_until_that_stops(rows_moved):
    a = goreplay.zeros((800, 4, 32, 32), np.float32)
    for step in range(100):
        a[step] = step
        assert a[:800][[step]].min() == step
    assert sum(rows_moved) <= 10 * 800
    for _ in range(300):
        a[[0]]
    assert not a._checkout.windows


@pytest.mark.parametrize("make", [packed, dense])
def test_a_view_cannot_move_to_shared_memory(make):
    torch = pytest.importorskip("torch")
    with pytest.raises(RuntimeError, match=r"share a `clone\(\)`"):
        make((2, 20), torch.float32)[1][3:].share_memory_()


@pytest.mark.parametrize("strategy", ["file_system"] + ["file_descriptor"] * LINUX)
def test_a_view_that_is_sent_to_another_process_stays_a_view(strategy):
    pytest.importorskip("torch")
    done = run_python(f"""
import goreplay, torch
from multiprocessing.reduction import ForkingPickler
torch.multiprocessing.set_sharing_strategy({strategy!r})
for width in 20, 200:  # dense, and packed
    a = goreplay.zeros((2, width), torch.float32)
    (row := a[1])[:] = 2
    assert ForkingPickler.loads(ForkingPickler.dumps(row)).tolist() == [2] * width
    row += 1
    assert a[[1]].tolist() == [[3] * width]
""")
    assert done.returncode == 0, done.stderr


def test_ctrl_c_on_any_line_loses_no_write_and_breaks_nothing(monkeypatch):
    monkeypatch.setattr(_checkout, "IDLE_BYTES", 1)
    for line in itertools.count():
        a = goreplay.zeros((4, 2000))
        (held := a[1:3])[:], a[0][:] = 1, 2
        was_cut = interrupted_at(line, lambda a=a: (a[2], a[3], a[[0]]))
        held += 1
        a[3][:] = 4
        del held
        assert pickle.loads(pickle.dumps(a))[:, 0].tolist() == [2, 2, 2, 4] == a[:, -1].tolist()
        if not was_cut:
            break
    assert line > 100


def test_verifying_a_write_into_a_row_copies_no_other(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.Tensor, "__deepcopy__", None)  # which copies a view's whole storage
    with verified():
        a = goreplay.zeros((20_000, 4, 84, 84), torch.uint8)
        for row in range(100):
            a[row].copy_(torch.from_numpy(stack(row, 84)))
        assert exact(a[[7]].numpy()) == exact(stack(7, 84)[None])


@PROC
@OWN_MEMORY
@isolated()
def test_rows_take_their_full_size_only_while_they_are_viewed():
    a, other = (goreplay.zeros((10**5, 4, 84, 84), np.uint8) for _ in range(2))
    a[:4000] = other[:4000] = stack(0, 84)
    held, before = a[0], memory()
    view = a[:4000]
    assert memory() - before > 100 * MB
    del view
    assert other[:8000].any()  # which frees the first array's rows, and has 4,000 blank ones
    assert memory() - before < 130 * MB
    for row in range(4000):
        assert other[row].any() == a[row].any()
    every_hundredth = a[::100]
    assert memory() - before < 15 * MB
    assert exact(held) == exact(every_hundredth[1]) == exact(stack(0, 84))


@PROC
@OWN_MEMORY
@isolated()
def test_small_rows_give_back_the_pages_that_they_share():
    a = goreplay.zeros((50_000, 250), np.float32)
    a[:] = 1
    held, before = [a[row] for row in range(0, 50_000, 1000)], memory()
    for row in np.random.default_rng(0).permutation(50_000).tolist():
        assert a[row][0] == 1
    assert memory() - before < 15 * MB
    assert np.all(np.array(held) == 1)


@ADDRESS_LIMIT
def test_views_work_without_address_space_for_the_whole_array():
    code = """
import resource, numpy as np, pytest, goreplay
resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
a = goreplay.zeros((10**6, 4, 84, 84), np.float32)
part, last = a[10:20], a[-1]
a[12][0] = last[1] = 3
a[11] = 2
assert (part[2].sum(), part[1].min(), a[[-1]].sum()) == (3 * 84 * 84, 2, 3 * 84 * 84)
with pytest.raises(MemoryError, match="112.9 GB of address space.*ulimit -v"):
    a[15:25]
del part
assert a[5:25].max() == 3
"""
    done = run_python(code)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_write_that_cannot_be_stored_yet_is_kept(monkeypatch):
    a = goreplay.zeros((3, 100))
    a[1][:] = 4
    with monkeypatch.context() as patch:
        patch.setattr(a, "_save", lambda *_: (_ for _ in ()).throw(MemoryError))
        with pytest.raises(MemoryError):
            a[[0]]
    assert a[[1]].min() == a.stats()["size"] * 4 == 4


def test_threads_write_their_own_parts_of_the_same_rows(monkeypatch):
    monkeypatch.setattr(_checkout, "IDLE_BYTES", 1)
    a = goreplay.zeros((500, 2, 5000))

    def through_views():
        for row in range(500):
            a[row][0] += 1

    (thread := threading.Thread(target=through_views)).start()
    for row in range(500):
        a[row, 1] = 1
    thread.join()
    assert np.all(a[:] == 1)
