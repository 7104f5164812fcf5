"""Hands the Go extension to pybuild. The metadata is in pyproject.toml."""

import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

sys.path.insert(0, str(Path(__file__).parent))
import pybuild
from pybuild.toolchain import missing_requirements

C_SOURCES = Path("python/goreplay/_native/csrc")


class BuildExtensions(build_ext):
    def run(self) -> None:
        try:
            pybuild.set_up()
            super().run()
        except pybuild.BuildError as error:
            raise CompileError(str(error)) from None

    def build_extension(self, ext: Extension) -> None:
        if ext.name == "goreplay._native._go":
            target = Path(self.get_ext_fullpath(ext.name)).resolve()
            notices = pybuild.build_go_extension(target)
            (target.parents[1] / "THIRD_PARTY_NOTICES.txt").write_text(notices, encoding="utf-8")
        else:
            super().build_extension(ext)


setup(
    ext_modules=[
        Extension("goreplay._native._go", [], py_limited_api=pybuild.STABLE_ABI),
        Extension(
            "goreplay._native._bridge",
            sorted(map(str, C_SOURCES.glob("*.c"))),
            depends=sorted(map(str, C_SOURCES.glob("*.h"))),
            define_macros=[*pybuild.MACROS.items()],
            extra_compile_args=["-fvisibility=hidden"],
            py_limited_api=pybuild.STABLE_ABI,
        ),
    ],
    setup_requires=missing_requirements(),
    cmdclass={"build_ext": BuildExtensions},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if pybuild.STABLE_ABI else {},
)
