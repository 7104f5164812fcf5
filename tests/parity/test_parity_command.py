"""`goreplay check`."""

import re
import subprocess
import sys

import pytest

from goreplay import ReplayMemory, _cli
from goreplay._cli.check import importing
from goreplay.testing import _families, _play, _verdict, assert_parity
from support.parity_originals import needs_originals, users_copy

pytest.importorskip("torch")

OURS = "from goreplay.compat import replay_memory, td_memory\n"
# A copy of td_memory's class, which needs the name `Base` from somewhere.
COPY = "\nclass A(Base): pass\n"
BASE = f"{OURS}Base = td_memory.ReplayMemory\n"
TUTORIAL = """
import collections, random
Step = collections.namedtuple("Step", "state action next_state reward")
class Memory:
    def __init__(self, capacity):
        self.steps = collections.deque(maxlen=capacity)
    def push(self, *step):
        self.steps.append(Step(*step))
    def sample(self, count):
        return random.sample(self.steps, count)
"""


@pytest.fixture
def check(capsys):
    def run(path):
        status = _cli.main(["check", str(path)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(_verdict, "SCENARIOS", 5)  # these tests are not about what they find

    def run(text, name="memory.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return run


@needs_originals
@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("replay_memory", ["of one step", "index len(memory)", "`count`"]),
        ("td_memory", ["`segment`", "`count`"]),
        ("prioritized_memory", ["len()", "hangs", "float32"]),
        ("mxnet_memory", ["oldest step", "hangs", "action_dim", "copy()"]),
        ("utils_memory", ["wrap around", "every weight 0"]),
    ],
)
def test_every_original_passes_with_its_faults_named(name, faults, check, tmp_path):
    status, out, _ = check(users_copy(tmp_path, name))
    assert status == 0, out
    lines = [line.strip() for line in out.splitlines()]
    expected = [f"from {x.path} import {x.name}" for x in _families.FAMILIES if x.module == name]
    assert [line for line in lines if line.startswith("from")] == expected
    named = [line for line in lines if line.startswith("Known fault")]
    assert all(words in line for words, line in zip(faults, named, strict=True)), out
    assert "Note" not in out


@needs_originals
@pytest.mark.parametrize(
    ("edit", "drifted"),
    [
        (("alpha = 0.5", "alpha = 0.6"), "PrioritizedReplayBuffer"),
        ((r"% self.capacity", "% max(self.capacity - 1, 1)"), "ReplayMemory"),
        ((r"(?<= state_list = \[)torch.zeros_like\(s0\)", "state_list[0]"), "ReplayMemory"),
    ],
    ids=["alpha", "ring", "padding"],
)
def test_a_drifted_copy_fails_and_its_neighbours_pass(edit, drifted, check, tmp_path):
    status, out, _ = check(users_copy(tmp_path, "replay_memory", [edit]))
    assert status == 1
    assert re.findall(r"(\w+) differs from", out) == [drifted]
    assert out.count("matches in") == 2
    assert f"import {drifted}\n" not in out


def test_renamed_classes_are_found_by_their_methods(check, write):
    status, out, _ = check(
        write(
            f"{OURS}class A(td_memory.ReplayMemory): pass\n"
            "class B(replay_memory.PrioritizedReplayBuffer_slow):\n"
            "    def __len__(self): return self.count\n"
            "class Agent: pass\nAlias = A\n"
        )
    )
    assert status == 0
    assert [line.strip() for line in out.splitlines() if " import " in line] == [
        "from goreplay.compat.td_memory import ReplayMemory as A",
        "from goreplay.compat.replay_memory import PrioritizedReplayBuffer_slow as B",
    ]


def test_siblings_and_relative_imports_work_and_leave_no_trace(check, write, tmp_path):
    write("", "__init__.py")
    write(f"{OURS}Base = td_memory.ReplayMemory", "utils.py")
    path = write("import utils\nfrom .utils import Base\nclass A(Base): pass")
    before = list(sys.path), list(sys.argv), set(tmp_path.iterdir())
    assert check(path)[0] == 0
    assert (sys.path, sys.argv, set(tmp_path.iterdir())) == before
    assert "utils" not in sys.modules


def test_relative_imports_work_in_a_folder_that_is_no_package(check, write, tmp_path):
    write(f"{OURS}Base = td_memory.ReplayMemory", "utils.py")
    assert check(write("from .utils import Base\nclass A(Base): pass"))[0] == 0
    assert not [name for name in sys.modules if name.startswith(tmp_path.name)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"from no_such_module import Base{COPY}", "cannot be found: no_such_module"),
        (f"from os.no_such_module import Base{COPY}", "No module named 'os.no_such_module'"),
        ("class (:", "SyntaxError"),
        (f"import sys\nBase = sys.exit(0){COPY}", "SystemExit"),
    ],
)
def test_a_file_that_cannot_be_checked(text, message, check, write):
    path = write(text)
    status, out, err = check(path)
    assert (status, out) == (2, "")
    assert message in err
    assert str(path) in err
    assert "goreplay check --run" in err


@pytest.mark.parametrize(
    ("text", "status", "answer"),
    [
        ("class Agent:\n    def push(self): pass", 2, "has no replay storage that can be found"),
        (TUTORIAL.replace("push", "add"), 2, "Keep your code, and move self.steps into goreplay:"),
        (TUTORIAL, 1, "Keep your code, and move self.steps into goreplay:"),
        (TUTORIAL + "    def n(self): self.steps.index(0)", 1, "can replace safely"),
        (BASE + COPY, 0, "Change the import: goreplay has a class that matches A."),
    ],
)
def test_the_answer_comes_first_and_the_next_step_last(text, status, answer, check, write):
    result, out, err = check(write(text))
    assert (result, err) == (status, "")
    assert answer in out.splitlines()[0]
    assert out.endswith("    goreplay check --run your_program.py [its arguments]\n")
    assert ("may cost time" in out) == ("Keep" in answer)


def test_an_import_that_never_ends(check, write, monkeypatch):
    monkeypatch.setattr(importing, "TIMEOUT", 0.2)
    status, _, err = check(write(f"def spin():\n    while True: len('')\nBase = spin(){COPY}"))
    assert status == 2
    assert "did not finish" in err


def test_a_path_that_is_no_file(check, tmp_path):
    for path, message in [(tmp_path / "absent.py", "does not exist"), (tmp_path, "is not a file")]:
        status, _, err = check(path)
        assert status == 2
        assert message in err


def test_the_exit_status_reaches_the_shell(write):
    path = write(f"{OURS}class A(replay_memory.ReplayMemory):\n    def __len__(self): return 0")
    command = [sys.executable, "-m", "goreplay", "check", path.name]
    done = subprocess.run(command, cwd=path.parent, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert "yours:    0\n" in done.stdout


@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [
        ("capacity):", "capacity, seed):", "yours:    __init__(capacity, seed)"),
        ("*step):", "step):", "yours:    push(step)"),
        ("self, count):", "self, *, count: int):", "yours:    sample(*, count)"),
        ("reward", "reward done", "Operation 1 raised TypeError"),
        ("return random", "a, b, c, d, e = self.steps[0]; random", "Operation 2 raised Value"),
    ],
)
def test_another_interface_is_no_difference_and_gets_an_edit(old, new, shown, check, write):
    status, out, _ = check(write(text := TUTORIAL.replace(old, new)))
    assert status == 2
    assert "differs" not in out
    assert "goreplay.compat" not in out
    exec(text, namespace := {})
    with pytest.raises(AssertionError, match=re.escape(shown)):
        assert_parity(namespace["Memory"], ReplayMemory)
    assert "+ self.steps = goreplay.deque(maxlen=capacity)" in out


def test_a_class_whose_signatures_do_not_fit_is_never_called(check, write, tmp_path):
    called = tmp_path / "called"
    text = TUTORIAL.replace("*step):", "step):")
    check(write(text.replace("capacity):", f"capacity):\n        open({str(called)!r}, 'w')")))
    assert not called.exists()


def test_a_match_beside_another_interface_is_not_status_0(check, write):
    status, out, _ = check(write(BASE + COPY + TUTORIAL.replace("*step):", "step):")))
    assert (status, out.count("matches in")) == (2, 1)


def test_a_class_that_differs_gets_an_edit_too(check, write):
    status, out, _ = check(write(TUTORIAL))
    assert status == 1
    assert "GOREPLAY_VERIFY=1" in out


@needs_originals
def test_a_class_that_matches_gets_no_edit(check, tmp_path, write):
    assert "goreplay.List" not in check(users_copy(tmp_path, "replay_memory"))[1]


def test_a_training_script_is_not_run(check, write):
    script = f"""
import no_such_plotting_library as plt, sys
env = sys.exit("an environment was made")
{BASE}{COPY}
class Agent(sys.Agent):
    def act(self):
        return env
memory = A(8)
for Base in sys.exit("the loop ran"):
    pass
if __name__ == "__main__":
    Base = sys.exit("main ran")
sys.exit("the end ran")
"""
    status, _, err = check(write(script))
    assert (status, err) == (0, "")


@pytest.mark.parametrize(
    "setting",
    [
        "A.limit = 5",
        "setattr(A, 'limit', 5)",
        "LIMITS['a'] = 5",
        "LIMITS.update(a=5)",
        "if True:\n    LIMITS = {'a': 5}",
        "try:\n    import no_such_module\nexcept ImportError:\n    LIMITS = {'a': 5}",
        "try:\n    import no_such_module\n    LIMITS = {}\nexcept ImportError:\n    A.limit = 5",
    ],
)
def test_what_configures_a_class_is_run(setting, check, write):
    text = f"""{BASE}
LIMITS = {{}}
class A(Base):
    limit = 1000
    def __init__(self, max_memory=1000):
        super().__init__(min(max_memory, self.limit, *LIMITS.values()))
"""
    assert check(write(text + setting))[0] == 1


@pytest.mark.parametrize(
    ("base", "line"),
    [
        ("dqn/utils.py", "from dqn.utils import Base"),
        ("common.py", "from common import Base"),
        ("common/base.py", "from ..common.base import Base"),
        ("lib/base.py", "import sys\nsys.path.append('lib')\nfrom base import Base"),
    ],
)
def test_a_file_imports_from_the_projects_root(base, line, check, write, tmp_path, monkeypatch):
    write(BASE, base)
    write("", "dqn/dqn.py")  # which hides the folder from a script that is run inside it
    write(line + COPY, "dqn/memory.py")
    monkeypatch.chdir(tmp_path)
    assert check("dqn/memory.py")[::2] == (0, "")
    assert not {"dqn", "common"} & set(sys.modules)
    sys.modules.pop("base", None)


def test_an_import_error_names_the_real_folder(check, write):
    _, _, err = check(write(f"from .absent import Base{COPY}", "agents/memory.py"))
    assert "No module named 'agents.absent'" in err


def test_a_missing_library_that_the_memory_does_not_use(check, write):
    write("from .memory import A", "arena/__init__.py")
    write("import mxnet as mx\nimport mxnet.ndarray as nd\ncontext = mx.cpu()", "arena/utils.py")
    text = """
import mxnet as mx
from goreplay.compat import mxnet_memory
from .utils import *
class A(mxnet_memory.ReplayMemory):
    contexts = context, mx.gpu()
"""
    status, out, _ = check(write(text, "arena/memory.py"))
    assert status == 0
    assert "memory.rng = " in out
    assert "mxnet" not in sys.modules


def test_a_missing_library_that_the_memory_uses_gives_no_verdict(check, write):
    text = f"""{BASE}
import no_such_module
class A(Base):
    def get_memory(self, count):
        try:
            return no_such_module.sample(count)
        except ImportError:
            return super().get_memory(count)
"""
    status, out, err = check(write(text))
    assert (status, out) == (2, "")
    assert "cannot be found: no_such_module" in err


def test_names_that_numpy_has_removed_are_lent_and_taken_back(check, write):
    text = f"{BASE}import numpy as np\nclass A(Base):\n    slots = np.empty(1, np.object)"
    assert check(write(text))[0] == 0
    assert "object" not in vars(sys.modules["numpy"])


@pytest.mark.parametrize("failure", ["raise RecursionError", "while True: len('')"])
@pytest.mark.parametrize(
    ("module", "name", "method"),
    [
        ("td_memory", "ReplayMemory", "add_memory"),
        ("prioritized_memory", "PrioritizedReplayMemory", "append"),
        ("utils_memory", "Prioritized_ReplayMemory", "push"),
        ("replay_memory", "PrioritizedReplayBuffer_slow", "push"),
    ],
)
def test_a_tree_that_fails_at_capacity_1(module, name, method, failure, check, write, monkeypatch):
    monkeypatch.setattr(_play, "KNOWN_HANG", 0.1)
    monkeypatch.setattr(_verdict, "SCENARIOS", 40 if module == "td_memory" else 1)
    text = f"""
from goreplay.compat.{module} import {name} as Base
class {name}(Base):
    def {method}(self, *step):
        super().{method}(*step)
        if (self.tree if "tree" in dir(self) else self.memory).capacity == 1:
            {failure}
"""
    status, out, _ = check(write(text))
    assert status == 0, out
    assert "capacity of 1" in out


def test_a_file_that_has_had_its_edit_is_told_so(check, write):
    edited = "import goreplay" + TUTORIAL.replace("collections.deque", "goreplay.deque")
    assert "already imports goreplay" in check(write(edited))[1]
