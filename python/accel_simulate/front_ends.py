"""Finds the front end for one LibTorch, or compiles it once. C++ layouts change with each release.

The preloaded library runs `front_ends.py LIBRARY LIBTORCH_CPU`, with only the standard library.
It prints the path of the front end, or else why there is none.
"""

import fcntl
import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).resolve().parents[1]))

from accel_simulate.toolchain import BuildError, Toolchain, Unit, on_each_core

PACKAGE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class FrontEnd:
    oldest_torch: tuple[int, int]
    own_libraries: list[str]


FRONT_ENDS = {
    "libaccel_c10_cuda.so": FrontEnd((2, 11), ["libaccel_cuda.so"]),
    "libaccel_simulator.so": FrontEnd((2, 10), []),
}


def version_of(torch: Path) -> tuple[int, ...]:
    header = torch / "include/torch/headeronly/version.h"
    if not header.exists():
        raise BuildError(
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


def fingerprint(torch: Path) -> str:
    """It is the same for every copy of one accel and one torch, wherever they are installed."""
    digest = hashlib.sha256((PACKAGE / "lib/fingerprint").read_bytes())
    for name in ["libtorch_cpu.so", "libc10.so"]:
        # The start of a library holds its build id and the sizes of its parts.
        with (torch / "lib" / name).open("rb") as library:
            digest.update(library.read(1 << 16))
    return digest.hexdigest()[:16]


def prebuilt_folder(torch: Path) -> str:
    """Under lib/. version.py has the commit and the flavour, and is the same for each Python."""
    digest = hashlib.sha256((torch / "version.py").read_bytes()).hexdigest()
    return f"torch-{dotted(version_of(torch))}-{digest[:16]}"


def checksum_of(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).hexdigest().encode()


def is_whole(file: Path) -> bool:
    """A full disk, a power cut or a CI cache can leave part of a file, and loading that crashes."""
    try:
        return file.with_suffix(".sha256").read_bytes() == checksum_of(file)
    except FileNotFoundError:
        return False


def make_once(file: Path, make: Callable[[Path], None]) -> Path:
    if not is_whole(file):
        # A process that has loaded the old file keeps it.
        with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
            make(Path(scratch) / file.name)
            (Path(scratch) / file.name).rename(file)
        file.with_suffix(".sha256").write_bytes(checksum_of(file))
    return file


def compile_front_end(name: str, torch: Path, folder: Path, package: Path) -> Path:
    """The two front ends share some objects, so those stay in the folder."""
    toolchain = Toolchain(package / "src/accel", [torch / "include"])

    def object_of(unit: Unit) -> Path:
        if not unit.uses_libtorch:
            return package / "lib/objects" / unit.object_name
        return make_once(
            folder / unit.object_name, lambda output: toolchain.compile(unit, output)
        )

    inputs: list[str | Path] = [*on_each_core(object_of, toolchain.units_of(name))]
    inputs += [package / "lib" / library for library in FRONT_ENDS[name].own_libraries]
    # Only a prebuilt one is found by this path. For the others, those libraries are loaded first.
    inputs += [
        "-Wl,-rpath,$ORIGIN/..,--as-needed",
        *sorted(package.glob("lib/libabsl_*")),
    ]
    return make_once(
        folder / name, lambda output: toolchain.link(name, output, *inputs)
    )


def find_or_compile(name: str, torch: Path) -> Path:
    version, oldest = version_of(torch), FRONT_ENDS[name].oldest_torch
    if version < oldest:
        raise BuildError(
            f"the torch in {torch} is {dotted(version)}, "
            f"and the simulator needs {dotted(oldest)} or later"
        )
    if (torch / "version.py").exists():
        prebuilt = PACKAGE / "lib" / prebuilt_folder(torch) / name
        if prebuilt.exists():
            return prebuilt
    folder = cache_folder() / f"front-end-{dotted(version)}-{fingerprint(torch)}"
    if is_whole(folder / name):
        return folder / name
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        print(
            f"accel: compiling the simulator for torch {dotted(version)} into {folder}; "
            "this happens once, and takes about a minute",
            file=sys.stderr,
            flush=True,
        )
        fcntl.flock(lock, fcntl.LOCK_EX)
        return compile_front_end(name, torch, folder, PACKAGE)


def main() -> None:
    name, libtorch_cpu = sys.argv[1:]
    try:
        answer = str(
            find_or_compile(name, Path(os.path.abspath(libtorch_cpu)).parent.parent)
        )
    except BuildError as error:
        answer = str(error)
    except OSError as error:
        answer = (
            f"cannot compile the simulator: {error}. ACCEL_CACHE says where it goes."
        )
    sys.stdout.buffer.write(os.fsencode(answer))


if __name__ == "__main__":
    main()
