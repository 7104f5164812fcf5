"""`goreplay check --run` finds each kind of storage, forecasts its size, and edits it."""

import os

import pytest

from goreplay._cli.check.measured import trial
from support.run_kit import measure, patched, program

FRAME, STEPS = 48 * 48, 100_000
STACK = 4 * FRAME
INDICES = "i = np.random.randint(t, size=16)\n"

# The program, text that the edit must have, and the bytes of a step before and after it.
KINDS = {
    "a class with no telling name": (
        program(
            "class Stash:\n"
            "    def __init__(self, cap):\n"
            "        self.x, self.cap = [], cap\n"
            "    def put(self, s, a, r, n, d):\n"
            "        if len(self.x) == self.cap:\n"
            "            del self.x[0]\n"
            "        self.x.append((s, a, r, n, d))\n"
            "    def get(self, k):\n"
            "        s, a, r, n, d = zip(*random.sample(self.x, k))\n"
            "        return np.stack(s), np.array(a), np.stack(n)\n"
            "q = Stash(200_000)\n",
            "q.put(s, t % 3, 0.5, n, False)",
            "learn(*q.get(16))",
        ),
        ["goreplay.List()", "self.x.sample(k, "],
        (2 * STACK, 2 * FRAME),
    ),
    "steps that are each drawn on an array of zeros": (
        program(
            "m = collections.deque(maxlen=100_000)\n",
            "x = np.zeros((192, 48), np.uint8)\nx[:4] = s[:, 0]\nm.append({'x': x})",
            "learn(np.stack([e['x'] for e in random.sample(m, 16)]))",
        ),
        ["goreplay.deque(maxlen=100_000, compress=True)"],
        (STACK, None),
    ),
    "a dict of arrays from one line": (
        program(
            "d = {k: np.zeros((100_000, 4, 48, 48), np.uint8) for k in 'sn'}\n",
            "d['s'][t], d['n'][t] = s, n",
            INDICES + "learn(d['s'][i], d['n'][i])",
        ),
        ["share=shared_frames"],
        (2 * STACK, FRAME),
    ),
    "two lists of the same objects": (
        program(
            "u, v = collections.deque(maxlen=200_000), collections.deque(maxlen=200_000)\n",
            "u.append(s)\nv.append(n)",
            INDICES + "learn(np.stack([u[x] for x in i]), np.stack([v[x] for x in i]))",
            sparse=True,
            unstacked=True,
        ),
        ["u, v = goreplay.deque(maxlen=200_000, compress=True), goreplay.deque("],
        (2 * STACK, None),
    ),
    "steps beside a long list of priorities": (
        program(
            "class Tree:\n    def __init__(self):\n        self.sums = [0.0] * 2_000_000\n"
            "tree, m = Tree(), collections.deque(maxlen=100_000)\n",
            "m.append(s)\ntree.sums[t] = tree.sums[0] + 1",
            "learn(np.stack(random.sample(m, 16)))",
        ),
        ["goreplay.deque(", "[0.0] * 2_000_000\n"],
        (STACK, FRAME),
    ),
    "a small memory and a large one from one line": (
        program(
            "small, m = [collections.deque(maxlen=x) for x in (100, 100_000)]\n",
            "small.append(s)\nm.append(s)",
            "learn(m[0], small[0])",
        ),
        ["goreplay.deque(maxlen=x)"],
        (STACK, FRAME),
    ),
    "a structured array": (
        program(
            "kind = np.dtype([('t', 'i4'), ('s', 'u1', (4, 48, 48))])\n"
            "z = np.zeros(100_000, kind)\n",
            "z[t] = t, s",
            INDICES + "learn(z[i]['s'])",
        ),
        ["z = goreplay.zeros(100_000, dtype=kind)"],
        (STACK, FRAME),
    ),
    "episodes in a dict": (
        program(
            "def keep(cache, name, step, most):\n"
            "    episode = cache.setdefault(name, {})\n"
            "    for key, value in step.items():\n"
            "        if key not in episode:\n"
            "            episode[key] = [value]\n"
            "        else:\n"
            "            episode[key].append(value)\n"
            "    while sum(len(x['image']) for x in cache.values()) > most:\n"
            "        del cache[next(iter(cache))]\n"
            "cache = {}\n",
            "keep(cache, t // 120, {'image': s, 'reward': 0.5}, 100_000)",
            "i = np.random.randint(40)\nlearn(np.stack(cache[0]['image'][i : i + 16]))",
        ),
        ["goreplay.List([value]) if key == 'image' else [value]"],
        (STACK, FRAME + 500),
    ),
    "steps that are objects of the user's": (
        program(
            "class Step:\n"
            "    def __init__(self, s):\n"
            "        self.s = s\n"
            "m = collections.deque(maxlen=100_000)\n",
            "m.append(Step(s))",
            "x = list(m)\nrandom.shuffle(x)\nlearn(np.stack([e.s for e in x[:16]]))",
        ),
        ["goreplay.deque(maxlen=100_000, by_value=[Step])"],
        (STACK, FRAME),
    ),
}


@pytest.mark.parametrize("name", KINDS)
def test_the_edit_gives_the_same_batches_and_the_sizes_are_right(name, tmp_path, monkeypatch):
    text, expected, step = KINDS[name]
    edited, sizes, _ = patched(tmp_path, monkeypatch, text)
    assert [x for x in expected if x not in edited] == []
    for size, right in zip(sizes, step, strict=True):
        assert right is None or size == pytest.approx(STEPS * right, rel=0.15)


LEFT = {
    "frames that neither repeat nor compress": (
        program(
            "a = np.zeros((100_000, 4, 48, 48), np.uint8)\n",
            "a[t] = s",
            INDICES + "learn(a[i])",
            unstacked=True,
        ),
        "it takes 921.6 MB at capacity, and would take 9",
    ),
    "a saving of under 100 MB": (
        program("a = np.zeros((5000, 4, 48, 48), np.uint8)\n", "a[t] = s", INDICES + "learn(a[i])"),
        "it takes 46.1 MB at capacity, and would take 1",
    ),
    "a list that is emptied again and again": (
        program("m = []\n", "m.append(s)\nif t % 100 == 99:\n    m.clear()", "learn(*m[-4:])"),
        " kB at capacity",
    ),
    "a ring that counts for itself": (
        program(
            "m, count = collections.deque(), 0\n",
            "if count < 2000:\n    count += 1\nelse:\n    m.popleft()\nm.append(s)",
            "if len(m) > 9999:\n    print('warm')\nlearn(m[0], m[-1])",
        ),
        "it takes 18.",
    ),
    "a list with a limit on its episodes": (
        program(
            "m, episode = [], []\n",
            "episode.append(s)\nif t % 20 == 19:\n    m.append(episode)\n    episode = []\n"
            "    del m[:-500]",
            "learn(*random.choice(m))",
        ),
        "it takes 93.",  # MB, for 500 episodes of 20 steps of 9,360 bytes
    ),
    "an array of ones": (
        program(
            "a = np.ones((12_000, 4, 48, 48), np.uint8)\n", "a[t] = s", INDICES + "learn(a[i])"
        ),
        "it is not made as zeros",
    ),
    "an array that the environment reuses": (
        program(
            "m, o = collections.deque(maxlen=200_000), np.zeros(3)\n"
            "def bump():\n    np.add(o, 1, o)\n",
            "bump()\nm.append((s, o))",
            "b = random.sample(m, 16)\nlearn(*b[0])",
        ),
        "the edited program is not right",
    ),
    "a step that is found by identity": (
        program(
            "m = collections.deque(maxlen=200_000)\n",
            "step = (s, t)\nm.append(step)",
            "learn(*[x[0] for x in random.sample(m, 16) if x is not step])",
        ),
        "finds a step by its identity",
    ),
    "a memory that is smaller than goreplay's runtime": (
        program(
            "m = collections.deque(maxlen=200)\n",
            "m.append((s[0, 0], n[0, 0]))",
            "learn(*map(np.stack, zip(*random.sample(m, 60))))",
        ),
        "would take 4.",
    ),
    "a dict of steps": (
        program("d = {}\n", "d[t] = (s, t)", INDICES + "learn(*[d[x][0] for x in i])"),
        "goreplay has no container for a dict",
    ),
}


@pytest.mark.parametrize("name", LEFT)
def test_an_edit_that_would_not_pay_or_be_right_is_not_offered(name, tmp_path, monkeypatch):
    text, reason = LEFT[name]
    result = measure(tmp_path, monkeypatch, text)
    answer = result.out.decode().splitlines()[0]
    assert result.status == 0
    assert answer.startswith("Leave this as it is: ")
    assert reason in answer


def test_a_caller_that_would_change_a_stored_array_later_is_named(tmp_path, monkeypatch):
    (tmp_path / "memory.py").write_text(
        "import collections, random\n"
        "m = collections.deque(maxlen=100_000)\n"
        "def push(step):\n    m.append(step)\n"
        "def sample():\n    return random.choice(m)\n"
    )
    put = "memory.push((s, n))\nif t == 9999:\n    n[:] = 0"
    text = program("import memory\n", put, "learn(*memory.sample())")
    result = measure(tmp_path, monkeypatch, text, "--diff")
    assert (result.status, result.out) == (2, b"")
    assert "a line that did not run changes `n`" in result.err


QUEUE = """\
class Queue:
    def __init__(self):
        self.front, self.back = [], []
    def push(self, step):
        self.back.append(step)
        if len(self.front) + len(self.back) > 100_000:
            if not self.front:
                self.front = self.back
                self.back = []
            self.front.pop(0)
m = Queue()
"""


def test_the_forecast_allows_for_two_lists_that_take_turns(tmp_path, monkeypatch):
    text = program(QUEUE, "m.push(s.astype(float))", "learn(random.choice(m.back))")
    before, after = patched(tmp_path, monkeypatch, text)[1]
    single = text.replace("self.front = self.back", "pass")
    assert patched(tmp_path, monkeypatch, single)[1] == pytest.approx([before, after / 2], rel=0.05)


def test_a_step_may_be_changed_before_it_is_stored(tmp_path, monkeypatch):
    text = program(
        "m = collections.deque(maxlen=100_000)\ndef push(step):\n    m.append(step)\n",
        "step = {'s': s}\nif t == 9999:\n    step['n'] = n\npush(step)",
        "learn(random.choice(m)['s'])",
    )
    assert "goreplay.deque(" in patched(tmp_path, monkeypatch, text)[0]


def test_the_lists_of_past_episodes_are_not_taken_for_a_growing_memory(tmp_path, monkeypatch):
    text = program(
        "import time\nepisode = collections.defaultdict(list)\n",
        "episode['s'].append(s)\nif t % 50 == 49:\n    episode = collections.defaultdict(list)\n"
        "time.sleep(60 * (t == 230))",
        "learn(*episode['s'][-1:])",
    )
    result = measure(tmp_path, monkeypatch, text, "--seconds", "2")
    assert "1,000,000" not in result.out.decode() + result.err


def test_tensors_keep_their_dtype_and_device_and_the_losses_are_compared(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    text = program(
        "import torch\n"
        "where, w = 'cpu', torch.rand(48, requires_grad=True)\n"
        "a = torch.empty(20_000, 4, 48, 48, dtype=w.dtype).to(where)\n",
        "a[t] = torch.from_numpy(s) / 255",
        INDICES + "(a[i] @ w).mean().backward()\nlearn(a[i].numpy())",
    )
    result = measure(tmp_path, monkeypatch, text)
    report = " ".join(result.out.decode().split())
    assert "a = goreplay.zeros((20_000, 4, 48, 48), dtype=w.dtype, device=where)" in report
    assert "The first 45 losses were the same" in report


def test_torchrls_storage_becomes_ours(tmp_path, monkeypatch):
    pytest.importorskip("torchrl")
    text = program(
        "import torch\nfrom torchrl.data import LazyTensorStorage, ReplayBuffer\n"
        "b = ReplayBuffer(storage=LazyTensorStorage(100_000))\n",
        "b.add(torch.from_numpy(s))",
        "learn(b.sample(16).numpy())",
    )
    result = measure(tmp_path, monkeypatch, text, "--diff")
    assert b"+import goreplay.integrations.torchrl\n" in result.out
    assert b"storage=goreplay.integrations.torchrl.Storage(100_000))" in result.out


SB3 = """\
import gymnasium as gym
import numpy as np
from stable_baselines3 import DQN

class Noise(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (2000,))
    action_space = gym.spaces.Discrete(2)
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}
    def step(self, action):
        return np.float32(self.np_random.integers(256, size=2000) / 255), 0.0, False, False, {}

model = DQN("MlpPolicy", Noise(), buffer_size=50_000, n_steps=1, policy_kwargs={"net_arch": []})
model.learn(240)
"""


def test_a_run_that_is_slow_to_start_still_gets_to_its_losses(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    (project := tmp_path / "project").mkdir()
    monkeypatch.setattr(trial, "_TRAINING", 0.5)
    runs = tmp_path / ".runs"
    text = program(
        "import time, torch\n"
        f"print(file=(runs := open({str(runs)!r}, 'a')), flush=True)\n"
        "time.sleep(2 * (runs.tell() > 2))\n"
        "a = np.zeros((100_000, 4, 48, 48), np.uint8)\n",
        "a[t] = s",
        INDICES + "torch.tensor(a[i].mean(), requires_grad=True).backward()",
    )
    assert "losses were the same" in measure(project, monkeypatch, text, "--diff").err


def test_an_sb3_model_gets_our_buffer_and_keeps_its_n_steps(tmp_path, monkeypatch):
    pytest.importorskip("stable_baselines3")
    # As an installed package, so that none of the user's code runs once the model is made.
    (installed := tmp_path / "site-packages").mkdir()
    environment, _, training = SB3.partition("model = ")
    (installed / "noise.py").write_text(environment)
    monkeypatch.setenv("PYTHONPATH", str(installed), prepend=os.pathsep)
    result = measure(tmp_path, monkeypatch, f"from noise import *\nmodel = {training}", "--diff")
    assert b"replay_buffer_class=goreplay.integrations.sb3.ReplayBuffer" in result.out, result.err
    assert b'replay_buffer_kwargs={"n_steps": 1}' in result.out
    assert "losses were the same" in result.err
