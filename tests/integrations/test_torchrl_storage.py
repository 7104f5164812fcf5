"""Storage does what LazyTensorStorage does, under TorchRL's own buffers, samplers and writers."""

import copy
import gzip
import io
import multiprocessing
import pickle
import random
from pathlib import Path

import pytest

# This comes first because it skips without TorchRL, and undoes a side effect of importing it.
from support.torchrl_kit import FRAMES, assert_alike, both, played

# isort: split
import numpy as np
import safetensors.torch
import torch
from tensordict import TensorDict, lazy_stack, tensorclass
from torchrl import data as rl
from torchrl.envs.transforms import MultiStepTransform, RewardScaling

from goreplay.containers.arrays import zeros
from goreplay.integrations.torchrl import Storage
from support.container_kit import exact
from support.platforms import FORK
from support.safety_kit import in_child

pytestmark = pytest.mark.filterwarnings("ignore:SliceSampler returned a short")
STORED = Path(__file__).with_name("storage1")
STATES = [STORED.with_name(f"storage_state{number}.pt") for number in (1, 2)]


def samples(buffer):
    torch.manual_seed(0)
    np.random.seed(0)
    return torch.cat([buffer.sample() for _ in range(3)])


SET_UPS = {
    "uniform": dict,
    "without replacement": lambda: {"sampler": rl.SamplerWithoutReplacement()},
    "prioritized": lambda: {"sampler": rl.PrioritizedSampler(31, 0.7, 0.5)},
    "slices": lambda: {"sampler": rl.SliceSampler(slice_len=3, traj_key="episode")},
    "slices by ends": lambda: {"sampler": rl.SliceSamplerWithoutReplacement(num_slices=4)},
    "the best steps": lambda: {"writer": rl.TensorDictMaxValueWriter(rank_key="action")},
    "scaled": lambda: {"transform": RewardScaling(1, 2, in_keys=[("next", "reward")])},
    "n-step": lambda: {"transform": MultiStepTransform(3, 0.9)},
}


@pytest.mark.parametrize("size", [30, 31])
@pytest.mark.parametrize("set_up", SET_UPS)
def test_a_seeded_run_is_the_same_run(set_up, size):
    buffers = both(size=size, options=SET_UPS[set_up])
    for start in range(0, 84, 28):
        for buffer in buffers:
            buffer.extend(played(start, start + 27))
            if set_up != "n-step":
                buffer.add(played(start + 27, start + 28)[0])
            if set_up == "prioritized":
                buffer.update_priority(torch.arange(5), torch.arange(5.0) + start)
        assert_alike(*map(samples, buffers))
        assert_alike(*(buffer[:] for buffer in buffers))


def test_prefetched_samples_are_whole():
    buffer, _ = both(options=lambda: {"prefetch": 3})
    for start in range(0, 200, 10):
        buffer.extend(played(start, start + 10))
        batch = buffer.sample()
        assert_alike(batch.exclude("index"), played(0, 200)[batch["action"]])


@pytest.mark.parametrize("set_up", ["uniform", "slices"])
def test_a_row_for_each_environment(set_up):
    buffers = both(size=40, options=SET_UPS[set_up], ndim=2)
    for start in (0, 14):
        for buffer in buffers:
            buffer.extend(torch.stack([played(at, at + 14) for at in (start, start + 70)]))
        assert_alike(*map(samples, buffers))
        assert_alike(*(buffer[1, 2:9] for buffer in buffers))


@pytest.mark.parametrize("options", [{}, {"truncated_key": None}, {"output_layout": "batch_time"}])
def test_frames_are_stored_once_and_samplers_read_none_but_those_drawn(options, monkeypatch):
    sampler = rl.SliceSamplerWithoutReplacement(num_slices=4, **options)
    buffer = rl.TensorDictReplayBuffer(storage=Storage(10**6), sampler=sampler, batch_size=12)
    buffer.extend(played(0, 100).exclude("agents"))
    assert buffer.storage.stats()["frames"] == len(FRAMES[:104].unique(dim=0)) == 104
    counts, read = [], zeros._read
    monkeypatch.setattr(zeros, "_read", lambda x, rows: counts.append(len(rows)) or read(x, rows))
    pixels = buffer.sample()["pixels"]
    assert type(pixels) is torch.Tensor
    assert counts == [pixels.shape[:-3].numel()] * 2  # "pixels" and ("next", "pixels")


def test_samplers_read_flags_through_a_subclasss_get():
    class Ending(Storage):
        def get(self, indices):
            data = super().get(indices).copy()
            return data.set(("next", "terminated"), torch.ones_like(data["next", "done"]))

    sampler = rl.SliceSampler(slice_len=3, traj_key="episode")
    buffer = rl.TensorDictReplayBuffer(storage=Ending(30), sampler=sampler, batch_size=12)
    buffer.extend(played(0, 28))
    assert buffer.sample()["next", "terminated"].all()


WRITES = [
    "b[3] = b[9].clone()",
    "b[2:5] = new[:3]",
    "b[torch.tensor([7, 1])] = new[:2]",
    "b.set_('pixels', new['pixels'])",
    "b.set_at_(('agents', 'memory'), new['agents', 'memory'][:2], [4, 8])",
    "b.update_(new.select('next'))",
    "b[4]['pixels'].zero_()",
    "b[4]['pixels'][1, :3] = 9",
    "b[:]['pixels'][..., 0].add_(1)",
    "b[1:6]['next', 'pixels'] //= 2",
    "torch.add(new['pixels'], 1, out=b[:]['pixels'])",
    "b[torch.tensor([4])]['pixels'].zero_()",
    "b.sample()['pixels'].zero_()",
    "b[:10] = new.set('late', torch.ones(10, 99, dtype=torch.int8))",
    "b[2] = new[0].select('action')",
    "b.empty(); b.extend(new[:3])",
]


@pytest.mark.parametrize("write", WRITES)
def test_a_write_changes_what_it_would_in_torchrls(write):
    buffers = both(rl.ReplayBuffer)
    for buffer in buffers:
        buffer.extend(played(0, 10))
        exec(write, {"b": buffer, "new": played(50, 60), "torch": torch})
    assert_alike(*(buffer[:] for buffer in buffers))


@pytest.mark.parametrize("ndim", [1, 2])
def test_any_key_reads_and_writes_what_it_does_in_a_tensor(ndim):
    storage, pick = Storage(20 if ndim == 2 else 5, ndim=ndim), random.Random(ndim)
    real = torch.rand(5, 4, 4, 16)
    storage.set(torch.arange(5), TensorDict({"x": real}, real.shape[:ndim]))
    stored = storage[:]["x"]
    assert storage.stats()["frames"]
    parts = [
        0,
        -1,
        np.int64(2),
        slice(None),
        slice(1, 4, 2),
        slice(3, 1),
        None,
        ...,
        [3, 1],
        7,
        True,
    ]
    parts += [torch.tensor(1), torch.tensor([[2], [0]]), np.array([1, 0]), real[0, :, 0, 0] > 0.5]
    parts += [real[:, 0, 0, 0] > 0.5, real[:, :, 0, 0] > 0.5]
    for _ in range(1500):
        key = (
            tuple(pick.choices(parts, k=pick.randrange(4)))
            if pick.random() < 0.8
            else pick.choice(parts)
        )
        try:
            expected = real[key]
        except IndexError:
            with pytest.raises(IndexError):
                stored[key].clone()
            continue
        assert stored[key].shape == expected.shape, key
        assert torch.equal(stored[key], expected), key
        stored[key] = real[key] = pick.choice([pick.random(), torch.rand(expected.shape)])
        assert torch.equal(stored, real), key


@tensorclass
class Shot:
    image: torch.Tensor
    name: str


@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: {"a": (x, x[:, 0, 0])}, lambda x: Shot(x, "a", batch_size=[9])]
)
def test_tensors_pytrees_and_tensorclasses(wrap, tmp_path):
    (ours, theirs), (loaded, _) = both(rl.ReplayBuffer), both(rl.ReplayBuffer)
    for buffer in (ours, theirs):
        buffer.extend(wrap(FRAMES[:9]))
    loaded.extend(wrap(FRAMES[9:18]))
    ours.dumps(tmp_path)
    loaded.loads(tmp_path)
    assert loaded.storage.stats()["frames"] == 9
    leaves = (torch.utils._pytree.tree_leaves(x[torch.tensor([8, 2])]) for x in (loaded, theirs))
    assert all(torch.equal(a, b) for a, b in zip(*leaves, strict=True) if torch.is_tensor(b))


def by_state_dict(source, target, folder):
    torch.save(source.storage.state_dict(), file := io.BytesIO())
    file.seek(0)
    target.load_state_dict(source.state_dict() | {"_storage": torch.load(file, weights_only=True)})
    return target


def by_folder(source, target, folder):
    source.dumps(folder)
    target.loads(folder)
    return target


COPIES = [by_state_dict, by_folder, lambda x, *_: pickle.loads(pickle.dumps(x))]


@pytest.mark.parametrize("used", [False, True])
@pytest.mark.parametrize("way", [*COPIES, lambda x, *_: copy.deepcopy(x)])
def test_a_checkpoint_goes_on_as_its_source_does(way, used, tmp_path):
    (source, theirs), (target, _) = (
        both(size=31, options=SET_UPS["prioritized"]) for _ in range(2)
    )
    for buffer in (source, theirs):
        buffer.extend(played(0, 20))
        buffer.extend(played(20, 40))
    if used:
        target.extend(played(100, 103))
    target = way(source, target, tmp_path)
    source.extend(played(200, 231))
    for buffer in (target, theirs):
        buffer.extend(played(40, 45))
    assert_alike(samples(target), samples(theirs))
    assert target.storage.stats()["frames"] == 31 + 4 + 2 * 31


@pytest.mark.parametrize("way", COPIES[:2])
def test_torchrls_own_checkpoint_loads(way, tmp_path):
    ours, theirs = both()
    theirs.extend(played(0, 30))
    assert_alike(samples(way(theirs, ours, tmp_path)), samples(theirs))
    assert ours.storage.stats()["frames"] == 30 + 4 + 2 * 30


@pytest.mark.parametrize("way", COPIES[:2])
def test_a_load_gives_the_checkpoints_keys_and_needs_its_size(way, tmp_path):
    (source, _), (target, _), (larger, _) = both(), both(), both(size=40)
    source.extend(played(0, 3))
    source.extend(played(3, 6).set("late", torch.ones(3, 99)))
    for buffer in (target, larger):
        buffer.extend(played(9, 11).update(dict.fromkeys(["late", "depth"], torch.ones(2, 99))))
    assert_alike(way(source, target, tmp_path)[:], source[:])
    with pytest.raises((ValueError, RuntimeError), match=r"shape|size"):
        way(source, larger, tmp_path)
    assert larger[:]["action"].tolist() == [9, 10]


def test_what_would_be_lost_raises():
    buffer, _ = both()
    buffer.extend(data := played(0, 3))
    with pytest.raises(RuntimeError, match=r"is torch\.uint8, and the new values torch\.float32"):
        buffer.extend(data.clone().set("pixels", data["pixels"] / 255))
    with pytest.raises(TypeError, match="clone it first"):
        buffer[:]["pixels"].unsqueeze_(0)


def test_a_view_that_is_held_shows_later_steps():
    views = []
    for buffer in both(size=4):
        buffer.extend(played(0, 4))
        views.append(buffer[:].view(2, 2))
        buffer.extend(played(10, 13))
    assert_alike(*views)


USES = [
    "d = b[:].reshape(-1); d['pixels'] //= 255",
    "d = b[:].reshape(-1); b.extend(new); found = [d['pixels'], d['action']]",
    "found = b[:]['pixels'].numpy(); b.extend(new)",
    "found = b[:]['pixels'].flatten(0, 1); found += 1",
    "b[:]['pixels'].contiguous().zero_()",
    "import copy; copy.copy(b[:]['pixels']).mul_(2)",
    "b.storage[1]['pixels'].numpy()[0] = 3",
    "torch.from_dlpack(b[:]['pixels'])[0] = 3",
    "found = [b[:]['pixels'].stride(), b[:]['pixels'].is_contiguous(), type(b[:1]['pixels'])]",
    "found = safetensors.torch.save({'x': b[:4]['pixels'].contiguous()})",
    "found = safetensors.torch.save({'x': b[:]['pixels'].contiguous()})",
    "found = torch.compile(lambda x: x * 2, backend='eager', fullgraph=True)(b[:2]['pixels'])",
    "found = torch.compile(lambda x: x[1:] * 2, backend='eager')(b[:]['pixels'])",
    "with torch.inference_mode(): x, y = b[:]['pixels'], b[:1]['pixels']\nx += 1; y += 1",
    "found = torch.func.grad(lambda w: (b[:]['pixels'][1:] * w).sum())(torch.ones(16))",
    "x = b[:]['pixels']; found = torch.func.grad(lambda w: (x * w).sum())(torch.ones(16))",
]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("ndim", [1, 2])
@pytest.mark.parametrize("code", USES)
def test_a_view_serves_as_one_of_torchrls_does(code, ndim):
    def batch(start):
        steps = played(start, start + 8).select("pixels", "action")
        return steps.view(2, 4) if ndim == 2 else steps

    results = []
    for buffer in both(rl.ReplayBuffer, size=8, ndim=ndim):
        buffer.extend(batch(0))
        exec(
            code,
            names := {"b": buffer, "new": batch(9), "torch": torch, "safetensors": safetensors},
        )
        results.append(exact([names.get("found"), buffer[:]["pixels"].clone()]))
    assert results[0] == results[1]


@pytest.mark.parametrize("way", COPIES[:2])
def test_views_follow_a_load(way, tmp_path):
    (source, _), (target, _) = both(size=4), both(size=4)
    source.extend(played(0, 4))
    target.extend(played(9, 13))
    small, lazy = target[:2], target[:]
    way(source, target, tmp_path)
    assert_alike(lazy, source[:])
    assert_alike(small, source[:2])
    small["pixels"].zero_()
    assert not copy.deepcopy(target)[:2]["pixels"].any()


def test_a_state_dict_is_of_one_moment():
    buffer, _ = both(rl.ReplayBuffer, size=4)
    buffer.extend(played(0, 4))
    state = buffer.storage.state_dict()
    buffer.extend(played(9, 11))
    buffer.storage.load_state_dict(state)
    assert_alike(buffer[:], played(0, 4))


@pytest.mark.parametrize("ndim", [1, 2])
@pytest.mark.parametrize(
    "code",
    ["b[:].share_memory_()", "b[:1].share_memory_()", "x.data = b[:]['pixels']; x + 1"],
)
def test_what_would_cut_a_view_off_from_its_rows_raises(code, ndim):
    buffer, _ = both(rl.ReplayBuffer, size=8, ndim=ndim)
    buffer.extend(played(0, 8).view(2, 4) if ndim == 2 else played(0, 8))
    with pytest.raises((RuntimeError, TypeError), match=r"share|no memory"):
        exec(code, {"b": buffer, "x": torch.zeros(1)})


def test_a_view_of_a_full_storage_is_saved_as_a_plain_tensor():
    buffer, _ = both()
    buffer.extend(played(0, 30))
    torch.save(buffer[:]["pixels"], file := io.BytesIO())
    assert torch.equal(torch.load(io.BytesIO(file.getvalue())), played(0, 30)["pixels"])


def test_columns_of_many_environments_and_torchrls_folder_read_no_frame(tmp_path, monkeypatch):
    (ours, theirs), data = both(ndim=2), [played(at, at + 9).exclude("agents") for at in (0, 20)]
    for buffer in (ours, theirs):
        buffer.extend(lazy_stack(data))
    assert ours.storage.stats()["frames"] == 2 * 13
    assert_alike(ours[:], theirs[:])
    monkeypatch.setattr(zeros, "_read", None)
    assert torch.equal(ours["action"], theirs["action"])
    assert len(by_folder(theirs, ours, tmp_path).storage.flatten()) == 18


def test_a_folder_has_each_frame_once_and_a_damaged_one_changes_nothing(tmp_path):
    buffer, _ = both(size=300)
    buffer.extend(played(0, 300).exclude("agents"))
    buffer.storage.dumps(tmp_path)
    assert sum(x.stat().st_size for x in tmp_path.rglob("*") if x.is_file()) < 2 * 300 * 256
    (file := tmp_path / "frames.goreplay").write_bytes(file.read_bytes()[:-9])
    buffer.extend(played(5, 6).exclude("agents"))
    with pytest.raises(ValueError, match="cannot load"):
        buffer.storage.loads(tmp_path)
    assert buffer[0]["action"] == 5
    file.unlink()
    with pytest.raises(FileNotFoundError, match=r"frames\.goreplay"):
        Storage(300).loads(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"consolidated": True}, "cannot be `consolidated`"),
        ({"device": "meta"}, "frames lie in host memory, not on meta"),
        ({"shared_init": True}, "other processes cannot share"),
    ],
)
def test_options_that_frames_cannot_have_are_refused(options, message):
    buffer = rl.ReplayBuffer(storage=Storage(9, **options))
    with pytest.raises(ValueError, match=message):
        buffer.extend(played(0, 3))
    assert len(buffer) == 0


@FORK
def test_no_other_process_writes_to_a_copy_of_the_frames():
    buffer, _ = both()
    buffer.extend(played(0, 3))

    def write():
        with pytest.raises(RuntimeError, match="other processes cannot share"):
            buffer.storage.set(3, played(3, 4)[0])
        with pytest.raises(RuntimeError, match="other processes cannot share"):
            buffer.sample()

    in_child(write)
    with pytest.raises(RuntimeError, match="other processes cannot share"):
        multiprocessing.get_context("spawn").Process(target=len, args=[buffer.storage]).start()
    assert len(buffer) == 3


def specimen():
    buffer, _ = both(rl.ReplayBuffer, size=5)
    buffer.extend(played(0, 4))
    return buffer.storage


def test_stored_checkpoints_and_pickles_open():
    (loaded := Storage(5)).loads(STORED)
    unpickled = pickle.loads(gzip.decompress((STORED / "storage.pkl.gz").read_bytes()))
    restored = [Storage(5), Storage(5)]
    for storage, file in zip(restored, STATES, strict=True):
        storage.load_state_dict(torch.load(file, weights_only=True))
    for storage in (loaded, unpickled, *restored):
        assert_alike(storage[:], specimen()[:])


if __name__ == "__main__":  # how the files were written; a new format gets new files
    STORED.mkdir()
    specimen().dumps(STORED)
    (STORED / "storage.pkl.gz").write_bytes(gzip.compress(pickle.dumps(specimen(), 4), mtime=0))
    torch.save(specimen().state_dict(), STATES[-1])
