"""What one process removes or draws is gone for the others too."""

import multiprocessing
import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

from goreplay import ReplayBuffer
from support.buffer_model import add_chain
from support.platforms import SHARING

pytestmark = SHARING


def test_indexes_and_prefetched_batches_follow_anothers_removal():
    add_chain(buffer := ReplayBuffer(8, shared=True), range(12))
    with buffer, pickle.loads(ForkingPickler.dumps(buffer)) as other:
        batches = buffer.prefetch(99, ahead=3, length=2, full=True)
        assert {*next(batches).ids[:, 0]} == {*range(3, 10)}
        other.remove([6])
        assert {*next(batches).ids[:, 0]} == {3, 4, 7, 8, 9}


def drain(queue, pipe):
    ids = []
    while True:
        try:
            ids += queue.sample(4).ids.tolist()
        except ValueError:
            return pipe.send(ids)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_processes_share_out_a_queue():
    context, steps = multiprocessing.get_context("fork"), np.arange(8000)
    with ReplayBuffer(len(steps), shared=True, max_draws=2) as queue:
        queue.extend(steps, steps, steps, steps + 1, steps < 0)
        pipes = [context.Pipe() for _ in range(3)]
        learners = [context.Process(target=drain, args=(queue, there)) for _, there in pipes]
        for learner in learners:
            learner.start()
        ids = [x for here, _ in pipes for x in here.recv()]
        for learner in learners:
            learner.join()
        assert np.bincount(ids).tolist() == [2] * len(steps)
