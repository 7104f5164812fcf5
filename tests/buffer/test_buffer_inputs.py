"""Inputs are whatever people have. Bad ones are named, and change nothing."""

import collections
import math
import pickle
import re
from types import SimpleNamespace

import numpy as np
import pytest

from goreplay import Prioritized, ReplayBuffer, Uniform
from support.buffer_model import add_chain, assert_same, stack, tree_map

VALUE = np.arange(24, dtype=np.float32).reshape(2, 3, 4) / 4


class HasArray:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def tensor(array, **options):
    return pytest.importorskip("torch").tensor(array, **options)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def space(shape, dtype):
    return SimpleNamespace(shape=shape, dtype=dtype)


FORMS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "read-only and unaligned": unaligned,
    "subclass": lambda x: x.view(np.recarray),
    "float64": lambda x: x.astype(np.float64),
    "list": np.ndarray.tolist,
    "list of arrays": list,
    "deque": collections.deque,
    "memoryview": memoryview,
    "__array__": HasArray,
    "__dlpack__": OnlyDLPack,
    "list of __dlpack__": lambda x: [*map(OnlyDLPack, x)],
    "tensor": tensor,
    "transposed tensor": lambda x: tensor(x.swapaxes(0, 1).copy()).transpose(0, 1),
    "tensor with grad": lambda x: tensor(x, requires_grad=True) * 1,
    "list of tensors with grad": lambda x: list(tensor(x, requires_grad=True)),
    "bfloat16": lambda x: tensor(x).bfloat16(),
    "sparse": lambda x: tensor(x).to_sparse(),
}


@pytest.mark.parametrize("comes_first", [True, False])
@pytest.mark.parametrize("method", ["add", "add_vector", "extend"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_array(form, method, comes_first):
    buffer, given = ReplayBuffer(8), FORMS[form](VALUE)
    flags = False if method == "add" else [False, False]
    for x in [given, VALUE] if comes_first else [VALUE, given]:
        getattr(buffer, method)(x, x, x, x, flags, extras={"x": x})
    dtype = "f8" if comes_first and form in ("float64", "list") else "f4"
    expected = (np.stack if method == "add" else np.concatenate)([VALUE, VALUE])
    batch = buffer.get(buffer.ids())
    for part in (batch.obs, batch.next_obs, batch.action, batch.extras["x"]):
        assert_same(part, expected.astype(dtype))
    assert_same(batch.reward, expected)


@pytest.mark.parametrize(
    "form", [int, float, bool, np.bool_, np.uint8, np.float64, np.array, tensor]
)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "uint64", "f2", "f4", "c8"])
def test_every_form_of_a_scalar(form, dtype):
    buffer = ReplayBuffer(2, sampler=Prioritized(eps=1), action_space=space((), dtype))
    buffer.add(0, form(1), form(1), 1, form(1), form(0), error=form(1))
    batch = buffer.sample(1)
    assert_same(batch.action, np.ones(1, dtype))
    assert [batch.reward[0], batch.terminated[0], batch.truncated[0]] == [1, True, False]
    assert buffer.stats()["priority_total"] == pytest.approx(2**0.6)


@pytest.mark.parametrize("size", [3, 1 << 15])
@pytest.mark.parametrize("method", ["add", "extend"])
@pytest.mark.parametrize("grad", [False, True])
def test_a_tensor_can_still_be_resized(size, method, grad):
    values = np.arange(size, dtype=np.float32)[None]
    given, buffer = tensor(values, requires_grad=grad), ReplayBuffer(2, sampler=Prioritized())
    getattr(buffer, method)(given, [given], given, given, [False], extras={"x": given})
    buffer.update_priorities([0], given[0, 1:2])
    given.untyped_storage().resize_(8 * size)
    assert_same(buffer.get([0]).obs.ravel(), values.ravel())


def test_floats_round_to_the_first_dtype():
    buffer = ReplayBuffer(4)
    buffer.add(np.float32([0, 0]), np.float16(0), 0, [0.1, 1e-60], False)
    buffer.add([0.1, 1e-60], 0.1, 0.1, [math.inf, math.nan], False)
    batch = buffer.get([1])
    assert_same(batch.next_obs, np.float32([[math.inf, math.nan]]))
    assert_same((batch.action, batch.reward), (np.float16([0.1]), np.float32([0.1])))
    assert buffer.stats()["episodes"] == 1


def test_structure_is_kept_whatever_the_order_of_keys():
    buffer, pair = ReplayBuffer(4), (np.uint8([1, 2]), 3.5)
    buffer.add({"a": 1, "b": 2}, (1, 2), 0, {"b": 4, "a": 3}, False, extras=pair)
    batch = buffer.sample(1)
    assert_same(batch.next_obs, {"a": [3], "b": [4]})
    assert_same(batch.action, [[1, 2]])
    assert_same(batch.extras, stack([pair]))


def test_declared_spaces_set_structure_and_dtypes():
    spaces = {"image": space((2,), np.uint8), "pair": (space((), "f2"), space((), "i1"))}
    buffer = ReplayBuffer(4, observation_space=spaces, extras_space=space((1,), "f4"))
    obs = {"image": [1, 255], "pair": (0.1, -3)}
    with pytest.raises(ValueError, match="extras"):
        buffer.add(obs, 0, 0, obs, False)
    buffer.add(obs, 0, 0, obs, False, extras=[2])
    batch = buffer.sample(1)
    pair = (np.float16([0.1]), np.int8([-3]))
    assert_same(batch.obs, {"image": np.uint8([[1, 255]]), "pair": pair})
    assert_same(batch.extras, np.float32([[2]]))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("uint8", 256), ("uint8", -1), ("uint8", 0.5), ("int8", np.uint8(200)), ("bool", 2),
        ("int64", 2**63), ("int64", 2.0**63), ("int64", math.nan), ("int32", math.inf),
        ("uint64", -1), ("float32", 2**24 + 1), ("float64", 2**53 + 1), ("float32", 1e39),
        ("float16", 70000.0), ("float32", 1j), ("int64", 2**70), ("float64", [2**53 + 1, 0.5]),
        ("float64", 2**63 - 1), ("float64", np.uint64(2**64 - 1)), ("uint64", 2.0**64),
        ("complex128", 2**53 + 1), ("int64", np.uint64(2**63)), ("int64", -(2.0**64)),
    ],
)  # fmt: skip
def test_a_cast_that_changes_a_value_is_refused(dtype, value):
    buffer = ReplayBuffer(4, action_space=space(np.shape(value), dtype))
    with pytest.raises((ValueError, TypeError), match=r"^action: "):
        buffer.add(0, value, 0, 1, False)
    with pytest.raises((ValueError, TypeError), match=r"^action: "):
        buffer.extend([0], [value], [0], [1], [False])
    assert len(buffer) == 0


OBS = {"image": np.ones((4, 8, 8), np.uint8), "speed": np.float32([1, 2])}
GOOD = {
    "obs": OBS, "action": 1, "reward": 0.5, "next_obs": OBS, "terminated": False,
    "truncated": False, "error": 1.0, "extras": {"h": np.float32([1, 2])},
}  # fmt: skip
BAD_STEPS = [
    ("obs", OBS | {"speed": [1.0]}, r"^obs\['speed'\]: expected shape \(.*2,?\), got \(.*1,?\)"),
    ("obs", OBS | {"speed": 1.0}, r"^obs\['speed'\]"),
    ("obs", OBS | {"more": 1}, "^obs: .*more"),
    ("obs", OBS["image"], "^obs: .*mapping"),
    ("next_obs", {"image": OBS["image"]}, "^next_obs: .*speed"),
    ("next_obs", OBS | {"image": OBS["image"] / 2}, r"^next_obs\['image'\].*uint8.*float64.*0\.5"),
    ("next_obs", OBS | {"image": OBS["image"].T}, r"^next_obs\['image'\]"),
    ("next_obs", None, "^next_obs"),
    ("action", 1.5, "^action"),
    ("action", "left", "^action"),
    ("action", [1, 2], "^action"),
    ("reward", [1.0, 2.0], "^reward"),
    ("reward", None, "^reward"),
    ("terminated", 2, "^terminated"),
    ("terminated", None, "^terminated"),
    ("truncated", {"info": 1}, "^truncated"),
    ("error", math.nan, "error must be finite"),
    ("error", [1.0, 2.0], "^error"),
    ("extras", None, "^extras"),
    ("extras", {}, "^extras"),
]


@pytest.mark.parametrize(
    ("method", "field", "value", "message"),
    [
        (method, field, value, message)
        for method in ("add", "add_vector", "extend")
        for field, value, message in BAD_STEPS
        if (method, field) != ("extend", "next_obs") or value is not None
    ],
)
def test_a_bad_step_is_named_and_changes_nothing(method, field, value, message):
    buffer = ReplayBuffer(1, sampler=Prioritized())
    buffer.add(**GOOD)
    before, step = (pickle.dumps(buffer), buffer.stats()), GOOD | {field: value}
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(buffer, method)(**(step if method == "add" else stack([step] * 3)))
    assert (pickle.dumps(buffer), buffer.stats()) == before


BAD_CALLS = [
    (lambda b: b.extend(**stack([GOOD, GOOD | {"error": math.inf}])), ValueError, "finite"),
    (lambda b: b.extend(**stack([GOOD] * 2) | {"reward": 1.0}), ValueError, "^reward"),
    (lambda b: b.extend(**stack([GOOD] * 2) | {"action": [1]}), ValueError, "^action"),
    (lambda b: b.extend(**GOOD), ValueError, "^terminated"),
    (lambda b: b.add_vector(**stack([GOOD] * 2), where=[True]), ValueError, "^where"),
    (lambda b: b.add(**GOOD | {"action": [[1], [1, 2]]}), ValueError, "^action"),
    (lambda b: b.add(**GOOD, stream=-1), ValueError, "^stream"),
    (lambda b: b.end_episode("a"), TypeError, "^stream"),
    (lambda b: b.history(OBS), ValueError, "history_length"),
    (lambda b: b.sample(0), ValueError, "^batch_size"),
    (lambda b: b.sample(1.5), TypeError, "^batch_size"),
    (lambda b: b.sample(1, beta=math.nan), ValueError, "^beta"),
    (lambda b: b.sample(1, n_step=0), ValueError, "^n_step"),
    (lambda b: b.sample(1, gamma=1.1), ValueError, "^gamma"),
    (lambda b: b.sample_sequences(1, 0), ValueError, "^length"),
    (lambda b: b.sample_sequences(1, 1, burn_in=-1), ValueError, "^burn_in"),
    (lambda b: b.sample_sequences(2**20, 2**20), ValueError, "a batch can have"),
    (lambda b: b.get([1, 0]), IndexError, "step 0 is no longer stored"),
    (lambda b: b.get([-1]), IndexError, "step -1 was never added"),
    (lambda b: b.get([1.0]), TypeError, "^ids"),
    (lambda b: b.get([True]), TypeError, "^ids"),
    (lambda b: b.get_sequences([3], 2), IndexError, "step 3 was never added"),
    (lambda b: b.update_priorities([1, 3], [5, 5]), IndexError, "step 3"),
    (lambda b: b.update_priorities([1, -2], [5, 5]), IndexError, "step -2"),
    (lambda b: b.update_priorities([1, 2], [5]), ValueError, "^errors"),
    (lambda b: b.update_priorities([1, 2], np.ones((2, 2))), ValueError, "^errors"),
    (lambda b: b.update_extras([1, 3], {"h": np.zeros((2, 2))}), IndexError, "step 3"),
    (lambda b: b.update_extras([1, 2], {"h": np.zeros(2)}), ValueError, r"^extras\['h'\]"),
    (lambda b: b.update_extras([1], {"g": np.zeros((1, 2))}), ValueError, "^extras"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS)
def test_a_bad_call_is_named_and_changes_nothing(call, error, message):
    buffer = ReplayBuffer(2, sampler=Prioritized())
    buffer.extend(**stack([GOOD] * 3))
    before = pickle.dumps(buffer)
    with pytest.raises(error, match=message):
        call(buffer)
    assert pickle.dumps(buffer) == before


@pytest.mark.parametrize("change", [{"next_obs": 1}, {"error": math.nan}, {"terminated": 0.5}])
def test_a_failed_first_add_fixes_no_shape_and_keeps_the_seed(change):
    buffer, untouched = ReplayBuffer(50, seed=3), ReplayBuffer(50, seed=3)
    with pytest.raises((ValueError, TypeError), match=next(iter(change))):
        buffer.add(**GOOD | change)
    assert buffer.stats() == untouched.stats()
    for each in (buffer, untouched):
        add_chain(each, range(51))
    assert_same(vars(buffer.sample(20)), vars(untouched.sample(20)))


def test_calls_with_no_steps_do_nothing():
    buffer, steps = ReplayBuffer(4, sampler=Prioritized()), stack([GOOD] * 2)
    assert buffer.add_vector(**steps, where=[False, False]).tolist() == [-1, -1]
    assert buffer.extend([], [], [], [], []).tolist() == []
    assert buffer.add(**GOOD) == 0
    assert buffer.extend(**tree_map(lambda x: x[:0], steps)).tolist() == []
    assert buffer.update_priorities([], []) == 0
    assert buffer.get([]).obs["image"].shape == (0, 4, 8, 8)


def test_a_skipped_row_may_have_any_error():
    steps = stack([GOOD | {"error": math.nan}, GOOD])
    buffer = ReplayBuffer(4, sampler=Prioritized())
    assert buffer.add_vector(**steps, where=[False, True]).tolist() == [-1, 0]


@pytest.mark.parametrize("form", [list, np.float32, lambda x: tensor(x, requires_grad=True)])
@pytest.mark.parametrize("errors", [[9.0, -2.0, 3.0], [[9.0], [-2.0], [3.0]]])
def test_errors_are_a_row_or_a_column_and_the_last_duplicate_wins(errors, form):
    buffer = ReplayBuffer(4, sampler=Prioritized(alpha=1, eps=0))
    add_chain(buffer, range(3))
    assert buffer.update_priorities(np.int32([0, 1, 0]), form(errors)) == 3
    assert buffer.stats()["priority_total"] == 5


def test_updates_take_the_ids_of_sequences():
    buffer = ReplayBuffer(4, sampler=Prioritized(alpha=1, eps=0))
    add_chain(buffer, range(4), extras=0)
    ids = buffer.get_sequences([1], 3).ids
    assert buffer.update_priorities(ids, [[2, 4, 8]]) == buffer.update_extras(ids, [[2, 4, 8]]) == 2
    assert buffer.get([0, 1, 2]).extras.tolist() == [0, 2, 4]
    assert buffer.stats()["priority_total"] == 7


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("capacity", 0), ("capacity", 2.5), ("capacity", 2**40), ("sampler", Uniform),
        ("n_step", 0), ("gamma", -0.1), ("gamma", "1"), ("history_length", 0),
        ("padding", "edge"), ("obs_dtype", "int32"), ("obs_dtype", "pixels"), ("obs_divisor", 0),
        ("observation_space", 3), ("action_space", {"a": space((), object)}), ("seed", -1),
    ],
)  # fmt: skip
def test_a_bad_setting_is_named(name, value):
    with pytest.raises((ValueError, TypeError), match=f"^{re.escape(name)}"):
        ReplayBuffer(**{"capacity": 4, name: value})


@pytest.mark.parametrize(
    ("name", "value"), [("alpha", -1), ("eps", math.nan), ("floor", math.inf), ("normalize", "all")]
)
def test_a_bad_sampler_option_is_named(name, value):
    with pytest.raises(ValueError, match=f"^{name}"):
        Prioritized(**{name: value})


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "float16", "float64", "complex64"])
def test_a_large_tensor_of_any_dtype_is_stored(dtype):
    values, buffer = (np.arange(1 << 16).reshape(2, -1) % 3).astype(dtype), ReplayBuffer(2)
    buffer.add(tensor(values).T, 0, 0, tensor(values).T, False)
    assert_same(buffer.get([0]).obs[0], values.T)
