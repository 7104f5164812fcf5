"""Seeded random operations on a buffer and on the naive model, which must agree."""

import copy
import os
import pickle
import random
import tempfile
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

from goreplay import Hindsight, Prioritized, Ragged, RaggedArray, ReplayBuffer, Uniform
from support.audits import audit
from support.buffer_model import Entries, Model, as_array, assert_same, bits, boxed, stack, tree_map

PIXELS = np.random.default_rng(0).integers(256, size=(12, 8, 8), dtype=np.uint8)
PIXELS[0], PIXELS[2] = 0, PIXELS[1]
PIXELS[2, -1, -1] ^= 1  # two frames that differ in their last bit
FLOATS = PIXELS.astype(np.float32)
FLOATS[3:6] /= 255
FLOATS[6:8] *= np.float32(1 / 255)
FLOATS[8], FLOATS[9, 7, 7], FLOATS[10, 0, 0] = -0.0, np.nan, 0.5
# Large enough to compress: four views of a flat scene, four of a noisy one, and four of noise.
SCREENS = np.random.default_rng(1).integers(256, size=(12, 20, 20), dtype=np.uint8)
SCREENS[:4, 1:], SCREENS[4:8, :-1] = 9, SCREENS[4, :-1]

TEXTS = ["", "go", "go to the red ball", "go to the red bal", "\0", "né 🙂\udc80\0", "ab" * 9000]
# Of no points, a few, and enough for several pieces. The two largest start alike, and compress.
CLOUDS = [np.float32(np.arange(3 * n).reshape(n, 3) // 50) for n in (0, 1, 2, 40, 1400, 3000)]
CLOUDS.append(np.random.default_rng(2).random((1500, 3), np.float32))
SPACES = {
    "points": Ragged((3,), np.float32),
    "varying": {"say": str, "raw": bytes, "image": PIXELS[0], "points": Ragged((3,), np.float32)},
    "goals": {
        "desired_goal": FLOATS[0, 0, :3],
        "say": str,
        "points": Ragged((3,), np.float32),
        "achieved_goal": FLOATS[0, 0, :3],
    },
}


def text(number):
    return boxed(TEXTS[number % len(TEXTS)])


def cloud(number):
    return boxed(Entries(CLOUDS[number % len(CLOUDS)]))


# Each makes an observation from the numbers of the last four frames.
OBSERVATIONS = {
    "scalar": lambda f: np.int64(f[-1] % 3),
    "vector": lambda f: FLOATS[f[-1]].ravel()[-17:],
    "wide_vector": lambda f: np.sin(FLOATS[f[-1]].ravel() + f[-1] / 13),
    "stack": lambda f: PIXELS[f],
    "channel_last": lambda f: PIXELS[f].transpose(1, 2, 0),
    "float_stack": lambda f: FLOATS[f],
    "float_channel_last": lambda f: FLOATS[f].transpose(1, 2, 0),
    "nested": lambda f: {
        "image": PIXELS[f[-2:]],
        "state": {"small": PIXELS[f[0], 0, :3], "count": np.int64(2**53 + f[-1])},
        "pair": (FLOATS[f[1], :2].astype(np.float16), np.zeros(0, np.uint8)),
    },
    "text": lambda f: text(f[-1]),
    "points": lambda f: cloud(f[-1]),
    "varying": lambda f: {
        "say": text(f[0]),
        "raw": boxed(PIXELS[f[-1]].tobytes()[: f[-1]]),
        "image": PIXELS[f[-1]],
        "points": cloud(f[-1]),
    },
    "flat_window": lambda f: SCREENS[f].ravel(),
    "goals": lambda f: {
        "desired_goal": FLOATS[f[0] % 2, 1, :3],
        "say": text(f[-1]),
        "points": cloud(f[-1] % 4),
        "achieved_goal": FLOATS[f[-1], 1, :3],
    },
    "image_goals": lambda f: {
        "achieved_goal": {"view": SCREENS[f[-2:]], "grip": np.int64(f[-1])},
        "state": FLOATS[f[-1], 0],
        "desired_goal": {"view": SCREENS[[f[0] % 2, 0]], "grip": np.int64(-1)},
    },
}
COMPRESSIBLE = {
    "screen": lambda f: SCREENS[f[-1]],
    "screens": lambda f: SCREENS[f],
    "screens_last": lambda f: SCREENS[f].transpose(1, 2, 0),
    "float_screens": lambda f: SCREENS[f] / np.float32(255),
    "cameras": lambda f: {"a": SCREENS[f[-1]], "b": SCREENS[f[0]] + 0.5, "pose": FLOATS[f[-1], 0]},
    "varying": OBSERVATIONS["varying"],
    "image_goals": OBSERVATIONS["image_goals"],
}
HISTORIES = [(None, "zero"), (1, "repeat"), (3, "zero"), (4, "repeat")]
SAMPLERS = {
    "uniform": Uniform(),
    "distinct": Uniform(replace=False),
    "prioritized": Prioritized(),
    "zeros_by_buffer": Prioritized(alpha=1, eps=0, normalize="buffer"),
    "floor_unstratified": Prioritized(alpha=0.4, eps=0.1, floor=1, stratified=False),
}
CAPACITIES = [1, 2, 3, 5, 8, 17, 70]
CONVERSIONS = [(None, None), (None, 255), ("float16", 255), ("float32", None), ("float64", 3.7)]


def as_numpy(leaf):
    """Only text may come back as an array from a buffer that has a device."""
    if isinstance(leaf, RaggedArray):
        return RaggedArray(leaf.values.numpy(), leaf.lengths.numpy())
    return leaf if isinstance(leaf, np.ndarray) and leaf.dtype == object else leaf.numpy()


class Simulation:
    def __init__(self, seed, kind, history, sampler, capacity, device=None, **more):
        self.random = random.Random(seed)
        self.pick = pick = self.random.choice
        options = {"sampler": sampler, "n_step": pick([1, 2, 3, 9]), "gamma": pick([0.5, 0.75, 1])}
        options["history_length"], options["padding"] = history
        has_bytes = kind in (
            "stack",
            "channel_last",
            "nested",
            "screens",
            "screens_last",
            "varying",
            "image_goals",
        )
        options["obs_dtype"], options["obs_divisor"] = pick(CONVERSIONS[: None if has_bytes else 1])
        self.model = Model(capacity, **options)
        self.model.max_draws = options["max_draws"] = pick([None, None, None, None, 1, 2, 7])
        self.observe, self.device = (OBSERVATIONS | COMPRESSIBLE)[kind], device
        self.reward_shape = pick([(), (), (1,), (2, 3)])
        self.has_extras, self.nested_action = self.chance(0.5), self.chance(0.5)
        if self.nested_action:  # in a first call with one row, a tuple of one could be the rows
            options["action_space"] = {"a": np.int64(0), "b": (np.uint8([0, 0]),)}
        self.varies = kind in ("text", "points", "varying", "goals")
        self.has_goals, self.more = kind.endswith("goals"), more
        options["observation_space"] = SPACES.get(kind)
        if self.varies and self.has_extras:
            options["extras_space"] = self.extras() | {"note": str, "seen": SPACES["points"]}
        self.buffer = ReplayBuffer(
            capacity, **options, **more, device=device, seed=pick(range(100))
        )
        self.copiers = [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
        self.shared = bool(more.keys() & {"shared", "directory"})
        self.gave_a_stream = False  # to this handle
        if self.shared:  # a copy would be private, and a handle is not
            self.copiers = [lambda x: pickle.loads(ForkingPickler.dumps(x))]
        self.end_rate = pick([0.02, 0.15, 0.4])
        self.frames, self.usual_sequences = {}, [self.sequence() for _ in range(2)]

    def chance(self, probability):
        return self.random.random() < probability

    def number(self):
        return self.random.randrange(-1000, 1000)

    def error(self):
        return self.pick([0.0, self.number() / 100, self.number() * 10.0])

    def stream(self):
        stream = self.random.choices([None, 0, 1, 2, 2**40], [10, 6, 3, 1, 0.5])[0]
        self.gave_a_stream |= stream is not None
        return stream

    def extras(self):
        fixed = {"state": np.float32([self.number(), 1]), "mask": np.uint8(self.number() % 256)}
        if not self.varies:
            return fixed
        return fixed | {"note": text(self.number()), "seen": cloud(self.number())}

    def columns(self, steps):
        """As arrays or, once the buffer has seen a step, at times as lists of steps."""
        columns = stack(steps)
        if not self.model.added or self.chance(0.7):
            return columns
        return {
            name: x if x is None else [step[name] for step in steps] for name, x in columns.items()
        }

    def step(self, stream, with_error):
        """The next step of a stream's environment, which at times resets and tells nobody."""
        frames = self.frames.get(stream)
        if frames is None or self.chance(0.06):
            frame = self.number() % 12
            frames = [self.pick([0, frame])] * 3 + [frame]
        after = [*frames[1:], self.number() % 12]
        terminated, truncated = self.chance(self.end_rate), self.chance(self.end_rate)
        self.frames[stream] = None if (terminated or truncated) and self.chance(0.7) else after
        action = np.int64(self.number())
        return {
            "obs": self.observe(frames),
            "action": {"a": action, "b": (np.uint8([1, 2]),)} if self.nested_action else action,
            # These rewards and gammas are short in binary, so that sums agree in any order.
            "reward": self.number() / 8 + np.indices(self.reward_shape).sum(0),
            "next_obs": self.observe(after),
            "terminated": terminated,
            "truncated": truncated,
            "error": self.error() if with_error else None,
            "extras": self.extras() if self.has_extras else None,
        }

    def add(self):
        stream = self.stream()
        step = self.step(stream, self.chance(0.5))
        assert self.buffer.add(**step, stream=stream) == self.model.add(**step, stream=stream)

    def extend(self):
        stream, with_error = self.stream(), self.chance(0.5)
        steps = [self.step(stream, with_error) for _ in range(self.pick([1, 2, 5, 11]))]
        ids = self.buffer.extend(**self.columns(steps), stream=stream)
        assert ids.tolist() == [self.model.add(**step, stream=stream) for step in steps]

    def extend_unpaired(self):
        stream, with_error = self.stream(), self.chance(0.5)
        steps = [self.step(stream, with_error) for _ in range(self.pick([1, 2, 5, 11]))]
        steps = [step | {"next_obs": None} for step in steps]
        ids = self.buffer.extend(**self.columns(steps), stream=stream)
        assert ids.tolist() == self.model.extend_unpaired(steps, stream)

    def add_vector(self):
        base, with_error = self.pick([None, 0, 1]), self.chance(0.5)
        self.gave_a_stream |= base is not None
        streams = [("row", i) if base is None else base + i for i in range(self.pick([1, 3, 4]))]
        if self.chance(0.3):
            self.gave_a_stream = True
            base = streams = self.random.choices([0, 1, 2, 4096, 2**40], k=len(streams))
        where = [self.chance(0.7) for _ in streams] if self.chance(0.5) else None
        rows = list(zip(streams, where or [True] * len(streams), strict=True))
        steps = [self.step(stream if kept else "skipped", with_error) for stream, kept in rows]
        ids = self.buffer.add_vector(**self.columns(steps), stream=base, where=where)
        assert ids.tolist() == [
            self.model.add(**step, stream=stream) if kept else -1
            for step, (stream, kept) in zip(steps, rows, strict=True)
        ]

    def add_independent(self):
        steps = [self.step("unrelated", False) for _ in range(self.pick([1, 3]))]
        add = self.pick([self.buffer.extend, self.buffer.add_vector])
        ids = add(**self.columns(steps), independent=True)
        assert ids.tolist() == [self.model.add(**step, stream=object()) for step in steps]

    def end_episode(self):
        stream = self.stream()
        self.buffer.end_episode(stream)
        if stream is None:
            self.model.end_own_episodes(self.gave_a_stream or not self.shared)
        else:
            self.model.end_episode(stream)

    def clear(self):
        self.buffer.clear()
        self.model.clear()

    def round_trip(self):
        original = self.buffer
        self.buffer, self.gave_a_stream = self.pick(self.copiers)(original), False
        original.close()

    def history(self):
        if self.model.history_length:
            stream = self.stream()
            obs = self.observe(self.frames.get(stream) or [1, 2, 3, 4])
            got = self.arrays(self.buffer.history(obs, stream))
            assert_same(got, self.model.history(obs, stream), "history")

    def history_vector(self):
        if self.model.history_length:
            base = self.pick([None, 1, [2, 0, 2]])
            self.gave_a_stream |= base is not None
            streams = [1, 2, 3] if base == 1 else base or [("row", i) for i in range(3)]
            obs = [self.observe(self.frames.get(stream) or [1, 2, 3, 4]) for stream in streams]
            expected = stack([*map(self.model.history, obs, streams)])
            given = obs if self.model.added and self.chance(0.3) else stack(obs)
            assert_same(self.arrays(self.buffer.history_vector(given, base)), expected, "history")

    def resize(self):
        """Save, and load with other settings."""
        model = self.model
        model.resize(self.pick([1, 2, model.capacity // 2 + 1, model.capacity, model.capacity + 5]))
        model.n_step, model.gamma = self.pick([1, 3]), self.pick([0.5, 1])
        changes = {"capacity": model.capacity, "n_step": model.n_step, "gamma": model.gamma}
        changes["compress"] = self.buffer.compress ^ self.chance(0.3)
        with tempfile.TemporaryDirectory() as folder, self.buffer:
            self.buffer.save(path := os.path.join(folder, "saved"))
            self.buffer = ReplayBuffer.load(path, **changes, directory=self.more.get("directory"))
        self.gave_a_stream = False

    def extend_from(self):
        with copy.deepcopy(self.buffer) as other:
            ids = self.buffer.extend_from(other)
        assert ids.tolist() == self.model.extend_from(copy.deepcopy(self.model))

    def issued_ids(self):
        """Stored steps, overwritten ones, duplicates and padding."""
        added = self.model.added
        recent = range(max(0, added - self.model.capacity - 2), added)
        return self.random.choices([-1, *recent], k=5)

    def remove(self):
        if self.model.added:
            ids = self.issued_ids()[: self.pick([1, 1, 2, 5])]
            assert self.buffer.remove(ids) == self.model.remove(ids)

    def update_priorities(self):
        if self.model.added:
            ids, errors = self.issued_ids(), [self.error() for _ in range(5)]
            applied = self.buffer.update_priorities(ids, errors)
            assert applied == self.model.update_priorities(ids, errors)

    def update_extras(self):
        if self.model.added and self.has_extras:
            ids, keys = self.issued_ids(), self.random.sample([*self.extras()], self.pick([1, 2]))
            extras = [{key: self.extras()[key] for key in keys} for _ in ids]
            applied = self.buffer.update_extras(ids, stack(extras))
            assert applied == self.model.update_extras(ids, extras)

    def update_rewards(self):
        if self.model.added:
            ids = self.issued_ids()
            rewards = [np.full(self.reward_shape, self.number() / 8) for _ in ids]
            applied = self.buffer.update_rewards(ids, rewards)
            assert applied == self.model.update_rewards(ids, rewards)

    def arrays(self, value):
        return tree_map(as_numpy, value) if self.device else value

    def compare(self, batch, expected, weights):
        got = self.arrays(vars(batch))
        assert got["weights"].dtype == np.float32
        assert got.pop("weights").tolist() == pytest.approx(list(weights), rel=1e-6)
        for name, value in got.items():
            assert_same(value, expected.get(name), name)

    def window(self):
        return {"n_step": self.pick([None, None, 1, 4]), "gamma": self.pick([None, None, 0, 0.25])}

    def newest(self):
        return self.pick([None, None, None, 1, 3, 10, 40])

    def sequence(self):
        length, burn_in = self.pick([1, 2, 5]), self.pick([0, 1, 3])
        return {"length": length, "burn_in": burn_in, "cross_episodes": self.chance(0.5)}

    def sample(self):
        model, size, beta = self.model, self.pick([1, 2, 4]), self.pick([0, 0.4, 1])
        sequences, batches = self.chance(0.6), self.pick([None, None, 1, 3])
        options = self.sequence() if sequences else self.window()
        draw = self.buffer.sample_sequences if sequences else self.buffer.sample
        more, fit = {"beta": beta, "batches": batches, "newest": self.newest()}, model.stored
        if sequences and self.chance(0.7):
            # The same few come again, so that the engine has to keep them up to date.
            options = self.pick([options, *self.usual_sequences])
            more["full"], fit = True, model.full(**options)

        def population():
            found = model.drawable(more["newest"]).items()
            return {i: left for i, left in found if i in fit and model.stored[i].priority > 0}

        among, distinct = population(), model.sampler == Uniform(replace=False)
        places = size * (batches or 1)
        possible = len(among) >= (size if distinct else 1) and sum(among.values()) >= places
        # Under max_draws, whether later batches find different steps depends on the earlier ones.
        certain = possible and not (distinct and model.max_draws and len(among) < places)
        try:
            drawn = draw(size, **more, **options)
        except ValueError as error:
            if certain or "cannot sample" not in str(error):
                raise
            return
        assert possible
        for batch in [drawn[i] for i in range(batches)] if batches else [drawn]:
            ids = (batch.ids[:, options["burn_in"]] if sequences else batch.ids).tolist()
            assert len(set(ids) if distinct else ids) == size
            expected = (model.get_sequences if sequences else model.get)(ids, **options)
            self.compare(batch, expected, model.weights(ids, beta, population()))
            model.count_draws(ids)
        if not model.prioritized and not model.max_draws:  # none may be missing from the population
            more |= {"batches": None, "fields": []}
            many = draw(len(among) * (1 if distinct else 25), **more, **options).ids
            assert {*(many[:, options["burn_in"]] if sequences else many).tolist()} == {*among}

    def sample_episodes(self):
        most, newest = self.pick([None, None, 2]), self.newest()
        found = self.model.whole_episodes(newest).items()
        whole = {i: ids for i, ids in found if len(ids) <= (most or len(ids))}
        with pytest.raises(ValueError, match=rf"empty|only {len(whole)} are finished"):
            self.buffer.sample_episodes(len(whole) + 1, max_length=most, newest=newest)
        if whole:
            batch = self.buffer.sample_episodes(min(len(whole), 4), max_length=most, newest=newest)
            ids = batch.ids[:, 0].tolist()
            assert len(set(ids)) == min(len(whole), 4)
            expected = self.model.get_sequences(ids, max(len(whole[i]) for i in ids), 0, False)
            self.compare(batch, expected, [1] * len(ids))
            self.model.count_draws([i for first in ids for i in whole[first]])

    def sample_with_hindsight(self):
        model, window, batches = self.model, self.window(), self.pick([1, 1, 2])
        newest = self.newest()
        among = [i for i in model.drawable(newest) if model.stored[i].priority]
        if not self.has_goals or len(among) < (batches if model.max_draws else 1):
            return

        def numbers(goal):
            return (
                goal["grip"] if isinstance(goal, dict) else goal.view(np.uint32)[:, 0] // 999 % 16
            )

        def reward(achieved, desired, extras):
            # No stored reward is as large, so it shows which rows are new.
            total = 4096.0 + 16 * numbers(achieved) + numbers(desired)
            total += extras["mask"] if self.has_extras else 0
            return np.add.outer(total, np.indices(self.reward_shape).sum(0))

        def terminated(achieved, desired, extras):
            return (numbers(achieved) + numbers(desired)) % 3 == 0

        hindsight = Hindsight(
            reward,
            strategy=self.pick(["future", "final", "episode"]),
            ratio=self.pick([0, 0.5, 0.8, 1]),
            compute_terminated=self.pick([None, terminated]),
        )
        size = min(len(among) // batches or 1, 4)
        more = {"hindsight": hindsight, "batches": batches, "newest": newest}
        drawn = self.buffer.sample(size, **more, **window)
        assert {*drawn.ids.ravel().tolist()} <= {*among}
        model.count_draws(drawn.ids.ravel().tolist())
        for batch in (drawn[i] for i in range(batches)):
            got, new = tree_map(as_array, self.arrays(vars(batch))), 0
            for at, step in enumerate(map(model.stored.get, batch.ids.tolist())):
                row = tree_map(lambda x, at=at: x[at : at + 1], got)
                choices = [model.get([step.id], **window)]
                if row["reward"].flat[0] >= 4096:
                    goals, new = model.goals(step, hindsight.strategy), new + 1
                    choices = [
                        stack([model.relabelled(step, x, hindsight, **window)]) for x in goals
                    ]
                assert bits({name: row[name] for name in choices[0]}) in map(bits, choices)
            assert abs(new - hindsight.ratio * size) < 1

    def check_passes(self):
        model, window = self.model, self.window()
        for batch, run in zip(self.buffer.episodes(), model.runs(), strict=True):
            self.compare(batch, model.get_masked([step.id for step in run], 1), [1] * len(run))
        batches = list(self.buffer.epoch(3, **window))
        assert sorted(i for batch in batches for i in batch.ids.tolist()) == list(model.stored)
        for batch in batches[-1:]:
            self.compare(batch, model.get(batch.ids.tolist(), **window), [1] * len(batch.ids))

    def check_missing(self):
        if stored := self.model.stored:
            ids, window, sequence = self.issued_ids(), self.window(), self.sequence()
            weights = [float(i in stored) for i in ids]
            batch = self.buffer.get(ids, missing="mask", **window)
            self.compare(batch, self.model.get_masked(ids, **window), weights)
            batch = self.buffer.get_sequences(ids, missing="mask", **sequence)
            self.compare(batch, self.model.get_sequences(ids, **sequence), weights)
            priorities = [stored[i].priority if i in stored else 0 for i in ids]
            assert self.buffer.priorities(ids).tolist() == pytest.approx(priorities, rel=1e-12)

    def check_steps(self):
        if ids := list(self.model.stored):
            window, sequence, ends = self.window(), self.sequence(), [ids[0], ids[-1]]
            batch = self.buffer.get(ids, **window)
            self.compare(batch, self.model.get(ids, **window), [1] * len(ids))
            batch = self.buffer.get_sequences(ends, **sequence)
            self.compare(batch, self.model.get_sequences(ends, **sequence), [1, 1])
            with pytest.raises(IndexError):
                self.buffer.get([ids[0] - 1])

    def check_totals(self):
        model, stats = self.model, self.buffer.stats()
        assert self.buffer.ids().tolist() == list(model.stored)
        assert len(self.buffer) == stats["size"] == len(model.drawable())
        assert (stats["episodes"], stats["unannounced_breaks"]) == (model.episodes, model.breaks)
        if model.prioritized:
            priorities = [step.priority for step in model.stored.values()]
            assert stats["priority_total"] == pytest.approx(sum(priorities), rel=1e-12)
            assert stats["priority_max"] == pytest.approx(max(priorities, default=0), rel=1e-12)

    def run(self, operations):
        rates = {
            self.add: 10, self.add_vector: 5, self.extend: 3, self.end_episode: 1.5,
            self.history: 2, self.update_priorities: 2, self.update_extras: 1, self.sample: 4,
            self.check_steps: 1, self.check_totals: 1, self.round_trip: 0.7, self.clear: 0.3,
            self.add_independent: 1, self.history_vector: 1, self.update_rewards: 1,
            self.resize: 0.3, self.extend_from: 0.4, self.sample_episodes: 1.5,
            self.sample_with_hindsight: 4, self.check_passes: 0.3, self.check_missing: 0.7,
            self.remove: 1.5,
        }  # fmt: skip
        rates[self.extend_unpaired] = 1.5
        for operation in self.random.choices(list(rates), list(rates.values()), k=operations):
            try:
                operation()
            except ValueError as error:
                # These steps are wilder than any loop's. A refused call must change nothing.
                if "check_wiring" not in str(error):
                    raise
        self.check_totals()
        self.check_steps()
        audit()
        self.buffer.clear()
        audit()
