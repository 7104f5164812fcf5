"""The package's layout keeps its promises: one boundary with Go, and one for integrations."""

import ast
import collections
import functools
import graphlib
import importlib.util
import inspect
import re
from importlib import metadata
from pathlib import Path

import pytest

import goreplay
from goreplay._records.items import ItemTable
from goreplay._steps.interface import BufferTable
from goreplay._steps.table import table_of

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
    assert "buffer.py" in found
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
    # The sharded buffer is no client: it is a subclass of the same base as ReplayBuffer.
    inside = {x: tree for x, tree in modules(PACKAGE / folder).items() if "ray" not in x.parts}
    outside = [
        tree
        for path, tree in modules(PACKAGE).items()
        if path not in inside and "ray" not in path.parts
    ]
    foreign = set(filter(private, defined_in(outside))) - set(defined_in(inside.values()))
    foreign -= {path.stem for path in inside}
    assert foreign
    found = {str(path): foreign & set(used_in(tree)) for path, tree in inside.items()}
    assert {path: names for path, names in found.items() if names} == {}


API = "goreplay.integrations._api"
# Ray's folder implements a table, and so belongs to the core.
ADAPTERS = {
    path: tree
    for path, tree in modules(PACKAGE / "integrations").items()
    if path.parts[1] not in ("_api.py", "ray")
}


@functools.cache
def behind_a_table():
    """`table_of` hands out a whole table, so these are its parts that adapters must leave alone."""
    buffer = goreplay.ReplayBuffer(1)
    buffer.add(0, 0, 0, 1, False)
    parts = {*vars(table_of(buffer)), *vars(ItemTable.new(1, False))}
    return parts - {*dir(BufferTable), *BufferTable.__annotations__, "capacity", "linked"}


def imported(path, tree):
    """The full name of all that a module imports from goreplay."""
    package = ".".join(["goreplay", *path.parent.parts])
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            source = "." * getattr(node, "level", 0) + (getattr(node, "module", None) or "")
            start = f"{importlib.util.resolve_name(source, package)}." if source else ""
            names = (start + alias.name for alias in node.names)
            yield from (name for name in names if name.startswith("goreplay."))


def test_no_packages_import_each_other():
    """An import counts wherever it stands: in a function too, or only for type checkers."""
    needs = collections.defaultdict(set)
    for path, tree in modules(PACKAGE).items():
        own = path.with_suffix("").parts[0]
        needs[own] |= {name.split(".")[1] for name in imported(path, tree)} - {own}
    assert "_base" in needs["_native"]
    graphlib.TopologicalSorter(needs).prepare()  # its error names a circle


def trespasses(path, tree):
    """What an adapter uses beyond public modules, the interface, `Lockstep` and its own folder."""
    own = [f"goreplay.integrations.{path.parts[1]}."] * (len(path.parts) > 2)
    allowed = (f"{API}.", "goreplay.integrations._lockstep", *own)
    for name in imported(path, tree):
        if "._" in name and not f"{name}.".startswith(allowed):
            yield name
    yield from behind_a_table() & {x.attr for x in ast.walk(tree) if isinstance(x, ast.Attribute)}


def test_integrations_use_the_package_through_one_interface():
    folders = {path.parts[1] for path in ADAPTERS if len(path.parts) > 2}
    assert folders == {"cleanrl", "gymnasium", "sb3", "torchrl"}
    found = {str(path): [*trespasses(path, tree)] for path, tree in ADAPTERS.items()}
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "line",
    [
        "from ..._steps.table import table_of",
        "from ... import _stored",
        "from ...containers._lock import LOCK",
        "import goreplay._base.checks",
        "from goreplay._base import checks",
        "from ..torchrl._tensordicts import split",
        "table_of(buffer).engine.shared",
        "table_of(buffer).outputs.device",
        "self._table.flattener",
    ],
)
def test_each_kind_of_trespass_is_seen(line):
    assert [*trespasses(Path("integrations/sb3/_buffer.py"), ast.parse(line))]


def test_the_interface_offers_only_what_is_used():
    used = set()
    for path, tree in ADAPTERS.items():
        used |= {x.removeprefix(f"{API}.") for x in imported(path, tree) if f"{API}." in x}
        attributes = (x for x in ast.walk(tree) if isinstance(x, ast.Attribute))
        used |= {x.attr for x in attributes if getattr(x.value, "id", None) == "api"}
    tree = ast.parse((PACKAGE / (path := Path("integrations/_api.py"))).read_bytes())
    offered = {x.rpartition(".")[2] for x in imported(path, tree)}
    offered |= {x.name for x in tree.body if isinstance(x, ast.FunctionDef)}
    assert offered - used - {x.id for x in ast.walk(tree) if isinstance(x, ast.Name)} == set()


def test_pickling_is_above_the_tables():
    """`_stored` imports every table, so one that imported it would close a circle."""
    importers = {
        path.parts[0]
        for path, tree in modules(PACKAGE).items()
        if any(f"{name}.".startswith("goreplay._stored.") for name in imported(path, tree))
    }
    assert "integrations" in importers
    assert not importers & {"_base", "_checkpoint", "_native", "_records", "_schema", "_steps"}


@pytest.mark.parametrize("name", ["Batch", "Prioritized", "RateLimit", "ReplayBuffer", "Uniform"])
def test_a_public_class_is_where_it_says_it_is(name):
    assert f"\nclass {name}" in "\n" + inspect.getsource(getattr(goreplay, name))


def test_the_version_is_that_of_the_distribution():
    assert goreplay.__version__ == metadata.version("goreplay")


def test_every_lock_holds_signal_handlers_back():
    bare = re.compile(r"\b(threading\.|from threading import .*)(R?Lock|Condition|Semaphore)\b")
    found = [path.name for path in PACKAGE.rglob("*.py") if bare.search(path.read_text("utf-8"))]
    assert found == ["locks.py"]
