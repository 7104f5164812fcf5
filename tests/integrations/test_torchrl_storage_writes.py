"""A write to a Storage stores whole steps or nothing, and makes up no value."""

import itertools
import math

import pytest

# This comes first because it skips without TorchRL, and undoes a side effect of importing it.
from support.torchrl_kit import FRAMES, assert_alike, both, cartpole, played

# isort: split
import torch
from tensordict import lazy_stack
from torchrl import data as rl
from torchrl.envs import EnvCreator

from goreplay._native.records import RecordList
from goreplay.integrations.torchrl import Storage
from support.platforms import FORK
from support.safety_kit import in_child

WRITERS = {
    "round robin": dict,
    "the best steps": lambda: {"writer": rl.TensorDictMaxValueWriter(rank_key="action")},
}
BAD = {
    "shape": lambda data: data.set("episode", torch.ones(len(data), 3, dtype=torch.int64)),
    "dtype": lambda data: data.set(("next", "pixels"), data["pixels"] / 255),
    "shape and a new key": lambda data: BAD["shape"](data).set("late", torch.ones(len(data))),
    "missing": lambda data: data.exclude("episode"),
    "late": lambda data: data.set("visits", data["action"]),
    "text": lambda data: data.set_non_tensor("name", "a"),
}


def state(buffer):
    return len(buffer), buffer.writer._cursor, buffer.write_count, buffer.storage._last_cursor_index


@pytest.mark.parametrize("method", ["add", "extend"])
@pytest.mark.parametrize("stored", [3, 8])
@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("fault", BAD)
def test_a_write_that_raises_changes_nothing(fault, writer, stored, method):
    ours, theirs = both(size=8, options=WRITERS[writer])
    for buffer in (ours, theirs):
        buffer.extend(played(0, stored))
    bad = BAD[fault](played(20, 27))
    with pytest.raises((RuntimeError, ValueError)):
        ours.add(bad[0]) if method == "add" else ours.extend(bad)
    assert state(ours) == state(theirs)
    assert_alike(ours[:], theirs[:])
    if stored < 8:
        for buffer in (ours, theirs):
            buffer.extend(played(30, 32))
        assert_alike(ours[:], theirs[:])


def test_a_refused_first_write_leaves_no_gap_and_a_direct_one_moves_no_writer():
    buffer = rl.ReplayBuffer(storage=Storage(9, consolidated=True))
    with pytest.raises(ValueError, match="consolidated"):
        buffer.extend(played(0, 3))
    buffer.extend(played(3, 5).select("action"))
    with pytest.raises(RuntimeError):
        buffer.storage.set(torch.arange(2), played(0, 3).select("action"))
    buffer.extend(played(5, 6).select("action"))
    assert buffer[:]["action"].tolist() == [3, 4, 5]


def test_a_pytree_is_written_whole_too():
    buffer = rl.ReplayBuffer(storage=Storage(4))
    buffer.extend({"a": FRAMES[:4], "b": torch.arange(4)})
    with pytest.raises(RuntimeError):
        buffer.extend({"a": FRAMES[4:7], "b": torch.arange(2)})
    with pytest.raises(RuntimeError, match="cannot hold"):
        buffer.add({"a": FRAMES[4] / 255, "b": torch.tensor(4)})
    assert torch.equal(buffer[:]["a"], FRAMES[:4])


def failing(monkeypatch, error, fails):
    save, calls = RecordList.set_rows, itertools.count()

    def save_or_fail(*args):
        if fails(next(calls)):
            raise error
        return save(*args)

    monkeypatch.setattr(RecordList, "set_rows", save_or_fail)


def test_ctrl_c_between_two_keys_leaves_whole_steps(monkeypatch):
    buffer, _ = both(rl.ReplayBuffer, size=4)
    buffer.extend(played(0, 4))
    failing(monkeypatch, KeyboardInterrupt, lambda call: call == 1)
    with pytest.raises(KeyboardInterrupt):
        buffer.extend(played(4, 6))
    buffer.extend(played(6, 7))
    assert_alike(buffer[:], played(0, 7)[[4, 5, 6, 3]])


@pytest.mark.parametrize("key", ["action", "pixels"])
@pytest.mark.parametrize("rows", [slice(3), slice(None)])
def test_a_write_from_the_storage_itself_is_not_repeated_after_ctrl_c(key, rows, monkeypatch):
    buffer, _ = both(rl.ReplayBuffer, size=4)
    buffer.extend(played(0, 4))
    steps = played(4, 7).set(key, buffer.storage[rows][key][:3])

    def interrupt(*args, **options):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(Storage, "_bump_mutation_revision", interrupt)
    with pytest.raises(KeyboardInterrupt):
        buffer.storage.set(torch.arange(1, 4), steps)
    with pytest.raises(RuntimeError, match="3 steps half overwritten"):
        buffer.sample()


@pytest.mark.parametrize("size", [4, 8])
def test_steps_that_a_lack_of_memory_has_torn_are_never_read(size, monkeypatch, tmp_path):
    ours, theirs = both(rl.ReplayBuffer, size=size)
    for buffer in (ours, theirs):
        buffer.extend(played(0, 4))
    with monkeypatch.context() as patch:
        failing(patch, MemoryError, lambda call: call > 0)
        with pytest.raises(MemoryError):
            ours.extend(played(4, 6))
    assert state(ours) == state(theirs)
    if size == 4:
        for use in (ours.sample, ours.state_dict, lambda: ours.dumps(tmp_path)):
            with pytest.raises(RuntimeError, match="2 steps half overwritten"):
                use()
    else:
        assert_alike(ours[:], theirs[:])
    for buffer in (ours, theirs):
        buffer.extend(played(4, 6))
    assert_alike(ours[:], theirs[:])


@pytest.mark.parametrize("way", ["extend", "add", "list", "lazy", "rows"])
@pytest.mark.parametrize("order", [(False, True, False), (True, False, True), (True, True, False)])
@pytest.mark.parametrize("width", [1, 99])
def test_steps_that_lack_a_float_show_nan(width, order, way):
    buffer = rl.ReplayBuffer(storage=Storage(10, ndim=1 + (way == "rows")))
    for at, has_it in enumerate(order):
        data = played(4 * at, 4 * at + 4)
        if has_it:
            data["policy", "value"] = data["action"][:, None] * torch.ones(width)
        if way == "add":
            for step in data:
                buffer.add(step)
        else:
            forms = {
                "list": list,
                "lazy": lambda x: lazy_stack([*x]),
                "rows": lambda x: x.view(2, 2),
            }
            buffer.extend(forms.get(way, lambda x: x)(data))
        assert ("policy" in data) == has_it
    stored = buffer[:].reshape(-1)
    expected = torch.where(torch.tensor(order)[stored["action"] // 4], stored["action"], torch.nan)
    values = stored["policy", "value"].clone()
    torch.testing.assert_close(values, expected[:, None].expand(10, width), equal_nan=True)
    assert_alike(stored.exclude("policy"), played(0, 12)[stored["action"]])


def test_a_sample_can_be_written_back():
    buffer, _ = both(size=8)
    buffer.storage.set(torch.arange(8), played(0, 8))
    sample = buffer.sample()
    buffer[sample["index"]] = sample
    assert_alike(buffer[:].exclude("index"), played(0, 8))


def test_steps_may_lack_the_reset_flag_that_collectors_lay_a_storage_out_with():
    buffer = rl.ReplayBuffer(storage=Storage(8))
    buffer.extend(EnvCreator(cartpole).meta_data.tensordict.expand(8))
    buffer[:]["_reset"].fill_(True)
    buffer.empty()
    buffer.extend(data := cartpole().rollout(5, break_when_any_done=False))
    assert_alike(buffer[:].exclude("_reset"), data)
    assert not buffer[:]["_reset"].any()


@FORK
@pytest.mark.parametrize("sharing", [None, "share_memory_", "memmap_"])
def test_a_forked_child_writes_small_steps_only_where_the_parent_sees_them(sharing):
    buffer = rl.ReplayBuffer(storage=Storage(8))
    buffer.extend(played(0, 2).select("action"))
    if sharing:
        getattr(buffer.storage._storage, sharing)()

    def write():
        if sharing:
            buffer.extend(played(2, 4).select("action"))
            return
        with pytest.raises(RuntimeError, match="spawn"):
            buffer.extend(played(2, 4).select("action"))

    in_child(write)
    buffer.extend(played(4, 5).select("action"))
    assert buffer[:]["action"].tolist() == ([0, 1, 2, 3, 4] if sharing else [0, 1, 4])


@FORK
@pytest.mark.parametrize("keys", [["action"], ["action", "pixels"]])
def test_a_parent_builds_on_no_steps_that_only_its_child_has(keys):
    buffer = rl.ReplayBuffer(storage=Storage(8))
    in_child(lambda: buffer.extend(played(1, 3).select(*keys)))
    with pytest.raises(RuntimeError, match="only that process has"):
        buffer.extend(played(3, 5).select(*keys))
    buffer.empty()
    buffer.extend(played(3, 5).select(*keys))
    assert_alike(buffer[:], played(3, 5).select(*keys))


@pytest.mark.parametrize("index", [[0, 4], [-1, 2], [[1], [3]], [5], [-6], []])
def test_indices_count_within_the_stored_steps(index):
    index, outcomes = torch.tensor(index, dtype=torch.int64), []
    for buffer in both(rl.ReplayBuffer, size=8):
        buffer.extend(played(0, 2))
        buffer.extend(played(2, 5))
        try:
            outcomes.append(buffer.storage.get(index))
        except IndexError:
            outcomes.append(None)
    if outcomes[1] is None:
        assert outcomes[0] is None
    else:
        assert_alike(*outcomes)


def test_one_step_is_not_spread_over_several_places():
    buffer, _ = both(rl.ReplayBuffer, size=8)
    buffer.extend(played(0, 5))
    with pytest.raises(RuntimeError, match="batch size"):
        buffer.storage.set(torch.arange(3), played(7, 8))
    assert_alike(buffer[:], played(0, 5))


def test_steps_that_are_views_of_the_storage_are_copied_as_they_were():
    buffer, _ = both(rl.ReplayBuffer, size=8)
    buffer.extend(played(0, 8))
    buffer.storage.set(torch.arange(1, 5), buffer[:4], set_cursor=False)
    assert_alike(buffer[:], played(0, 8)[[0, 0, 1, 2, 3, 5, 6, 7]])


@pytest.mark.parametrize("place", [8, -9])
def test_a_place_beyond_the_storage_is_refused_and_one_from_the_end_is_not(place):
    for keys in (["action", "pixels"], ["pixels", "action"]):  # whichever is written first
        data = played(8, 10).select(*keys).update(played(8, 10))
        storage = Storage(8)
        storage.set(torch.arange(8), played(0, 8).select(*keys).update(played(0, 8)))
        with pytest.raises(IndexError):
            storage.set(torch.tensor([0, place]), data)
        storage.set(torch.tensor([-1, 1]), data)
        assert_alike(storage[:], played(0, 10)[[0, 9, 2, 3, 4, 5, 6, 8]])


def test_autograd_notices_that_a_small_tensor_has_been_overwritten():
    buffer = rl.ReplayBuffer(storage=Storage(2))
    buffer.extend({"x": torch.ones(2)})
    loss = (buffer[:]["x"] * torch.ones(2, requires_grad=True)).sum()
    buffer.extend({"x": torch.zeros(2)})
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def of_every_dtype(start, stop):
    data = played(start, stop)
    dtypes = torch.bool, torch.int16, torch.bfloat16, torch.float64, torch.complex64
    for dtype, shape in itertools.product(dtypes, [(), (3,), (2, 5), (2, 150)]):
        numbers = torch.arange(start, stop).view(-1, *[1] * len(shape))
        values = (numbers + torch.arange(math.prod(shape)).view(shape)) % 3
        data["more", f"{dtype} {shape}"] = values.to(dtype)
    return data


ORDERS = {
    "as they are": lambda x: x,
    "with gaps": lambda x: torch.stack([x, x], -1)[..., 0],
    "conjugated": lambda x: x.conj().resolve_conj().conj(),
}


@pytest.mark.parametrize("names", [None, ["step"]])
@pytest.mark.parametrize("order", ORDERS)
def test_values_of_any_dtype_and_order_land_in_their_places(order, names):
    places, found = torch.tensor([-2, -1, 0, 1, 4, 3]), []
    for buffer in both(rl.ReplayBuffer, size=8):
        buffer.extend(of_every_dtype(0, 8))
        buffer.storage._storage.names = names
        later = of_every_dtype(8, 15).apply(ORDERS[order])
        buffer.storage.set(places, later[:6])
        buffer.storage.set(5, later[6])
        found.append(buffer.storage.get(torch.tensor([7, 6, 5, 4, 3, 2, 1, 0, 7])))
    assert_alike(*found)
    assert found[0]["action"].tolist() == [9, 8, 14, 12, 13, 2, 11, 10, 9]
    ours, theirs = ((x.names, x["more"].shape, x.device) for x in found)
    assert ours == theirs
