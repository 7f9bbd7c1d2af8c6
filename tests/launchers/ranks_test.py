"""Real workers under torchrun and Open MPI each get their own, right device."""

import json
import os
import subprocess

import pytest

SIMULATE = ["bazel-bin/tools/simulate", "cuda=4", "--"]
TRAIN = "bazel-bin/examples/data_parallel/data_parallel"
TORCHRUN = ["torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--no-python"]
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]


def run(command, **variables):
    return subprocess.check_output(
        SIMULATE + command, env=os.environ | variables, text=True, timeout=120
    )


@pytest.mark.parametrize(
    ("launcher", "rank"),
    [(TORCHRUN, "LOCAL_RANK"), (MPIRUN, "OMPI_COMM_WORLD_LOCAL_RANK")],
)
def test_each_rank_gets_its_device(launcher, rank, tmp_path):
    worker = f'bazel-bin/tools/probe --worker --json > "{tmp_path}/${rank}"'
    run([*launcher, "sh", "-c", worker], CUDA_VISIBLE_DEVICES="3,1")
    for number, physical in enumerate([3, 1]):
        report = json.loads((tmp_path / str(number)).read_text())
        assert report["selected"] == [f"cuda:{number}"]
        assert report["backends"][1]["devices"][number]["physical_index"] == physical


@pytest.mark.parametrize("launcher", [TORCHRUN, MPIRUN])
def test_each_worker_knows_its_rank(launcher):
    command = [*launcher, "bazel-bin/tests/launchers/answers", "rank"]
    lines = subprocess.check_output(command, text=True, timeout=120).splitlines()
    assert sorted(lines) == ["0 0 2", "1 1 2"]


def test_two_ranks_train_as_one_process_does():
    alone = [float(word) for word in run([TRAIN]).split()[1:]]
    ranks = sorted(line.split() for line in run([*TORCHRUN, TRAIN]).splitlines())
    assert [words[0] for words in ranks] == ["cuda:0", "cuda:1"]
    assert min(alone) > 0
    for words in ranks:
        assert [float(word) for word in words[1:]] == pytest.approx(alone, abs=1e-4)
