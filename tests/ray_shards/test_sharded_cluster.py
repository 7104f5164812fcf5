"""ShardedReplayBuffer on real actors, over three nodes. The last test kills one."""

import importlib
import os
import runpy
import signal
from pathlib import Path

import numpy as np
import pytest

from goreplay import Prioritized, ReplayBuffer
from support import sharded_kit as kit
from support.example_kit import assert_falls, watch_errors
from support.sharded_kit import ShardedReplayBuffer, fill, ray, shards_of, stored, until

pytestmark = kit.MARKS
EXACT = Prioritized(alpha=1, eps=0, normalize="buffer", stratified=False)
news = pytest.mark.filterwarnings("ignore:goreplay. shard . (is down|died)")


@pytest.fixture(scope="module")
def cluster():
    with kit.running(workers=2) as cluster:
        yield cluster


def inside(shard, function):
    return ray.get(shard.__ray_call__.remote(lambda _: function()))


def node_of(shard):
    return inside(shard, lambda: ray.get_runtime_context().get_node_id())


def test_draws_from_very_unequal_shards_fit_the_global_distribution(cluster):
    chisquare = pytest.importorskip("scipy.stats").chisquare
    rng = np.random.default_rng(0)
    errors = [rng.uniform(50, 100, 3), rng.uniform(0.1, 1, 400), rng.uniform(0.02, 0.04, 20)]
    priorities = np.concatenate(errors)
    with ShardedReplayBuffer(1200, shards=3, sampler=EXACT, seed=0) as buffer:
        first, second, third = map(node_of, shards_of(buffer))
        assert first == third
        assert {first, second} == {node.node_id for node in cluster.worker_nodes}
        for stream, names in enumerate(np.split(np.arange(423), [3, 403])):
            fill(buffer, names, stream=stream, error=priorities[names])
        for _ in range(2):
            batches = [buffer.sample(20_000, beta=0.5) for _ in range(20)]
            counts = np.bincount(np.concatenate([x.action for x in batches]), minlength=423)
            assert chisquare(counts, priorities / priorities.sum() * counts.sum()).pvalue > 1e-3
            batch = batches[0]
            chances = priorities / priorities.sum()
            weights = (423 * chances) ** -0.5
            np.testing.assert_allclose(batch.weights, weights[batch.action] / weights.max(), 1e-6)
            priorities = priorities[::-1]
            assert buffer.update_priorities(buffer.ids(), priorities) == 423
        assert all(x.flags.writeable for x in vars(batch).values() if x is not None)


def test_every_flushed_step_of_many_writers_is_there_once_and_in_order(cluster):
    @ray.remote(num_cpus=0)
    class Player:
        def play(self, buffer, first, count):
            with buffer:  # flushes, and leaves the shards alone
                for name in range(first, first + count):
                    obs, after = (np.full((40, 40), x % 251, np.uint8) for x in (name, name + 1))
                    buffer.add(obs, name, 1.0, after, False)

    with ShardedReplayBuffer(9000, shards=2, write_batch=7, n_step=3, gamma=1) as buffer:
        players = {first: Player.remote() for first in (0, 10_000, 20_000)}
        ray.get([x.play.remote(buffer, at + n, 500) for at, x in players.items() for n in (0, 500)])
        assert sorted(stored(buffer)) == [first + x for first in players for x in range(1000)]
        assert buffer.stats()["episodes"] == 3  # a stream goes on from one call to the next
        batch = buffer.get(buffer.ids())
        steps = np.minimum(1000 - batch.action % 10_000, 3)
        assert np.array_equal(batch.reward, steps)
        assert (batch.obs == (batch.action % 251)[:, None, None]).all()
        assert (batch.next_obs == ((batch.action + steps) % 251)[:, None, None]).all()
        buffer.close()
        with pytest.raises(ValueError, match="closed"):
            len(buffer)


def test_a_task_that_forgets_to_flush_loses_no_step(cluster):
    @ray.remote(num_cpus=0)
    def act(buffer):
        buffer.extend([0] * 5, [*range(5)], [0] * 5, [0] * 5, [False] * 5)

    with ShardedReplayBuffer(100, shards=2) as buffer:
        ray.get(act.remote(buffer))
        buffer.wait_for(5, timeout=30)
        assert stored(buffer) == [*range(5)]


@pytest.mark.parametrize("kind", ["task", "actor", "threaded", "async", "failing"])
def test_the_shards_have_a_learners_last_update_when_it_has_returned(cluster, kind, tmp_path):
    def learn(buffer, shard):
        from goreplay.integrations.ray import _connection, _updates

        _connection.HOLD_SECONDS = _updates.HOLD_SECONDS = 100  # so that no timer sends it
        ray.kept, ids = buffer, buffer.ids()  # nor does dropping the handle
        for error in (2, 3, 4):
            buffer.sample(4)
            buffer.update_priorities(ids, np.full(len(ids), error))
        was_held = ray.get(shard.__ray_call__.remote(lambda x: x.stats()["priority_max"])) == 3
        if kind == "failing":
            raise KeyError(was_held)
        return was_held

    class Learner:
        def run(self, *args):
            return learn(*args)

    class AsyncLearner:
        async def run(self, *args):
            return learn(*args)

    with ShardedReplayBuffer(100, shards=1, sampler=EXACT) as buffer:
        fill(buffer, range(9))
        buffer.flush()
        if kind == "task":
            run = ray.remote(num_cpus=0)(learn)
        else:
            options = {"max_concurrency": 2} if kind == "threaded" else {}
            actor = ray.remote(num_cpus=0, **options)(AsyncLearner if kind == "async" else Learner)
            run = (learner := actor.remote()).run
        try:
            assert ray.get(run.remote(buffer, *shards_of(buffer)))
        except KeyError as error:
            assert error.cause.args == (True,)  # noqa: PT017
        if kind != "task":
            ray.kill(learner)
        buffer.save(tmp_path)
    with ReplayBuffer.load(*tmp_path.glob("*/shard-*")) as saved:
        assert saved.priorities(saved.ids()).tolist() == [4] * 9


@pytest.mark.usefixtures("one_thread")
def test_the_example_trains(cluster, capsys, monkeypatch):
    pytest.importorskip("gymnasium")
    pytest.importorskip("tqdm")
    errors = watch_errors(monkeypatch, importlib.import_module("cartpole_dqn"))
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "apex_dqn.py"))
    example["main"](["--rounds", "1"])
    assert_falls(errors, updates=40)
    assert "1,000 steps were added" in capsys.readouterr().out


@news
def test_a_killed_shard_and_then_a_killed_node_come_back(cluster, tmp_path):
    with ShardedReplayBuffer(4000, shards=2, sampler=EXACT, write_batch=10, seed=0) as buffer:
        victim = shards_of(buffer)[1]
        fill(buffer, range(1000, 1100), stream=0)
        fill(buffer, range(100), stream=1)
        buffer.save(tmp_path)
        fill(buffer, range(100, 130), stream=1)
        buffer.flush()
        old_ids, pid = buffer.ids(), inside(victim, os.getpid)

        # These are on their way when it dies, and must arrive once, in order.
        os.kill(pid, signal.SIGSTOP)
        for first in (130, 140, 150):
            fill(buffer, range(first, first + 10), stream=1)
        os.kill(pid, signal.SIGKILL)
        with pytest.warns(RuntimeWarning, match="shard 1 died, .* lost at least 30 steps"):
            buffer.flush()
        expected = [*range(1000, 1100), *range(100), *range(130, 160)]
        assert stored(buffer) == expected
        assert buffer.update_priorities(old_ids, np.zeros(230)) == 100  # those of shard 0
        assert buffer.stats()["priority_total"] == 130

        buffer.update_priorities(old_ids, np.ones(230))
        buffer.save(tmp_path)
        fill(buffer, range(160, 165), stream=1)
        buffer.flush()
        old_ids, home = buffer.ids(), node_of(victim)
        (node,) = (x for x in cluster.worker_nodes if x.node_id == home)
        cluster.remove_node(node, allow_graceful=False)

        def serves_until_it_is_back():
            assert set(buffer.sample(50).action.tolist()) <= {*expected, *range(160, 165)}
            return buffer.stats()["restarts"] == 2

        until(serves_until_it_is_back)
        assert node_of(victim) != home
        fill(buffer, range(200, 210), stream=1)
        buffer.flush()
        assert stored(buffer) == [*expected, *range(200, 210)]
        assert buffer.update_priorities(old_ids, np.zeros(235)) == 100
        assert buffer.stats()["steps_lost"] == 35
