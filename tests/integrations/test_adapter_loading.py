"""The SB3 and CleanRL modules name a missing library, and open the pickles of earlier releases."""

import gzip
import importlib
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("torch")
spaces = pytest.importorskip("gymnasium.spaces")

from goreplay import Prioritized  # noqa: E402
from support.adapter_kit import assert_same, draw  # noqa: E402

STORED = Path(__file__).with_name("adapters1.pkl.gz")
SPECIMENS = {
    "cleanrl": ("cleanrl", {}),
    "sb3": ("sb3", {"n_steps": 2, "gamma": 0.5}),
    "prioritized": ("sb3", {"gamma": 0.5, "_sampler": Prioritized()}),
}


def add(buffer, n):
    def observe(time):
        episodes = np.array([(n - 1) // 4, (n - 1) // 3]) + 1
        return {"cell": episodes, "view": np.full((2, 40), time, np.uint8)}

    infos = [{}, {"TimeLimit.truncated": n % 3 == 0}]
    buffer.add(observe(n), observe(n + 1), [n % 2, 1], [n, -n], [n % 4 == 0, n % 3 == 0], infos)


def build(name):
    module, options = SPECIMENS[name]
    kind = importlib.import_module(f"goreplay.integrations.{module}").ReplayBuffer
    space = spaces.Dict(cell=spaces.Discrete(50), view=spaces.Box(0, 255, (40,), np.uint8))
    buffer = kind(10, space, spaces.Discrete(2), "cpu", 2, **options)
    for n in range(10):
        if n == 2:
            buffer.reset()
        add(buffer, n)
    buffer._steps.update_priorities(np.arange(10, 20), np.arange(10))
    return buffer


@pytest.mark.parametrize("name", SPECIMENS)
def test_a_stored_pickle_goes_on_as_its_source_would(name):
    if name != "cleanrl":
        pytest.importorskip("stable_baselines3")
    loaded = pickle.loads(pickle.loads(gzip.decompress(STORED.read_bytes()))[name])
    fresh = build(name)
    for n in range(10, 14):
        assert_same(draw(loaded, n), draw(fresh, n))
        totals = [buffer.stats().get("priority_total", 0) for buffer in (loaded, fresh)]
        assert totals[0] == pytest.approx(totals[1], rel=1e-14)  # builds round powers differently
        add(loaded, n)
        add(fresh, n)


@pytest.mark.parametrize(
    ("module", "advice"), [("sb3", "pip install 'stable-baselines3"), ("cleanrl", "install torch")]
)
def test_a_missing_library_says_what_to_install(module, advice):
    program = f"import sys; sys.modules['torch'] = None; import goreplay.integrations.{module}"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert advice in result.stderr.splitlines()[-1]


if __name__ == "__main__":  # how the file was written; a new format gets a new file
    with STORED.open("xb") as file:
        pickles = {name: pickle.dumps(build(name), 4) for name in SPECIMENS}
        file.write(gzip.compress(pickle.dumps(pickles, 4), mtime=0))
