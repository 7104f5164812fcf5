"""The originals in GOREPLAY_ORIGINALS: as they are, corrected, or as a user's own folder."""

import importlib.util
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from goreplay.testing import _families

_BESIDE_THE_REPOSITORY = Path(__file__).resolve().parents[3] / "shared" / "reference"
REFERENCE = Path(os.environ.get("GOREPLAY_ORIGINALS") or _BESIDE_THE_REPOSITORY)
if os.environ.get("GOREPLAY_ORIGINALS") and not (REFERENCE / "originals").is_dir():
    raise FileNotFoundError(f"GOREPLAY_ORIGINALS is {REFERENCE}, which has no folder 'originals'")


def label(family):
    return f"{family.module}.{family.name}"


every_family = pytest.mark.parametrize("family", _families.FAMILIES, ids=label)
needs_originals = pytest.mark.skipif(not REFERENCE.is_dir(), reason="needs the originals")


def reference():
    """The folder as a package, whatever it is called."""
    if "reference" not in sys.modules:
        spec = importlib.util.spec_from_file_location("reference", REFERENCE / "__init__.py")
        sys.modules["reference"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["reference"])
    return sys.modules["reference"]


def source(name, edits=()):
    """An original's text, with each (pattern, replacement) applied at its first match."""
    text = (REFERENCE / "originals" / f"{name}.py").read_text()
    for pattern, replacement in edits:
        text, found = re.subn(pattern, replacement, text, count=1, flags=re.MULTILINE)
        assert found, f"{pattern} is not in {name}"
    return text


def original(family, edits=()):
    return getattr(_load(family.module, edits), family.name)


def corrected(family, edits=()):
    """The original, patched at each place where goreplay corrects it and nowhere else."""
    module = _load(family.module, [*_CORRECTIONS[family.module], *edits])
    vars(module).update(is_stored=_is_stored, need_window=_need_window, fail=_fail)
    if family.module == "prioritized_memory":
        module.SegmentTree = _in_float64(module.SegmentTree)
    if family.module == "utils_memory":
        module.SumTree = _with_positive_min(module.SumTree)
    return getattr(module, family.name)


def _load(name, edits):
    module = reference().load(name)
    if edits:
        exec(compile(source(name, edits), f"edited {name}", "exec"), vars(module))
    return module


def _before(start, *lines):
    """An edit that inserts lines above the first that starts with the pattern."""
    return rf"^( +)(?={start})", "".join(rf"\1{line}\n" for line in lines) + r"\1"


_CORRECTIONS = {
    "replay_memory": [
        _before("priority_segment", "total_priority = total_priority or self._sumTree.sum()"),
        (r"<=(?=len)", "<"),
        (r"max(?=\(self.count)", "min"),
    ],
    "td_memory": [
        (r"segment(?= = random)", "mass"),
        (r"(?<=get\()segment", "mass"),
        ("<=", "<"),
    ],
    "prioritized_memory": [
        (r"len\(self.tree\)", "self.tree.stored()"),
        _before("segment = ", "p_total > 0 or fail()"),
    ],
    "utils_memory": [_before(r"self.__m_states\[self", "-129 < reward < 128 or fail()")],
    "mxnet_memory": [
        _before(r"self.actions = ", "action_dim = self.action_dim"),
        _before(r"self.actions\[self", "action = numpy.reshape(action, self.action_dim)"),
        (", ::]", "]"),
        *[("counter = 0", "counter = need_window(self)")] * 4,
        _before(r"states\[counter \+", "is_stored(self, first_index) or fail()"),
        _before(
            r"states\[counter\+",
            "if not is_stored(self, thisid):",
            "    counter or fail()",
            "    oldest = self.top - self.size",
            "    thisid = oldest + self.rng.randint(self.size - self.history_length - 1)",
            "    continue",
        ),
        _before(r"states\[counter\]", "if not is_stored(self, index - 1): continue"),
    ],
}


def _fail():
    raise ValueError("corrected: refused")


def _is_stored(memory, first):
    age = (first - (memory.top - memory.size)) % memory.memory_size
    return age + memory.history_length < memory.size


def _need_window(memory):
    slots = np.arange(memory.top - memory.size, memory.top)
    ends, history = memory.terminate_flags[slots], memory.history_length
    if all(ends[first : first + history].any() for first in range(memory.size - history)):
        _fail()
    return 0


def _in_float64(tree):
    class Float64Tree(tree):
        def __init__(self, capacity):
            super().__init__(capacity)
            self.nodes = self.nodes.astype(np.float64)

        def stored(self):
            return sum(item is not None for item in self.items)

    return Float64Tree


def _with_positive_min(tree):
    class PositiveMinTree(tree):
        def min(self, size):
            return min(leaf for leaf in self.nodes[self.first_leaf :] if leaf > 0)

    return PositiveMinTree


# What each original expects to find around it in the project that it comes from.
_SIBLINGS = {
    "utils.py": "from trees import *\nSumTree = SlowBufferTree\n"
    "def get_numpy_rng(): return np.random.RandomState(1)\n",
    "SumTree.py": "from trees import FoldedMemoryTree as SumTree\n",
    "utils_types.py": "def __getattr__(name):\n"
    "    if name[0] == '_': raise AttributeError(name)\n    return object\n",
    "mxnet.py": "import sys\nndarray = sys.modules['mxnet.ndarray'] = sys.modules[__name__]\n"
    "__path__ = []\ndef gpu(): pass\n",
}
_HEADERS = {
    "td_memory": "import random\nfrom trees import TDMemoryTree as SegmentTree\n",
    "prioritized_memory": "import collections, numpy as np, torch\n"
    "from trees import PrioritizedMemoryTree as SegmentTree\n"
    "Experience = collections.namedtuple('E', 'state action reward next_state done')\n"
    "device = torch.device('cuda:0' if torch.cuda.is_available() else 'cpu')\n",
}


def users_copy(folder, name, edits=()):
    """Write an original and its siblings to a folder, and return the original's path."""
    for sibling, text in {**_SIBLINGS, "trees.py": (REFERENCE / "trees.py").read_text()}.items():
        (folder / sibling).write_text(text)
    path = folder / f"{name}.py"
    path.write_text(_HEADERS.get(name, "") + source(name, edits))
    return path
