"""A run says what it replaced or refused, and fails if work was dropped."""

import json
import re

import pytest

# ptxas leaves no PTX in the machine code that it makes.
LAUNCH = """
    import ctypes, subprocess, triton
    ptx = ".version 8.0 .target sm_90 .address_size 64 .entry _Z5scalePf() { ret; }"
    subprocess.run([triton.knobs.nvidia.ptxas.path, "-arch=sm_90", "-ias", ptx, "-o", "k.cubin"])
    runtime, kernel, cubin = ctypes.CDLL(None), ctypes.c_char_p(b"_Z5scalePf"), open("k.cubin", "rb").read()
    register = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(("__cudaRegisterFatBinary", runtime))
    runtime["__cudaRegisterFunction"](ctypes.c_void_p(register(cubin)), kernel, kernel, kernel)
    one_thread = ctypes.c_uint64(1 << 32 | 1), 1
    runtime.cudaLaunchKernel(kernel, *one_thread, *one_thread, None, None, None)
"""
MACHINE_CODE = "machine code with no PTX in the device kernel scale(float*)"


def substitutions_in(folder):
    listed = json.loads((folder / "r.json").read_text())["substitutions"]
    for substitution in listed:
        substitution["location"] = substitution["location"].replace(f"{folder}/", "")
    return [tuple(substitution.values()) for substitution in listed]


def test_a_launch_whose_error_is_ignored_fails_the_run(run_python, tmp_path):
    finished = run_python(LAUNCH, "--report=r.json")
    assert finished.returncode == 125
    assert f"refused {MACHINE_CODE}, at train.py:9" in finished.stderr
    assert substitutions_in(tmp_path) == [(MACHINE_CODE, None, 1, "train.py:9")]


def test_each_refusal_raises_its_name_and_fails_the_run(run_python, tmp_path):
    source = """
    import pytest, triton, triton.language as tl
    with pytest.raises(RuntimeError, match=r"device kernel scale\\(float\\*\\) is not simulated"):
        torch.cuda.check_error(runtime.cudaGetLastError())

    @triton.jit
    def sample(target):
        tl.store(target, tl.inline_asm_elementwise("vshr.u32.u32.u32.clamp $0, $1, $1;", "=r,r", [tl.load(target)], tl.int32, True, 1))
    x = torch.ones(2, 2, device="cuda")
    with pytest.raises(RuntimeError, match=r"vshr.* in the device kernel sample \\(.*train.py:17\\) is not simulated"):
        sample[(1,)](x)
    with pytest.raises(NotImplementedError, match="aten::_cslt_compress is not simulated"):
        torch._cslt_compress(x)
    runtime.cudaGetErrorString.restype = ctypes.c_char_p
    assert runtime.cudaMallocArray(None, None, 0, 0, 0) == runtime.cudaGetLastError() == 801
    assert runtime.cudaGetErrorString(801) == b"cudaMallocArray is not simulated"
    size, base, memory = ctypes.c_size_t(2 << 20), ctypes.c_void_p(), ctypes.c_void_p()
    runtime.cuMemAddressReserve(ctypes.byref(base), size, None)
    runtime.cuMemCreate(ctypes.byref(memory), size, (ctypes.c_int * 4)(1, 0, 1, 0))
    for code in 0, 801:
        assert runtime.cuMemMap(base, size, None, memory) == code
        runtime.cuMemUnmap(base, size)
    print("ended")
    """
    finished = run_python(LAUNCH + source, "--report=r.json")
    assert (finished.returncode, finished.stdout) == (125, "ended\n"), finished.stderr
    assert [(what, by) for what, by, *_ in substitutions_in(tmp_path)] == [
        (MACHINE_CODE, None),
        (
            f"the instruction vshr.u32.u32.u32.clamp in the device kernel sample ({tmp_path}/train.py:17)",
            None,
        ),
        ("aten::_cslt_compress", None),
        ("cudaMallocArray", None),
        ("cuMemMap of memory that has been mapped before", None),
    ]


def test_replacements_and_questions_are_listed_once_and_pass(run_python, tmp_path):
    source = """
        import ctypes, triton.testing
        @torch.library.custom_op("mine::copy", mutates_args=[], device_types=["cpu", "cuda"])
        def copy(x: torch.Tensor) -> torch.Tensor:
            return ctypes.CDLL(None).cublasSgemm_v2() if x.is_cuda else x.clone()
        x = torch.ones(2, device="cuda")
        for _ in range(3):
            copy(x)
        triton.testing.do_bench(x.neg)
        x.sum().item()
        ctypes.CDLL(None).cudaGetChannelDesc(None, None)
    """
    finished = run_python(source, "--report=r.json", "--values=off")
    assert finished.returncode == 0, finished.stderr
    assert substitutions_in(tmp_path) == [
        ("the CUDA kernel of mine::copy", "its CPU kernel", 3, "train.py:8"),
        ("a benchmark's timings", "one run in virtual time", 1, "train.py:9"),
        ("a value that the host read", "a placeholder", 1, "train.py:10"),
        ("cudaGetChannelDesc", None, 1, "train.py:11"),
    ]
    assert finished.stderr.count("mine::copy") == 1
    assert "by its CPU kernel, 3 times, first at train.py:8" in finished.stderr


@pytest.mark.parametrize(
    ("call", "status"), [("compile_shader('')", 125), ("profiler.start()", 0)]
)
def test_another_vendors_refusal_fails_the_run_if_it_is_of_work(
    run_python, call, status
):
    source = f"""
        torch.ones(1, device="mps")
        try:
            torch.mps.{call}
        except NotImplementedError:
            pass
    """
    finished = run_python(source, spec="mps=1")
    assert finished.returncode == status, finished.stderr
    assert "simulate: 1 substitution\n  refused " in finished.stderr


@pytest.mark.parametrize(
    ("values", "context"),
    [("off", "torch.no_grad()"), ("on", "torch.cuda.graph(torch.cuda.CUDAGraph())")],
)
def test_a_device_tensor_over_pinned_memory_is_refused_where_it_is_not_modelled(
    run_python, values, context
):
    source = f"""
        import types
        pinned = torch.ones(4).pin_memory()
        interface = dict(data=(pinned.data_ptr(), False), shape=(4,), typestr="<f4", version=2)
        mapped = torch.as_tensor(types.SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
        with {context}:
            mapped.add_(1)
    """
    finished = run_python(source, f"--values={values}")
    assert finished.returncode != 0
    assert re.search("refused .*a device tensor over pinned memory", finished.stderr)
