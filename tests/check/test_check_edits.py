"""What `goreplay check` takes for replay storage, and what it leaves alone. Nothing is run."""

import pytest

from support.check_kit import (
    APPEND,
    ASSIGN,
    DEQUE,
    DRAW,
    EACH,
    IDIOMS,
    IMPORTS,
    READ,
    STEP,
    WRITE,
    arrays,
    check,
    memory,
    patched,
    tensors,
)

ZEROS = "np.zeros((n, *shape))"
TORCH = IMPORTS + "import torch\n"


@pytest.mark.parametrize("idiom", IDIOMS)
def test_each_idiom_gets_its_edit_once(idiom, tmp_path):
    text, expected = IDIOMS[idiom]
    after, remarks = patched(tmp_path, text)
    assert expected in after
    assert remarks == ""
    again, remarks = patched(tmp_path, after)
    assert again == after
    assert "already imports goreplay" in remarks


@pytest.mark.parametrize(
    ("init", "add", "sample"),
    [
        ("self.x = collections.deque(maxlen=100)", "self.x.append(reward)", "np.mean(self.x)"),
        ("self.x = collections.deque(maxlen=4)", "self.x.append(state)", "np.stack(self.x)"),
        ("self.x = []", f"self.x.append({STEP})", "[self.x[i] for i in range(k)], self.x[-1]"),
        ("self.n_step = [None] * 3", f"self.n_step[slot % 3] = {STEP}", "self.n_step[k]"),
        ("self.x = []", "self.x.append(max(self.x, default=1))", "[self.x[i] for i in ids]"),
        ("self.priorities = []", "self.priorities.append(self.p)", "self.priorities[ids[0]]"),
        ("self.actions = np.zeros((n, 2, 2))", "self.actions[slot] = action", "self.actions[ids]"),
        ("self.x = np.zeros((n, 1))", "self.x[slot] = reward", "self.x[ids]"),
        ("self.states = np.zeros((n,))", "self.states[slot] = state", "self.states[ids]"),
        ("pass", "pass", "cells = []\ncells.append((slot, k))\nrandom.choice(cells)"),
        ("pass", "pass", f"transitions = []\ntransitions += [{STEP}]\nrandom.choice(transitions)"),
        ("pass", "pass", "obs = np.zeros((k, 4, 4))\nobs[0] = self.s\nobs[ids]"),
    ],
)
def test_what_is_no_replay_storage_is_left_alone(init, add, sample, tmp_path):
    text = memory(f"{DEQUE}\n{init}", f"{APPEND}\n{add}", f"{sample}\n{DRAW}")
    after, remarks = patched(tmp_path, text)
    assert (after.count("goreplay."), remarks) == (1, "")


def test_storage_in_a_script_with_no_class(tmp_path):
    text = f"""{IMPORTS}
def learn(steps):
    return random.sample(steps, 32)
def main():
    D, scores = collections.deque(maxlen=9), collections.deque(maxlen=9)
    while True:
        D.append({STEP})
        scores.append(reward)
        learn(D)
"""
    assert "= goreplay.deque(maxlen=9), collections.deque(" in patched(tmp_path, text)[0]


def test_storage_that_a_subclass_samples_and_a_method_resets(tmp_path):
    text = f"""import random
class Steps:
    kept = []
    def add(self, state, action, reward, next_state):
        self.kept.append({STEP})
    def clear(self):
        self.kept = []
class Uniform(Steps):
    def draw(self):
        return random.choice(self.kept)
class Unrelated:
    def __init__(self):
        self.kept = []
"""
    assert patched(tmp_path, text)[0].count("goreplay.List()") == 2


def using(add="", sample="", rest="", imports=IMPORTS):
    return memory(DEQUE, f"{APPEND}\n{add}", f"{sample}\n{DRAW}", rest, imports)


IN_PLACE, AFTERWARDS = "changes a stored step in place", "changes a value after it was stored"
REFUSED = {
    "a write into the last step": (using("self.m[-1][0][0] = 0"), IN_PLACE),
    "a write into each step": (using(sample="for s, *_ in self.m:\n    s.mul_(2)"), IN_PLACE),
    "a write into a sample": (
        using(sample="states, *_ = zip(*random.sample(self.m, k))\nstates[0].fill(0)"),
        IN_PLACE,
    ),
    "a write by the caller": (
        using(rest="for step in Memory(1, 2).sample(3):\n    np.copyto(step[0], 0)"),
        IN_PLACE,
    ),
    "+= on what may be a tensor": (
        using(sample="r = self.m[0][2]\nr += 1", imports=TORCH),
        IN_PLACE,
    ),
    "a write after the append": (using("state[0] = 0"), AFTERWARDS),
    "a write through a kept name": (
        using("self.last = next_state", "self.last[0] = 0"),
        AFTERWARDS,
    ),
    "a caller that reuses its array": (
        using(
            rest="m, s = Memory(1, 2), np.zeros(4)\nwhile m:\n    s[0] = 1\n    m.add(s, 0, 0, 0)"
        ),
        AFTERWARDS,
    ),
    **{
        write: (using(sample=f"state = self.m[0][0]\n{write}", imports=TORCH), IN_PLACE)
        for write in (
            "torch.clamp_(state, 0, 1)",
            "torch.nn.functional.relu(state, inplace=True)",
            "state.data += 1",
            "state.contiguous().div_(2)",
            "state.type(torch.float32).div_(2)",
            "state.long().add_(1)",
            "torch.FloatTensor(state).div_(2)",
            "state.astype(np.float32, copy=False).fill(0)",
            "np.array(state, copy=False).fill(0)",
            "np.nan_to_num(state, copy=False)",
        )
    },
    "a write into a column of a batch": (
        using(sample="states, *_ = map(list, zip(*random.sample(self.m, k)))\nstates[0].fill(0)"),
        IN_PLACE,
    ),
    "steps compared by `is`": (using(sample="self.m[0][3] is self.m[1][0]"), "by its identity"),
    "steps known by `id`": (using(sample="{id(x) for x in self.m}"), "by its identity"),
    "a trimmed list with a second name": (
        memory("self.m = []", APPEND, "old = self.m\nself.m = self.m[-3:]\nrandom.sample(old, k)"),
        "under another name",
    ),
    "a trimmed list that is handed out": (
        memory("self.m = []", f"{APPEND}\nself.m = self.m[1:]\nreturn self.m", DRAW),
        "under another name",
    ),
    "a list cut at what may be None": (
        memory(
            "self.m = []",
            f"{APPEND}\nself.m = self.m[: self.most]",
            DRAW,
            "    def limit(self, most=None):\n        self.most = most",
        ),
        "may be None",
    ),
    "a type check": (using(sample="assert isinstance(self.m, list)"), "needs a real list"),
    "torch.stack": (using(sample="torch.stack(self.m)", imports=TORCH), "needs a real list"),
    "a search": (using("self.m.remove(self.m[0])"), "by its identity"),
    "a filtered copy": (using("self.m = sorted(self.m)"), "plain copy"),
    "an object array compared": (
        memory("self.m = np.empty(n, object)", ASSIGN, f"self.m != None\n{EACH}"),
        "needs a NumPy array",
    ),
    "an object array filled": (
        memory("self.m = np.empty(n, object)", f"self.m[slot:] = None\n{ASSIGN}", EACH),
        "how NumPy indexes",
    ),
    "a table of objects": (
        memory("self.m = np.empty((n, 4), object)", ASSIGN, EACH),
        "not a plain row",
    ),
    "arithmetic on arrays": (
        arrays(ZEROS, read=f"self.obs.mean(), self.next_obs / 2\n{READ}"),
        "needs a whole array",
    ),
    "a device": (tensors("torch.zeros(n, *shape, device=self.device)"), "may be on a GPU"),
    "a default device": (
        tensors("torch.zeros(n, *shape)", rest="torch.set_default_device('cuda')"),
        "may be on a GPU",
    ),
    **{
        f"a device for the block: {init}": (
            memory(
                f"{init}\n    self.make(n, shape)",
                "self.obs[slot] = state",
                "return self.obs[ids]",
                "    def make(self, n, shape):\n        self.obs = torch.zeros(n, *shape)",
                TORCH,
            ),
            "may be on a GPU",
        )
        for init in ("with torch.device(n):", "d = torch.device('cuda')\nwith d:", "with n.device:")
    },
    "a list that is changed": (
        memory(DEQUE, "self.m.append([state, 0])\nself.m[-1].append(1)", DRAW),
        IN_PLACE,
    ),
    "a dataclass that is changed": (
        memory(
            DEQUE,
            "step = Step(state)\nself.m.append(step)\nstep.reward = 1",
            DRAW,
            "@dataclass\nclass Step: pass",
        ),
        AFTERWARDS,
    ),
    "an object array assigned at many indices": (
        memory("self.m = np.empty(n, object)", f"self.m[[0, 1]] = None\n{ASSIGN}", EACH),
        "how NumPy indexes",
    ),
    "a moved tensor": (tensors("torch.zeros(n, *shape).share_memory_()"), "converted or moved"),
    "pinned memory": (tensors("torch.zeros(n, *shape, pin_memory=True)"), "`pin_memory`"),
    "another fill": (arrays("np.ones((n, *shape))"), "made by ones()"),
    "a structured dtype": (arrays("np.zeros((n, 2), [('a', 'f4')])"), "not a kind of number"),
    "a model for an array that stays": (
        memory(
            f"self.obs = {ZEROS}\nself.next_obs = np.zeros_like(self.obs)",
            WRITE,
            f"self.next_obs.sum()\n{READ}",
        ),
        "another array is made from it",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_a_container_would_get_wrong_is_named_and_not_patched(case, tmp_path):
    text, reason = REFUSED[case]
    after, remarks = patched(tmp_path, text)
    assert after == text
    assert reason in remarks


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (
            memory(DEQUE, "T = collections.namedtuple('T', 's')\nself.m.append(T(state))", DRAW),
            "A new named tuple class",
        ),
        (using(rest="    def export(self):\n        np.array(self.m)"), "copies every step"),
        (using("if self.count % 1000 == 0:\n    print(list(self.m))"), "copies every step"),
        (using(sample="pickle.dump(self.m, k)"), "loading it will need goreplay"),
        (using(sample="self.m = pickle.load(k)"), "replaces the container"),
    ],
)
def test_what_is_right_but_costly_is_patched_with_a_note(text, note, tmp_path):
    after, remarks = patched(tmp_path, text)
    assert "goreplay.deque" in after
    assert note in remarks


def script(state, capacity=1000):
    return f"""{TORCH}
memory = collections.deque(maxlen={capacity})
while True:
    state, next_state = {state}, {state}
    memory.append((state, policy(state).item(), 1.0, next_state))
    random.sample(memory, 32)
"""


def built(make, shape, guard=""):
    return arrays(make, rest=f"{guard}Memory(1000, {shape})")


ALL = "as often as steps are stored or drawn"
LOSSES = {
    "narrow rows": (arrays("np.zeros((n, 17), np.float32)"), "rows have 68 bytes"),
    "narrow tensors": (tensors("torch.zeros(n, 2, 8)"), "rows have 64 bytes"),
    "a width that the file passes": (built("np.zeros((n, shape))", 63), "rows have 504 bytes"),
    "a shape that the file passes": (built("np.zeros((n,) + shape, 'uint8')", (7, 7)), "49 bytes"),
    "a width in the class": (arrays("np.zeros((n, self.W))", rest="    W = 8"), "64 bytes"),
    "small arrays": (script("np.random.rand(4).astype(np.float32)"), "about 10 numbers"),
    "small tensors": (script("torch.tensor([0.5, 1.5]).unsqueeze(0)"), "about 6 numbers"),
    "reshaped states": (script("np.reshape(env.step(), [1, 8])"), "about 18 numbers"),
    "max on every add": (using("max(self.m)"), ALL),
    "list on every sample": (using(sample="steps = list(self.m)[-9:]"), ALL),
    "a loop in a helper": (
        using("self.best()", rest="    def best(self):\n        return [x[2] for x in self.m]"),
        ALL,
    ),
    "a slice on every sample": (
        arrays(ZEROS, read="return self.obs[: self.count][ids], self.next_obs[:k][ids]"),
        ALL,
    ),
    "steps of one's own class": (
        memory(DEQUE, "self.m.append(Step(state))", DRAW, "class Step: pass"),
        "`by_value=[Step]`",
    ),
}


@pytest.mark.parametrize("case", LOSSES)
def test_an_edit_that_is_seen_to_hurt_is_not_offered(case, tmp_path):
    text, reason = LOSSES[case]
    after, remarks = patched(tmp_path, text)
    assert after == text
    assert reason in remarks
    assert "goreplay check --run" in remarks


@pytest.mark.parametrize(
    "text",
    [
        arrays("np.zeros((n, 64))"),
        arrays("np.zeros((n, shape))"),
        built("np.zeros((n, shape))", 4) + "Memory(1000, width)",
        built("np.zeros((n, shape))", 4, guard="if __name__ == '__main__':\n    "),
        memory("w = 4\nw *= 99\nself.obs = np.zeros((n, w))", WRITE, READ),
        script("np.zeros((4, 84, 84), np.uint8)"),
        script("np.zeros(4) + env.step()"),
        script("np.zeros(4)", capacity=1_000_000),
        tensors("torch.zeros(n, *shape)", rest="with torch.device('cpu'):\n    Memory(*a)"),
        tensors("torch.zeros(n, *shape)", rest="with torch.device('cuda'):\n    Network()"),
    ],
)
def test_an_edit_that_may_pay_is_offered(text, tmp_path):
    assert "= goreplay." in patched(tmp_path, text)[0]


@pytest.mark.parametrize(
    ("init", "push", "read", "containers"),
    [
        ("self.d = collections.deque()", "self.d.append((s, a, r, n, d))", "self.d[i]", 1),
        ("self.q = collections.deque()", "self.q.append(x)", "self.q[i]", 1),
        ("self.q = []", "self.q.append(dict(*x))", "self.q[i]", 1),
        ("self.q = []", "self.q.append((x, a, r, n, d))", "self.q[i]", 1),
        (
            "self.s, self.n, self.r = np.zeros((c, w)), np.zeros((c, w)), np.zeros((c, 1))",
            "self.s[0], self.n[0], self.r[0] = s, n, r",
            "self.s[i], self.n[i], self.r[i]",
            2,
        ),
        ("self.x = np.zeros((c, *w))", "self.x[0] = x", "self.x[i]", 1),
    ],
)
def test_storage_with_no_telling_name(init, push, read, containers, tmp_path):
    text = f"""{IMPORTS}
class Ring:
    def __init__(self, c, w):
        {init}
    def put(self, s, a, r, n, d, x):
        {push}
    def get(self):
        i = random.randrange(9)
        return {read}
"""
    assert patched(tmp_path, text)[0].count("goreplay.") == containers


def test_a_range_of_rows_that_is_kept_is_patched_with_a_note(tmp_path):
    after, remarks = patched(
        tmp_path, arrays(ZEROS, f"{WRITE}\nself.part = self.obs[slot : slot + 9]\nprint(self.part)")
    )
    assert "self.obs = goreplay.zeros" in after
    assert "is kept as a view" in remarks


def test_an_array_shares_only_with_a_container_that_exists_and_has_its_shape(tmp_path):
    for init, read in [
        (f"self.obs = {ZEROS}\nself.next_obs = {ZEROS}", f"self.obs.sum()\n{READ}"),
        (f"self.obs = {ZEROS}\nself.next_obs = np.zeros((n, 200))", READ),
        (f"if n:\n    self.obs = {ZEROS}\nself.next_obs = {ZEROS}", READ),
    ]:
        after, _ = patched(tmp_path, memory(init, WRITE, read))
        assert "self.next_obs = goreplay.zeros" in after
        assert "share=" not in after


TREE = """import numpy
class SumTree:
    def __init__(self, size):
        self.sums = numpy.zeros(2 * size - 1)
        self.data = numpy.zeros(size, dtype=object)
    def add(self, priority, step):
        self.data[self.next] = step
    def get(self, mass):
        slot = self.search(mass)
        return slot, self.sums[slot], self.data[slot]
"""


def prioritized(sample):
    add = f"self.tree.add(1, {STEP})"
    return memory("self.tree = SumTree(n)", add, sample, imports="from tree import SumTree")


def test_the_steps_inside_an_imported_tree(tmp_path):
    (tmp_path / "tree.py").write_text(TREE)
    text = prioritized("return self.tree.get(k)")
    assert patched(tmp_path, text)[0] == text
    expected = TREE.replace("numpy.zeros(size, dtype=object)", "goreplay.List([0] * size)")
    assert (tmp_path / "tree.py").read_text() == expected.replace("\n", "\nimport goreplay\n", 1)


@pytest.mark.parametrize(
    ("sample", "fits"),
    [
        ("i, p, step = self.tree.get(self.tree.total())", True),
        ("self.tree.get(self.tree.tree[0])", True),
        ("self.tree.get(self.tree.total)", False),
        ("p, step = self.tree.get(k)", False),
        ("self.tree.get(self.tree.max())", False),
        ("self.tree.tree[0] = self.tree.get(k)", False),
    ],
)
def test_a_tree_is_suggested_only_for_uses_that_goreplays_has(sample, fits, tmp_path):
    (tmp_path / "memory.py").write_text(prioritized(sample))
    out = check(tmp_path / "memory.py").out
    assert (b"from goreplay.compat.trees import SumTree" in out) == fits
    assert (b"Keep your SumTree" in out) != fits


def test_segment_trees_are_suggested_and_stay_out_of_the_patch(tmp_path):
    text = memory(
        "self.m = []\nself.a, self.b = SumSegmentTree(n), MinSegmentTree(n)",
        f"{APPEND}\nself.a[slot] = self.b[slot] = 1",
        "return self.m[self.a.find_prefixsum_idx(random.random() * self.a.sum())], self.b.min()",
        imports="from baselines.common.segment_tree import SumSegmentTree, MinSegmentTree",
    )
    (tmp_path / "memory.py").write_text(text)
    result = check(tmp_path / "memory.py")
    assert result.status == 2
    assert b"+ self.m = goreplay.List()" in result.out
    assert b"trees import SumSegmentTree, MinSegmentTree" in result.out
    assert "compat" not in patched(tmp_path, text)[0]
