"""What the TorchRL buffer returns, refuses and saves."""

import pickle
import subprocess
import sys
from itertools import count
from random import Random

import pytest

# This comes first because it skips without TorchRL, and undoes a side effect of importing it.
from support.torchrl_kit import TRAJECTORY, assert_same, assert_windows, steps

# isort: split
import torch
from tensordict import NonTensorData, TensorDict, lazy_stack
from torchrl.checkpoint import Checkpoint
from torchrl.data import LazyTensorStorage, MultiStep, TensorDictReplayBuffer
from torchrl.trainers import ReplayBufferTrainer

from goreplay import Prioritized
from goreplay._cli import main
from goreplay.integrations.torchrl import ReplayBuffer, _trajectories
from support.platforms import SHARING


def endless(*shape):
    data = steps(*shape)
    for name in ("done", "terminated", "truncated"):
        data["next", name].zero_()
    return data


@pytest.mark.parametrize("shape", [(30,), (3, 10), (2, 2, 12)])
def test_samples_equal_those_of_torchrl(shape):
    ours, theirs = ReplayBuffer(50), TensorDictReplayBuffer(storage=LazyTensorStorage(50))
    for seed in range(2):
        data = steps(*shape, seed=seed)
        data["next", "reward"] = data["next", "reward"].double() / 3
        data["action"][..., 0], data["policy", "logit"][..., 0] = float("nan"), -0.0
        data["agents"] = TensorDict({"x": torch.rand(*shape, 2, 5)}, (*shape, 2))
        data["next", "agents"] = TensorDict({"reward": torch.rand(*shape, 2, 1)}, (*shape, 2))
        slots = theirs.extend(data.reshape(-1).clone())
        index = ours.extend(data)
        assert torch.equal(index.flatten() % 50, slots)
        assert torch.equal(data["index"], index)
    assert (len(ours), ours.write_count) == (len(theirs), theirs.write_count)
    sample = ours.sample(200)
    assert_same(sample.exclude("index"), theirs[sample["index"] % 50].exclude("index"))
    assert_same(ours[index], data)
    assert_same(ours[-3:], data.reshape(-1)[-3:])
    with pytest.raises(IndexError):
        ours[0]


def test_add_takes_one_step_or_one_from_each_environment():
    buffer, data = ReplayBuffer(99, n_step=3, gamma=0.5), steps(3, 20)
    data["index"] = torch.stack([buffer.add(data[:, t]) for t in range(20)], 1)
    assert_windows(buffer, data, 3, 0.5)
    buffer, step = ReplayBuffer(9), steps(4)[1]
    assert buffer.add(step) == 0
    assert_same(buffer[0], step)
    buffer.empty()
    assert (len(buffer), buffer.extend(steps(0)).shape, buffer.add(step)) == (0, (0,), 1)


@pytest.mark.parametrize("n_step", [2, 5])
def test_windows_run_across_batches_and_stop_at_ends(n_step):
    buffer, data = ReplayBuffer(200, n_step=n_step, gamma=0.9), steps(3, 60)
    data["index"] = torch.cat([buffer.extend(part) for part in data.split(7, 1)], 1)
    assert_windows(buffer, data, n_step, 0.9)


def test_trajectories_that_look_alike_are_kept_apart():
    data = endless(2, 12)
    for key in ("observation", "sensors"):
        data[key].zero_(), data["next", key].zero_()
    data[TRAJECTORY] = torch.tensor([[4], [7]]).expand(2, 12)
    buffer = ReplayBuffer(99, n_step=3, gamma=0.9)
    parts = [buffer.extend(part.reshape(-1)).view(2, 4) for part in data.split(4, 1)]
    assert_windows(buffer, data.set("index", torch.cat(parts, 1)), 3, 0.9)


@pytest.mark.parametrize("seed", range(4))
def test_trajectories_may_come_in_any_mix_and_go_on_after_a_pickle(seed):
    data, random = steps(6, 40, seed=seed), Random(seed)
    data[TRAJECTORY] = torch.arange(6)[:, None].expand(6, 40)
    turns = [env for env in range(6) for _ in range(40)]
    pieces = [turns[at : at + 1 + seed] for at in range(0, len(turns), 1 + seed)]
    random.shuffle(pieces)
    times = [count() for _ in range(6)]
    order = torch.tensor([40 * env + next(times[env]) for piece in pieces for env in piece])
    buffer, flat, start = ReplayBuffer(240, n_step=3, gamma=0.5), data.reshape(-1), 0
    while start < len(order):
        stop = start + random.choice([1, 2, 5, 30])
        buffer.extend(flat[order[start:stop]])
        buffer, start = pickle.loads(pickle.dumps(buffer)) if stop % 3 == 0 else buffer, stop
    assert_windows(buffer, data.set("index", order.argsort().view(6, 40)), 3, 0.5)


def test_steps_like_the_last_ones_are_still_checked():
    buffer, data = ReplayBuffer(99), steps(2, 3)
    data["collector", "mask"] = torch.ones(2, 3, dtype=torch.bool)
    freed, padded = data.clone(), data.clone()
    freed["observation"].untyped_storage().resize_(0)
    padded["collector", "mask"][1, 2] = False
    for bad, message in [
        (freed, "freed or shrunk"),
        (padded, "padding"),
        (data.clone().set("action", data["action"].float()), "expected float16"),
        (data.clone().set("action", data["action"][..., :1].clone()), r"of shape \(2,\)"),
        (data.exclude("action"), "missing"),
    ]:
        buffer.empty()
        for _ in range(3):
            buffer.extend(data)
        with pytest.raises(ValueError, match=message):
            buffer.extend(bad)
        assert len(buffer) == 18
    tracked = data.clone().set("observation", data["observation"].clone().requires_grad_())
    assert torch.equal(buffer[buffer.extend(tracked)]["observation"], data["observation"])


def test_a_window_stops_where_steps_do_not_follow():
    buffer = ReplayBuffer(99, n_step=3, gamma=0.9)
    buffer.extend(endless(8)[[0, 1, 2, 5, 6]])
    assert buffer[:]["steps_to_next_obs"].flatten().tolist() == [3, 2, 1, 2, 1]


def test_abandoned_trajectories_give_up_their_streams(monkeypatch):
    monkeypatch.setattr(_trajectories, "_MAX_OPEN", 2)
    buffer, data = ReplayBuffer(99, n_step=3, gamma=0.9), endless(8)
    buffer.extend(data.set(TRAJECTORY, torch.arange(8) // 2))
    assert buffer.stats()["streams"] == 2
    assert buffer[:]["steps_to_next_obs"].flatten().tolist() == [2, 1] * 4


@pytest.mark.parametrize("as_float", [False, True])
def test_stacks_share_frames(as_float):
    frames = torch.randint(256, (2, 44, 32, 32), generator=torch.manual_seed(0), dtype=torch.uint8)
    stacks = (frames / 255 if as_float else frames).unfold(1, 4, 1).movedim(-1, 2)
    data = endless(2, 40).select("action", ("next", "done"))
    data["pixels"], data["next", "pixels"] = stacks[:, :-1], stacks[:, 1:]
    buffer = ReplayBuffer(80)
    data["index"] = torch.cat([buffer.extend(part) for part in data.split(5, 1)], 1)
    assert buffer.stats()["frames"] == 88
    assert_same(buffer[data["index"]], data)


def test_windows_equal_those_of_multistep():
    data, buffer = steps(3, 40), ReplayBuffer(200, n_step=3, gamma=0.9)
    theirs = MultiStep(0.9, 3)(data.clone())
    ours = buffer[buffer.extend(data)]
    assert torch.equal(ours["next", "observation"], theirs["next", "observation"])
    for key in (("next", "reward"), "steps_to_next_obs", "gamma"):
        torch.testing.assert_close(ours[key].flatten(), theirs[key].flatten())
    assert torch.equal(ours["next", "terminated"], theirs["next", "terminated"])
    # It leaves the other flags as they were at the first step, and we take the last step's.
    for key in (("next", "done"), ("next", "truncated")):
        assert torch.equal(theirs[key], data[key])
        assert not torch.equal(ours[key], data[key])


def test_a_trainer_that_marks_every_step_truncated_cuts_no_window():
    buffer = ReplayBuffer(99, n_step=3, gamma=0.9)
    ReplayBufferTrainer(buffer, flatten_tensordicts=True).extend(endless(2, 4))
    assert buffer[:]["next", "truncated"].all()
    assert buffer[:]["steps_to_next_obs"].flatten().tolist() == [3, 3, 2, 1] * 2


@pytest.mark.parametrize("as_float", [False, True])
def test_compression_changes_no_sample_and_outlasts_a_checkpoint(as_float, tmp_path, capsys):
    frames = torch.zeros(2, 204, 64, 64, dtype=torch.uint8)
    frames.flatten(2)[:, range(204), range(204)] = torch.tensor([[7], [255]], dtype=torch.uint8)
    stacks = (frames / 255 if as_float else frames).unfold(1, 4, 1).movedim(-1, 2)
    data = steps(2, 200)
    data["pixels"], data["next", "pixels"] = stacks[:, :-1], stacks[:, 1:]
    packed, raw = (ReplayBuffer(300, n_step=3, gamma=0.9, compress=x) for x in (True, False))
    for buffer in (packed, raw):
        for part in data.split(100, 1):
            buffer.extend(part)
            buffer.dumps(tmp_path)
            buffer.loads(tmp_path)
        assert main(["inspect", str(tmp_path / "buffer.goreplay")]) == 0
        assert ("compress=True" in capsys.readouterr().out) == (buffer is packed)
    assert packed.stats()["bytes"] < raw.stats()["bytes"] / 3
    assert_same(packed[:], raw[:])


def test_priorities_set_draws_and_weights():
    sampler = Prioritized(alpha=0.5, eps=0)
    buffer = ReplayBuffer(4, sampler=sampler, beta=0.5, batch_size=1000, seed=0)

    def check(priorities):
        sample, info = buffer.sample(return_info=True)
        priorities, slots = torch.tensor(priorities), sample["index"] % 4
        assert (slots.bincount() - 1000 * priorities / priorities.sum()).abs().max() <= 2
        weights = (priorities.min() / priorities[slots]) ** buffer.beta
        torch.testing.assert_close(sample["priority_weight"], weights)
        assert set(info) == {"index", "priority_weight"}

    data = steps(2, 2).set("td_error", torch.tensor([1.0, 4, 9, 16]).view(2, 2, 1))
    buffer.extend(data)
    check([1.0, 2, 3, 4])
    buffer.update_tensordict_priority(buffer[[2, 0]].set("td_error", torch.tensor([[1.0], [25]])))
    check([5.0, 2, 1, 4])
    buffer.update_priority(torch.tensor([1, 3]), torch.tensor([[9.0, 1], [1, -36]]))
    buffer.beta = 1
    check([5.0, 3, 1, 6])
    buffer.add(data[0, 1])
    buffer.update_priority([0, 1], 49)  # the first was overwritten
    check([2.0, 7, 1, 6])
    with pytest.raises(KeyError, match="td_error"):
        buffer.update_tensordict_priority(buffer.sample().exclude("td_error"))
    with pytest.raises(ValueError, match="starts with"):
        buffer.update_priority([1, 2], [1.0, 2, 3])


def test_sampling_follows_the_seed_of_torch():
    def draws(seed):
        torch.manual_seed(seed)
        buffer = ReplayBuffer(50, batch_size=20)
        buffer.extend(steps(50))
        return next(iter(buffer))["index"].tolist()

    assert draws(1) == draws(1) != draws(2)


def setting(key, value):
    return lambda data: data.set(key, value)


LAST_IS_NAN = torch.tensor([[1.0] * 4, [1, 1, 1, float("nan")]])
REFUSED = {
    "expected a TensorDict": lambda data: data.to_dict(),
    "use add": lambda data: data[0, 0],
    "last batch dimension": lambda data: data.refine_names("time", None),
    "exclude.'text'": setting("text", NonTensorData("a", batch_size=(2, 4))),
    "not a NonTensorStack": lambda data: lazy_stack(
        [x.set_non_tensor("a", id(x)) for x in [*data]]
    ),
    "only some": lambda data: lazy_stack([data[0], data[1].set("x", torch.ones(4))]),
    "bfloat16": setting("x", torch.ones(2, 4, dtype=torch.bfloat16)),
    "as a collector": lambda data: data.exclude(("next", "done")),
    "one bool": setting(("next", "done"), torch.ones(2, 4, 2, dtype=torch.bool)),
    "padding": setting(("collector", "mask"), torch.eye(2, 4, dtype=torch.bool)),
    r"new \[\('next', 'x'\)\]": setting(("next", "x"), torch.ones(2, 4)),
    r"missing \['unlike'\], new \['x'\]": lambda data: data.rename_key_("unlike", "x"),
    r"missing \['observation'\]": lambda data: data.exclude("observation"),
    r"missing \['action'\]": lambda data: data.exclude("action"),
    "expected float16": setting("action", torch.ones(2, 4, 2)),
    r"got float32 of shape \(8,\)": setting(("next", "observation"), torch.ones(2, 4, 8)),
    "needs a float32": setting(("next", "reward"), torch.ones(2, 4, 1, dtype=torch.float64)),
    "MultiStep": setting("steps_to_next_obs", torch.ones(2, 4)),
    "cannot follow": setting(("next", "agents", "reward"), torch.ones(2, 4)),
    "finite": setting("td_error", LAST_IS_NAN),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_stored_is_refused_whole(message):
    buffer = ReplayBuffer(99, sampler=Prioritized(), n_step=2, gamma=0.9)
    buffer.extend(steps(2, 4).set("td_error", torch.ones(2, 4)))
    with pytest.raises((TypeError, ValueError), match=message):
        buffer.extend(REFUSED[message](steps(2, 4).set("td_error", torch.ones(2, 4))))
    assert len(buffer) == 8


def test_a_refused_first_batch_leaves_no_trace():
    buffer, data = ReplayBuffer(9), steps(4)
    with pytest.raises(ValueError, match="4096 arrays"):
        buffer.extend(steps(4).update({("next", str(i)): torch.ones(4) for i in range(4100)}))
    assert_same(buffer[buffer.extend(data)], data)


def test_options_are_checked():
    with pytest.raises(TypeError, match="no option 'history_length'"):
        ReplayBuffer(9, history_length=4)
    with pytest.raises(ValueError, match="needs gamma"):
        ReplayBuffer(9, n_step=3)
    with pytest.raises(ValueError, match="give a batch_size"):
        ReplayBuffer(9).sample()


@pytest.mark.parametrize("way", ["dumps", "state_dict", "checkpoint", "pickle"])
@pytest.mark.parametrize("on_disk", [False, True])
def test_a_restored_buffer_samples_the_same(way, on_disk, tmp_path):
    options = {"sampler": Prioritized(), "n_step": 3, "gamma": 0.9}
    options["directory"] = tmp_path if on_disk else None
    buffer, restored = ReplayBuffer(50, **options), ReplayBuffer(50, **options)
    buffer.update_priority(buffer.extend(steps(2, 30)), torch.arange(60.0).view(2, 30))
    path = tmp_path / "saved"
    if way == "dumps":
        buffer.dumps(path)
        restored.loads(path)
    elif way == "state_dict":
        torch.save(buffer.state_dict(), path)
        restored.load_state_dict(torch.load(path, weights_only=True))
    elif way == "checkpoint":
        Checkpoint(replay_buffer=buffer).save(path)
        Checkpoint(replay_buffer=restored).load(path)
    else:
        restored = pickle.loads(pickle.dumps(buffer))
    assert_same(restored.sample(64), buffer.sample(64))
    more = steps(2, 20, seed=1)
    restored.extend(more)
    assert_windows(restored, more, 3, 0.9)


def test_loading_refuses_other_settings_and_a_buffer_with_workers():
    state = ReplayBuffer(9, n_step=2, gamma=0.9).state_dict()
    with pytest.raises(ValueError, match=r"gamma=0\.9"):
        ReplayBuffer(9, n_step=2, gamma=0.5).load_state_dict(state)
    with pytest.raises(ValueError, match="compress=False, and this one True"):
        ReplayBuffer(9, n_step=2, gamma=0.9, compress=True).load_state_dict(state)
    with pytest.raises(RuntimeError, match="before making a collector"):
        ReplayBuffer(9, n_step=2, gamma=0.9, shared=True).share().load_state_dict(state)
    with pytest.raises(ValueError, match="not from goreplay"):
        ReplayBuffer(9).load_state_dict({"_storage": {}})


def test_a_missing_library_says_what_to_install():
    code = "import sys; sys.modules['torch'] = None; import goreplay.integrations.torchrl"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'torchrl" in result.stderr


def test_an_import_error_of_our_own_is_not_blamed_on_torchrl():
    code = "import sys; sys.modules['goreplay.integrations.torchrl._tensordicts'] = None; "
    code += "import goreplay.integrations.torchrl"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "_tensordicts" in result.stderr.splitlines()[-1]


def test_include_info_and_the_error_for_an_empty_buffer_are_torchrls():
    buffer = ReplayBuffer(9, sampler=Prioritized())
    for kind in (ValueError, RuntimeError):
        with pytest.raises(kind, match="empty"):
            buffer.sample(1)
    buffer.extend(steps(4))
    data, info = buffer.sample(2, return_info=True, include_info=False)
    assert set(buffer.sample(2, include_info=True).keys()) - set(data.keys()) == {*info}
    assert len(info) == 2
    with pytest.raises(KeyError, match="include_info"):
        buffer.update_tensordict_priority(data.set("td_error", torch.ones(2)))


def test_a_rollout_is_added_as_consecutive_steps():
    buffer, data = ReplayBuffer(99, n_step=3, gamma=0.9), steps(40).refine_names("time")
    data["index"] = buffer.add(data)
    assert_windows(buffer, [data.rename(None)], 3, 0.9)


@pytest.mark.parametrize("order", [(False, True, False), (True, False, True)])
def test_steps_that_lack_the_policys_keys_show_nan(order, monkeypatch):
    monkeypatch.setattr(_trajectories, "_FILLED_AT_ONCE", 7)
    buffer = ReplayBuffer(99, n_step=3, gamma=0.9, sampler=Prioritized(), prefetch=1)
    data, indices = steps(2, 30), []
    for has_policy, part in zip(order, data.chunk(3, 1), strict=True):
        indices.append(buffer.extend(part.clone() if has_policy else part.exclude("policy")))
        buffer.update_priority(indices[-1], 2.0)
        if not has_policy:
            part["policy", "logit"].fill_(torch.nan)
        assert ("policy" in buffer.sample(1)) == any(order[: len(indices)])
    assert_windows(buffer, data.set("index", torch.cat(indices, 1)), 3, 0.9)
    assert buffer.stats()["priority_total"] == pytest.approx(60 * 2**0.6)


@pytest.mark.parametrize("comes", [False, True])
@pytest.mark.parametrize("dtype", [torch.int64, torch.bool])
def test_a_key_that_cannot_be_nan_may_not_come_or_go(comes, dtype):
    batches = [steps(4).set("visits", torch.ones(4, dtype=dtype)), steps(4)]
    (buffer := ReplayBuffer(99)).extend(first := batches.pop(comes))
    with pytest.raises(ValueError, match=r"only some steps have 'visits'.*exclude"):
        buffer.extend(batches[0])
    assert_same(buffer[:], first)


@SHARING
def test_a_shared_buffer_says_why_it_takes_no_new_keys():
    buffer = ReplayBuffer(99, shared=True)
    buffer.extend(steps(4).exclude("policy"))
    with pytest.raises(ValueError, match="give the first steps these too"):
        buffer.extend(steps(4))


def test_an_axis_of_length_one_may_go():
    buffer, first, second = ReplayBuffer(50), steps(4), steps(4, seed=1)
    expected = second["next", "reward"]
    second["next", "reward"] = expected.squeeze(-1)
    buffer.extend(first)
    assert torch.equal(buffer[buffer.extend(second)]["next", "reward"], expected)


def test_prefetching_gives_the_same_draws_and_does_not_outlast_the_content(tmp_path):
    plain, ahead = (ReplayBuffer(50, batch_size=8, prefetch=x, seed=0) for x in (None, 2))
    for buffer in (plain, ahead):
        buffer.extend(steps(30))
    for _ in range(3):
        assert_same(ahead.sample(), plain.sample())
    assert ahead.stats()["sampled"] == plain.stats()["sampled"] + 2 * 8
    assert len(pickle.loads(pickle.dumps(ahead)).sample(5)) == 5
    plain.empty()
    plain.extend(steps(1))
    plain.dumps(tmp_path)
    ahead.loads(tmp_path)
    assert ahead.sample()["index"].tolist() == [30] * 8


@pytest.mark.parametrize(
    "write",
    [
        "b[:]['next', 'reward'].mul_(10)",
        "b[2:4]['observation'] += 1",
        "b[3]['action'].numpy()[0] = 9",
        "b[:].set_(('next', 'reward'), torch.zeros(6, 1))",
    ],
)
@pytest.mark.parametrize("call", ["len(b)", "b.sample(2)", "b.extend(new)", "b.state_dict()"])
def test_a_write_into_what_would_be_a_view_raises_at_the_next_call(write, call):
    (buffer := ReplayBuffer(6)).extend(data := steps(6))
    exec(write, names := {"b": buffer, "new": steps(1), "torch": torch})
    with pytest.raises(RuntimeError, match=r"changed in place.*`Storage`"):
        exec(call, names)
    assert_same(buffer[:], data)


def test_copies_and_overwritten_steps_may_be_changed():
    (buffer := ReplayBuffer(6)).extend(steps(6))
    old = buffer[:2]
    buffer.extend(steps(2, seed=1))
    before = buffer[:].clone()
    for data in (old, buffer.sample(3), buffer[torch.tensor([4])]):
        data["observation"].zero_()
    assert_same(buffer[:], before)
