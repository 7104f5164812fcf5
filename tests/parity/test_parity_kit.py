"""`assert_parity`, on subclasses of our own classes and on edited copies of the originals."""

import collections
import inspect
import random
import re
import subprocess
import sys
import threading

import numpy as np
import pytest

import goreplay.testing
from goreplay import PrioritizedReplayBuffer, PrioritizedReplayBuffer_slow, ReplayMemory
from goreplay.compat import mxnet_memory, td_memory
from goreplay.testing import _families, _play, _verdict, assert_parity
from support.parity_originals import every_family, needs_originals, original

torch = pytest.importorskip("torch")

from goreplay.compat import prioritized_memory, utils_memory  # noqa: E402


def failure(theirs, ours=None):
    with pytest.raises(AssertionError) as caught:
        assert_parity(theirs, ours or theirs.__base__)
    return str(caught.value)


def changing(cls, change, method="sample"):
    def changed(self, *args):
        return change(getattr(cls, method)(self, *args))

    return type("Theirs", (cls,), {method: changed})


def test_the_kit_has_two_public_names():
    public = {name for name in vars(goreplay.testing) if name[0] != "_"}
    assert public == {"assert_parity", "verified"}


def test_importing_the_kit_imports_no_torch_and_no_test_tools():
    code = "import sys, goreplay._cli; print({'torch', 'pytest', 'hypothesis'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_arguments_that_are_not_the_right_classes():
    with pytest.raises(TypeError, match="their_class"):
        assert_parity(ReplayMemory(4), ReplayMemory)
    with pytest.raises(TypeError, match="goreplay_class"):
        assert_parity(ReplayMemory, goreplay.ReplayBuffer)


@every_family
def test_a_class_with_no_fault_passes_in_silence(family, capsys, monkeypatch):
    monkeypatch.setattr(_verdict, "SCENARIOS", 3)
    assert_parity(type("Theirs", (family.replacement(),), {}), family.replacement())
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("ours", [PrioritizedReplayBuffer, PrioritizedReplayBuffer_slow])
def test_a_changed_alpha(ours):
    class Theirs(ours):
        def __init__(self, *args):
            super().__init__(*args)
            self.alpha = 0.6

    assert "The first difference is in operation" in failure(Theirs)


def test_a_ring_one_slot_short():
    class Theirs(ReplayMemory):
        def __init__(self, capacity, **options):
            super().__init__(max(capacity - 1, 1), **options)

    lines = failure(Theirs).splitlines()
    assert lines[-4].endswith("len()")
    assert int(lines[-2].removeprefix("    yours:")) + 1 == int(lines[-1].split()[-1])


def test_different_padding():
    def pad_with_ones(step):
        if step.state.ndim == 4:
            step.state[:, step.state.amax(dim=(0, 2, 3)) == 0] = 1
        return step

    message = failure(changing(ReplayMemory, lambda steps: list(map(pad_with_ones, steps))))
    assert "low_footprint=True" in message
    assert ".state[0, 0, 0, 0]" in message
    assert message.endswith("yours:    1.0\n    goreplay: 0.0")


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (lambda x: x.double(), "torch.float64"),
        (lambda x: x[None], "Tensor (1, "),
        (lambda x: x.numpy(), "ndarray"),
        (lambda x: x.requires_grad_(), "requires grad"),
        (lambda x: torch.nextafter(x, x + 1), "elements differ"),
        (lambda x: None, "yours:    None"),
    ],
)
def test_every_aspect_of_a_value_counts(change, shown):
    theirs = changing(ReplayMemory, lambda steps: [x._replace(reward=change(x[3])) for x in steps])
    assert shown in failure(theirs)


def test_a_tuple_is_not_a_list():
    assert "yours:    tuple of" in failure(changing(ReplayMemory, tuple))


@pytest.mark.parametrize(
    ("ours", "scaled", "tolerance"),
    [
        (PrioritizedReplayBuffer, lambda weights, by: [x * by for x in weights], 1e-12),
        (prioritized_memory.PrioritizedReplayMemory, torch.mul, 1e-6),
    ],
)
def test_weights_have_a_tolerance(ours, scaled, tolerance, monkeypatch):
    def off_by(error):
        return changing(ours, lambda result: (*result[:-1], scaled(result[-1], 1 + error)))

    monkeypatch.setattr(_verdict, "SCENARIOS", 3)
    assert_parity(off_by(tolerance / 2), ours)
    assert "at:       result[" in failure(off_by(tolerance * 2))


@pytest.mark.parametrize(
    ("draw", "name"),
    [
        (lambda memory: random.random(), "`random`"),
        (lambda memory: np.random.rand(), "`np.random`"),
        (lambda memory: torch.rand(1), "torch's generator"),
        (lambda memory: memory.rng.rand(), "`memory.rng`"),
    ],
)
def test_an_extra_draw_is_caught_and_the_callers_generators_are_kept(draw, name):
    class Theirs(mxnet_memory.ReplayMemory):
        def append(self, *step):
            super().append(*step)
            draw(self)

    def states():
        numpy = [rng.get_state() for rng in (np.random, mxnet_memory.ReplayMemory(1, 4).rng)]
        words = [(state[1].tolist(), *state[2:]) for state in numpy]
        return random.getstate(), words, torch.get_rng_state().tolist(), torch.get_num_threads()

    before = states()
    assert f"the state of {name} afterwards" in failure(Theirs)
    assert states() == before


def test_an_error_of_another_type():
    class Theirs(ReplayMemory):
        def sample(self, batch_size):
            if batch_size > len(self):
                raise KeyError("too few")
            return super().sample(batch_size)

    assert "yours:    raised KeyError: 'too few'\n    goreplay: raised Value" in failure(Theirs)


def test_two_classes_that_both_fail_do_not_match():
    broken = changing(PrioritizedReplayBuffer, lambda result: 1 / 0)
    assert "raised ZeroDivisionError" in failure(broken, broken)


def test_a_changed_default(monkeypatch):
    class Theirs(td_memory.ReplayMemory):
        def __init__(self, max_memory=500):
            super().__init__(max_memory)

    monkeypatch.setattr(_verdict, "SCENARIOS", 1)
    assert failure(Theirs).endswith("max_memory\n    yours:    500\n    goreplay: 1000")


@pytest.mark.parametrize(
    ("ours", "method", "function", "shown"),
    [
        (ReplayMemory, "sample", lambda self, batch_size=32: 0, "batch_size in sample"),
        (ReplayMemory, "sample", lambda self, n=32: 0, "n in sample"),
        (ReplayMemory, "push", lambda self, s, a, after=None, r=0: 0, "after in push"),
        (ReplayMemory, "__init__", lambda self, capacity=99: None, "capacity"),
        (
            utils_memory.Prioritized_ReplayMemory,
            "sample",
            lambda _, n, beta=0.4: 0,
            "beta in sample",
        ),
    ],
)
def test_a_default_that_goreplay_lacks(ours, method, function, shown, monkeypatch):
    def forward(self, *args, **keywords):
        return getattr(ours, method)(self, *args, **keywords)

    forward.__signature__ = inspect.signature(function)
    monkeypatch.setattr(_verdict, "SCENARIOS", 1)
    message = failure(type("Theirs", (ours,), {method: forward}))
    assert f"The default of {shown}\n" in message
    assert "goreplay: none" in message


def test_an_optional_argument_that_goreplay_lacks_is_noted(capsys, monkeypatch):
    class Theirs(ReplayMemory):
        def sample(self, batch_size, device=None):
            return super().sample(batch_size)

    monkeypatch.setattr(_verdict, "SCENARIOS", 1)
    assert_parity(Theirs, ReplayMemory)
    assert "takes no device in sample" in capsys.readouterr().out


def test_what_only_one_side_has_is_noted(capsys):
    class Theirs(ReplayMemory):
        def __init__(self, capacity):
            super().__init__(capacity)

        def save(self):
            pass

        def shuffle(self):
            pass

    assert_parity(Theirs, ReplayMemory)
    out = capsys.readouterr().out
    assert "has no method shuffle" in out
    assert "has a different save." in out
    assert "takes no low_footprint" in out


def test_a_known_fault_is_printed_and_another_wrong_value_is_drift(capsys, monkeypatch):
    def with_length(length):
        ours = prioritized_memory.PrioritizedReplayMemory
        return type("Theirs", (ours,), {"__len__": length})

    monkeypatch.setattr(_verdict, "SCENARIOS", 3)
    faulty = with_length(lambda self: self.capacity)
    assert_parity(faulty, faulty.__base__)
    assert "Known fault, which goreplay corrects: len()" in capsys.readouterr().out
    assert "Known fault" not in failure(with_length(lambda self: self.capacity + 1))
    message = failure(changing(faulty, lambda x: (*x[:-1], x[-1] / 2)), faulty.__base__)
    assert "differs from" in message
    assert "Known fault" in message


def test_overwritten_tensor_indices_are_a_known_fault(capsys, monkeypatch):
    class Theirs(PrioritizedReplayBuffer):
        def update_priority_on_tree(self, tree_idx, abs_TD_errors):
            super().update_priority_on_tree(tree_idx, abs_TD_errors)
            for index in tree_idx:
                index += 8

    monkeypatch.setattr(_verdict, "SCENARIOS", 3)
    assert_parity(Theirs, PrioritizedReplayBuffer)
    assert "corrects: an update overwrites indices" in capsys.readouterr().out


@needs_originals
def test_float32_sums_in_utils_memory_are_a_known_fault(capsys):
    edit = (r"^( +)(?=for data_idx)", r"\1self.tree.nodes = self.tree.nodes.astype('f4')\n\1")
    ours = utils_memory.Prioritized_ReplayMemory
    assert_parity(original(_families.of(ours), [edit]), ours)
    assert "round the tree's sums to float32" in capsys.readouterr().out


def test_a_correction_may_raise_an_error_of_its_own(capsys, monkeypatch):
    class Theirs(utils_memory.Prioritized_ReplayMemory):
        def push(self, state, action, reward, done):
            if reward > 127:
                raise OverflowError
            super().push(state, action, reward, done)

    monkeypatch.setattr(_verdict, "SCENARIOS", 1)
    assert_parity(Theirs, Theirs.__base__)
    assert capsys.readouterr().out == ""


def test_a_loop_that_never_ends_is_timed_out_and_stopped(monkeypatch):
    threads = []

    def spin(steps):
        threads.append(threading.current_thread())
        monkeypatch.setattr(_play, "TIMEOUT", 20.0)  # for our side
        while True:
            try:
                sum(range(100))
            except Exception:
                continue

    monkeypatch.setattr(_play, "TIMEOUT", 1.0)
    assert "yours:    did not finish" in failure(changing(ReplayMemory, spin))
    threads[0].join(10)
    assert not threads[0].is_alive()


def test_a_blocked_call_is_timed_out(monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(_play, "TIMEOUT", 1.0)
    try:
        message = failure(changing(ReplayMemory, lambda steps: release.wait()))
    finally:
        release.set()
    assert "yours:    did not finish" in message


# Edits of one place each. Every one of these originals but the first has known faults as well.
DRIFTS = [
    ("replay_memory.ReplayMemory", r"\[3:self.position\]", "[4:self.position]"),
    ("replay_memory.ReplayMemory", r"\[state_list\[0\]\]", "[state_list[0] * 0]"),
    ("replay_memory.PrioritizedReplayBuffer", r" - 1\)", ")"),
    ("replay_memory.PrioritizedReplayBuffer", r"max\(self._max_priority, ", "max(1.0, "),
    ("replay_memory.PrioritizedReplayBuffer_slow", r"np.minimum", "np.maximum"),
    ("replay_memory.PrioritizedReplayBuffer_slow", r"/= max_weight_THIS_BATCH", "/= 1"),
    ("td_memory.ReplayMemory", r"\(i \+ 1\)", "(i + 1 + (i > 1))"),
    ("td_memory.ReplayMemory", r"tds\[i\]", "tds[i] ** 0.6"),
    ("td_memory.ReplayMemory", r"<= self.max_memory", "< 1e9"),
    ("prioritized_memory.PrioritizedReplayMemory", r"self.tree.max\)", "1)"),
    ("prioritized_memory.PrioritizedReplayMemory", r"weights.max\(\)", "weights.sum()"),
    ("mxnet_memory.ReplayMemory", r"\bindex -= 1", "index -= 2"),
    ("mxnet_memory.ReplayMemory", r"thisid -= 1", "thisid -= 2"),
    ("mxnet_memory.ReplayMemory", r"(?<=history_length )- 1$", "- 2"),
    ("mxnet_memory.ReplayMemory", r"size > self", "size >= self"),
    ("utils_memory.Prioritized_ReplayMemory", r"torch.int8", "torch.float32"),
    ("utils_memory.Prioritized_ReplayMemory", r"self.tree.max\(\)", "1.0"),
]


@needs_originals
@pytest.mark.parametrize(("name", "pattern", "replacement"), DRIFTS)
def test_known_faults_mask_no_drift(name, pattern, replacement, monkeypatch):
    (family,) = (x for x in _families.FAMILIES if f"{x.module}.{x.name}" == name)
    monkeypatch.setattr(_play, "KNOWN_HANG", 0.1)
    message = failure(original(family, [(pattern, replacement)]), family.replacement())
    assert "The first difference is in operation" in message
    assert "NameError" not in message


@needs_originals
@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("replay_memory.PrioritizedReplayBuffer", r"(?<=nan_to_num\()\w+(?=\) \+)"),
        ("replay_memory.PrioritizedReplayBuffer_slow", r"(?<=nan_to_num\()\w+(?=\)$)"),
        ("td_memory.ReplayMemory", r"tds\[i\]"),
        ("td_memory.ReplayMemory", r"(?<=add\()td"),
        ("prioritized_memory.PrioritizedReplayMemory", r"(?<=minimum\()\w+"),
        ("utils_memory.Prioritized_ReplayMemory", r"(?<=update\(data_idx, )\w+"),
    ],
)
def test_a_copy_that_takes_signed_errors(name, pattern, monkeypatch):
    (family,) = (x for x in _families.FAMILIES if f"{x.module}.{x.name}" == name)
    monkeypatch.setattr(_play, "KNOWN_HANG", 0.1)
    monkeypatch.setattr(_verdict, "SCENARIOS", 1)
    message = failure(original(family, [(pattern, r"abs(\g<0>)")]), family.replacement())
    assert "goreplay: raised" in message
    assert "absolute value" in message


def test_a_memory_in_a_deque_differs_once_it_wraps():
    class Theirs:
        def __init__(self, capacity):
            self.steps = collections.deque(maxlen=capacity)

        def push(self, *step):
            self.steps.append(goreplay.Transition(*step))

        def sample(self, batch_size):
            return random.sample(self.steps, batch_size)

    assert "at:       result[" in failure(Theirs, ReplayMemory)


def test_another_interface_fails_and_says_so():
    class Theirs(ReplayMemory):
        def push(self, state, action, reward, next_state, done):
            raise NotImplementedError

    assert failure(Theirs).startswith("Theirs cannot be compared with")


def test_priorities_that_must_be_flat_are_a_known_fault(capsys, monkeypatch):
    class Theirs(prioritized_memory.PrioritizedReplayMemory):
        def update_priorities(self, idxs, priorities):
            if priorities.ndim > 1:
                raise ValueError("setting an array element with a sequence.")
            super().update_priorities(idxs, priorities)

    monkeypatch.setattr(_verdict, "SCENARIOS", 3)
    assert_parity(Theirs, Theirs.__base__)
    assert "corrects: priorities of shape (B, 1)" in capsys.readouterr().out


def test_the_report_has_every_operation_and_every_shape():
    class Theirs(PrioritizedReplayBuffer):
        samples = 0

        def sample(self, batch_size):
            self.samples += 1
            return None if self.samples == 8 else super().sample(batch_size)

    message = failure(Theirs)
    numbers = [int(x) for x in re.findall(r"(?m)^ +(\d+)  ", message)]
    assert len(numbers) > 12
    assert numbers == list(range(len(numbers)))
    assert re.search(r"the sampled indices, ndarray \(\d+,\) float\d\d: \[\w", message)
    assert re.search(r"action +Tensor \(1, 1\) torch.int64", message)
    assert re.search(r"next_state +.*, but .* in steps? \d", message)
