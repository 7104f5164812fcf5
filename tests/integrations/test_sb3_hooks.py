"""An override in a subclass of the SB3 and CleanRL buffers takes effect, or raises."""

import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("stable_baselines3")

import cloudpickle
import stable_baselines3 as sb3
import torch
from stable_baselines3.common import buffers
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv

from goreplay.integrations import cleanrl
from goreplay.integrations.sb3 import HerReplayBuffer, PrioritizedDQN, ReplayBuffer
from support.adapter_kit import assert_same, draw
from support.sb3_kit import environments, steps

OF_HINDSIGHT = "_sample_goals _get_virtual_samples _get_real_samples _get_samples"
HOOKS = {
    HerReplayBuffer: f"{OF_HINDSIGHT} _compute_episode_length _maybe_cast_dtype",
    ReplayBuffer: "_maybe_cast_dtype",
    cleanrl.ReplayBuffer: "_get_samples to_torch _maybe_cast_dtype",
}


def filled(kind, **options):
    if issubclass(kind, sb3.HerReplayBuffer):
        envs = options["env"] = make_vec_env(lambda: BitFlippingEnv(4), 2, seed=0)
    else:
        envs = environments(2)
    spaces = envs.observation_space, envs.action_space
    buffer = kind(100, *spaces, device="cpu", n_envs=2, **options)
    for step in steps(envs, 12):
        buffer.add(*step)
    return buffer


@pytest.mark.parametrize(("ours", "hook"), [(x, hook) for x in HOOKS for hook in HOOKS[x].split()])
def test_an_override_that_would_be_ignored_raises(ours, hook):
    body, message = {hook: lambda *_: None}, f"{hook} would never be called"
    for bases, own in [((ours,), body), ((type("Mixin", (), body), ours), {})]:
        with pytest.raises(TypeError, match=message):
            type("Theirs", bases, own)
    buffer = filled(theirs := type("Theirs", (ours,), {}))
    with pytest.raises(TypeError, match=message):
        setattr(buffer, hook, body[hook])
    assert hook not in vars(buffer)
    setattr(theirs, hook, body[hook])
    with pytest.raises(TypeError, match=message):
        filled(theirs)


def sevens(self, rows, envs):
    return np.full((len(rows), 4), 7)


GOALS = {"_sample_goals": sevens}


def test_so_does_one_behind_our_class_or_beside_a_sample_that_does_not_call_it(monkeypatch):
    with pytest.raises(TypeError, match="_sample_goals"):
        type("Both", (HerReplayBuffer, type("Old", (sb3.HerReplayBuffer,), GOALS)), {})
    with pytest.raises(TypeError, match="_sample_goals"):

        class Logged(HerReplayBuffer):
            _sample_goals = sevens

            def sample(self, batch_size, env=None):
                return super().sample(batch_size, env)

            def show(self):
                return self._sample_goals([0], [0])

    monkeypatch.setattr(sb3.HerReplayBuffer, "_sample_goals", sevens)
    with pytest.raises(TypeError, match="_sample_goals"):
        filled(HerReplayBuffer)


def relabelled(buffer):
    return buffer._get_virtual_samples(np.array([0, 1]), np.array([0, 0]))


@pytest.mark.parametrize(
    "sample",
    [
        sb3.HerReplayBuffer.sample,
        lambda self, size: sb3.HerReplayBuffer.sample(self, size),
        lambda self, size: self._get_virtual_samples(np.array([0]), np.array([0])),
        lambda self, size: relabelled(self),
    ],
)
def test_an_override_that_the_subclass_reaches_takes_effect(sample):
    sampling = type("Sampling", (HerReplayBuffer,), {"sample": sample})
    heir = {"sample": lambda self, size: sampling.sample(self, size), "_sample_goals": sevens}
    both = [filled(type("Heir", (sampling,), heir)), filled(sampling)]
    both[1]._sample_goals = sevens.__get__(both[1])
    for buffer in both:
        assert buffer.sample(9).observations["desired_goal"].max() == 7


def test_a_subclass_that_cloudpickle_builds_piece_by_piece_loads():
    class Goals:
        def _sample_goals(self, rows, envs):
            pass

    class Theirs(Goals, HerReplayBuffer):
        sample = sb3.HerReplayBuffer.sample

    program = [sys.executable, "-c", "import pickle, sys; pickle.load(sys.stdin.buffer)"]
    subprocess.run(program, input=cloudpickle.dumps(Theirs), check=True)


OVERRIDES = {
    "_normalize_reward": staticmethod(lambda reward, env=None: np.sign(reward)),
    "_normalize_obs": staticmethod(lambda obs, env=None: obs / 2),
    "to_torch": lambda self, array, copy=True: torch.tensor(array).double(),
    "size": lambda self: 1000,
}


@pytest.mark.parametrize("hook", OVERRIDES)
def test_the_other_hooks_do_what_they_do_in_sb3(hook):
    ours, theirs = (
        filled(type("Theirs", (kind,), {hook: OVERRIDES[hook]}), n_steps=3, gamma=0.5)
        for kind in (ReplayBuffer, buffers.NStepReplayBuffer)
    )
    assert np.array_equal(ours.rewards, theirs.rewards)
    ours, theirs = draw(ours, 0), draw(theirs, 0)
    assert_same(ours.observations, theirs.observations)
    torch.testing.assert_close(ours.rewards, theirs.rewards, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "kind",
    [
        HerReplayBuffer,
        *(type("X", (ReplayBuffer,), {x: print}) for x in ("sample", "_get_samples")),
    ],
)
def test_prioritized_dqn_refuses_a_buffer_whose_own_sampling_it_would_skip(kind):
    with pytest.raises(TypeError, match="PrioritizedDQN draws by priority"):
        PrioritizedDQN(
            "MultiInputPolicy", BitFlippingEnv(4), buffer_size=9, replay_buffer_class=kind
        )
