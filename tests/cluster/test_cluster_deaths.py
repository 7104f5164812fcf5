"""The host b dies. Its shard may lose what it took since the last save, and must say so.

Each test has a class of its own, so that it gets a whole cluster.
"""

import re
import time
import warnings

import cluster_kit as kit
import numpy as np
import pytest
from cluster_kit import PATIENCE, SLACK, TIMEOUT, contents, fill, names, steps, until

pytestmark = pytest.mark.filterwarnings(*kit.QUIET)


@pytest.fixture
def deaths():
    """A function that gives the shard and the count of lost steps from each warning of a death."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        pattern = r"shard (\d) died.* lost at least (\d+) steps"
        matches = lambda: (re.search(pattern, str(x.message)) for x in caught)  # noqa: E731
        yield lambda: [(int(x[1]), int(x[2])) for x in matches() if x]


def wait_for_restarts(buffer, count, watch):
    """Go on sampling meanwhile. Every batch must be right, whichever shards it is from."""

    def is_back():
        kit.check_batch(watch(buffer.sample, 128))
        stats = watch(buffer.stats)
        return stats["restarts"] >= count and not stats["shards_down"]

    until(is_back)


class TestKilledDuringAdds:
    def test_only_the_steps_since_the_save_are_lost(self, cluster, tmp_path, deaths):
        watch = kit.Watch()
        with kit.new_buffer() as buffer:
            fill(buffer, 0, 60)
            buffer.save(tmp_path)
            fill(buffer, 60, 130)
            old_ids = buffer.ids()
            cluster.network.cut("b")
            for stream in 0, 1:  # on their way when it dies
                for start in 130, 180:
                    watch(buffer.extend, *steps(names(stream, start, start + 50)), stream=stream)
            cluster.kill("b")
            cluster.network.heal()
            watch(buffer.flush)
            wait_for_restarts(buffer, 1, watch)

            ((dead, lost),) = deaths()
            kept = names(dead, 0, 60) + names(dead, 130, 230)
            assert contents(buffer) == {dead: kept, 1 - dead: names(1 - dead, 0, 230)}
            stats = buffer.stats()
            assert (lost, stats["steps_lost"], stats["restarts"]) == (70, 70, 1)
            assert stats["episodes"] == 3  # no window reaches across the gap
            assert buffer.update_priorities(old_ids, np.ones(260)) == 130
            with pytest.raises(IndexError):
                buffer.get(old_ids)
            assert watch.longest < TIMEOUT + SLACK


class TestKilledDuringSave:
    def test_save_raises_and_the_last_checkpoint_stands(self, cluster, tmp_path, deaths):
        with kit.new_buffer() as buffer:
            fill(buffer, 0, 60)
            buffer.save(tmp_path)
            fill(buffer, 60, 130)
            with kit.in_mid_save(lambda: cluster.kill("b")):
                outcome = kit.outcomes({"save": lambda: buffer.save(tmp_path)})["save"]
            assert outcome in ("RuntimeError", "TimeoutError")  # by how soon the shard is back
            wait_for_restarts(buffer, 1, kit.Watch())
            assert kit.saved_contents(tmp_path) == {x: names(x, 0, 60) for x in (0, 1)}

            ((dead, lost),) = deaths()
            assert lost == 70
            buffer.save(tmp_path)
            left = {dead: names(dead, 0, 60), 1 - dead: names(1 - dead, 0, 130)}
            assert kit.saved_contents(tmp_path) == left
            assert len(kit.generations(tmp_path)) == 1


def save_and_hang(buffer, folder):
    with kit.in_mid_save(lambda: time.sleep(PATIENCE)):
        buffer.save(folder)


class TestKilledWhileItSaves:
    def test_the_checkpoint_is_whole_and_the_folder_is_free(self, cluster, tmp_path):
        """The process that calls `save` dies, with the folder locked. Both shards are on a."""
        with (
            kit.new_buffer(actor_options={"resources": {"a": 1}}) as buffer,
            kit.process_on("b") as b,
        ):
            fill(buffer, 0, 60)
            buffer.save(tmp_path)
            fill(buffer, 60, 130)
            b(save_and_hang, buffer, tmp_path)
            until(lambda: len(kit.generations(tmp_path)) == 2)
            cluster.kill("b")
            assert kit.saved_contents(tmp_path) == {x: names(x, 0, 60) for x in (0, 1)}
            assert kit.outcomes({"save": lambda: buffer.save(tmp_path)}) == {"save": "returned"}
            assert kit.saved_contents(tmp_path) == {x: names(x, 0, 130) for x in (0, 1)}
            assert len(kit.generations(tmp_path)) == 1


def runs_a_shard(network, host):
    there = network.run(host, "readlink /proc/self/ns/net").strip()
    return any(x == there and "Shard" in command for x, command in kit.processes())


class TestCutOffForTooLong:
    def test_the_old_shard_does_no_harm_when_its_host_is_healed(self, cluster, tmp_path, deaths):
        """For a while there are two of one shard, and the old one has calls still to answer."""
        watch = kit.Watch()
        with kit.new_buffer() as buffer:
            fill(buffer, 0, 60)
            buffer.save(tmp_path)
            fill(buffer, 60, 130)
            assert runs_a_shard(cluster.network, "b")
            cluster.network.cut("b", "mute")
            for stream in 0, 1:
                watch(buffer.extend, *steps(names(stream, 130, 140)), stream=stream)
            flushing = kit.in_thread(watch, buffer.flush)
            time.sleep(1)
            cluster.network.cut("b")  # so that it does not hear that Ray has given it up
            flushing.result(PATIENCE)
            wait_for_restarts(buffer, 1, watch)
            assert cluster.alive() == {"head", "a"}
            fill(buffer, 140, 150)
            cluster.network.heal()
            until(lambda: not runs_a_shard(cluster.network, "b"))

            ((dead, lost),) = deaths()
            kept = names(dead, 0, 60) + names(dead, 130, 150)
            assert contents(buffer) == {dead: kept, 1 - dead: names(1 - dead, 0, 150)}
            assert lost == 70
            assert watch.longest < TIMEOUT + SLACK

            # Both shards are on a by now. The count of their losses must still be right.
            cluster.kill("b")
            cluster.start("b")
            cluster.kill("a")
            until(lambda: "a" not in cluster.alive())
            assert contents(buffer) == {x: names(x, 0, 60) for x in (0, 1)}
            assert sorted(deaths()[1:]) == sorted([(dead, 20), (1 - dead, 90)])
            stats = buffer.stats()
            assert (stats["restarts"], stats["steps_lost"]) == (3, 180)
