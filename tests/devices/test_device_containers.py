"""The containers give tensors back on their device, and take indices from there."""

import collections
import copy
import pickle
import random

import numpy as np
import pytest

import goreplay
from support.device_kit import CPU, assert_as_on_the_cpu, frames, plain, torch
from support.zeros_kit import dense, packed

Step = collections.namedtuple("Step", "state action more")
KINDS = {"deque": lambda items: goreplay.deque(items, maxlen=5), "List": goreplay.List}


def steps(device):
    pixels, numbers = frames(7, 4, 16, 16).to(device), torch.arange(7, device=device)
    return [
        Step(x.permute(1, 2, 0), t, {"half": t.bfloat16(), "flag": t > 3, "wave": (t * 1j).conj()})
        for x, t in zip(pixels, numbers, strict=True)
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_items_return_to_their_device(second_device, kind):
    def program(at):
        items, index = KINDS[kind](steps(at)), torch.tensor([3, 0], device=at)
        items[index[0]] = items[1]
        assert items.stats()["kept_by_reference"] == 0
        twins = pickle.loads(pickle.dumps(items)), copy.deepcopy(items)
        stacks = items.stack(index), items.stack([*index])
        return [*items], random.sample(items, 2), stacks, [[*x] for x in twins], items.pop()

    assert_as_on_the_cpu(program, second_device)


@pytest.mark.parametrize("kind", KINDS)
def test_each_tensor_keeps_its_own_device(second_device, kind):
    mixed = [torch.ones(2), torch.ones(2, device=second_device)]
    items = KINDS[kind](mixed)
    assert plain([*items], second_device) == plain(mixed, second_device)
    with pytest.raises(ValueError, match=f"on cpu in some and .* on {second_device} in others"):
        items.stack([0, 1])


@pytest.mark.parametrize("kind", KINDS)
def test_a_change_in_place_is_noticed(second_device, kind):
    items = KINDS[kind](steps(second_device))
    items[0].state.zero_()
    with pytest.raises(RuntimeError, match="changed in place"):
        items[0]


@pytest.mark.parametrize("alias", [torch.Tensor.detach, torch.Tensor.t], ids=["detached", "a view"])
def test_a_later_change_through_an_alias_is_noticed(second_device, alias):
    items = goreplay.List([torch.ones(2, 3, device=second_device)])
    held = alias(items[0])
    items.append(None)
    held += 1
    with pytest.raises(RuntimeError, match="changed in place"):
        items[0]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_tensors_that_were_read_and_dropped_are_let_go(second_device, mode):
    items = goreplay.List(step.state for step in steps(second_device))
    with mode():
        assert len([*items]) == 7
    items._items.check(None)
    assert len(items._items._watch) == 0


@pytest.mark.parametrize("dtype", [torch.uint8, np.uint8], ids=["torch", "numpy"])
@pytest.mark.parametrize("make", [packed, dense])
def test_zeros_takes_rows_by_an_index_on_the_device(make, second_device, dtype):
    def program(at):
        array, index = make((6, 4, 16), dtype), torch.tensor([4, 1], device=at)
        array[index] = frames(2, 4, 16)
        array[index[1] + 1] = 7
        return array[index], array[index[0]], array[torch.arange(6, device=at) > 1]

    assert_as_on_the_cpu(program, second_device, results_on=CPU)


@pytest.mark.parametrize("make", [packed, dense])
def test_zeros_takes_what_a_real_tensor_takes_from_the_device(make, second_device):
    values, index = frames(4, 4, 16).to(second_device), torch.tensor([3, 0], device=second_device)
    ours, real = make((6, 4, 16), torch.uint8), torch.zeros(6, 4, 16, dtype=torch.uint8)
    for array in ours, real:
        array[0], array[1:3], array[3, 1] = values[0], values[1:3], values[3, 0]
        array[4:] = values[3]
        array[5].copy_(values[2])
        array[index, index] = 9
    assert torch.equal(ours[:], real)


SENDS = {
    "to": lambda array, at: array.to(at, non_blocking=True),
    "to, by position": lambda array, at: array.to(at, torch.uint8, True),
    "copy_": lambda array, at: torch.empty_like(array, device=at).copy_(array, non_blocking=True),
}


@pytest.mark.parametrize("send", SENDS)
def test_all_of_zeros_arrives_though_its_view_is_dropped(second_device, send):
    array, values = packed((6, 4, 16), torch.uint8), frames(6, 4, 16)
    array[:] = values
    assert torch.equal(SENDS[send](array, second_device).cpu(), values)


@pytest.mark.parametrize("send", SENDS)
def test_a_stored_tensor_arrives_though_its_view_is_dropped(second_device, send):
    from goreplay.containers._stored_tensors import StoredTensor

    array, values = packed((6, 4, 16), torch.uint8), frames(6, 4, 16)
    array[:] = values
    stored = StoredTensor(array, torch.arange(6))
    assert torch.equal(SENDS[send](stored, second_device).cpu(), values)
