"""A private buffer in a child process: a write that the other side would miss raises."""

import copy
import multiprocessing
import pickle

import numpy as np
import pytest

from goreplay import Prioritized, ReplayBuffer
from support.buffer_model import add_chain
from support.platforms import FORK, case

each_method = pytest.mark.parametrize("method", [case("fork", needing=FORK), "spawn"])
ADD, SAMPLE = "b.add(0, 0, 0, 1, True)", "b.sample(1)"
UPDATE = "b.update_priorities([0], [5.0])"


def outcome(code, buffer):
    try:
        exec(code, {"b": buffer, "copy": copy, "pickle": pickle})
    except RuntimeError as error:
        return "raised" if "shared=True" in str(error) else repr(error)
    return "ran"


def obey(buffer, pipe):
    for code in iter(pipe.recv, None):
        pipe.send(outcome(code, buffer))


class Child:
    """A process that runs lines of code on its copy of a buffer."""

    def __init__(self, method, buffer):
        context = multiprocessing.get_context(method)
        self.pipe, there = context.Pipe()
        self.process = context.Process(target=obey, args=(buffer, there))
        self.process.start()
        there.close()

    def __call__(self, code):
        self.pipe.send(code)
        return self.pipe.recv()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.pipe.send(None)
        self.process.join()
        self.pipe.close()


@pytest.fixture
def buffer():
    buffer = ReplayBuffer(9, sampler=Prioritized())
    add_chain(buffer, range(4))
    return buffer


@each_method
def test_the_parent_is_told_of_a_childs_writes_by_every_read(method, buffer, tmp_path):
    reads = [SAMPLE, "len(b)", "b.stats()", "b.ids()", "b.get([0])", "b.priorities([0])"]
    reads += ["b.wait_for(9)", "next(b.prefetch(1))", "next(b.epoch(1))", "b.sample_episodes(1)"]
    reads += [f"b.save({str(tmp_path / 'saved')!r})", "pickle.dumps(b)"]
    buffer.end_episode()
    with Child(method, buffer) as child:
        for read in reads:
            assert (child(ADD), outcome(read, buffer)) == ("ran", "raised"), read
        for write in (UPDATE, "b.update_rewards([0], [1])"):
            assert (child(write), outcome(SAMPLE, buffer)) == ("ran", "raised"), write
    assert outcome(SAMPLE, buffer) == "ran"  # one error for each time that it happens
    assert "3 of 9" in repr(buffer)


@each_method
def test_an_empty_buffer_tells_of_an_actor_that_has_ended(method):
    buffer = ReplayBuffer(9)
    with Child(method, buffer) as child:
        child(ADD)
    assert outcome("len(b)", buffer) == "raised"


@each_method
def test_a_parent_that_adds_too_is_told_once_it_is_no_warm_up(method, buffer):
    with Child(method, buffer) as child:
        assert [outcome(ADD, buffer), child(ADD), outcome(SAMPLE, buffer)] == ["ran"] * 3
        child("z = [0] * 100_000; b.extend(z, z, z, z, z)")
        assert outcome(SAMPLE, buffer) == "raised"
    with Child(method, buffer) as child:
        assert [outcome(ADD, buffer), child(ADD), outcome(SAMPLE, buffer)] == ["ran"] * 3
    assert outcome(SAMPLE, buffer) == "raised"


@each_method
@pytest.mark.parametrize("write", [ADD, UPDATE, "b.clear()"])
def test_a_child_that_reads_is_told_of_its_parents_writes(method, write, buffer):
    for _ in range(2):  # the second child's copy is fresh again
        add_chain(buffer, range(4))
        with Child(method, buffer) as child:
            assert child(SAMPLE) == "ran"
            outcome(write, buffer)
            for read in (SAMPLE, "next(b.prefetch(1))", "len(b), len(b)"):
                assert child(read) == "raised", read
            assert child("copy.deepcopy(b).sample(1)") == "ran"


@FORK
def test_a_learner_in_a_child_loses_its_updates_and_misses_new_steps(buffer):
    with Child("fork", buffer) as child:
        assert [child(x) for x in (SAMPLE, UPDATE, SAMPLE, UPDATE)] == ["ran"] * 4
        assert [outcome(x, buffer) for x in ("len(b)", SAMPLE)] == ["ran", "raised"]
        assert [outcome(ADD, buffer), child(SAMPLE)] == ["ran", "raised"]


@each_method
def test_a_child_may_train_by_itself_beside_its_parent(method, buffer):
    with Child(method, buffer) as child:
        for code in [ADD, "len(b)", ADD, SAMPLE, UPDATE] * 2:
            assert (outcome(code, buffer), child(code if code != ADD else "len(b);" + ADD)) == (
                "ran",
                "ran",
            )
    assert outcome(SAMPLE, buffer) == "ran"


@each_method
def test_a_learner_is_told_of_an_actor_beside_it(method, buffer):
    with Child(method, buffer) as actor, Child(method, buffer) as learner:
        assert [learner(SAMPLE), actor(ADD), learner(SAMPLE)] == ["ran", "ran", "raised"]
        assert [actor(SAMPLE), learner(SAMPLE)] == ["ran", "ran"]  # it trains by itself after all


@FORK
@pytest.mark.parametrize(
    "code",
    [
        f"for _ in range(3): b.update_priorities(b.get([{ADD}]).ids, [2])",
        "for x in b.epoch(1): b.update_rewards(x.ids, [2])",
        f"{ADD}; pickle.dumps(b); {ADD}",
    ],
)
def test_a_child_that_reads_but_never_samples_does_not_train(code, buffer):
    with Child("fork", buffer) as child:
        assert [child(code), outcome(SAMPLE, buffer)] == ["ran", "raised"]


@FORK
def test_a_child_may_collect_into_a_file(buffer, tmp_path):
    with Child("fork", buffer) as child:
        child(f"{ADD}; b.save({str(tmp_path / 'saved')!r})")
    assert (len(buffer), len(ReplayBuffer.load(tmp_path / "saved"))) == (3, 4)


@each_method
def test_an_explicit_copy_is_a_snapshot(method, buffer):
    snapshot = copy.deepcopy(buffer)
    with Child(method, snapshot) as child:
        assert [outcome(ADD, buffer), child(SAMPLE), child(ADD)] == ["ran"] * 3
    assert outcome(SAMPLE, buffer) == "ran"


def filled(buffer):
    outcome(ADD, buffer)
    return buffer


@each_method
def test_a_pools_task_may_return_its_buffer_and_may_not_drop_its_steps(method, buffer):
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert len(pool.apply(filled, [buffer]).sample(1).ids) == 1
        assert outcome(SAMPLE, buffer) == "ran"
        assert pool.apply(outcome, [ADD, buffer]) == "ran"
        assert pool.apply(outcome, [f"{ADD}; {SAMPLE}", buffer]) == "ran"  # this hides nothing
        assert outcome(SAMPLE, buffer) == "raised"


@each_method
def test_recording_inside_the_workers_of_a_vector_environment_is_found(method):
    gym = pytest.importorskip("gymnasium")
    from goreplay.integrations.gymnasium import RecordTransitions

    buffer = ReplayBuffer(99)
    make = [lambda: RecordTransitions(gym.make("CartPole-v1"), buffer)]
    envs = gym.vector.AsyncVectorEnv(make * 2, context=method)
    envs.reset(seed=0)
    envs.step(np.zeros(2, int))
    assert outcome("len(b)", buffer) == "raised"
    envs.close()


@FORK
def test_a_data_loaders_worker_does_not_read_old_steps(buffer):
    data = pytest.importorskip("torch.utils.data")

    class Samples(data.IterableDataset):
        def __iter__(self):
            while True:
                yield buffer.sample(1).ids

    loader = data.DataLoader(Samples(), None, num_workers=1, multiprocessing_context="fork")
    batches = iter(loader)
    next(batches)
    outcome(ADD, buffer)
    with pytest.raises(RuntimeError, match="shared=True"):
        [next(batches) for _ in range(5)]


@each_method
def test_a_child_cannot_draw_from_its_own_copy_of_a_queue(method):
    add_chain(queue := ReplayBuffer(9, max_draws=1), range(4))
    with Child(method, queue) as child:
        assert [child(x) for x in ("b.get([0])", SAMPLE)] == ["ran", "raised"]
        assert (child("b.remove([0])"), outcome(SAMPLE, queue)) == ("ran", "raised")
        assert [child(x) for x in (ADD, SAMPLE)] == ["ran", "ran"]  # it trains by itself
