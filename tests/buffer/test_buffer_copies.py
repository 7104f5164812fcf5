"""A child that reads its own copy of a private buffer is told when that has gone stale."""

import multiprocessing
import warnings

import pytest

from goreplay import ReplayBuffer
from support.buffer_model import add_chain
from support.platforms import FORK, case

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def sample_twice(buffer, pipe, adds):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if adds:
            buffer.add_vector([7], [0], [0], [8], [False], stream=1)
        for _ in range(2):
            for _ in range(3):
                buffer.sample(1)
            pipe.send([str(warning.message) for warning in caught])
            pipe.recv()


@pytest.mark.parametrize("method", [case("fork", needing=FORK), "spawn"])
@pytest.mark.parametrize(
    ("parent_adds", "child_adds", "count"), [(True, False, 1), (False, False, 0), (True, True, 0)]
)
def test_a_child_warns_once_if_only_its_parent_adds(method, parent_adds, child_adds, count):
    context, buffer = multiprocessing.get_context(method), ReplayBuffer(9)
    add_chain(buffer, range(4))
    for round in range(2):  # the second child's copy is fresh again
        here, there = context.Pipe()
        child = context.Process(target=sample_twice, args=(buffer, there, child_adds))
        child.start()
        there.close()
        assert here.recv() == []
        if parent_adds:
            add_chain(buffer, [3 + round, 4 + round])
        here.send(None)
        messages = here.recv()
        here.send(None)
        child.join()
        here.close()
        assert ["shared=True" in message for message in messages] == [True] * count


def sample_later(buffer, pipe):
    pipe.recv()
    with pytest.warns(RuntimeWarning) as caught, pytest.raises(ValueError, match="empty"):
        buffer.sample(1)
    pipe.send(len(caught))


@FORK
def test_a_child_that_was_forked_before_the_first_step_is_told_too():
    context, buffer = multiprocessing.get_context("fork"), ReplayBuffer(9)
    here, there = context.Pipe()
    child = context.Process(target=sample_later, args=(buffer, there))
    child.start()
    there.close()
    buffer.add_vector([7], [0], [0], [8], [False])
    here.send(None)
    assert here.recv() == 1
    child.join()
    here.close()
