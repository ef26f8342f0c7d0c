"""Runs the CMake build. PYOPINION_CUDA=0 leaves CUDA out; PYOPINION_WERROR=1 fails on warnings."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class CMakeBuild(build_ext):
    def run(self) -> None:
        in_place = self.inplace or self.editable_mode
        source = Path(__file__).resolve().parent
        package = (source if in_place else Path(self.build_lib).resolve()) / "pyopinion"
        # An environment that was never activated keeps its cmake and ninja beside its Python.
        os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
        with TemporaryDirectory() as tree:
            self.spawn(
                [
                    *("cmake", "-S", str(source), "-B", tree, "-G", "Ninja"),
                    f"-DPython_EXECUTABLE={sys.executable}",
                    f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={package}",
                    f"-DPYOPINION_CUDA={os.environ.get('PYOPINION_CUDA', '1')}",
                    f"-DPYOPINION_WERROR={os.environ.get('PYOPINION_WERROR', '0')}",
                ]
            )
            self.spawn(["cmake", "--build", tree])


setup(ext_modules=[Extension("pyopinion._cpu", [])], cmdclass={"build_ext": CMakeBuild})
