"""The replay buffer that CleanRL's DQN and SAC scripts call."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...samplers import Uniform
from .._api import Uncalled, checks, device_name, stored
from .._lockstep import Lockstep

try:
    import torch
except ImportError as error:
    raise ImportError(
        "goreplay.integrations.cleanrl needs PyTorch: run `pip install torch`"
    ) from error

__all__ = ["ReplayBuffer"]


@stored
class _Samples(NamedTuple):
    observations: Any
    actions: torch.Tensor
    next_observations: Any
    dones: torch.Tensor
    rewards: torch.Tensor


class ReplayBuffer(Lockstep):
    """Import in place of CleanRL's. It draws what that would, and stores each frame once.

    Samples are single steps, so none crosses a truncation that the script did not announce. A
    subclass may not override `_get_samples` or `to_torch`, which are never called here.

    Args:
        buffer_size: the most steps to keep, from all environments together.
        observation_space, action_space: those of a single environment.
        device: where samples go. "auto" is the GPU if there is one.
        n_envs: how many steps each `add` brings.
        optimize_memory_usage: draw as CleanRL's does with this option. It saves no more memory.
        handle_timeout_termination: take "TimeLimit.truncated" in `infos` for a truncation.
        options: goreplay.ReplayBuffer's `directory`, `compress` and `check_wiring`.

    Raises:
        TypeError: an option is unknown, or a space is not one array or, for observations, a flat
            Dict.
        ValueError: a size is out of range, or torch cannot use the device.
    """

    _get_samples, to_torch = Uncalled("sample"), Uncalled("sample")

    def __init__(
        self,
        buffer_size: int,
        observation_space: Any,
        action_space: Any,
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        **options: Any,
    ) -> None:
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        self.device = torch.device(str(device_name(device or "cpu")))
        self._open(buffer_size, observation_space, action_space, n_envs, Uniform(), options)
        self.observation_space, self.action_space = observation_space, action_space
        self._set_modes(optimize_memory_usage, handle_timeout_termination)

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        """Add a copy of one step from each environment.

        Args:
            obs, next_obs, action, reward: each with a row for each environment. All but `action`
                may also be one for all.
            done: for each environment, whether its episode has terminated.
            infos: a dict of arrays, or a list of dicts. Truncations are read from it.

        Raises:
            TypeError, ValueError: a value does not fit its space, or the number of environments.
            ValueError: the run's first steps show that the loop is wired wrongly.
        """
        timeout = self._timeouts(infos) if self.handle_timeout_termination else None
        is_mapping = type(infos) is dict or isinstance(infos, Mapping)  # the first is far quicker
        if is_mapping and infos:
            # CleanRL's scripts do not pass truncations, so the only sign of one is the masks that
            # Gymnasium puts in `infos` at an episode's end.
            for key in ("_episode", "_final_obs", "_final_observation"):
                if key in infos:
                    cut = self._flags(f"infos[{key!r}]", infos[key]) > self._flags("done", done)
                    timeout = cut if timeout is None else timeout | cut
        self._add_row(obs, next_obs, action, reward, done, timeout)

    def sample(self, batch_size: int) -> _Samples:
        """Draw steps uniformly, with `numpy.random`.

        Args:
            batch_size: how many.

        Returns:
            A named tuple of tensors: observations, actions, next_observations, dones and rewards.

        Raises:
            ValueError: the buffer is empty.
        """
        count = checks.integer("batch_size", batch_size, 1, checks.MAX_BATCH)
        self._check_filled()
        if self.optimize_memory_usage and self.full and self.buffer_size > 1:
            # In this mode CleanRL's buffer has overwritten the oldest row's observations, and never
            # draws that row. Leaving it out here keeps the draws the same.
            rows = (self.pos + np.random.randint(1, self.buffer_size, count)) % self.buffer_size
        else:
            rows = np.random.randint(0, self._held_rows(), count)
        batch = self._steps.get(self._draw_ids(rows))
        dones, rewards = batch.terminated.astype(np.float32)[:, None], batch.reward[:, None]
        return _Samples(
            *map(self._tensors, (batch.obs, batch.action, batch.next_obs, dones, rewards))
        )

    def _tensors(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._tensors(item) for key, item in value.items()}
        return torch.as_tensor(value, device=self.device)
