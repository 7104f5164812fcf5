"""Small memories in the idioms that people use, and a way to patch them with `goreplay check`."""

import codecs
import contextlib
import io
import os
import re
import shutil
import subprocess
import textwrap
from typing import NamedTuple

import pytest

from goreplay import _cli
from support.platforms import WINDOWS

ANY_TOOL = "patch" if shutil.which("patch") else "python"
IMPORTS = "import collections, random\nimport numpy as np\n"


def memory(init, add, sample, rest="", imports=IMPORTS):
    """A class with these three bodies. `slot` is the place in the ring for the next step."""
    init, add, sample = (textwrap.indent(body, " " * 8) for body in (init, add, sample))
    return f"""{imports}
class Memory:
    def __init__(self, n, shape):
        self.n, self.count = n, 0
{init}

    def add(self, state, action, reward, next_state):
        slot = self.count % self.n
        self.count += 1
{add}

    def sample(self, k):
        ids = np.random.randint(min(self.count, self.n), size=k)
{sample}
{rest}
"""


STEP = "(state, action, reward, next_state)"
DRAW = "return random.sample(self.m, k)"
DEQUE = "self.m = collections.deque(maxlen=n)"
APPEND = f"self.m.append({STEP})"
ASSIGN = f"self.m[slot] = {STEP}"
EACH = "return [self.m[i] for i in ids]"
WRITE = "self.obs[slot] = state\nself.next_obs[slot] = next_state"
READ = "return self.obs[ids], self.next_obs[ids]"


def arrays(make, write=WRITE, read=READ, **options):
    return memory(f"self.obs = {make}\nself.next_obs = {make}", write, read, **options)


def tensors(make, **options):
    write = (
        "self.obs[slot].copy_(torch.tensor(state))\nself.next_obs[slot] = torch.tensor(next_state)"
    )
    return arrays(make, write, imports=IMPORTS + "import torch\n", **options)


# Each idiom, and text that its patched file must have.
IDIOMS = {
    "deque": (memory(DEQUE, APPEND, DRAW), "self.m = goreplay.deque(maxlen=n)"),
    "deque, imported under another name": (
        memory(
            "self.m = Q([], n)",
            APPEND,
            EACH,
            imports=IMPORTS + "from collections import deque as Q",
        ),
        "self.m = goreplay.deque([], n)",
    ),
    "deque of dicts": (
        memory(DEQUE, "self.m.appendleft({'obs': state, 'reward': reward})", DRAW),
        "goreplay.deque(",
    ),
    "deque, copied to be sampled": (
        memory(DEQUE, APPEND, "return random.sample(list(self.m), k)"),
        "random.sample(self.m, k)",
    ),
    "deque, sampled by a generator of its own": (
        memory(
            f"{DEQUE}\nself.dice = random.Random(0)", APPEND, "return self.dice.sample(self.m, k)"
        ),
        "goreplay.deque(",
    ),
    "deque, sampled by a generator that it is given": (
        memory(f"{DEQUE}\nself.rng = random", APPEND, "return self.rng.sample(list(self.m), k)"),
        "goreplay.deque(",
    ),
    "deque whose steps are tested for None": (
        memory(DEQUE, APPEND, "return [x for x in random.sample(self.m, k) if x[3] is not None]"),
        "goreplay.deque(",
    ),
    "deque whose samples are changed once converted": (
        memory(
            DEQUE,
            APPEND,
            "state = random.choice(self.m)[0].astype(np.float32)\nstate /= 255\nreturn state",
        ),
        "goreplay.deque(",
    ),
    "deque whose samples are changed once stacked": (
        memory(
            DEQUE,
            APPEND,
            "batch = random.sample(self.m, k)\nbatch[0] = batch[1]\nstate, *_ = zip(*batch)\n"
            "state = np.array(state)\nstate /= 255\nreturn state",
        ),
        "goreplay.deque(",
    ),
    "deque of lists": (
        memory("self.m = collections.deque()", "self.m.append([state, action, next_state])", DRAW),
        "goreplay.deque(by_value=[list])",
    ),
    "list of dataclasses": (
        memory(
            "self.m = []",
            "self.m.append(Step(state, reward))",
            "return [(x.state, x.reward) for x in random.sample(self.m, k)]",
            "import dataclasses\n@dataclasses.dataclass\nclass Step:\n"
            "    state: object\n    reward: float",
        ),
        "goreplay.List(by_value=[Step])",
    ),
    "list as a ring": (
        memory("self.m = []", f"if len(self.m) < self.n:\n    self.m.append(None)\n{ASSIGN}", DRAW),
        "self.m = goreplay.List()",
    ),
    "list as a queue": (
        memory("self.m = list()", f"self.m += [{STEP}]\ndel self.m[: -self.n]", DRAW),
        "self.m = goreplay.List()",
    ),
    "list trimmed by slicing": (
        memory("self.m = []", f"{APPEND}\nself.m = self.m[-self.n :]", DRAW),
        "del self.m[:-self.n]",
    ),
    "list cut at its end": (
        memory("self.m = []", f"self.m.insert(0, {STEP})\nself.m = self.m[: self.n]", DRAW),
        "del self.m[self.n:]",
    ),
    "list of empty slots": (memory("self.m = [None] * n", ASSIGN, EACH), "List([None] * n)"),
    "object array": (
        memory("self.m = np.zeros(n + 0, dtype=object)", ASSIGN, EACH),
        "goreplay.List([0] * (n + 0))",
    ),
    "object array, read in one go": (
        memory("self.m = np.empty((n,), object)", ASSIGN, "return self.m[ids]"),
        "return self.m[ids]",
    ),
    "object array, read by a slice": (
        memory("self.m = np.empty((n,), object)", ASSIGN, "return self.m[:2], self.m[ids]"),
        "np.fromiter(self.m[:2], object), self.m[ids]",
    ),
    "object array that shifts": (
        memory(
            "self.m = np.array([None] * n)",
            f"self.m[:-1] = self.m[1:]\nself.m[-1] = {STEP}",
            "return [self.m[-1 - i] for i in ids]",
        ),
        "del self.m[0]",
    ),
    "arrays": (
        arrays("np.zeros((n, *shape), np.float32)"),
        "self.next_obs = goreplay.zeros((n, *shape), np.float32, share=self.obs)",
    ),
    "arrays written by copyto": (
        arrays(
            "np.empty(\n    shape=(n,) + shape,  # a comment, (\n)",
            "np.copyto(self.obs[slot], state)\nself.next_obs[slot][:] = next_state",
        ),
        "(n,) + shape, share=self.obs,  # a comment",
    ),
    "arrays written through views": (
        arrays(
            "np.zeros((n, *shape), np.uint8)",
            "np.copyto(self.obs[slot], (state\n    > 9))\nself.next_obs[slot][:] = next_state",
        ),
        "self.obs[slot] = (state\n            > 9)\n        self.next_obs[slot] = next_state\n",
    ),
    "array like another": (
        memory(
            "self.obs = np.zeros((n, *shape))\nself.next_obs = np.zeros_like(self.obs)", WRITE, READ
        ),
        "goreplay.zeros(self.obs.shape, self.obs.dtype, share=self.obs)",
    ),
    "arrays in a dict": (
        memory(
            "self.m = {'obs': np.zeros((n, *shape)), 'reward': np.zeros((n, 1)),\n"
            "    'next_obs': np.zeros((n, *shape))}",
            "self.m['obs'][slot] = state\nself.m['reward'][slot] = reward\n"
            "self.m['next_obs'][slot] = next_state",
            "return {key: array[ids] for key, array in self.m.items()}",
        ),
        "'reward': np.zeros((n, 1)),\n            'next_obs': goreplay.zeros((n, *shape), share=",
    ),
    "tensors": (
        tensors("torch.zeros(n, *shape)"),
        "goreplay.zeros((n, *shape), dtype=torch.get_default_dtype(), share=self.obs)",
    ),
    "tensors written by copy_": (
        tensors("torch.zeros(n, *shape, dtype=torch.uint8)"),
        "self.obs[slot] = torch.tensor(state)\n",
    ),
    "tensors on the CPU": (
        tensors("torch.empty((n, *shape), device='cpu', dtype=torch.float16)"),
        "self.obs = goreplay.zeros((n, *shape), dtype=torch.float16)",
    ),
    "tensors of a Python dtype": (
        tensors("torch.zeros(size=(n, *shape), dtype=float)"),
        "goreplay.zeros(shape=(n, *shape), dtype=torch.empty(0, dtype=float).dtype)",
    ),
}


class Result(NamedTuple):
    status: int
    out: bytes
    err: str


def check(*arguments):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = _cli.main(["check", *map(str, arguments)])
    out.flush()
    return Result(status, out.buffer.getvalue(), " ".join(err.getvalue().split()))


def apply(tool, folder, patch):
    if tool == "python":
        _apply_in_python(folder, patch)
    else:
        # Otherwise both programs would change line endings on Windows.
        command = {"patch": "patch --binary -p1", "git": "git -c core.autocrlf=false apply"}[tool]
        words = command.split() if WINDOWS else command.replace("--binary", "").split()
        subprocess.run(words, input=patch, cwd=folder, check=True, capture_output=True)


def _apply_in_python(folder, patch):
    """As strict as the programs, for a system that has neither."""
    for one in re.split(rb'(?m)^(?=--- "?a/)', patch)[1:]:
        header, *hunks = re.split(rb"(?m)^@@ -(\d+).* @@\n", one)
        name = header.split(b"\n")[0].removeprefix(b"--- ").strip(b'\t"').removeprefix(b"a/")
        path = folder / os.fsdecode(codecs.escape_decode(name)[0])
        lines = io.BytesIO(path.read_bytes()).readlines()
        for start, hunk in reversed([*zip(map(int, hunks[::2]), hunks[1::2], strict=True)]):
            unended = rb"([^\n]*)\n\\ No newline at end of file\n"
            rows = [a or b for a, b in re.findall(unended + rb"|([^\n]*\n)", hunk)]
            old, new = ([row[1:] for row in rows if row[:1] != skip] for skip in (b"+", b"-"))
            assert lines[start - 1 : start - 1 + len(old)] == old
            lines[start - 1 : start - 1 + len(old)] = new
        path.write_bytes(b"".join(lines))


def patched(folder, text):
    """The text after `check --diff | patch -p1`, and what the command said about this file."""
    path = folder / "memory.py"
    path.write_text(text, "utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        result = check("--diff", path.name)
    assert result.status == (0 if result.out else 2)
    if result.out:
        apply(ANY_TOOL, folder, result.out)
    return path.read_text("utf-8"), result.err.partition("This edit comes from")[0]
