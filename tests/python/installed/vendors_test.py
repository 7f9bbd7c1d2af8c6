"""How a process starts on XPU, MPS, MLU and MUSA. ../vendors tests it once it has."""

import importlib.util
import json
import os
import re
from pathlib import Path

import pytest

HOOK = Path(importlib.util.find_spec("accel_simulate").origin).parent / "lib/python"
VENDORS = ["xpu", "mps", "mlu", "musa"]
LIKE_CUDA = ["xpu", "mlu", "musa"]
PLUG_INS = ["mlu", "musa"]
MASKS = {
    "xpu": "ZE_AFFINITY_MASK",
    "mlu": "MLU_VISIBLE_DEVICES",
    "musa": "MUSA_VISIBLE_DEVICES",
}


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_hazard_has_python_lines_and_a_trace(run_python, tmp_path, vendor):
    source = f"""
        x = torch.ones(4, device="{vendor}")
        host = x.to("cpu", non_blocking=True)
        host.sum()
    """
    finished = run_python(source, "--trace=t.json", spec=f"{vendor}=1")
    assert finished.returncode == 66
    places = re.findall(r"^ +at (.*)", finished.stderr, re.MULTILINE)
    assert places == ["train.py:3", "train.py:4"]
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert "aten::copy_" in [event["name"] for event in events]


def test_a_report_names_the_forward_line(run_python):
    source = """
        weight, x = torch.ones(8).mlu().requires_grad_(), torch.ones(8).mlu()
        product = weight * x
        torch.mlu.synchronize()
        product.sum().backward()
        with torch.mlu.stream(torch.mlu.Stream()):
            x.zero_()
    """
    finished = run_python(source, spec="mlu=1")
    places = re.findall(r"^ +at (.*)", finished.stderr, re.MULTILINE)
    assert places == ["the backward of train.py:3", "train.py:7"]


@pytest.mark.parametrize("vendor", LIKE_CUDA)
def test_a_mask_may_be_set_after_the_import(run_python, vendor):
    source = f"""
        import os
        torch.manual_seed(1)
        os.environ["{MASKS[vendor]}"] = "1,3"
        print(torch.ones(1, device="{vendor}:1").device, torch.{vendor}.device_count())
    """
    finished = run_python(source, spec=f"{vendor}=4", CUDA_VISIBLE_DEVICES="")
    assert finished.stdout == f"{vendor}:1 2\n"


@pytest.mark.parametrize("vendor", LIKE_CUDA)
def test_a_child_can_start_the_device_only_if_its_parent_has_not(run_python, vendor):
    source = f"""
        import os
        def in_child():
            if os.fork() == 0:
                try:
                    print(torch.ones(1, device="{vendor}").item(), flush=True)
                except RuntimeError as error:
                    print("forked subprocess" in str(error), flush=True)
                os._exit(0)
            os.wait()
        in_child()
        torch.ones(1, device="{vendor}")
        in_child()
    """
    assert run_python(source, spec=f"{vendor}=1").stdout == "1.0\nTrue\n"


def test_musas_statistics_start_nothing(run_python):
    source = "\nprint(torch.musa.memory_allocated(), torch.musa.is_initialized())"
    assert run_python(source, spec="musa=1").stdout == "0 False\n"


@pytest.mark.parametrize(("ratio", "fits"), [("0.1", False), ("0.0", True)])
def test_mps_heeds_its_watermark(run_python, ratio, fits):
    gibibytes = 50 if fits else 8
    source = f"\ntorch.empty({gibibytes} << 28, device='mps')"
    finished = run_python(source, spec="mps=1", PYTORCH_MPS_HIGH_WATERMARK_RATIO=ratio)
    assert (finished.returncode, "out of memory" in finished.stderr) == (
        not fits,
        not fits,
    )


def test_mps_falls_back_if_asked_before_the_import(run_python):
    source = "\nprint(torch.special.ndtri(torch.tensor([0.5], device='mps')).item())"
    finished = run_python(source, spec="mps=1", PYTORCH_ENABLE_MPS_FALLBACK="1")
    assert finished.stdout == "0.0\n"
    assert "will fall back to run on the CPU" in finished.stderr


@pytest.mark.parametrize("vendor", PLUG_INS)
def test_a_package_comes_before_the_real_one_and_says_so(run, tmp_path, vendor):
    real = tmp_path / f"site/torch_{vendor}.py"
    real.parent.mkdir()
    real.write_text("raise SystemExit('the real package was loaded')")
    source = f"import torch_{vendor}, torch; print(torch.ones(1).{vendor}().device)"
    finished = run(
        *["accel-simulate", f"{vendor}=1", "--", "python", "-c", source],
        PYTHONPATH=str(real.parent),
    )
    assert finished.stdout == f"{vendor}:0\n"
    assert f"using the simulator's torch_{vendor}, and not {real}" in finished.stderr


@pytest.mark.parametrize(
    ("launcher", "error"),
    [
        ([], "No module named 'torch_mlu'"),
        (["accel-simulate", "cuda=1", "--"], "No module named 'torch_mlu'"),
        (
            ["env", f"PYTHONPATH={HOOK}:{HOOK}/plug_ins/mlu"],
            "keep LD_PRELOAD",
        ),
    ],
)
def test_a_package_works_nowhere_else(run, launcher, error):
    finished = run(*launcher, "python", "-c", "import torch_mlu")
    assert finished.returncode != 0
    assert error in finished.stderr


@pytest.mark.skipif("EACH_RELEASE" not in os.environ, reason="it compiles a front end")
@pytest.mark.parametrize("vendor", VENDORS)
def test_a_cpu_only_torch_serves_too(run, vendor):
    python = os.environ.get("CPU_ONLY_PYTHON") or pytest.skip(
        "CPU_ONLY_PYTHON is not set"
    )
    source = f"""import torch
layer = torch.nn.Linear(2, 1).to(torch.accelerator.current_accelerator())
layer(torch.ones(2, device="{vendor}")).backward()
torch.{vendor}.synchronize()
print(layer.weight.grad)"""
    finished = run("accel-simulate", f"{vendor}=1", "--", python, "-c", source)
    assert finished.stdout == f"tensor([[1., 1.]], device='{vendor}:0')\n"
