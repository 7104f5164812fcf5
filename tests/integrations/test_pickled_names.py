"""Pickles name only public classes and `goreplay._stored`, and those of every release open."""

import importlib
import pickle
import pickletools
import pkgutil
import subprocess
import sys

import pytest

import goreplay
from goreplay import _stored
from support.pickle_specimens import NEWER, SPECIMENS, stored
from support.specimens import fingerprint

ALL = SPECIMENS | NEWER
FILES = {1: SPECIMENS, 2: ALL}
NEWEST = stored(max(FILES))


def names_in(data):
    """Protocol 2 spells out each class and function beside its module."""
    operations = pickletools.genops(data)
    found = {name.replace(" ", ".") for code, name, _ in operations if code.name == "GLOBAL"}
    return {name for name in found if name.startswith("goreplay.")}


@pytest.mark.parametrize("name", ALL)
def test_a_new_pickle_names_only_public_classes_and_the_stable_module(name):
    names = names_in(pickle.dumps(ALL[name][0](), 2))
    assert names
    assert {x for x in names if "._" in x and x.rpartition(".")[0] != "goreplay._stored"} == set()
    assert names <= names_in(NEWEST[name]), "a new name needs a new specimen"


def test_every_public_class_has_a_specimen():
    found = (x.name for x in pkgutil.walk_packages(goreplay.__path__, "goreplay.", lambda _: None))
    # A Ray handle means nothing once its cluster is gone, so its pickle is no stored format.
    modules = [importlib.import_module(x) for x in found if "._" not in x and ".ray" not in x]
    values = [getattr(x, name) for x in modules for name in getattr(x, "__all__", ())]
    classes = {f"{x.__module__}.{x.__name__}" for x in values if isinstance(x, type)}
    assert len(classes) > 25
    covered = set().union(*map(names_in, NEWEST.values()))
    saved_by_sb3 = {f"goreplay.integrations.sb3.Prioritized{x}" for x in ("DQN", "SAC", "TD3")}
    assert classes - covered == saved_by_sb3


@pytest.mark.parametrize(("name", "number"), [(x, n) for n in FILES for x in FILES[n]])
def test_a_stored_pickle_goes_on_as_its_source_would(name, number):
    build, use = ALL[name]
    assert fingerprint(use(pickle.loads(stored(number)[name]))) == fingerprint(use(build()))


def test_the_stable_module_knows_where_each_integrations_class_is():
    classes = {name: x for name, x in vars(_stored).items() if isinstance(x, type)}
    ours = {name for name, x in classes.items() if x.__module__ == _stored.__name__}
    listed = {name for names in _stored._HOMES.values() for name in names}
    assert ours - listed == {"Nested"}


def test_a_name_is_found_before_anything_has_imported_it():
    old = b"cgoreplay.integrations._storage\nStorage\n."
    pickles = [old, NEWEST["cleanrl samples"], b"cgoreplay._stored\n_RecordSingle\n."]
    pickles[:0] = [b"cgoreplay._pickles\nnew_item_table\n.", b"cgoreplay.compat._rows\nRows\n."]
    program = "import pickle, sys; [*map(pickle.loads, pickle.load(sys.stdin.buffer))]"
    subprocess.run([sys.executable, "-c", program], input=pickle.dumps(pickles), check=True)
