"""Ordinary programs, for many tiny steps. `soak.py STEPS NAME...` prints how each one's memory grew."""

import collections
import json
import os
import random
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

DEVICE = torch.accelerator.current_accelerator()


def load(steps, workers=0):
    rows = torch.ones(1, 4).expand(steps, 4)
    # Batches of indices would take memory of their own.
    loader = torch.utils.data.DataLoader(
        rows, batch_size=None, pin_memory=True, num_workers=workers
    )
    total = torch.zeros(4, device=DEVICE)
    for batch in loader:
        total += batch.to(DEVICE, non_blocking=True)
        # MPS does not keep a freed buffer until its copy is done.
        if DEVICE.type == "mps":
            torch.accelerator.synchronize()
        yield
    assert total.tolist() == [steps] * 4


def load_with_workers(steps):
    return load(steps, workers=1)


def train(steps):
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU()).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    x = torch.ones(2, 4, device=DEVICE)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        yield
    assert loss.item() < 0.1


def serve(steps):
    """Requests of many sizes, with a few always in flight on a stream of their own."""
    module, in_flight = torch.get_device_module(DEVICE), collections.deque()
    side = torch.Stream(DEVICE)
    for step in range(steps):
        request = torch.full((1 + step % 700,), step % 100.0).pin_memory()
        with side:
            answer = (request.to(DEVICE, non_blocking=True) * 2).to(
                "cpu", non_blocking=True
            )
            done = module.Event()
            done.record()
        in_flight.append((step, request, answer, done))
        if len(in_flight) > 3:
            asked, _, answer, done = in_flight.popleft()
            done.synchronize()
            assert answer[-1] == asked % 100 * 2
        yield
    torch.accelerator.synchronize()


def recurse(steps):
    """Nearly every step has call stacks that no earlier one had."""

    def descend(x, depth):
        if depth == 0:
            return x + 1
        if random.random() < 0.5:
            return descend(x, depth - 1)
        return descend(x, depth - 1).neg() if depth % 8 == 0 else descend(x, depth - 1)

    x = torch.ones(1, device=DEVICE)
    for _ in range(steps):
        assert descend(x, 40).abs().item() == 2
        yield


def compile_code(steps):
    x = torch.zeros(1, device=DEVICE)
    for step in range(steps):
        for _ in range(4):
            eval(f"x.add_({step} * 0 + 1)", {"x": x})
        yield
    assert x.item() == 4 * steps


def replay(steps):
    source, total = torch.ones(4).pin_memory(), torch.zeros(4, device=DEVICE)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total += source.to(DEVICE, non_blocking=True)
    for _ in range(steps):
        graph.replay()
        yield
    assert total.tolist() == [steps] * 4


def reduce(steps):
    """The host never waits, so the process group is never told that a work is done."""
    torch.cuda.set_device(int(os.environ["RANK"]))
    dist.init_process_group("nccl")
    total = torch.zeros(4, device=DEVICE)
    for step in range(steps):
        x = torch.ones(4, device=DEVICE)
        if work := dist.all_reduce(x, async_op=step % 2 == 0):
            work.wait()
        total += x
        assert torch.cuda.memory_allocated() < 1 << 20
        yield
    assert total.tolist() == [2 * steps] * 4
    dist.destroy_process_group()


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf(
        "SC_PAGESIZE"
    )


def growth_of(program, steps):
    """Over the second half. By then, each table that has a bound should have reached it."""
    for step, _ in enumerate(program(steps), 1):
        if step == steps // 2:
            start = resident_bytes()
        if step == steps:
            end = resident_bytes()
    return end - start


if __name__ == "__main__":
    steps = int(sys.argv[1])
    growth = {name: growth_of(globals()[name], steps) for name in sys.argv[2:]}
    os.write(1, f"{json.dumps(growth)}\n".encode())
