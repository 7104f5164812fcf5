"""The CleanRL buffer, in loops that call it as CleanRL's scripts do."""

import copy
from itertools import pairwise

import numpy as np
import pytest

torch = pytest.importorskip("torch")
gym = pytest.importorskip("gymnasium")

from goreplay.integrations.cleanrl import ReplayBuffer  # noqa: E402
from support.adapter_kit import (  # noqa: E402
    ACTIONS,
    BOX,
    OBSERVATIONS,
    Lock,
    Noise,
    assert_opens_the_lock,
    assert_same,
    draw,
)

pytestmark = pytest.mark.usefixtures("one_thread")


def environments(make, count=2, mode="SameStep"):
    def wrapped():
        return gym.wrappers.RecordEpisodeStatistics(make())

    envs = gym.vector.SyncVectorEnv([wrapped] * count, autoreset_mode=mode)
    envs.action_space.seed(0)
    return envs


def buffer_for(envs, size=20, kind=ReplayBuffer, **options):
    spaces = envs.single_observation_space, envs.single_action_space
    options = {"n_envs": envs.num_envs, "handle_timeout_termination": False} | options
    return kind(size, *spaces, "cpu", **options)


def steps(envs, count, key="final_obs"):
    """The arguments of each `add`. Only a truncation gets its real next observation."""
    obs, _ = envs.reset(seed=0)
    for _ in range(count):
        actions = envs.action_space.sample()
        shown, rewards, terminations, truncations, infos = envs.step(actions)
        next_obs = shown.copy()
        if key in infos:
            for i in np.flatnonzero(truncations):
                next_obs[i] = infos[key][i]
        yield obs, next_obs, actions, rewards, terminations, infos
        obs = shown


def fill(buffer, rows):
    for row in rows:
        buffer.add(*row)
    return buffer


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    ("observations", "actions", "n_envs"),
    [("box", "discrete", 1), ("discrete", "multidiscrete", 3), ("doubles", "matrix", 2)],
)
def test_samples_equal_those_of_sb3_whose_buffer_cleanrl_took(
    observations, actions, n_envs, optimize
):
    original = pytest.importorskip("stable_baselines3.common.buffers").ReplayBuffer
    envs = environments(lambda: Noise(OBSERVATIONS[observations], ACTIONS[actions]), n_envs)
    if observations == "doubles":
        envs.single_observation_space = copy.copy(envs.single_observation_space)
        envs.single_observation_space.dtype = np.float32  # as the SAC script does
    ours, theirs = (
        buffer_for(envs, kind=kind, optimize_memory_usage=optimize)
        for kind in (ReplayBuffer, original)
    )
    for seed, step in enumerate(steps(envs, 45)):
        ours.add(*step)
        theirs.add(*step)
        assert (ours.pos, ours.full, ours.size()) == (theirs.pos, theirs.full, theirs.size())
        mine, expected = draw(ours, seed)._asdict(), draw(theirs, seed)._asdict()
        assert expected.pop("discounts") is None
        if optimize:  # the original overwrites a truncation's next observation
            del mine["next_observations"], expected["next_observations"]
        assert_same(mine, expected)


@pytest.mark.parametrize("pass_infos", [True, False])
def test_truncations_keep_their_next_observation(pass_infos):
    envs = environments(lambda: Noise(ends=0, limit=3))
    rows = [(*row[:5], row[5] if pass_infos else {}) for row in steps(envs, 60)]
    buffer = fill(buffer_for(envs, 200, optimize_memory_usage=True), rows)
    follows = {a.tobytes(): b for row in rows for a, b in zip(row[0], row[1], strict=True)}
    obs, _, next_obs, dones, _ = draw(buffer, 0, size=500)
    assert np.array_equal(next_obs, [follows[each.tobytes()] for each in obs.numpy()])
    assert not dones.any()
    assert buffer.stats()["episodes"] == 40
    assert buffer.stats()["unannounced_breaks"] == (0 if pass_infos else 38)


def test_reset_observations_at_terminations_are_let_be():
    envs = environments(lambda: gym.wrappers.TransformReward(Noise(limit=1000), lambda _: 0))
    assert fill(buffer_for(envs), steps(envs, 200)).stats()["starts_from_final_obs"] > 32


@pytest.mark.parametrize("ends", [{"ends": 0.3, "limit": 1000}, {"ends": 0}])
def test_next_step_autoreset_is_refused(ends):
    envs = environments(lambda: Noise(**ends), mode="NextStep")
    with pytest.raises(ValueError, match=r"Next-step autoreset.*SAME_STEP"):
        fill(buffer_for(envs), steps(envs, 100))
    assert fill(buffer_for(envs, 200, check_wiring=False), steps(envs, 100)).full


def test_leaving_out_the_resetting_step_is_let_be():
    envs = environments(lambda: Noise(ends=0.3, limit=1000), 1, "NextStep")
    rows = list(steps(envs, 100))
    fill(buffer_for(envs), (b for a, b in pairwise(rows) if not a[4][0]))


def test_a_script_that_looks_for_the_old_key_is_refused():
    envs = environments(Noise)
    with pytest.raises(ValueError, match=r"bootstrap from the wrong state.*final_obs"):
        fill(buffer_for(envs), steps(envs, 100, key="final_observation"))


@pytest.mark.parametrize("infos", [[{"TimeLimit.truncated": True}], {"TimeLimit.truncated": [1]}])
@pytest.mark.parametrize("handled", [True, False])
def test_one_environment_needs_no_axis_and_may_report_timeouts(infos, handled):
    buffer = ReplayBuffer(1e3, BOX, ACTIONS["discrete"], "cpu", handle_timeout_termination=handled)
    buffer.add(np.zeros(3), np.ones(3), 2, 0.5, True, infos)
    expected = [[[0, 0, 0]], [[2]], [[1, 1, 1]], [[not handled]], [[0.5]]]
    assert [field.tolist() for field in buffer.sample(1)] == expected


def test_a_forgotten_n_envs_is_named():
    envs = environments(Noise)
    buffer = buffer_for(envs, n_envs=1)
    with pytest.raises(ValueError, match="n_envs=1"):
        fill(buffer, steps(envs, 1))
    with pytest.raises(ValueError, match="empty buffer"):
        buffer.sample(1)


def test_it_learns():
    np.random.seed(0)
    torch.manual_seed(0)
    envs = environments(Lock, 4)
    buffer = buffer_for(envs, 1000)
    q_net = torch.nn.Sequential(torch.nn.Linear(5, 16), torch.nn.ReLU(), torch.nn.Linear(16, 2))
    optimizer = torch.optim.Adam(q_net.parameters(), 0.01)
    for time, step in enumerate(steps(envs, 400)):
        buffer.add(*step)
        if time % 20 == 0:
            target_net = copy.deepcopy(q_net).requires_grad_(False)
        data = buffer.sample(64)
        best = target_net(data.next_observations).amax(1, keepdim=True)
        target = data.rewards + 0.8 * (1 - data.dones) * best
        loss = (q_net(data.observations).gather(1, data.actions) - target).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert_opens_the_lock(q_net, 0.8)
