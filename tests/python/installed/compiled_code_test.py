"""C++ that uses c10::cuda and CUDA's runtime, built with NVIDIA's own headers."""

import importlib.util
import re
import subprocess
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent.parent / "programs"
TORCH = Path(importlib.util.find_spec("torch").origin).parent
CUDA = TORCH.parent / "nvidia/cu13"


def place_of(comment):
    lines = (PROGRAMS / "cuda_calls.cc").read_text().splitlines()
    (number,) = [i for i, line in enumerate(lines, 1) if comment in line]
    return f"{PROGRAMS}/cuda_calls.cc:{number}"


def places_in(report):
    return re.findall(r"^ +at (.*)", report, re.MULTILINE)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    library = folder / "libcuda_calls.so"
    compile_library = [
        "-std=c++20",
        "-g1",
        "-shared",
        "-fPIC",
        PROGRAMS / "cuda_calls.cc",
    ]
    compile_library += [f"-I{TORCH}/include", f"-I{CUDA}/include", f"-L{TORCH}/lib"]
    compile_library += [
        f"-Wl,--no-as-needed,-rpath,{TORCH}/lib:{CUDA}/lib",
        "-o",
        library,
    ]
    compile_library += [
        "-ltorch_cuda",
        "-ltorch_cpu",
        "-lc10_cuda",
        "-lc10",
        CUDA / "lib/libcudart.so.13",
    ]
    for arguments in [
        compile_library,
        [PROGRAMS / "host.cc", "-o", folder / "plain"],
        [
            PROGRAMS / "host.cc",
            "-o",
            folder / "linked",
            "-Wl,--no-as-needed,--allow-shlib-undefined",
            library,
        ],
    ]:
        subprocess.run(["g++", *arguments], check=True)
    return folder


@pytest.mark.parametrize("host", ["linked", "plain"])
def test_a_program_or_its_plug_in(run, built, host):
    command = [
        "accel-simulate",
        "cuda=2",
        "--",
        built / host,
        built / "libcuda_calls.so",
    ]
    fixed, racy = run(*command, "--fixed"), run(*command)
    assert (fixed.returncode, fixed.stderr) == (0, "")
    assert racy.returncode == 66
    assert "cudaMemcpyAsync reads it on cuda:1 stream 2" in racy.stderr
    assert places_in(racy.stderr) == [
        place_of("The first access"),
        place_of("The second access"),
    ]


def test_a_python_extension(run_python, built):
    finished = run_python(f"""
        torch.ops.load_library("{built}/libcuda_calls.so")
        print(torch.ops.cuda_calls.copy(torch.ones(2, device="cuda"), fixed=True).tolist())
        x = torch.ones(2, device="cuda")
        torch.ops.cuda_calls.copy(x, fixed=False)
    """)
    assert (finished.returncode, finished.stdout) == (66, "[1.0, 1.0]\n")
    assert places_in(finished.stderr)[:2] == [
        "train.py:4",
        f"train.py:5, through {place_of('The second access')}",
    ]
