"""Stable-Baselines3's DQN, SAC and TD3, with priorities."""

import dataclasses
from typing import Any, cast

from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from ...samplers import Prioritized
from .._api import checks, table_of
from ._buffer import ReplayBuffer
from ._draws import Draws

_PRIORITIZED = Prioritized()


def _refuse_own_sampling(algorithm: object, buffer: Any) -> None:
    """Training calls neither of these methods, of a buffer or its class."""
    for name in ("sample", "_get_samples"):
        method = getattr(buffer, name)
        if getattr(method, "__func__", method) is not getattr(ReplayBuffer, name):
            raise TypeError(
                f"{type(algorithm).__name__} draws by priority, so this buffer's `{name}` would "
                "never be called: use it with SB3's own algorithm, or leave replay_buffer_class out"
            )


class _WithPriorities(OffPolicyAlgorithm):
    """Comes before one of SB3's algorithms among the bases of a class."""

    def __init__(
        self,
        policy: Any,
        env: Any,
        *args: Any,
        sampler: Prioritized = _PRIORITIZED,
        beta: float = 0.4,
        final_beta: float = 1.0,
        **kwargs: Any,
    ) -> None:
        """Build the algorithm, with a buffer that keeps priorities.

        Args:
            policy, env, *args, **kwargs: as for SB3's class, `n_steps` among them.
            sampler: how errors become priorities.
            beta, final_beta: the exponent of the weights at the start and at the end of `learn`.
                It is logged as "train/beta".

        Raises:
            TypeError: `sampler` is not a `Prioritized`, or `replay_buffer_class` does not derive
                from this module's ReplayBuffer, or has its own way to sample.
            ValueError: a beta is negative, or `replay_buffer_kwargs` has `gamma`, `n_steps` or
                `sampler`.
        """
        if not isinstance(sampler, Prioritized):
            raise TypeError(f"sampler must be goreplay.Prioritized(), not {sampler!r}")
        # Saved models hold these attributes, as JSON: their names must stay.
        self._sampler_options = dataclasses.asdict(sampler)
        self.beta = checks.real("beta", beta, 0)
        self.final_beta = checks.real("final_beta", final_beta, 0)
        super().__init__(policy, env, *args, **kwargs)

    def _setup_model(self) -> None:
        self.replay_buffer_class = self.replay_buffer_class or ReplayBuffer
        if not issubclass(self.replay_buffer_class, ReplayBuffer):
            raise TypeError(
                "replay_buffer_class must be None or derive from goreplay.integrations.sb3."
                f"ReplayBuffer, not {self.replay_buffer_class!r}"
            )
        _refuse_own_sampling(self, self.replay_buffer_class)
        n_steps, options = self.n_steps, self.replay_buffer_kwargs
        if misplaced := sorted(options.keys() & {"gamma", "n_steps", "sampler"}):
            name = type(self).__name__
            raise ValueError(f"give {misplaced[0]} to {name}, not in replay_buffer_kwargs")
        sampler = Prioritized(**self._sampler_options)
        self.replay_buffer_kwargs = {**options, "n_steps": n_steps, "_sampler": sampler}
        self.n_steps = 1  # otherwise SB3 warns that a custom buffer ignores it
        try:
            super()._setup_model()
        finally:
            self.n_steps, self.replay_buffer_kwargs = n_steps, options

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        """Load a buffer that one of these algorithms saved, with its priorities.

        Args:
            path, truncate_last_traj: as in SB3.

        Raises:
            ValueError: the saved buffer has no priorities. The present one then stays.
        """
        before = self.replay_buffer
        try:
            super().load_replay_buffer(path, truncate_last_traj)
            self._prioritized_buffer()
        except BaseException:
            self.replay_buffer = before
            raise

    def _prioritized_buffer(self) -> ReplayBuffer:
        buffer = self.replay_buffer
        if not isinstance(buffer, ReplayBuffer) or not table_of(buffer._steps).settings.prioritized:
            raise ValueError("this replay buffer has no priorities: a uniform algorithm made it")
        _refuse_own_sampling(self, buffer)
        buffer.n_steps, buffer.gamma = self.n_steps, self.gamma
        return buffer

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        """Update the networks on steps drawn by priority, and set their priorities anew.

        Args:
            gradient_steps: how many updates.
            batch_size: how many steps each one draws.

        Raises:
            ValueError: the buffer is empty, or has no priorities.
        """
        buffer = self._prioritized_buffer()
        remaining = max(self._current_progress_remaining, 0)  # the last rollout may overshoot
        beta = self.final_beta + (self.beta - self.final_beta) * remaining
        try:
            self.replay_buffer = cast(ReplayBuffer, Draws(buffer, beta))
            super().train(gradient_steps, batch_size)
        finally:
            self.replay_buffer = buffer
        self.logger.record("train/beta", beta)


class PrioritizedDQN(_WithPriorities, DQN):
    """SB3's DQN, which draws steps by their TD errors and weights its loss to make up for that."""


class PrioritizedSAC(_WithPriorities, SAC):
    """SB3's SAC, which draws steps by the critics' largest TD error and weights their losses."""


class PrioritizedTD3(_WithPriorities, TD3):
    """SB3's TD3, which draws steps by the critics' largest TD error and weights their losses."""
