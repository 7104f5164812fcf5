"""What can be done with a Batch: rows, joining, devices, printing and torch's pytrees."""

import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest

from goreplay import Batch, Ragged, ReplayBuffer
from support.buffer_model import add_chain, assert_same

SPACE = {"image": np.zeros((2, 3), np.uint8), "say": str, "points": Ragged((), np.float32)}


def filled(**options):
    buffer = ReplayBuffer(9, observation_space=SPACE, **options)
    seen = [{"image": SPACE["image"] + at, "say": "a" * at, "points": range(at)} for at in range(7)]
    add_chain(buffer, seen)
    return buffer


def with_device(device):
    if device:
        pytest.importorskip("torch")
    return filled(device=device)


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("rows", [slice(1, 3), [4, 0, 4], [2], np.arange(6) % 2 == 0])
def test_rows_are_what_get_gives_for_their_ids(rows, device):
    buffer = with_device(device)
    for read in (buffer.get, lambda ids: buffer.get_sequences(ids, 2)):
        assert_same(vars(read(buffer.ids())[rows]), vars(read(buffer.ids()[rows])))


def test_a_tensor_picks_rows_of_arrays_and_of_text():
    torch, buffer = pytest.importorskip("torch"), filled()
    assert_same(vars(buffer.get(range(6))[torch.tensor([2])]), vars(buffer.get([2])))


@pytest.mark.parametrize("device", [None, "cpu"])
def test_cat_is_what_get_gives_for_all_the_ids(device):
    buffer = with_device(device)
    joined = Batch.cat(buffer.get_sequences(ids, 2) for ids in ([5, 1], [], [3]))
    assert_same(vars(joined), vars(buffer.get_sequences([5, 1, 3], 2)))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (
            lambda: filled(obs_divisor=255).get([0]),
            r"obs\['image'\] is uint8\[:, 2, 3\] .* float32",
        ),
        (lambda: filled().get_sequences([0], 2), r"and uint8\[:, 2, 2, 3\] in another"),
        (lambda: filled().get([0], fields=["obs"]), "action is int64.* and None"),
    ],
)
def test_cat_refuses_batches_that_differ(other, message):
    with pytest.raises(ValueError, match=message):
        Batch.cat([filled().get([0, 1]), other()])


@pytest.mark.parametrize("use", [tuple, lambda x: x["obs"], lambda x: x[:, 0], Batch.cat])
def test_a_batch_is_no_tuple_and_no_dict(use):
    with pytest.raises(TypeError):
        use(filled().get([0, 1]))


def test_flags_for_the_entries_of_sequences_are_refused():
    batch = filled().get_sequences([4, 5], 2)
    with pytest.raises(TypeError, match="flags for its rows alone"):
        batch[batch.valid]


def test_a_subclass_keeps_its_own_fields():
    wider = dataclasses.make_dataclass("Wider", [("score", object, None)], bases=(Batch,))
    batch = wider(**vars(filled().get([0, 1])), score=np.array([5, 6]))
    assert Batch.cat([batch[::-1], batch[:1]]).score.tolist() == [6, 5, 5]


def test_reversed_rows_become_tensors():
    pytest.importorskip("torch")
    assert filled().get([0, 1])[::-1].to("cpu").ids.tolist() == [1, 0]


def test_a_batch_prints_its_shapes():
    lines = repr(filled().sample(512, fields=["obs"])).splitlines()
    assert len(lines) == 9
    assert lines[1].startswith(
        "    obs={'image': uint8[512, 2, 3], 'say': object[512], 'points': ra"
    )
    assert lines[2] == "    reward=float32[512],"


@pytest.mark.parametrize("device", [None, "cpu"])
def test_to_moves_every_array_and_leaves_text(device):
    torch, batch = pytest.importorskip("torch"), with_device(device).get([3, 1])
    assert_same(vars(batch.to("cpu")), vars(batch))
    moved = batch.to(torch.device("meta"), non_blocking=True)
    places = [moved.obs["image"], moved.next_obs["points"].lengths, moved.ids]
    assert [x.device.type for x in places] == ["meta"] * 3
    assert moved.obs["say"].tolist() == ["aaa", "a"]
    with pytest.raises(TypeError):
        batch.to(torch.float32)


@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_data_loader_pins_every_array(device, monkeypatch):
    torch, pinned = pytest.importorskip("torch"), []
    from torch.utils.data._utils import collate, pin_memory

    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda x: pinned.append(x) or x)
    batch = pin_memory.pin_memory(collate.default_convert(with_device(device).get([3])))
    assert len(pinned) == 13
    assert any(x is batch.obs["points"].values for x in pinned)


def test_pinned_memory_on_a_gpu():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    (batch,) = torch.utils.data.DataLoader([filled().get([3])], batch_size=None, pin_memory=True)
    assert batch.obs["image"].is_pinned()
    assert batch.to("cuda", non_blocking=True).ids.tolist() == [3]


def test_torch_maps_over_a_batch():
    torch, buffer = pytest.importorskip("torch"), with_device("cpu")
    batch = torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, buffer.get([3, 1]))
    assert_same(vars(batch), vars(buffer.get([3, 1])))
    plain = ReplayBuffer(9, device="cpu")
    add_chain(plain, range(5), [1, 2, 3, 4])
    many = plain.sample(3, batches=2)
    assert torch.equal(torch.vmap(lambda x: x.reward.sum())(many), many.reward.sum(1))


def test_it_is_a_pytree_whichever_is_imported_first():
    pytest.importorskip("torch")
    program = "import goreplay, pickle, sys, torch.utils._pytree as x; "
    program += "print(len(x.tree_flatten(pickle.load(sys.stdin.buffer))[0]))"
    batch = pickle.dumps(filled().get([0]))
    assert int(subprocess.check_output([sys.executable, "-c", program], input=batch)) == 15


def test_the_array_type_can_be_named():
    assert Batch[np.ndarray].__origin__ is Batch


@pytest.mark.parametrize(("device", "waits"), [("cuda:1", False), ("mps", True), ("cpu", True)])
def test_only_a_copy_to_cuda_does_not_wait(device, waits, monkeypatch):
    torch, asked = pytest.importorskip("torch"), set()
    monkeypatch.setattr(torch.Tensor, "to", lambda x, _, non_blocking: asked.add(non_blocking))
    filled().get([3]).to(device, non_blocking=True)
    assert asked == {not waits}
