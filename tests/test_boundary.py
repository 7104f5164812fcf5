"""The package's layout keeps its promises: one boundary with Go, and few loose modules."""

import ast
import inspect
import re
from importlib import metadata
from pathlib import Path

import pytest

import goreplay

PACKAGE = Path(__file__).resolve().parents[1] / "python" / "goreplay"
# The modules that load gopy's bindings or build spans, and what Handle and Engine have for those.
NATIVE_MODULES = {"_bridge", "_go", "loader", "fork"}
NATIVE_ATTRIBUTES = {"attach", "bindings", "call_all", "lock", "locked", "root"}
NAMED_TUPLES_OWN = {"_asdict", "_fields", "_replace"}


def modules(folder):
    return {
        path.relative_to(PACKAGE): ast.parse(path.read_bytes()) for path in folder.rglob("*.py")
    }


def crossings(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            yield from NATIVE_MODULES & set(".".join(names).split("."))
        elif isinstance(node, ast.Attribute) and node.attr in NATIVE_ATTRIBUTES:
            yield node.attr
        elif isinstance(node, ast.Call) and re.match(r"[\w.]+\.call\('", ast.unparse(node)):
            yield "call"
        elif isinstance(node, ast.Name | ast.Attribute | ast.FunctionDef):
            name = getattr(node, "id", None) or getattr(node, "attr", None) or node.name
            if re.search(r"(?i)(^|_)spans($|_)", name):
                yield name


def test_only_native_touches_gopy_spans_a_root_or_the_lock():
    found = {
        str(path): sorted(set(crossings(tree)))
        for path, tree in modules(PACKAGE).items()
        if path.parts[0] != "_native"
    }
    assert len(found) > 50
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "line",
    [
        "with table.engine.lock: pass",
        "engine.call('Len', None)",
        "print(engine.root)",
        "from .._native import loader",
        "from .._native._bridge import call",
        "spans = [ids, errors]",
    ],
)
def test_each_kind_of_crossing_is_seen(line):
    assert list(crossings(ast.parse(line)))


def private(name):
    return name.startswith("_") and not name.startswith("__") and name not in NAMED_TUPLES_OWN


def defined_in(trees):
    """The names of the functions, classes, variables and attributes that these modules define."""
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            yield getattr(node, "id", None) or getattr(node, "attr", "")


def used_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) != "self":
            yield node.attr
        elif isinstance(node, ast.ImportFrom):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("folder", ["integrations", "_cli/inspect"])
def test_no_client_uses_another_packages_private_attributes(folder):
    inside = modules(PACKAGE / folder)
    outside = [tree for path, tree in modules(PACKAGE).items() if path not in inside]
    foreign = set(filter(private, defined_in(outside))) - set(defined_in(inside.values()))
    foreign -= {path.stem for path in inside}
    assert "_core" in foreign
    found = {str(path): foreign & set(used_in(tree)) for path, tree in inside.items()}
    assert {path: names for path, names in found.items() if names} == {}


def test_there_are_at_most_ten_loose_modules():
    assert 0 < len(list(PACKAGE.glob("*.py"))) <= 10


@pytest.mark.parametrize("name", ["Batch", "Prioritized", "RateLimit", "ReplayBuffer", "Uniform"])
def test_a_public_class_is_where_it_says_it_is(name):
    assert f"\nclass {name}" in "\n" + inspect.getsource(getattr(goreplay, name))


def test_the_version_is_that_of_the_distribution():
    assert goreplay.__version__ == metadata.version("goreplay")


def test_every_lock_holds_signal_handlers_back():
    bare = re.compile(r"\b(threading\.|from threading import .*)(R?Lock|Condition|Semaphore)\b")
    found = [path.name for path in PACKAGE.rglob("*.py") if bare.search(path.read_text("utf-8"))]
    assert found == ["locks.py"]
