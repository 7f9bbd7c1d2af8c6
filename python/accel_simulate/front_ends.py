"""Compiles a front end for one LibTorch, once. LibTorch's C++ layouts change with each release.

The preloaded library runs `front_ends.py LIBRARY LIBTORCH_CPU`, with only the standard library.
It prints the path of the front end, or else why there is none.
"""

import fcntl
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
SOURCES = PACKAGE / "src" / "accel"
LIBRARIES = PACKAGE / "lib"

# The macro renames our namespace, since a program may hold another release of accel.
COMPILE_FLAGS = [
    "-std=c++20",
    "-O2",
    "-DNDEBUG",
    "-fPIC",
    "-fno-semantic-interposition",
]
COMPILE_FLAGS += ["-Daccel=accel_simulator"]


@dataclass(frozen=True)
class FrontEnd:
    oldest_torch: tuple[int, int]
    # Patterns of its own sources. The kernels are compiled beside them.
    sources: list[str]
    version_script: str
    # Where it gets the machine from.
    machine: list[str]
    torch_libraries: list[str]


FRONT_ENDS = {
    "libaccel_c10_cuda.so": FrontEnd(
        oldest_torch=(2, 11),
        sources=["sim/torch/cuda/*.cc", "sim/loader/c10_cuda_library.cc"],
        version_script="sim/loader/c10_cuda_library.lds",
        machine=[str(LIBRARIES / "libaccel_cuda.so")],
        torch_libraries=["torch_cuda", "torch_cpu", "c10_cuda", "c10"],
    ),
    "libaccel_simulator.so": FrontEnd(
        oldest_torch=(2, 10),
        sources=["sim/torch/plugin/*.cc", "sim/shims/vendors/*.cc", "sim/loader/simulator.cc"],
        version_script="sim/loader/simulator.lds",
        machine=["-Wl,--undefined=nvmlInit_v2", str(LIBRARIES / "libaccel_machine.a")],
        torch_libraries=["torch_cpu", "c10"],
    ),
}
KERNEL_SOURCES = ["sim/torch/operators/*.cc", "device/torch/**/*.cc"]


class CannotServeError(Exception):
    pass


def version_of(torch: Path) -> tuple[int, ...]:
    header = torch / "include/torch/headeronly/version.h"
    if not header.exists():
        raise CannotServeError(
            f"the torch in {torch} is older than 2.10, or has no headers: it lacks {header}"
        )
    numbers = re.findall(
        r"#define TORCH_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)", header.read_text()
    )
    return tuple(map(int, numbers))


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    chosen = os.environ.get("ACCEL_CACHE") or os.environ.get("ACCEL_SIM_CACHE")
    return Path(chosen or Path(caches) / "accel").absolute()


def fingerprint(torch: Path, front_end: FrontEnd) -> str:
    """It is the same for every copy of one accel and one torch, wherever they are installed."""
    digest = hashlib.sha256((LIBRARIES / "fingerprint").read_bytes())
    for name in front_end.torch_libraries:
        # The start of a library holds its build id and the sizes of its parts.
        with (torch / f"lib/lib{name}.so").open("rb") as library:
            digest.update(library.read(1 << 16))
    return digest.hexdigest()[:16]


def run_compiler(*arguments: str | Path) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "g++")
    if shutil.which(compiler[0]) is None:
        raise CannotServeError(
            f"found no {compiler[0]}; install g++ 12 or later, or set CXX"
        )
    if (
        subprocess.run(
            [*compiler, *arguments], stdout=sys.stderr, check=False
        ).returncode
        != 0
    ):
        raise CannotServeError(
            "could not compile the simulator; the compiler's errors are above"
        )


def compile_library(front_end: FrontEnd, torch: Path, scratch: Path) -> Path:
    def compile_unit(name: str, patterns: list[str]) -> Path:
        # Each file would spend seconds on LibTorch's headers, so they are compiled together.
        files = [file for pattern in patterns for file in sorted(SOURCES.glob(pattern))]
        unit = scratch / f"{name}.cc"
        unit.write_text(
            "".join(f'#include "accel/{f.relative_to(SOURCES)}"\n' for f in files)
        )
        folders = [
            SOURCES.parent,
            SOURCES / "sim/torch/cuda/declarations",
            torch / "include",
        ]
        includes = [f"-I{folder}" for folder in folders]
        run_compiler(
            *COMPILE_FLAGS, *includes, "-w", "-c", unit, "-o", unit.with_suffix(".o")
        )
        return unit.with_suffix(".o")

    with ThreadPoolExecutor() as pool:
        objects = list(
            pool.map(
                compile_unit, ["own", "kernels"], [front_end.sources, KERNEL_SOURCES]
            )
        )
    # It needs no search path: all that it links to is loaded before it is.
    inputs: list[str | Path] = [*objects, *front_end.machine, "-Wl,--as-needed"]
    inputs += sorted(LIBRARIES.glob("libabsl_*"))
    inputs += [torch / f"lib/lib{name}.so" for name in front_end.torch_libraries]
    exports = f"--version-script={SOURCES / front_end.version_script}"
    run_compiler("-shared", "-o", scratch / "library", "-Xlinker", exports, *inputs)
    return scratch / "library"


def checksum_of(library: Path) -> bytes:
    return hashlib.sha256(library.read_bytes()).hexdigest().encode()


def is_whole(library: Path) -> bool:
    """A full disk, a power cut or a CI cache can leave part of a file, and loading that crashes."""
    try:
        return library.with_suffix(".sha256").read_bytes() == checksum_of(library)
    except FileNotFoundError:
        return False


def find_or_compile(name: str, torch: Path) -> Path:
    front_end = FRONT_ENDS[name]
    version = version_of(torch)
    if version < front_end.oldest_torch:
        raise CannotServeError(
            f"the torch in {torch} is {dotted(version)}, "
            f"and the simulator needs {dotted(front_end.oldest_torch)} or later"
        )
    folder = (
        cache_folder() / f"front-end-{dotted(version)}-{fingerprint(torch, front_end)}"
    )
    library = folder / name
    if is_whole(library):
        return library
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        print(
            f"accel: compiling the simulator for torch {dotted(version)} into {folder}; "
            "this happens once, and takes about a minute",
            file=sys.stderr,
            flush=True,
        )
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_whole(library):
            # A process that has loaded the old file keeps it.
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                compile_library(front_end, torch, Path(scratch)).rename(library)
            library.with_suffix(".sha256").write_bytes(checksum_of(library))
    return library


def main() -> None:
    name, libtorch_cpu = sys.argv[1:]
    try:
        answer = str(
            find_or_compile(name, Path(os.path.abspath(libtorch_cpu)).parent.parent)
        )
    except CannotServeError as error:
        answer = str(error)
    except OSError as error:
        answer = (
            f"cannot compile the simulator: {error}. ACCEL_CACHE says where it goes."
        )
    sys.stdout.buffer.write(os.fsencode(answer))


if __name__ == "__main__":
    main()
