"""Finds the code blocks of every page, and runs the Python among them.

A page runs from top to bottom in one namespace, as a notebook does. The README's blocks each start
afresh, since readers copy just one, and a block that starts processes runs alone, as a script.
"""

import os
import re
import sys
import tempfile
import textwrap
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import goreplay
from support.platforms import CAN_SHARE
from support.safety_kit import run_python

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
FENCED = re.compile(r"(?ms)^[ >]*(```+|~~~+)([^\n]*)\n(.*?)^[ >]*\1$")

# A word in a block's imports, and the module without which the block is skipped.
NEEDS = {
    **{name: name for name in ("gymnasium", "minari", "ray", "safetensors", "torch")},
    "cleanrl": "torch",
    "pettingzoo": "pettingzoo",
    "sb3": "stable_baselines3",
    "stable_baselines3": "stable_baselines3",
    "tensordict": "support.torchrl_kit",
    "torchrl": "support.torchrl_kit",
}


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    code: str

    @property
    def imports(self):
        """The words of its import statements."""
        lines = re.findall(r"(?m)^ *(?:from|import) .*", self.code)
        return re.findall(r"\w+", " ".join(lines))

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def _blocks_of(page):
    text = page.read_text(encoding="utf-8")
    for found in FENCED.finditer(text):
        line = text.count("\n", 0, found.start(3))
        yield Block(page, line, found[2], textwrap.dedent(found[3]))


BLOCKS = [block for page in PAGES for block in _blocks_of(page)]
PYTHON = [block for block in BLOCKS if block.language == "python"]


def run(page, last=None):
    """Run a page's Python, up to the block `last`, in a temporary folder. Return its names."""
    names = {}
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for block in (block for block in PYTHON if block.page == page):
            _prepare(block, patch)
            if page.name == "README.md":
                names = {}
            if "ray" in block.imports or "__main__" in block.code:
                _run_alone(block)
            else:
                _run_in(names, block)
            if block == last:
                break
    return names


def names_after(text):
    """The names that a page has defined after the one block, on any page, that has this text."""
    (block,) = (block for block in PYTHON if text in block.code)
    return run(block.page, block)


def _prepare(block, patch):
    """Skip a block that cannot run here, and supply what its reader is assumed to have."""
    for word in block.imports:
        if word in NEEDS:
            pytest.importorskip(NEEDS[word])
    if "device=" in block.code:
        pytest.importorskip("torch")
    if not CAN_SHARE and re.search("shared=True|directory=", block.code):
        pytest.skip("needs shared buffers")
    if "replay_memory" in block.imports:
        theirs = SimpleNamespace(ReplayMemory=type("ReplayMemory", (goreplay.ReplayMemory,), {}))
        patch.setitem(sys.modules, "replay_memory", theirs)
    if "minari" in block.imports and "MINARI_DATASETS_PATH" not in os.environ:
        patch.setenv("MINARI_DATASETS_PATH", os.getcwd())
        store_maze()


def _run_in(names, block):
    # The empty lines make a traceback point into the page.
    exec(compile("\n" * block.line + block.code, str(block.page), "exec"), names)
    for test in re.findall(r"(?m)^def (test_\w+)", block.code):
        names[test]()


def _run_alone(block):
    # Only goreplay's own way to start Ray keeps it from asking clouds' metadata addresses.
    assert "ray.init(" not in block.code, f"{block}: leave it to the buffer to start Ray"
    Path("script.py").write_text("\n" * block.line + block.code, encoding="utf-8")
    if uses_ray := "ray" in block.imports:
        done = run_python("from support.watched_ray import run; run('script.py')", RAY_ADDRESS="")
    else:
        done = run_python("import runpy; runpy.run_path('script.py', run_name='__main__')")
    assert done.returncode == 0, f"{block}: {done.stderr}"
    assert uses_ray or not done.stderr, f"{block}: {done.stderr}"


def store_dataset(episodes, **options):
    """Write a Minari data set of these episodes, under the name that the manual loads."""
    import minari

    (name,) = {x for block in PYTHON for x in re.findall(r'load_dataset\("(.*?)"', block.code)}
    buffers = [minari.data_collector.EpisodeBuffer(**episode) for episode in episodes]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is (set to )?None")
        minari.create_dataset_from_buffers(name, buffers, **options)


def store_maze():
    """A data set of three episodes whose observations are dicts. Returns their states."""
    from gymnasium.spaces import Box, Dict

    states, box = np.random.default_rng(0).random((3, 6, 2)), Box(-1, 1, (2,), np.float64)
    episodes = [
        {
            "observations": {"observation": x, "goal": -x},
            "actions": x[1:].astype(np.float32),
            "rewards": [1.0] * 5,
            "terminations": [False] * 5,
            "truncations": [False] * 4 + [True],
        }
        for x in states
    ]
    space = Dict({"observation": box, "goal": box})
    store_dataset(episodes, observation_space=space, action_space=Box(-1, 1, (2,)))
    return states
