"""The replay buffer that CleanRL's DQN and SAC scripts call."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._base import checks
from .._base.devices import device_name
from .._base.hooks import Uncalled
from .._base.types import Array
from .._base.warnings import warn
from .._steps import mistakes
from ..samplers import Uniform
from ._lockstep import Lockstep

try:
    import torch
except ImportError as error:
    raise ImportError(
        "goreplay.integrations.cleanrl needs PyTorch: run `pip install torch`"
    ) from error

__all__ = ["ReplayBuffer"]

# Correct scripts would set off both of the ReplayBuffer's warnings, because they pass no
# truncations, and leave the reset observation as `next_obs` at a termination. So those warnings are
# muted, and `_watch` looks for the real mistakes.
_MUTED = mistakes.BREAKS | mistakes.FINAL_STARTS
_FINAL_KEYS = ("final_obs", "final_observation")  # the names since Gymnasium 1.1, and before 1.0
_RESTARTS_TO_JUDGE = 3
_NEXT_STEP = (
    "each episode's end is followed by a step that starts from its `next_obs` and has no reward. "
    "Under next-step autoreset, Gymnasium's default, that step never happened, and it is being "
    "stored. Build the environments with `autoreset_mode=gym.vector.AutoresetMode.SAME_STEP`, take "
    "`next_obs` at a truncation from infos['final_obs'], and pass those `infos` to add."
)
_LOST_FINAL_OBS = (
    "at truncations `next_obs` is the first observation of the next episode, so those steps "
    "bootstrap from the wrong state. Take it from infos['final_obs'], which Gymnasium called "
    "'final_observation' before 1.0."
)


class _Samples(NamedTuple):
    observations: Any
    actions: torch.Tensor
    next_observations: Any
    dones: torch.Tensor
    rewards: torch.Tensor


class ReplayBuffer(Lockstep):
    """Import in place of CleanRL's. It draws what that would, and stores each frame once.

    Args:
        buffer_size: the most steps to keep, from all environments together.
        observation_space, action_space: those of a single environment.
        device: where samples go. "auto" is the GPU if there is one.
        n_envs: how many steps each `add` brings.
        optimize_memory_usage: draw as CleanRL's does with this option. It saves no more memory.
        handle_timeout_termination: take "TimeLimit.truncated" in `infos` for a truncation.
        options: goreplay.ReplayBuffer's `directory` and `compress`.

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
        self.optimize_memory_usage = checks.flag("optimize_memory_usage", optimize_memory_usage)
        self.handle_timeout_termination = checks.flag(
            "handle_timeout_termination", handle_timeout_termination
        )
        # For each mistake that has not been ruled out, how many episode starts have shown it.
        self._suspicions = {"next_step": 0, "lost_final_obs": 0}
        # For each environment whose episode has just ended: the mistake that its next step could
        # show, and the bytes of its last `next_obs`.
        self._ends: dict[int, tuple[str, bytes]] = {}

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: Any) -> None:
        """Add a copy of one step from each environment.

        Args:
            obs, next_obs, action, reward: each with a row for each environment. All but `action`
                may also be one for all.
            done: for each environment, whether its episode has terminated.
            infos: a dict of arrays, or a list of dicts. Truncations are read from it.

        Raises:
            TypeError, ValueError: a value does not fit its space, or the number of environments.
        """
        done = self._flags("done", done)
        timeout = self._timeouts(infos) if self.handle_timeout_termination else np.zeros_like(done)
        ended = done | timeout
        if isinstance(infos, Mapping):
            # CleanRL's scripts do not pass truncations, so the only sign of one is the masks that
            # Gymnasium puts in `infos` at an episode's end.
            for key in ("_episode", "_final_obs", "_final_observation"):
                if key in infos:
                    ended = ended | self._flags(f"infos[{key!r}]", infos[key])
        terminated = done & ~timeout
        self._add_row(obs, next_obs, action, reward, done, ended & ~terminated, _MUTED)
        if self._suspicions and isinstance(infos, Mapping) and (self._ends or ended.any()):
            self._watch(obs, next_obs, reward, terminated, ended, infos)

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

    def reset(self) -> None:
        """Remove every step."""
        super().reset()
        self._ends = {}

    def _tensors(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._tensors(item) for key, item in value.items()}
        return torch.as_tensor(value, device=self.device)

    def _watch(
        self, obs: Any, next_obs: Any, reward: Any, terminated: Array, ended: Array, infos: Any
    ) -> None:
        """Look for the two mistakes at each episode's end, and in the step after it.

        A correct script can show a mistake's signs by chance, so the warning comes only if the
        first few episode starts all show them.
        """
        ends, self._ends = self._ends, {}
        finals = next((infos[key] for key in _FINAL_KEYS if key in infos), None)
        if finals is not None:
            self._suspicions.pop("next_step", None)
        for env in np.flatnonzero(ended).tolist():
            stored = _row(self._observations("next_obs", next_obs), env)
            if finals is None:
                self._ends[env] = "next_step", _bytes(stored)
            elif not terminated[env] and finals[env] is not None:
                if _bytes(stored) == _bytes(finals[env], like=stored):
                    self._suspicions.pop("lost_final_obs", None)
                self._ends[env] = "lost_final_obs", _bytes(stored)

        for env, (mistake, last) in ends.items():
            shows = _bytes(_row(self._observations("obs", obs), env)) == last
            if mistake == "next_step":
                shows = shows and not ended[env] and self._column("reward", reward)[env] == 0
            self._judge(mistake, shows)

    def _judge(self, mistake: str, shows: bool) -> None:
        """Rule a mistake out if this episode start does not show it, or else count towards it."""
        count = self._suspicions.pop(mistake, None)
        if count is None or not shows:
            return
        if count + 1 < _RESTARTS_TO_JUDGE:
            self._suspicions[mistake] = count + 1
        else:
            warn(_NEXT_STEP if mistake == "next_step" else _LOST_FINAL_OBS)


def _row(obs: Any, env: int) -> Any:
    return {key: item[env] for key, item in obs.items()} if isinstance(obs, dict) else obs[env]


def _bytes(obs: Any, like: Any = None) -> bytes:
    like = obs if like is None else like
    if isinstance(like, dict):
        return b"".join(_bytes(obs[key], item) for key, item in like.items())
    return np.asarray(obs, like.dtype).tobytes()
