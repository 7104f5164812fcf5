"""A patched memory gives the same seeded samples as before, well past the point where it wraps."""

import contextlib
import random

import numpy as np
import pytest

import goreplay.testing
from goreplay.testing._outcomes import freeze
from support.check_kit import IDIOMS, WRITE, arrays, patched


def comparable(value):
    """The value with its dicts and arrays of objects as labelled lists, which `freeze` can open."""
    if isinstance(value, dict):
        return ["dict", *map(comparable, value.items())]
    if isinstance(value, np.ndarray) and value.dtype == object:
        return ["objects", value.shape, *map(comparable, value)]
    if isinstance(value, list):  # a step that is a list, like a dict, comes back read-only
        return list(map(comparable, value))
    return type(value)(map(comparable, value)) if isinstance(value, tuple) else value


def samples(text):
    namespace = {}
    exec(text, namespace)
    random.seed(0)
    np.random.seed(0)
    frames = np.random.randint(256, size=(44, 24, 24)).astype(np.float32)
    memory, leaves = namespace["Memory"](7, (4, 24, 24)), []
    for step in range(40):
        state, next_state = frames[step : step + 4].copy(), frames[step + 1 : step + 5].copy()
        memory.add(state, step % 3, step / 2 if step % 5 else 0, next_state)
        leaves += freeze(comparable(memory.sample(3)), None) if step >= 2 else []
    return [(leaf.path, leaf.form, leaf.data.tobytes()) for leaf in leaves]


@pytest.mark.parametrize("verify", [False, True])
@pytest.mark.parametrize("idiom", IDIOMS)
def test_the_samples_stay_the_same(idiom, verify, tmp_path):
    text, _ = IDIOMS[idiom]
    if "torch" in text:
        pytest.importorskip("torch")
    after, _ = patched(tmp_path, text)
    assert "goreplay." in after
    with goreplay.testing.verified() if verify else contextlib.nullcontext():
        assert samples(after) == samples(text)


@pytest.mark.parametrize(
    "write",
    [
        f"{WRITE}\nself.obs[0], self.obs[1] = self.obs[1], self.obs[0]",
        f"{WRITE}\nfor x in self.obs[:2], self.next_obs[:2]:\n    x[0] = 0",
        f"{WRITE}\nself.next_obs[0].ravel()[0] = 0",
        f"row = self.obs[slot]\n{WRITE}\nself.next_obs[slot] += row",
    ],
)
def test_code_that_relies_on_views_is_patched_and_stays_the_same(write, tmp_path):
    after, _ = patched(tmp_path, text := arrays("np.zeros((n, *shape), np.float32)", write))
    assert after.count("goreplay.zeros") == 2
    assert samples(after) == samples(text)
