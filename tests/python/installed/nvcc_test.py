"""Kernels that nvcc and NVRTC build."""

import subprocess
from pathlib import Path

import pytest
from conftest import CUDA, SLOW, places_in

PROGRAMS = Path(__file__).parent.parent / "programs"
COMPUTED = "launch 41\n-1000 -622 41\ncudaSuccess\n"


def place_of(comment):
    lines = (PROGRAMS / "kernels.cu").read_text().splitlines()
    (number,) = [i for i, line in enumerate(lines, 1) if comment in line]
    return f"kernels.cu:{number}"


def build(toolkit, program, *flags, source=PROGRAMS / "kernels.cu"):
    linking = ["-cudart=shared", f"-L{toolkit}/lib64", f"-Xlinker=-rpath={CUDA}/lib"]
    subprocess.run(
        [CUDA / "bin/nvcc", *flags, *linking, source, "-o", program], check=True
    )
    return program


@pytest.fixture(scope="module")
def program(toolkit):
    return build(toolkit, toolkit / "kernels", "-g", "-lineinfo")


@pytest.mark.parametrize(
    "flags",
    [
        "-arch=sm_90 -G",
        "-arch=compute_80 -compress-mode=size",
        "-arch=compute_80 -compress-mode=speed",
        "-gencode=arch=compute_90,code=sm_90 -lineinfo",
    ],
)
def test_ptx_is_found_wherever_nvcc_keeps_it(run, toolkit, tmp_path, flags):
    program = build(toolkit, tmp_path / "kernels", *flags.split())
    finished = run("accel-simulate", "cuda", "--", program, "compute")
    assert (finished.returncode, finished.stdout) == (0, COMPUTED), finished.stderr


def test_machine_code_is_refused_and_code_for_another_gpu_fails(run, toolkit, tmp_path):
    flag = "-gencode=arch=compute_90,code=sm_90"
    program = build(toolkit, tmp_path / "kernels", flag)
    refused = run("accel-simulate", "cuda", "--", program, "race")
    assert refused.returncode == 125
    assert "with no PTX in the device kernel Rotate(int*), at" in refused.stderr
    foreign = run("accel-simulate", "cuda:a100", "--", program, "race")
    assert foreign.stdout == "cudaErrorNoKernelImageForDevice\n"


@pytest.mark.parametrize(
    ("case", "hazard", "output"),
    [
        ("compute", None, COMPUTED),
        ("cooperate", None, "1 0\ncudaSuccess\n"),
        ("too_many_threads", None, "cudaErrorInvalidConfiguration\n"),
        ("overrun", "out-of-bounds on bytes 256 to 259", "cudaSuccess\n"),
        ("pageable", "out-of-bounds", "cudaErrorIllegalAddress\n"),
        ("other_device", "out-of-bounds", "cudaErrorIllegalAddress\n"),
        ("early_read", "host-read", "1\ncudaSuccess\n"),
    ],
)
def test_a_launch(run, program, case, hazard, output):
    finished = run("accel-simulate", "cuda=2", "--", program, case)
    assert (finished.returncode, finished.stdout) == (66 if hazard else 0, output)
    assert hazard is None or f"hazard: {hazard}" in finished.stderr


def test_the_ptx_of_the_machine_code_that_the_gpu_would_run_wins(
    run, toolkit, tmp_path
):
    targets = ["arch=compute_90a,code=sm_90a", "arch=compute_90,code=compute_90"]
    flags = [f"-gencode={target}" for target in targets]
    program = build(toolkit, tmp_path / "kernels", "-lineinfo", *flags)
    assert "sm_90a" in run("accel-simulate", "cuda", "--", program, "target").stdout


def test_with_values_off_a_kernel_still_uses_pinned_memory(run, program):
    command = ["accel-simulate", "--values=off", "cuda", "--", program, "early_read"]
    assert "hazard: host-read" in run(*command).stderr


def test_a_report_has_the_users_lines_and_none_of_nvccs(run, program):
    report = run("accel-simulate", "cuda", "--", program, "race").stderr
    assert places_in(report.replace(f", launched at {PROGRAMS}/", " from ")) == [
        f"{place_of(access)} from {place_of('The launch')}"
        for access in ["The load", "The store"]
    ]


@SLOW
def test_an_extension_runs_and_its_wrong_stream_is_reported(run_python, toolkit):
    source = f"""
        from torch.utils.cpp_extension import load_inline
        code = open("{PROGRAMS}/extension.cu").read()
        load_inline("own", [], code, is_python_module=False, no_implicit_headers=True, build_directory=".")
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.ones(2, device="cuda")
            print(torch.ops.extension.triple(x, fixed=True).tolist())
            torch.ops.extension.triple(x.add_(1), fixed=False)
    """
    finished = run_python(source, CUDA_HOME=str(toolkit))
    assert (finished.returncode, finished.stdout) == (66, "[3.0, 3.0]\n")
    assert "stream-race in python: aten::add_ at train.py:8, then Tr" in finished.stderr
    assert "substitution" not in finished.stderr


def test_nvrtc(run_python, toolkit):
    source = """
        code = "__global__ void count(int* x) {\\n x[threadIdx.x] = threadIdx.x; }"
        count = torch.cuda._compile_kernel(code, "count")
        x = torch.zeros(3, dtype=torch.int32, device="cuda")
        count(block=(4, 1, 1), args=[x])
        print(x.tolist())
    """
    finished = run_python(source, CUDA_HOME=str(toolkit))
    assert (finished.returncode, finished.stdout) == (66, "[0, 1, 2]\n")
    assert "count.cu:2, launched at train.py:5" in finished.stderr


def test_an_operator_falls_back_though_its_library_exits_at_a_failed_launch(
    run_python, toolkit, tmp_path
):
    (tmp_path / "mark.cu").write_text("""
        #include <cstdlib>
        __global__ void Mark(int* x) { x[x[0]] = 1; }
        extern "C" void mark(int* x) {
          Mark<<<1, 1>>>(x);
          if (cudaPeekAtLastError() != cudaSuccess) std::exit(1);
        }
    """)
    for code in "sm_90", "compute_90":
        flags = ["-shared", "-Xcompiler=-fPIC", f"-gencode=arch=compute_90,code={code}"]
        build(toolkit, tmp_path / f"{code}.so", *flags, source=tmp_path / "mark.cu")
    source = """
        import ctypes
        @torch.library.custom_op("own::negate", mutates_args=[])
        def negate(x: torch.Tensor) -> torch.Tensor:
            return -x
        @negate.register_kernel("cuda")
        def _(x):
            unwritten = torch.empty_like(x)
            for library in "./sm_90.so", "./compute_90.so":
                ctypes.CDLL(library).mark(ctypes.c_void_p(unwritten.data_ptr()))
            return unwritten
        print(negate(torch.full((2,), 3, dtype=torch.int32, device="cuda")).tolist())
    """
    finished = run_python(source)
    assert (finished.returncode, finished.stdout) == (0, "[-3, -3]\n"), finished.stderr
    assert "own::negate by its default kernel" in finished.stderr
