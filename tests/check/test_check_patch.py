"""`goreplay check --diff` prints a patch that both tools apply, and that changes nothing else."""

import subprocess
import sys

import pytest

from support.check_kit import ANY_TOOL, apply, check
from support.platforms import POSIX_FILES, SYMLINKS, case, program

TEXT = """import random

class Memory:
    def __init__(self):
        self.name, self.steps = "é", []
    def push(self, step):
        self.steps.append(step)
    def sample(self):
        return random.choice(self.steps)
"""
AFTER = TEXT.replace("[]", "goreplay.List()").replace("random\n", "random\nimport goreplay\n")
TOOLS = pytest.mark.parametrize(
    "tool", [*(case(name, needing=program(name)) for name in ("patch", "git")), "python"]
)


def ending_in_the_edit(text):
    lines = text.splitlines(keepends=True)
    return "".join(lines[:-6] + lines[-4:] + lines[-6:-4]).rstrip().encode()


@TOOLS
@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("self):\n", "self):\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: f"#!/bin/python\n# coding: latin-1\n{text}".encode("latin-1"),
        lambda text: f"# coding: gbk\n{text}".replace("é", "经验").encode("gbk"),
        lambda text: text.replace("    ", "\t").encode(),
        lambda text: text.replace("class", "\f\n# \u2028\nclass").replace("é", "😀\\d").encode(),
        lambda text: text.rstrip().encode(),
        ending_in_the_edit,
    ],
    ids=["plain", "crlf", "cr", "mixed", "bom", "latin-1", "gbk", "tabs", "odd", "unended", "last"],
)
def test_every_other_byte_stays(encode, tool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "memory.py").write_bytes(encode(TEXT))
    result = check("--diff", "memory.py")
    assert result.status == 0
    assert result.err.startswith("This edit comes from reading the code")
    assert result.err.endswith("goreplay check --run your_program.py [its arguments]")
    apply(tool, tmp_path, result.out)
    assert (tmp_path / "memory.py").read_bytes() == encode(AFTER)
    assert [path.name for path in tmp_path.iterdir()] == ["memory.py"]


@TOOLS
@pytest.mark.parametrize(
    "name", ["dqn/memory.py", "my dqn/my é.py", case('é/a"b\\.py', needing=POSIX_FILES)]
)
@pytest.mark.parametrize("below_root", [False, True])
def test_paths(name, below_root, tool, tmp_path, monkeypatch):
    if tool == "git":
        subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    folder = tmp_path / "src" if below_root else tmp_path
    (folder / name).parent.mkdir(parents=True)
    monkeypatch.chdir(folder)
    for spelling in (name, f"./{name}", folder / name):
        (folder / name).write_text(TEXT, "utf-8")
        apply(tool, folder, check("--diff", spelling).out)
        assert (folder / name).read_text("utf-8") == AFTER


@SYMLINKS
@TOOLS
def test_a_link_to_a_file_elsewhere(tool, tmp_path, monkeypatch):
    for name in ("here", "there"):
        (tmp_path / name).mkdir()
    (tmp_path / "there/memory.py").write_text(TEXT, "utf-8")
    (tmp_path / "here/link.py").symlink_to("../there/memory.py")
    monkeypatch.chdir(tmp_path / "here")
    result = check("--diff", "link.py")
    assert f"apply this patch in {tmp_path / 'there'} " in result.err
    apply(tool, tmp_path / "there", result.out)
    assert (tmp_path / "there/memory.py").read_text("utf-8") == AFTER


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("", "import goreplay\n"),
        ('"""Doc."""\n@decorated\n', '"""Doc."""\nimport goreplay\n@decorated\n'),
        (
            "from __future__ import (\n  annotations)\n",
            "from __future__ import (\n  annotations)\nimport goreplay\n",
        ),
        ("import a; x = (\n1)\n", "import a; x = (\n1)\nimport goreplay\n"),
        (
            "from __future__ import division; x = 1\n",
            "from __future__ import division; x = 1\nimport goreplay\n",
        ),
        ("import a\nx = 1\n", "import a\nimport goreplay\nx = 1\n"),
        ("import goreplay\n", "import goreplay\n"),
    ],
)
def test_where_the_import_goes(start, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    body = TEXT[TEXT.index("class") :] + "import random\n"
    (tmp_path / "memory.py").write_text(start + body, "utf-8")
    apply(ANY_TOOL, tmp_path, check("--diff", "memory.py").out)
    assert (tmp_path / "memory.py").read_text("utf-8") == expected + body.replace(
        "[]", "goreplay.List()"
    )


@pytest.mark.parametrize("data", [b"", b"class (:", b"\xff", b"\0", b"# coding: nothing\n"])
def test_with_no_patch_stdout_is_empty(data, tmp_path):
    (tmp_path / "memory.py").write_bytes(data)
    result = check("--diff", tmp_path / "memory.py")
    assert (result.status, result.out) == (2, b"")
    assert "memory.py" in result.err


@pytest.mark.parametrize(("options", "status"), [(["--diff"], 0), ([], 2)])
def test_the_edit_needs_no_torch_and_runs_nothing(options, status, tmp_path):
    (tmp_path / "memory.py").write_text(TEXT + "open('ran', 'w')\n", "utf-8")
    program = "import sys, goreplay._cli as c; sys.modules['torch'] = None; sys.exit(c.main())"
    command = [sys.executable, "-c", program, "check", *options, "memory.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert done.returncode == status
    assert b"goreplay.List()" in done.stdout
    assert not (tmp_path / "ran").exists()
