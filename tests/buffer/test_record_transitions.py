"""RecordTransitions against real Gymnasium, with environments that log their own real steps."""

import importlib
import sys
from functools import partial

import numpy as np
import pytest

from goreplay import ReplayBuffer
from support.buffer_model import assert_same, tree_map

gym = pytest.importorskip("gymnasium")
RecordTransitions = importlib.import_module("goreplay.integrations.gymnasium").RecordTransitions
spaces, Mode = gym.spaces, gym.vector.AutoresetMode
Sync, Async = gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv


class Counter(gym.Env):
    """Each observation is a number that no other has. Episodes alternate in how they end."""

    def __init__(self, length, nested=False, reuses=False):
        box = spaces.Box(0, 1e6, (8,))
        pair = spaces.Tuple([spaces.Discrete(10**6), spaces.Discrete(2)])
        self.observation_space = spaces.Dict(box=box, pair=pair) if nested else box
        self.action_space = spaces.Dict(push=box, pair=pair) if nested else box
        self.length, self.nested, self.reuses = length, nested, reuses
        self.array, self.number, self.episodes = np.zeros(8, np.float32), 1000 * length, 0
        self.log = []  # obs, action, reward, next_obs, terminated, truncated

    def observe(self):
        self.number += 1
        self.array[:] = self.number
        box = self.array if self.reuses else self.array.copy()
        return {"box": box, "pair": (self.number, 1)} if self.nested else box

    def reset(self, *, seed=None, options=None):
        if self.log and not self.log[-1][4]:
            self.log[-1][5] = True
        self.time, self.episodes = 0, self.episodes + 1
        return self.observe(), {}

    def step(self, action):
        push = action["push"] if self.nested else action
        self.time += 1
        ends = [self.time == self.length and self.episodes % 2 == kind for kind in (0, 1)]
        self.log.append([self.number, float(push[0]), self.time, self.number + 1, *ends])
        push[:] = 0  # as an environment that clips its action in place
        return self.observe(), float(self.time), *ends, {}


def recorded(buffer, nested=False):
    batch = buffer.get(buffer.ids())
    obs, action, next_obs = batch.obs, batch.action, batch.next_obs
    if nested:
        for each in (obs, next_obs):
            assert np.array_equal(each["pair"][0], each["box"][:, 0])
        obs, action, next_obs = obs["box"], action["push"], next_obs["box"]
    columns = [obs[:, 0], action[:, 0], batch.reward, next_obs[:, 0]]
    stats = buffer.stats()
    assert stats["unannounced_breaks"] == stats["starts_from_final_obs"] == 0
    return sorted(np.stack([*columns, batch.terminated, batch.truncated], 1).tolist())


def drive(envs, mode, resets):
    rng = np.random.default_rng(0)
    envs.action_space.seed(0)
    envs.reset()
    for _ in range(60):
        obs, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
        mask = (terminated | truncated) & (mode == Mode.DISABLED)
        if resets == "partial":
            mask |= rng.random(2) < 0.25
        if resets == "full" and rng.random() < 0.25:
            envs.reset()
        elif mask.any():
            envs.reset(options={"reset_mask": mask})
        elif getattr(envs.unwrapped, "copy", False):
            tree_map(lambda x: x.fill(0), obs)  # as a caller that normalises in place
    envs.reset()
    logs = envs.unwrapped.get_attr("log")
    envs.close()
    return sorted(step for log in logs for step in log)


@pytest.mark.parametrize("resets", [None, "partial", "full"])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("copies", [True, False])
@pytest.mark.parametrize("mode", Mode)
def test_a_vector_env_records_its_real_steps_and_no_others(mode, copies, nested, resets):
    makers = [partial(Counter, length, nested, reuses=not copies) for length in (2, 3)]
    buffer, envs = ReplayBuffer(1000), Sync(makers, copy=copies, autoreset_mode=mode)
    happened = drive(RecordTransitions(envs, buffer), mode, resets)
    assert recorded(buffer, nested) == happened
    assert all(type(env) is Counter for env in envs.envs)


@pytest.mark.parametrize(
    ("mode", "shared_memory"), [*((mode, True) for mode in Mode), (Mode.NEXT_STEP, False)]
)
def test_worker_processes(mode, shared_memory):
    makers = [partial(Counter, length) for length in (2, 3)]
    envs = Async(makers, shared_memory, copy=False, context="fork", autoreset_mode=mode)
    buffer = ReplayBuffer(1000)
    happened = drive(RecordTransitions(envs, buffer), mode, "partial")
    assert recorded(buffer) == happened


def test_infos_as_a_list():
    envs = Sync([partial(Counter, 2), partial(Counter, 3)], autoreset_mode=Mode.SAME_STEP)
    buffer, envs = ReplayBuffer(1000), gym.wrappers.vector.DictInfoToList(envs)
    happened = drive(RecordTransitions(envs, buffer), Mode.SAME_STEP, None)
    assert recorded(buffer) == happened


@pytest.mark.parametrize("autoreset", [False, True])
@pytest.mark.parametrize("nested", [False, True])
def test_a_single_env_records_its_real_steps_and_no_others(nested, autoreset):
    buffer, counter = ReplayBuffer(1000), Counter(3, nested, reuses=True)
    env = RecordTransitions(gym.wrappers.Autoreset(counter) if autoreset else counter, buffer)
    env.reset()
    for t in range(60):
        _, _, terminated, truncated, _ = env.step(env.action_space.sample())
        if t % 11 == 10 or ((terminated or truncated) and not autoreset):
            env.reset()
    assert recorded(buffer, nested) == counter.log


def test_wrappers_share_a_buffer_on_their_own_streams():
    buffer = ReplayBuffer(100, history_length=2)
    envs = [
        RecordTransitions(Counter(7), buffer),
        RecordTransitions(Counter(8), buffer, stream=1),
        RecordTransitions(Sync([partial(Counter, 9)]), buffer, stream=0),
        RecordTransitions(Sync([partial(Counter, 10), partial(Counter, 11)]), buffer, stream=2),
    ]
    for env in envs:
        env.reset()
    for env in envs * 2:
        env.step(env.action_space.sample())
    for length, stream in zip(range(7, 12), [None, 1, 0, 2, 3], strict=True):
        history = buffer.history(np.full(8, 1000 * length + 3), stream)
        assert history[:, 0].tolist() == [1000 * length + 2, 1000 * length + 3]


def recorder(buffer, length, rows=None, stream=None):
    env = Counter(length) if rows is None else Sync([partial(Counter, length)] * rows)
    return RecordTransitions(env, buffer, stream=stream)


def test_default_rows_are_apart_from_numbered_streams():
    buffer = ReplayBuffer(100)
    envs = [recorder(buffer, 7, 2), recorder(buffer, 8, 2, 0), recorder(buffer, 9)]
    for env in envs:
        env.reset()
    for env in envs * 2:
        env.step(env.action_space.sample())
    envs[0].reset(options={"reset_mask": np.array([False, True])})
    assert np.flatnonzero(buffer.get(buffer.ids()).truncated).tolist() == [6]
    assert buffer.stats()["episodes"] == buffer.stats()["streams"] == 5


@pytest.mark.parametrize("freed_by", ["close", "del", "a cycle"])
@pytest.mark.parametrize(
    ("first", "second"),
    [((), ()), ((2,), (1,)), ((None, 4), (None, 4)), ((3, 0), (2, 2)), ((None, 3), (2, 2))],
    ids=str,
)
def test_streams_that_overlap_are_refused_until_they_are_freed(first, second, freed_by):
    buffer = ReplayBuffer(100)
    holder, env = recorder(buffer, 7, *first), recorder(buffer, 8, *second)
    holder.reset()
    holder.step(holder.action_space.sample())
    recorder(ReplayBuffer(100), 8, *second).reset()
    with pytest.raises(ValueError, match=r"^stream: another RecordTransitions"):
        env.reset()
    assert not buffer.get(buffer.ids()).truncated.any()
    if freed_by == "close":
        holder.close()
        with pytest.raises(gym.error.ResetNeeded):
            holder.step(holder.action_space.sample())
    else:
        holder.itself = holder if freed_by == "a cycle" else None
        del holder
    env.reset()


def test_single_wrappers_in_one_process_need_a_stream_each():
    buffer = ReplayBuffer(100)
    Sync([partial(recorder, buffer, 7, stream=stream) for stream in (0, 1)]).reset()
    with pytest.raises(ValueError, match=r"^stream: another"):
        Sync([partial(recorder, buffer, 7)] * 2).reset()


@pytest.mark.parametrize("observation_mode", ["same", "different"])
def test_wrappers_in_workers_claim_no_streams_here(observation_mode):
    buffer = ReplayBuffer(100)
    here = recorder(buffer, 7)
    here.reset()
    makers = [partial(recorder, buffer, 7)] * 2
    envs = Async(makers, context="fork", observation_mode=observation_mode)
    envs.reset()
    envs.step(envs.action_space.sample())
    envs.close()
    with pytest.raises(RuntimeError, match="shared=True"):
        len(buffer)


class ReplaceFinalObs(gym.vector.VectorWrapper):
    """Shows bytes, and gives something else at an end."""

    def reset(self, **options):
        return np.zeros((1, 8), np.uint8), self.env.reset(**options)[1]

    def step(self, actions):
        _, *outcome, _ = self.env.step(actions)
        return np.zeros((1, 8), np.uint8), *outcome, {"final_obs": [self.final]}


@pytest.mark.parametrize("final", [1, np.ones(1, "u1"), np.full(8, 0.5), np.full(8, 256)], ids=str)
def test_a_final_obs_is_neither_broadcast_nor_changed(final):
    inner = ReplaceFinalObs(Sync([partial(Counter, 1)], autoreset_mode=Mode.SAME_STEP))
    inner.final, buffer = final, ReplayBuffer(4)
    envs = RecordTransitions(inner, buffer)
    envs.reset()
    with pytest.raises(ValueError, match=r"^info\['final_obs'\]: expected.*wrappers"):
        envs.step(envs.action_space.sample())
    assert len(buffer) == 0


class LoseLife(gym.Wrapper):
    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated or reward == 2, truncated, info


@pytest.mark.parametrize("autoreset", [False, True])
def test_the_step_after_a_lost_life_is_real(autoreset):
    buffer, counter = ReplayBuffer(100), Counter(4)
    inner = gym.wrappers.Autoreset(counter) if autoreset else counter
    env = RecordTransitions(LoseLife(inner), buffer)
    env.reset()
    for _ in range(7):
        env.step(env.action_space.sample())
    assert buffer.get(buffer.ids()).obs[:, 0].tolist() == [step[0] for step in counter.log]


def test_the_spec_is_the_inner_one_and_makes_an_env():
    inner = gym.make("CartPole-v1")
    spec = RecordTransitions(inner, ReplayBuffer(4)).spec
    assert spec == inner.spec
    gym.make(spec).reset()


@pytest.mark.parametrize("mode", Mode)
def test_a_tuple_space_with_as_many_parts_as_rows(mode):
    buffer = ReplayBuffer(4)
    inner = Sync([partial(gym.make, "Blackjack-v1")] * 3, autoreset_mode=mode)
    envs = RecordTransitions(inner, buffer)
    obs, _ = envs.reset(seed=0)
    envs.step(np.zeros(3, int))
    assert_same(buffer.get(buffer.ids()).obs, obs)


@pytest.mark.parametrize("name", ["Blackjack-v1", "FrozenLake-v1", "Pendulum-v1"])
@pytest.mark.parametrize("declared", [False, True])
def test_the_wrapper_is_transparent_and_takes_real_spaces(name, declared):
    plain = gym.make(name)
    known = {"observation_space": plain.observation_space, "action_space": plain.action_space}
    buffer = ReplayBuffer(4, **(known if declared else {}))
    env, action = RecordTransitions(gym.make(name), buffer), plain.action_space.sample()
    assert_same(env.reset(seed=0), start := plain.reset(seed=0))
    assert_same(env.step(action), result := plain.step(action))
    batch = buffer.sample(1)
    got = tree_map(lambda x: x[0], (batch.obs, batch.action, batch.next_obs))
    assert_same(got, (start[0], action, result[0]))


def test_a_native_vector_env_that_ignores_the_reset_mask():
    buffer = ReplayBuffer(1000)
    envs = RecordTransitions(gym.make_vec("CartPole-v1", 4), buffer)
    envs.reset(seed=0)
    real_steps = 0
    for t in range(200):
        _, reward, terminated, _, _ = envs.step(np.ones(4, int))
        real_steps += reward.sum()  # 1 for each real step
        if terminated.any() and t % 2:
            envs.reset(options={"reset_mask": np.arange(4) == 0})
    assert len(buffer) == buffer.get(buffer.ids()).reward.sum() == real_steps < 800
    assert buffer.stats()["unannounced_breaks"] == 0


def test_misuse_is_named():
    buffer, envs = ReplayBuffer(4), gym.make_vec("CartPole-v1", 2)
    with pytest.raises(TypeError, match=r"^buffer"):
        RecordTransitions(buffer, envs)
    with pytest.raises(TypeError, match=r"^env"):
        RecordTransitions("CartPole-v1", buffer)
    with pytest.raises(ValueError, match=r"^stream"):
        RecordTransitions(envs, buffer, stream=-1)
    with pytest.raises(gym.error.ResetNeeded):
        RecordTransitions(envs, buffer).step(np.ones(2, int))
    envs.metadata = {}
    with pytest.raises(ValueError, match="autoreset_mode"):
        RecordTransitions(envs, buffer)


def test_a_missing_gymnasium_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    monkeypatch.delitem(sys.modules, "goreplay.integrations.gymnasium")
    with pytest.raises(ImportError, match=r"pip install .gymnasium"):
        importlib.import_module("goreplay.integrations.gymnasium")
