"""A save or a load of TorchRL's buffers happens whole or not at all, and forgets nothing."""

import copy
import errno
import itertools
import os
import pickle
import shutil
import signal
from pathlib import Path

import pytest

# This comes first because it skips without TorchRL, and undoes a side effect of importing it.
from support.torchrl_kit import FRAMES, assert_alike, assert_same, both, played, steps

# isort: split
import numpy as np
import torch
from tensordict import TensorDict
from torchrl import data as rl

from goreplay import Prioritized
from goreplay.integrations.torchrl import ReplayBuffer, Storage
from support.platforms import FORK, SHARING
from support.safety_kit import in_child


def filled(start, count, large=True, size=8, storage=Storage, **options):
    sampler = rl.PrioritizedSampler(size, 1, start / 100)
    buffer = rl.TensorDictReplayBuffer(storage=storage(size, **options), sampler=sampler)
    if count:
        data = played(start, start + count).select("action", *["pixels"] * large)
        buffer.update_priority(buffer.extend(data), data["action"])
    return buffer


def content(buffer):
    if not len(buffer):
        return None
    values = {key: x.tolist() for key, x in buffer[:].items()}
    priorities = [buffer.sampler._sum_tree[at] for at in range(8)]
    return values, priorities, buffer.sampler.beta, buffer.writer._cursor, buffer.write_count


def loaded(folder):
    (buffer := filled(0, 0)).loads(folder)
    return content(buffer)


def files(folder):
    return {x.relative_to(folder): x.is_file() and x.read_bytes() for x in folder.rglob("*")}


def full_disk(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize(
    "step",
    [(TensorDict, "memmap"), (rl.PrioritizedSampler, "dumps"), (pickle, "dump"), (os, "fsync")],
)
def test_a_dump_that_fails_leaves_the_folder_as_it_was(step, large, tmp_path, monkeypatch):
    filled(10, 3, large).dumps(tmp_path)
    before, new = files(tmp_path), filled(20, 5, large)
    monkeypatch.setattr(*step, full_disk)
    with pytest.raises(OSError, match="No space"):
        new.dumps(tmp_path)
    if step[1] in ("memmap", "fsync"):
        with pytest.raises(OSError, match="No space"):
            new.storage.dumps(tmp_path / "storage")
    assert files(tmp_path) == before


@pytest.mark.parametrize("large", [False, True])
def test_a_disk_without_room_raises_before_torchrl_maps_a_file(large, tmp_path, monkeypatch):
    nearly_full = shutil.disk_usage(tmp_path)._replace(total=10**9, used=10**9 - 10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    filled(10, 3, large).dumps(tmp_path)
    with pytest.raises(OSError, match=r"the dump needs .* free"):
        filled(10, 3, large, size=30_000).dumps(tmp_path)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("large", [(True, True), (False, True), (True, False), (False, False)])
def test_a_kill_at_any_moment_leaves_one_of_the_dumps(large, whole, tmp_path, monkeypatch):
    old, new, folder = filled(10, 3, large[0]), filled(20, 5, large[1]), tmp_path / "dump"
    (old if whole else old.storage).dumps(folder)
    (folder / "model.pt").write_text("the program's own")
    moments = []

    def copying_first(function):
        def call(*args, **options):
            if not moments or files(folder) != files(moments[-1]):
                moments.append(tmp_path / str(len(moments)))
                for path in folder.rglob("*"):
                    target = moments[-1] / path.relative_to(folder)
                    os.makedirs(target if path.is_dir() else target.parent, exist_ok=True)
                    path.is_dir() or shutil.copyfile(path, target)
            return function(*args, **options)

        return call

    with monkeypatch.context() as patch:
        for owner, name in [
            (Path, "rename"),
            (os, "unlink"),
            (os, "rmdir"),
            (TensorDict, "memmap"),
        ]:
            patch.setattr(owner, name, copying_first(getattr(owner, name)))
        (new if whole else new.storage).dumps(folder)

    def found(path):
        if whole:
            return [content(old), content(new)].index(loaded(path))
        (storage := Storage(8)).loads(path)
        assert_alike(storage[:], [old, new][len(storage) == 5].storage[:])
        return int(len(storage) == 5)

    spare = shutil.copytree(moments[len(moments) // 2], tmp_path / "spare")
    assert [key for key, _ in itertools.groupby(map(found, [*moments, folder]))] == [0, 1]
    for path in (spare, moments[0]):
        (new if whole else new.storage).dumps(path)
        assert files(path).keys() == files(folder).keys()
    assert (folder / "model.pt").exists()


def test_nothing_of_an_older_dump_is_loaded_with_a_new_one(tmp_path):
    (old := filled(10, 3)).set_rng(torch.Generator())
    old.dumps(tmp_path)
    filled(20, 5).dumps(tmp_path)
    (buffer := filled(0, 0)).loads(tmp_path)
    assert buffer._rng is None


def test_a_signal_handler_that_dumps_waits_for_the_dump_under_way(tmp_path, monkeypatch):
    old, new = filled(10, 3), filled(20, 5)
    monkeypatch.setattr(old.writer, "dumps", lambda _: signal.raise_signal(signal.SIGTERM))
    before = signal.signal(signal.SIGTERM, lambda *_: new.dumps(tmp_path))
    try:
        old.dumps(tmp_path)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert loaded(tmp_path) == content(new)


@pytest.mark.parametrize("count", [0, 3])
@pytest.mark.parametrize("source", [Storage, rl.LazyTensorStorage])
@pytest.mark.parametrize("part", ["storage", "sampler", "writer"])
@pytest.mark.parametrize("way", ["loads", "load_state_dict"])
def test_a_load_that_fails_changes_nothing(way, part, source, count, tmp_path):
    saved, buffer = filled(20, 5, storage=source), filled(10, count)
    before, view = content(buffer), buffer[:2] if count else None
    if way == "loads":
        saved.dumps(state := tmp_path)
        for file in (tmp_path / part).rglob("*meta.json" if part == "storage" else "*.json"):
            file.write_text("{}")
    else:
        state = saved.state_dict()
        del state[f"_{part}"][
            {"storage": "_len", "sampler": "_min_tree", "writer": "_cursor"}[part]
        ]
    with pytest.raises(KeyError):
        getattr(buffer, way)(state)
    assert content(buffer) == before
    if count:
        assert_alike(view, buffer[:2])


@pytest.mark.parametrize("compilable", [False, True])
def test_a_load_that_fails_at_its_very_end_leaves_slices_in_order(compilable):
    def made(count, batch_size):
        buffer = rl.TensorDictReplayBuffer(
            storage=Storage(8, compilable=compilable),
            sampler=rl.SliceSampler(slice_len=2, traj_key="episode"),
            batch_size=batch_size,
        )
        for step in played(0, count).set("episode", torch.zeros(count)).split(1):
            buffer.extend(step)
        return buffer

    torch.manual_seed(0)
    buffer, state = made(11, 200), made(5, 2).state_dict()
    with pytest.raises(RuntimeError, match="state"):
        buffer.load_state_dict(state | {"_rng": (torch.zeros(1, dtype=torch.uint8), "cpu")})
    pairs = buffer.sample(200)["action"].view(-1, 2).unique(dim=0)
    assert pairs.tolist() == [[at, at + 1] for at in range(3, 10)]
    assert buffer.batch_size == 200


@pytest.mark.parametrize("way", ["loads", "load_state_dict"])
@pytest.mark.parametrize("options", [{}, {"consolidated": True}, {"shared_init": True}])
def test_a_load_without_frames_keeps_no_key_of_the_old_steps(options, way, tmp_path):
    source, target = filled(20, 5, False), filled(0, 0, **options)
    target.extend(played(0, 3).select("action", "episode"))
    view = target[:]["action"]
    source.dumps(tmp_path)
    getattr(target, way)(tmp_path if way == "loads" else source.state_dict())
    assert content(target) == content(source)
    assert view.tolist() == [20, 21, 22]


@pytest.mark.parametrize("used", [False, True])
def test_another_checkpointer_still_works(used, tmp_path):
    data = played(0, 14).select("pixels", "next")
    data["done"] = data["terminated"] = data["truncated"] = torch.zeros(14, 1, dtype=torch.bool)
    data["next", "truncated"] = data["done"]
    buffers = both(rl.ReplayBuffer, options=lambda: {"checkpointer": rl.FlatStorageCheckpointer()})
    for at, buffer in enumerate(copy.deepcopy(buffers)):
        buffer.extend(data)
        buffer.dumps(tmp_path / str(at))
        if used and not at:
            buffers[at].extend(data[:3])
        buffers[at].loads(tmp_path / str(at))
    assert_alike(buffers[0][:], buffers[1][:])


def test_a_programs_own_checkpointer_may_write_one_file(tmp_path):
    class OneFile(rl.StorageCheckpointerBase):
        def dumps(self, storage, path):
            torch.save(storage[:].clone(), path)

        def loads(self, storage, path):
            storage.set(torch.arange(4), torch.load(path))

    buffer = rl.ReplayBuffer(storage=Storage(4), checkpointer=OneFile())
    buffer.extend(FRAMES[:4])
    buffer.dumps(tmp_path)
    buffer.extend(FRAMES[4:6])
    buffer.loads(tmp_path)
    assert torch.equal(buffer[:], FRAMES[:4])


@pytest.mark.parametrize("used", [False, True])
@pytest.mark.parametrize("kind", [rl.LazyTensorStorage, rl.LazyMemmapStorage])
@pytest.mark.parametrize("data", [played(0, 3), FRAMES[:3]], ids=["tensordict", "tensor"])
def test_torchrls_storages_refuse_a_state_with_frames(data, kind, used):
    ours, theirs = Storage(8), kind(8)
    for storage in (ours, theirs)[: 1 + used]:
        storage.set(torch.arange(3), data)
    with pytest.raises(TypeError, match="not supported"):
        theirs.load_state_dict(ours.state_dict())
    assert len(theirs) == 3 * used


@pytest.mark.parametrize("way", ["dumps", "state_dict", "pickle", "deepcopy"])
def test_the_class_keeps_what_was_assigned(way, tmp_path):
    buffer, restored = (ReplayBuffer(9, sampler=Prioritized(), batch_size=2) for _ in range(2))
    buffer.update_priority(buffer.extend(steps(9)), torch.arange(9.0))
    assigned = {"beta": torch.tensor(0.75), "batch_size": np.int64(5), "prefetch": 2}
    for name, value in (assigned := assigned | {"priority_key": ("loss", "error")}).items():
        setattr(buffer, name, value)
    if way == "dumps":
        buffer.dumps(tmp_path)
        restored.loads(tmp_path)
    elif way == "state_dict":
        restored.load_state_dict(buffer.state_dict())
    else:
        restored = pickle.loads(pickle.dumps(buffer)) if way == "pickle" else copy.deepcopy(buffer)
    assert {name: getattr(restored, name) for name in assigned} == assigned
    assert_same(sample := restored.sample(), buffer.sample())
    restored.update_tensordict_priority(sample.set(("loss", "error"), torch.ones(5)))


def test_the_class_keeps_its_dump_and_itself_through_failures(tmp_path, monkeypatch):
    old, new = ReplayBuffer(9, beta=0.9), ReplayBuffer(8)
    old.dumps(tmp_path)
    new.extend(data := steps(4))
    before = files(tmp_path)
    with pytest.raises(ValueError, match="capacity"):
        new.loads(tmp_path)
    assert_same(new[:], data)
    assert new.beta == 0.4
    monkeypatch.setattr(os, "replace", full_disk)
    with pytest.raises(OSError, match="No space"):
        new.dumps(tmp_path)
    assert files(tmp_path) == before


@FORK
@SHARING
def test_no_process_goes_on_with_the_content_from_before_a_load():
    (buffer := ReplayBuffer(9, shared=True)).extend(steps(4))
    in_child(lambda: buffer.load_state_dict(buffer.state_dict()) or buffer.extend(steps(4)))
    for use in (lambda: buffer.extend(steps(4)), lambda: buffer.sample(1)):
        with pytest.raises(RuntimeError, match="load before the buffer goes to other processes"):
            use()
