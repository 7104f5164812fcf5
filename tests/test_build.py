"""The build fails loudly, ships what it needs, and links nothing that it should not."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from goreplay import ReplayBuffer

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT))
from pybuild import BuildError, notices, patches  # noqa: E402

WRAPPER = """//export goreplay_{0}
func goreplay_{0}(root C.longlong) C.longlong {{
	_saved_thread := C.PyEval_SaveThread()
	cret, __err := goreplay.Len(int64(root))
	C.PyEval_RestoreThread(_saved_thread)
	C.PyErr_SetString(C.PyExc_RuntimeError, estr)
}}
"""
# The least of gopy's output that each patch applies to.
OUTPUT = {
    patches.patch_wrappers: (
        "#cgo CFLAGS: -Ofast\n#include <Python.h>\nstatic inline void gopy_err_handle() {\n}\n"
        '\t"goreplay/goreplay"\nfunc complex64GoToPy(c complex64) {\n}\n'
        "// ---- Package: go ---\nfunc Slice_bool_CTor() {\n}\n// ---- Package: goreplay ---\n"
        + WRAPPER.format("Len")
        + WRAPPER.format("ReadLong")
    ),
    patches.patch_function_list: (
        "mod.add_function('Slice_bool_CTor', retval('int64_t'), [])\n"
        "add(mod, 'goreplay_Len', [])\nadd(mod, 'goreplay_ReadLong', [])\n"
    ),
    patches.patch_module: (
        '#include "go_go.h"\ntypedef PyAsyncMethods* cmpfunc;\nPyObject* PyInit__go(void)\n'
        "#include <Python.h>\n_wrap(PyObject *args, PyObject *kwargs)\n"
        'const char *keywords[] = {"root", NULL};\n'
        'if (!PyArg_ParseTupleAndKeywords(args, kwargs, (char *) "L", (char **) keywords, &x)) {\n'
        'py_retval = Py_BuildValue((char *) "L", retval);\nMETH_KEYWORDS|METH_VARARGS\n'
    ),
}
# For each edit, the text that it depends on.
ANCHORS = {
    "drop gopy's compiler flags": "#cgo",
    "add our C": "h>\nstatic",
    "drop callbacks": "static inline",
    "drop complex numbers": "complex64GoToPy",
    "drop slice types": "Package: go ---",
    "import the error kinds": '"goreplay/goreplay"',
    "type the errors": "PyExc_RuntimeError",
    "find the wrappers": "//export goreplay_",
    "keep the GIL in Len": "_saved_thread",
    "list the Long functions": "'goreplay_",
    "drop slice functions": "'Slice_",
    "use cgo's header": "go_go.h",
    "export PyInit": "PyInit_",
    "keep to the stable ABI": "cmpfunc",
    "add our reader": "h>\n_wrap",
    "flag fast calls": "METH_KEYWORDS",
    "take a vector": "*kwargs",
    "read each argument": "PyArg_ParseTupleAndKeywords",
    "return integers": "Py_BuildValue",
}


@pytest.mark.parametrize(("purpose", "anchor"), ANCHORS.items())
def test_a_patch_that_no_longer_applies_fails_the_build(purpose, anchor):
    [(patch, source)] = [pair for pair in OUTPUT.items() if anchor in pair[1]]
    assert patch(source) != source
    with pytest.raises(BuildError, match=f"cannot {purpose}:"):
        patch(source.replace(anchor, "changed"))


def test_every_edit_has_its_anchor():
    assert len(
        re.findall(r"= _replace\(|return _replace\(", Path(patches.__file__).read_text())
    ) == len(ANCHORS)


def test_each_function_has_a_long_name_under_which_it_releases_the_gil():
    wrappers = patches.patch_wrappers(OUTPUT[patches.patch_wrappers])
    found = re.findall(r"(?ms)^//export (\w+)\nfunc \1\((.*?)^}", wrappers)
    releases = {name: body.count("PyEval_") for name, body in found}
    assert releases == {"goreplay_Len": 0, "goreplay_LenLong": 2, "goreplay_ReadLong": 2}
    listed = patches.patch_function_list(OUTPUT[patches.patch_function_list])
    assert re.findall(r"'(\w+)'", listed) == [*releases]


@pytest.fixture
def modules(tmp_path):
    """What `go list` prints: a line for each linked package."""
    files = {
        "go/LICENSE": "terms of Go",
        "sys/LICENSE": "terms of sys",
        "sys/PATENTS": "patents of sys",
        "lz4/License.md": "terms of lz4",
        "lz4/license.go": "package lz4",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    lz4 = f"example.com/lz4\tv4.1.0\t{tmp_path / 'lz4'}\n"
    return f"{lz4}\ngolang.org/x/sys\tv0.1.0\t{tmp_path / 'sys'}\n{lz4}"


def test_notices_hold_each_linked_module_once(modules, tmp_path):
    text = notices.collect(modules, "go1.26.0", tmp_path / "go")
    wanted = ["terms of Go", "terms of sys", "patents of sys", "terms of lz4", "lz4 v4.1.0"]
    assert [text.count(part) for part in [*wanted, "package lz4"]] == [1, 1, 1, 1, 1, 0]


def test_a_go_without_its_licence_still_builds_and_a_module_does_not(modules, tmp_path):
    (tmp_path / "go/LICENSE").unlink()
    assert notices.collect(modules, "go1.26.0", tmp_path / "go").count("terms of sys") == 2
    (tmp_path / "lz4/License.md").unlink()
    with pytest.raises(BuildError, match=r"no licence for example\.com/lz4"):
        notices.collect(modules, "go1.26.0", tmp_path / "go")


def test_an_installed_copy_has_its_notices_and_types():
    folder = Path(importlib.util.find_spec("goreplay").origin).resolve().parent
    if (folder / "_native/csrc").exists():
        pytest.skip("goreplay is imported from a checkout")
    assert (folder / "py.typed").exists()
    text = (folder / "THIRD_PARTY_NOTICES.txt").read_text(encoding="utf-8")
    for linked in ("Go's runtime", "golang.org/x/sys v", "github.com/go-python/gopy v"):
        assert linked in text
    assert "golang.org/x/tools" not in text  # which only the build runs


@pytest.fixture
def source(tmp_path):
    """A copy of the project, so that a build leaves nothing in this one."""
    pytest.importorskip("setuptools", minversion="77")
    copy = tmp_path / "source"
    skip = shutil.ignore_patterns("_gopy*", "*.egg-info", "__pycache__", "THIRD_PARTY_NOTICES.txt")
    for folder in ("goreplay", "pybuild", "python"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=skip)
    for file in filter(Path.is_file, ROOT.iterdir()):
        shutil.copy(file, copy)
    return copy


def run_backend(hook, source, **env):
    """Call setuptools as pip does."""
    folder = repr("out") if hook.startswith("build") else ""
    command = [
        sys.executable,
        "-c",
        f"from setuptools import build_meta; build_meta.{hook}({folder})",
    ]
    return subprocess.run(command, cwd=source, env=os.environ | env, capture_output=True, text=True)


def test_a_build_that_cannot_start_ends_with_the_reason(source, tmp_path):
    (tmp_path / "cc").touch(0o755)
    bare = {"PATH": str(tmp_path), "CC": "", "XDG_CACHE_HOME": str(tmp_path)}
    done = run_backend("build_wheel", source, GOREPLAY_FETCH_GO="0", **bare)
    assert done.returncode
    assert "Traceback" not in done.stderr
    assert "Go is missing or too old" in done.stderr.splitlines()[-1]


def test_the_sdist_holds_what_the_build_needs(source):
    needed = {"go.mod", "go.sum", "setup.py", "pyproject.toml", "README.md", "LICENSE"}
    for folder in ("goreplay", "pybuild", "python"):
        files = [
            path.relative_to(source) for path in (source / folder).rglob("*") if path.is_file()
        ]
        needed |= {x.as_posix() for x in files if not x.name.endswith((".so", ".pyd", "_test.go"))}
    left_over = source / "goreplay/_gopy1234/go.go"  # by a build that was killed
    left_over.parent.mkdir()
    left_over.touch()
    done = run_backend("build_sdist", source)
    assert done.returncode == 0, done.stderr
    with tarfile.open(next(source.glob("out/*.tar.gz"))) as archive:
        shipped = {name.partition("/")[2] for name in archive.getnames()}
    assert needed - shipped == set()
    assert [name for name in shipped if name.endswith(".so") or "_gopy" in name] == []


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("readelf"), reason="reads ELF")
@pytest.mark.parametrize("name", ["_go", "_bridge"])
def test_an_extension_exports_only_its_init_and_links_no_libpython(name):
    ReplayBuffer(1).add(0, 0, 0, 0, False)  # Go's loader must leave a module that can be found
    path = importlib.util.find_spec(f"goreplay._native.{name}").origin
    listing = subprocess.check_output(["readelf", "-W", "-d", "--dyn-syms", path], text=True)
    symbols = re.findall(r"(?m) (?:GLOBAL|WEAK) +\w+ +(\w+) (\w+)", listing)
    assert [symbol for section, symbol in symbols if section != "UND"] == [f"PyInit_{name}"]
    assert not re.search(r"\(NEEDED\).*libpython", listing)
    assert ("UND", "PyComplex_AsCComplex") not in symbols  # outside the stable ABI


@pytest.mark.parametrize("hook", ["get_requires_for_build_wheel", "build_wheel"])
def test_a_free_threaded_python_is_told_to_use_another(hook, source, tmp_path):
    pretend = "import sysconfig; sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1"
    (tmp_path / "sitecustomize.py").write_text(pretend)
    bare = {"PATH": str(tmp_path), "GOREPLAY_FETCH_GO": "0", "XDG_CACHE_HOME": str(tmp_path)}
    done = run_backend(hook, source, PYTHONPATH=str(tmp_path), **bare)
    assert done.returncode
    assert "Traceback" not in done.stderr
    assert "free-threaded" in done.stderr.splitlines()[-1]
