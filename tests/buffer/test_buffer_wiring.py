"""Loops that are wired wrongly, and right ones that look like them. A warning fails the test."""

import pickle
import threading

import numpy as np
import pytest

from goreplay import Ragged, ReplayBuffer
from support.buffer_model import add_chain
from support.platforms import FORK, SHARING, case
from support.safety_kit import in_child, isolated


def walk(count, length=10, reward=1.0, truncated=False, first=0, seed=0):
    """Steps of a right loop, each with the observation that follows it. Episodes start near 0."""
    rng, obs = np.random.default_rng([first, seed]), np.float32([first, 0])
    for t in range(count):
        next_obs, end = obs + rng.uniform(0.5, 1, 2).astype("f4"), t % length == length - 1
        after = np.float32([first, 0]) + rng.random(2, "f") / 10 if end else next_obs
        yield obs, 0, reward, next_obs, end and not truncated, end and truncated, after
        obs = after


def right(**options):
    return [step[:6] for step in walk(300, **options)]


def next_step_autoreset(**options):
    steps = []
    for *step, after in walk(300, **options):
        steps += [step] + [(step[3], 0, 0.0, after, False, False)] * (step[4] or step[5])
    return steps


def reset_as_next_obs(**options):
    return [(*step[:3], step[6], *step[4:6]) for step in walk(300, **options)]


def in_place():
    return [(step[3], *step[1:]) for step in right()]


def unmoved():
    steps = right(length=1000)
    return [(steps[0][0], *step[1:]) for step in steps]


def taking_turns(turn):
    one, other = right(length=1000), right(length=1000, first=1000)
    return [x for t in range(0, 300, turn) for x in one[t : t + turn] + other[t : t + turn]]


def shuffled():
    steps = right()
    return [steps[i] for i in np.random.default_rng(0).permutation(300)]


def normalised_on_the_way():
    return [(s[0] / (t + 1), *s[1:3], s[3] / (t + 1), *s[4:]) for t, s in enumerate(right())]


def columns(steps):
    return [np.array(column) for column in zip(*steps, strict=True)]


# Each way in makes a list of calls.
WAYS = {
    "add": lambda steps: [lambda b, x=x: b.add(*x) for x in steps],
    "add_vector": lambda steps: [lambda b, x=x: b.add_vector(*columns([x] * 20)) for x in steps],
    "listed": lambda steps: [
        lambda b, x=x: b.add_vector(*columns([x] * 2), stream=[7, 3]) for x in steps
    ],
    "extend": lambda steps: [lambda b: b.extend(*columns(steps))],
    "short extends": lambda steps: [
        lambda b, t=t: b.extend(*columns(steps[t : t + 5])) for t in range(0, len(steps), 5)
    ],
}
ALWAYS_WRONG = {
    "next-step": (next_step_autoreset, "where="),
    "next-step, no rewards": (lambda: next_step_autoreset(reward=0), "where="),
    "next-step, truncated": (lambda: next_step_autoreset(reward=0, truncated=True), "where="),
    "same-step": (lambda: reset_as_next_obs(truncated=True), "final_obs"),
    "in place": (in_place, "Copy each observation"),
    "unmoved": (unmoved, "obs = next_obs"),
}
BROKEN = {
    "two on a stream": lambda: taking_turns(1),
    "long turns": lambda: taking_turns(25),
    "very long turns": lambda: [
        step
        for t in range(0, 800, 200)
        for first in (0, 5000)
        for step in [x[:6] for x in walk(800, 1000, first=first)][t : t + 200]
    ],
    "shuffled": shuffled,
    "normalised": normalised_on_the_way,
}


def play(buffer, steps, way="add"):
    for call in WAYS[way](steps):
        call(buffer)
    return buffer


def refusal(buffer, steps, way="add"):
    """The message of the first error, from a call that has changed nothing."""
    added = []
    with pytest.raises(ValueError, match="check_wiring=False") as caught:
        [(added.append(buffer.stats()["added"]), call(buffer)) for call in WAYS[way](steps)]
    assert buffer.stats()["added"] == added[-1]
    return str(caught.value)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("mistake", ALWAYS_WRONG)
def test_a_wrong_loop_is_refused_early(mistake, way):
    make, advice = ALWAYS_WRONG[mistake]
    assert advice in refusal(ReplayBuffer(16), make()[: 270 if mistake == "unmoved" else 130], way)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("options", [{"history_length": 4}, {"n_step": 3}])
@pytest.mark.parametrize("mistake", BROKEN)
def test_breaks_are_refused_where_steps_are_read_together(mistake, options, way):
    assert "its own `stream`" in refusal(ReplayBuffer(16, **options), BROKEN[mistake](), way)


@pytest.mark.parametrize("mistake", BROKEN)
def test_broken_steps_can_be_read_one_at_a_time_and_no_other_way(mistake):
    buffer = play(ReplayBuffer(2000), BROKEN[mistake]())
    (copied := ReplayBuffer(1000)).extend_from(buffer)
    with pytest.raises(ValueError, match="do not follow each other"):
        ReplayBuffer(1000, n_step=2).extend_from(buffer)
    for each in (buffer, copied, pickle.loads(pickle.dumps(buffer))):
        each.sample(8)
        for read in ("sample(8, n_step=3)", "sample_sequences(2, 4)", "get([0], n_step=2)"):
            with pytest.raises(ValueError, match=r"do not follow each other.*check_wiring"):
                eval(f"each.{read}")
    buffer.clear()
    assert play(buffer, right()).sample_sequences(2, 4).valid.any()


@pytest.mark.parametrize(
    "options",
    [{"compress": True}, {"history_length": 2}, case({"shared": True}, needing=SHARING)],
)
@pytest.mark.parametrize("mistake", ALWAYS_WRONG)
def test_options_hide_no_mistake(mistake, options):
    refusal(ReplayBuffer(1, **options), ALWAYS_WRONG[mistake][0]())


@pytest.mark.parametrize("way", ["add", "extend"])
def test_one_reused_array_is_found_among_others(way):
    def nested(kept, reused):
        return {"kept": kept, "text": str(kept), "reused": reused[: 1 + int(reused[0]) % 2]}

    steps = [(nested(s[0], s[3]), *s[1:3], nested(s[3], s[3]), *s[4:]) for s in right()]
    space = {"kept": np.zeros(2, "f4"), "text": str, "reused": Ragged((), "f4")}
    buffer = ReplayBuffer(16, observation_space=space)
    calls = [[*map(list, zip(*steps, strict=True))]] if way == "extend" else steps
    with pytest.raises(ValueError, match="in place"):
        [getattr(buffer, way)(*arguments) for arguments in calls]


def interleaved(count, loop, **options):
    """The steps of several environments in turn, whose episodes end at different times."""
    lanes = [loop(seed=n, length=7 + n % 5, **options) for n in range(count)]
    return [step for row in zip(*lanes, strict=False) for step in row]


@pytest.mark.parametrize("way", ["add", "short extends"])
@pytest.mark.parametrize("count", [2, 8, 100])
def test_autoresets_are_found_among_environments_on_one_stream(count, way):
    refusal(ReplayBuffer(16), interleaved(count, next_step_autoreset), way)
    refusal(ReplayBuffer(16), interleaved(count, reset_as_next_obs, truncated=True), way)
    for loop in (right, reset_as_next_obs):
        play(ReplayBuffer(16), interleaved(count, loop)[:3000], way)


def test_text_does_not_confuse_the_judge_of_environments_on_one_stream():
    def with_text(steps):
        return [
            ({"at": s[0], "say": "go"}, *s[1:3], {"at": s[3], "say": "go"}, *s[4:]) for s in steps
        ]

    assert "where=" in refusal(ReplayBuffer(16), with_text(interleaved(3, next_step_autoreset)))
    # A stuck policy among a few starts repeats itself at a distance, as environments in turn do.
    stuck = [(x, 0, 0, x, False, t == 11) for x in [0, 1, 2] * 40 for t in range(12)]
    play(ReplayBuffer(16, n_step=2), with_text(stuck))


@pytest.mark.parametrize("truncated", [False, True])
def test_leaving_out_the_end_in_place_of_the_reset_is_refused(truncated):
    def without_ends(steps):
        buffer = ReplayBuffer(16)
        for step in steps:
            buffer.add_vector(*columns([step]), where=[not any(step[4:])])

    without_ends(reset_as_next_obs(truncated=truncated))  # this leaves only sound steps
    with pytest.raises(ValueError, match="of the step before"):
        without_ends(next_step_autoreset(truncated=truncated))


@pytest.mark.parametrize("loop", [next_step_autoreset, reset_as_next_obs])
def test_a_truncation_may_come_through_end_episode(loop):
    def add(steps):
        buffer = ReplayBuffer(16)
        for *step, truncated in steps:
            buffer.add(*step)
            if truncated:
                buffer.end_episode()

    add(goes_on("truncated"))
    with pytest.raises(ValueError, match="autoreset"):
        add(loop(truncated=True))


def test_a_reused_array_that_seldom_changes_is_found():
    states = np.cumsum(np.random.default_rng(0).random(300) < 0.1)
    assert "in place" in refusal(ReplayBuffer(16), [(x, 0, 0, x, False) for x in states])


def test_breaks_are_forgiven_once_sound_steps_have_far_outnumbered_them():
    buffer = play(play(ReplayBuffer(16), shuffled()[:40]), right() * 100, "extend")
    assert buffer.sample_sequences(2, 2).valid.any()


def test_an_obs_that_is_never_moved_on_is_found_in_a_small_world():
    steps = [(0, 0, 0, x, False) for x in np.random.default_rng(0).integers(3, size=600)]
    assert "obs = next_obs" in refusal(ReplayBuffer(16), steps)


def test_a_mistake_is_found_with_flags_by_agent():
    steps = [[dict.fromkeys("ab", x) for x in step] for step in next_step_autoreset()]
    assert "where=" in refusal(ReplayBuffer(16), steps)


@pytest.mark.parametrize("mistake", [*ALWAYS_WRONG, *BROKEN])
def test_one_option_takes_the_steps_as_they_are(mistake, tmp_path):
    steps = (BROKEN.get(mistake) or ALWAYS_WRONG[mistake][0])()[:1000]
    ReplayBuffer(1000, n_step=3, check_wiring=False).save(tmp_path / "off")
    ReplayBuffer(1000, n_step=3).save(tmp_path / "on")
    for buffer in (
        pickle.loads(pickle.dumps(ReplayBuffer.load(tmp_path / "off"))),
        ReplayBuffer.load(tmp_path / "on", check_wiring=False),
    ):
        got = play(buffer, steps).get(buffer.ids())
        assert np.array_equal(got.obs, columns(steps)[0])


def lost_lives(lives):
    """A game without rewards, in which the step after a lost life goes back to the start."""
    steps = next_step_autoreset(reward=0)
    game_overs = [t + 1 for t, step in enumerate(steps) if step[4]][lives - 1 :: lives]
    return [step for t, step in enumerate(steps) if t not in game_overs]


def goes_on(flag):
    return [
        (*s[:2], 0, s[3], *[t % 10 == 9 and flag == x for x in ("terminated", "truncated")])
        for t, s in enumerate(right(length=1000))
    ]


RIGHT = {
    "plain": right,
    "the reset observation after a termination": reset_as_next_obs,
    "the same, with no rewards": lambda: reset_as_next_obs(reward=0),
    "a game that goes on": lambda: goes_on("terminated"),
    "a task that is cut into pieces": lambda: goes_on("truncated"),
    "six lives": lambda: lost_lives(6),
    "unannounced resets": lambda: [(*s[:4], False, False) for s in right(length=3)],
    "stuck, with unannounced resets": lambda: [
        (t // 3, 0, 0, t // 3, False, False) for t in range(300)
    ],
    "a bandit": lambda: [(0, 0, 1, 0, True, False)] * 300,
    "a stuck policy": lambda: [(0, 0, 0, 0, False, t % 10 == 9) for t in range(300)],
    "going in circles": lambda: [
        (t % 4, 0, 0, (t + 1) % 4, False, t % 12 == 11) for t in range(300)
    ],
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("loop", RIGHT)
def test_a_right_loop_is_let_be(loop, way):
    buffer = play(ReplayBuffer(16, history_length=2, n_step=2), RIGHT[loop](), way)
    assert len(buffer.sample(4).ids) == 4


def test_a_stream_may_get_single_steps_and_runs_in_turn():
    buffer, steps = ReplayBuffer(16, n_step=2), right(length=1000)
    for t in range(0, 300, 3):
        buffer.add(*steps[t])
        buffer.extend(*columns(steps[t + 1 : t + 3]))
    assert buffer.stats()["episodes"] == 1


def test_episodes_that_are_ended_by_hand_count_as_nothing():
    buffer = ReplayBuffer(16, n_step=2)
    for step in shuffled():
        buffer.add(*step)
        buffer.end_episode()
    assert buffer.stats()["unannounced_breaks"] == 0


def test_a_data_set_that_is_refused_can_be_added_again_as_it_should():
    buffer = ReplayBuffer(1000, n_step=2)
    for _ in range(2):
        refusal(buffer, shuffled(), "extend")
    buffer.extend(*columns(shuffled()), independent=True)
    assert len(play(buffer, right(), "extend")) == 600


def test_a_loop_that_catches_the_error_is_refused_again_until_it_is_mended():
    buffer, refused = ReplayBuffer(16), []
    for t, step in enumerate(next_step_autoreset() * 20):
        try:
            buffer.add(*step)
        except ValueError:
            refused.append(t)
    assert refused[-200:] == [*range(11 * 400 + 10, 11 * 600, 11)]
    buffer.clear()
    assert len(play(buffer, right())) == 16


def test_a_data_set_does_not_clear_the_loop_after_it():
    buffer = play(ReplayBuffer(16), right() * 100, "extend")
    assert "where=" in refusal(buffer, next_step_autoreset())


def long_run(buffer):
    return play(buffer, right() * 7)


@pytest.mark.parametrize("mistake", ["next-step", "in place"])
def test_a_mistake_that_begins_late_gives_one_warning_at_the_callers_line(mistake):
    make, advice = ALWAYS_WRONG[mistake]
    buffer = long_run(ReplayBuffer(16))
    with pytest.warns(RuntimeWarning, match=advice) as caught:
        play(buffer, make() * 450)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_run_that_is_resumed_or_has_sampled_for_long_is_not_ended():
    resumed = pickle.loads(pickle.dumps(play(ReplayBuffer(16), right() * 40)))
    pretrained = play(ReplayBuffer(16), right(), "extend")
    for _ in range(5):
        pretrained.sample(10**6, fields=[])
    for buffer in (resumed, pretrained):
        with pytest.warns(RuntimeWarning, match="in place"):
            play(buffer, in_place())


@FORK
@SHARING
@isolated()
def test_two_processes_on_one_stream_are_found():
    buffer = ReplayBuffer(16, history_length=2, shared=True)

    def take_turns():
        for mine, theirs in zip(right(length=1000)[:20], right(first=1000), strict=False):
            buffer.add(*mine, stream=0)
            in_child(lambda x=theirs: buffer.add(*x, stream=0))

    with pytest.raises(ValueError, match="its own `stream`"):
        take_turns()


def test_only_the_thread_whose_step_is_refused_gets_the_error():
    buffer = ReplayBuffer(10_000)
    refusal(buffer, in_place())
    before, steps = len(buffer), right()
    thread = threading.Thread(target=lambda: [buffer.add(*x, stream=1) for x in steps])
    thread.start()
    thread.join()
    assert len(buffer) == before + 300


ADDS = {
    "add": lambda b, t: b.add(t, 0, 0, t + 1, False),
    "add to 3": lambda b, t: b.add(t, 0, 0, t + 1, False, stream=3),
    "rows": lambda b, t: b.add_vector([t, 50], [0, 0], [0, 0], [t + 1, 50], [False] * 2),
    "rows from 3": lambda b, t: b.add_vector([t], [0], [0], [t + 1], [False], stream=3),
}
ASKS = {
    "own": (lambda b: b.history(11), {"add"}),
    "3": (lambda b: b.history(11, 3), {"add to 3", "rows from 3"}),
    "rows": (lambda b: b.history_vector([11])[0], {"rows"}),
    "rows from 3": (lambda b: b.history_vector([11], 3)[0], {"add to 3", "rows from 3"}),
}


@pytest.mark.parametrize("added", ADDS)
@pytest.mark.parametrize("asked", ASKS)
def test_history_is_right_or_refused_however_the_steps_were_added(asked, added):
    buffer, (ask, fitting) = ReplayBuffer(99, history_length=4), ASKS[asked]
    for t in range(11):
        ADDS[added](buffer, t)
    if added in fitting:
        assert ask(buffer).tolist() == [8, 9, 10, 11]
    else:
        with pytest.raises(ValueError, match=r"continues another one.*stream=0"):
            ask(buffer)


@pytest.mark.parametrize("stream", [0, 1, 9])
def test_history_of_an_environment_whose_steps_are_not_added_is_refused(stream):
    buffer = ReplayBuffer(99, history_length=2)
    buffer.add_vector([0, 0], [0, 0], [0, 0], [1, 1], [False, True], stream=0)
    for _ in range(20):
        buffer.history(50, stream)  # to ask again about one observation is harmless
    with pytest.raises(ValueError, match="only evaluated"):
        [buffer.history(obs, stream) for obs in range(50, 60)]


def test_history_may_start_one_short_episode_after_another():
    buffer = ReplayBuffer(99, history_length=2)
    for obs in range(0, 100, 2):
        assert buffer.history(obs).tolist() == [0, obs]
        buffer.add(obs, 0, 0, obs + 1, True)


def test_a_new_environment_may_start_where_another_stands():
    buffer = ReplayBuffer(99, history_length=2)
    for stream in (None, 0, 1):
        assert buffer.history(5, stream).tolist() == [0, 5]
        buffer.add(5, 0, 0, 5, False, stream=stream)


def test_ending_a_row_by_a_number_that_it_lacks_is_refused():
    buffer = ReplayBuffer(16)
    ADDS["rows"](buffer, 0)
    buffer.end_episode(1)  # it may be about to add its first step
    with pytest.raises(ValueError, match=r"nothing to end.*stream=0"):
        buffer.end_episode(1)


def test_stats_count_breaks_and_starts_from_an_end():
    buffer = play(ReplayBuffer(16), reset_as_next_obs())
    for _ in range(30):
        add_chain(buffer, np.arange(100, dtype="f4").reshape(50, 2))
    stats = buffer.stats()
    assert (stats["starts_from_final_obs"], stats["unannounced_breaks"]) == (29, 29)
