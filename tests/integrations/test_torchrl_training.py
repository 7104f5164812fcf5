"""The TorchRL buffer with real collectors, losses and trainers."""

import multiprocessing
import os

import pytest

# This comes first because it skips without TorchRL, and undoes a side effect of importing it.
from support.torchrl_kit import TRAJECTORY, assert_same, assert_windows, cartpole, collector, steps

# isort: split
import numpy as np
import torch
from tensordict.nn import TensorDictSequential
from torchrl.collectors import Collector, MultiSyncCollector
from torchrl.data import (
    LazyTensorStorage,
    TensorDictPrioritizedReplayBuffer,
    TensorDictReplayBuffer,
)
from torchrl.envs import CatFrames, GymEnv, StepCounter
from torchrl.modules import MLP, DistributionalQValueActor, EGreedyModule, QValueActor
from torchrl.objectives import DistributionalDQNLoss, DQNLoss, SoftUpdate
from torchrl.trainers.algorithms import DQNTrainer

from goreplay import Prioritized
from goreplay.integrations.torchrl import ReplayBuffer, Storage

STRESS = bool(os.environ.get("GOREPLAY_STRESS"))
pytestmark = pytest.mark.usefixtures("one_thread")


def dqn(network, gamma):
    actor = QValueActor(network, in_keys=["observation"], action_space="categorical")
    loss = DQNLoss(actor, action_space="categorical")
    loss.make_value_estimator(gamma=gamma)
    return actor, loss, SoftUpdate(loss, tau=0.2)


@pytest.mark.parametrize(("envs", "flat"), [(None, False), (3, False), (3, True)])
def test_batches_of_a_collector(envs, flat):
    single, windows, batches = ReplayBuffer(200), ReplayBuffer(200, n_step=3, gamma=0.9), []
    for batch in collector(envs, 8, 5):
        data = batch.reshape(-1) if flat else batch
        single.extend(data)
        assert_same(single[data["index"]], data)
        batches.append(batch.set("index", windows.extend(data).view(batch.shape)))
    rows = torch.cat(batches, -1).reshape(-1, 40)
    assert rows["next", "truncated"].any()
    assert rows["next", "terminated"].any()
    assert_windows(windows, rows, 3, 0.9)
    assert windows.stats()["unannounced_breaks"] == 0


def assert_whole_windows(buffer):
    """Each window of three is cut only by the end of what its trajectory has stored."""
    data = buffer[:]
    for name in data[TRAJECTORY].unique():
        episode = data[data[TRAJECTORY] == name]
        lengths = torch.arange(len(episode), 0, -1).clamp(max=3)[:, None]
        assert torch.equal(episode["steps_to_next_obs"], lengths)
        assert torch.equal(episode["next", "step_count"] - episode["step_count"], lengths)


@pytest.mark.parametrize("options", [{}, {"extend_buffer": False}])
@pytest.mark.parametrize("envs", [None, 2])
def test_a_collector_writes_to_it(envs, options):
    buffer = ReplayBuffer(200, n_step=3, gamma=0.9)
    list(collector(envs, 8, 3, replay_buffer=buffer, **options))
    assert len(buffer) == 24 * (envs or 1)
    assert_whole_windows(buffer)


@pytest.fixture
def start_method():
    """Spawning is TorchRL's default, but its workers take many seconds to start."""
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn" if STRESS else "fork", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


@pytest.mark.stress
def test_worker_processes_write_to_it(start_method):
    def workers(buffer):
        return MultiSyncCollector(
            [cartpole] * 2, frames_per_batch=16, total_frames=48, replay_buffer=buffer
        )

    with pytest.raises(RuntimeError, match="shared=True"):
        workers(ReplayBuffer(200))
    buffer = ReplayBuffer(200, n_step=3, gamma=0.9, shared=True)
    running = workers(buffer)
    try:
        list(running)
    finally:
        running.shutdown()
    assert len(buffer) == 48
    assert_whole_windows(buffer)


def test_the_loss_reads_windows_and_weights():
    buffer = ReplayBuffer(99, sampler=Prioritized(), n_step=3, gamma=0.5, seed=0)
    index = buffer.extend(steps(60).set("action", torch.arange(60) % 2))
    buffer.update_priority(index, index + 1.0)
    network = torch.nn.Linear(9, 2)
    _, loss, _ = dqn(network, 0.5)
    sample = buffer.sample(64)
    after, weights = sample["next"], sample["priority_weight"]
    future = network(after["observation"]).amax(1) * ~after["terminated"][:, 0]
    target = after["reward"][:, 0] + sample["gamma"][:, 0] * future
    errors = (network(sample["observation"])[range(64), sample["action"]] - target) ** 2
    torch.testing.assert_close(loss(sample)["loss"], (weights * errors).sum() / weights.sum())
    torch.testing.assert_close(sample["td_error"][:, 0], errors)


def test_the_distributional_loss_discounts_each_step_by_its_own_window():
    buffer = ReplayBuffer(99, n_step=3, gamma=0.5)
    buffer.extend(steps(5).set("action", torch.eye(2, dtype=torch.int64)[[0, 1, 0, 1, 0]]))
    support = torch.linspace(-4, 4, 5)  # as many atoms as steps, so that a wrong shape broadcasts
    network = MLP(9, (5, 2), depth=0)
    actor = DistributionalQValueActor(network, support, ["observation"], action_space="one_hot")
    loss = DistributionalDQNLoss(actor, gamma=0.5, delay_value=False, reduction="none")
    alone = [loss(buffer[[index, index]])["loss"][0] for index in range(5)]
    torch.testing.assert_close(loss(buffer[:])["loss"], torch.stack(alone))


@pytest.mark.filterwarnings("ignore:DQNTrainer is an experimental", "ignore:The .* hook stage")
def test_the_trainer_runs_on_it():
    actor, loss, updater = dqn(torch.nn.Linear(4, 2), 0.9)
    buffer = ReplayBuffer(200, batch_size=8, sampler=Prioritized(), n_step=3, gamma=0.9)
    DQNTrainer(
        collector=collector(2, 8, 3, actor),
        total_frames=48,
        frame_skip=1,
        optim_steps_per_batch=2,
        loss_module=loss,
        optimizer=torch.optim.SGD(loss.parameters(), 0.01),
        replay_buffer=buffer,
        target_net_updater=updater,
        progress_bar=False,
        enable_logging=False,
    ).train()
    assert len(buffer) == 48
    assert buffer.stats()["priority_min"] < buffer.stats()["priority_max"]
    assert_whole_windows(buffer)


@pytest.mark.stress
@pytest.mark.parametrize("seed", range(20 if STRESS else 1))
def test_dqn_learns_to_cross_a_lake(seed):
    torch.manual_seed(seed)
    # On other lakes even the exact two-step values of random play can lead the wrong way.
    lake = {"desc": ["SFF", "HFG"], "is_slippery": False}
    env = GymEnv("FrozenLake-v1", categorical_action_encoding=True, **lake)
    env = env.append_transform(StepCounter(20))
    env.set_seed(seed)
    table = torch.nn.Embedding(6, 4)
    torch.nn.init.zeros_(table.weight)
    actor, loss, updater = dqn(table, 0.8)
    explore = EGreedyModule(env.action_spec, eps_init=1.0, eps_end=1.0)
    optimizer = torch.optim.Adam(loss.parameters(), 0.02)
    buffer = ReplayBuffer(1000, batch_size=64, sampler=Prioritized(), n_step=2, gamma=0.8)
    policy = TensorDictSequential(actor, explore)
    sizes = {"frames_per_batch": 200, "total_frames": 800}
    for batch in Collector(env, policy, auto_register_policy_transforms=True, **sizes):
        buffer.extend(batch)
        for _ in range(40):
            sample = buffer.sample()
            optimizer.zero_grad()
            loss(sample)["loss"].backward()
            optimizer.step()
            updater.step()
            buffer.update_tensordict_priority(sample)
    with torch.no_grad():
        assert env.rollout(20, actor)["next", "reward"].flatten().tolist() == [0, 0, 1]


@pytest.mark.parametrize("kind", ["class", "storage"])
def test_a_collectors_random_steps_come_before_the_policys(kind):
    buffer = ReplayBuffer(99) if kind == "class" else TensorDictReplayBuffer(storage=Storage(99))
    actor, loss, _ = dqn(torch.nn.Linear(4, 2), 0.9)
    options = {"init_random_frames": 8, "auto_register_policy_transforms": True}
    list(collector(None, 8, 2, actor, replay_buffer=buffer, extend_buffer=False, **options))
    assert buffer[:]["action_value"].isnan().all(1).tolist() == [True] * 8 + [False] * 8
    assert loss(buffer.sample(32))["loss"].isfinite()


def test_a_collectors_own_keys_may_not_go():
    buffer, batch = ReplayBuffer(99), next(iter(collector(None, 8, 1)))
    buffer.extend(batch)
    with pytest.raises(
        ValueError, match=r"missing \[\('collector', 'traj_ids'\)\], new \[\].*exclude"
    ):
        buffer.extend(batch.exclude("collector"))


def test_a_dqn_ends_with_the_same_weights_on_either_storage():
    def run(storage):
        torch.manual_seed(0)
        np.random.seed(0)
        env = cartpole().append_transform(CatFrames(16, -1, in_keys=["observation"]))
        env.set_seed(0)
        actor, loss, updater = dqn(MLP(64, 2, num_cells=[16]), 0.9)
        buffer = TensorDictPrioritizedReplayBuffer(
            alpha=0.6, beta=0.4, storage=storage, batch_size=16
        )
        optimizer = torch.optim.Adam(loss.parameters())
        options = {"init_random_frames": 20, "auto_register_policy_transforms": True}
        for batch in Collector(env, actor, frames_per_batch=10, total_frames=200, **options):
            buffer.extend(batch)
            sample = buffer.sample()
            optimizer.zero_grad()
            loss(sample)["loss"].backward()
            optimizer.step()
            updater.step()
            buffer.update_tensordict_priority(sample)
        return torch.nn.utils.parameters_to_vector(loss.parameters())

    assert torch.equal(run(ours := Storage(75)), run(LazyTensorStorage(75)))
    assert ours.stats()["frames"] > 75
