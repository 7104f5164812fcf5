"""Values that the C fast path takes mean what they mean on the slow one, through a list."""

import collections
import itertools

import numpy as np
import pytest

from goreplay import Prioritized, ReplayBuffer

DTYPES = ["?", "u1", "i4", "i8", "u8", "f2", "f4", "f8", "c8"]
SCALARS = [True, False, 0, 1, -1, 2**24 + 1, 2**53 + 1, 2**63, -(2**63), 0.1, -0.0, 1e39, np.inf]


def outcome(dtype, action):
    buffer = ReplayBuffer(1, action_space=np.zeros((), dtype))
    try:
        buffer.add(0, action, 0, 0, False)
    except ValueError:
        return "refused"
    return buffer.get([0]).action.tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_scalar_is_stored_or_refused_as_its_array_is(dtype):
    for value in [*SCALARS, np.nan, *(np.dtype(other).type(1) for other in DTYPES)]:
        assert outcome(dtype, value) == outcome(dtype, np.array(value)), value


def test_an_array_with_the_same_bytes_in_another_shape_or_dtype_is_not_mistaken():
    right = np.arange(6, dtype=np.float32).reshape(2, 3)
    buffer = ReplayBuffer(9, observation_space=right)
    for same in (right, right.astype(np.int32), right.astype(">f4"), np.asfortranarray(right)):
        added = buffer.add(same, 0, 0, right, True)
        many = buffer.extend(same[None], [0], [0], same[None], [True])
        assert np.array_equal(buffer.get([added, *many]).obs, [right, right])
    for shape, add in itertools.product([(3, 2), (6,), (1, 3, 2)], [buffer.add, buffer.extend]):
        rows = (1,) if add == buffer.extend else ()
        flags, wrong = np.ones(rows, bool), right.reshape(rows + shape)
        with pytest.raises(ValueError, match="obs: expected shape"):
            add(wrong, np.zeros(rows, int), np.zeros(rows), wrong, flags)


def test_float64_columns_round_as_in_numpy_and_never_overflow():
    most, flags = float(np.finfo(np.float32).max), np.zeros(9, bool)
    rewards = np.array([0.1, -0.0, 1e-50, 1e-40, most, most * (1 + 1e-9), np.inf, -np.inf, np.nan])
    buffer = ReplayBuffer(99, check_wiring=False)
    for given in (
        rewards,
        rewards,
        rewards[:, None],
        np.frombuffer(b"." + rewards.tobytes(), offset=1),
    ):
        ids = buffer.add_vector(flags, flags, given, flags, flags)
        assert buffer.get(ids).reward.tobytes() == rewards.astype(np.float32).tobytes()
    rewards[7] = -2 * most
    with pytest.raises(ValueError, match="reward: expected float32"):
        buffer.add_vector(flags, flags, rewards, flags, flags)
    assert len(buffer) == 36


def test_a_dict_of_columns_is_taken_by_its_keys():
    a, b, flags = np.zeros((2, 3)), np.ones((2, 3)), np.ones(2, bool)
    buffer = ReplayBuffer(99, check_wiring=False)
    for obs in [{"b": b, "a": a}] * 2 + [{"a": a, "b": b}, collections.OrderedDict(a=a, b=b)]:
        stored = buffer.get(buffer.add_vector(obs, a, flags, obs, flags))
        assert all(x["b"].all() and not x["a"].any() for x in (stored.obs, stored.next_obs))
    for wrong in ({"a": a}, {"a": a, "b": b, "c": a}, collections.defaultdict(lambda: b, a=a, c=a)):
        with pytest.raises(ValueError, match="next_obs: expected the keys"):
            buffer.add_vector(obs, a, flags, wrong, flags)
    assert len(buffer) == 8


def test_a_repeated_sample_is_checked_and_drawn_as_the_first_is():
    usual, long_way = (ReplayBuffer(50, sampler=Prioritized(), n_step=2, seed=1) for _ in range(2))
    for buffer in (usual, long_way):
        numbers = np.arange(40.0)
        buffer.extend(numbers, numbers, numbers, numbers + 1, numbers == 20, error=numbers)
    for beta in (0.0, 0.3, 0.7, 1.5):
        ours, theirs = usual.sample(8, beta=beta), long_way.sample(8, beta=beta, n_step=2)
        np.testing.assert_equal(vars(ours), vars(theirs))
    usual.get(np.empty(0, np.int64))
    for size, beta in [(0, 0.4), (8, -0.1), (8, np.inf), (8, np.nan)]:
        with pytest.raises(ValueError, match="must"):
            usual.sample(size, beta=beta)
    with pytest.raises(TypeError, match="must be an integer"):
        usual.sample(8.0)
    usual.close()
    with pytest.raises(ValueError, match="closed"):
        usual.sample(8)
