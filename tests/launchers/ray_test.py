"""Ray's actors each get the device that Ray assigned, whether or not it sets the mask."""

import json
import os
import subprocess

import pytest
import ray


@pytest.mark.parametrize("sets_mask", [True, False])
def test_each_actor_gets_its_assigned_device(sets_mask, monkeypatch):
    probe = os.path.abspath("bazel-bin/tools/probe")

    @ray.remote(num_gpus=1, num_cpus=0)
    class Worker:
        def report(self):
            ids = ray.get_gpu_ids()
            flags = ["--simulate=cuda=4", f"--assigned={ids}", "--json"]
            return ids, json.loads(subprocess.check_output([probe, *flags]))

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    if not sets_mask:
        monkeypatch.setenv("RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES", "1")
    ray.init(
        address="local",
        num_cpus=1,
        num_gpus=2,
        include_dashboard=False,
        object_store_memory=100 << 20,
        _node_ip_address="127.0.0.1",
    )
    try:
        workers = [Worker.remote(), Worker.remote()]
        results = ray.get([worker.report.remote() for worker in workers], timeout=180)
    finally:
        ray.shutdown()

    assert sorted(int(ids[0]) for ids, _ in results) == [1, 3]
    for ids, report in results:
        devices = report["backends"][1]["devices"]
        physical = {device["device"]: device["physical_index"] for device in devices}
        assert len(devices) == (1 if sets_mask else 2)
        assert [physical[name] for name in report["selected"]] == [int(ids[0])]
