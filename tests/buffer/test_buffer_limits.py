"""The error at each limit names what was too large, in the caller's terms."""

import numpy as np
import pytest

from goreplay import ReplayBuffer, ReplayMemory

HUGE = 2**31


def by_name(count, value):
    return {f"a{number}": value for number in range(count)}


def add(obs=0.0, action=0, reward=0.0, terminated=False, extras=None, **options):
    ReplayBuffer(2, **options).add(obs, action, reward, obs, terminated, extras=extras)


def untouched(size):
    return np.zeros(size, np.uint8)  # which takes no memory until it is written


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (
            {"reward": by_name(4097, 0.0), "terminated": by_name(4097, False)},
            "4096 agents, not 4097",
        ),
        (
            {
                "obs": by_name(4097, 0.0),
                "reward": by_name(4097, 0.0),
                "terminated": by_name(4097, 0),
            },
            "4096 agents, not 4097",
        ),
        ({"reward": by_name(4097, 0.0)}, "a reward can have 4096 entries, not 4097.*one array"),
        ({"obs": by_name(4000, 0.0), "extras": by_name(96, 0)}, "4096 arrays, not 4097"),
    ],
)
def test_too_many(step, message):
    with pytest.raises(ValueError, match=message):
        add(**step)


@pytest.mark.parametrize(
    "call",
    [
        lambda: add(obs=np.broadcast_to(np.uint8(0), HUGE)),
        lambda: add(obs=untouched(HUGE // 1024), history_length=1024),
        lambda: add(action=untouched(HUGE)),
        lambda: ReplayMemory(2).push(huge := untouched(HUGE), 0, huge, 0.0),
    ],
)
def test_an_array_of_2_gb(call):
    with pytest.raises(ValueError, match=f"array or stack must be under 2 GB, and one has {HUGE}"):
        call()


def test_an_observation_that_is_too_large_is_refused_before_it_is_copied():
    with pytest.raises(ValueError, match="must be under 2 GB"):
        add(obs=np.broadcast_to(np.uint8(0), 2**50))


def test_a_step_of_2_gb():
    with pytest.raises(ValueError, match="all but its observations, must be under 2 GB together"):
        add(action=untouched(HUGE // 2), extras=untouched(HUGE // 2))


def test_one_of_is_refused_by_name_and_the_advice_works():
    spaces = pytest.importorskip("gymnasium.spaces")
    either = spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (3,))])
    for space in (either, spaces.Dict(x=either), spaces.Sequence(either)):
        with pytest.raises(TypeError, match=r"OneOf cannot be stored.*flatten_space"):
            ReplayBuffer(2, action_space=space)
    add(action=spaces.flatten(either, either.sample()), action_space=spaces.flatten_space(either))


def test_a_recorded_one_of_is_refused_by_name():
    gym = pytest.importorskip("gymnasium")
    from goreplay.integrations.gymnasium import RecordTransitions

    class Either(gym.Env):
        action_space = gym.spaces.Discrete(2)
        observation_space = gym.spaces.OneOf([action_space, gym.spaces.Box(0, 1, (3,))])

        def reset(self, **options):
            return (1, np.zeros(3, np.float32)), {}

    with pytest.raises(TypeError, match="OneOf cannot be stored"):
        RecordTransitions(Either(), ReplayBuffer(2)).reset()
