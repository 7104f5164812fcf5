"""A process that is killed leaves no held lock and no half-written step."""

import contextlib
import itertools
import os
import random
import signal
import sys
import tempfile
import time
import warnings

import numpy as np
import pytest

from goreplay import Prioritized, ReplayBuffer
from support.audits import audit
from support.platforms import FORK, SHARING
from support.safety_kit import check, fill, isolated
from support.sharing_kit import SEEDS, STRESS, Peer, counters, until

pytestmark = [SHARING, FORK]
KILLS = 200 if STRESS else 30
ACTORS, ROWS, STEPS_IN_A_LIFE, EPISODE = 4, 32, 10_000, 50


def stacks(numbers):
    """Four frames of 256 bytes for each number, which slide on by one with the next."""
    frames = np.zeros((len(numbers), 4, 32), np.int64)
    frames[:, :, ::16] = numbers[:, None, None] + np.arange(4)[:, None]
    return frames


def columns(numbers):
    screens, ends = numbers + numbers // EPISODE * 9, (numbers + 1) % EPISODE == 0
    return stacks(screens), numbers, numbers % 7, stacks(screens + 1), ends


def whole_steps(batch):
    got = batch.obs, batch.action, batch.reward, batch.next_obs, batch.terminated
    assert all(map(np.array_equal, got, columns(batch.action)))
    return batch.action


def act(buffer, life, returned):
    """Step n of a life has the number `life << 32 | n`."""
    steps = columns(np.arange(STEPS_IN_A_LIFE) + (life << 32))
    while (at := returned[life]) + 1 + ROWS <= STEPS_IN_A_LIFE:
        buffer.add(*(column[at] for column in steps))
        returned[life] += 1
        buffer.extend(*(column[at + 1 : at + 1 + ROWS] for column in steps))
        returned[life] += ROWS
    learn(buffer, counters(1))  # so that it can still be caught inside the lock


def learn(buffer, rounds):
    buffer.wait_for(1)
    while True:
        batch = buffer.sample(64)
        buffer.update_priorities(batch.ids, whole_steps(batch) % 5 + 1)
        rounds[0] += 1


def kill_peers(buffer, seed):
    """Return how many steps each life knew to be added."""
    chance, lives = random.Random(seed), itertools.count()
    returned, rounds = counters(ACTORS + KILLS), counters(1)
    with contextlib.ExitStack() as stack:

        def start():
            return stack.enter_context(Peer(act, buffer, next(lives), returned))

        def start_learner():
            return stack.enter_context(Peer(learn, buffer, rounds))

        peers = [start_learner(), *(start() for _ in range(ACTORS))]
        for kill in range(KILLS):
            time.sleep(chance.uniform(0, 0.01))
            victim = chance.randrange(len(peers))
            if kill % 3:
                peers[victim].stop_inside(buffer)
            assert peers[victim].kill() == -signal.SIGKILL
            peers[victim] = start() if victim else start_learner()
            until(lambda before=rounds[0]: rounds[0] > before)  # nobody is stuck
        last = next(lives) - 1
        until(lambda: returned[last] > 0)
    return returned


@pytest.mark.stress
@pytest.mark.parametrize(("wraps", "on_disk"), [(False, False), (True, True)])
@pytest.mark.parametrize("seed", SEEDS)
@isolated(seconds=1500)
def test_four_actors_and_a_learner_are_killed_again_and_again(wraps, on_disk, seed):
    warnings.filterwarnings("ignore", "goreplay: this buffer holds")
    buffer = ReplayBuffer(
        500 if wraps else (ACTORS + KILLS) * STEPS_IN_A_LIFE,
        sampler=Prioritized(alpha=1, eps=0),
        shared=True,
        compress=wraps,
        directory=tempfile.gettempdir() if on_disk else None,
    )
    returned = kill_peers(buffer, seed)
    ids, stats = buffer.ids(), buffer.stats()
    parts = np.array_split(ids, len(ids) // 10_000 + 1)
    numbers = np.concatenate([whole_steps(buffer.get(part)) for part in parts])
    lives, counts = np.divmod(numbers, 1 << 32)
    for life, known in enumerate(returned):
        stored = counts[lives == life]
        assert (np.diff(stored) == 1).all()
        if len(stored) or not wraps:
            # A call that was cut short may have stored some of its steps.
            assert known <= stored.max(initial=-1) + 1 <= known + ROWS
            assert wraps or len(stored) == 0 or stored[0] == 0
    assert returned.sum() <= stats["added"] <= returned.sum() + ROWS * len(returned)
    assert stats["unannounced_breaks"] == 0
    assert (
        1
        <= stats["priority_min"]
        <= stats["priority_total"] / len(ids)
        <= stats["priority_max"]
        <= 5
    )
    audit()


def add_first_and_die(buffer, lines):
    """Die at one line of the code that builds and publishes the buffer."""
    remaining = itertools.count(lines, -1)

    def trace(frame, event, _):
        if event == "line" and next(remaining) == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace if frame.f_code.co_filename.endswith(("table.py", "shared.py")) else None

    sys.settrace(trace)
    fill(buffer, [5])


@isolated()
def test_a_kill_at_each_line_of_the_very_first_add():
    outcomes = []
    for lines in itertools.count():
        with ReplayBuffer(10, directory=tempfile.gettempdir()) as buffer:
            if Peer(add_first_and_die, buffer, lines).join() == 0:
                break
            outcomes.append(stored := len(buffer))
            fill(buffer, [8, 9], size=64 if stored else 100)  # an unfinished step set no shape
            assert check(buffer.get(buffer.ids())).action.tolist() == [5] * stored + [8, 9]
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {0, 1}


@isolated()
def test_a_killed_clear_is_all_or_nothing():
    size, chance = 50_000, random.Random(0)
    buffer, stage = ReplayBuffer(size, sampler=Prioritized(), shared=True), counters(1)

    def clear():
        len(buffer)
        stage[0] = 1
        buffer.clear()
        stage[0] = 2

    def cut_short():
        stage[0] = 0
        buffer.extend(*columns(np.arange(size)))
        with Peer(clear):
            until(lambda: stage[0])
            time.sleep(chance.uniform(0, 0.005))
        if (stats := buffer.stats())["size"] == 0:
            assert (stats["frames"], stats["streams"], stats["priority_total"]) == (0, 0, 0)
        else:
            assert whole_steps(buffer.get(buffer.ids())).tolist() == list(range(size))
        audit()
        return stage[0] == 1 and len(buffer) == 0

    for _ in range(3):
        until(cut_short)
