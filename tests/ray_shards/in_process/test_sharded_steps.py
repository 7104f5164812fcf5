"""What a ShardedReplayBuffer does, with its shards in this process, where they fail on cue."""

import json
import os
import threading
from dataclasses import replace

import numpy as np
import pytest

from goreplay import Hindsight, Prioritized, RateLimit, ReplayBuffer, Uniform
from support import sharded_kit as kit
from support.sharded_kit import ShardedReplayBuffer, assert_same, fill, shards_of, stored

pytestmark = [*kit.MARKS, pytest.mark.filterwarnings("ignore:goreplay. shard . (is down|died)")]
EXACT = Prioritized(alpha=1, eps=0)


def play(buffers, rng, calls=120):
    """The same calls to each buffer. Actions name the steps."""

    def observe(times):
        times = np.asarray(times)[:, None, None, None]
        stack = np.zeros((len(times), 4, 20, 20), np.uint8)
        stack[..., :2, :] = (times + np.arange(4)[:, None, None]) % 256
        flipped = np.moveaxis(stack, 1, -1)
        return {"pixels": stack, "more": (flipped, times[:, 0, 0].astype(np.float32))}

    clocks, name = 1000 * np.arange(10), 0  # streams 0 to 4, the own stream, and four rows
    for _ in range(calls):
        kind, stream = rng.choice(["add", "extend", "add_vector", "end_episode"]), rng.integers(6)
        options = {"stream": None if stream == 5 else stream}
        if kind == "end_episode":
            for buffer in buffers:
                buffer.end_episode(**options)
            clocks[stream] += 50
            continue
        count = {"add": 1, "extend": rng.integers(1, 12), "add_vector": 4}[kind]
        streams, kept = np.full(count, stream), np.ones(count, bool)
        if kind == "add_vector":
            first, kept = rng.choice([0, 1, 6]), rng.random(4) < 0.8
            streams = first + np.arange(4)
            options = {"stream": None if first == 6 else first, "where": kept}
            if rng.random() < 0.3:
                streams = options["stream"] = rng.permutation(5)[:4]
        ends, times = rng.random((2, count)) < 0.05, []
        for row, each in enumerate(streams):
            times.append(clocks[each])
            clocks[each] += kept[row] * (50 if ends[:, row].any() else 1)
        names, name = name + np.arange(count), name + count
        step = [observe(times), names, rng.random((count, 2)), observe(np.add(times, 1)), *ends]
        options |= {"error": rng.random(count), "extras": {"h": rng.random((count, 3))}}
        if kind == "add":
            step = [first_row(x) for x in step]
            options |= {key: first_row(options[key]) for key in ("error", "extras")}
        for buffer in buffers:
            getattr(buffer, kind)(*step, **options)


WILD = {"check_wiring": False}  # `play` ends episodes at random, on streams of every kind


def first_row(value):
    if isinstance(value, dict):
        return {key: first_row(item) for key, item in value.items()}
    return tuple(map(first_row, value)) if isinstance(value, tuple) else value[0]


def assert_matches(sharded, plain):
    ids = plain.ids()
    by_name = dict(zip(plain.get(ids).action.tolist(), ids, strict=True))
    assert sorted(stored(sharded)) == sorted(by_name)

    def compare(got, names, read):
        expected = read([by_name[name] for name in names.tolist()])
        assert_same(*(vars(replace(x, ids=None, weights=None)) for x in (got, expected)))

    batch = sharded.get(sharded.ids())
    compare(batch, batch.action, plain.get)
    batch = sharded.sample(64, n_step=2, gamma=0.5)
    compare(batch, batch.action, lambda ids: plain.get(ids, n_step=2, gamma=0.5))
    assert_same(sharded.get(batch.ids).action, batch.action)
    shape = {"length": 5, "burn_in": 2, "cross_episodes": True}
    batch = sharded.sample_sequences(32, **shape)
    compare(batch, batch.action[:, 2], lambda ids: plain.get_sequences(ids, **shape))
    assert np.array_equal(batch.ids == -1, ~batch.valid)
    assert_same(sharded.get_sequences(batch.ids[:, 2], **shape).obs, batch.obs)
    masked = sharded.get(batch.ids[:, 0], missing="mask")
    ids = [
        by_name[x] if y else -1
        for x, y in zip(batch.action[:, 0].tolist(), masked.valid, strict=True)
    ]
    assert_same(*(vars(replace(x, ids=None)) for x in (masked, plain.get(ids, missing="mask"))))
    assert np.array_equal(masked.ids, batch.ids[:, 0])
    assert_same(sharded.priorities(masked.ids), plain.priorities(ids))
    assert sharded.get([]).obs["pixels"].shape[0] == 0
    for name in ("size", "episodes", "priority_total", "priority_min", "priority_max"):
        assert sharded.stats().get(name) == pytest.approx(plain.stats().get(name))


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": Prioritized(), "n_step": 3},
        {"history_length": 3, "padding": "repeat", "compress": True, "obs_divisor": 255},
        {"obs_dtype": "float16", "obs_divisor": 3, "device": "cpu", "gamma": 0.9, "n_step": 4},
    ],
)
def test_it_returns_what_one_buffer_would_before_and_after_a_load(options, tmp_path):
    if "device" in options:
        pytest.importorskip("torch")
    rng, options = np.random.default_rng(len(options)), options | WILD
    plain = ReplayBuffer(6000, **options)
    with ShardedReplayBuffer(6000, shards=3, write_batch=5, seed=0, **options) as sharded:
        play([sharded, plain], rng)
        assert_matches(sharded, plain)
        for buffer in (sharded, plain):
            batch = buffer.get_sequences(buffer.ids(), 2)
            names = np.asarray(batch.action)
            changed = buffer.update_extras(batch.ids, {"h": names[..., None] * np.ones(3)})
            assert changed == batch.valid.sum()
            assert buffer.update_rewards(batch.ids, names[..., None] * [1, -1]) == changed
            buffer.update_priorities(batch.ids, np.where(batch.valid, names % 7, np.nan))
        assert_matches(sharded, plain)
        sharded.save(tmp_path / "saved")
    with ShardedReplayBuffer.load(tmp_path / "saved", directory=tmp_path) as loaded:
        assert_matches(loaded, plain)


@pytest.mark.filterwarnings("ignore:goreplay. shard 0 is overwriting")
def test_steps_that_are_overwritten_or_lost_can_be_masked():
    with ShardedReplayBuffer(4, shards=2) as buffer:
        fill(buffer, [1, 2], stream=0)
        fill(buffer, [7], stream=1)
        ids = buffer.ids()
        fill(buffer, [3], stream=0)
        shards_of(buffer)[1].restart()
        batch = buffer.get_sequences(ids, 2, missing="mask")
        assert batch.action.tolist() == [[0, 0], [2, 3], [0, 0]]
        assert batch.weights.tolist() == buffer.priorities(ids).tolist() == [0, 1, 0]


def test_a_load_takes_other_returns_but_no_other_size(tmp_path):
    with ShardedReplayBuffer(4, shards=1) as buffer:
        fill(buffer, [1, 2])
        buffer.save(tmp_path)
    with ShardedReplayBuffer.load(tmp_path, n_step=2, gamma=0.5, capacity=4, seed=1) as loaded:
        assert (loaded.n_step, loaded.get(loaded.ids()).reward.tolist()) == (2, [2, 2])
    for change in ({"capacity": 5}, {"compress": True}):
        with pytest.raises(NotImplementedError, match=f"support `{next(iter(change))}=`"):
            ShardedReplayBuffer.load(tmp_path, **change)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("sample", {"batches": 2}),
        ("sample", {"hindsight": Hindsight(max)}),
        ("sample_sequences", {"full": True, "length": 1}),
        ("sample_sequences", {"batches": 2, "length": 1}),
    ],
)
def test_what_it_cannot_do_it_says(method, options):
    with (
        ShardedReplayBuffer(4, shards=1) as buffer,
        pytest.raises(NotImplementedError, match=f"not support `{next(iter(options), method)}"),
    ):
        getattr(buffer, method)(1, **options)


def test_lost_calls_and_replies_neither_repeat_nor_reorder_steps():
    plain, faults = ReplayBuffer(6000, n_step=3, **WILD), np.random.default_rng(1)
    with ShardedReplayBuffer(6000, shards=2, write_batch=2, n_step=3, seed=0, **WILD) as sharded:
        for shard in shards_of(sharded):
            shard.fault = lambda method: faults.choice(["call", "reply", None, None, None])
        play([sharded, plain], np.random.default_rng(0))
        sharded.flush()
        for shard in shards_of(sharded):
            shard.fault = lambda method: None
        assert_matches(sharded, plain)


@pytest.mark.filterwarnings("ignore:goreplay. shard 0 is overwriting")
@pytest.mark.parametrize("sampler", [Uniform(), EXACT])
def test_draws_are_fair_after_a_shard_has_wrapped_around(sampler):
    chisquare = pytest.importorskip("scipy.stats").chisquare
    with ShardedReplayBuffer(31, shards=3, sampler=sampler, seed=0) as buffer:
        fill(buffer, range(1, 26), stream=0, error=np.arange(1, 26))
        fill(buffer, [2, 3], stream=2, error=[2, 3])
        names = np.array(stored(buffer))
        assert names.tolist() == [*range(15, 26), 2, 3]
        batch = buffer.sample(40_000, beta=1)
        masses = names if sampler is EXACT else np.ones(13)
        counts = (batch.action[:10_000, None] == names).sum(axis=0)  # any slice is fair
        assert chisquare(counts, masses / masses.sum() * 10_000).pvalue > 1e-3
        np.testing.assert_allclose(batch.weights, 2 / batch.action if sampler is EXACT else 1, 1e-6)
        if sampler is EXACT:  # stratified over all shards
            counts = (batch.action[:, None] == names).sum(axis=0)
            assert np.abs(counts - masses / masses.sum() * 40_000).max() < 2


def test_weights_follow_the_real_chances_when_a_total_changes_during_a_draw():
    with ShardedReplayBuffer(10, shards=2, sampler=EXACT, seed=0) as buffer:
        fill(buffer, [0], stream=0, error=[1])
        fill(buffer, [1], stream=1, error=[3])
        puppet = shards_of(buffer)[0]
        puppet.fault = lambda x: x == "draw" and puppet.shard._buffer.update_priorities([0], [99])
        batch = buffer.sample(400, beta=1)
        assert batch.action.sum() == 300
        np.testing.assert_allclose(batch.weights, np.where(batch.action, 1 / 3, 1), 1e-6)


def test_a_step_without_an_error_gets_the_highest_priority_of_its_shard():
    with ShardedReplayBuffer(10, shards=2, sampler=EXACT) as buffer:
        for stream, error in [(0, 2), (1, 50), (0, None), (0, 7), (0, None)]:
            buffer.add(0, 0, 0, 0, False, stream=stream, error=error)
        assert buffer.stats()["priority_total"] == 2 + 50 + 2 + 7 + 7


def test_a_seed_repeats_the_draws():
    def draws(seed):
        with ShardedReplayBuffer(100, shards=2, seed=seed) as buffer:
            fill(buffer, range(50), stream=0)
            return buffer.sample(20).action.tolist()

    assert draws(1) == draws(1) != draws(2)


def test_a_prefetched_batch_misses_only_the_latest_updates():
    with ShardedReplayBuffer(100, shards=2, sampler=EXACT, prefetch=2, seed=0) as buffer:
        with pytest.raises(ValueError, match="empty"):
            buffer.sample(4)
        fill(buffer, range(10), stream=0)
        fill(buffer, range(10, 20), stream=1)
        ids = buffer.ids()
        for turn in range(10):
            buffer.update_priorities(ids, np.arange(20) == 2 * turn)
            assert 2 * (turn - 2) <= buffer.sample(4).action.min() <= 2 * turn
            kit.until(lambda turn=turn: buffer.stats()["sampled"] == 4 * (turn + 3))
        assert buffer.sample(5).action.tolist() == [18] * 5  # other arguments draw afresh


@pytest.mark.parametrize("fields", [["obs"], ["next_obs", "action"], []], ids=str)
def test_fields_that_are_left_out_are_none(fields):
    frames = np.random.default_rng(0).integers(256, size=(14, 20, 20), dtype=np.uint8)
    with ShardedReplayBuffer(100, shards=2, obs_divisor=2, prefetch=1) as buffer:
        for t in range(10):
            buffer.add(frames[t : t + 4], t, t, frames[t + 1 : t + 5], False, stream=t // 5)
        for _ in range(3):
            part = buffer.sample(8, fields=fields)
            left_out = dict.fromkeys({"obs", "next_obs", "action"} - {*fields})
            assert_same(vars(part), vars(buffer.get(part.ids)) | left_out)
        part = buffer.get_sequences(part.ids, 3, fields=fields)
        assert_same(vars(part), vars(buffer.get_sequences(part.ids[:, 0], 3)) | left_out)


def test_the_others_serve_while_a_shard_is_down_and_its_writers_stop_at_a_bound():
    with ShardedReplayBuffer(1000, shards=2, write_batch=10, timeout=0.5) as buffer:
        fill(buffer, range(1000, 1005), stream=0)
        down = shards_of(buffer)[1]
        down.fault = lambda method: "call"
        with pytest.warns(RuntimeWarning, match="shard 1 is down"):
            assert buffer.sample(20).action.min() >= 1000
        assert buffer.stats()["shards_down"] == 1
        for name in range(40):
            fill(buffer, [name], stream=1)
        with pytest.raises(TimeoutError, match="shard 1, which is down"):
            fill(buffer, [40], stream=1)
        fill(buffer, [1005], stream=0)
        assert len(buffer) == 6
        down.fault = lambda method: None
        buffer.flush()
        assert stored(buffer) == [*range(1000, 1006), *range(40)]


def test_a_retry_is_recognised_from_the_checkpoint(tmp_path):
    with ShardedReplayBuffer(100, shards=1, write_batch=5) as buffer:
        (puppet,) = shards_of(buffer)
        puppet.fault = lambda method: "reply"
        fill(buffer, range(5))
        puppet.shard.save(str(tmp_path / "shard"))  # as another process's save would
        buffer._core.connection.kv_store.put("checkpoint", [str(tmp_path / "shard")])
        puppet.restart()
        puppet.fault = lambda method: None
        buffer.flush()
        assert stored(buffer) == [*range(5)]


def test_no_window_or_old_id_reaches_across_a_restart(tmp_path):
    with ShardedReplayBuffer(100, shards=1, sampler=EXACT, n_step=3, gamma=1) as buffer:
        fill(buffer, [1, 2], stream=0)
        buffer.save(tmp_path)
        seen = set()
        for _ in range(3):  # each life starts from the same checkpoint
            fill(buffer, [4, 8], stream=0)
            buffer.flush()
            old = buffer.ids()
            shards_of(buffer)[0].restart()
            fill(buffer, [16, 32], stream=0)  # the screen is still, so their bytes follow on
            assert buffer.get(buffer.ids()).reward.tolist() == [3, 2, 48, 32]
            assert buffer.update_priorities(old, np.zeros(len(old))) == 0
            with pytest.raises(IndexError, match="before a restart"):
                buffer.get(old[:1])
            seen |= {*old.tolist(), *buffer.ids().tolist()}
    for _ in range(2):
        with ShardedReplayBuffer.load(tmp_path) as loaded:
            assert not seen & {*loaded.ids().tolist()}
            seen |= {*loaded.ids().tolist()}
            fill(loaded, [4], stream=0)  # a numbered stream goes on after a load
            assert loaded.get(loaded.ids()).reward.tolist() == [7, 6, 4]


def test_a_shard_whose_checkpoint_is_gone_comes_back_empty_and_says_so(tmp_path):
    with ShardedReplayBuffer(100, shards=1) as buffer:
        fill(buffer, range(5))
        buffer.save(tmp_path / "a")
        os.rename(tmp_path / "a", tmp_path / "b")
        shards_of(buffer)[0].restart()
        with pytest.warns(RuntimeWarning, match="empty, .* unreadable .* at least 5 steps"):
            assert len(buffer) == 0


def test_a_failed_save_leaves_the_last_checkpoint(tmp_path):
    with ShardedReplayBuffer(100, shards=2, timeout=0.5) as buffer:
        (tmp_path / "notes").mkdir()
        buffer.save(tmp_path)
        fill(buffer, range(5), stream=0)
        buffer.save(tmp_path)
        before = sorted(os.listdir(tmp_path))
        assert [x.split("-")[0] for x in before] == [
            ".lock",
            "generation",
            "manifest.json",
            "notes",
        ]
        fill(buffer, range(5, 10), stream=0)
        shards_of(buffer)[1].fault = lambda method: "call"
        with pytest.raises(TimeoutError):
            buffer.save(tmp_path)
        assert sorted(os.listdir(tmp_path)) == before
        shards_of(buffer)[0].restart()
        assert stored(buffer) == [*range(5)]
    with ShardedReplayBuffer.load(tmp_path) as loaded:
        assert stored(loaded) == [*range(5)]


def test_a_damaged_checkpoint_is_refused(tmp_path):
    with ShardedReplayBuffer(100, shards=2) as buffer:
        fill(buffer, range(5), stream=0)
        buffer.save(tmp_path)
    first, second = sorted(tmp_path.glob("*/shard-*"))
    second.write_bytes(first.read_bytes())
    with pytest.raises(ValueError, match="is not shard 1 of 2"):
        ShardedReplayBuffer.load(tmp_path)
    with pytest.raises(NotADirectoryError, match=r"ReplayBuffer\.load"):
        ShardedReplayBuffer.load(first)
    second.unlink()
    with pytest.raises(FileNotFoundError, match="shard-1"):
        ShardedReplayBuffer.load(tmp_path)
    manifest = tmp_path / "manifest.json"
    saved = json.loads(manifest.read_text())
    for change, cause in [({"format": 2}, "upgrade"), ({"generation": ".."}, "damaged")]:
        manifest.write_text(json.dumps(saved | change))
        with pytest.raises(ValueError, match=cause):
            ShardedReplayBuffer.load(tmp_path)


def test_a_rate_limit_holds_over_all_shards():
    limit = RateLimit(2, min_size=10, slack=5, timeout=0.1)
    with ShardedReplayBuffer(100, shards=3, rate_limit=limit, write_batch=1) as buffer:
        fill(buffer, range(9), stream=0)
        with pytest.raises(TimeoutError, match="sampling waited"):
            buffer.sample(1)
        fill(buffer, range(5), stream=1)  # earns 8 samples
        with pytest.raises(TimeoutError, match="adding waited"):
            fill(buffer, [0], stream=2)
        buffer.sample(14)
        with pytest.raises(TimeoutError, match="sampling waited"):
            buffer.sample(1)
        fill(buffer, [0], stream=2)
        assert len(buffer.sample(1).ids) == 1
        assert len(buffer) == 15


def test_threads_and_calls_of_any_size_lose_no_step():
    with ShardedReplayBuffer(60_000, shards=2, write_batch=50) as buffer:

        def write(stream):
            for names in np.split(np.arange(10_000), range(1, 300, 3)):
                fill(buffer, names + 10_000 * stream, stream=stream)

        threads = [threading.Thread(target=write, args=[x]) for x in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert sorted(stored(buffer)) == [*range(30_000)]


def test_a_bad_call_raises_at_once_and_changes_nothing():
    with ShardedReplayBuffer(100, shards=2, sampler=EXACT) as buffer:
        with pytest.raises(ValueError, match="next_obs"):
            buffer.add([0.0], 0, 0, [0.0, 0.0], False)  # nor does it set the shapes
        fill(buffer, [1], stream=0)
        fill(buffer, [2], stream=1)
        obs, flags = np.zeros((2, 2)), [False, False]
        with pytest.raises(ValueError, match="obs: expected shape"):
            buffer.add([0.0], 0, 0, [0.0], False, stream=1)
        with pytest.raises(ValueError, match="finite"):
            buffer.add(obs[0], 0, 0, obs[0], False, stream=0, error=np.nan)
        for bad, cause in [(np.nan, "finite"), (1e300, "at most")]:
            with pytest.raises(ValueError, match=cause):
                buffer.add_vector(obs, [0, 0], [0, 0], obs, flags, stream=0, error=[1, bad])
            with pytest.raises(ValueError, match=cause):
                buffer.update_priorities(buffer.ids(), [5, bad])
        with pytest.raises(IndexError, match="never added"):
            buffer.update_priorities(buffer.ids() + 4, [5, 5])
        with pytest.raises(ValueError, match="keeps none"):
            buffer.update_extras(buffer.ids(), [1, 2])
        fill(buffer, [3], stream=0)
        assert stored(buffer) == [1, 3, 2]
        assert buffer.stats()["priority_total"] == 3


@pytest.mark.parametrize("write_batch", [1, 64])
@pytest.mark.parametrize("rows", [None, 2])
def test_wrong_wiring_is_refused_before_any_shard_has_a_step(rows, write_batch):
    with ShardedReplayBuffer(200, shards=2, write_batch=write_batch) as buffer:
        calls = []

        def add_in_place():
            for t in range(40):
                step = (t, t, 0, t, False)
                buffer.add_vector(*[[x] * rows for x in step]) if rows else buffer.add(*step)
                calls.append(t)

        with pytest.raises(ValueError, match=r"in place.*check_wiring=False"):
            add_in_place()
        assert sorted(stored(buffer)) == sorted(calls * (rows or 1))


def test_unrelated_steps_can_be_read_one_at_a_time_and_no_other_way():
    steps = *[2 * np.arange(50)] * 3, 2 * np.arange(50) + 1, np.zeros(50, bool)
    with ShardedReplayBuffer(100, shards=1) as buffer:
        buffer.extend(*steps)
        assert len(buffer.sample(4).ids) == 4
        with pytest.raises(ValueError, match="do not follow each other"):
            buffer.sample(4, n_step=2)
    with (
        ShardedReplayBuffer(100, shards=1, history_length=2) as buffer,
        pytest.raises(ValueError, match="its own `stream`"),
    ):
        buffer.extend(*steps)


def test_a_writer_that_joins_a_long_run_is_only_warned_and_loses_no_step():
    with ShardedReplayBuffer(100, shards=1) as buffer:
        fill(buffer, range(9))
        shards_of(buffer)[0].shard._sampled = 5_000_000
        with pytest.warns(RuntimeWarning, match="in place"):
            [buffer.add([t, t], t, 0, [t, t], False) for t in range(12)]
        assert len(buffer) == 21


def test_ending_a_row_by_a_number_that_it_lacks_is_refused():
    with ShardedReplayBuffer(9, shards=1) as buffer:
        buffer.add_vector([0], [0], [0], [1], [False])
        buffer.end_episode(0)
        with pytest.raises(ValueError, match="nothing to end"):
            buffer.end_episode(0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shared": True}, "`shared`"),
        ({"sampler": Uniform(replace=False)}, r"Uniform\(replace=False\)"),
        ({"shards": 0}, "shards must"),
        ({"shards": 11}, "too few"),
        ({"write_batch": 0}, "write_batch"),
        ({"prefetch": -1}, "prefetch"),
        ({"rate_limit": RateLimit(1, min_size=11)}, "min_size"),
        ({"actor_options": {"max_restarts": 0}}, "max_restarts"),
        ({"n_stepp": 3}, "n_stepp"),
    ],
)
def test_bad_options_are_refused_by_name(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        ShardedReplayBuffer(10, **{"shards": 2} | options)
