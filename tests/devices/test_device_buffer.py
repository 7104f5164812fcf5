"""A ReplayBuffer takes inputs from a second device, and gives its batches there."""

import copy
import itertools
import pickle

import numpy as np
import pytest

from goreplay import Batch, Hindsight, Prioritized, Ragged, ReplayBuffer
from support.device_kit import CPU, assert_as_on_the_cpu, frames, plain, torch

PIXELS = frames(13, 4, 16, 16)
SPACE = {
    "pixels": PIXELS[0].numpy(),
    "achieved_goal": np.zeros(2, np.float32),
    "desired_goal": np.zeros(2, np.float32),
    "points": Ragged((), np.float32),
    "say": str,
}


def seen(t, device=CPU):
    goal = torch.tensor([t, 1.0], device=device)
    points = torch.arange(t % 4, dtype=torch.float32, device=device)
    values = PIXELS[t].to(device), goal, goal * 0, points, "a" * t
    return dict(zip(SPACE, values, strict=True))


def filled(device, inputs=CPU, **options):
    options = {"sampler": Prioritized(), "n_step": 2, "seed": 0, **options}
    buffer = ReplayBuffer(16, device=device, observation_space=SPACE, **options)
    for t in range(12):
        number = torch.tensor(t, device=inputs)
        ends = number % 4 == 3
        step = (
            seen(t, inputs),
            number,
            number / 2,
            seen(12 if ends else t + 1, inputs),
            ends,
            number < 0,
        )
        buffer.add(*step, error=number + 1, extras={"q": number * 1.5}, stream=number * 0)
    return buffer


def goals(inputs):
    def distance(achieved, desired, extras):
        return torch.tensor(achieved - desired, device=inputs).abs().sum(1)

    return Hindsight(distance, compute_terminated=lambda *given: distance(*given) == 0)


READS = {
    "sample": lambda x, at: [x.sample(5), x.sample(2, batches=2), x.sample(2, fields=["action"])],
    "get": lambda x, at: [
        x.get(torch.tensor(ids, device=at), missing="mask") for ids in ([3, -1], [])
    ],
    "get a list": lambda x, at: x.get([*torch.tensor([3, 1], device=at)]),
    "sequences": lambda x, at: [
        x.sample_sequences(3, 3, burn_in=1),
        x.get_sequences(torch.tensor([2], device=at), 4),
    ],
    "episodes": lambda x, at: [x.sample_episodes(2), *x.episodes(), *x.epoch(5)],
    "prefetch": lambda x, at: [*itertools.islice(x.prefetch(600, ahead=2), 3)][-1][:9],
    "hindsight": lambda x, at: [
        x.sample(9, hindsight=goals(at)),
        next(x.prefetch(9, hindsight=goals(at))),
    ],
    "priorities": lambda x, at: x.priorities(torch.arange(4, device=at).view(2, 2)),
    "numbers": lambda x, at: x.sample(
        torch.tensor(3, device=at), beta=torch.tensor(0.5, device=at)
    ),
}


@pytest.mark.parametrize("options", [{}, {"obs_divisor": 255, "history_length": 2}], ids=str)
@pytest.mark.parametrize("read", READS)
def test_reads(second_device, read, options):
    assert_as_on_the_cpu(lambda at: READS[read](filled(at, at, **options), at), second_device)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_pixels_cross_as_bytes(second_device, dtype):
    assert_as_on_the_cpu(
        lambda at: filled(at, obs_dtype=dtype, obs_divisor=3.7).sample(3), second_device
    )
    if second_device.type == "sim":
        from support.simulated_device import sent

        assert {kind for shape, kind in sent if shape == (3, 4, 16, 16)} == {torch.uint8}


@pytest.mark.parametrize("listed", [False, True], ids=["columns", "lists of rows"])
@pytest.mark.parametrize("method", ["extend", "add_vector", "add_vector with a mask"])
@pytest.mark.parametrize("pixels", [PIXELS, frames(13, 4, 84, 84)], ids=["small", "large"])
def test_many_steps_at_once(second_device, pixels, method, listed):
    def program(at):
        buffer, rows = ReplayBuffer(16, sampler=Prioritized()), torch.arange(4, device=at)
        floats, obs = rows.float().requires_grad_() + 1, pixels.to(at).transpose(2, 3)
        step = {"obs": obs[:4], "action": floats.bfloat16(), "reward": floats, "next_obs": obs[1:5]}
        step |= {"terminated": rows == 3, "truncated": rows < 0, "error": floats, "extras": rows}
        if method != "extend":
            step["stream"] = 7 - rows
        if method.endswith("mask"):
            step["where"] = rows != 1
        step = {name: [*x] if listed else x for name, x in step.items()}
        ids = getattr(buffer, method.split()[0])(**step)
        return ids, buffer.get(ids[ids >= 0]), buffer.priorities(ids)

    assert_as_on_the_cpu(program, second_device)


def test_flags_and_rewards_by_agent(second_device):
    def program(at):
        buffer, one = ReplayBuffer(9, device=at), torch.ones(2, device=at)
        for agents, row in itertools.product(["ab", "a"], [0, slice(None)]):
            obs, flags = (dict.fromkeys(agents, x[row]) for x in (one, one < 0))
            add = buffer.add_vector if row else buffer.add
            add(obs, obs, obs, obs, flags, flags, independent=True)
        batch = buffer.get(buffer.ids())
        return batch, batch.target(torch.ones(6, device=at))

    assert_as_on_the_cpu(program, second_device)


def test_updates(second_device):
    def program(at):
        buffer = filled(at)
        batch = buffer.sample(4)
        values = (batch.reward.requires_grad_() + 7)[:, None]
        counts = [
            buffer.update_priorities(batch.ids, values),
            buffer.update_priorities([*batch.ids[:2]], [*values[2:]]),
            buffer.update_rewards(batch.ids, values[:, 0]),
            buffer.update_extras(batch.ids, {"q": values[:, 0]}),
        ]
        return counts, buffer.get(buffer.ids()), buffer.priorities(buffer.ids())

    assert_as_on_the_cpu(program, second_device)


def test_stacks_to_act_on(second_device):
    def program(at):
        buffer = ReplayBuffer(9, device=at, history_length=3, obs_divisor=255)
        obs, zeros, streams = PIXELS.to(at), torch.zeros(2, device=at), torch.tensor([5, 3]).to(at)
        first = buffer.history(obs[0], streams[0])
        buffer.add_vector(obs[:2], zeros, zeros, obs[2:4], zeros, stream=streams)
        stacks = buffer.history(obs[2], streams[0]), buffer.history_vector(obs[2:4], streams)
        buffer.end_episode(streams[1])
        return first, stacks, buffer.get([0, 1])

    assert_as_on_the_cpu(program, second_device)


def test_the_device_is_kept_and_can_be_changed(second_device, tmp_path):
    def program(at):
        buffer, moved = filled(at, obs_divisor=255), filled(None, obs_divisor=255)
        buffer.save(tmp_path / "there"), moved.save(tmp_path / "here")
        next(batches := moved.prefetch(2))
        moved.use_device(at)
        twins = [pickle.loads(pickle.dumps(buffer)), copy.deepcopy(buffer)]
        twins += [
            ReplayBuffer.load(tmp_path / "there"),
            ReplayBuffer.load(tmp_path / "here", device=at),
        ]
        twins.append(ReplayBuffer(16, device=at, observation_space=SPACE, obs_divisor=255))
        twins[-1].extend_from(buffer)
        return next(batches), [twin.get([4, 2]) for twin in twins]

    assert_as_on_the_cpu(program, second_device)


@pytest.mark.parametrize("rows", [[2, 0, 2], 1, [True, False, True], "a list"], ids=str)
@pytest.mark.parametrize("batch_on", [None, "cpu", "the device"])
def test_rows_of_a_batch_by_an_index_on_the_device(second_device, batch_on, rows):
    batch = filled(second_device if batch_on == "the device" else batch_on).get([1, 2, 3])
    if rows == "a list":
        index = [*torch.tensor(rows := [2, 0], device=second_device)]
    else:
        index = torch.tensor(rows, device=second_device)
    assert plain(batch[index], second_device) == plain(batch[rows], second_device)


def test_what_else_a_batch_does(second_device):
    def program(at):
        batch = filled(at).get_sequences([1, 2, 3], 2)
        points, value = batch.obs["points"], torch.ones(3, 2, device=at)
        targets = [batch.target(x) for x in (value, 2, np.ones((3, 2)))]
        targets.append(filled(None).get_sequences([1, 2, 3], 2).target(value))
        ragged = points.padded(-1), points[1, 0], points[batch.valid], [*points]
        return Batch.cat([batch[1:], batch[np.array([0])]]), targets, ragged

    assert_as_on_the_cpu(program, second_device)


@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize("start", [None, "cpu"])
def test_a_batch_arrives_whole_though_its_source_is_dropped(second_device, start, non_blocking):
    def program(at):
        buffer = filled(start)
        return [buffer.sample(40)[::2].to(at, non_blocking=non_blocking) for _ in range(3)]

    assert_as_on_the_cpu(program, second_device)


def test_a_batch_is_whole_as_soon_as_it_is_back(second_device):
    batch = filled(second_device).get([3, 1])
    expected = plain(batch, second_device)
    assert plain(batch.to("cpu", non_blocking=True), CPU) == expected
