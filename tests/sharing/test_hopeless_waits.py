"""A wait that nobody can end raises, and one that somebody may still end goes on."""

import copy
import multiprocessing
import os
import pickle
import sys
import tempfile
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from goreplay import RateLimit, ReplayBuffer
from goreplay._base import deadlocks
from goreplay._steps import pacing
from support.platforms import FORK, SHARING, case
from support.safety_kit import fill, isolated, run_python
from support.sharing_kit import Peer

LIMIT = RateLimit(4, min_size=2, slack=20)  # adding stops at 8 steps
SHARED = case(True, needing=SHARING)


def hurry():
    """Look at every poll, which leaves no room for a slow thread to hide a false alarm."""
    deadlocks.LOOK_SECONDS = 0


class StillWaiting(Exception):
    pass


def keeps_waiting(call):
    """Whether the call is still waiting after 20 looks."""
    look, looks = deadlocks.Wait.is_hopeless, iter(range(20))

    def counted(wait):
        if next(looks, None) is None:
            raise StillWaiting
        return look(wait)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(deadlocks.Wait, "is_hopeless", counted)
        with pytest.raises((StillWaiting, RuntimeError), match=r"^$|for ever") as caught:
            call()
    return caught.type is StillWaiting


@pytest.mark.parametrize("shared", [False, SHARED])
@isolated()
def test_a_copy_of_a_paced_buffer_that_is_used_alone(shared):
    hurry()
    buffer = fill(ReplayBuffer(100, rate_limit=LIMIT, shared=shared), range(8))
    buffer.end_episode()
    with tempfile.TemporaryDirectory() as folder:
        buffer.save(path := os.path.join(folder, "run"))
        loaded, free = ReplayBuffer.load(path), ReplayBuffer.load(path, rate_limit=None)
    for alone in (loaded, pickle.loads(pickle.dumps(buffer)), copy.deepcopy(buffer)):
        for add in (lambda x: fill(x, [8]), lambda x: x.extend_from(free)):
            with pytest.raises(RuntimeError, match="adding would wait for ever"):
                add(alone)
        with pytest.raises(RuntimeError, match=r"wait_for\(9\).*stopped at 8 steps.*min_size"):
            alone.wait_for(9)
        alone.sample(45)
        for draw in (
            lambda x: x.sample(1),
            lambda x: x.sample_sequences(1, 2),
            lambda x: x.sample_episodes(1),
            lambda x: next(x.prefetch(1)),
        ):
            with pytest.raises(RuntimeError, match=r"sampling would wait.*rate_limit=None"):
                draw(alone)
        assert (len(alone), alone.stats()["sampled"]) == (8, 45)
        fill(alone, [8]).sample(1)
    with pytest.raises(RuntimeError, match="has 8 steps, and no other thread"):
        free.wait_for(9)


def test_an_actor_that_outlives_the_learner_lets_the_program_end():
    done = run_python(
        "from support.safety_kit import *\n"
        "from goreplay import RateLimit\n"
        "buffer = ReplayBuffer(100, rate_limit=RateLimit(1, slack=0))\n"
        "threading.Thread(target=fill, args=[buffer, range(100)]).start()",
        seconds=60,
    )
    assert "RuntimeError: adding would wait for ever" in done.stderr


@pytest.mark.parametrize("main", ["join", "future", "wait_for"])
@isolated()
def test_threads_that_all_wait_for_each_other(main):
    hurry()
    buffer, errors, result = ReplayBuffer(100, rate_limit=LIMIT), [], Future()

    def note(call, *arguments):
        with pytest.raises(RuntimeError, match="for ever") as caught:
            call(*arguments)
        errors.append(caught.value)
        if len(errors) == 2:
            result.set_result(None)

    actors = [threading.Thread(target=note, args=[fill, buffer, range(99), 64, x]) for x in (0, 1)]
    for actor in actors:
        actor.start()
    if main == "future":
        result.result()
    if main == "wait_for":
        note(buffer.wait_for, 9)
    for actor in actors:
        actor.join()
    assert (len(errors), len(buffer)) == (2 + (main == "wait_for"), 8)


@isolated()
def test_an_actor_and_a_learner_that_wait_in_turn_get_no_alarm():
    hurry()
    buffer = ReplayBuffer(100, rate_limit=RateLimit(1, slack=0))
    threads = [
        threading.Thread(target=fill, args=[buffer, range(301)]),
        threading.Thread(target=lambda: [buffer.sample(1) for _ in range(300)]),
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert buffer.stats()["sampled"] == 300


@isolated()
def test_any_thread_that_may_wake_keeps_a_wait_going():
    hurry()
    buffer, over = ReplayBuffer(100, rate_limit=LIMIT), threading.Event()
    reading, writing = os.pipe()
    for sleep, wake in [
        (lambda: over.wait(600), over.set),
        (lambda: os.read(reading, 1), lambda: os.write(writing, b"0")),
    ]:
        thread = threading.Thread(target=sleep, daemon=True)
        thread.start()
        assert keeps_waiting(lambda: buffer.sample(1))
        wake()
        thread.join()
    assert not keeps_waiting(lambda: buffer.sample(1))
    sys.modules["torch.distributed.rpc"] = SimpleNamespace(_is_current_rpc_agent_set=lambda: True)
    assert keeps_waiting(lambda: buffer.sample(1))


def test_torch_says_whether_it_serves_calls():
    rpc = pytest.importorskip("torch.distributed.rpc")
    assert not rpc.is_available() or rpc._is_current_rpc_agent_set() is False


def test_a_progress_bars_thread_is_not_waited_for():
    pytest.importorskip("tqdm")
    done = run_python(
        "import goreplay, threading, tqdm\n"
        "for _ in tqdm.trange(1):\n"
        "    assert threading.active_count() == 2\n"
        "    goreplay.ReplayBuffer(5).wait_for(1)",
        seconds=60,
    )
    assert "RuntimeError: wait_for(1) would wait for ever" in done.stderr


def hold(buffer, pipe):
    pipe.recv()


@SHARING
@FORK
@pytest.mark.parametrize("how", ["fork", "spawn"])
@isolated()
def test_a_process_that_has_the_buffer_keeps_a_wait_going_until_it_dies(how):
    hurry()
    buffer, context = ReplayBuffer(100, rate_limit=LIMIT, shared=True), multiprocessing.get_context
    here, there = multiprocessing.Pipe()
    for _ in range(2):
        actor = context(how).Process(target=hold, args=[buffer, there], daemon=True)
        actor.start()
        assert keeps_waiting(lambda: buffer.sample(1))
        assert keeps_waiting(lambda: buffer.wait_for(1))
        assert keeps_waiting(lambda: ReplayBuffer(5).wait_for(1)) is False
        assert not keeps_waiting(lambda: ReplayBuffer(5, rate_limit=LIMIT).sample(1))
        actor.kill()
        actor.join()
        assert not keeps_waiting(lambda: buffer.sample(1))
    here.close()


@SHARING
@FORK
@isolated()
def test_a_child_counts_its_parent_and_a_buffer_on_its_way_counts_too():
    hurry()
    buffer = ReplayBuffer(100, rate_limit=LIMIT, shared=True)

    def child():
        assert keeps_waiting(lambda: buffer.sample(1))

    assert Peer(child).join() == 0
    here, there = multiprocessing.Pipe()
    there.send(buffer)
    assert buffer._core.engine.has_peers()
    received = here.recv()
    assert received._core.engine.has_peers()
    buffer.close()
    while received._core.engine.has_peers():  # until multiprocessing's thread has closed its copy
        pass


@SHARING
@FORK
@isolated()
def test_wait_for_gives_up_on_a_size_that_actor_processes_cannot_reach():
    buffer = ReplayBuffer(100, rate_limit=LIMIT, shared=True)
    pacing.FIRST_SAMPLE_SECONDS = 0
    with Peer(fill, buffer, range(100)):
        buffer.wait_for(8)
        with pytest.raises(RuntimeError, match=r"gives up.*stopped at 8 steps.*min_size"):
            buffer.wait_for(9)
        with pytest.raises(TimeoutError, match="min_size"):
            buffer.wait_for(9, timeout=0.01)
        buffer.sample(1)  # so there is a learner, and this caller only looks on
        assert keeps_waiting(lambda: buffer.wait_for(50))


@isolated()
def test_an_idle_pool_of_threads_ends_no_wait():
    hurry()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with pytest.raises(RuntimeError, match="for ever"):
            ReplayBuffer(9).wait_for(1)
