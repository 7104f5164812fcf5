"""Stable-Baselines3's HerReplayBuffer, on the engine's hindsight."""

import copy
from typing import Any

import numpy as np
import torch
from stable_baselines3 import her
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from stable_baselines3.her.goal_selection_strategy import GoalSelectionStrategy

from ...hindsight import Hindsight
from .._api import Array, Uncalled, checks
from ._algorithms import building_algorithm
from ._buffer import ReplayBuffer

_STRATEGIES = [x.name.lower() for x in GoalSelectionStrategy]


class HerReplayBuffer(ReplayBuffer, her.HerReplayBuffer):
    """Pass as `replay_buffer_class`, where you would pass SB3's class of this name.

    Args:
        buffer_size, observation_space, action_space, env, device, n_envs: SB3 passes these.
        optimize_memory_usage: has no effect.
        handle_timeout_termination, n_sampled_goal, goal_selection_strategy, copy_info_dict: as in
            SB3.
        options: goreplay.ReplayBuffer's `directory`, `compress` and `check_wiring`.

    Raises:
        TypeError: an option is unknown, or the observations are not a flat Dict.
        ValueError: a number is out of range, the strategy is unknown, an observation has no goals,
            or the algorithm has `n_steps`.
    """

    _JOINS_EPISODES = False  # SB3's goals stay within the episodes as they were added
    _get_samples: Any = Uncalled("sample")
    _get_real_samples: Any = Uncalled("sample")
    _get_virtual_samples: Any = Uncalled("sample")
    _sample_goals: Any = Uncalled("sample")
    _compute_episode_length: Any = Uncalled("add", lambda self, env_idx: None)  # nothing to record

    def __init__(
        self,
        buffer_size: int,
        observation_space: Any,
        action_space: Any,
        env: VecEnv,
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_sampled_goal: int = 4,
        goal_selection_strategy: GoalSelectionStrategy | str = "future",
        copy_info_dict: bool = False,
        **options: Any,
    ) -> None:
        if options.get("n_steps", getattr(building_algorithm(), "n_steps", 1)) != 1:
            raise ValueError("HerReplayBuffer has no n-step returns: leave n_steps out")
        if not {"achieved_goal", "desired_goal"} <= {*getattr(observation_space, "keys", tuple)()}:
            raise ValueError("HerReplayBuffer needs a Dict with 'achieved_goal' and 'desired_goal'")
        strategy = getattr(goal_selection_strategy, "name", goal_selection_strategy)
        strategy = checks.choice("goal_selection_strategy", str(strategy).lower(), *_STRATEGIES)
        self.goal_selection_strategy = GoalSelectionStrategy[strategy.upper()]
        self.n_sampled_goal = n_sampled_goal
        self.env, self.copy_info_dict = env, checks.flag("copy_info_dict", copy_info_dict)
        arguments = device, n_envs, optimize_memory_usage, handle_timeout_termination
        super().__init__(buffer_size, observation_space, action_space, *arguments, **options)
        self._table().linked = True
        self.infos = np.full((self.buffer_size, self.n_envs), {}, object)

    @property
    def n_sampled_goal(self) -> Any:
        """New goals for each old one. It is `her_ratio` in other words, and can be assigned."""
        return round(self.her_ratio / (1 - self.her_ratio), 9)

    @n_sampled_goal.setter
    def n_sampled_goal(self, count: float) -> None:
        self.her_ratio = 1 - 1 / (checks.real("n_sampled_goal", count, 0) + 1)

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        """As in `ReplayBuffer`. With `copy_info_dict`, it keeps the `infos` too."""
        row = self.pos
        if self.copy_info_dict:  # first, so that no step is stored without its info
            kept = self._spread("infos", np.array(infos, object), (self.n_envs,))
        super().add(obs, next_obs, action, reward, done, infos)
        if self.copy_info_dict:
            self.infos[row] = kept

    def _extras(self) -> Array:
        """Each step's place in `infos`."""
        return self.pos * self.n_envs + np.arange(self.n_envs, dtype=np.int32)

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """Draw steps uniformly, and give a share of them a goal that their episode has achieved.

        Args:
            batch_size: how many.
            env: normalizes the observations and rewards, if it is given.

        Returns:
            SB3's DictReplayBufferSamples.

        Raises:
            ValueError: the buffer is empty, or was unpickled and has had no `set_env`.
        """
        if self.env is None:
            raise ValueError("this buffer needs an environment for its rewards: call set_env")
        if self.n_steps != 1:
            raise ValueError("HerReplayBuffer has no n-step returns")
        strategy: Any = self.goal_selection_strategy.name.lower()
        hindsight = Hindsight(self._compute_reward, strategy=strategy, ratio=self.her_ratio)
        return self._samples(self._draw_in_engine(batch_size, hindsight=hindsight), env)

    def _compute_reward(self, achieved: Array, desired: Array, places: Array) -> Any:
        assert self.env
        kept = self.copy_info_dict
        infos: Any = (
            copy.deepcopy(self.infos.flat[places]) if kept else [{} for _ in range(len(places))]
        )
        return self.env.env_method("compute_reward", achieved, desired, infos, indices=[0])[0]

    # SB3 keeps the next three up to date as it adds. Here they follow from `dones`, for its own
    # `truncate_last_trajectory` and for other code that reads them.

    @property
    def ep_start(self) -> Array:  # type: ignore[override]
        """For each step, the row in which its episode starts."""
        return self._episodes()[0]

    @property
    def ep_length(self) -> Array:  # type: ignore[override]
        """For each step, the length of its episode, or 0 unless that is finished and whole."""
        return self._episodes()[1]

    @property
    def _current_ep_start(self) -> Array:  # type: ignore[override]
        last = self.pos - 1
        return np.where(self.dones[last] + (not self._held_rows()), self.pos, self.ep_start[last])

    def _episodes(self) -> tuple[Array, Array]:
        size, found = self._held_rows(), np.zeros((2, self.buffer_size, self.n_envs), np.int64)
        rows = (self.pos + np.arange(-size, 0)) % self.buffer_size  # oldest first
        for env, dones in enumerate(self.dones[rows].T):
            ends = np.flatnonzero(dones) + 1
            starts, episode = np.append(0, ends), np.searchsorted(ends, np.arange(size), "right")
            lengths = np.append(ends - starts[:-1], 0)
            lengths[0] *= self._next_id() - self._first_id <= self.buffer_size * self.n_envs
            found[:, rows, env] = rows[starts[episode]], lengths[episode]
        found.flags.writeable = False
        return found[0], found[1]
