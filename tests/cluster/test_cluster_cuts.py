"""The host b is cut off, and healed before Ray declares it dead. So nothing may be lost.

Each class makes one cut, and its tests look at what came of it.
"""

import json
import threading
import time
from types import SimpleNamespace

import cluster_kit as kit
import numpy as np
import pytest
from cluster_kit import PATIENCE, SLACK, TIMEOUT, contents, fill, names, patiently, steps, until
from scipy.stats import chisquare

pytestmark = pytest.mark.filterwarnings(*kit.QUIET)


def assert_no_loss(buffer):
    stats = patiently(buffer.stats)
    assert (stats["restarts"], stats["steps_lost"]) == (0, 0)


class TestDuringAdds:
    """Three writers, one on each host, each add to both shards."""

    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, cluster, tmp_path_factory):
        folder, network = tmp_path_factory.mktemp("signals"), cluster.network

        def let_each_add(more):
            for method in writers:
                goal = folder / f"{method}-{10 * len([*folder.glob(f'{method}-*')]) + more}"
                ended = folder / f"{method}.result"
                until(lambda: goal.exists() or ended.exists())  # noqa: B023

        with kit.new_buffer() as buffer, kit.process_on("a") as a, kit.process_on("b") as b:
            writers = {"add_vector": kit.in_thread, "extend": a, "add": b}
            for number, (method, start) in enumerate(writers.items()):
                start(kit.start_writing, buffer, method, 2 * number, folder).result(PATIENCE)
            try:
                let_each_add(150)
                network.cut("b")
                time.sleep(TIMEOUT + SLACK + 2)
                network.heal()
                let_each_add(300)
                # The shard stores batches whose replies are lost, so they are sent a second time.
                for _ in range(2):
                    network.cut("b", "mute")
                    time.sleep(1)
                    network.cut("b", "reset")
                    time.sleep(2.5)
                    network.heal()
                    let_each_add(300)
            finally:
                network.heal()
                (folder / "stop").touch()
            counts, watches = zip(*(kit.result_of_writing(x, folder) for x in writers), strict=True)
            yield SimpleNamespace(buffer=buffer, counts=counts, watches=watches)

    def test_every_step_is_there_once_and_in_order(self, run):
        assert contents(run.buffer) == {x: names(x, 0, run.counts[x // 2]) for x in range(6)}
        assert_no_loss(run.buffer)

    def test_each_stream_is_still_one_episode(self, run):
        assert patiently(run.buffer.stats)["episodes"] == 6

    def test_each_writer_timed_out_and_none_was_late(self, run):
        assert min(watch.timeouts for watch in run.watches) > 0
        assert max(watch.longest for watch in run.watches) < TIMEOUT + SLACK


class TestDuringSampling:
    """Two learners sample and update: one with prefetching, and one without."""

    ERRORS = np.arange(1.0, 81)  # of the 40 steps of each stream

    @pytest.fixture(scope="class")
    @classmethod
    def runs(cls, cluster):
        stop = threading.Event()

        def learn(run):
            while not stop.wait(0.02):
                batch = run.watch(run.buffer.sample, 128, beta=1)
                kit.check_batch(batch)
                rows = batch.action // kit.PER_STREAM * 40 + batch.action % kit.PER_STREAM
                run.watch(run.buffer.update_priorities, batch.ids, cls.ERRORS[rows])
                run.batches.append((rows, batch.weights))

        def let_each_draw(more):
            goals = [len(run.batches) + more for run in runs.values()]
            for run, goal, learner in zip(runs.values(), goals, learners, strict=True):
                until(lambda: len(run.batches) >= goal or learner.done())  # noqa: B023

        with kit.new_buffer(seed=0) as plain, kit.new_buffer(seed=0, prefetch=2) as ahead:
            runs = {}
            for name, buffer in ("plain", plain), ("prefetched", ahead):
                fill(buffer, 0, 40)
                buffer.update_priorities(buffer.ids(), cls.ERRORS)
                runs[name] = SimpleNamespace(buffer=buffer, watch=kit.Watch(), batches=[])
            learners = [kit.in_thread(learn, run) for run in runs.values()]
            try:
                let_each_draw(5)
                cluster.network.cut("b")
                time.sleep(TIMEOUT + SLACK + 1)
                cluster.network.heal()
                for run in runs.values():
                    kit.wait_for_shards(run.buffer)
                let_each_draw(60)
            finally:
                cluster.network.heal()
                stop.set()
            for learner in learners:
                learner.result(PATIENCE)
            yield runs

    @pytest.mark.parametrize("name", ["plain", "prefetched"])
    def test_chances_and_weights_are_right_after_the_cut(self, runs, name):
        rows, weights = map(np.concatenate, zip(*runs[name].batches[-50:], strict=True))
        expected = self.ERRORS / self.ERRORS.sum() * len(rows)
        assert chisquare(np.bincount(rows, minlength=80), expected).pvalue > 1e-4
        np.testing.assert_allclose(weights, 1 / self.ERRORS[rows], 1e-5)
        assert contents(runs[name].buffer) == {x: names(x, 0, 40) for x in (0, 1)}
        assert_no_loss(runs[name].buffer)

    @pytest.mark.parametrize("name", ["plain", "prefetched"])
    def test_a_call_timed_out_and_none_was_late(self, runs, name):
        assert runs[name].watch.timeouts > 0
        assert runs[name].watch.longest < TIMEOUT + SLACK


class TestDuringSave:
    """The shard on b gets the call and writes its file, but its reply is lost."""

    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, cluster, tmp_path_factory):
        folder = tmp_path_factory.mktemp("checkpoint")

        def current():
            return folder / json.loads((folder / "manifest.json").read_text())["generation"]

        with kit.new_buffer() as buffer:
            fill(buffer, 0, 60)
            buffer.save(folder)
            fill(buffer, 60, 130)
            old = {file: file.read_bytes() for file in current().iterdir()}
            with kit.in_mid_save(lambda: cluster.network.cut("b", "mute")) as made:
                saving = kit.in_thread(buffer.save, folder)
                until(lambda: made)
            outcome = kit.outcomes({"save": saving.result})["save"]
            meanwhile = {file: file.read_bytes() for file in current().iterdir()}
            cluster.network.heal()
            failed = saving.exception(PATIENCE)
            yield SimpleNamespace(
                buffer=buffer,
                folder=folder,
                old=old,
                meanwhile=meanwhile,
                outcome=outcome,
                failed=failed,
            )

    def test_the_old_checkpoint_stands_meanwhile(self, run):
        assert len(run.old) == 2
        assert run.meanwhile == run.old

    def test_save_times_out(self, run):
        assert run.outcome == "TimeoutError"

    def test_the_folder_has_the_new_checkpoint_only_if_save_returned(self, run):
        kit.wait_for_shards(run.buffer)
        saved = 60 if run.failed else 130
        assert kit.saved_contents(run.folder) == {x: names(x, 0, saved) for x in (0, 1)}

    def test_the_next_save_has_every_step_and_leaves_one_generation(self, run):
        fill(run.buffer, 130, 140)
        patiently(run.buffer.save, run.folder)
        assert kit.saved_contents(run.folder) == {x: names(x, 0, 140) for x in (0, 1)}
        assert len(kit.generations(run.folder)) == 1
        assert_no_loss(run.buffer)


def first_calls(buffers, folder):
    """On the host that is cut off, whose process has never used these handles."""
    (folder / "ready").touch()
    until((folder / "cut").exists)
    step = [column[0] for column in steps(names(2, 0, 1))]
    calls = {
        "add": lambda: (buffers[0].add(*step), buffers[0].flush()),
        "sample": lambda: buffers[1].sample(8),
    }
    return kit.outcomes(calls)


class TestEveryCall:
    """Threads make all of these calls at once, just after the cut."""

    @pytest.fixture(scope="class")
    @classmethod
    def outcomes(cls, cluster, tmp_path_factory):
        folder = tmp_path_factory.mktemp("signals")
        with (
            kit.new_buffer() as buffer,
            kit.new_buffer(prefetch=2) as ahead,
            kit.process_on("b") as b,
        ):
            fill(buffer, 0, 40)
            fill(ahead, 0, 40)
            ids = buffer.ids()
            there = b(first_calls, [buffer, ahead], folder)
            until((folder / "ready").exists)
            ahead.sample(8)
            cluster.network.cut("b")
            (folder / "cut").touch()
            for stream in 0, 1:
                buffer.extend(*steps(names(stream, 40, 45)), stream=stream)
            brief = kit.in_thread(kit.outcomes, {"wait_for": lambda: buffer.wait_for(1000, 1)}, 1)
            calls = {
                "len": lambda: len(buffer),
                "ids": buffer.ids,
                "stats": buffer.stats,
                "sample": lambda: buffer.sample(64),
                "sample_sequences": lambda: buffer.sample_sequences(64, 4),
                "get": lambda: buffer.get(ids),
                "get_sequences": lambda: buffer.get_sequences(ids, 4),
                "priorities": lambda: buffer.priorities(ids),
                "update_priorities": lambda: buffer.update_priorities(ids, np.ones(80)),
                "update_rewards": lambda: buffer.update_rewards(ids, np.ones(80)),
                "prefetched sample": lambda: [ahead.sample(8) for _ in range(4)],
                "save": lambda: ahead.save(folder / "checkpoint"),
                "flush": buffer.flush,
                "another flush": buffer.flush,
            }
            found = kit.outcomes(calls) | brief.result()
            cluster.network.heal()
            found |= {f"first {x} on b": end for x, end in there.result(PATIENCE).items()}
            found["two flushes"] = "/".join({found.pop("flush"), found.pop("another flush")})
            kit.wait_for_shards(buffer)
            yield found

    @pytest.mark.parametrize(
        "call",
        [
            *["get", "get_sequences", "priorities", "wait_for", "save", "two flushes"],
            "first add on b",
        ],
    )
    def test_a_call_that_needs_the_other_side_times_out(self, outcomes, call):
        assert outcomes[call] == "TimeoutError"

    @pytest.mark.parametrize(
        "call",
        [
            *["len", "ids", "stats", "sample", "sample_sequences", "prefetched sample"],
            *["update_priorities", "update_rewards", "first sample on b"],
        ],
    )
    def test_a_call_that_can_skip_a_shard_ends_in_time(self, outcomes, call):
        assert outcomes[call] in ("TimeoutError", "returned")
