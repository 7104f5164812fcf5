"""Each way of putting steps into goreplay, behind one interface, for ways.py.

A way imports its library only when it is made, so a run that leaves it out does not wait for that.
"""

import logging
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

import goreplay

from .feeds import Array, Step

OPTIONS = ("none", "shared", "compress", "rate limit", "agents", "channels last", "priorities")
AGENTS = ("leader", "left", "right")
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "shared": {"shared": True},
    "compress": {"compress": True},
    # With so much slack no call waits, and what is timed is the keeping of the count.
    "rate limit": {"rate_limit": goreplay.RateLimit(1, slack=1e15)},
    "priorities": {"sampler": goreplay.Prioritized()},
}


class Way:
    """A buffer with one option, and the call that adds a step from each environment to it."""

    lacks: tuple[str, ...] = ()  # the options that it does not have
    takes_vectors = True
    add: Callable[..., object]

    def __init__(self, option: str, capacity: int, envs: int, example: Step) -> None:
        self.option, self.envs, self.arguments = option, envs, _ARGUMENTS.get(option, {})

    def pack(self, step: Step) -> tuple[Any, ...]:
        """The arguments of `add`, as a program has them. A lone step has no first axis."""
        raise NotImplementedError

    def sample(self, size: int) -> Step:
        raise NotImplementedError


class Arrays(Way):
    """Under "agents", every argument is a dict by agent, as in PettingZoo."""

    def __init__(self, option: str, capacity: int, envs: int, example: Step) -> None:
        super().__init__(option, capacity, envs, example)
        self.buffer = goreplay.ReplayBuffer(capacity, seed=0, **self.arguments)
        self.add = self.buffer.add if envs == 1 else self.buffer.add_vector

    def leaf(self, value: Any) -> Any:
        return value

    def observation(self, obs: Array) -> Any:
        return self.leaf(obs)

    def whole(self, obs: Any) -> Any:
        """The reverse of `observation`, for a batch."""
        return obs

    def corner(self, obs: Array) -> Array:
        """A leaf of few bytes, which never repeats since it has the serial number."""
        return obs.reshape((self.envs, -1) if self.envs > 1 else -1)[..., -4:].copy()

    def pack(self, step: Step) -> tuple[Any, ...]:
        obs, after = self.observation(step.obs), self.observation(step.next_obs)
        action, reward, ended = map(self.leaf, (step.action, step.reward, step.terminated))
        if self.option != "agents":
            return obs, action, reward, after, ended
        leader, *others = AGENTS
        obs, after = (
            {leader: seen} | {agent: self.leaf(self.corner(array)) for agent in others}
            for seen, array in ((obs, step.obs), (after, step.next_obs))
        )
        truncated = self.leaf(step.terminated & False)
        action, reward, ended, truncated = (
            dict.fromkeys(AGENTS, x) for x in (action, reward, ended, truncated)
        )
        return obs, action, reward, after, ended, truncated

    def sample(self, size: int) -> Step:
        batch: Any = self.buffer.sample(size)
        step = Step(batch.obs, batch.action, batch.reward, batch.next_obs, batch.terminated)
        if self.option == "agents":
            for agent in AGENTS[1:]:
                assert batch.present[agent].all()
                for field in (step.action, step.reward, step.terminated):
                    assert np.array_equal(field[agent], field[AGENTS[0]])
                for obs in (step.obs, step.next_obs):
                    _check_corner(obs[agent], self.whole(obs[AGENTS[0]]))
            step = Step(*(field[AGENTS[0]] for field in step))
        return step._replace(obs=self.whole(step.obs), next_obs=self.whole(step.next_obs))


def _check_corner(corner: Array, obs: Array) -> None:
    assert np.array_equal(corner, obs.reshape(len(obs), -1)[:, -4:])


def _tensor(value: Any) -> Any:
    import torch

    return torch.as_tensor(value)


class Tensors(Arrays):
    def leaf(self, value: Any) -> Any:
        return _tensor(value)


class Dicts(Arrays):
    def observation(self, obs: Array) -> Any:
        return {"seen": obs, "goal": self.corner(obs)}

    def whole(self, obs: Any) -> Any:
        _check_corner(obs["goal"], obs["seen"])
        return obs["seen"]


def _spaces(example: Step) -> tuple[gym.Space[Any], gym.Space[Any]]:
    obs, shape = example.obs, np.shape(example.action)
    actions = gym.spaces.Box(0, 1, shape) if shape else gym.spaces.Discrete(6)
    return gym.spaces.Box(0, 255, obs.shape, obs.dtype), actions


class _Played:
    """An environment that gives the step that it was handed, and so takes next to no time."""

    given: Step
    truncated: Any = False

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        return self.given.obs, {}

    def step(self, action: Any) -> Any:
        given = self.given
        return given.next_obs, given.reward, given.terminated, self.truncated, {}


class _Single(_Played, gym.Env[Any, Any]):
    pass


class _Vector(_Played, gym.vector.VectorEnv[Any, Any, Any]):
    pass


class Recorded(Arrays):
    lacks = ("agents",)

    def __init__(self, option: str, capacity: int, envs: int, example: Step) -> None:
        from goreplay.integrations.gymnasium import RecordTransitions

        super().__init__(option, capacity, envs, example)
        env: Any = _Single() if envs == 1 else _Vector()
        env.observation_space, env.action_space = spaces = _spaces(example)
        if envs > 1:
            env.num_envs, env.truncated = envs, np.zeros(envs, bool)
            env.single_observation_space, env.single_action_space = spaces
            env.observation_space, env.action_space = (
                gym.vector.utils.batch_space(space, envs) for space in spaces
            )
            env.metadata = {"autoreset_mode": gym.vector.AutoresetMode.DISABLED}
        self._env, self._wrapper = env, RecordTransitions(env, self.buffer)
        self._ended, self.add = np.ones(envs, bool), self._step

    def pack(self, step: Step) -> tuple[Any, ...]:
        ended, self._ended = self._ended, np.asarray(step.terminated)
        return step, {"reset_mask": ended} if ended.any() else None

    def _step(self, step: Step, reset: dict[str, Any] | None) -> None:
        self._env.given = step
        if reset:
            self._wrapper.reset(options=reset)
        self._wrapper.step(step.action)


class CleanRL(Way):
    lacks: tuple[str, ...] = ("shared", "rate limit", "agents", "priorities")

    def __init__(self, option: str, capacity: int, envs: int, example: Step) -> None:
        super().__init__(option, capacity, envs, example)
        self.buffer = self.make(capacity, *_spaces(example), "cpu", envs)
        self.add = self.buffer.add

    def make(self, *arguments: Any) -> Any:
        from goreplay.integrations.cleanrl import ReplayBuffer

        self.infos: Any = {}
        return ReplayBuffer(*arguments, **self.arguments)

    def pack(self, step: Step) -> tuple[Any, ...]:
        if self.envs == 1:
            step = Step(*(np.asarray(field)[None] for field in step))
        return step.obs, step.next_obs, step.action, step.reward, step.terminated, self.infos

    def sample(self, size: int) -> Step:
        b = self.buffer.sample(size)
        return Step(b.observations, b.actions, b.rewards, b.next_observations, b.dones)


class SB3(CleanRL):
    lacks = ("shared", "rate limit", "agents")

    def make(self, *arguments: Any) -> Any:
        from goreplay.integrations.sb3 import ReplayBuffer

        self.infos = [{"TimeLimit.truncated": False} for _ in range(self.envs)]
        if self.option == "priorities":  # as PrioritizedDQN makes its buffer
            return ReplayBuffer(*arguments, _sampler=self.arguments["sampler"])
        return ReplayBuffer(*arguments, **self.arguments)


class TorchRL(Way):
    lacks: tuple[str, ...] = ("rate limit", "agents")

    def __init__(self, option: str, capacity: int, envs: int, example: Step) -> None:
        from goreplay.integrations import torchrl

        # TorchRL logs to stdout, where a measuring process writes its results.
        logging.getLogger("torchrl").setLevel(logging.WARNING)
        super().__init__(option, capacity, envs, example)
        self.open(torchrl, capacity)

    def open(self, integration: Any, capacity: int) -> None:
        self.buffer = integration.ReplayBuffer(capacity, **self.arguments)
        self.add = self.buffer.add

    def pack(self, step: Step) -> tuple[Any, ...]:
        from tensordict import TensorDict

        obs, action, reward, after, done = map(_tensor, step)
        following = {"observation": after, "reward": reward[..., None], "done": done[..., None]}
        return (TensorDict({"observation": obs, "action": action, "next": following}, done.shape),)

    def sample(self, size: int) -> Step:
        b = self.buffer.sample(size)
        after = b["next"]
        return Step(
            b["observation"], b["action"], after["reward"], after["observation"], after["done"]
        )


class Storage(TorchRL):
    """The time includes that of TorchRL's own buffer, writer and sampler."""

    lacks = ("shared", "rate limit", "agents")

    def open(self, integration: Any, capacity: int) -> None:
        from torchrl import data

        storage = integration.Storage(capacity, compress=self.option == "compress")
        prioritized = self.option == "priorities"
        sampler = data.PrioritizedSampler(capacity, 0.6, 0.4) if prioritized else None
        self.buffer = data.ReplayBuffer(storage=storage, sampler=sampler)
        self.add = self.buffer.add if self.envs == 1 else self.buffer.extend


class DropIn(Way):
    """ReplayMemory, or PrioritizedReplayBuffer."""

    lacks = ("shared", "rate limit", "agents")
    takes_vectors = False

    def __init__(self, option: str, capacity: int, envs: int, example: Step) -> None:
        super().__init__(option, capacity, envs, example)
        self.memory: Any = (
            goreplay.PrioritizedReplayBuffer(capacity, 1e8, 0)
            if option == "priorities"
            else goreplay.ReplayMemory(capacity, **self.arguments)
        )
        self.add = self.memory.push

    def pack(self, step: Step) -> tuple[Any, ...]:
        state, action, reward, after, _ = (_tensor(field)[None] for field in step)
        return state, action, None if step.terminated else after, reward

    def sample(self, size: int) -> Step:
        batch = self.memory.sample_batch(size)
        b = batch[0] if self.option == "priorities" else batch
        step = Step(b.state, b.action, b.reward, b.next_state, ~b.non_final_mask)
        # An episode's last observation is never pushed, so those steps cannot be compared.
        return Step(*(field[b.non_final_mask] for field in step))


WAYS: dict[str, type[Way]] = {
    "arrays": Arrays,
    "tensors": Tensors,
    "dicts": Dicts,
    "RecordTransitions": Recorded,
    "SB3": SB3,
    "CleanRL": CleanRL,
    "TorchRL": TorchRL,
    "Storage": Storage,
    "drop-in": DropIn,
}
