"""A value of every class that a program can pickle, and a way to tell if a copy goes on alike.

In tests/, `python -m support.pickle_specimens NUMBER` stores them. Never replace a stored file.
"""

import functools
import gzip
import pickle
import sys
from pathlib import Path

# This comes first because it skips without TorchRL, and undoes a side effect of importing it.
from support.torchrl_kit import played, rl

# isort: split
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import goreplay
from goreplay.integrations import cleanrl, torchrl
from goreplay.integrations.gymnasium import RecordTransitions
from support import own_types, record_specimens, specimens
from support.container_kit import stack

sb3 = pytest.importorskip("stable_baselines3") and pytest.importorskip("goreplay.integrations.sb3")

FOLDER = Path(__file__).parents[1] / "integrations"
BOX = spaces.Box(0, 99, (2,))
GOALS = spaces.Dict(observation=BOX, achieved_goal=BOX, desired_goal=BOX)


class Clock(gym.Env):
    """Stored pickles name it and `Clocks`."""

    observation_space, action_space, time = spaces.Tuple([BOX, BOX]), spaces.Discrete(2), 0

    def reset(self, **options):
        return self.step(0)[0], {}

    def step(self, action):
        self.time += 1
        return (np.float32([self.time, action]),) * 2, 1.0, False, False, {}


class Clocks(gym.vector.VectorEnv):
    num_envs, single_observation_space, single_action_space, time = 2, BOX, spaces.Discrete(2), 0

    def __init__(self):
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}

    def reset(self, **options):
        return self.step([0, 1])[0], {}

    def step(self, actions):
        self.time += 1
        return np.float32([[self.time, x] for x in actions]), [1, 2], [0, 0], [0, 0], {}


def _recorder(kind, action):
    def build():
        env = RecordTransitions(kind(), buffer := goreplay.ReplayBuffer(9, n_step=2, seed=0))
        env.reset()
        env.step(action)
        return env, buffer

    def use(pair):
        pair[0].step(action)
        return vars(pair[1].get(pair[1].ids()))

    return build, use


def _add_row(buffer, n):
    obs, after = (dict.fromkeys(GOALS.keys(), np.float32([[at, 0]])) for at in (n, n + 1))
    buffer.add(obs, after, [n % 2], [n], [False], [{}])
    return buffer


def _lockstep(kind, *arguments):
    def build():
        buffer = kind(9, GOALS, spaces.Discrete(2), *arguments, device="cpu")
        buffer.rewards[7] = 5  # a row without steps keeps this in an array of its own
        return functools.reduce(_add_row, range(3), buffer)

    return build, lambda x: [_add_row(x, 3).rewards[:], x.next_observations["observation"][:]]


def _cleanrl_samples():
    specimens.seed()
    return _lockstep(cleanrl.ReplayBuffer)[0]().sample(2)


def _extended(buffer, start):
    steps = played(start, start + 3).exclude("agents")
    steps["next", "done"] = steps["next", "done"] & False  # so that a trajectory stays open
    steps["next", "terminated"] = steps["next", "done"]
    buffer.extend(steps)
    return buffer


def _torchrl(make):
    return lambda: _extended(make(), 0), lambda x: _extended(x, 3)[:].to_dict()


def _varying_batch():
    points = spaces.Sequence(BOX, stack=True)
    space = spaces.Dict(points=points, graph=spaces.Graph(BOX, BOX))
    graph = spaces.GraphInstance(*np.ones((2, 1, 2), np.float32), np.int32([[0, 0]]))
    obs = {"points": np.ones((3, 2), np.float32), "graph": graph}
    (buffer := goreplay.ReplayBuffer(2, observation_space=space)).add(obs, 0, 0, obs, True)
    return buffer.sample(1)


def _own_types():
    items = [own_types.Frozen(stack(0), 1), own_types.Plain(stack(1), 2)]
    return goreplay.List(items, by_value=[own_types.Plain])


def _layouts():
    arrays = [goreplay.zeros(shape, np.uint8) for shape in ((9, 2), (2, 40, 4, 32, 32))]
    for array in arrays:
        array[1, 1] = 7
    return arrays


def _of(module, names):
    return {
        x: (functools.partial(module.build, x), functools.partial(module.continuation, x))
        for x in names
    }


def _options():
    ragged = goreplay.Ragged((2,), np.float32)
    hindsight = goreplay.Hindsight(max)
    return goreplay.Uniform(), goreplay.Prioritized(), goreplay.RateLimit(1), hindsight, ragged


SPECIMENS = {
    **_of(specimens, specimens.SPECIMENS),
    **_of(record_specimens, record_specimens.IN_PICKLES),
    "options": (_options, repr),
    "batch": (_varying_batch, lambda batch: [repr(batch), batch.obs["points"].values]),
    "transitions": (lambda: specimens.build("plain").sample(2), list),
    "transition batch": (lambda: specimens.build("plain").sample_batch(2), vars),
    "recorder": _recorder(Clock, 1),
    "vector recorder": _recorder(Clocks, np.array([0, 1])),
    "cleanrl": _lockstep(cleanrl.ReplayBuffer),
    "cleanrl samples": (_cleanrl_samples, lambda samples: samples._asdict()),
    "sb3": _lockstep(sb3.ReplayBuffer),
    "sb3 hindsight": _lockstep(sb3.HerReplayBuffer, None),
    "torchrl": _torchrl(lambda: torchrl.ReplayBuffer(9, seed=0)),
    "torchrl storage": _torchrl(lambda: rl.ReplayBuffer(storage=torchrl.Storage(9))),
}
# The release that wrote the first file had none of these.
NEWER = {
    "own types": (_own_types, lambda items: [x.state for x in items]),
    "zeros of each layout": (_layouts, lambda arrays: [x[:2] for x in arrays]),
}


def stored(number):
    return pickle.loads(gzip.decompress((FOLDER / f"classes{number}.pkl.gz").read_bytes()))


if __name__ == "__main__":
    from support.pickle_specimens import NEWER, SPECIMENS  # so that no pickle names `__main__`

    wanted = SPECIMENS if sys.argv[1] == "1" else SPECIMENS | NEWER
    pickles = {name: pickle.dumps(build(), 2) for name, (build, _) in wanted.items()}
    with (FOLDER / f"classes{sys.argv[1]}.pkl.gz").open("xb") as file:
        file.write(gzip.compress(pickle.dumps(pickles, 4), mtime=0))
