import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


def test_the_readmes_program_gives_the_readmes_report(run, tmp_path):
    program = shutil.copy(ROOT / "examples/python/race.py", tmp_path)
    finished = run("accel-simulate", "cuda=1", "--", "python", "race.py")
    report = finished.stderr[finished.stderr.index("accel: hazard") :].replace(
        f"{tmp_path}/", ""
    )
    readme = (ROOT / "README.md").read_text()
    assert finished.returncode == 66
    assert Path(program).read_text() in readme
    assert report in readme


def test_a_report_names_forward_lines_and_the_users_frame_first(run_python, tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/loader.py").write_text(
        "def refill(x):\n    x.zero_()\ndef pack(x):\n    return x, x.sum()\n"
    )
    source = """
        import loader
        weight, x = torch.ones(8, device="cuda", requires_grad=True), torch.ones(8, device="cuda")
        with torch.autograd.graph.saved_tensors_hooks(loader.pack, lambda pair: pair[0]):
            product = weight * x
        torch.cuda.synchronize()
        product.sum().backward()
        with torch.cuda.stream(torch.cuda.Stream()):
            loader.refill(x)
    """
    finished = run_python(source, PYTHONPATH=str(tmp_path / "site-packages"))
    assert finished.returncode == 66
    assert re.findall(r"^ +at (.*)", finished.stderr, re.MULTILINE) == [
        "the backward of train.py:5",
        "train.py:9, through site-packages/loader.py:2",
    ]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_report_from_a_packages_worker_names_the_package(
    run_python, tmp_path, method
):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/engine.py").write_text(
        "import torch\n"
        "def serve():\n"
        "    x = torch.ones(8, device='cuda')\n"
        "    with torch.cuda.stream(torch.cuda.Stream()):\n"
        "        x.zero_()\n"
    )
    source = f"""
        import engine, multiprocessing
        if __name__ == "__main__":
            multiprocessing.get_context({method!r}).Process(target=engine.serve).start()
    """
    finished = run_python(source, PYTHONPATH=str(tmp_path / "site-packages"))
    assert finished.returncode == 66
    assert re.findall(r"^ +at (.*)", finished.stderr, re.MULTILINE) == [
        "site-packages/engine.py:3",
        "site-packages/engine.py:5",
    ]


def test_a_childs_hazard_sets_the_status(run_python):
    race = str(ROOT / "examples/python/race.py")
    finished = run_python(
        f"\nimport subprocess, sys; subprocess.run([sys.executable, {race!r}])"
    )
    assert finished.returncode == 66


def test_an_operator_on_pinned_memory_counts_once(run_python, tmp_path):
    source = """
        class Mapped:
            pinned = torch.zeros(4).pin_memory()
            data = (pinned.data_ptr(), False)
            __cuda_array_interface__ = {"data": data, "shape": (4,), "typestr": "<f4"}
        torch.as_tensor(Mapped(), device="cuda:0").add_(1)
    """
    assert run_python(source, "--report=r.json").returncode == 0
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["devices"][0]["operators"] == 1


def test_a_report_and_suppressions_know_python_frames(run_python, tmp_path):
    (tmp_path / "known.supp").write_text("host-read:^peek$\n")
    source = """
        def peek(x):
            return x.to("cpu", non_blocking=True).sum()
        peek(torch.ones(4, device="cuda:1"))
    """
    finished = run_python(source, "--suppressions=known.supp", "--report=r.json")
    report = json.loads((tmp_path / "r.json").read_text())
    (hazard,) = report["hazards"]
    assert (finished.returncode, hazard["suppressed"]) == (0, True)
    assert [frame["line"] for frame in hazard["second"]["stack"]] == [3, 4]
    assert [device["operators"] for device in report["devices"]] == [0, 2]


@pytest.mark.parametrize("size", [1024, 4 << 20])
def test_a_suppressed_hazard_hides_no_other(run_python, tmp_path, size):
    (tmp_path / "known.supp").write_text("*:^known\n")
    source = f"""
        def known_reader(host): return host.sum()
        def new_reader(host): return host.max()
        def known_writer(x): x.add_(1)
        def new_writer(x): x.add_(2)
        x = torch.ones({size}, device="cuda")
        host = x.to("cpu", non_blocking=True)
        known_reader(host)
        new_reader(host)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            new_writer(x)
            known_writer(x)
        x.sum()
    """
    finished = run_python(source, "--suppressions=known.supp")
    assert finished.returncode == 66
    assert re.findall(r"^ +at (.*)", finished.stderr, re.MULTILINE) == [
        *["train.py:7", "train.py:3"],
        *["train.py:5", "train.py:14"],
    ]
    assert "2 hazards suppressed" in finished.stderr


@pytest.mark.parametrize("lacking", ["", "-AVX512VL", "-AVX512VL,-AVX2"])
def test_comparing_a_row_beside_one_in_flight_is_no_race(run_python, lacking):
    source = """
        rows = torch.zeros(2, 12, dtype=torch.uint8).pin_memory()
        rows[1].copy_(torch.ones(12, dtype=torch.uint8, device="cuda"), non_blocking=True)
        print(bytes(20).startswith(rows[0].numpy()))
    """
    # The C library has a memcmp for each kind of processor.
    finished = run_python(source, GLIBC_TUNABLES=f"glibc.cpu.hwcaps={lacking}")
    assert (finished.returncode, finished.stdout) == (0, "True\n"), finished.stderr


def test_a_thread_of_torchs_own_is_placed_at_its_python_line(run_python):
    source = """
        import threading
        x = torch.ones(4, device="cuda")
        with torch.cuda.stream(torch.cuda.Stream()):
            x.zero_()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            x.add_(1)
        threading.Thread(target=torch.nn.functional.relu, args=[x]).start()
    """
    assert re.search(
        r"at \S*torch/nn/functional.py:\d+\n +\| result = torch.relu\(input\)",
        run_python(source).stderr,
    )


OUT_OF_ROOM = "before the host runs out.*--memory.*--values=off"


@pytest.mark.parametrize(
    "work", ["torch.rand(1 << 38, device='cuda')", "x[:, None] + x[: 1 << 18]"]
)
def test_a_tensor_too_large_for_the_host_stops_the_run(run_python, work):
    source = f"""
        import signal; signal.alarm(20)
        x = torch.ones(1 << 20, device="cuda")
        try:
            {work}
        finally:
            print("went on")
    """
    finished = run_python(source, "--memory=2TiB")
    assert (finished.returncode, finished.stdout) == (125, "")
    assert re.search(OUT_OF_ROOM, finished.stderr)


def test_small_tensors_that_fill_the_host_stop_the_run(run, tmp_path):
    # In a namespace of its own, the program keeps the books of a host with 1 GiB.
    (tmp_path / "fill.py").write_text("""if True:
        import time, torch
        kept = []
        for used in range(0, 1024, 16):
            kept.append(torch.ones(4 << 20, device="cuda"))
            with open("meminfo", "r+") as books:
                books.write(f"MemTotal: 1048576 kB\\nMemAvailable: {1024 - used << 10:7} kB\\n")
            time.sleep(0.01 if used < 960 else 1)
        print("ran out")
    """)
    (tmp_path / "meminfo").touch()
    own = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    mount = "mount --bind meminfo /proc/meminfo"
    if run(*own, mount).returncode != 0:
        pytest.skip("this system allows no mount namespace")
    finished = run(*own, f"{mount}; accel-simulate cuda=1 -- python fill.py")
    assert (finished.returncode, finished.stdout) == (125, "")
    assert re.search(OUT_OF_ROOM, finished.stderr)


def test_falling_back_to_the_cpu_fails_if_a_device_is_required(run_python):
    source = "\ntorch.ones(1, device='cuda' if torch.cuda.is_available() else 'cpu')"
    finished = run_python(source, "--require_device", CUDA_VISIBLE_DEVICES="")
    assert finished.returncode == 125
    assert 'CUDA_VISIBLE_DEVICES="" hides every cuda device' in finished.stderr


def test_faulthandler_gets_a_real_crash_and_no_other(run_python):
    source = """
        import ctypes, faulthandler
        source = torch.ones(8).pin_memory()
        source[:4].cuda(non_blocking=True)
        faulthandler.enable()
        source[6] = 2
        print("alive", flush=True)
        ctypes.string_at(8, 1)
    """
    finished = run_python(source)
    assert (finished.returncode, finished.stdout) == (128 + 11, "alive\n")
    assert finished.stderr.count("Fatal Python error") == 1


def test_masks_hide_devices(run_python):
    source = "\nprint(torch.cuda.device_count(), torch.cuda.get_device_properties(0).pci_bus_id)"
    finished = run_python(source, spec="cuda=4", CUDA_VISIBLE_DEVICES="3,1")
    assert (finished.returncode, finished.stdout) == (0, "2 19\n")


@pytest.mark.parametrize("expandable", [False, True])
def test_memory_is_limited_and_comes_back(run_python, expandable):
    source = """
        def megabytes(count):
            return torch.ones(count << 20, dtype=torch.uint8, device="cuda")
        x = megabytes(150)
        try:
            megabytes(150)
        except torch.OutOfMemoryError as error:
            print("256.00 MiB" in str(error), torch.cuda.memory_snapshot()[0]["is_expandable"])
        del x
        print(megabytes(200)[-1].item())
    """
    settings = f"expandable_segments:{expandable}"
    finished = run_python(source, "--memory=256MiB", PYTORCH_CUDA_ALLOC_CONF=settings)
    assert (finished.returncode, finished.stdout) == (0, f"True {expandable}\n1\n")
    assert "accel:" not in finished.stderr


def test_the_chosen_allocation_fails(run_python):
    source = """
        x = torch.ones(4, device="cuda")
        for _ in range(4):
            try:
                x = x + 1
            except torch.OutOfMemoryError:
                print("failed at", x[0].item())
    """
    assert run_python(source, "--fail_allocation=3").stdout == "failed at 2.0\n"


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--fail_initialization", "failed to initialize"),
        ("--lose_device=cuda:0", "was lost"),
        ("--refuse_pinning", "cannot pin"),
    ],
)
def test_other_faults(run_python, flag, message):
    finished = run_python("\ntorch.ones(4).pin_memory().cuda()", flag)
    assert finished.returncode == 1
    assert message in finished.stderr


def test_the_trace_has_operators_and_memory(run_python, tmp_path):
    assert (
        run_python(
            "\ntorch.ones(128, device='cuda:1').exp()", "--trace=t.json"
        ).returncode
        == 0
    )
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert "aten::exp" in [event["name"] for event in events]
    assert {"allocated": 1024, "reserved": 2 << 20} in [
        event.get("args") for event in events
    ]


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ("cuda=1,xpu=1", "a machine of one vendor"),
        ("mlu=1,xpu=1", "a machine of one vendor"),
        ("rocm=1", "needs a ROCm build of torch"),
    ],
)
def test_a_machine_that_python_cannot_use_is_refused(run_python, spec, reason):
    finished = run_python("\nprint('ran')", spec=spec)
    assert (finished.returncode, finished.stdout) == (125, "")
    assert reason in finished.stderr


def test_a_cpu_only_torch_is_refused_before_it_runs(run):
    python = os.environ.get("CPU_ONLY_PYTHON") or pytest.skip(
        "CPU_ONLY_PYTHON is not set"
    )
    finished = run(
        "accel-simulate", "cuda=1", "--", python, "-c", "import torch; print('ran')"
    )
    assert (finished.returncode, finished.stdout) == (125, "")
    assert re.search("the torch in /.* was built without CUDA", finished.stderr)


def test_a_cpu_only_torch_fails_the_run_even_if_python_skips_the_hook(run):
    python = os.environ.get("CPU_ONLY_PYTHON") or pytest.skip(
        "CPU_ONLY_PYTHON is not set"
    )
    finished = run("accel-simulate", "cuda=1", "--", python, "-I", "-c", "import torch")
    assert (finished.returncode, "built without CUDA" in finished.stderr) == (125, True)


def test_a_missing_compiler_is_named(run_python, tmp_path):
    finished = run_python("\nprint('ran')", CXX="absent++", ACCEL_CACHE=str(tmp_path))
    assert (finished.returncode, finished.stdout) == (125, "")
    assert "found no absent++" in finished.stderr


def test_first_runs_at_once_compile_once_and_again_if_the_file_is_cut(tmp_path):
    compiler = tmp_path / "compiler"
    compiler.write_text(
        f'#!/bin/sh\nsleep 0.3\nwhile [ "$1" != -o ]; do shift; done\nbasename "$2" >> {tmp_path}/calls\necho whole > "$2"\n'
    )
    compiler.chmod(0o755)
    script = importlib.util.find_spec("accel_simulate.front_ends").origin
    libtorch = (
        Path(importlib.util.find_spec("torch").origin).parent / "lib/libtorch_cpu.so"
    )
    command = [sys.executable, script, "libaccel_c10_cuda.so", libtorch]
    environment = {
        **os.environ,
        "CXX": str(compiler),
        "ACCEL_CACHE": str(tmp_path / "a cache"),
    }
    runs = [
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)
        for _ in range(4)
    ]
    (library,) = {run.communicate()[0] for run in runs}
    assert Path(library.decode()).exists()
    outputs = (tmp_path / "calls").read_text().split()
    assert len(outputs) == len(set(outputs)) > 1
    Path(library.decode()).write_text("wh")
    assert subprocess.check_output(command, env=environment) == library
    assert Path(library.decode()).read_text() == "whole\n"


def test_the_installed_file_of_known_races_excuses_lightnings(run_python, tmp_path):
    known = Path(sys.prefix) / "share/accel/known_races.supp"
    strategy = tmp_path / "lightning/fabric/strategies/ddp.py"
    strategy.parent.mkdir(parents=True)
    strategy.write_text("\n" * 129 + "def set_up(weights): weights.add_(1)")
    source = """
        from lightning.fabric.strategies.ddp import set_up
        weights = torch.ones(4, device="cuda")
        with torch.cuda.stream(torch.cuda.Stream()):
            set_up(weights)
    """
    finished = run_python(source, f"--suppressions={known}")
    assert finished.returncode == 0, finished.stderr
    assert "# Lightning Fabric 2.6.5" in finished.stderr


def test_the_summary_names_a_program_that_has_changed_its_title(run_python):
    source = """
        import ctypes
        weights = torch.ones(4, device="cuda")
        name = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "program_invocation_short_name")
        ctypes.memset(name, ord("-"), 3)
        with torch.cuda.stream(torch.cuda.Stream()):
            weights.add_(1)
    """
    assert "stream-race in python:" in run_python(source).stderr
