"""`goreplay check`."""

import subprocess
import sys

import pytest

from goreplay import _cli
from goreplay.testing import _families, _files, _verdict
from support.parity_originals import needs_originals, users_copy

pytest.importorskip("torch")

OURS = "from goreplay.compat import replay_memory, td_memory\n"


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
    assert [line.split()[0] for line in out.splitlines() if "differs from" in line] == [drifted]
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
    assert [line.strip() for line in out.splitlines() if "import" in line] == [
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


def test_relative_imports_work_in_a_folder_that_is_no_package(check, write):
    write(f"{OURS}Base = td_memory.ReplayMemory", "utils.py")
    assert check(write("from .utils import Base\nclass A(Base): pass"))[0] == 0
    assert not [name for name in sys.modules if name.startswith("_goreplay_")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("import no_such_module", "ModuleNotFoundError: No module named 'no_such_module'"),
        ("class (:", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("class Agent:\n    def push(self): pass", "defines no class that goreplay knows"),
        ("from goreplay import ReplayMemory", "defines no class that goreplay knows"),
    ],
)
def test_a_file_that_cannot_be_checked(text, message, check, write):
    path = write(text)
    status, out, err = check(path)
    assert (status, out) == (2, "")
    assert message in err
    assert str(path) in err


def test_an_import_that_never_ends(check, write, monkeypatch):
    monkeypatch.setattr(_files, "IMPORT_TIMEOUT", 0.2)
    status, _, err = check(write("while True: len('')"))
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
