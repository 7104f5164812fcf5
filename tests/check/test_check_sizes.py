"""The work of `goreplay check` grows no faster than the file, however deep or repetitive it is."""

import ast
import sys

import pytest

from goreplay._cli.check import compare, needed, patch, plan, report
from goreplay._cli.check.code import Code
from goreplay._cli.check.source import Source
from support.check_kit import APPEND, DEQUE, DRAW, IMPORTS, STEP, arrays, check, memory, patched

CLASS = memory(DEQUE, APPEND, DRAW, imports="")
ARRAYS = arrays("np.zeros((n, *shape))", imports="")
SCRIPT = "memory = collections.deque(maxlen=9)\nstate = env.reset()\n"
USE = f"memory.append({STEP})\nbatch = random.sample(memory, 2)\n"
# A start, and a piece that is repeated, in which @ is its number and ^ the number before.
FILES = {
    "classes": ("", CLASS.replace("Memory", "Memory@")),
    "classes of arrays": ("", ARRAYS.replace("Memory", "Memory@")),
    "classes and their callers": (
        "",
        CLASS + "m = Memory(1, 2)\nm.add(s, 0, 0, s)\nbatch = m.sample(2)\nother.sample(2)\n",
    ),
    "a class that extends itself": (CLASS, CLASS.replace("Memory", "Memory(Memory)")),
    "a line of heirs": (CLASS, "class Memory@(Memory^):\n    def push(self): self.sample(1)\n"),
    "subclasses": (CLASS, CLASS.replace("Memory", "Memory@(Memory)")),
    "class attributes": ("", "class A@:\n    kept = []\n    def f(self): self.kept.append(1)\n"),
    "calls": (CLASS + "m = Memory(1, 2)\n", "m.add(s, 0, 0, s)\nlearn(m.sample(@))\n"),
    "functions": (SCRIPT + USE + "def f(x): return x\n", "def f@(x): return f^(x)\nf@(batch)\n"),
    "uses of one value": (SCRIPT, USE),
    "uses of one attribute": (SCRIPT + "a.s = 0\n", USE.replace("(state", "(a.s")),
    "assignments": (SCRIPT, "state = state[1:]\n" + USE),
    "assignments that may not run": (SCRIPT, "if a:\n    state = state[1:]\n" + USE),
    "assignments in a loop": (SCRIPT + USE + "while a:\n", "    if a: batch = batch[1:]\n"),
    "indices": (SCRIPT + f"memory.append({STEP})\ni = random.random()\n", "i += memory[i][0]\n"),
    "resets": ("", "memory = []\nmemory = memory[-9:]\n" + USE),
    "entries": ("d = {}\n", f"d['k@'] = []\nd['k@'].append({STEP})\nrandom.choice(d['k@'])\n"),
    "trees": ("", "a.tree = SumTree(9)\na.tree.get(1)\n"),
}


def work(path):
    """The lines of Python that it takes to find, compare and print the edit."""
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    source, before = Source(path), sys.gettrace()
    sys.settrace(trace)
    try:
        code = Code(source.tree)
        found = plan.make(source, code)
        needed.module(code, list(compare._possible_copies(code)))
        list(report.paragraphs(found, code, []))
        patch.unified(path, path.parent, source.data, source.edited(found.changes[0].edits))
    finally:
        sys.settrace(before)
    return count


def repeated(name, times):
    start, piece = FILES[name]
    pieces = (piece.replace("@", str(i + 1)).replace("^", str(i or "")) for i in range(times))
    return IMPORTS + start + "".join(pieces)


@pytest.mark.parametrize("name", FILES)
def test_three_times_the_file_takes_three_times_the_work(name, tmp_path):
    path, counts = tmp_path.resolve() / "memory.py", []
    for times in (35, 105):
        path.write_text(repeated(name, times))
        counts.append(work(path))
    assert counts[1] < 3.2 * counts[0]


DEEP = {
    "a sum": lambda n: "state = " + " + ".join(["state"] * n),
    "a sum with an array": lambda n: "a.obs = np.zeros(3)" + " + 1" * n,
    "methods": lambda n: "state = state" + ".view()" * (n // 2),
    "attributes": lambda n: "state = a" + ".b" * n + "\na" + ".b" * n + " = []",
    "indices": lambda n: "x = []\nx" + "[0]" * n + " = 1",
    "a quoted use": lambda n: "pickle.dump(memory, 1" + " + 1" * n + ")",
    "a shape": lambda n: "a.obs = np.zeros((9, 1" + " * 1" * n + "))\na.obs[0] = a.obs[rand()]",
    "elif": lambda n: "if a: pass\n" + "elif a: state = a.b\n" * (n // 2),
    "if-else": lambda n: "state = " + "a if a else " * (n // 2) + "a",
    "copies of arrays": lambda n: (
        "a.x0 = np.zeros(3)\n"
        + "".join(f"a.x{i + 1} = np.zeros_like(a.x{i})\n" for i in range(n // 2))
    ),
}


@pytest.mark.parametrize("name", DEEP)
def test_deep_code_is_followed(name, tmp_path):
    text = f"{IMPORTS}{SCRIPT}{DEEP[name](1500)}\n{USE}"
    compile(text, "memory.py", "exec")
    assert "memory = goreplay.deque(" in patched(tmp_path, text)[0]
    code = Code(Source(tmp_path / "memory.py").tree)
    assert needed.module(code, [ast.parse("class state: pass").body[0]]).body


def test_a_deep_class_is_compared(tmp_path):
    pytest.importorskip("torch")
    total = " + ".join(["1"] * 1100)
    (tmp_path / "memory.py").write_text(
        f"class A:\n    def push(self): return {total}\n    def sample(self): pass"
    )
    result = check(tmp_path / "memory.py")
    assert (result.status, result.err) == (2, "")


@pytest.mark.parametrize(
    ("name", "size", "limit"), [("a.py", 2_000_001, "2 MB"), ("a.ipynb", 100_000_001, "100 MB")]
)
def test_a_file_past_the_limit_is_not_read(name, size, limit, tmp_path):
    with open(tmp_path / name, "wb") as file:
        file.truncate(size)
    result = check(tmp_path / name)
    assert result.status == 2
    assert f"over the limit of {limit}" in result.err


def test_code_too_deep_for_python_is_refused(tmp_path):
    assert "cannot read" in patched(tmp_path, "x = " + "-" * 50_000 + "1")[1]


def test_many_lists_through_the_same_long_code_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("goreplay._cli.check.code._SPARE_STEPS", 0)
    lists = "".join(f"x{i} = []\nshow(x{i})\n" for i in range(200))
    text = "def show(x):\n" + "    len(x)\n" * 200 + lists
    assert "too many of the file's lists" in patched(tmp_path, text)[1]
