"""Every read gives what the naive model does, bit for bit. A step's action is its model's id."""

import itertools

import numpy as np
import pytest

from goreplay import Hindsight, Prioritized, Ragged, Uniform
from support.buffer_model import Entries, Model, assert_same, boxed, stack, tree_map

CAPACITY = 600
DEFAULTS = dict.fromkeys(["history_length", "obs_dtype", "obs_divisor"])
DEFAULTS |= {"sampler": Uniform(), "n_step": 1, "gamma": 0.5, "padding": "zero"}
OPTIONS = [
    {"sampler": Prioritized(), "n_step": 3},
    {"history_length": 3, "padding": "repeat", "compress": True, "obs_divisor": 255},
    {"history_length": 4, "obs_dtype": "float16", "obs_divisor": 3, "device": "cpu", "n_step": 2},
]
GOAL = np.zeros(2, np.float32)
SPACE = {"view": np.zeros((20, 20), np.uint8), "achieved_goal": GOAL, "desired_goal": GOAL}
SPACE |= {"points": Ragged((), np.int16)}


def seen(time):
    view = np.zeros((20, 20), np.uint8)
    view[time % 20] = time % 251
    goals = {"achieved_goal": np.float32([time, 1]), "desired_goal": np.float32([-1, 0])}
    return {"view": view, **goals, "points": np.arange(time % 4, dtype=np.int16)}


def modelled(obs):
    return obs | {"points": boxed(Entries(obs["points"]))}


class Run:
    """A buffer and its model, which get the same calls."""

    def __init__(self, make, options, seed=0):
        if "device" in options:
            pytest.importorskip("torch")
        options = DEFAULTS | options
        # `play` ends episodes at random, on streams of every kind.
        self.buffer = make(CAPACITY, observation_space=SPACE, check_wiring=False, seed=0, **options)
        self.model = Model(CAPACITY, **{name: options[name] for name in DEFAULTS})
        self.rng, self._clocks = np.random.default_rng(seed), {}

    def play(self, calls=30, streams=(0, 0, 0, 1, 2, 4, None)):
        for _ in range(calls):
            method = self.rng.choice(["add", "extend", "add_vector", "end"], p=[0.3, 0.3, 0.3, 0.1])
            stream = streams[self.rng.integers(len(streams))]
            if method == "end" and stream is not None:
                self.buffer.end_episode(stream)
                self.model.end_episode(stream)
            elif method == "add_vector":
                rows = [("row", x) if stream is None else stream + x for x in range(3)]
                self._add(method, stream, rows, self.rng.random(3) < 0.8)
            elif method != "end":
                rows = [stream] * (1 if method == "add" else self.rng.integers(1, 6))
                self._add(method, stream, rows, [True] * len(rows))
        return self

    def _add(self, method, stream, rows, kept):
        model, steps, stacks = self.model, [], []
        for row, keeps in zip(rows, kept, strict=True):
            time = self._clocks.setdefault(row, 1000 * len(self._clocks))
            ends, reward, error = self.rng.random(2) < 0.1, *self.rng.integers(1, 9, 2) / 4
            step = seen(time), np.int64(model.added), reward, seen(time + 1), *ends
            steps.append((*step, error, {"h": np.float32([time])}))
            stacks.append(model.history(modelled(step[0]), row))
            if keeps:
                step = modelled(step[0]), *step[1:3], modelled(step[3]), *ends
                model.add(*step, stream=row, error=error, extras=steps[-1][-1])
                self._clocks[row] += 50 if ends.any() else 1
        *columns, error, extras = (
            steps[0] if method == "add" else map(list, zip(*steps, strict=True))
        )
        more = {"where": kept} if method == "add_vector" else {}
        if model.history_length and more:
            assert_same(self.buffer.history_vector(columns[0], stream), stack(stacks))
        elif model.history_length:
            assert_same(self.buffer.history(steps[0][0], stream), stacks[0])
        getattr(self.buffer, method)(*columns, stream=stream, error=error, extras=extras, **more)

    def check(self, batch, expected):
        """Returns the batch's weights. Its ids must be those of the steps that it holds."""
        ids = np.asarray(batch.ids)
        for name in expected.keys() - {"ids"}:
            assert_same(getattr(batch, name), expected[name], name)
        names = self.buffer.get(ids.ravel(), missing="mask", fields=["action"]).action
        assert_same(ids < 0, expected["ids"] < 0)
        assert_same(names, expected["action"].ravel())
        return np.asarray(batch.weights)

    def check_all(self):
        buffer, model, ids = self.buffer, self.model, self.buffer.ids()
        names = buffer.get(ids).action.tolist()
        assert (len(buffer), sorted(names)) == (len(names), [*model.stored])
        self.check(buffer.get(ids), model.get(names))
        np.testing.assert_allclose(
            buffer.priorities(ids), [model.stored[x].priority for x in names]
        )


@pytest.fixture(params=OPTIONS, ids=["prioritized", "stacked", "tensors"])
def run(request, make):
    return Run(make, request.param).play()


def test_steps_and_windows(run):
    buffer, model = run.buffer, run.model
    run.check_all()
    for batch in map(buffer.sample(9, n_step=4, gamma=0.25, batches=2).__getitem__, range(2)):
        names = batch.action.tolist()
        weights = run.check(batch, model.get(names, 4, 0.25))
        np.testing.assert_allclose(weights, model.weights(names, 0.4), 1e-6)
    masked = buffer.get([-1, *batch.ids.tolist()], missing="mask")
    assert run.check(masked, model.get_masked([-1, *names])).tolist() == [0] + [1] * 9
    assert len(buffer.get([]).obs["view"]) == 0
    stats = buffer.stats()
    assert (stats["added"], stats["episodes"], stats["sampled"]) == (
        model.added,
        model.episodes,
        18,
    )


@pytest.mark.parametrize(("cross", "full"), [(False, False), (False, True), (True, True)])
def test_sequences(run, cross, full):
    shape = {"length": 2, "burn_in": 1, "cross_episodes": cross}
    batch = run.buffer.sample_sequences(8, **shape, full=full, batches=2)[1]
    names, among = batch.action[:, 1].tolist(), run.model.full(**shape) if full else None
    expected = run.model.get_sequences(names, **shape)
    np.testing.assert_allclose(
        run.check(batch, expected), run.model.weights(names, 0.4, among), 1e-6
    )
    run.check(run.buffer.get_sequences(batch.ids[:, 1], **shape), expected)


@pytest.mark.parametrize("fields", [["obs"], ["next_obs", "action"], []], ids=str)
def test_fields_that_are_left_out_are_none(make, fields):
    buffer = Run(make, OPTIONS[1]).play(10).buffer
    left_out = dict.fromkeys({"obs", "next_obs", "action", "extras"} - {*fields})
    part = buffer.sample(8, fields=fields)
    assert_same(vars(part), vars(buffer.get(part.ids)) | left_out)
    part = buffer.get_sequences(part.ids, 3, fields=fields)
    assert_same(vars(part), vars(buffer.get_sequences(part.ids[:, 0], 3)) | left_out)


def test_overlap_changes_no_value(run):
    buffer, model = run.buffer, run.model
    for batch in (buffer.sample(9, overlap=True), next(buffer.prefetch(9, overlap=True))):
        run.check(batch, model.get(batch.action.tolist()))
    batch = buffer.get_sequences(batch.ids, 3, overlap=True)
    run.check(batch, model.get_sequences(batch.action[:, 0].tolist(), 3, 0, False))


@pytest.mark.parametrize("ratio", [0, 0.75])
def test_hindsight(run, ratio):
    def reward(achieved, desired, extras):
        calls.append(len(achieved))
        return achieved[:, 0] - desired[:, 0] + extras["h"][:, 0] % 2

    def reached(achieved, desired, extras):
        return achieved[:, 0] == desired[:, 0]

    calls, model = [], run.model
    hindsight = Hindsight(reward, ratio=ratio, compute_terminated=reached)
    batch = run.buffer.sample(12, n_step=3, hindsight=hindsight, batches=2)[1]
    assert len(calls) == (ratio > 0)
    goals = np.asarray(batch.obs["desired_goal"]).reshape(12, -1, 2)[:, -1, 0]
    assert (goals >= 0).sum() == 12 * ratio
    rows = []
    for name, goal in zip(batch.action.tolist(), goals, strict=True):
        step = model.stored[name]
        found = [x for x in model.goals(step, "future") if x.next_obs["achieved_goal"][0] == goal]
        plain = tree_map(lambda x: x[0, ...], model.get([name], 3))
        rows.append(plain if goal < 0 else model.relabelled(step, found[0], hindsight, 3))
    run.check(batch, stack(rows))


def test_episodes_and_epochs(run):
    buffer, model = run.buffer, run.model
    short = {x: len(ids) for x, ids in model.whole_episodes().items() if len(ids) <= 5}
    batch = buffer.sample_episodes(len(short), max_length=5)
    names = batch.action[:, 0].tolist()
    assert sorted(names) == sorted(short)
    run.check(batch, model.get_sequences(names, max(short.values()), 0, False))
    with pytest.raises(ValueError, match=f"only {len(short)} are finished .* max_length"):
        buffer.sample_episodes(len(short) + 1, max_length=5)
    episodes = [*buffer.episodes()]
    assert sorted(x.action.tolist() for x in episodes) == [[x.id for x in r] for r in model.runs()]
    run.check(episodes[-1], model.get_masked(episodes[-1].action.tolist(), 1))
    *whole, last = epoch = [*buffer.epoch(16)]
    assert {len(batch.ids) for batch in whole} == {16}
    assert sorted(x for batch in epoch for x in batch.action.tolist()) == [*model.stored]
    run.check(last, model.get(last.action.tolist()))


def test_prefetching(run):
    with run.buffer.prefetch(5, ahead=3, beta=1) as batches:
        for batch in itertools.islice(batches, 5):
            names = batch.action.tolist()
            weights = run.check(batch, run.model.get(names))
            np.testing.assert_allclose(weights, run.model.weights(names, 1), 1e-6)
    with run.buffer.prefetch(4, length=2, full=True, batches=2) as batches:
        for batch in (next(batches)[1], next(batches)[0]):
            run.check(batch, run.model.get_sequences(batch.action[:, 0].tolist(), 2, 0, False))


def test_updates(run):
    buffer, model = run.buffer, run.model
    batch = buffer.sample_sequences(10, 3)
    valid, numbers = np.asarray(batch.valid), run.rng.integers(1, 99, (10, 3)) / 4
    names, new = np.asarray(batch.action)[valid].tolist(), numbers[valid]
    errors = np.where(valid, numbers, np.nan)
    assert buffer.update_priorities(batch.ids, errors) == model.update_priorities(names, new)
    assert buffer.update_rewards(batch.ids, numbers) == model.update_rewards(names, new)
    changed = model.update_extras(names, [{"h": np.float32([x])} for x in new])
    assert buffer.update_extras(batch.ids, {"h": numbers[..., None]}) == changed
    run.check_all()


def test_nothing_outlasts_a_clear(run):
    with run.buffer.prefetch(4, ahead=2) as batches:
        old = next(batches).ids
        run.play(3)
        run.buffer.clear()
        run.model.clear()
        with pytest.raises(ValueError, match="empty"):
            next(batches)
    assert [len(run.buffer), *run.buffer.episodes(), *run.buffer.epoch(2)] == [0]
    run.play(10).check_all()
    assert run.buffer.update_priorities(old, np.ones(4)) == 0


@pytest.mark.parametrize("changes", [{}, {"capacity": 900, "n_step": 4}, {"compress": True}])
def test_numbered_streams_go_on_after_a_load(make, changes, tmp_path):
    run = Run(make, {"sampler": Prioritized(), "history_length": 3}).play(15, (0, 0, 1))
    run.buffer.save(tmp_path / "saved")
    run.buffer = make.load(tmp_path / "saved", **changes)
    run.model.n_step = run.buffer.n_step
    assert {name: getattr(run.buffer, name) for name in changes} == changes
    run.play(10, (0, 1)).check_all()


def test_one_kind_of_buffer_is_extended_from_any(make, make_other):
    options = {"sampler": Prioritized(), "history_length": 2, "n_step": 3}
    ours, theirs = Run(make, options), Run(make_other, options, 1).play(20)
    ids = ours.buffer.extend_from(theirs.buffer)
    ours.model.extend_from(theirs.model)
    ours.check_all()
    if ids is not None:
        assert_same(ours.buffer.get(ids).action, theirs.buffer.get(theirs.buffer.ids()).action)
    ours.play(5).check_all()
    with pytest.raises(ValueError, match="from itself"):
        ours.buffer.extend_from(ours.buffer)
    with pytest.raises(ValueError, match="history_length=None"):
        make(9).extend_from(theirs.buffer)


def test_a_process_chooses_its_device(make):
    torch = pytest.importorskip("torch")
    run = Run(make, OPTIONS[1]).play(5)
    for device, kind in (("cpu", torch.Tensor), (None, np.ndarray)):
        run.buffer.use_device(device)
        found = run.buffer.sample(2).obs["view"], run.buffer.history(seen(0), 0)["view"]
        assert (run.buffer.device, *map(type, found)) == (device, kind, kind)
