"""SB3's algorithms on the SB3 buffer, and those with priorities."""

import copy
import io
import pickle

import numpy as np
import pytest

pytest.importorskip("stable_baselines3")

import torch
from gymnasium import spaces
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common import buffers
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from goreplay import Prioritized
from goreplay.integrations.sb3 import PrioritizedDQN, PrioritizedSAC, PrioritizedTD3, ReplayBuffer
from support.adapter_kit import (
    ACTIONS,
    BOX,
    OBSERVATIONS,
    Lock,
    Noise,
    assert_opens_the_lock,
    assert_same,
    draw,
)

pytestmark = pytest.mark.usefixtures("one_thread")

PRIORITIZED = {PrioritizedDQN: DQN, PrioritizedSAC: SAC, PrioritizedTD3: TD3}


def build(algorithm=DQN, envs=None, **options):
    if envs is None:
        actions = ACTIONS["discrete" if issubclass(algorithm, DQN) else "box"]
        envs = DummyVecEnv([lambda: Noise(BOX, actions)] * 2)
    nested = isinstance(envs.observation_space, spaces.Dict)
    defaults = {
        "policy": "MultiInputPolicy" if nested else "MlpPolicy",
        "replay_buffer_class": ReplayBuffer,
        "buffer_size": 50,
        "learning_starts": 20,
        "batch_size": 16,
        "policy_kwargs": {"net_arch": [16]},
        "device": "cpu",
        "seed": 0,
    }
    return algorithm(env=envs, **defaults | options)


def weights(model):
    return dict(model.policy.state_dict())


def stored(model, **options):
    steps = model.replay_buffer._steps
    return steps.get(steps.ids(), **options)


@pytest.mark.parametrize("algorithm", [DQN, SAC, TD3])
@pytest.mark.parametrize("space", ["box", "dict"])
def test_a_seeded_run_is_the_same_run(algorithm, space):
    def run(kind):
        actions = ACTIONS["discrete" if algorithm is DQN else "box"]
        observations = spaces.Dict(vector=BOX, cell=spaces.Discrete(9)) if space == "dict" else BOX
        envs = DummyVecEnv([lambda: Noise(observations, actions)] * 2)
        envs = VecNormalize(envs, norm_obs_keys=["vector"] if space == "dict" else None)
        model = build(algorithm, envs, replay_buffer_class=kind).learn(64).learn(32)
        assert model._n_updates > 5
        return weights(model)

    assert_same(run(ReplayBuffer), run(None))


def test_stacked_and_transposed_images_are_stored_once():
    def run(kind):
        image = spaces.Box(0, 255, (36, 36, 1), np.uint8)
        envs = VecFrameStack(DummyVecEnv([lambda: Noise(image, ends=0.05, limit=12)] * 2), 4)
        options = {"policy": "CnnPolicy", "buffer_size": 200, "learning_starts": 150}
        return build(DQN, envs, replay_buffer_class=kind, **options).learn(160).replay_buffer

    ours, theirs = run(ReplayBuffer), run(None)
    assert ours.obs_shape == (4, 36, 36)
    assert_same(draw(ours, 0, size=1000), draw(theirs, 0, size=1000))
    stats = ours.stats()
    assert stats["episodes"] > 10
    assert stats["frames"] <= stats["size"] + stats["episodes"] + 1  # and one of zeros


@pytest.mark.parametrize("algorithm", [DQN, PrioritizedDQN])
def test_no_window_crosses_into_a_second_learn(algorithm):
    envs = DummyVecEnv([lambda: Noise(ends=0, limit=1000)] * 2)
    options = {"replay_buffer_kwargs": {"n_steps": 3}} if algorithm is DQN else {"n_steps": 3}
    model = build(algorithm, envs, gamma=0.5, **options).learn(8).learn(8)
    model.learn(8, reset_num_timesteps=False)
    lengths = [3, 3, 2, 1] + [3] * 6 + [2, 1]
    for row, length in enumerate(lengths):
        samples = model.replay_buffer._get_samples(np.full(8, row))
        assert samples.discounts.unique().tolist() == [0.5**length]
        assert not samples.dones.any()


def test_many_short_learns_give_no_warning():
    model = build(envs=DummyVecEnv([lambda: Noise(ends=0, limit=1000)] * 4), train_freq=1)
    for _ in range(5):
        model.learn(8)
    assert model.replay_buffer.stats()["unannounced_breaks"] == 16


def test_a_second_learn_under_optimize_memory_usage_only_truncates():
    envs = DummyVecEnv([lambda: Noise(ends=0, limit=1000)] * 2)
    model = build(envs=envs, optimize_memory_usage=True).learn(8)
    with pytest.warns(UserWarning, match="last trajectory"):
        model.learn(8)
    assert np.flatnonzero(stored(model).truncated).tolist() == [6, 7]
    assert not stored(model).terminated.any()


@pytest.mark.filterwarnings("ignore:`n_steps=3` is ignored")  # only some SB3 releases say so
def test_n_steps_and_gamma_cannot_go_astray():
    for algorithm in (DQN, SAC, TD3):
        with pytest.raises(ValueError, match=r"replay_buffer_kwargs=\{'n_steps': 3\}"):
            build(algorithm, n_steps=3)
    with pytest.raises(ValueError, match=r"gamma is 0\.9 in replay_buffer_kwargs and 0\.99"):
        build(replay_buffer_kwargs={"n_steps": 3, "gamma": 0.9})
    with pytest.raises(ValueError, match="give n_steps to PrioritizedDQN"):
        build(PrioritizedDQN, replay_buffer_kwargs={"n_steps": 3})


def test_the_check_survives_a_renamed_method(monkeypatch):
    for owner in (OffPolicyAlgorithm, DQN):
        method = owner._setup_model
        monkeypatch.setattr(method, "__code__", method.__code__.replace(co_name="build"))
    with pytest.raises(ValueError, match=r"gamma is 0\.9 in replay_buffer_kwargs and 0\.99"):
        build(replay_buffer_kwargs={"n_steps": 3, "gamma": 0.9})


def test_a_callbacks_own_buffer_is_not_held_to_the_algorithms_gamma():
    made = []

    def callback(*_):
        made.append(ReplayBuffer(9, BOX, ACTIONS["discrete"], n_steps=2, gamma=0.5))

    build().learn(2, callback)
    assert made[0].gamma == 0.5


class Subclass(ReplayBuffer):
    pass


def test_a_saved_model_keeps_a_subclass(tmp_path):
    build(replay_buffer_class=Subclass).save(tmp_path / "model")
    assert type(DQN.load(tmp_path / "model").replay_buffer) is Subclass


@pytest.mark.filterwarnings("ignore:`n_steps=3` is ignored")  # SB3 says so first
@pytest.mark.parametrize("algorithm", PRIORITIZED)
def test_sb3_names_the_class_that_can_load_a_prioritized_n_step_model(algorithm, tmp_path):
    build(algorithm, n_steps=3).save(tmp_path / "model")
    with pytest.raises(ValueError, match=rf"load it with .*{algorithm.__name__}\.load"):
        PRIORITIZED[algorithm].load(tmp_path / "model")


def test_a_buffer_from_another_number_of_environments_says_why_it_cannot_go_on(tmp_path):
    build().learn(8).save_replay_buffer(tmp_path / "buffer")
    model = build(envs=DummyVecEnv([lambda: Noise(BOX, ACTIONS["discrete"])] * 3))
    model.load_replay_buffer(tmp_path / "buffer")
    with pytest.raises(ValueError, match=r"n_envs=2, got \(3,\)\. .* only in a model with 2"):
        model.learn(3)


@pytest.mark.parametrize("algorithm", [DQN, SAC, *PRIORITIZED])
def test_a_saved_model_and_buffer_go_on(algorithm, tmp_path):
    options = {"replay_buffer_kwargs": {"n_steps": 3}}
    if algorithm in PRIORITIZED:
        options = {"n_steps": 3, "sampler": Prioritized(alpha=0.3), "beta": 0.7}
    model = build(algorithm, gamma=0.9, **options).learn(64)
    model.save(tmp_path / "model")
    model.replay_buffer.device = torch.device("meta")
    model.save_replay_buffer(tmp_path / "buffer")
    model.replay_buffer.device = model.device

    loaded = algorithm.load(tmp_path / "model", build(algorithm).env, device="cpu")
    empty = loaded.replay_buffer
    assert (type(empty), empty.size(), empty.n_steps, empty.gamma) == (ReplayBuffer, 0, 3, 0.9)
    assert empty._steps._core.settings.sampler == model.replay_buffer._steps._core.settings.sampler
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert_same(draw(loaded.replay_buffer, 0), draw(model.replay_buffer, 0))

    loaded.set_logger(model.logger)
    for each in (model, loaded):
        each.set_random_seed(1)
        each.train(3, 16)
    assert_same(weights(loaded), weights(model))
    loaded.learn(16, reset_num_timesteps=False)
    assert loaded.replay_buffer.stats()["added"] == 80


@pytest.mark.parametrize("n_steps", [1, 3])
def test_a_prioritized_step_uses_the_weights_and_sets_the_priorities(n_steps):
    sampler = Prioritized(alpha=1, eps=0)
    options = {"sampler": sampler, "beta": 1, "n_steps": n_steps, "max_grad_norm": 1e9}
    model = build(PrioritizedDQN, learning_starts=100, gamma=0.9, **options).learn(48)
    steps, priorities = model.replay_buffer._steps, np.linspace(0.1, 3, 48)
    steps.update_priorities(steps.ids(), priorities)
    twin = copy.deepcopy(model.replay_buffer)
    online, target = copy.deepcopy(model.q_net), model.q_net_target
    with torch.no_grad():
        for parameter in target.parameters():
            parameter.mul_(2)

    np.random.seed(0)
    model.train(1, 32)
    np.random.seed(0)
    ids = twin._draw_in_engine(32, beta=1).ids
    batch = steps.get(ids, n_step=n_steps, gamma=0.9)
    best = target(torch.tensor(batch.next_obs)).max(1).values.detach()
    errors = online(torch.tensor(batch.obs))[range(32), batch.action[:, 0]]
    errors = errors - torch.tensor(batch.reward) - torch.tensor(batch.discount) * best
    huber = torch.where(errors.abs() < 1, errors**2 / 2, errors.abs() - 0.5)
    (torch.tensor(priorities[ids].min() / priorities[ids]) * huber).mean().backward()

    assert priorities[ids].mean() > 1.8  # 1.55 if drawn uniformly
    for got, expected in zip(model.q_net.parameters(), online.parameters(), strict=True):
        torch.testing.assert_close(got.grad, expected.grad)
    priorities[ids] = errors.detach().abs().numpy()
    assert steps.stats()["priority_total"] == pytest.approx(priorities.sum())


def spy_on_draws(monkeypatch):
    batches, original = [], ReplayBuffer._draw_in_engine

    def spy(self, size, beta):
        batches.append(original(self, size, beta=beta))
        return batches[-1]

    monkeypatch.setattr(ReplayBuffer, "_draw_in_engine", spy)
    return batches


@pytest.mark.parametrize(("algorithm", "scale"), [(PrioritizedSAC, 0.5), (PrioritizedTD3, 1)])
def test_each_critics_loss_is_weighted_and_the_worst_sets_the_priority(
    algorithm, scale, monkeypatch
):
    options = {"sampler": Prioritized(alpha=1, eps=0), "beta": 1, "n_steps": 3, "gamma": 0.9}
    options |= {"ent_coef": 0} if algorithm is PrioritizedSAC else {}
    model = build(algorithm, learning_starts=100, **options).learn(48)
    steps, priorities = model.replay_buffer._steps, np.linspace(0.1, 3, 48)
    steps.update_priorities(steps.ids(), priorities)
    critic, next_values, gradients = copy.deepcopy(model.critic), [], []
    batches = spy_on_draws(monkeypatch)
    model.critic_target.register_forward_hook(lambda *call: next_values.append(call[-1]))
    # The actor's loss adds to the critics' gradients afterwards.
    model.critic.optimizer.register_step_pre_hook(
        lambda *_: gradients.extend(x.grad.clone() for x in model.critic.parameters())
    )
    model.train(1, 32)

    batch, ids = steps.get(batches[0].ids, n_step=3, gamma=0.9).to("cpu"), batches[0].ids
    target = batch.target(torch.minimum(*next_values[0]))
    errors = torch.cat(critic(batch.obs, batch.action), 1) - target
    weights = torch.tensor(priorities[ids].min() / priorities[ids])
    (loss := scale * (weights * errors.square().sum(1)).mean()).backward()
    assert model.logger.name_to_value["train/critic_loss"] == pytest.approx(loss.item())
    torch.testing.assert_close(gradients, [x.grad for x in critic.parameters()])
    assert {*errors.abs().argmax(1).tolist()} == {0, 1}
    priorities[ids] = errors.abs().amax(1).tolist()
    assert steps.priorities(steps.ids()) == pytest.approx(priorities, rel=1e-5)


@pytest.mark.parametrize("algorithm", PRIORITIZED)
def test_with_an_alpha_of_0_the_same_batches_train_as_in_sb3(algorithm, monkeypatch):
    batches = spy_on_draws(monkeypatch)
    options = {"learning_starts": 100, "learning_rate": 0.01}
    ours = build(algorithm, sampler=Prioritized(alpha=0), **options).learn(48)
    ours.train(5, 16)
    theirs = build(PRIORITIZED[algorithm], **options).learn(48)
    theirs.replay_buffer.sample = lambda _, env: ours.replay_buffer._samples(batches.pop(0), env)
    theirs.train(5, 16)
    assert not batches
    assert_same(weights(ours), weights(theirs))


def test_the_buffer_can_be_saved_during_train_and_is_back_after_an_error(tmp_path):
    def interrupt(*_):
        model.save_replay_buffer(tmp_path / "buffer")
        raise KeyboardInterrupt(model.replay_buffer.size())

    model = build(PrioritizedSAC, learning_starts=100).learn(48)
    buffer = model.replay_buffer
    model.critic.register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt, match="24"):
        model.train(1, 16)
    assert model.replay_buffer is buffer
    model.load_replay_buffer(tmp_path / "buffer")
    assert_same(draw(model.replay_buffer, 0), draw(buffer, 0))


@pytest.mark.parametrize(
    "loss",
    [
        lambda value, target: (value - target).square().mean(),
        lambda value, target: torch.nn.functional.l1_loss(value, target),
        lambda value, target: torch.nn.functional.mse_loss(target, value),
        lambda value, target: torch.nn.functional.mse_loss(value, target, reduction="sum"),
    ],
)
def test_a_loss_that_cannot_be_weighted_raises(loss):
    class Other(SAC):
        def train(self, gradient_steps, batch_size):
            loss(torch.zeros(batch_size, 1), self.replay_buffer.sample(batch_size).rewards)

    with pytest.raises(TypeError):
        build(type("Both", (PrioritizedSAC, Other), {})).learn(48)


def test_beta_rises_to_its_final_value(monkeypatch):
    betas, original = [], ReplayBuffer._draw_in_engine

    def spy(self, size, beta):
        betas.append(beta)
        return original(self, size, beta=beta)

    monkeypatch.setattr(ReplayBuffer, "_draw_in_engine", spy)
    build(PrioritizedDQN, beta=0.2, final_beta=0.9, learning_starts=0).learn(28)
    assert betas == pytest.approx([0.4, 0.6, 0.8, 0.9])


@pytest.mark.parametrize("on_disk", [False, True])
def test_prioritized_draws_follow_numpy_random(on_disk, tmp_path):
    def run(seed):
        options = {"directory": tmp_path} if on_disk else {}
        model = build(PrioritizedDQN, replay_buffer_kwargs=options).learn(48)
        np.random.seed(seed)
        model.train(2, 16)
        return torch.cat([x.flatten() for x in weights(model).values()])

    assert torch.equal(run(1), run(1))
    assert not torch.equal(run(1), run(2))


def test_prioritized_dqn_takes_dicts_with_n_steps():
    space = spaces.Dict(vector=BOX, cell=OBSERVATIONS["multidiscrete"])
    envs = VecNormalize(DummyVecEnv([lambda: Noise(space)] * 2), norm_obs_keys=["vector"])
    model = build(PrioritizedDQN, envs, replay_buffer_class=None, n_steps=3).learn(48)
    assert model.replay_buffer.stats()["priority_min"] < 1


def test_prioritized_dqn_refuses_buffers_without_priorities():
    with pytest.raises(TypeError, match="replay_buffer_class must be"):
        build(PrioritizedDQN, replay_buffer_class=buffers.ReplayBuffer)
    model = build(PrioritizedDQN)
    own = model.replay_buffer
    for kind in (ReplayBuffer, None):
        file = io.BytesIO(pickle.dumps(build(replay_buffer_class=kind).replay_buffer))
        with pytest.raises(ValueError, match="has no priorities"):
            model.load_replay_buffer(file)
        assert model.replay_buffer is own


def test_a_loaded_buffer_takes_prioritized_dqns_window():
    model = build(PrioritizedDQN, n_steps=3, gamma=0.5)
    model.load_replay_buffer(io.BytesIO(pickle.dumps(build(PrioritizedDQN).replay_buffer)))
    assert (model.replay_buffer.n_steps, model.replay_buffer.gamma) == (3, 0.5)


@pytest.mark.parametrize("algorithm", [DQN, PrioritizedDQN])
def test_it_learns(algorithm):
    model = build(
        algorithm,
        DummyVecEnv([Lock] * 4),
        buffer_size=1000,
        learning_starts=200,
        learning_rate=0.01,
        batch_size=64,
        train_freq=1,
        target_update_interval=80,
        exploration_final_eps=0.7,
        gamma=0.8,
    )
    assert_opens_the_lock(model.learn(1600).q_net, 0.8)
