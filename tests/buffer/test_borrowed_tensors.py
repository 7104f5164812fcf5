"""The C module reads a tensor's memory where it lies. What it stores is still the value."""

import contextlib
import sys
import threading
import warnings

import numpy as np
import pytest

import goreplay
from goreplay import ReplayBuffer

torch = pytest.importorskip("torch")

DTYPES = ["bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64", "complex64"]


def numbers(dtype, *shape):
    drawn = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 99, shape)
    values = torch.tensor(drawn).to(getattr(torch, dtype))
    return values * (1 + 2j) if values.is_complex() else values


class Subclass(torch.Tensor):
    pass


def views(dtype):
    """Tensors of the shape (2, 3), most of whose memory does not spell their values."""
    plain = numbers(dtype, 2, 3)
    found = {
        "plain": plain,
        "offset": numbers(dtype, 5, 3)[2:4],
        "transposed": numbers(dtype, 3, 2).t(),
        "with gaps": numbers(dtype, 2, 6)[:, ::2],
        "short rows": numbers(dtype, 2, 4)[:, :3],
        "expanded": numbers(dtype, 3).expand(2, 3),
        "conjugate": plain.conj(),
        "subclass": plain.as_subclass(Subclass),
    }
    if dtype != "bool":
        found["negative"] = plain._neg_view()
    if plain.is_floating_point():
        found["with grad"] = plain.clone().requires_grad_() * 2
        found["parameter"] = torch.nn.Parameter(plain)
    if hasattr(plain, "_lazy_clone"):
        found["copy on write"] = plain.clone()._lazy_clone()
    with torch.inference_mode():
        found["inference"] = plain.clone()
    return found


def through_add(first, value, last):
    buffer = ReplayBuffer(2, observation_space=first.numpy())
    buffer.add(first, 0, 0, first, True)
    return torch.tensor(buffer.get([buffer.add(value, 0, 0, last, True)]).obs[0])


def through_add_vector(first, value, last):
    buffer, zeros = ReplayBuffer(4, observation_space=first[0].numpy()), torch.zeros(len(first))
    buffer.add_vector(first, zeros, zeros, first, zeros == 0)
    return torch.tensor(buffer.get(buffer.add_vector(value, zeros, zeros, last, zeros == 0)).obs)


def through_append(first, value, last):
    items = goreplay.deque([(first, first)], 3)
    items.append((first, first))
    items.append((value, last))
    return items[-1][0]


def through_push(first, value, last):
    memory = goreplay.ReplayMemory(2)
    memory.push(first, 0, first, 0)
    memory.push(value, 0, last, 0)
    return memory.memory[1].state


BUFFERS, CONTAINERS = [through_add, through_add_vector], [through_append, through_push]
every_way = pytest.mark.parametrize("store", BUFFERS + CONTAINERS)


@every_way
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_view_is_stored_as_its_values(store, dtype):
    first = torch.zeros_like(numbers(dtype, 2, 3))
    for name, view in views(dtype).items():
        stored = store(first, view, first)
        assert (stored.dtype, stored.tolist()) == (view.dtype, view.tolist()), name
        if store in CONTAINERS:
            assert (type(stored), stored.requires_grad) == (type(view), view.requires_grad), name


@every_way
def test_a_tensor_with_no_memory_of_its_own_is_stored_as_its_values(store):
    first = numbers("float32", 2, 3)
    zeros = torch._efficientzerotensor(4, 3)
    has_storage = torch.__version__ >= (2, 1)  # before that, asking for it is an error
    for value in (first.to_sparse(), *(zeros.split(2) if has_storage else ())):
        stored = store(first, value, first)
        assert stored.to_dense().clone().tolist() == value.to_dense().clone().tolist()


@pytest.mark.parametrize("store", BUFFERS)
def test_a_buffer_converts_another_dtype_and_refuses_another_shape(store):
    first = numbers("float32", 2, 3)
    for same in (first.int(), first.double(), first.bfloat16(), first[:, None, :, None]):
        assert store(torch.zeros(2, 3), same, first).tolist() == first.tolist()
    for shape in [(3, 2), (6,), (2, 2), (2, 3, 2), (2,), (), (0, 3)]:
        with pytest.raises(ValueError, match="obs: expected shape"):
            store(first, torch.zeros(shape), first)


@pytest.mark.parametrize("store", BUFFERS)
def test_a_buffer_refuses_a_tensor_that_has_no_numbers_to_read(store):
    first, freed, shrunk = torch.ones(2, 3), torch.ones(3, 3)[1:], torch.ones(3, 3)[1:]
    freed.untyped_storage().resize_(0)
    shrunk.untyped_storage().resize_(35)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that these two kinds are a prototype, or deprecated
        nested = torch.nested.nested_tensor([*first])
        quantized = torch.quantize_per_tensor(first, 0.5, 0, torch.qint32)
    for value in (freed, shrunk, first.to("meta"), nested, quantized):
        with pytest.raises(ValueError, match="obs: cannot read"):
            store(first, value, first)


def test_a_buffer_refuses_one_row_of_a_vmap():
    buffer, first = ReplayBuffer(4), torch.ones(3)
    buffer.add(first, 0, 0, first, True)
    with pytest.raises(ValueError, match="obs: cannot read"):
        torch.func.vmap(lambda row: buffer.add(row, 0, 0, first, True))(torch.ones(2, 3))
    assert len(buffer) == 1


@pytest.mark.parametrize("store", CONTAINERS)
def test_a_container_keeps_the_shape_and_dtype_of_the_same_bytes(store):
    first = numbers("int16", 2, 3)
    others = [first.view(getattr(torch, x)) for x in ("bfloat16", "bits16") if hasattr(torch, x)]
    for value in (*others, first[None], first.view(3, 2), first[0, 0], first[:0]):
        for earlier in (first, value):
            stored = store(earlier, value, earlier)
            assert (stored.dtype, stored.shape) == (value.dtype, value.shape)
            assert stored.view(torch.int16).tolist() == value.view(torch.int16).tolist()
            assert stored is not value or not value.numel()


def needing_python(store, width):
    """A tensor whose reading runs Python, so that other threads may run too."""
    return torch.zeros(2, 2 * width)[:, ::2] if store in BUFFERS else torch.zeros(2, width)


class Meanwhile(torch.overrides.TorchFunctionMode):
    """Acts when `later` is first looked at, as another thread could at that moment."""

    def __init__(self, later, act):
        super().__init__()
        self.later, self.acts = later, [act]

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if self.acts and args and args[0] is self.later:
            self.acts.pop()()
        return function(*args, **kwargs or {})


@every_way
@pytest.mark.parametrize(
    "move",
    [
        lambda x: x.untyped_storage().resize_(1 << 16),
        lambda x: x.resize_(99, 99),
        lambda x: x.set_(torch.ones(1)),
        lambda x: x.share_memory_(),
    ],
)
@pytest.mark.parametrize("width", [3, 500, 3000])
def test_memory_that_moves_during_the_call_is_followed(store, move, width):
    value, last, junk = numbers("float32", 3, width)[1:].data, needing_python(store, width), []
    expected = value.tolist()

    def act():
        move(value)
        junk.extend(torch.full((3, width), -1.0) for _ in range(20))  # on the freed memory

    with Meanwhile(last, act):
        stored = store(torch.zeros(2, width), value, last)
    assert junk
    assert stored.tolist() == expected


@every_way
@pytest.mark.parametrize("size", [0, 23999])
def test_memory_that_goes_during_the_call_is_not_read(store, size):
    value, last = torch.ones(2, 3000), needing_python(store, 3000)
    shrinking = Meanwhile(last, lambda: value.untyped_storage().resize_(size))
    with shrinking, pytest.raises(ValueError, match="freed or shrunk during the call"):
        store(torch.ones(2, 3000), value, last)


@pytest.mark.parametrize("store", BUFFERS)
@pytest.mark.parametrize("width", [3, 500, 3000])
def test_a_tensor_may_end_at_the_last_byte_of_its_storage_and_no_later(store, width):
    first, value = torch.zeros(2, width), numbers("float32", 3, width)[1:]
    assert store(first, value, first).tolist() == value.tolist()
    value.untyped_storage().resize_(3 * width * 4 - 1)
    with pytest.raises(ValueError, match="obs: cannot read"):
        store(first, value, first)


def through_extend(value):
    buffer, zeros = ReplayBuffer(len(value), check_wiring=False), np.zeros(len(value))
    buffer.add(value[0], 0.0, 0, value[0], True)
    return (
        buffer._core.engine,
        lambda: buffer.extend(value, zeros, zeros, value, zeros == 0),
        lambda: buffer.get(buffer.ids(), fields=["obs"]).obs,
    )


def through_assignment(value):
    rows = goreplay.zeros((2, *value.shape), dtype=torch.uint8)
    rows[0] = value
    return rows._table.engine, lambda: rows.__setitem__(1, value), lambda: rows[1].numpy()


@pytest.mark.parametrize("way", [through_extend, through_assignment])
def test_no_other_thread_frees_memory_under_a_long_call(way):
    # malloc gives a block of this size back to the system, so that to read it would be a crash.
    value, done = numbers("uint8", 1, 4, 84, 84).repeat(1300, 1, 1, 1), threading.Event()
    expected, (engine, write, read) = value[:1].clone().numpy(), way(value)

    def free_once_go_has_the_buffer():
        while not done.wait(0.001):
            if not engine.lock.bare.acquire(blocking=False):
                value.untyped_storage().resize_(0)
                return
            engine.lock.bare.release()

    (thread := threading.Thread(target=free_once_go_has_the_buffer)).start()
    try:
        # The thread may also strike as the call gets the lock, which it then reports.
        with contextlib.suppress(ValueError):
            write()
    finally:
        done.set()
        thread.join()
    stored = read()
    assert (stored[stored.any((1, 2, 3))] == expected).all()


@every_way
def test_no_storage_is_kept(store):
    first, value = torch.ones(2, 3000), torch.ones(2, 3000)
    storage = torch.multiprocessing.reductions.StorageWeakRef(value.untyped_storage())
    for last in (first, first.t().contiguous().t(), "not a tensor"):
        with contextlib.suppress(TypeError):
            store(first, value, last)
    del value
    assert storage.expired()


def test_tensors_take_no_more_python_than_arrays():
    def functions_run(make):
        buffer, run = ReplayBuffer(9, observation_space=np.zeros(3, np.float32)), []
        obs, column, flags = np.ones((2, 3), np.float32), np.ones(2, np.float32), np.ones(2, bool)
        many = [*map(make, (obs, column, column, obs, flags))]
        one = [values[0, ...] for values in many]
        for profile in (None, None, lambda frame, event, _: run.append((event, frame.f_code))):
            sys.setprofile(profile)
            buffer.add(*one, stream=5)
            buffer.add_vector(*many, stream=0)
            sys.setprofile(None)
        return {code.co_name for event, code in run if event == "call"}

    assert functions_run(torch.tensor) == functions_run(np.array) >= {"add", "add_vector"}
