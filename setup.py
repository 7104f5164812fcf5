"""Hands the extension modules to pybuild. The metadata is in pyproject.toml."""

import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

sys.path.insert(0, str(Path(__file__).parent))
import pybuild
from pybuild.target import STABLE_ABI, current_target
from pybuild.toolchain import missing_requirements

GO, BRIDGE = "goreplay._native._go", "goreplay._native._bridge"


class BuildExtensions(build_ext):
    def run(self) -> None:
        go, bridge = (Path(self.get_ext_fullpath(name)).resolve() for name in (GO, BRIDGE))
        try:
            target = current_target()
            pybuild.set_up(target)
            pybuild.build_bridge(target, bridge)
            notices = pybuild.build_go_extension(target, go)
        except pybuild.BuildError as error:
            raise CompileError(str(error)) from None
        (go.parents[1] / "THIRD_PARTY_NOTICES.txt").write_text(notices, encoding="utf-8")

    def get_ext_filename(self, fullname: str) -> str:
        return current_target().file_name(str(Path(*fullname.split("."))))


# Otherwise setuptools would refuse the stable ABI, with a traceback.
if sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit(
        "goreplay needs the GIL, and this Python is free-threaded: install it into a regular "
        f"build, such as python3.{sys.version_info.minor} without the t"
    )

setup(
    ext_modules=[Extension(GO, []), Extension(BRIDGE, [])],
    setup_requires=missing_requirements(),
    cmdclass={"build_ext": BuildExtensions},
    # A wheel serves this Python and later ones. It cannot serve earlier ones: the headers of 3.12
    # stop counting references to None even under 3.11's stable ABI.
    options={"bdist_wheel": {"py_limited_api": f"cp3{sys.version_info.minor}"}}
    if STABLE_ABI
    else {},
)
