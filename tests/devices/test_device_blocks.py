"""A device is sent each frame of a batch once, and makes ordinary tensors of them."""

import math

import pytest

from goreplay._steps import blocks, outputs, table
from support.device_kit import torch
from support.stack_kit import FORMS, SIDE, filled, read_in_every_way, spelt_out

CASES = [(form, {"episode": 9, "wild": {61, 120}}) for form in FORMS]
CASES += [("channels last", {"obs_divisor": 255, "compress": True})]


@pytest.fixture
def small_batches_too(monkeypatch):
    monkeypatch.setattr(blocks, "_MIN_SENT_BYTES", 0)


def assert_as_arrays(device, size, form, **options):
    got, expected = (
        read_in_every_way(filled(form, device=x, **options), size) for x in (device, None)
    )
    assert spelt_out(got) == spelt_out(expected)


@pytest.mark.parametrize(("form", "options"), CASES, ids=str)
def test_every_read_gives_the_same_values(second_device, small_batches_too, form, options):
    assert_as_arrays(second_device, 24, form, **options)


def test_a_buffer_that_converts_on_the_host_can_move_to_a_device(second_device):
    moved, staying = (filled(obs_divisor=255) for _ in range(2))
    moved.use_device(second_device)
    assert spelt_out(vars(moved.sample(64))) == spelt_out(vars(staying.sample(64)))


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("form", ["channels first", "channels last", "newest first"])
def test_each_frame_crosses_once(second_device, form, overlap):
    if second_device.type != "sim":
        pytest.skip("needs a torch that can simulate a device")
    from support.simulated_device import sent

    def frames(read, *args, **options):
        sent.clear()
        batch = read(*args, **options, overlap=overlap)
        assert batch.obs.is_contiguous()
        assert batch.next_obs.is_contiguous()
        expected = batch.next_obs.cpu()
        batch.obs /= 2
        assert torch.equal(batch.next_obs.cpu(), expected)
        return sum(math.prod(shape) for shape, kind in sent if kind is torch.uint8) / SIDE**2

    buffer = filled(form, device=second_device, obs_divisor=255)  # an episode has the ids 80 to 119
    assert frames(buffer.get, [90, 100] * 32) == 2 * 5
    assert frames(buffer.get, [90, 100, 118, 159] * 16, n_step=3) == 7 + 7 + 6 + 5
    assert frames(buffer.get_sequences, [90, 130] * 2, 16) == 2 * 20
    assert frames(buffer.get, [90, 100]) == 2 * 8  # too few to be worth it


def test_a_pinned_block_is_sent_from_the_tensor_that_owns_it(monkeypatch):
    """The CUDA path, on the CPU. A tensor made of the array would not keep the block from reuse."""
    empty = torch.empty

    def outputs_for(engine, device):
        made = outputs.DeviceTensors(engine, "cuda") if device else outputs.Outputs(engine)
        made._device = device
        return made

    monkeypatch.setattr(torch, "empty", lambda *shape, pin_memory=False, **x: empty(*shape, **x))
    monkeypatch.setattr(torch, "from_numpy", None)
    monkeypatch.setattr(table, "outputs_for", outputs_for)
    assert_as_arrays("cpu", 64, "channels last")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("form", "options"), CASES, ids=str)
def test_cuda_gets_the_same_values(form, options):
    assert_as_arrays("cuda", 128, form, **options)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_block_is_not_reused_while_a_busy_gpu_has_yet_to_read_it():
    buffer, twin = filled(device="cuda"), filled()
    buffer.sample(128), twin.sample(128)
    torch.cuda._sleep(10**9)  # cycles, for which every copy has to wait
    got, expected = ([vars(x.sample(128)) for _ in range(20)] for x in (buffer, twin))
    assert spelt_out(got) == spelt_out(expected)
