"""Puts the simulator into the wheel.

What needs no LibTorch is compiled here, with no Bazel. The rest goes in as source, for
accel_simulate/front_ends.py to compile against the user's torch.
"""

import hashlib
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent.parent
FRONT_ENDS_SCRIPT = ROOT / "python/accel_simulate/front_ends.py"
COMPILE_FLAGS: list[str] = runpy.run_path(str(FRONT_ENDS_SCRIPT))["COMPILE_FLAGS"]

MACHINE = ["base/*.cc", "device/*.cc", "device/internal/*.cc", "sim/shims/cuda/nvml.cc"]
MACHINE += [
    f"sim/{room}/*.cc"
    for room in ["check", "host", "machine", "report", "vendors"]
]
MACHINE += ["sim/launch/[!sf]*.cc", "sim/launch/settings.cc", "sim/launch/simulated_process.cc"]
CUDA = ["sim/shims/cuda/*.cc", "sim/shims/nccl/*.cc", "sim/collectives/*.cc", "sim/loader/cuda_library.cc"]
SIMULATE = ["sim/launch/simulate.cc", "sim/launch/flags.cc"]
PRELOAD = [
    f"sim/loader/{name}"
    for name in [
        "preload.cc",
        "compiled_front_ends.cc",
        "exec.cc",
        "file_changes.cc",
        "hazard_exit.cc",
        "keep_file.cc",
        "python_path.cc",
        "run_environment.cc",
        "thread_exit.cc",
        "time_hooks.cc",
        "forwarders.S",
    ]
]
PRELOAD += ["sim/shims/libc/*.cc"]
SHIPPED_SOURCES = ["base/*.h", "device/**/*.h", "sim/**/*.h", "sim/loader/*.h"]
SHIPPED_SOURCES += [
    "device/torch/**/*.cc",
    "sim/torch/plugin*/*.cc",
    "sim/torch/operators/*.cc",
    "sim/loader/*.lds",
]
SHIPPED_SOURCES += ["sim/loader/simulator.cc", "sim/loader/c10_cuda_library.cc"]


def files(patterns: list[str]) -> list[Path]:
    found = {file for pattern in patterns for file in ROOT.glob(pattern)}
    return sorted(file for file in found if not file.stem.endswith("_test"))


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def run_compiler(*arguments: str | Path) -> None:
    output_of(*shlex.split(os.environ.get("CXX") or "g++"), *arguments)


def pinned_libraries() -> Path:
    """The folder of the Abseil and nlohmann_json that tools/bazel uses. It installs them."""
    installer = ROOT / "third_party/launcher/install.sh"
    script = 'source "$0" && pinned_prefix libraries'
    return Path(output_of("bash", "-c", script, installer).rstrip("\n"))


class Payload:
    """The folders lib/ and src/ of the installed package."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.lib = scratch / "lib"
        self.src = scratch / "src"
        self.prefix = pinned_libraries()

    def build(self) -> None:
        self.lay_out_sources()
        shutil.copytree(
            ROOT / "python/accel_simulate/torch_hook",
            self.lib / "python",
            ignore=shutil.ignore_patterns("__pycache__"),
        )
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(self.compile, files(MACHINE + CUDA + SIMULATE + PRELOAD)))
        self.link_preloaded_libraries()
        self.link_machine()
        digest = hashlib.sha256(
            FRONT_ENDS_SCRIPT.read_bytes() + self.prefix.name.encode()
        )
        for file in files([*SHIPPED_SOURCES, *MACHINE, "sim/vendors/*.inc"]):
            digest.update(file.read_bytes())
        (self.lib / "fingerprint").write_text(digest.hexdigest())

    def lay_out_sources(self) -> None:
        for file in files(SHIPPED_SOURCES):
            copy = self.src / "accel" / file.relative_to(ROOT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        shutil.copytree(self.prefix / "include/absl", self.src / "absl")
        (self.scratch / "include").mkdir()
        (self.scratch / "include/accel").symlink_to(ROOT)

    def object_of(self, source: Path) -> Path:
        return self.scratch / ("-".join(source.relative_to(ROOT).parts) + ".o")

    def objects(self, patterns: list[str]) -> list[Path]:
        return [self.object_of(source) for source in files(patterns)]

    def compile(self, source: Path) -> None:
        includes = [f"-I{self.scratch}/include", f"-I{self.prefix}/include"]
        run_compiler(
            *COMPILE_FLAGS, *includes, "-c", source, "-o", self.object_of(source)
        )

    def link_library(self, name: str, *inputs: str | Path) -> None:
        run_compiler("-shared", f"-Wl,-soname,{name}", "-o", self.lib / name, *inputs)

    def link_preloaded_libraries(self) -> None:
        self.link_library(
            "libaccel_preload.so",
            *self.objects(PRELOAD),
            *["-Xlinker", f"--version-script={ROOT}/sim/loader/preload.lds"],
            *["-static-libstdc++", "-ldl"],
        )
        for name in ["libcuda.so.1", "libnvidia-ml.so.1"]:
            self.link_library(
                name,
                "-nostdlib",
                "-Wl,--no-as-needed",
                self.lib / "libaccel_preload.so",
            )

    def link_machine(self) -> None:
        archive = self.lib / "libaccel_machine.a"
        output_of("ar", "rcs", archive, *self.objects(MACHINE))
        abseil = sorted(self.prefix.glob("lib/libabsl_*.so"))
        # log_flags would give simulate flags of its own.
        abseil = [library for library in abseil if library.stem != "libabsl_log_flags"]
        libraries: list[str | Path] = [
            "-Wl,-rpath,$ORIGIN,--as-needed",
            *abseil,
            "-ldl",
            "-pthread",
        ]
        self.link_library("libaccel_cuda.so", *self.objects(MACHINE + CUDA), *libraries)
        run_compiler(
            "-o", self.lib / "simulate", *self.objects(SIMULATE), archive, *libraries
        )
        self.bundle_abseil([self.lib / "libaccel_cuda.so", self.lib / "simulate"])

    def bundle_abseil(self, users: list[Path]) -> None:
        for name in set(
            re.findall(r"\[(libabsl_.*)\]", output_of("readelf", "--dynamic", *users))
        ):
            if not (self.lib / name).exists():
                self.bundle_abseil(
                    [Path(shutil.copy(self.prefix / "lib" / name, self.lib))]
                )


class BuildHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        platform = sysconfig.get_platform()
        if platform != "linux-x86_64":
            raise RuntimeError(
                f"accel-simulate needs Linux on x86-64, and this is {platform}"
            )
        if version == "editable":
            raise RuntimeError(
                "accel-simulate has compiled parts; install it without --editable"
            )
        self._scratch = tempfile.TemporaryDirectory()
        payload = Payload(Path(self._scratch.name))
        payload.build()
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-linux_x86_64"
        for folder in [payload.lib, payload.src]:
            build_data["force_include"][str(folder)] = f"accel_simulate/{folder.name}"

    def finalize(
        self, version: str, build_data: dict[str, Any], artifact_path: str
    ) -> None:
        self._scratch.cleanup()
