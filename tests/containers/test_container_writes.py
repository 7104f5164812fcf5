"""A write into what was read reaches the container or raises at once. Verifying sees the rest."""

import copy
import pickle

import numpy as np
import pytest

import goreplay
from goreplay.testing import verified
from support.container_kit import Step, exact, frame, stack, step
from support.safety_kit import run_python
from support.zeros_kit import dense, packed

every_sequence = pytest.mark.parametrize("kind", [goreplay.deque, goreplay.List])
WRITES = [
    "np.copyto(a[1], x)",
    "np.copyto(a[1:3], x)",
    "a[1][0] = x[0]",
    "a[1][0][2] = 9",
    "a[1] += 1",
    "a[1:][::2] *= 2",
    "a[[0, 2]] += 1",
    "a[[0, 2]][0] = 7",  # lost in a real array too
    "a[1].T[0] = 5",
    "a[1].reshape(-1)[3] = 5",
    "a += 1",
    "row = a[1]; a[1] = x + 3; row[0] = 8",
    "a[:, 0][1] = 4",
    "for row in a: row[0] = 3",
]
NUMPY_WRITES = [
    "a[1].fill(3)",
    "a.fill(3)",
    "np.add(x, 1, out=a[1])",
    "np.add.at(a[1], [0, 0], 1)",
    "np.clip(x, 0, 3, out=a[1])",
    "np.putmask(a[1], x > 5, 0)",
    "a[1].copy()[:] = 9",
    "a[1].astype(a.dtype)[:] = 9",
    "a[1].astype(a.dtype, copy=False)[:] = 9",
]
TORCH_WRITES = [
    "a[1].copy_(x)",
    "a[1].add_(1).mul_(2)",
    "a[1].zero_()",
    "a.zero_()",
    "a[1].data.copy_(x)",
    "a[1].detach()[0] = 4",
    "a[1].numpy()[0] = 4",
    "torch.add(x, 1, out=a[1])",
    "a[1].unbind()[0].fill_(6)",
    "a[1].clone()[:] = 9",
    "a[1].view(-1).clamp_(max=3)",
    "torch.nn.init.constant_(a[1], 7)",
    "torch.nn.init.constant_(a, 7)",
    "torch.clamp_(input=a[0], min=5)",
    "torch.ops.aten.add_.Tensor(a[1], x)",
]


def written(make, library, code):
    x = library.arange(40, dtype=library.float32).reshape(2, 20)
    a = make((4, 2, 20), dtype=library.float32)
    a[:] = x - 1
    exec(code, {"a": a, "x": x, "np": np, "torch": library})
    return exact(a[:])


@pytest.mark.parametrize("code", WRITES + NUMPY_WRITES)
@pytest.mark.parametrize("make", [packed, dense])
def test_a_write_into_rows_does_what_it_does_to_an_array(make, code):
    assert written(make, np, code) == written(np.zeros, np, code)


@pytest.mark.parametrize("code", [x for x in WRITES if "copyto" not in x] + TORCH_WRITES)
@pytest.mark.parametrize("make", [packed, dense])
def test_a_write_into_rows_does_what_it_does_to_a_tensor(make, code):
    torch = pytest.importorskip("torch")
    assert written(make, torch, code) == written(torch.zeros, torch, code)


@pytest.mark.parametrize("make", [packed, dense])
def test_what_is_computed_from_rows_is_a_plain_array(make):
    rows = make((3, 40))
    results = [rows[[0]], rows[0] + 1, rows[0].copy(), np.stack([rows[0]]), rows[:][[0]]]
    results += [pickle.loads(pickle.dumps(rows[0])), copy.deepcopy(rows[0])]
    assert {(type(x), x.flags.writeable) for x in results} == {(np.ndarray, True)}


@every_sequence
@pytest.mark.parametrize(
    "code",
    [
        "m[-1]['done'] = True",
        "m[-1]['info']['lives'] = 0",
        "del m[-1]['done']",
        "m[-1].update(done=True)",
        "m[-1].pop('done')",
        "m[-1].setdefault('new', 1)",
        "item = m[-1]; item |= {'done': True}",
    ],
)
def test_a_write_into_a_dict_says_what_to_write_instead(kind, code):
    memory = kind([{"done": False, "info": {"lives": 3}}])
    with pytest.raises(TypeError, match=r"m\[i\] = \{\*\*m\[i\], key: value\}"):
        exec(code, {"m": memory})
    memory[-1] = {**memory[-1], "done": True}
    assert memory[-1] == {"done": True, "info": {"lives": 3}}


@every_sequence
@pytest.mark.parametrize(
    "code", ["m[0][0][0] = 1", "np.copyto(m[0].state, 1)", "x = m[0][0]; x += 1"]
)
def test_a_write_into_an_items_array_raises(kind, code):
    memory = kind([step(0)])
    with pytest.raises(ValueError, match="read-only"):
        exec(code, {"m": memory, "np": np})
    assert exact(memory[0]) == exact(step(0))


@every_sequence
def test_an_item_that_has_been_removed_or_copied_is_the_callers_own(kind):
    memory = kind([{"obs": frame(0)}] * 2)
    for item in (memory.pop(), copy.deepcopy(memory[0])):
        item["obs"] += 1
        assert (type(item), item["obs"].min()) == (dict, 1)


@every_sequence
def test_what_is_kept_by_reference_is_the_same_object(kind):
    rewards = [1]
    memory = kind([(frame(0), rewards)])
    memory[0][1].append(2)
    assert rewards == [1, 2]


@every_sequence
def test_verifying_catches_an_array_that_is_changed_after_it_was_appended(kind):
    obs = stack(0)
    with verified():
        memory = kind([step(5), Step(obs, 0, None, 0.0)])
        memory[1]
        obs += 1
        memory[0]
        with pytest.raises(AssertionError, match=r"(?s)item 1\.state differs.*array\.copy\(\)"):
            memory[-1]
        with pytest.raises(AssertionError, match=r"item 1\.state"):
            memory.stack([1])
    assert exact(memory[1].state) == exact(stack(0))


def test_verifying_catches_a_tensor_that_is_changed_after_it_was_appended():
    torch = pytest.importorskip("torch")
    memory = goreplay.deque([{"obs": torch.zeros(3)}])  # made before the block
    with verified():
        memory.append({"obs": (obs := torch.zeros(3))})
        obs.add_(1)
        memory[0]
        with pytest.raises(AssertionError, match=r"(?s)item 1\['obs'\] differs.*in place"):
            memory[1]


def test_verifying_catches_one_dict_that_is_appended_again_and_again():
    with verified():
        memory, item = goreplay.List(), {}
        for item["obs"] in range(2):
            memory.append(item)
        with pytest.raises(AssertionError, match=r"(?s)item 0\['obs'\] differs.*a new one"):
            memory[0]


def test_verifying_compares_an_array_with_the_real_one():
    with verified():
        rows = goreplay.zeros((3, 64))
        rows[1][0] = 5
        assert rows[[1]].tolist() == [[5] + [0] * 63]
        rows._packed.real[2] = 1
        with pytest.raises(AssertionError, match=r"\[2\] differs"):
            rows[2]


@pytest.mark.parametrize(
    ("setting", "error"), [("1", "AssertionError"), ("0", ""), ("on", "ValueError")]
)
def test_the_environment_turns_verifying_on(setting, error):
    code = "import goreplay, numpy; m = goreplay.deque([x := numpy.zeros(2)]); x += 1; m[0]"
    done = run_python(code, GOREPLAY_VERIFY=setting)
    assert (bool(done.returncode), error in done.stderr) == (bool(error), True)


@pytest.mark.parametrize(
    "code", ["a.share_memory_()", "a.unsqueeze_(1)", "a.data = x", "a.requires_grad = True"]
)
def test_a_change_to_the_tensor_itself_raises(code):
    with pytest.raises(AttributeError, match=r"goreplay\.zeros"):
        written(goreplay.zeros, pytest.importorskip("torch"), code)


@pytest.mark.parametrize("code", ["a.flat = 5", "a.shape = (8, 20)", "a.resize(3)"])
def test_a_change_to_the_array_itself_raises(code):
    with pytest.raises(AttributeError, match=r"goreplay\.zeros"):
        written(goreplay.zeros, np, code)


def test_a_number_from_a_tensor_can_be_formatted():
    torch = pytest.importorskip("torch")
    assert f"{goreplay.zeros((2, 3), torch.float32)[0, 1]:.2f}" == "0.00"
