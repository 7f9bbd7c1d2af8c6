"""Compiles and links the simulator's parts as bazel/sources.json says that Bazel does."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

LISTING = "bazel/sources.json"
# What Bazel's toolchain and its pinned Abseil add to every unit.
_COMMON_FLAGS = [
    "-fPIC",
    "-U_FORTIFY_SOURCE",
    "-fstack-protector",
    "-fno-omit-frame-pointer",
    "-DNDEBUG_SANITIZER",
]
# The one difference from Bazel's build. A program may hold another release of accel.
_RENAME_NAMESPACE = "-Daccel=accel_simulator"


class BuildError(Exception):
    pass


@dataclass(frozen=True)
class Unit:
    """Sources that are compiled as one file."""

    name: str
    sources: list[str]
    flags: list[str]
    uses_libtorch: bool

    @property
    def object_name(self) -> str:
        return self.name.replace("/", "-") + ".o"


class Toolchain:
    """`sources` is a folder named accel, laid out as the repository is."""

    def __init__(self, sources: Path, includes: Sequence[Path]) -> None:
        self._sources = sources
        self._includes = [f"-I{folder}" for folder in [sources.parent, *includes]]
        self._listing = json.loads((sources / LISTING).read_text())

    def units_of(self, product: str) -> list[Unit]:
        """The optimised ones come first, so that the linker keeps their inline functions."""
        names = self._listing["products"][product]["units"]
        units = [Unit(name, **self._listing["units"][name]) for name in names]
        return sorted(units, key=lambda unit: "-O3" not in unit.flags)

    def compile(self, unit: Unit, output: Path) -> None:
        *others, last = unit.sources
        included = [word for source in others for word in ["-include", source]]
        flags = [*_COMMON_FLAGS, _RENAME_NAMESPACE, *unit.flags, *self._includes]
        self.run(*flags, "-w", *included, "-c", last, "-o", output)

    def link(self, product: str, output: Path, *inputs: str | Path) -> None:
        shared = ["-shared", f"-Wl,-soname,{product}"] if ".so" in product else []
        flags = self._listing["products"][product]["link_flags"]
        self.run(*shared, "-o", output, *inputs, *flags)

    def run(self, *arguments: str | Path) -> None:
        name, *options = shlex.split(os.environ.get("CXX") or "g++")
        compiler = shutil.which(name)
        if compiler is None:
            raise BuildError(f"found no {name}; install g++ 12 or later, or set CXX")
        command = [os.path.abspath(compiler), *options, *map(str, arguments)]
        if subprocess.call(command, cwd=self._sources, stdout=sys.stderr) != 0:
            raise BuildError(
                "could not compile the simulator; the compiler's errors are above"
            )


def on_each_core(work: Callable[[Unit], Path], units: Iterable[Unit]) -> list[Path]:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(work, units))
