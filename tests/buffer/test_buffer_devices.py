"""Tensors and conversions. tests/devices has more that run on a second device."""

import itertools
import pickle
import sys

import numpy as np
import pytest

from goreplay import Prioritized, ReplayBuffer, ReplayMemory
from goreplay._steps import outputs, table
from support.buffer_model import assert_same, tree_map

BYTES = np.random.default_rng(0).permuted(np.tile(np.arange(256, dtype="u1"), (9, 1)), axis=1)
CONVERSIONS = [(None, None), (None, 255), ("float16", 255), ("float32", 3.7), ("float64", 255)]


def read_everything(device, dtype, divisor):
    buffer = ReplayBuffer(
        6, sampler=Prioritized(), n_step=2, history_length=2, seed=0,
        device=device, obs_dtype=dtype, obs_divisor=divisor,
    )  # fmt: skip
    seen = [{"image": x, "speed": np.float32([t, 1])} for t, x in enumerate(BYTES)]
    first = buffer.history(seen[0])
    for t in range(8):
        buffer.add(seen[t], BYTES[t, :2], t, seen[t + 1], t == 7, extras=BYTES[t], error=t)
    buffer = pickle.loads(pickle.dumps(buffer))
    batches = [buffer.sample(300), buffer.get([3]), buffer.sample_sequences(2, 4, burn_in=1)]
    batches += itertools.islice(buffer.prefetch(400), 2)
    return (first, buffer.history(seen[3]), *map(vars, batches))


@pytest.mark.parametrize("divisor", [None, 255, 255.0, 127.5, 3.7, 0.1])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(257,), (3,), (4, 67), (67, 4), (9, 11, 5)], ids=str)
def test_every_byte_converts_as_numpy_does(shape, dtype, divisor):
    obs = np.resize(BYTES, (100, *shape))
    buffer = ReplayBuffer(100, obs_dtype=dtype, obs_divisor=divisor)
    buffer.add_vector(obs, obs, np.zeros(100), obs[::-1], np.zeros(100))
    batch, expected = buffer.get(buffer.ids()), obs.astype(dtype) / (divisor or 1)
    assert_same((batch.obs, batch.next_obs, batch.action), (expected, expected[::-1], obs))


@pytest.mark.parametrize("conversion", CONVERSIONS, ids=str)
def test_tensors_equal_the_arrays(conversion):
    torch = pytest.importorskip("torch")
    got = read_everything("cpu", *conversion)
    assert_same(tree_map(torch.Tensor.numpy, got), read_everything(None, *conversion))


@pytest.mark.parametrize("conversion", CONVERSIONS, ids=str)
def test_tensors_on_a_device_equal_the_arrays(second_device, conversion):
    got = read_everything(second_device, *conversion)
    assert_same(tree_map(lambda x: x.cpu().numpy(), got), read_everything(None, *conversion))
    assert got[2]["ids"].device == got[2]["obs"]["image"].device == second_device


@pytest.mark.parametrize("conversion", CONVERSIONS, ids=str)
def test_every_output_reaches_the_device_in_its_shape_and_dtype(conversion):
    pytest.importorskip("torch")
    got = tree_map(lambda x: [x.is_meta, x.shape, x.dtype], read_everything("meta", *conversion))
    assert got == tree_map(lambda x: [True, x.shape, x.dtype], read_everything("cpu", *conversion))


@pytest.mark.parametrize("conversion", CONVERSIONS, ids=str)
def test_the_cuda_path_gives_the_same_values_when_run_on_the_cpu(conversion, monkeypatch):
    torch, pinned = pytest.importorskip("torch"), []
    expected, empty = read_everything(None, *conversion), torch.empty

    def unpinned(*shape, pin_memory=False, device="meta", **options):
        """The default device is another, as after torch.set_default_device."""
        if pin_memory:
            pinned.append((shape[0][-1], options["dtype"]))
        return empty(*shape, device=device, **options)

    def outputs_for(engine, device):
        made = outputs.DeviceTensors(engine, "cuda")
        made._device = device
        return made

    monkeypatch.setattr(torch, "empty", unpinned)
    monkeypatch.setattr(torch, "from_numpy", None)  # a copy from that would not hold the block
    monkeypatch.setattr(table, "outputs_for", outputs_for)
    assert_same(tree_map(torch.Tensor.numpy, read_everything("cpu", *conversion)), expected)
    assert {dtype for width, dtype in pinned if width == 256} == {torch.uint8}


def test_batches_on_their_way_to_a_device_are_not_overwritten(second_device):
    torch = pytest.importorskip("torch")
    seen = torch.randint(256, (65, 4, 84, 84), dtype=torch.uint8, device=second_device)
    zeros = torch.zeros(64, device=second_device)
    buffer = ReplayBuffer(64, sampler=Prioritized(), device=second_device)
    buffer.extend(seen[:-1], zeros, zeros, seen[1:], zeros)
    batches = [buffer.sample(64) for _ in range(20)]
    assert all(torch.equal(batch.obs, seen[batch.ids]) for batch in batches)
    assert buffer.update_priorities(batches[0].ids, zeros.requires_grad_() + 1) == 64


def test_torch_devices_and_dtypes_are_understood():
    torch = pytest.importorskip("torch")
    buffer = ReplayBuffer(2, device=torch.device("cpu"), obs_dtype=torch.float16)
    buffer.add(BYTES[0], 0, 0, BYTES[1], False)
    assert buffer.sample(1).obs.dtype == torch.float16
    with pytest.raises(ValueError, match=r"^device"):
        ReplayBuffer(2, device="abacus")


def test_naming_a_gpu_does_not_start_cuda(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: pytest.fail("CUDA was started"))
    buffer = ReplayBuffer(9, device="cuda:1", history_length=2, obs_divisor=255)
    buffer.add(BYTES[0], 0, 0, BYTES[1], False)
    actor = pickle.loads(pickle.dumps(buffer))
    actor.use_device("cpu")
    assert_same(actor.history(BYTES[1]).numpy(), BYTES[:2] / np.float32(255))
    with pytest.raises(ValueError, match="finds 2 CUDA devices"):
        ReplayBuffer(9, device="cuda:2")


@pytest.mark.parametrize("conversion", CONVERSIONS, ids=str)
@pytest.mark.parametrize(("first", "then"), [("meta", None), ("meta", "cpu"), (None, "cpu")])
def test_another_device_gets_the_same_values(first, then, conversion):
    pytest.importorskip("torch")
    options = dict(zip(["obs_dtype", "obs_divisor"], conversion, strict=True))
    buffers = [ReplayBuffer(9, device=device, **options) for device in (first, then)]
    for buffer in buffers:
        buffer.add(BYTES[0], 0, 0, BYTES[1], False)
    batches = buffers[0].prefetch(3)
    next(batches)
    buffers[0].use_device(then)
    got, expected = vars(next(batches)), vars(buffers[1].sample(3))
    assert type(got["obs"]) is type(expected["obs"])
    assert_same(tree_map(np.asarray, got), tree_map(np.asarray, expected))


@pytest.fixture
def sent(monkeypatch):
    """The dtype of each tensor that goes from the CPU to a device, which "meta" stands in for."""
    torch, dtypes = pytest.importorskip("torch"), []
    to = torch.Tensor.to

    def watched(tensor, device, non_blocking=False):
        dtypes.append(tensor.dtype)
        return to(tensor, "meta")

    monkeypatch.setattr(torch.Tensor, "to", watched)
    return dtypes


def test_apples_gpu_gets_no_float64(sent, monkeypatch):
    monkeypatch.setattr("goreplay.buffer.device_name", str)
    buffer = ReplayBuffer(9, device="mps")
    buffer.add([0.5, 1.5], 0.25, 1.0, [1.5, 2.5], False)
    assert str(buffer.sample(4).action.dtype) == "torch.float32"
    assert {str(x) for x in sent} == {"torch.float32", "torch.bool", "torch.int64"}


def test_a_drop_in_sends_each_field_to_its_device_once(sent):
    torch, memory = pytest.importorskip("torch"), ReplayMemory(200)
    for t in range(200):
        memory.push(torch.full((1, 999), t), torch.tensor(t), torch.ones(1, 999), torch.ones(1))
    for column in memory._rows.columns:  # as if the tensors had come from there
        column._device, column.on_cpu = torch.device("meta"), False
    steps = memory.sample(128)
    assert len(sent) == 4
    assert all(value.is_meta for step in steps for value in step)
    assert [value.shape for value in steps[-1]] == [(1, 999), (), (1, 999), (1,)]


def test_a_missing_torch_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match="pip install torch"):
        ReplayBuffer(2, device="cpu")
