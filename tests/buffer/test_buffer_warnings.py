"""The two mistakes that would be silent. Any warning that a test does not expect is an error."""

import pickle

import numpy as np
import pytest

from goreplay import ReplayBuffer
from support.buffer_model import add_chain

pytestmark = pytest.mark.filterwarnings("error")


def add_breaks(buffer):
    for t in range(100):
        buffer.add(2 * t, 0, 0, 2 * t + 1, False)


def extend_with_breaks(buffer):
    obs, zeros = 2 * np.arange(100), np.zeros(100, int)
    buffer.extend(obs, zeros, zeros, obs + 1, zeros)


def add_autoresets(buffer, masked=False):
    """Two environments count from 0 to 3, and then take a step back to 0 that never happened."""
    for t in range(100):
        obs, next_obs = np.full(2, t % 4), np.full(2, (t + 1) % 4)
        where = obs != 3 if masked else None
        buffer.add_vector(obs, [0, 0], [0, 0], next_obs, next_obs == 3, where=where)


@pytest.mark.parametrize(
    ("mistake", "counter", "count"),
    [
        (add_breaks, "unannounced_breaks", 99),
        (extend_with_breaks, "unannounced_breaks", 99),
        (add_autoresets, "starts_from_final_obs", 50),
    ],
)
def test_a_pattern_is_counted_and_warned_of_once_at_the_callers_line(mistake, counter, count):
    buffer = ReplayBuffer(16)
    with pytest.warns(RuntimeWarning, match=counter) as caught:
        mistake(buffer)
    assert [warning.filename for warning in caught] == [__file__]
    assert buffer.stats()[counter] == count
    for again in (buffer, pickle.loads(pickle.dumps(buffer))):
        mistake(again)
        assert again.stats()[counter] >= 2 * count


def test_one_warning_does_not_hide_the_other_or_change_an_id():
    buffer = ReplayBuffer(16)
    with pytest.warns(RuntimeWarning, match="unannounced_breaks"):
        assert [buffer.add(2 * t, 0, 0, 2 * t + 1, False) for t in range(50)] == list(range(50))
    with pytest.warns(RuntimeWarning, match="starts_from_final_obs") as caught:
        add_autoresets(buffer)
    assert len(caught) == 1


def test_masked_autoresets_and_announced_resets_count_as_nothing():
    buffer = ReplayBuffer(16)
    add_autoresets(buffer, masked=True)
    for _ in range(50):
        add_chain(buffer, [0, 1, 2])
        buffer.end_episode()
    assert buffer.stats()["unannounced_breaks"] == buffer.stats()["starts_from_final_obs"] == 0


def test_rare_breaks_are_only_counted():
    buffer = ReplayBuffer(16)
    for _ in range(30):
        add_chain(buffer, range(50))
    assert buffer.stats()["unannounced_breaks"] == 29


def test_a_bandit_is_no_mistake():
    buffer = ReplayBuffer(16)
    for _ in range(50):
        buffer.add(0, 0, 1, 0, True)
    assert buffer.stats()["starts_from_final_obs"] == 0


def test_chance_in_a_small_state_space_is_only_counted():
    buffer, rng = ReplayBuffer(16), np.random.default_rng(0)
    for _ in range(300):
        add_chain(buffer, rng.integers(3, size=3), terminated=True)
    assert buffer.stats()["starts_from_final_obs"] > 20


def test_the_advice_covers_same_step_autoreset_and_lost_lives():
    obs, zeros = np.arange(100) % 3, np.zeros(100)
    with pytest.warns(RuntimeWarning, match=r"final_obs'\].*RecordTransitions.*life.*harmless"):
        ReplayBuffer(16).extend(obs, zeros, zeros, (obs + 1) % 3, obs == 2)


def test_a_warning_made_an_error_comes_after_the_steps_were_added():
    buffer = ReplayBuffer(100)
    with pytest.raises(RuntimeWarning):
        extend_with_breaks(buffer)
    assert len(buffer) == 100


def test_breaks_that_begin_after_many_clean_steps_are_warned_of():
    buffer, obs, zeros = ReplayBuffer(16), np.arange(100_000), np.zeros(100_000, int)
    buffer.extend(obs, zeros, zeros, obs + 1, zeros)
    obs, zeros = 2 * obs[:2100], zeros[:2100]
    with pytest.warns(RuntimeWarning, match="unannounced_breaks"):
        buffer.extend(obs, zeros, zeros, obs + 1, zeros)


def test_autoresets_that_begin_after_many_clean_episodes_are_warned_of():
    buffer = ReplayBuffer(16)
    for _ in range(10):
        add_autoresets(buffer, masked=True)
    with pytest.warns(RuntimeWarning, match="starts_from_final_obs"):
        add_autoresets(buffer)


@pytest.mark.parametrize("rows", [64, 512])
def test_one_unannounced_reset_of_every_row_is_only_counted(rows):
    buffer, zeros = ReplayBuffer(16), np.zeros(rows, int)
    for t in [*range(100), *range(100), *range(5)]:
        buffer.add_vector(zeros + t, zeros, zeros, zeros + t + 1, zeros)
    assert buffer.stats()["unannounced_breaks"] == 2 * rows


@pytest.mark.parametrize("method", ["history", "end_episode"])
@pytest.mark.parametrize("stream", [None, 0])
def test_asking_by_number_for_rows_that_have_none_is_warned_of_once(method, stream):
    buffer = ReplayBuffer(16, history_length=2)
    ask = buffer.end_episode if method == "end_episode" else lambda s: buffer.history(0, s)
    buffer.add_vector([0, 0], [0, 0], [0, 0], [1, 1], [False, False], stream=stream)
    ask(1)  # it may be about to add its first step
    if stream is None:
        with pytest.warns(RuntimeWarning, match=f"{method} was asked.*stream=0"):
            ask(1)
    for number in (1, 1, 5, 5):
        ask(number)
