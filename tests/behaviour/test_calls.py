"""What calls refuse, count and wait for. A step's action is its name."""

import numpy as np
import pytest

from goreplay import Hindsight, Prioritized, RateLimit, Uniform

EXACT = Prioritized(alpha=1, eps=0)


def add(buffer, names, stream=0, ends=False, **options):
    names = np.asarray(names)
    last = ends & (names == names[-1])
    buffer.extend(names, names, names, names + 1, last, stream=stream, **options)


def stored(buffer):
    return sorted(buffer.get(buffer.ids()).action.tolist())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.get(x.ids() + 60, missing="mask"), IndexError, "was never added"),
        (lambda x: x.get(x.ids(), missing="skip"), ValueError, "missing must be 'raise' or 'mask'"),
        (lambda x: x.priorities([-2]), IndexError, "never added"),
        (lambda x: x.sample(1, batches=0), ValueError, "batches must lie between"),
        (lambda x: x.sample(2**12, batches=2**13), ValueError, "a batch can have"),
        (lambda x: x.sample(1, hindsight=Hindsight(max)), ValueError, "that are dicts"),
        (lambda x: x.sample_sequences(1, 2, full="no"), TypeError, "full must be"),
        (lambda x: x.sample_sequences(1, 4, full=True), ValueError, "5 stored steps, no 4 follow"),
        (lambda x: x.sample_episodes(1, max_length=2), ValueError, "only 0 .* max_length"),
        (lambda x: x.prefetch(1, full=True), TypeError, "prefetch got 'full'"),
        (lambda x: x.update_rewards(x.ids(), [1]), ValueError, r"rewards: expected shape \(5,\)"),
        (lambda x: x.update_rewards(x.ids() + 60, [5] * 5), IndexError, "never added"),
        (lambda x: x.update_priorities(x.ids(), [5] * 4 + [np.nan]), ValueError, "finite"),
        (lambda x: x.update_priorities(x.ids(), [5] * 4 + [1e300]), ValueError, "at most"),
        (lambda x: x.update_extras(x.ids(), [1] * 5), ValueError, "keeps none"),
        (lambda x: x.add([0, 0], 0, 0, 0, False), ValueError, "obs: expected shape"),
        (lambda x: x.add(0, 0, 0, 0, False, error=np.nan), ValueError, "finite"),
        (lambda x: x.add(0, 0, 0, 0, False, extras=1), ValueError, "the first step had none"),
        (lambda x: x.add_vector(*[[0, 0]] * 5, error=[1, 1e300]), ValueError, "at most"),
        (lambda x: x.add_vector(*[[0, 0]] * 5, stream=[0]), ValueError, "stream: expected shape"),
        (lambda x: x.add_vector(*[[0, 0]] * 5, stream=[0, -1]), ValueError, "stream must lie"),
        (lambda x: x.add_vector(*[[0, 0]] * 5, stream=[0.0, 1]), TypeError, "expected integers"),
        (lambda x: x.end_episode(), ValueError, "nothing to end"),
        (lambda x: x.history_vector([0, 0]), ValueError, "needs a buffer with a history_length"),
        (lambda x: x.extend_from([]), TypeError, "takes a ReplayBuffer"),
        (lambda x: x.wait_for(31), ValueError, "size must lie"),
        (lambda x: x.wait_for(6, timeout=0), TimeoutError, "5 of 6 steps"),
    ],
)
def test_a_bad_call_names_its_cause_and_changes_nothing(make, call, error, message):
    buffer, twin = (make(30, sampler=EXACT, seed=0) for _ in range(2))
    for each in (buffer, twin):
        add(each, range(3), ends=True)
        add(each, range(10, 12), stream=1)
    with pytest.raises(error, match=message):
        call(buffer)
    ours, theirs = (each.sample(20) for each in (buffer, twin))
    assert (ours.action == theirs.action).all()
    assert (ours.reward == theirs.reward).all()
    assert buffer.stats()["sampled"] == 20


def test_an_empty_buffer_and_a_closed_one(make):
    buffer = make(9, history_length=2)
    assert [*buffer.episodes(), *buffer.epoch(2), *buffer.priorities(buffer.ids())] == []
    assert buffer.history(7).tolist() == [0, 7]
    with pytest.raises(ValueError, match="next_obs"):
        buffer.add([0.0], 0, 0, [0.0, 0.0], False)  # it does not set the shapes
    for draw in (buffer.sample, buffer.sample_episodes):
        with pytest.raises(ValueError, match="empty"):
            draw(1)
    add(buffer, range(3))
    buffer.close()
    assert "closed" in repr(buffer)
    for call in (buffer.ids, buffer.clear, buffer.episodes, lambda: buffer.prefetch(1)):
        with pytest.raises(ValueError, match="closed"):
            call()


def test_too_few_steps_to_draw_without_replacement(make):
    buffer = make(30, sampler=Uniform(replace=False))
    add(buffer, range(3))
    add(buffer, [7, 8], stream=2)
    assert sorted(buffer.sample(5).action) == [0, 1, 2, 7, 8]
    with pytest.raises(ValueError, match="6 of 5 steps without"):
        buffer.sample(6)
    with pytest.raises(ValueError, match="4 of 3 full sequences without"):
        buffer.sample_sequences(4, 2, full=True)


def full(make, **options):
    """Steps 0 to 41, of which any later steps on the streams 0 to 2 overwrite the oldest."""
    buffer = make(42, seed=0, **options)
    add_rows(buffer, range(42))
    return buffer


def add_rows(buffer, names):
    for row in np.reshape(names, (-1, 3)):
        buffer.add_vector(row, row, row, row + 3, row < 0, stream=0)


def test_an_epoch_leaves_out_what_is_overwritten_or_added_meanwhile(make):
    buffer = full(make)
    batches = buffer.epoch(4)
    early = set(next(batches).action.tolist())
    add_rows(buffer, range(42, 63))
    later = [batch.action.tolist() for batch in batches]
    assert sorted(np.concatenate(later)) == sorted(set(range(21, 42)) - early)
    assert {len(names) for names in later[:-1]} == {4}


def test_episodes_are_those_of_the_call_as_far_as_they_are_still_stored(make):
    buffer = full(make)
    episodes = buffer.episodes()
    add_rows(buffer, range(42, 78))
    found = [(batch.action.tolist(), batch.is_first[0]) for batch in episodes]
    assert found == [([36 + x, 39 + x], False) for x in range(3)]


def test_a_learners_updates_skip_the_steps_that_it_has_overwritten(make):
    buffer = full(make, sampler=EXACT)
    for turn in range(4):
        batch = buffer.sample(20)
        if turn % 2:
            add_rows(buffer, range(33 + 9 * turn, 51 + 9 * turn))
        applied = buffer.update_priorities(batch.ids, batch.action + 1)
        left = np.isin(batch.action, stored(buffer))
        assert (applied, left.all()) == (left.sum(), turn % 2 == 0)
        assert (buffer.priorities(batch.ids) == left * (batch.action + 1)).all()


def test_a_smaller_load_keeps_the_newest_steps(make, tmp_path):
    full(make).save(tmp_path / "saved")
    assert stored(make.load(tmp_path / "saved", capacity=12)) == [*range(30, 42)]


def test_a_rate_limit_holds_every_draw_and_starts_anew_after_a_clear(make):
    buffer = make(300, rate_limit=RateLimit(2, min_size=10, slack=5, timeout=0))
    for _ in range(2):
        add(buffer, range(9), ends=True)
        for draw in (buffer.sample, buffer.sample_episodes):
            with pytest.raises(TimeoutError, match="sampling waited"):
                draw(1)
        add(buffer, range(8), stream=1, ends=True)  # earns 14 samples
        with pytest.raises(TimeoutError, match="adding waited"):
            add(buffer, range(7), stream=2)
        buffer.sample_episodes(2)
        buffer.sample(17)
        buffer.sample(1)
        with pytest.raises(TimeoutError, match="sampling waited"):
            buffer.sample(1)
        assert len(buffer) == 17
        buffer.clear()
    assert buffer.stats()["sampled"] == 40


def test_a_seed_repeats_the_draws(make):
    def draws(seed):
        buffer, hindsight = make(90, seed=seed), Hindsight(lambda x, *_: x)
        for t in range(40):
            obs, after = ({"achieved_goal": x, "desired_goal": -1} for x in (t, t + 2))
            buffer.add(obs, t, 0, after, False, stream=t % 2)
        batch = buffer.sample(20, hindsight=hindsight)
        return [x.tolist() for x in (batch.obs["desired_goal"], next(buffer.epoch(9)).action)]

    assert draws(1) == draws(1) != draws(2)


def test_agents_keep_their_own_rewards_in_whatever_order_the_dicts_name_them(make):
    buffer = make(30)
    for t in range(3):
        obs, action = {"a": t, "b": t}, {"b": t, "a": -t}
        buffer.add(obs, action, {"a": 1, "b": 2}, obs, {"a": False, "b": True}, stream=t)
    buffer.update_rewards(buffer.ids(), {"a": [5] * 3})
    batch = buffer.sample(1)
    assert (batch.reward, batch.terminated) == ({"a": 5, "b": 2}, {"a": False, "b": True})


@pytest.mark.parametrize("rows", [None, 4])
def test_an_environment_is_recorded(make, rows):
    gym = pytest.importorskip("gymnasium")
    from goreplay.integrations.gymnasium import RecordTransitions

    buffer = make(300, history_length=2)
    env = gym.make_vec("CartPole-v1", rows, "sync") if rows else gym.make("CartPole-v1")
    env, shown = RecordTransitions(env, buffer), []
    for seed in range(2):  # the second reset cuts the first episodes short
        obs, _ = env.reset(seed=seed)
        for _ in range(4):
            shown += [*buffer.history_vector(obs)] if rows else [buffer.history(obs)]
            obs = env.step(np.zeros(rows, int) if rows else 0)[0]
    env.close()
    batch = buffer.get(buffer.ids())
    assert sorted(batch.obs.tolist()) == sorted(np.array(shown).tolist())
    assert batch.truncated.sum() == (rows or 1)


def test_no_batch_from_before_a_clear_is_served_after_it(make):
    buffer = make(30)
    add(buffer, range(5))
    with buffer.prefetch(2, ahead=4) as batches:
        next(batches)
        if make.kind == "shared":  # as another process's does, this bypasses the table
            buffer._core.engine.clear()
        else:
            buffer.clear()
        add(buffer, [9])
        assert {name for _ in range(5) for name in next(batches).action} == {9}
