"""Storage and the TorchRL buffer class take steps and indices from a second device."""

import copy

import pytest

# This comes first because it skips without TorchRL, and undoes a side effect of importing it.
from support.torchrl_kit import FRAMES, assert_alike, assert_same, both, played, steps

# isort: split
import torch
from torchrl import data as rl

from goreplay import Prioritized
from goreplay.integrations.torchrl import ReplayBuffer, Storage


def sent(data, device):
    return data.to(device, non_blocking=False)


WRITES = [
    "b.extend(new)",
    "b.extend(new.clear_device_())",
    "b.storage.set(index, list(new[:2]), set_cursor=False)",
    "b.add(new[0])",
    "b.empty(); b.extend(new)",
    "b[index] = new[:2]",
    "b.storage[index] = new[:2]",
    "b.storage.set(index[0], new[0], set_cursor=False)",
    "b.writer.write_at(index, new[:2])",
    "b[:]['pixels'][index] = new['pixels'][:2]",
    "b[:]['pixels'][index, index] = 7",
    "b[:]['pixels'][1:3] = new['pixels'][:2]",
    "b[:]['pixels'].copy_(new['pixels'][0])",
    "b.storage[1:3] = b.storage[index]",
    "b.storage[1:3] = b[:][:4][index.cpu()].set('pixels', b[:]['pixels'][index])",
]


@pytest.mark.parametrize("kind", [rl.ReplayBuffer, rl.TensorDictReplayBuffer])
@pytest.mark.parametrize("write", WRITES)
def test_a_storage_takes_from_the_device_what_it_takes_from_the_host(write, kind, second_device):
    buffers = both(kind, size=8)
    for buffer, device in zip(buffers, (second_device, "cpu"), strict=True):
        buffer.extend(sent(played(0, 5), device))
        index = torch.tensor([3, 1]).to(device)
        exec(write, {"b": buffer, "new": sent(played(20, 26), device), "index": index})
    assert_alike(*(buffer[:] for buffer in buffers))
    assert buffers[0].sample()["pixels"].is_cpu


def test_rows_pytrees_and_late_keys_from_the_device(second_device):
    rows, tree = (rl.ReplayBuffer(storage=Storage(8, ndim=ndim)) for ndim in (2, 1))
    for data in (played(0, 4), played(4, 8).set("late", torch.ones(4))):
        rows.extend(sent(data.view(2, 2), second_device))
        tree.extend({key: data[key].to(second_device) for key in ("pixels", "action")})
    assert rows[:]["late"].isnan().tolist() == [[True, True, False, False]] * 2
    assert torch.equal(tree[:]["pixels"], played(0, 8)["pixels"])


@pytest.mark.parametrize("auto", [False, True])
def test_only_small_tensors_may_lie_on_the_device(auto, second_device):
    buffer = rl.ReplayBuffer(storage=Storage(8, device="auto" if auto else second_device))
    with pytest.raises(ValueError, match="frames lie in host memory"):
        buffer.extend(sent(played(0, 3), second_device))
    for data in (played(3, 5), played(5, 6)):
        buffer.extend(sent(data.select("action"), second_device))
    assert buffer[:]["action"].device == second_device
    assert buffer[:]["action"].tolist() == [3, 4, 5]


def test_frames_are_not_loaded_into_a_storage_on_the_device(second_device):
    (source := Storage(8)).set(torch.arange(3), FRAMES[:3])
    with pytest.raises(ValueError, match="frames lie in host memory"):
        Storage(8, device=second_device).load_state_dict(source.state_dict())


@pytest.mark.parametrize("source", [0, 1])
def test_a_state_that_was_mapped_to_the_device_loads(source, second_device):
    (buffer := both(size=8)[source]).extend(played(0, 8))
    state = buffer.storage.state_dict()
    for tensors in (state, state.get("rest", state["_storage"])):
        tensors.update({k: x.to(second_device) for k, x in tensors.items() if torch.is_tensor(x)})
    (storage := Storage(8)).load_state_dict(state)
    assert_alike(storage[:], buffer[:])


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize("to_device", [False, True])
def test_the_class_works_as_on_the_host(to_device, prefetch, second_device, tmp_path):
    def run(source, target):
        options = {"sampler": Prioritized(), "n_step": 3, "gamma": 0.5, "prefetch": prefetch}
        buffer = ReplayBuffer(30, device=target, seed=0, **options)
        data = sent(steps(2, 10).set("td_error", torch.arange(20.0).view(2, 10)), source)
        buffer.extend(first := data[:, :9].exclude("policy"))
        index = buffer.add(data[:, 9])
        buffer.update_priority(index.to(source), torch.tensor([3.0, 4]).to(source))
        sample = buffer.sample(6)
        assert sample.device == buffer.storage.device == torch.device(target)
        buffer.update_tensordict_priority(sample.set("td_error", sample["reward"]))
        buffer.dumps(tmp_path)
        buffer.loads(tmp_path)
        buffer.load_state_dict({key: x.to(source) for key, x in buffer.state_dict().items()})
        reads = [buffer[first["index"]], buffer[2:5], buffer[first["index"][0, 0]]]
        reads += [sample, buffer.sample(6), copy.deepcopy(buffer).sample(6)]
        found = [sent(x, "cpu").clone() for x in reads]
        reads[1]["reward"].add_(1)
        with pytest.raises(RuntimeError, match="changed in place"):
            len(buffer)
        return found

    ours = run(second_device, second_device if to_device else "cpu")
    for got, expected in zip(ours, run("cpu", "cpu"), strict=True):
        assert_same(got, expected)
