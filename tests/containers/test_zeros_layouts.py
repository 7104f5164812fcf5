"""A zeros keeps its rows in the way that suits them, and says truly what they take."""

import copy
import io
import pickle
import threading

import numpy as np
import pytest

import goreplay
from goreplay._native import free_memory
from goreplay.containers import _layouts
from support.container_kit import exact, outcome, stack
from support.safety_kit import interrupted_at
from support.zeros_kit import is_dense


def noise(*shape):
    return np.random.default_rng(shape).integers(1, 256, shape, np.uint8)


@pytest.fixture(params=["numpy", "torch"])
def typed(request):
    return np.asarray if request.param == "numpy" else pytest.importorskip("torch").from_numpy


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("row", [(), (36,), (200,), (600,), (4, 300), (3000,), (4, 3000)])
def test_rows_that_share_nothing_take_no_more_than_in_an_array(row, compress, typed):
    rows = typed(noise(400, *row))
    a = goreplay.zeros(rows.shape, rows.dtype, compress=compress)
    for at, values in enumerate(rows):
        a[at] = values
    assert 400 * np.prod(row) <= a.stats()["bytes"] <= 1.05 * 400 * np.prod(row)
    assert exact(a[list(range(400))]) == exact(rows)


def test_arrays_that_share_stay_packed_though_one_is_filled_first():
    rows = noise(401, 1000)
    states = goreplay.zeros((400, 1000), np.uint8)
    next_states = goreplay.zeros(states.shape, np.uint8, share=states)
    states[:] = rows[:-1]
    next_states[:] = rows[1:]
    assert states.stats()["bytes_per_step"] == states.stats()["bytes"] / 400 < 1200


def test_rows_stay_packed_if_there_is_no_room_to_move_them(monkeypatch):
    monkeypatch.setattr(free_memory, "available", lambda: (1000, "in memory"))
    a = goreplay.zeros((400, 600), np.uint8)
    a[:] = noise(400, 600)
    assert not is_dense(a)


@pytest.mark.parametrize("widths", [(36, 36), (36, 8000), (8000, 36)])
def test_a_step_is_a_row_of_each_array_also_in_a_copy(widths):
    first = goreplay.zeros((1000, widths[0]), np.uint8)
    pair = first, goreplay.zeros((1000, widths[1]), np.uint8, share=first)
    for array in pair:
        array[:100] = noise(100, array.shape[1])
    for arrays in pair, pickle.loads(pickle.dumps(pair)), copy.deepcopy(pair[::-1]):
        stats = arrays[0].stats()
        assert stats == arrays[1].stats()
        assert stats["size"] == 200
        assert sum(widths) <= stats["bytes_per_step"] <= 1.05 * sum(widths)
        assert stats["bytes"] == pytest.approx(100 * stats["bytes_per_step"])


def test_rows_that_are_being_viewed_count_at_their_full_size():
    a = goreplay.zeros((100, 4, 16, 16), np.uint8)
    a[:50] = stack(1)
    before, view = a.stats()["bytes"], a[40:]
    assert a.stats()["bytes"] == before + view[:10].nbytes


@pytest.mark.parametrize("time_first", [False, True])
def test_frames_are_shared_and_only_the_rows_in_use_move(time_first, typed, monkeypatch):
    steps = [np.stack([stack(t + 20 * e, 84) for e in range(3)]) for t in range(12)]
    leading = (10**6, 3) if time_first else (3, 10**6)
    a = goreplay.zeros((*leading, 4, 84, 84), typed(steps[0]).dtype)
    moved, load = [], goreplay.zeros._load

    def counted(self, rows, into=None):
        moved.append(len(rows))
        return load(self, rows, into)

    def key(times, environments):
        return (times, environments) if time_first else (environments, times)

    monkeypatch.setattr(goreplay.zeros, "_load", counted)
    for t, step in enumerate(steps):
        a[key(t, slice(None))] = typed(step)
    assert (len(a), a.stats()["size"], a.stats()["frames"]) == (leading[0], 36, 3 * (12 + 3))
    assert exact(a[key(5, slice(None))]) == exact(typed(steps[5]))
    assert exact(a[key([1, 7], [2, 0])]) == exact(typed(np.stack([steps[1][2], steps[7][0]])))
    assert sum(moved) <= 3 + 3 + 2  # the view, its check-in, and the batch


@pytest.mark.parametrize("leading", [(3, 5), (1, 5), (5, 1), (2, 3, 5)])
def test_an_integer_on_a_leading_axis_writes_its_own_rows(leading, typed):
    real = typed(np.zeros((*leading, 4, 16, 16), np.uint8))
    a, values = goreplay.zeros(real.shape, real.dtype), typed(noise(*real.shape))
    every = slice(None)
    for key in 0, 1, 4, -1, 5, *[(every, at) for at in (0, np.int32(2), 4, -2, 5)], (slice(1), 0):
        values += 1

        def write(array, key=key, values=values):
            array[key] = values[key]

        assert outcome(write, a) == outcome(write, real)
        assert exact(a[list(range(len(a)))]) == exact(real)
    assert not is_dense(a)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((100, 84, 84), 1),
        ((100, 4, 84, 84), 1),
        ((100, 210, 160, 3), 1),
        ((100, 1, 4, 84, 84), 1),
        ((100, 4, 84, 84, 3), 1),
        ((100, 84, 84, 3, 4), 1),
        ((8, 100, 84, 84), 2),
        ((8, 100, 84, 84, 4), 2),
        ((100, 16, 64, 64, 3), 2),
        ((8, 2, 100, 4, 84, 84), 3),
    ],
)
def test_a_stored_row_is_one_observation(shape, axes):
    assert _layouts.leading_axes(shape, 1) == axes


@pytest.mark.parametrize(
    ("shape", "code", "turns"),
    [
        ((8, 10**4, 9), "", True),
        ((500, 16, 64), "a[:] = 1; a[:, 3] = 2", True),
        ((8, 500, 9), "a[:] = 1; a[2, 3] = 2", True),
        ((8, 500, 3, 9), "a[[0, 1], [3, 4]] = 2", True),
        ((500, 64, 9), "a[1] = 1; a[[0, 1], [3, 4], :]", True),
        ((500, 84, 84), "a[:] = 1; a[2, 3] = 2; a[:, 3].sum(); a[[1, 2], 3]", False),
        ((500, 4, 200), "a[2, 3] = 2", False),
        ((50, 4, 16, 16), "a[:, 0] = 2", False),
    ],
)
def test_small_steps_on_the_second_axis_get_a_real_array(shape, code, turns):
    a, real = goreplay.zeros(shape, np.float32), np.zeros(shape, np.float32)
    for array in a, real:
        exec(code, {"a": array})
    assert is_dense(a) == turns
    assert np.array_equal(a, real)


def test_views_stay_views_when_the_array_turns_dense(typed):
    rows = typed(noise(100, 600))
    a = goreplay.zeros(rows.shape, rows.dtype)
    held, last = a[:2], a[99]
    last[:] = 7
    a[1:99] = rows[1:99]
    assert is_dense(a)
    held[0], a[99, 0] = rows[0], 9
    assert exact(a[:99]) == exact(rows[:99])
    assert last[:2].tolist() == a[[99]][0, :2].tolist() == [9, 7]


@pytest.mark.parametrize("hold", [False, True])
def test_ctrl_c_on_any_line_of_the_turn_loses_nothing(hold):
    rows = noise(3, 600)
    for line in range(10**4):
        a = goreplay.zeros(rows.shape, np.uint8)
        a[:] = rows
        held = a[1] if hold else None
        was_cut = interrupted_at(line, a._turn_dense)
        (held if hold else a[1])[:] = 0
        assert exact(copy.deepcopy(a)[::2]) == exact(a[[0, 2]]) == exact(rows[::2])
        assert not a[[1]].any()
        if not was_cut:
            break
    assert line > 20
    assert is_dense(a)


def test_a_read_that_another_thread_overtakes_with_the_turn_is_right():
    a = goreplay.zeros((3, 600), np.uint8)
    a[:], gather = 5, a._packed.list.gather

    def late(*args, **options):
        a._packed.list.gather = gather
        (thread := threading.Thread(target=a._turn_dense)).start()
        thread.join()
        return gather(*args, **options)

    a._packed.list.gather = late
    assert a[[0, 2]].tolist() == [[5] * 600] * 2
    assert is_dense(a)


def test_a_dense_pickle_has_every_bit_and_no_unwritten_rows():
    a = goreplay.zeros((10**6, 9), np.float32)
    a[:1000], a[-1, -1] = noise(1000, 9), -0.0
    assert len(pickled := pickle.dumps(a)) < 80_000
    assert pickle.loads(pickled)[:].tobytes() == a[:].tobytes()


def test_a_dense_tensor_keeps_no_graph():
    torch = pytest.importorskip("torch")
    a = goreplay.zeros((3, 2), torch.float32)
    a[0] = torch.ones(2, requires_grad=True)
    a[1:] = goreplay.zeros((2, 2), torch.float32)
    assert exact(a[[0, 1]]) == exact(torch.tensor([[1.0, 1], [0, 0]]))
    assert not a[[0]].requires_grad


def test_a_tensor_that_is_written_is_read_as_torch_reads_it_and_left_as_it_was():
    torch = pytest.importorskip("torch")
    a, value = goreplay.zeros((2, 200), torch.float32), torch.ones(2, 200)
    a[:] = value
    value.resize_(4, 200)
    a[:] = torch.full((2, 200), 3j).conj().imag  # its memory holds 3, and a flag negates that
    assert a[[0, 1]].unique().tolist() == [-3]


@pytest.mark.parametrize("shape", [(8, 5000), (300, 200), (8, 500, 3, 16)])
@pytest.mark.parametrize("is_filled", [False, True])
def test_a_write_to_every_environment_turns_it_dense(shape, is_filled):
    a = goreplay.zeros(shape, np.float32)
    if is_filled:
        a[:] = 0
    a[:, 3] = 1
    assert is_dense(a)
    assert a[[0]].sum() == a[0, 3].size


def test_an_odd_index_does_not_undo_a_saving():
    a = goreplay.zeros((200, 84, 84), np.float32)
    a[:] = noise(200, 84, 84)
    a[[0, 1], [2, 3]]
    a[:, 0] = 1
    assert not is_dense(a)


def test_stats_counts_the_steps_of_environments_over_time():
    a = goreplay.zeros((8, 100_000, 9), np.float32)
    a[:, :5] = 1
    assert a.stats() == {"size": 40, "frames": 0, "bytes": 40 * 36, "bytes_per_step": 36}


def test_a_pickle_that_another_thread_overtakes_with_the_turn_is_whole():
    a = goreplay.zeros((3, 600), np.uint8)
    a[:] = 5

    class Overtaken(pickle.Pickler):
        def reducer_override(self, value):
            if value is a._table:
                a._turn_dense()
            return NotImplemented

    Overtaken(file := io.BytesIO()).dump(a)
    assert is_dense(a)
    assert pickle.loads(file.getvalue())[:].tolist() == [[5] * 600] * 3


def test_the_device_can_only_be_the_cpu():
    torch = pytest.importorskip("torch")
    for device in None, "cpu", "cpu:0", torch.device("cpu"), torch.device("cpu", 0):
        a = goreplay.zeros((3, 600), dtype=torch.float32, device=device)
        assert exact(a[:]) == exact(torch.zeros((3, 600), device=device))
    for device in "cuda", "cpus", 0, torch.device("cuda", 1), torch.device("meta"):
        with pytest.raises(ValueError, match="on the CPU, not on"):
            goreplay.zeros((3, 600), dtype=torch.float32, device=device)
    with pytest.raises(TypeError, match="one of its dtypes"):
        goreplay.zeros((3, 600), device=torch.device("cpu"))
