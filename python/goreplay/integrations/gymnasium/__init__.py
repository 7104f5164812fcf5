"""Records the steps of a Gymnasium environment, single or vector, in a ReplayBuffer."""

import gc
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, SupportsFloat, TypeAlias, overload
from weakref import WeakKeyDictionary

import numpy as np

from .._api import (
    Array,
    Buffer,
    Shape,
    Stream,
    at_fork,
    checks,
    ends_and_real,
    new_lock,
    stored,
    table_of,
    to_array,
)

try:
    import gymnasium as gym
    from gymnasium.envs.registration import EnvSpec
    from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
except ImportError as error:
    raise ImportError(
        "goreplay.integrations.gymnasium needs Gymnasium: run `pip install 'gymnasium>=1.1'`"
    ) from error

from . import _values as values  # after Gymnasium, so that the message above is the one seen

__all__ = ["RecordTransitions"]

_Env: TypeAlias = "gym.Env[Any, Any]"
_VectorEnv: TypeAlias = "VectorEnv[Any, Any, Any]"
_Buffer: TypeAlias = Buffer[Any, Any]
_Info: TypeAlias = dict[str, Any]
_NEXT_STEP, _SAME_STEP = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP
_ARRAY = np.ndarray
_NOT_STARTED = "call reset() on RecordTransitions before step()"


@overload
def RecordTransitions(env: _Env, buffer: _Buffer, *, stream: int | None = None) -> _Env: ...
@overload
def RecordTransitions(
    env: _VectorEnv, buffer: _Buffer, *, stream: int | None = None
) -> _VectorEnv: ...
def RecordTransitions(env: Any, buffer: _Buffer, *, stream: int | None = None) -> Any:
    """Wrap an environment so that each real step is added to `buffer`, in any autoreset mode.

    A step that only resets is left out, and a reset in mid-episode marks the step before it as
    truncated. A wrapper holds its streams from its first `reset` until it is closed or dropped.
    That `reset` raises ValueError if another wrapper in this process holds one of them.

    In a buffer without steps or declared spaces, the environment's space gives the dtype of a value
    that comes as Python numbers or lists, or whose first `obs` and `next_obs` disagree.

    Args:
        env: a Gymnasium Env or VectorEnv.
        buffer: where the steps go: a ReplayBuffer, or a sharded one.
        stream: as for `add`, or for `add_vector` if `env` is a vector environment.

    Returns:
        A wrapper to use in place of `env`.

    Raises:
        TypeError: an argument has the wrong type.
        ValueError: `stream` is out of range, or a vector environment has no autoreset mode in its
            metadata.
    """
    if not isinstance(buffer, Buffer):
        raise TypeError(f"buffer must be a ReplayBuffer, not {buffer!r:.80}")
    if stream is not None:
        stream = checks.integer("stream", stream, 0, checks.MAX_STREAM)
    if isinstance(env, VectorEnv):
        return _RecordVector(env, buffer, stream)
    if isinstance(env, gym.Env):
        return _RecordSingle(env, buffer, stream)
    raise TypeError(f"env must be a gymnasium Env or VectorEnv, not {env!r:.80}")


class _Claims:
    """The streams that this process's wrappers hold.

    A wrapper claims its streams at `reset`, not when it is built. Programs often build one only to
    read its spaces, or before they drop the one that it replaces.
    """

    def __init__(self) -> None:
        self.start_over()

    def start_over(self) -> None:
        # It is re-entrant because garbage collection under it may run a finalizer that closes a
        # wrapper.
        self._lock = new_lock()
        self._held: WeakKeyDictionary[object, tuple[int, set[object]]] = WeakKeyDictionary()

    def take(self, wrapper: object, buffer: _Buffer, stream: int | None, rows: int) -> None:
        """Claim a wrapper's streams, or raise ValueError. `rows` is 0 for a single environment."""
        if wrapper in self._held:
            return
        streams: set[object] = {"rows" if rows else "own"}
        if stream is not None:
            streams = set(range(stream, stream + max(rows, 1)))
        with self._lock:
            if self._overlap(buffer, streams):
                gc.collect()  # the holder may be unreachable, and kept alive only by a cycle
            if shared := self._overlap(buffer, streams):
                which = "the default streams" if stream is None else f"stream {min(shared)}"
                raise ValueError(
                    f"stream: another RecordTransitions records on {which} of this buffer. Close "
                    "it, or give each its own `stream=`; row i of a vector environment takes "
                    "`stream + i`"
                )
            # The id cannot be reused while the claim lasts, since the wrapper keeps the buffer
            # alive.
            self._held[wrapper] = id(table_of(buffer)), streams

    def _overlap(self, buffer: _Buffer, streams: set[object]) -> set[Any]:
        claims = list(self._held.values())
        return {
            each
            for owner, held in claims
            if owner == id(table_of(buffer))
            for each in held & streams
        }

    def release(self, wrapper: object) -> None:
        with self._lock:
            self._held.pop(wrapper, None)


_CLAIMS = _Claims()
at_fork(after_in_child=_CLAIMS.start_over)


@stored
class _FirstStep:
    """Lets the environment's spaces settle what the first step of an empty buffer leaves open."""

    def __init__(self, buffer: _Buffer, obs: gym.Space[Any], action: gym.Space[Any]) -> None:
        self._table, self._obs_space, self._action_space = table_of(buffer), obs, action
        self._reset_typed: list[bool] = []

    def saw_reset(self, obs: Any) -> None:
        if self._table.layout is None:
            self._reset_typed = values.have_dtypes("obs", self._obs_space, obs)

    def comes(self, step: tuple[Any, ...], action: Any, next_obs: Any, leading: Shape) -> None:
        """`step` has the copies that will be added, and the other two are as they were given."""
        if self._table.layout is None:
            space = self._obs_space
            typed = [self._reset_typed, values.have_dtypes("next_obs", space, next_obs)]
            obs = values.part_to_store("obs", space, [step[0], step[3]], typed, leading)
            typed = [values.have_dtypes("action", self._action_space, action)]
            taken = values.part_to_store("action", self._action_space, [step[1]], typed, leading)
            self._table.suggested = {"obs": obs, "action": taken}


@stored
class _RecordSingle(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: _Env, buffer: _Buffer, stream: int | None) -> None:
        super().__init__(env)
        self._buffer, self._stream = buffer, stream
        self._obs: Any = None
        self._first = _FirstStep(buffer, env.observation_space, env.action_space)
        self._autoresets = [x for x in _layers(env) if isinstance(x, gym.wrappers.Autoreset)]

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The inner environment's spec. It omits this wrapper, which `gym.make` cannot rebuild."""
        return self.env.spec

    def reset(self, *, seed: int | None = None, options: _Info | None = None) -> tuple[Any, _Info]:
        _CLAIMS.take(self, self._buffer, self._stream, 0)
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs = values.copy("obs", self.observation_space, obs)
        self._first.saw_reset(obs)
        Stream.named(table_of(self._buffer), self._stream).end_episode()
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, _Info]:
        if (obs := self._obs) is None:
            raise gym.error.ResetNeeded(_NOT_STARTED)
        taken = values.copy("action", self.action_space, action)
        # Ask the Autoreset wrappers whether this step will only reset. The last step's flags cannot
        # tell: a wrapper may report a lost life as an end while the game goes on.
        real = not any(wrapper.autoreset for wrapper in self._autoresets)
        result = next_obs, reward, terminated, truncated, _ = self.env.step(action)
        self._obs = values.copy("next_obs", self.observation_space, next_obs)
        if real:
            step = (obs, taken, reward, self._obs, terminated, truncated)
            self._first.comes(step, action, next_obs, ())
            self._buffer.add(*step, stream=self._stream)
        return result

    def close(self) -> None:
        self._obs = None
        _CLAIMS.release(self)
        self.env.close()


@stored
class _RecordVector(gym.vector.VectorWrapper):
    _follows_reset = True

    def __init__(self, env: _VectorEnv, buffer: _Buffer, stream: int | None) -> None:
        super().__init__(env)
        self._buffer, self._stream, self._mode = buffer, stream, _autoreset_mode(env)
        self._obs: Any = None
        self._first = _FirstStep(buffer, env.single_observation_space, env.single_action_space)
        # `_resetting` marks the rows whose next step will only reset them. `_in_doubt` marks those
        # for which a `reset` may or may not have cancelled that.
        self._resetting = np.zeros(env.num_envs, bool)
        self._in_doubt = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Any = None, options: _Info | None = None) -> tuple[Any, _Info]:
        _CLAIMS.take(self, self._buffer, self._stream, self.num_envs)
        mask = (options or {}).get("reset_mask")  # read it now, since `reset` removes it
        obs, info = self.env.reset(seed=seed, options=options)
        space = self.single_observation_space
        before, self._obs = self._obs, values.copy("obs", space, obs, batched=True)
        self._first.saw_reset(obs)
        asked = np.ones(self.num_envs, bool)
        if mask is not None:
            asked = to_array("reset_mask", mask).astype(bool)
        # Some environments, such as the vectorised CartPole, ignore the mask and reset every row.
        restarted = (
            asked if before is None else asked | values.rows_that_differ(space, before, self._obs)
        )
        pending = self._resetting | self._in_doubt
        # Without shared memory, Gymnasium 1.4's workers keep an autoreset pending across a reset.
        base = self.env.unwrapped
        cancels = not isinstance(base, AsyncVectorEnv) or base.shared_memory
        self._resetting &= ~restarted
        self._in_doubt, self._follows_reset = pending & ~self._resetting & ~(asked & cancels), True
        for row in np.flatnonzero(restarted).tolist():
            Stream.of_row(table_of(self._buffer), row, self._stream).end_episode()
        return obs, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, _Info]:
        # The usual case is spelt out: each Python call adds a hundredth to a step of CartPoles.
        first, obs, mode = self._first, self._obs, self._mode
        if obs is None:
            raise gym.error.ResetNeeded(_NOT_STARTED)
        if type(actions) is _ARRAY and actions.dtype is first._action_space.dtype:
            taken = actions.copy()
        else:
            taken = values.copy("action", first._action_space, actions, batched=True)
        result = (
            self._step_keeping_final_obs(actions) if mode is _SAME_STEP else self.env.step(actions)
        )
        shown, reward, terminated, truncated, info = result
        if not (flags := ends_and_real(terminated, truncated, self._resetting)):
            terminated, truncated = _flags("terminated", terminated), _flags("truncated", truncated)
            flags = terminated | truncated, ~self._resetting
        (ended, real), space = flags, first._obs_space
        if self._follows_reset:
            self._settle_doubts(real, reward, ended)
        if type(shown) is _ARRAY and shown.dtype is space.dtype:
            next_obs = self._obs = shown.copy()
        else:
            next_obs = self._obs = values.copy("next_obs", space, shown, batched=True)
        if mode is _NEXT_STEP:
            self._resetting = ended
        elif mode is _SAME_STEP and 1 in ended.tobytes():  # which is far quicker than `any`
            next_obs = values.copy("next_obs", space, shown, batched=True)
            for row in np.flatnonzero(ended).tolist():
                _put_final_obs(next_obs, row, space, _final_obs(info, row))
        if first._table.layout is None:
            first.comes((obs, taken, reward, next_obs), actions, shown, (self.num_envs,))
        self._buffer.add_vector(
            obs, taken, reward, next_obs, terminated, truncated, stream=self._stream, where=real
        )
        return result

    def _settle_doubts(self, real: Array, reward: Any, ended: Array) -> None:
        """A step that only resets has no reward and no end, so a doubtful step with either is real.

        The rest are left out, since losing a step is better than inventing one.
        """
        if self._in_doubt.any():
            rewarded = to_array("reward", reward).reshape(self.num_envs, -1).any(axis=1)
            real &= ~self._in_doubt | rewarded | ended
        self._in_doubt[:] = self._follows_reset = False

    def close(self, **kwargs: Any) -> None:
        self._obs = None
        _CLAIMS.release(self)
        self.env.close(**kwargs)

    def _step_keeping_final_obs(self, actions: Any) -> tuple[Any, Any, Any, Any, _Info]:
        base = self.env.unwrapped
        if not isinstance(base, SyncVectorEnv):
            return self.env.step(actions)
        # Gymnasium does not copy `final_obs` before it resets, and an environment that reuses its
        # array then overwrites it. So each environment is wrapped, for this step, to copy it.
        envs = base.envs
        base.envs = [_CopyFinalObs(env) for env in envs]
        try:
            return self.env.step(actions)
        finally:
            base.envs = envs


class _CopyFinalObs(gym.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, _Info]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        obs = deepcopy(obs) if terminated or truncated else obs
        return obs, reward, terminated, truncated, info


def _layers(env: _Env) -> Iterator[_Env]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def _autoreset_mode(env: _VectorEnv) -> AutoresetMode:
    mode = env.metadata.get("autoreset_mode")
    if env.metadata is env.unwrapped.metadata:
        # Vector environments can share one metadata dict, which then shows the newest one's mode.
        mode = getattr(env.unwrapped, "autoreset_mode", mode)
    if mode is None:
        raise ValueError(
            "env: cannot tell real steps from resets: set env.metadata['autoreset_mode'] to a "
            "gymnasium.vector.AutoresetMode"
        )
    return AutoresetMode(mode)


def _flags(name: str, value: Any) -> Any:
    return to_array(name, value).astype(bool).reshape(-1)


def _final_obs(info: Any, row: int) -> Any:
    try:
        return info[row]["final_obs"] if isinstance(info, list) else info["final_obs"][row]
    except KeyError:
        raise ValueError("info: same-step autoreset must give 'final_obs' at an end") from None


def _put_final_obs(batch: Any, row: int, space: gym.Space[Any], final: Any) -> None:
    name = "info['final_obs']"
    try:
        values.put_row(name, space, batch, row, final)
    except (ValueError, TypeError, LookupError) as error:
        raise ValueError(
            f"{name}: {str(error).removeprefix(f'{name}: ')}. The wrappers inside "
            "RecordTransitions must transform it as they do observations"
        ) from error
