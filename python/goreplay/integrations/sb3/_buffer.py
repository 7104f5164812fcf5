"""The replay buffer for Stable-Baselines3's off-policy algorithms."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common import buffers
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from ...batch import Batch
from ...samplers import Uniform
from .._api import Array, checks
from .._lockstep import Lockstep
from ._algorithms import agreed_gamma

_UNIFORM = Uniform()
_OF_HINDSIGHT = {("dones", None), ("timeouts", None), ("next_observations", "achieved_goal")}


class ReplayBuffer(Lockstep, buffers.ReplayBuffer):
    """Pass as `replay_buffer_class`. It draws what SB3's own would, and stores each frame once.

    Shapes broadcast and reshape as in SB3. With `n_steps`, `discounts` is 0 where `dones` is 1.
    `stats()["sampled"]` leaves out uniform draws. A buffer that is loaded with another number of
    environments can be sampled, and not added to. A subclass may not override a method that is
    never called here, such as `_sample_goals`, unless its own `sample` calls it.

    The arrays, such as `rewards`, hold no memory. An integer or a slice gives a real view, an array
    of indices reads only its rows, and anything else, such as `.mean()`, reads them all. While a
    view is held, each sample first compares the rows that it draws. After `reset()` the arrays show
    zeros, except in such rows. `add` takes the lock that all `goreplay.zeros` share.

    After `rewards = x`, a NumPy array `x` is the buffer's own, as in SB3, and an earlier view keeps
    the old values. Its memory is freed once you drop it. Any other value is copied. The dtype
    stays, so floats round, and what does not fit an integer raises TypeError. `dones` and
    `timeouts` take only 0 and 1: another value that is written through a view raises ValueError
    from a later call, before it is used. Sizes and spaces cannot be assigned.

    Args:
        buffer_size, observation_space, action_space, device, n_envs: as in SB3, which passes them.
        optimize_memory_usage: draw as SB3 does with this option. It saves no more memory.
        handle_timeout_termination: as in SB3.
        n_steps: the window of returns. Give it in `replay_buffer_kwargs`.
        gamma: their discount. By default it is that of the algorithm that builds the buffer.
        options: goreplay.ReplayBuffer's `directory`, `compress` and `check_wiring`.

    Raises:
        TypeError: an option is unknown, or a space is not one array or, for observations, a flat
            Dict.
        ValueError: a number is out of range, `n_steps` or `gamma` disagrees with the algorithm's,
            or `n_steps` is above 1 and there is no `gamma`.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: Any,
        action_space: Any,
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_steps: int = 1,
        gamma: float | None = None,
        **options: Any,
    ) -> None:
        self.n_steps = checks.count("n_steps", n_steps, checks.MAX_BATCH)
        self.gamma = agreed_gamma(self.n_steps, gamma)
        sampler = options.pop("_sampler", _UNIFORM)  # from PrioritizedDQN
        self._open(buffer_size, observation_space, action_space, n_envs, sampler, options)
        self._table().linked = self.n_steps > 1
        # Skip the constructor of SB3's ReplayBuffer, which would allocate its own arrays.
        buffers.BaseBuffer.__init__(
            self, self.buffer_size, observation_space, action_space, device, self.n_envs
        )
        self._set_modes(optimize_memory_usage, handle_timeout_termination)

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        """Add a copy of one step from each environment.

        Args:
            obs, next_obs, action, reward: each with a row for each environment. All but `action`
                may also be one for all.
            done: for each environment, whether its episode has ended.
            infos: a dict for each environment. "TimeLimit.truncated" marks a truncation.

        Raises:
            TypeError, ValueError: a value does not fit its space, or the number of environments.
            ValueError: the run's first steps show that the loop is wired wrongly.
        """
        timeout = self._timeouts(infos) if self.handle_timeout_termination else None
        self._add_row(obs, next_obs, action, reward, done, timeout)

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """Draw steps uniformly, with `numpy.random`.

        Args:
            batch_size: how many.
            env: normalizes the observations and rewards, if it is given.

        Returns:
            SB3's ReplayBufferSamples, or DictReplayBufferSamples for a Dict space.

        Raises:
            ValueError: the buffer is empty.
        """
        self._check_filled()
        return super().sample(checks.integer("batch_size", batch_size, 1, checks.MAX_BATCH), env)

    def _get_samples(self, batch_inds: Array, env: VecNormalize | None = None) -> Any:
        ids = self._draw_ids(batch_inds)
        return self._samples(self._steps.get(ids, n_step=self.n_steps, gamma=self._gamma()), env)

    def _draw_in_engine(self, batch_size: int, **options: Any) -> Batch:
        """Draw with the engine's sampler, which gets its randomness from numpy.random."""
        self._table().reseed(int(np.random.randint(2**63, dtype=np.uint64)))
        options |= {"n_step": self.n_steps, "gamma": self._gamma()}
        if not self._has_views():
            return self._steps.sample(batch_size, **options)
        # The rows that are drawn are compared afterwards, but goals come from other rows too.
        self._sync_views(np.empty(0, np.int64))
        self._sync_views(only=_OF_HINDSIGHT if "hindsight" in options else ())
        batch = self._steps.sample(batch_size, **options)
        if not self._sync_views(self._window_rows((batch.ids - self._first_id) // self.n_envs)):
            return batch
        if "hindsight" in options:  # it cannot be read again, so draw another
            self._sync_views()
            return self._steps.sample(batch_size, **options)
        again = self._steps.get(batch.ids, n_step=self.n_steps, gamma=self._gamma())
        again.weights = batch.weights
        return again

    def _gamma(self) -> float:
        if self.gamma is None and self.n_steps > 1:
            raise ValueError(f"n_steps={self.n_steps} needs gamma: set it to the algorithm's")
        return 1.0 if self.gamma is None else self.gamma

    def _samples(self, batch: Batch, env: VecNormalize | None) -> Any:
        kind = DictReplayBufferSamples if isinstance(batch.obs, dict) else ReplayBufferSamples
        return kind(
            observations=self._tensors(self._normalize_obs(batch.obs, env)),
            actions=self._tensors(batch.action),
            next_observations=self._tensors(self._normalize_obs(batch.next_obs, env)),
            dones=self._tensors(batch.terminated.astype(np.float32)[:, None]),
            rewards=self._tensors(self._returns(batch, env)),
            # With None the algorithm uses its own gamma, and so follows a callback that changes it.
            discounts=self._tensors(batch.discount[:, None]) if self.n_steps > 1 else None,
        )

    def _returns(self, batch: Batch, env: VecNormalize | None) -> Array:
        is_overridden = self._normalize_reward is not buffers.BaseBuffer._normalize_reward
        if self.n_steps == 1 or not (is_overridden or (env is not None and env.norm_reward)):
            return self._normalize_reward(batch.reward[:, None], env)
        # VecNormalize clips each reward, as an override may, so neither can be given their sum.
        steps = self._steps.get_sequences(batch.ids, self.n_steps)
        rewards = np.where(steps.ids < 0, 0, self._normalize_reward(steps.reward, env))
        returns: Array = rewards @ self._gamma() ** np.arange(self.n_steps)
        return returns.astype(np.float32)[:, None]

    def _tensors(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._tensors(item) for key, item in value.items()}
        return self.to_torch(value, copy=False)
