"""A change to an item that cannot be refused at once raises at the next call."""

import copy
import gc
import pickle
import random
import threading
import weakref

import numpy as np
import pytest

import goreplay
from goreplay._records.watching import Watch
from support.container_kit import Opaque, Step, exact, frame, stack, step

every_sequence = pytest.mark.parametrize("kind", [goreplay.deque, goreplay.List])
pytestmark = pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
CALLS = [
    "len(m)",
    "m[0]",
    "m.append(None)",
    "m[0] = None",
    "m.pop()",
    "del m[0]",
    "next(iter(m))",
    "m.stack([0])",
    "m.stats()",
    "m.reverse()",
    "m.clear()",
    "m.copy()",
    "pickle.dumps(m)",
    "random.sample(m, 1)",
]


class Ranked(Step):
    """Unlike its base, it takes attributes."""


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def tensor_step(torch, n):
    return Step(torch.from_numpy(stack(n, 32)), frame(n, 40), np.full(3, n), torch.ones(1))


@every_sequence
@pytest.mark.parametrize("call", CALLS)
def test_any_call_raises_once_and_does_nothing_else(kind, call):
    memory = kind([{"ret": 1.0}, last := {"ret": 0.0}])
    last["ret"] = 5.0
    with pytest.raises(RuntimeError, match=r"'ret' was changed.*`m\[-1\] = step`"):
        exec(call, {"m": memory, "pickle": pickle, "random": random})
    assert list(memory) == [{"ret": 1.0}, {"ret": 0.0}]


@pytest.mark.parametrize(
    "write",
    [
        "m[-1].reward.add_(10)",
        "m[-1].reward.mul_(1)",  # so that a run fails at once, and not on the first effect
        "m[-1].state[0, 9, 9] = 1",
        "m[-1].state.view(-1)[-1:].add_(1)",
        "m[-1].state.numpy()[3, 31, 31] = 1",
        "m[-1].reward.data.add_(1)",
        "m[-1].reward.data = torch.zeros(1)",
        "m[-1].reward.unsqueeze_(0)",
        "kept = m[-1].reward.detach(); len(m); kept += 1",
        "kept = m[-1].state.numpy()[1:]; len(m); kept += 1",
        "torch.from_numpy(m[-1].action).add_(1)",
        "torch.as_tensor(m[-1].next_state[1:]).neg_()",
        "x = m[-1].next_state; x.flags.writeable = True; x[0] = 7",
        "m[-1].next_state.shape = (3, 1)",
        "with torch.inference_mode(): m[-1].reward.add_(10)",
        "m[1:][0].reward.add_(10)",
        "m[[1]][0].reward.add_(10)",
        "list(m)[1].reward.add_(10)",
    ],
)
def test_a_write_into_what_was_read_raises(write, torch):
    items = [tensor_step(torch, n) for n in range(2)]
    exec(write, names := {"m": goreplay.List(items), "torch": torch})
    with pytest.raises(RuntimeError, match=r"changed in place.*assign a new one"):
        len(names["m"])
    assert exact(list(names["m"])) == exact(items)


@pytest.mark.parametrize("write", ["m[0].priority = 5", "item.priority = 5"])
def test_an_attribute_of_a_named_tuple_raises(write):
    memory = goreplay.List([item := Ranked(*step(0))])
    exec(write, {"m": memory, "item": item})
    with pytest.raises(RuntimeError, match="'priority' was changed"):
        memory[0]
    assert not hasattr(memory[0], "priority")


@pytest.mark.parametrize(
    "store", ["m.append(x)", "m.insert(-1, x)", "m[0] = x", "m[1:] = [0, x]", "m[[1]] = [x]"]
)
@pytest.mark.parametrize("write", ["info['new'] = 1", "del info['lives']", "info['lives'] = 3.0"])
def test_a_dict_is_watched_wherever_it_is_stored(store, write):
    names = {"m": goreplay.List([0, 0]), "info": {"lives": 3}}
    exec(f"x = (1, {{'info': info}}); {store}; del x; len(m); {write}", names)
    with pytest.raises(RuntimeError, match="was changed"):
        len(names["m"])


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("for d['n'] in range(3): m.append(d)", [0, 1, 2]),
        ("m.extend([{'n': 9}] * 2)\nfor d['n'] in range(3): m[d['n'] % 2] = d", [2, 1]),
        ("m.append(d); m.append(d); d['n'] = 1; m.append(d)", [0, 0, 1]),
        ("e = {'n': 5}; m.extend([d, e]); d['n'], e['n'] = 1, 6; m.extend([d, e])", [0, 5, 1, 6]),
        ("m.append(d); d['n'] = 5; m[-1] = d", [5]),
        ("m.append(d); d['n'] = 5; m[-1] = dict(d); d['n'] = 6", [5]),
        ("d['n'] = 1e3; m.append(d); d['n'] = float('1e3')", [1e3]),
        ("m.append(d); m.pop(); d['n'] = 1", []),
        ("m.append(d); m.clear(); d['n'] = 1", []),
        ("m.append(d); m.extend({'n': 7} for _ in range(4)); d['n'] = 1", [7] * 4),
    ],
)
def test_a_change_to_a_dict_that_loses_nothing_passes(code, expected):
    memory = goreplay.deque(maxlen=4)
    exec(code, {"m": memory, "d": {"n": 0}})
    assert [item["n"] for item in memory] == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("t = m[1]; t.reward.add_(1); m[1] = t", [1, 2]),
        ("t = m[1]; t.reward.add_(1); m[1:] = [t]", [1, 2]),
        ("m[1].reward.clone().add_(1)", [1, 1]),
        ("m.pop().reward.add_(1)", [1]),
        ("t = m[0]; del m[::2]; m.append(m[0]); t.reward.add_(1)", [1, 1]),
        ("batch = list(m); m.clear(); m.extend(batch); batch[0].reward.add_(1)", [1, 1]),
        ("m.stack([0, 1]).reward.add_(1)", [1, 1]),
        ("t = m[0]; t.reward.share_memory_(); t.reward.requires_grad_()", [1, 1]),
    ],
)
def test_a_change_to_a_tensor_that_loses_nothing_passes(code, expected, torch):
    memory = goreplay.List(tensor_step(torch, n) for n in range(2))
    exec(code, {"m": memory})
    assert [item.reward.item() for item in memory] == expected


@pytest.mark.parametrize(
    "code",
    [
        "for d['n'] in range(3): m.append(d)\nd['n'] = 9",
        "m.append(d); m.append(d); m.pop(); d['n'] = 9",
        "m.append(d); m.append(d); m.append(d); del m[0]; d['n'] = 9",
        "m.extend([d, e]); d['n'] = e['n'] = 9; m[-1] = e",
        "m.extend([d, e]); d['n'] = e['n'] = 9; m.append(e)",
        "m.append((d, e)); e['n'] = 9; m.append((e, {'n': 2}))",
    ],
)
def test_a_change_that_only_resembles_a_refill_raises(code):
    with pytest.raises(RuntimeError, match="'n' was changed"):
        exec(f"{code}\nlen(m)", {"m": goreplay.List(), "d": {"n": 0}, "e": {"n": 1}})


def test_what_is_read_under_inference_mode_can_be_trained_on(torch):
    memory = goreplay.List([torch.ones(3)] * 2)
    with torch.inference_mode():
        values = [memory[0], memory.pop()]
    (values[0] * (weights := torch.ones(3, requires_grad=True)) * values[1]).sum().backward()
    assert weights.grad.tolist() == [1] * 3


@pytest.mark.parametrize("call", ["len(m)", "m[0]", "m.append(None)"])
def test_a_change_to_a_batch_is_seen_at_the_next_call_late_in_a_run(call, torch):
    memory = goreplay.deque(tensor_step(torch, n) for n in range(2000))
    for _ in range(40):
        batch = random.sample(memory, 256)
    batch[100].state.numpy()[0, 5, 5] = 9
    with pytest.raises(RuntimeError, match="changed in place"):
        exec(call, {"m": memory})


@pytest.mark.parametrize("call", ["m[77]", "m[70:80]", "m.stack([77])", "m.pop(77)", "m.copy()"])
def test_however_much_is_held_no_call_gives_an_item_whose_change_was_missed(call, torch):
    memory = goreplay.List((torch.ones(1),) for _ in range(20_000))
    items = list(memory)
    for _ in range(3000):  # in a second, unless each call compares them all
        len(memory)
    items[77][0].add_(1)
    with pytest.raises(RuntimeError, match="changed in place"):
        exec(call, {"m": memory})


def test_a_tensor_on_another_device_is_watched_by_its_version_while_it_has_views(torch):
    watch = Watch()
    view = watch.lend(1, torch.ones(4, device="meta"))[1:]
    watch.check()
    view += 1
    with pytest.raises(RuntimeError, match=r"a tensor of shape \(4,\)"):
        watch.check()
    del view
    watch.check()
    assert len(watch) == 0


def test_another_thread_may_be_filling_its_dict_again():
    memory, filled, go_on = goreplay.deque([0]), threading.Event(), threading.Event()

    def act():
        memory.append(item := {"n": 0})
        item["n"] = 1
        filled.set()
        go_on.wait(30)
        memory.append(item)

    (actor := threading.Thread(target=act)).start()
    filled.wait(30)
    try:
        assert memory[-1] == {"n": 0}
    finally:
        go_on.set()
        actor.join()
    assert list(memory) == [0, {"n": 0}, {"n": 1}]


def test_the_watch_keeps_nothing_that_the_program_has_dropped():
    first, second = (goreplay.List(map(step, range(5000))) for _ in range(2))
    item = {"obs": frame(0)}
    first.append(item), second.append(item)
    items = list(first)
    for _ in range(3000):
        len(first)
    arrays = [weakref.ref(x) for x in (item["obs"], items[0].state, items[4000].next_state)]
    del item, items
    for _ in range(2):
        len(first), len(second)
    assert [array() for array in arrays] == [None] * 3


def test_a_container_that_its_watched_dict_refers_to_is_collected():
    memory = goreplay.List()
    memory.append({"owner": Opaque(memory)})
    memory = weakref.ref(memory)
    gc.collect()
    assert memory() is None


def test_a_copy_starts_with_nothing_to_watch():
    memory = goreplay.List([item := {"n": 0}])
    twin = copy.copy(memory)
    item["n"] = 1
    assert twin[0] == {"n": 0}
