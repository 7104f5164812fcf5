"""A naive replay buffer, written from the specification, and comparisons that go bit for bit.

The model keeps every step for ever, as whole arrays, and searches where the engine keeps links.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from goreplay import Prioritized, RaggedArray


class Entries:
    """One step's value of a ragged leaf. Like text, it lies in the model in an object array."""

    def __init__(self, array):
        self.array = np.asarray(array)

    def __array__(self, dtype=None, copy=None):
        return self.array

    def __eq__(self, other):
        return bits(self.array) == bits(other.array)

    def __repr__(self):
        return repr(self.array)


def boxed(value):
    box = np.empty((), object)
    box[()] = value
    return box


def as_array(leaf):
    if not isinstance(leaf, RaggedArray):
        return np.asarray(leaf)
    lengths = np.asarray(leaf.lengths)
    steps = np.split(np.asarray(leaf.values), np.cumsum(lengths)[:-1])
    return np.fromiter(map(Entries, steps), object, lengths.size).reshape(lengths.shape)


def blank(leaf):
    """What stands for a missing step: zeros, or a varying value with no entries."""
    if np.asarray(leaf).dtype != object:
        return np.zeros_like(leaf)
    empty = (Entries(x.array[:0]) if isinstance(x, Entries) else x[:0] for x in leaf.flat)
    return np.fromiter(empty, object, leaf.size).reshape(leaf.shape)


def tree_map(function, first, *rest):
    if isinstance(first, dict):
        return {key: tree_map(function, first[key], *(x[key] for x in rest)) for key in first}
    if isinstance(first, tuple):
        return tuple(tree_map(function, *items) for items in zip(first, *rest, strict=True))
    return None if first is None else function(first, *rest)


def stack(values):
    return tree_map(lambda *leaves: np.stack(leaves), *values)


def bits(value):
    """Equal only for equal structure, dtypes, shapes and bytes."""

    def of_leaf(leaf):
        array = as_array(leaf)
        return [
            array.dtype,
            array.shape,
            array.tolist() if array.dtype == object else array.tobytes(),
        ]

    return tree_map(of_leaf, value)


def assert_same(got, expected, what=""):
    assert bits(got) == bits(expected), f"{what}: got {got}, expected {expected}"


def add_chain(buffer, observations, rewards=None, *, terminated=False, truncated=False, **options):
    """Add the steps from each observation to the next. The flags are those of the last step."""
    count = len(observations) - 1
    return [
        buffer.add(
            observations[t],
            0,
            1.0 if rewards is None else rewards[t],
            observations[t + 1],
            terminated and t == count - 1,
            truncated and t == count - 1,
            **options,
        )
        for t in range(count)
    ]


@dataclass
class Step:
    id: int
    stream: object
    seen: list  # the observations of its episode, up to and with its `obs`
    action: object
    reward: np.ndarray
    next_obs: object
    terminated: bool
    truncated: bool
    extras: object
    priority: float
    removed: bool = False
    draws: int = 0

    @property
    def first(self):
        return len(self.seen) == 1

    @property
    def ends(self):
        return self.terminated or self.truncated


class Model:
    def __init__(
        self, capacity, *, sampler, n_step, gamma, history_length, padding, obs_dtype, obs_divisor
    ):
        self.capacity, self.sampler, self.n_step, self.gamma = capacity, sampler, n_step, gamma
        self.history_length, self.padding = history_length, padding
        self.obs_dtype, self.obs_divisor = obs_dtype, obs_divisor
        self.prioritized = isinstance(sampler, Prioritized)
        self.max_draws = None
        self.steps = []  # since the last clear
        self.added = self.episodes = self.breaks = 0
        self.oldest = 0  # no step before this id comes back when the capacity grows

    @property
    def rows(self):
        return [step for step in self.steps[-self.capacity :] if step.id >= self.oldest]

    @property
    def stored(self):
        return {step.id: step for step in self.rows if not step.removed}

    def drawable(self, newest=None):
        """For each step that a draw may find, how often it still may."""
        first, most = self.added - (newest or self.added), self.max_draws or math.inf
        return {i: most - x.draws for i, x in self.stored.items() if i >= first and x.draws < most}

    def count_draws(self, ids):
        for i in ids if self.max_draws else ():
            self.stored[i].draws += 1
            assert self.stored[i].draws <= self.max_draws

    def remove(self, ids):
        known = [step for i, step in self.stored.items() if i in ids]
        for step in known:
            step.removed = True
        return len(known)

    def last(self, stream):
        return next((step for step in reversed(self.steps) if step.stream == stream), None)

    def seen(self, obs, stream):
        last = self.last(stream)
        continues = last and not last.ends and bits(last.next_obs) == bits(obs)
        return [*last.seen, obs] if continues else [obs]

    def priority(self, error):
        if not self.prioritized:
            return 1.0
        return max(abs(error) + self.sampler.eps, self.sampler.floor) ** self.sampler.alpha

    def add(self, obs, action, reward, next_obs, terminated, truncated, *, stream, error, extras):
        highest = max((step.priority for step in self.stored.values()), default=0) or 1.0
        step = Step(
            self.added, stream, self.seen(obs, stream), action, np.float32(reward), next_obs,
            terminated, truncated, extras, highest if error is None else self.priority(error),
        )  # fmt: skip
        last = self.last(stream)
        self.episodes += step.first
        self.breaks += bool(step.first and last and not last.ends)
        self.added += 1
        self.steps.append(step)
        return step.id

    def extend_unpaired(self, steps, stream):
        """Add steps whose `next_obs` is None."""
        ids = []
        for step, following in zip(steps, [*steps[1:], None], strict=True):
            if step["terminated"] or (following and not step["truncated"]):
                source = step if step["terminated"] else following
                ids.append(self.add(**step | {"next_obs": source["obs"]}, stream=stream))
            else:
                ids.append(-1)
                self.end_episode(stream)
        return ids

    def end_episode(self, stream):
        if (last := self.last(stream)) and not last.ends:
            last.truncated = True

    def end_own_episodes(self, numbers_streams):
        streams = {step.stream for step in self.steps}
        numbered = any(isinstance(stream, int) for stream in streams)
        if None in streams or (numbered and numbers_streams):
            self.end_episode(None)
        else:
            for row in [stream for stream in streams if isinstance(stream, tuple)]:
                self.end_episode(row)

    def clear(self):
        self.steps = []

    def update_priorities(self, ids, errors):
        known = [(i, error) for i, error in zip(ids, errors, strict=True) if i in self.stored]
        for i, error in known:
            self.stored[i].priority = self.priority(error)
        return len(known) if self.prioritized else 0

    def update_extras(self, ids, extras):
        known = [(i, new) for i, new in zip(ids, extras, strict=True) if i in self.stored]
        for i, new in known:
            self.stored[i].extras = self.stored[i].extras | new
        return len(known)

    def update_rewards(self, ids, rewards):
        known = [(i, new) for i, new in zip(ids, rewards, strict=True) if i in self.stored]
        for i, new in known:
            self.stored[i].reward = np.float32(new)
        return len(known)

    def resize(self, capacity):
        self.oldest, self.capacity = min((x.id for x in self.rows), default=self.added), capacity

    def extend_from(self, other):
        streams, first = defaultdict(object), self.added
        self.episodes += len(other.runs())
        for step in other.rows:
            if step.removed:
                streams.pop(step.stream, None)
                continue
            self.steps.append(replace(step, id=self.added, stream=streams[step.stream]))
            self.added += 1
        return list(range(first, self.added))

    def shown(self, seen):
        """What the agent gets after these observations of one episode."""
        value = seen[-1]
        if self.history_length:
            pad = seen[0] if self.padding == "repeat" else tree_map(blank, seen[0])
            value = stack(([pad] * self.history_length + seen)[-self.history_length :])
        return tree_map(self.convert, value)

    def convert(self, leaf):
        if leaf.dtype != np.uint8 or (self.obs_dtype is None and self.obs_divisor is None):
            return leaf
        dtype = np.dtype(self.obs_dtype or "float32")
        return leaf.astype(dtype) / dtype.type(self.obs_divisor or 1)

    def history(self, obs, stream):
        return self.shown(self.seen(obs, stream))

    def run(self, step, cross_episodes):
        """The stored steps of this step's episode, or of its whole stream."""
        runs = [[]]
        for other in self.rows:
            if other.stream == step.stream:
                if other.removed or (other.first and not cross_episodes):
                    runs.append([])
                if not other.removed:
                    runs[-1].append(other)
        (run,) = [run for run in runs if step.id in [other.id for other in run]]
        return run, [other.id for other in run].index(step.id)

    def runs(self):
        """What is stored of each episode."""
        found = (self.run(step, False) for step in self.stored.values())
        return [run for run, at in found if at == 0]

    def whole_episodes(self, newest=None):
        """The ids of each that a draw may find, by its first."""

        def finished(last):
            later = (x for x in self.steps if x.stream == last.stream and x.id > last.id)
            return last.ends or any(x.first for x in itertools.islice(later, 1))

        found = ([x.id for x in run] for run in self.runs() if run[0].first and finished(run[-1]))
        drawable = self.drawable(newest).keys()
        return {ids[0]: ids for ids in found if drawable >= {*ids}}

    def full(self, length, burn_in, cross_episodes):
        """The steps around which a sequence needs no padding."""
        found = (self.run(step, cross_episodes) for step in self.stored.values())
        return [run[at].id for run, at in found if burn_in <= at <= len(run) - length]

    def goals(self, step, strategy):
        """The steps whose achieved goal hindsight may give this one."""
        run, at = self.run(step, False)
        return {"future": run[at:], "final": run[-1:], "episode": run}[strategy]

    def relabelled(self, step, goal, hindsight, n_step=None, gamma=None):
        """The transition, had the episode been played for what `goal` has achieved."""
        n_step, gamma = n_step or self.n_step, self.gamma if gamma is None else gamma
        wanted, window = {hindsight.desired: goal.next_obs[hindsight.achieved]}, []
        run, at = self.run(step, False)
        for old in run[at : at + n_step]:
            arguments = stack([(old.next_obs[hindsight.achieved], *wanted.values(), old.extras)])
            new = replace(old, seen=[x | wanted for x in old.seen], next_obs=old.next_obs | wanted)
            new.reward = np.float32(hindsight.compute_reward(*arguments)[0])
            window.append(new)
            if hindsight.compute_terminated:
                new.terminated = bool(hindsight.compute_terminated(*arguments)[0])
                new.truncated = old.truncated or (old.terminated and not new.terminated)
                if new.terminated:
                    break
        return self.transition(window, gamma)

    def transition(self, window, gamma):
        first, last = window[0], window[-1]
        reward = sum(gamma**k * np.float64(step.reward) for k, step in enumerate(window))
        return {
            "obs": self.shown(first.seen),
            "action": first.action,
            "reward": np.float32(reward),
            "next_obs": self.shown([*last.seen, last.next_obs]),
            "terminated": np.bool_(last.terminated),
            "truncated": np.bool_(last.truncated),
            "discount": np.float32(0 if last.terminated else gamma ** len(window)),
            "ids": np.int64(first.id),
            "extras": first.extras,
        }

    def get(self, ids, n_step=None, gamma=None):
        n_step, gamma = n_step or self.n_step, self.gamma if gamma is None else gamma
        runs = [self.run(self.stored[i], False) for i in ids]
        return stack([self.transition(run[at : at + n_step], gamma) for run, at in runs])

    def get_masked(self, ids, n_step=None, gamma=None):
        def row(i):
            flags = {"valid": np.True_, "is_first": np.bool_(self.stored[i].first)}
            return tree_map(lambda x: x[0, ...], self.get([i], n_step, gamma)) | flags

        return stack([row(i) if i in self.stored else self.missing() for i in ids])

    def get_sequences(self, ids, length, burn_in, cross_episodes):
        sequences, missing = [], self.missing()
        for i in ids:
            run, at = self.run(self.stored[i], cross_episodes) if i in self.stored else ([], 0)
            places = range(at - burn_in, at + length)
            entries = [self.entry(run[t]) if 0 <= t < len(run) else missing for t in places]
            sequences.append(stack(entries))
        return stack(sequences)

    def missing(self):
        return tree_map(blank, self.entry(self.steps[-1])) | {"ids": np.int64(-1)}

    def entry(self, step):
        flags = {"valid": np.True_, "is_first": np.bool_(step.first)}
        return self.transition([step], self.gamma) | flags

    def weights(self, ids, beta, among=None):
        priorities = {i: self.stored[i].priority for i in among or self.stored}
        total = sum(priorities.values())
        raw = {i: (len(priorities) * p / total) ** -beta for i, p in priorities.items() if p}
        weights = np.array([raw[i] for i in ids])
        by_buffer = self.prioritized and self.sampler.normalize == "buffer"
        return weights / (max(raw.values()) if by_buffer else weights.max())
