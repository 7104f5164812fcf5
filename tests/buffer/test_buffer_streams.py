"""Ending the rows' episodes, independent steps, and telling the causes of breaks apart."""

import numpy as np
import pytest

from goreplay import ReplayBuffer
from support.buffer_model import add_chain
from support.platforms import SHARING, case

pytestmark = pytest.mark.filterwarnings("error")


def add_rows(buffer, reward, **options):
    return buffer.add_vector([0, 0], [0, 0], [reward] * 2, [0, 0], [False, False], **options)


def test_end_episode_ends_every_row_where_only_rows_were_added():
    buffer = ReplayBuffer(9, n_step=2, gamma=1)
    buffer.end_episode()
    first = add_rows(buffer, 1)
    buffer.end_episode()
    add_rows(buffer, 100)
    assert buffer.get(first).reward.tolist() == [1, 1]
    assert buffer.get(first).truncated.all()


def test_beside_rows_it_ends_only_the_own_stream():
    buffer = ReplayBuffer(9)
    ids = [*add_rows(buffer, 1), buffer.add(0, 0, 1, 0, False)]
    buffer.end_episode()
    assert buffer.get(ids).truncated.tolist() == [False, False, True]


@pytest.mark.parametrize("shared", [False, case(True, needing=SHARING)])
def test_it_says_so_when_every_stream_has_a_number(shared):
    buffer = ReplayBuffer(9, shared=shared)
    ids = add_rows(buffer, 1, stream=0)
    with pytest.raises(ValueError, match=r"nothing to end.*`stream`"):
        buffer.end_episode()
    assert not buffer.get(ids).truncated.any()


def test_it_says_so_when_rows_follow_a_finished_episode_of_the_own_stream():
    buffer = ReplayBuffer(9)
    add_rows(buffer, 1)
    add_chain(buffer, [0, 1], terminated=True)
    buffer.end_episode()
    add_rows(buffer, 1)
    with pytest.raises(ValueError, match=r"nothing to end.*`stream=0`"):
        buffer.end_episode()


def test_independent_steps_neither_join_nor_interrupt_an_episode():
    buffer = ReplayBuffer(999, n_step=3, gamma=1)
    first = add_chain(buffer, [0, 1])
    unrelated = [buffer.add(1, 0, 10, 1, False, independent=True) for _ in range(50)]
    unrelated += [*buffer.extend(*[[1] * 50] * 2, [10] * 50, [1] * 50, [0] * 50, independent=True)]
    unrelated += [*add_rows(buffer, 10, independent=True)]
    add_chain(buffer, [1, 2])
    batch, stats = buffer.get(unrelated), buffer.stats()
    assert (set(batch.reward), set(batch.discount), set(batch.truncated)) == ({10}, {1}, {False})
    assert buffer.get(first).reward.tolist() == [2]
    assert (stats["unannounced_breaks"], stats["streams"]) == (0, 1)
    with pytest.raises(ValueError, match="independent step belongs to no stream"):
        buffer.add(0, 0, 0, 0, False, stream=0, independent=True)


@pytest.mark.parametrize("history_length", [None, 3])
@pytest.mark.parametrize("size", [2, 100])
def test_an_array_changed_in_place_is_not_blamed_on_streams(history_length, size):
    buffer, state = ReplayBuffer(99, history_length=history_length), np.zeros(size)

    def run():
        obs = {"state": state, "clock": 0}
        for t in range(60):
            state[:] += 1
            next_obs = {"state": state, "clock": t + 1}
            buffer.add(obs, 0, 0, next_obs, False)
            obs = next_obs

    with pytest.raises(ValueError, match=r"changes? one array in place.*[Cc]opy") as caught:
        run()
    assert "stream" not in str(caught.value)


def test_unrelated_steps_are_told_how_to_say_so():
    buffer, obs = ReplayBuffer(99, n_step=2), 2 * np.arange(50)
    with pytest.raises(ValueError, match="`independent=True`"):
        buffer.extend(obs, obs, obs, obs + 1, obs < 0)


@pytest.mark.parametrize("where", [[0, 1], [1, 0], np.array([0, 1]), [1], [0, 2], np.uint8([])])
def test_the_numbers_of_rows_are_not_taken_for_flags(where):
    buffer = ReplayBuffer(9)
    with pytest.raises(TypeError, match="could be the numbers of rows"):
        buffer.add_vector(*[[0, 0]] * 5, where=where)
    assert len(buffer) == 0


@pytest.mark.parametrize("where", [[0, 1, 1], np.array([0.0, 1.0, 1.0]), [False, True, True]])
def test_flags_may_be_numbers_where_they_cannot_be_rows(where):
    assert ReplayBuffer(9).add_vector(*[[0] * 3] * 5, where=where).tolist() == [-1, 0, 1]


def test_integers_that_have_been_flags_stay_so():
    buffer = ReplayBuffer(9)
    buffer.add_vector(*[[0, 0]] * 5, where=[1, 1])
    assert buffer.add_vector(*[[0, 0]] * 5, where=[0, 1]).tolist() == [-1, 2]
