"""Buffers of stacks in every cut, and reads of every kind, for the tests of blocks of frames."""

import itertools

import numpy as np

from goreplay import Hindsight, Prioritized, Ragged, ReplayBuffer

CAPACITY, SIDE = 150, 48
# Each turns the four latest frames, oldest first, into an observation.
FORMS = {
    "channels first": lambda x: x,
    "channels last": lambda x: x.transpose(1, 2, 0),
    "newest first": lambda x: x[::-1],
    "colour": lambda x: np.stack([x, x // 2, x // 3], 1),
    "two cameras, channels last": lambda x: np.stack([x, 255 - x]).transpose(0, 2, 3, 1),
    "floats": lambda x: x / np.float32(255),
    "depth": lambda x: x.astype(np.uint16) * 99,
    "history": lambda x: x[-1],
    "dict": lambda x: {
        "points": x[0, 0, : x[0, 0, 0] % 4],
        "front": x,
        "achieved_goal": x[-1, 0, :2] / np.float32(2),
        "desired_goal": np.zeros(2, np.float32),
        "back": (255 - x).transpose(1, 2, 0),
    },
}


def filled(form="channels first", episode=40, wild=(), steps=200, **options):
    """A buffer that has wrapped. The steps in `wild` have a next_obs that does not slide."""
    rng, shaped = np.random.default_rng(0), FORMS[form]
    start = np.zeros((4, SIDE, SIDE), np.uint8)
    if form == "history":
        options["history_length"] = 4
    if form == "dict":
        options["observation_space"] = shaped(start) | {"points": Ragged((), np.uint8)}
    buffer = ReplayBuffer(CAPACITY, sampler=Prioritized(), seed=0, check_wiring=False, **options)

    def moved(stack):
        frame = stack[-1].copy()  # mostly the same, so that compression makes patches
        frame[0], frame[rng.integers(SIDE)] = rng.integers(256, size=(2, SIDE))
        return np.concatenate([stack[1:], frame[None]])

    obs = moved(start)
    for t in range(steps):
        after, ends = moved(moved(obs)[::-1] if t in wild else obs), (t + 1) % episode == 0
        buffer.add(shaped(obs), t, t / 2, shaped(after), ends)
        obs = moved(start) if ends else after
    return buffer


def read_in_every_way(buffer, size, **options):
    """The fields of batches with about `size` steps each."""
    ids = np.resize(buffer.ids(), size)
    batches = [buffer.sample(size, n_step=n, **options) for n in (1, 2, 3, 5)]
    batches += [
        buffer.sample(size // 2, batches=2, **options),
        buffer.sample(size, fields=["next_obs"], **options),
        buffer.get(np.resize(ids[:20], size), n_step=3, **options),  # no window is cut short
        buffer.get(ids - 60 if ids[0] > 60 else ids - ids[0] - 1, missing="mask", **options),
        buffer.get([], **options),
        buffer.sample_sequences(size // 8, 6, burn_in=2, **options),
        buffer.sample_sequences(size // 8, 8, cross_episodes=True, **options),
        buffer.sample_sequences(size // 6, 3, full=True, batches=2, **options),
        buffer.sample_sequences(size // 4, 8, full=True, fields=["obs"], **options),
        buffer.get_sequences(ids[: size // 4], 8, fields=["next_obs"], **options),
        next(buffer.epoch(size, **options)),
        *itertools.islice(buffer.prefetch(size, ahead=2, **options), 3),
        *itertools.islice(buffer.prefetch(size // 8, length=8, **options), 2),
    ]
    if isinstance(batches[0].obs, dict):
        goals = Hindsight(_distance, compute_terminated=lambda *given: _distance(*given) < 30)
        batches.append(buffer.sample(size, n_step=3, hindsight=goals, **options))
    return [vars(batch) for batch in batches]


def _distance(achieved, desired, extras):
    return abs(achieved - desired).sum(1)


def spelt_out(value):
    """Nested values that are equal only for the same dtypes, shapes and bytes."""
    if isinstance(value, dict | list):
        return {
            k: spelt_out(x) for k, x in (value.items() if type(value) is dict else enumerate(value))
        }
    if hasattr(value, "lengths"):
        return spelt_out([value.values, value.lengths])
    array = value.cpu().numpy() if hasattr(value, "cpu") else value
    return None if value is None else (array.dtype, array.shape, hash(array.tobytes()))
