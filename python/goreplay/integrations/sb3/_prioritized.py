"""Stable-Baselines3's DQN, with priorities."""

import dataclasses
from typing import Any

import numpy as np
import torch
from stable_baselines3 import DQN

from ...samplers import Prioritized
from .._api import checks, table_of
from ._buffer import ReplayBuffer

_PRIORITIZED = Prioritized()


def _refuse_own_sampling(buffer: Any) -> None:
    """Training calls neither of these methods, of a buffer or its class."""
    for name in ("sample", "_get_samples"):
        method = getattr(buffer, name)
        if getattr(method, "__func__", method) is not getattr(ReplayBuffer, name):
            raise TypeError(
                f"PrioritizedDQN draws by priority, so this buffer's own `{name}` would never be "
                "called: use the buffer with DQN, or leave replay_buffer_class out"
            )


class PrioritizedDQN(DQN):
    """SB3's DQN, which draws steps by their TD errors and weights its loss to make up for that.

    Args:
        policy, env, *args, **kwargs: as for DQN, `n_steps` among them.
        sampler: how errors become priorities.
        beta, final_beta: the exponent of the weights at the start and at the end of `learn`.

    Raises:
        TypeError: `sampler` is not a `Prioritized`, or `replay_buffer_class` does not derive from
            this module's ReplayBuffer, or has its own way to sample.
        ValueError: a beta is negative, or `replay_buffer_kwargs` has `gamma`, `n_steps` or
            `sampler`.
    """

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
        _refuse_own_sampling(self.replay_buffer_class)
        n_steps, options = self.n_steps, self.replay_buffer_kwargs
        if misplaced := sorted(options.keys() & {"gamma", "n_steps", "sampler"}):
            raise ValueError(f"give {misplaced[0]} to PrioritizedDQN, not in replay_buffer_kwargs")
        sampler = Prioritized(**self._sampler_options)
        self.replay_buffer_kwargs = {**options, "n_steps": n_steps, "_sampler": sampler}
        self.n_steps = 1  # otherwise SB3 warns that a custom buffer ignores it
        try:
            super()._setup_model()
        finally:
            self.n_steps, self.replay_buffer_kwargs = n_steps, options

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        """Load a buffer that a PrioritizedDQN saved, with its priorities.

        Args:
            path, truncate_last_traj: as for DQN.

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
            raise ValueError("this replay buffer has no priorities: no PrioritizedDQN made it")
        _refuse_own_sampling(buffer)
        buffer.n_steps, buffer.gamma = self.n_steps, self.gamma
        return buffer

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        """Update the network on steps drawn by priority, and set their priorities anew.

        Args:
            gradient_steps: how many updates.
            batch_size: how many steps each one draws.

        Raises:
            ValueError: the buffer is empty, or has no priorities.
        """
        buffer, optimizer = self._prioritized_buffer(), self.policy.optimizer
        self.policy.set_training_mode(True)
        self._update_learning_rate(optimizer)
        remaining = max(self._current_progress_remaining, 0)  # the last rollout may overshoot
        beta = self.final_beta + (self.beta - self.final_beta) * remaining

        losses = []
        for _ in range(gradient_steps):
            batch = buffer._draw_in_engine(batch_size, beta=beta)
            errors = self._td_errors(buffer._samples(batch, self._vec_normalize_env))
            buffer._steps.update_priorities(batch.ids, errors)
            huber = torch.nn.functional.huber_loss(errors, torch.zeros_like(errors), "none")
            loss = (buffer._tensors(batch.weights) * huber).mean()
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
            optimizer.step()
            losses.append(loss.item())

        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", np.mean(losses))
        self.logger.record("train/beta", beta)

    def _td_errors(self, data: Any) -> torch.Tensor:
        """The TD error of each step, with the shape (B,)."""
        discounts = self.gamma if data.discounts is None else data.discounts
        with torch.no_grad():
            best = self.q_net_target(data.next_observations).amax(1, keepdim=True)
        taken = self.q_net(data.observations).gather(1, data.actions.long())
        errors: torch.Tensor = taken - (data.rewards + (1 - data.dones) * discounts * best)
        return errors.squeeze(1)
