"""A container, and what was read from it, hold no more memory than they need."""

import collections
import pickle

import numpy as np
import pytest

import goreplay
from support.container_kit import Opaque, Step, exact, stack, step
from support.platforms import ADDRESS_LIMIT, OWN_MEMORY, PROC
from support.process import memory
from support.safety_kit import MB, isolated, repeating, run_python

every_sequence = pytest.mark.parametrize("kind", ["deque", "List"])


def float_step(n):
    return Step(stack(n, 84) / np.float32(255), n, stack(n + 1, 84) / np.float32(255), np.ones(1))


@PROC
@OWN_MEMORY
@isolated()
def test_keeping_one_value_does_not_keep_its_item():
    steps = goreplay.deque(map(float_step, range(1500)))
    before = memory()
    rewards = [item.reward for item in steps]
    assert memory() - before < 5 * MB
    assert np.sum(rewards) == 1500


@PROC
@OWN_MEMORY
@pytest.mark.parametrize("tensors", [False, True])
def test_keeping_one_state_of_a_drop_ins_sample_does_not_keep_the_batch(tensors):
    if tensors:
        pytest.importorskip("torch")
    keep_states(tensors=tensors)


@isolated()
def keep_states(tensors):
    steps, typed = goreplay.ReplayMemory(100), np.asarray
    if tensors:
        from torch import from_numpy as typed
    for state, action, next_state, reward in map(float_step, range(100)):
        steps.push(typed(state), action, typed(next_state), reward)
    steps.sample(32)
    before = memory()
    kept = [steps.sample(32)[n % 32][:2] for n in range(60)]
    assert memory() - before < 25 * MB  # they have 6.8 MB, and the last few batches are still whole
    assert all(exact(state) == exact(typed(float_step(n).state)) for state, n in kept)


@PROC
@OWN_MEMORY
@pytest.mark.parametrize("code", ["m.clear()", "del m[:]", "m *= 0"])
@isolated()
def test_an_emptied_container_gives_back_its_memory(code):
    steps = goreplay.List([float_step(0)])
    before = memory()
    steps.extend(map(float_step, range(8000)))
    steps.stack(range(64))
    assert memory() - before > 50 * MB
    exec(code, {"m": steps})
    assert memory() - before < 5 * MB
    assert steps.stats()["bytes"] < 10_000


@every_sequence
@pytest.mark.parametrize("compress", [False, True])
def test_it_goes_on_after_its_memory_has_gone(kind, compress):
    def items():
        noise = np.random.default_rng(0).random((300, 1000))
        return [(step(n), noise[n], Opaque(n) if n % 2 else None) for n in range(300)]

    steps = getattr(goreplay, kind)(compress=compress)
    for _ in range(3):
        steps.clear()
        assert steps.stats()["bytes"] < 10_000
        steps.extend(items())
    assert exact(list(pickle.loads(pickle.dumps(steps)))) == exact(list(steps)) == exact(items())


@isolated()
def test_a_thread_can_write_while_the_memory_goes():
    steps, noise = goreplay.List(), np.random.default_rng(0).random((200, 1000))
    with repeating(lambda: steps.append(step(1))):
        for _ in range(30):
            steps.extend(noise)
            steps.clear()
    assert all(exact(item) == exact(step(1)) for item in steps)


@pytest.mark.parametrize("maxlen", [0, 3, 4])
def test_a_bounded_deque_is_repeated_no_further_than_it_shows(maxlen):
    repeated = goreplay.deque([1, 2], maxlen) * 10**9
    assert repeated == collections.deque([1, 2], maxlen) * 10**9


def test_a_repetition_past_the_limit_is_refused_at_once():
    with pytest.raises(MemoryError, match="can have"):
        goreplay.List([1]) * 10**12


@pytest.mark.parametrize("kind", [np.longlong, np.ulonglong, np.intc, np.int64])
def test_integer_types_of_one_size_stay_apart(kind):
    items = [(np.int64(1), np.ones(2, np.int64)), (kind(1), np.ones(2, kind))]
    steps, drop_in = goreplay.List(items), goreplay.ReplayMemory(2)
    drop_in.push(*items[1], None, 0)
    assert steps.stats()["kept_by_reference"] == 0
    for twin in (steps, pickle.loads(pickle.dumps(steps))):
        assert [(type(x), y.dtype.type) for x, y in twin] == [(np.int64,) * 2, (kind,) * 2]
    assert type(pickle.loads(pickle.dumps(drop_in)).sample(1)[0].state) is kind


@ADDRESS_LIMIT
def test_the_limit_on_mappings_is_named_and_small_containers_do_not_reach_it():
    code = """
import mmap, pathlib, numpy as np, pytest, goreplay

def count(): return pathlib.Path("/proc/self/maps").read_text().count("\\n")
def make(**options): return goreplay.deque([np.ones((4, 20, 20))], **options)

make()
before, kept = count(), [make() for _ in range(1000)]
assert count() - before < 100
limit = int(pathlib.Path("/proc/sys/vm/max_map_count").read_text())
if limit < 2**21:  # some systems allow more than a test can make
    kept += [mmap.mmap(-1, 1, mmap.MAP_PRIVATE, prot=n % 2) for n in range(limit - count() - 200)]
    with pytest.raises(MemoryError, match="vm.max_map_count"):
        for _ in range(1000):
            kept.append(make(maxlen=10**7))
    # Go ends the process if it finds none left for its own heap or for a thread.
    assert limit - count() >= 32
    del kept[:]
"""
    done = run_python(code)
    assert (done.returncode, done.stderr) == (0, "")
