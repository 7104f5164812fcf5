"""What the Stable-Baselines3 and CleanRL buffers share: rows of one step from each environment."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..buffer import ReplayBuffer
from ..samplers import Prioritized, Uniform
from . import _api as api
from . import _lockstep_rewind as rewind
from ._api import LOCK, Array, Self, Shape, checks, described, mistakes, table_of, to_array
from ._lockstep_arrays import ArrayAttribute, array_of

# The options of ReplayBuffer that these classes pass on. The others would change the samples that
# the libraries expect, or the generator that draws them.
OPTIONS = ("check_wiring", "compress", "directory")
_FIXED = {"buffer_size", "n_envs", "observation_space", "action_space", "obs_shape", "action_dim"}
_STEPS_AT_ONCE = 256
_BOOL, _NO, _YES = np.dtype(bool), np.False_, np.True_
_TIMEOUT = "TimeLimit.truncated"
_ADVICE = mistakes.ADVICE | {
    mistakes.BREAKS: (
        "Keep each environment in its own row, and store observations before they are normalised. "
        "Unrelated steps need n_steps=1."
    ),
    mistakes.FINAL_STARTS: (
        "Next-step autoreset, Gymnasium's default, needs `autoreset_mode=AutoresetMode.SAME_STEP` "
        "in its place. At a truncation, `next_obs` must be the last observation: that is "
        "infos['final_obs'] since Gymnasium 1.1, and info['terminal_observation'] in a VecEnv. "
        "An environment whose `reset` reuses its array overwrites those, and must return copies."
    ),
    mistakes.IN_PLACE: mistakes.COPY,
    mistakes.UNMOVED: mistakes.MOVE_ON,
}
_ONE_PROCESS = (
    "Add and sample in one process, as a DataLoader does with num_workers=0, or use "
    "goreplay.ReplayBuffer with shared=True. For a snapshot, give the child a copy.deepcopy."
)


class Lockstep(api.StandIn):
    """A ring of `buffer_size` rows of `n_envs` steps each, which a ReplayBuffer stores.

    Both libraries name a step by its row and its environment. The steps of a row are added
    together, so they have consecutive ids, and this class converts between the two namings.

    Pickles hold the instance attributes of this class and its subclasses: their names must stay.
    """

    _maybe_cast_dtype: Any = api.Uncalled("__init__")
    # Whether a step whose flags are assigned 0 runs on into the next, as in n-step windows.
    _JOINS_EPISODES = True
    # What has been assigned to rows that hold no steps yet, by the array's name and key.
    _waiting: dict[tuple[str, Any], Any] | None = None
    # How a pickle holds `_only_timed_out`.
    _not_done: Array = np.empty(0, np.int64)
    # The ids of the newest steps that have lost their flags, and must run on into the next.
    _to_join: Array = np.empty(0, np.int64)
    # From when `pos` is set back until a new row is added: the first id of the row at `pos`.
    _resume_id: int | None = None

    def _open(
        self,
        buffer_size: int,
        observation_space: Any,
        action_space: Any,
        n_envs: int,
        sampler: Uniform | Prioritized,
        options: dict[str, Any],
    ) -> None:
        if unknown := sorted(options.keys() - OPTIONS):
            raise TypeError(
                f"this buffer has no option {unknown[0]!r}: of goreplay.ReplayBuffer's options it "
                f"takes {', '.join(OPTIONS)}"
            )
        self.n_envs = checks.count("n_envs", n_envs, checks.MAX_STREAMS)
        steps = checks.count("buffer_size", buffer_size, checks.MAX_CAPACITY)
        self.buffer_size = max(steps // self.n_envs, 1)

        obs = api.part_of_space("observation_space", observation_space)
        action = api.part_of_space("action_space", action_space)
        if obs.varies or action.varies:
            raise TypeError(
                "this buffer's samples cannot hold text or arrays of varying size: leave them out "
                "of the spaces, or use goreplay.ReplayBuffer"
            )
        flat = isinstance(obs.skeleton, dict) and all(x is None for x in obs.skeleton.values())
        if not (obs.skeleton is None or flat):
            raise TypeError("observation_space: expected one array, or a Dict of arrays")
        if action.skeleton is not None:
            raise TypeError("action_space: expected one array")
        # Both libraries store a Discrete observation with the shape (1,). They flatten actions, and
        # store float64 ones as float32.
        self._obs_shape = obs.build(leaf.shape or (1,) for leaf in obs.leaves)
        self._action_shape, dtype = action.leaves[0].shape, action.leaves[0].dtype
        self._steps = ReplayBuffer(
            self.buffer_size * self.n_envs,
            sampler=sampler,
            observation_space=obs.build(
                SimpleNamespace(shape=leaf.shape or (1,), dtype=leaf.dtype) for leaf in obs.leaves
            ),
            action_space=SimpleNamespace(
                shape=(math.prod(self._action_shape),),
                dtype=np.float32 if dtype == np.float64 else dtype,
            ),
            seed=0,  # any will do, since every draw takes its randomness from numpy.random
            **options,
        )
        self._first_id = 0  # the id of the first step since the last `reset`

    def _set_modes(self, optimize: bool, timeouts: bool) -> None:
        self.optimize_memory_usage = checks.flag("optimize_memory_usage", optimize)
        self.handle_timeout_termination = checks.flag("handle_timeout_termination", timeouts)

    observations, next_observations = ArrayAttribute(), ArrayAttribute()
    actions, rewards = ArrayAttribute(), ArrayAttribute()
    dones, timeouts = ArrayAttribute(), ArrayAttribute()

    @functools.cached_property
    def _checkouts(self) -> dict[tuple[str, Any], api.Checkout]:
        """By an array's name and key: the rows that it has lent out as views."""
        return {}

    @functools.cached_property
    def _only_timed_out(self) -> set[int]:
        """The ids of the steps with a timeout and no `done`, which the engine cannot express."""
        return set(self._not_done.tolist())

    def _has_views(self) -> bool:
        return bool(self._checkouts) and any(x.windows for x in list(self._checkouts.values()))

    def _viewed(self) -> dict[Any, Any]:
        # On Python 3.13.0, a Ctrl-C in such a comprehension skips the exit of a `with` around it.
        return {name: x for name, x in self._checkouts.items() if x.windows}

    def _sync_views(self, rows: Array | None = None, only: Collection[Any] | None = None) -> bool:
        """Store what has been written through views, and say if there was any.

        It can be limited to some `rows`, and `only` to the arrays with these names and keys.
        """
        changed = False
        with LOCK:
            for name, checkout in list(self._checkouts.items()):
                if checkout.windows and (only is None or name in only):
                    array = array_of(self, *name)
                    changed |= checkout.tidy(array, eager=True) | checkout.sync(array, rows)
        return changed

    def _changing(self, rows: Array, change: Callable[[], object]) -> None:
        """Call a function that changes these rows in the engine, and let views show the result."""
        with LOCK:
            self._sync_views(rows)
            checkouts = self._viewed()
            for checkout in checkouts.values():
                checkout.stale = rows
            change()
            for name, checkout in checkouts.items():
                checkout.refresh(array_of(self, *name), rows)

    def __getstate__(self) -> dict[str, Any]:
        self._sync_views()
        # `object` has this method only since Python 3.11.
        state = getattr(super(), "__getstate__", vars(self).copy)()
        state = {x: state[x] for x in state if x not in ("_checkouts", "_only_timed_out")}
        return state | {"_not_done": np.array(sorted(self._only_timed_out), np.int64)}

    def __copy__(self) -> Self:
        """It has the same steps, and so must have the same views."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _checkouts=self._checkouts)
        twin._only_timed_out = self._only_timed_out
        return twin

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and name in vars(self) and value != vars(self)[name]:
            raise AttributeError(f"{name} is fixed when the buffer is made: make a new one")
        super().__setattr__(name, value)

    @property
    def pos(self) -> int:
        """The row that the next `add` writes. Raising it stores the rows it passes as steps.

        The rows that it is lowered past are no longer drawn, unless the buffer is full. It then
        wraps round instead of going below 0.
        """
        return (self._write_id() - self._first_id) // self.n_envs % self.buffer_size

    @pos.setter
    def pos(self, value: int) -> None:
        least = -self.buffer_size if self.full else 0  # `pos -= 5` may pass the ring's start
        if (rows := checks.integer("pos", value, least, self.buffer_size) - self.pos) < 0:
            rewind.go_back(self, -rows)
        else:
            self._store_as_steps(rows)

    @property
    def full(self) -> bool:
        """Whether every row holds steps. Setting it stores the other rows as steps."""
        return self._held_rows() == self.buffer_size

    @full.setter
    def full(self, value: bool) -> None:
        if self.full and not value:
            raise AttributeError("full cannot be set back: to start again, call reset()")
        if value and not self.full:
            # The ring turns all the way round, so that the next `add` still writes the same row.
            self._store_as_steps(self.buffer_size)

    def _store_as_steps(self, count: int) -> None:
        """Add the next rows again, with what the arrays now show in them."""
        self._sync_views()
        most = max(_STEPS_AT_ONCE // self.n_envs, 1)
        for start in range(0, count, most):
            rows = (self.pos + np.arange(min(most, count - start))) % self.buffer_size
            *steps, done, timeout = api.map_leaves(operator.itemgetter(rows), self._arrays())
            steps += [done != 0, timeout != 0]
            for at in range(len(rows)):
                self._add_row(*api.map_leaves(operator.itemgetter(at), steps))

    def _arrays(self) -> tuple[Any, ...]:
        first = self.observations, self.next_observations, self.actions
        return *first, self.rewards, self.dones, self.timeouts

    def size(self) -> int:
        """The number of rows stored, each of which has one step from every environment."""
        return len(self._steps) // self.n_envs

    _held_rows = size  # for our own use, since a subclass may give `size` another meaning

    def reset(self) -> None:
        """Remove every step."""
        with LOCK:
            self._sync_views()
            for name, checkout in list(self._checkouts.items()):
                checkout.check_in(array_of(self, *name))  # so that only held rows keep their values
            self._waiting, self._to_join, self._resume_id = None, self._to_join[:0], None
            self._only_timed_out.clear()
            self._steps.clear()
            state = self._table().state()
            self._first_id = state.added - state.size  # another thread may have added since

    def stats(self) -> dict[str, float]:
        """Numbers for a logger.

        Returns:
            The dict of `goreplay.ReplayBuffer.stats`. Its counts are of steps, not of rows.
        """
        return self._table().stats()

    def _table(self) -> api.StepTable:
        # Each time, since a pickle does not hold the advice.
        return api.advised(table_of(self._steps), _ADVICE, _ONE_PROCESS)

    def _next_id(self) -> int:
        # The table is asked each time, because a counter kept here would fall behind if Ctrl-C came
        # in the middle of `add`.
        return self._table().added

    def _write_id(self) -> int:
        """The first id of the row that the next `add` writes."""
        return self._next_id() if self._resume_id is None else self._resume_id

    def _check_filled(self) -> None:
        api.before_own_draw(table := self._table())
        if not table.size():
            raise ValueError("cannot sample from an empty buffer")

    def _draw_ids(self, rows: Array) -> Array:
        """Draw an environment for each row, as both libraries do, and return the steps' ids."""
        if self._has_views():
            self._sync_views(self._window_rows(rows))
        envs = np.random.randint(0, self.n_envs, size=len(rows))
        return self._ids(rows, envs)

    def _window_rows(self, rows: Array) -> Array:
        """Those that the samples which start in these rows can depend on."""
        ahead = np.arange(getattr(self, "n_steps", 1) + 1)
        return np.unique((rows[:, None] + ahead) % self.buffer_size)

    def _ids(self, rows: Array, envs: Array) -> Array:
        """The ids of the steps in rows that are stored."""
        # On Windows numpy.random gives 32-bit integers, which ids can outgrow.
        newest = ((end := self._next_id()) - self._first_id) // self.n_envs - 1
        ages = (newest - rows.astype(np.int64)) % self.buffer_size
        ids: Array = end - (ages + 1) * self.n_envs + envs
        return ids

    def _column(self, name: str, value: Any, shape: Shape = ()) -> Array:
        """An array with a value of this shape for each environment."""
        array, wanted = to_array(name, value), (self.n_envs, *shape)
        # Both libraries reshape a Discrete observation, whose shape here is (1,).
        if shape == (1,) and array.size == self.n_envs:
            return array.reshape(wanted)
        return array if array.shape == wanted else self._spread(name, array, wanted)

    def _spread(self, name: str, array: Array, wanted: Shape) -> Array:
        """Broadcast as both libraries' assignments do. Axes of length 1 may also come and go."""
        if api.alike(array.shape, wanted):
            return array.reshape(wanted)
        with contextlib.suppress(ValueError):
            (spread := np.empty(wanted, array.dtype))[...] = array
            return spread
        raise self._misfit(name, array, wanted)

    def _misfit(self, name: str, array: Array, wanted: Shape) -> ValueError:
        message = f"{name}: expected shape {wanted}, as this buffer has n_envs={self.n_envs}, got "
        advice = (
            ". Each of its rows holds one step from every environment, so a saved buffer can go on "
            f"only in a model with {self.n_envs}"
        )
        return ValueError(f"{message}{array.shape}{advice * (array.shape[1:] == wanted[1:])}")

    def _flags(self, name: str, value: Any) -> Array:
        return api.cast(name, self._column(name, value), _BOOL)

    def _timeouts(self, infos: Any) -> Array | None:
        """A flag for each environment. It may be None if none is set."""
        if (flags := api.flags_at(_TIMEOUT, _NO, _YES, infos)) and len(flags) == self.n_envs:
            return np.frombuffer(flags, bool) if 1 in flags else None
        if isinstance(infos, (dict, Mapping)):  # a dict is much quicker to recognize
            return self._flags("infos", infos[_TIMEOUT]) if _TIMEOUT in infos else None
        if not isinstance(infos, Iterable):
            raise TypeError(f"infos: expected a dict for each environment, got {described(infos)}")
        return self._flags("infos", [info.get(_TIMEOUT, False) for info in infos])

    def _observations(self, name: str, value: Any) -> Any:
        shapes = self._obs_shape
        if not isinstance(shapes, dict):
            return self._column(name, value, shapes)
        if not isinstance(value, Mapping) or not shapes.keys() <= value.keys():
            raise ValueError(f"{name}: expected a mapping of {[*shapes]}, got {described(value)}")
        return {key: self._column(f"{name}[{key!r}]", value[key], x) for key, x in shapes.items()}

    def _add_row(
        self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, timeout: Array | None
    ) -> None:
        """Add a step from each environment."""
        table = table_of(self._steps)
        # A buffer whose arrays have never been asked for has no views, and so needs no LOCK.
        is_plain = not (self._checkouts or self._waiting or len(self._to_join))
        if is_plain and timeout is None and self._resume_id is None and table.direct:
            ids = table.add_usual(
                self.n_envs, obs, action, reward, next_obs, done, False, None, None,
                0, 1, None, self._checkouts,
            )  # fmt: skip
            if ids is not None:
                if self._only_timed_out:
                    self._forget_timeouts(ids)
                return
        row = table, obs, next_obs, action, reward, done, timeout
        # Or else another thread could unpack the old row, and later store it over the step.
        with LOCK:
            if self._has_views():
                count = 1 + self.optimize_memory_usage  # which puts `next_obs` in the row after
                store = functools.partial(self._store_row, *row)
                self._changing((self.pos + np.arange(count)) % self.buffer_size, store)
            else:
                self._store_row(*row)

    def _store_row(self, table: api.StepTable, *row: Any) -> None:
        obs, next_obs, action, reward, done, timeout = row
        ends = done, False
        if timeout is not None:
            ends = (done := self._flags("done", done)) > timeout, timeout
        step, ids = (obs, action, reward, next_obs, *ends, None, self._extras()), None
        if self._resume_id is not None:
            ids = rewind.store(self, self._table(), self._spread_row(api.Steps(*step)))
        elif table.direct:
            ids = table.add_usual(self.n_envs, *step, 0, 1, None, None)
        if ids is None:
            ids = self._table().add_many(self._spread_row(api.Steps(*step)), 0, 1)
        if self._only_timed_out:
            self._forget_timeouts(ids)
        if timeout is not None:
            self._only_timed_out.update(ids[timeout > done].tolist())
        if self._waiting and self.full:
            self._waiting = None
        if len(ids := self._to_join):
            no, streams = np.zeros(len(ids), bool), (ids - self._first_id) % self.n_envs
            table.updating().set_ends(ids, streams, no, no, ~no)
            self._to_join = ids[:0]

    def _forget_timeouts(self, ids: Array) -> None:
        """Those of the row that these steps have overwritten."""
        gone = ids.item(0) - self.buffer_size * self.n_envs
        self._only_timed_out.difference_update(range(gone, gone + self.n_envs))

    def _spread_row(self, row: api.Steps) -> api.Steps:
        """Give each value a row for each environment, or say why it cannot have one."""
        row.terminated = self._flags("done", row.terminated)
        action, flat = to_array("action", row.action), (self.n_envs, math.prod(self._action_shape))
        if action.size != flat[0] * flat[1]:  # this alone is never broadcast by either library
            raise self._misfit("action", action, (self.n_envs, *self._action_shape))
        row.obs, row.action = self._observations("obs", row.obs), action.reshape(flat)
        row.reward = self._column("reward", row.reward)
        row.next_obs = self._observations("next_obs", row.next_obs)
        return row

    def _extras(self) -> Any:
        """Those of the row that is about to be added."""
        return None
