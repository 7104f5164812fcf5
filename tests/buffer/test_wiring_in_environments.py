"""The checks of the wiring on real environments: no right loop raises, and wrong ones do."""

import copy
import itertools

import pytest

from goreplay import ReplayBuffer

gym = pytest.importorskip("gymnasium")
from goreplay.integrations.gymnasium import RecordTransitions  # noqa: E402

CLASSIC = ["CartPole", "MountainCar", "MountainCarContinuous", "Pendulum", "Acrobot"]
TOY_TEXT = ["FrozenLake", "FrozenLake8x8", "Taxi", "CliffWalking", "Blackjack"]
MINIGRID = [f"MiniGrid-{x}" for x in ("Empty-5x5", "DoorKey-5x5", "LavaGapS5", "Fetch-5x5-N2")]
ATARI = ["ALE/Breakout", "ALE/MontezumaRevenge", "ALE/SpaceInvaders"]


def make(name, limit=None):
    if name in MINIGRID:
        pytest.importorskip("minigrid")
    options = {}
    if name in ATARI:
        gym.register_envs(pytest.importorskip("ale_py"))
        options = {"obs_type": "grayscale", "frameskip": 8}
    newest = max(x for x in gym.registry if x.rpartition("-v")[0] == name)
    return gym.make(newest, max_episode_steps=limit, **options)


def policies(env):
    """A random one, and some that are stuck on one action."""
    env.action_space.seed(0)
    stuck = range(min(env.action_space.n, 3)) if hasattr(env.action_space, "n") else [[0.0]]
    return [env.action_space.sample, *(lambda x=x: x for x in stuck)]


def record(env, policy, count):
    """Each step, with the observation after any reset, and whether it has cost a life."""
    obs, info = env.reset(seed=0)
    for _ in range(count):
        lives, action = info.get("lives", 0), policy()
        next_obs, reward, terminated, truncated, info = env.step(action)
        after, lost = copy.deepcopy(next_obs), info.get("lives", 0) < lives
        step = (obs, action, reward, after, terminated, truncated)
        if terminated or truncated:
            after, info = env.reset()
        yield step, after, lost
        obs = after


RIGHT_LOOPS = [
    lambda step, after, lost: step,
    # CleanRL's, which fetches the final observation only at a truncation.
    lambda step, after, lost: (*step[:3], after if step[4] else step[3], *step[4:]),
    # One that says nothing of truncations.
    lambda step, after, lost: step[:5],
    # Terminal on life loss, by itself and in CleanRL's loop.
    lambda step, after, lost: (*step[:4], step[4] or lost, step[5]),
    lambda step, after, lost: (*step[:3], after if step[4] else step[3], step[4] or lost, step[5]),
]


@pytest.mark.parametrize("limit", [None, 12])
@pytest.mark.parametrize("name", CLASSIC + TOY_TEXT + MINIGRID + ATARI)
def test_no_right_loop_raises(name, limit):
    env, count = make(name, limit), 300 if limit else 1100
    for policy in policies(env):
        buffers = [ReplayBuffer(8, history_length=2, n_step=2) for _ in RIGHT_LOOPS]
        for recorded in record(env, policy, count):
            for buffer, loop in zip(buffers, RIGHT_LOOPS, strict=True):
                buffer.add(*loop(*recorded))
        assert {buffer.stats()["added"] for buffer in buffers} == {count}


@pytest.mark.parametrize("name", ["Taxi", "Blackjack", *MINIGRID])
def test_environments_may_share_a_stream_if_steps_are_read_one_at_a_time(name):
    env = make(name, 12)
    for policy in policies(env):
        recorded = [*record(env, policy, 900)]
        for loop in RIGHT_LOOPS[:2]:
            buffer = ReplayBuffer(8)
            for t in range(900):
                buffer.add(*loop(*recorded[t % 3 * 300 + t // 3]))
            assert len(buffer.sample(2).ids) == 2


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("name", ["CartPole", "FrozenLake", "Blackjack", "MiniGrid-Empty-5x5"])
def test_no_recorded_vector_environment_raises(name, mode):
    envs = gym.vector.SyncVectorEnv([lambda: make(name, 12)] * 4, autoreset_mode=mode)
    for policy in policies(envs.envs[0]):
        with_steps = ReplayBuffer(8, n_step=2)
        wrapper = RecordTransitions(envs, with_steps)
        wrapper.reset(seed=0)
        for _ in range(300):
            wrapper.step([policy() for _ in range(4)])
        assert with_steps.stats()["added"] > 500


def naive_loop(envs, episodes):
    """The loop that most people write first, for so many episodes of each environment."""
    buffer, (obs, _), left = ReplayBuffer(100), envs.reset(seed=0), episodes * envs.num_envs
    envs.action_space.seed(0)
    while left > 0:
        action = envs.action_space.sample()
        next_obs, reward, terminated, truncated, _ = envs.step(action)
        buffer.add_vector(obs, action, reward, next_obs, terminated, truncated)
        obs, left = next_obs, left - (terminated | truncated).sum()


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize(
    ("name", "limit", "mode"),
    [
        *[(x, None, "NextStep") for x in ("CartPole", "Pendulum", "FrozenLake", "Blackjack")],
        *[(x, 20, "SameStep") for x in [*CLASSIC, "Taxi", "FrozenLake8x8"]],
        *itertools.product(
            ["MiniGrid-DoorKey-5x5", "ALE/Breakout"], [20], ["NextStep", "SameStep"]
        ),
    ],
)
def test_an_unhandled_autoreset_is_refused_in_the_first_episodes(name, limit, mode, count):
    envs = gym.vector.SyncVectorEnv([lambda: make(name, limit)] * count, autoreset_mode=mode)
    with pytest.raises(ValueError, match="autoreset"):
        naive_loop(envs, 20)


def test_a_vector_environment_that_does_not_copy_is_refused():
    envs = gym.vector.SyncVectorEnv([lambda: make("Pendulum")] * 2, copy=False)
    with pytest.raises(ValueError, match="in place"):
        naive_loop(envs, 1)
