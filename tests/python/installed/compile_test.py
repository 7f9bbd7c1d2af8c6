"""torch.compile, AOTInductor and TorchScript's fuser."""

import re
from pathlib import Path

import pytest
from conftest import SLOW, torchrun

COMPILED = Path(__file__).parents[1] / "programs/compiled.py"


@pytest.mark.parametrize(
    "name",
    ["training", "graphs", "graph_trees", "fuser"]
    + [pytest.param(name, marks=SLOW) for name in ("tuning", "attention", "exported")],
)
def test_compiled_code_agrees_with_eager_and_is_silent(run, toolkit, name):
    command = ["accel-simulate", "cuda", "--", "python", COMPILED, name]
    finished = run(*command, CUDA_HOME=str(toolkit))
    assert finished.returncode == 0, finished.stderr


@SLOW
def test_ddp_and_fsdp2(run):
    finished = run(
        "accel-simulate", "cuda=2", "--", *torchrun(2), COMPILED, "distributed"
    )
    assert finished.returncode == 0, finished.stderr


def test_reports_lead_from_generated_kernels_to_the_users_line(run_python):
    source = """
        x, side = torch.ones(8, device="cuda", requires_grad=True), torch.cuda.Stream()
        function = torch.compile(lambda x: x.sin().sum())
        loss = function(x)
        with torch.cuda.stream(side):
            x.data.add_(1)
        loss.backward()
    """
    finished = run_python(source)
    summary = finished.stderr[finished.stderr.index("simulate: ") :]
    assert re.search(r"triton_\w+sin\w+ at train.py:[34], through inductor/", summary)
    assert re.search(
        r"then triton_\w+cos\w+ at the backward of train.py:[34]\n", summary
    )


@pytest.mark.parametrize("vendor", ["cuda", "xpu", "mlu"])
def test_the_programs_own_back_end_and_aot_autograd_run(run_python, vendor):
    source = f"""
        import pytest
        def broken(graph, inputs):
            raise RuntimeError("a broken pass")
        @torch.library.custom_op("own::twice", mutates_args=())
        def twice(x: torch.Tensor) -> torch.Tensor:
            return x * 2
        twice.register_fake(torch.empty_like)
        twice.register_autograd(lambda _, gradient: gradient * gradient.numpy(force=True).sum())
        x = torch.ones(2, device="{vendor}", requires_grad=True)
        with pytest.raises(RuntimeError, match="a broken pass"):
            torch.compile(lambda x: x.cos(), backend=broken)(x)
        with pytest.raises(RuntimeError, match="numpy"):
            torch.compile(lambda x: twice(x), fullgraph=True)(x).sum().backward()
    """
    finished = run_python(source, spec=vendor)
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize(
    "vendor",
    ["xpu", "mlu", *(pytest.param(name, marks=SLOW) for name in ("mps", "musa"))],
)
def test_another_vendors_inductor_is_replaced_and_listed(run_python, vendor):
    source = f"""
        x = torch.ones(2, device="{vendor}", requires_grad=True)
        torch.compile(lambda x: (x * 3).sum(), mode="reduce-overhead")(x).backward()
        print(x.grad.tolist())
    """
    finished = run_python(source, spec=vendor)
    assert (finished.returncode, finished.stdout) == (0, "[3.0, 3.0]\n"), (
        finished.stderr
    )
    assert "replaced Inductor by" in finished.stderr


@SLOW
def test_the_cpus_tensors_compile_as_usual_beside_another_vendor(run_python, tmp_path):
    source = """
        print(torch.compile(lambda x: x * 3)(torch.ones(2)).to("xpu").tolist())
    """
    finished = run_python(source, spec="xpu")
    assert finished.stdout == "[3.0, 3.0]\n"
    assert "replaced" not in finished.stderr
    assert list(tmp_path.glob("inductor/*/*/*.so"))


def test_a_real_gpu_shares_neither_inductors_folder_nor_its_keys(run, tmp_path):
    source = (
        "import os, torch; os.environ['TORCHINDUCTOR_CACHE_DIR'] = 'late'\n"
        "from torch._inductor import codecache\n"
        "print(codecache.cache_dir(), codecache.torch_key().hex())"
    )
    real, simulated = (
        run(*launcher, "python", "-c", source).stdout.split()
        for launcher in ([], ["accel-simulate", "cuda", "--"])
    )
    assert simulated[0] == f"{real[0]}/accel-simulated"
    # torch 2.11 leaves the folder relative.
    assert tmp_path / simulated[0] == tmp_path / "late/accel-simulated"
    assert simulated[1] != real[1]


def test_with_values_off_a_peak_is_the_fused_programs(run_python):
    source = """
        x = torch.empty(1 << 30, device="cuda")
        torch.compile(lambda x: (x.sin() + x.cos()).exp().max())(x)
        print(torch.cuda.max_memory_allocated() >> 30)
    """
    assert run_python(source, "--values=off").stdout == "4\n"


def test_the_manuals_switch_turns_compiling_off(run_python):
    source = """
        broken = torch.compile(lambda x: x + 1, backend=lambda *_: 1 / 0, fullgraph=True)
        print(broken(torch.ones(1, device="cuda")).item())
    """
    assert run_python(source, TORCHDYNAMO_DISABLE="1").stdout == "2.0\n"
