"""The simulated device computes as the CPU does, and refuses what a GPU refuses."""

import copy
import io
import pickle

import numpy as np
import pytest

torch = pytest.importorskip("torch")

REFUSED = {
    "numpy": lambda there, here: there.numpy(),
    "asarray": lambda there, here: np.asarray(there),
    "dlpack": lambda there, here: np.from_dlpack(there),
    "add": lambda there, here: there + here,
    "add in place": lambda there, here: here.add_(there),
    "compare": lambda there, here: torch.equal(there, here),
    "cat": lambda there, here: torch.cat([here, there]),
    "stack": lambda there, here: torch.stack([there, here]),
    "where": lambda there, here: torch.where(there > 0, here, there),
    "index": lambda there, here: here[there],
    "mask": lambda there, here: here[there > 0],
    "index_select": lambda there, here: there.index_select(0, here),
    "assign its values": lambda there, here: here.__setitem__(here.clone(), there),
    "assign to it": lambda there, here: there.__setitem__(there.clone(), here),
}
ALLOWED = {
    "arithmetic": lambda x: (x * 2 + torch.tensor(1)).float().div_(3).sum(0),
    "numbers": lambda x: (x % 4) ** 2 // 2 + (x & 1) + 2**x - 0.5 * x + (7 % (x + 1)),
    "views": lambda x: x.t()[1:].unsqueeze(0).expand(2, -1, -1).reshape(-1),
    "bits": lambda x: x.view(torch.uint8),
    "index": lambda x: x[torch.tensor([1, 0])][x > 2],
    "write to a view": lambda x: (x[0].zero_(), x)[1],
    "assign": lambda x: x.index_put_((torch.tensor([1]),), x[0].clone()),
    "assign on the CPU": lambda x: torch.zeros(6).index_put_((x[1],), torch.ones(3)).to(x.device),
    "join": lambda x: torch.cat([x, torch.stack([x[0], x[1]])]),
    "nonzero": lambda x: x.nonzero(),
    "factories": lambda x: torch.arange(3, device=x.device) + x.new_tensor([1, 2, 3]),
    "nothing": lambda x: x[:0].clone(),
    "item": lambda x: x.new_full((), x[1, 1].item() + x.tolist()[0][1]),
    "conjugate": lambda x: (x * 1j).conj(),
    "deepcopy": copy.deepcopy,
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
}


@pytest.mark.parametrize("use", REFUSED)
def test_it_refuses(second_device, use):
    with pytest.raises((TypeError, RuntimeError, BufferError), match="device"):
        REFUSED[use](torch.arange(3, device=second_device), torch.arange(3))


@pytest.mark.parametrize("use", ALLOWED)
def test_it_computes(second_device, use):
    got, expected = (ALLOWED[use](torch.arange(6).view(2, 3).to(x)) for x in (second_device, "cpu"))
    assert (type(got), got.device) == (torch.Tensor, second_device)
    assert torch.equal(got.cpu(), expected)


def test_it_trains_and_saves(second_device):
    here = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 2), torch.nn.ReLU(), torch.nn.Linear(2, 1))
    there, pixels = copy.deepcopy(here).to(second_device), torch.rand(4, 1, 3, 3)
    for network, device in (here, "cpu"), (there, second_device):
        network(pixels.to(device)).square().mean().backward()
        torch.optim.Adam(network.parameters()).step()
    torch.save(there.state_dict(), file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert loaded["0.weight"].device == second_device
    torch.testing.assert_close(loaded, here.state_dict(), check_device=False)


def test_copies_that_do_not_block_are_late(second_device):
    if second_device.type != "sim":
        pytest.skip("needs the simulated device")
    kept = torch.ones(3)
    changed = kept.to(second_device, non_blocking=True)
    freed = torch.ones(3).to(second_device, non_blocking=True)
    kept.zero_()
    assert changed.tolist() == [0, 0, 0]
    assert 1 not in freed.tolist()
    back = changed.to("cpu", non_blocking=True)
    assert back.all()
    torch.sim.synchronize()
    assert not back.any()
