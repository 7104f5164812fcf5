"""The steps that every library is fed. They never end or repeat, and each has a serial number."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import play

Array = NDArray[Any]
# The sizes of an observation and of an action.
VECTORS = {
    "3 floats": (3, 1),
    "17 floats": (17, 6),
    "40 floats": (40, 6),
    "48 floats": (48, 12),
    "376 floats": (376, 17),
}
DEPTH = 4
_FIRST_STAMP = 0x3C000000  # added to serial numbers, so that their bits are a normal float32
_STEPS_PER_ENV, _STEPS_IN_ALL = 2**23, 2**29  # any more, and the stamps would overflow


class Step(NamedTuple):
    """One step, or several stacked along a first axis."""

    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    terminated: Any

    def rows(self) -> Iterator["Step"]:
        """Single steps, with the Python scalars that an environment returns."""
        reward, terminated = self.reward.tolist(), self.terminated.tolist()
        return map(Step, self.obs, self.action, reward, self.next_obs, terminated)


def _stamps(frames: Array) -> Array:
    """A view of the last four bytes of each frame, which hold its serial number."""
    return frames.reshape(len(frames), -1).view(np.uint32)[:, -1]


@functools.cache
def _atari_frames() -> tuple[Array, list[int]]:
    """All recorded frames in one array, and the length of each game. Feeds only read them."""
    games = play.atari_games()
    return np.concatenate(games), [len(game) for game in games]


class Feed:
    """Replays a set of episodes for ever, and makes each frame unique with a serial number.

    Any step can be made again from its number, which is how samples are checked. Steps come in
    small pieces, as freeing a large array would change how malloc treats the library under test.
    """

    def __init__(self, data: str, envs: int = 1) -> None:
        self.images = data == "Atari"
        if self.images:
            self._frames, lengths = _atari_frames()
        else:
            width, self._action_width = VECTORS[data]
            lengths = [1001] * 8
            self._frames = np.random.default_rng(0).random((sum(lengths), width), np.float32)
        self._age = np.concatenate([np.arange(length) for length in lengths])
        self._left = np.repeat(lengths, lengths) - 1 - self._age
        self._acted_on = np.flatnonzero(self._left)
        starts, lap = np.flatnonzero(self._age[self._acted_on] == 0), len(self._acted_on)
        apart = min(_STEPS_PER_ENV, _STEPS_IN_ALL // envs) // lap * lap
        self._next = np.arange(envs) * apart + np.resize(starts, envs)
        self._chunk = 32 if self.images else 1000
        self.newest = -1

    def age(self, serials: Array) -> Array:
        """How many steps of its episode came before each observation."""
        age: Array = self._age[serials % len(self._frames)]
        return age

    def left(self, serials: Array) -> Array:
        """How many steps of its episode follow each observation."""
        left: Array = self._left[serials % len(self._frames)]
        return left

    def observations(self, serials: Array) -> Array:
        if not self.images:
            return self._stamped(serials)
        back = np.arange(DEPTH)[::-1]
        frames = self._stamped((serials[:, None] - back).ravel())
        frames[(self.age(serials)[:, None] < back).ravel()] = 0
        return frames.reshape(len(serials), DEPTH, *frames.shape[1:])

    def _stamped(self, serials: Array) -> Array:
        frames = self._frames.take(serials % len(self._frames), axis=0)
        _stamps(frames)[:] = serials + _FIRST_STAMP
        return frames

    def serials(self, observations: Array) -> Array:
        return _stamps(np.ascontiguousarray(observations)).astype(np.int64) - _FIRST_STAMP

    def rewards(self, serials: Array) -> Array:
        return np.asarray(serials % 7 / 7, np.float32)

    def steps(self, serials: Array) -> Step:
        """The steps that start from these observations."""
        obs, after = self.observations(serials), self.observations(serials + 1)
        action = serials % 6 if self.images else obs[:, : self._action_width].copy()
        return Step(obs, action, self.rewards(serials), after, self.left(serials) == 1)

    def _serials_of(self, numbers: Array) -> Array:
        laps, at = np.divmod(numbers, len(self._acted_on))
        serials: Array = laps * len(self._frames) + self._acted_on[at]
        return serials

    def run(self) -> Step:
        """The first environment's next few steps. They lie in one episode, in arrays under 1 MB."""
        first = self._serials_of(self._next[:1])
        serials = first + np.arange(min(self._chunk, self.left(first)[0]))
        self._next[0] += len(serials)
        self.newest = int(serials[-1])
        return self.steps(serials)

    def across(self) -> Step:
        """Each environment's next step."""
        self._next += 1
        return self.steps(self._serials_of(self._next - 1))
