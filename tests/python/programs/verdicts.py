"""Short programs whose threads race with the host. `verdicts.py RUNS` forks each that often on
a busy host, and prints the statuses that it got."""

import collections
import ctypes
import json
import os
import subprocess
import sys
import tempfile

import torch
import torch.distributed as dist
import torch.fx.experimental.symbolic_shapes  # A backward pass would import it in each child.


def exit_after_backward():
    weight = torch.ones(4096, device="cuda", requires_grad=True)
    (weight * weight).sum().backward()


def load_pinned():
    rows = torch.ones(40, 4)
    for batch in torch.utils.data.DataLoader(rows, num_workers=1, pin_memory=True):
        batch.cuda(non_blocking=True).sum()


def read_early_on_many_threads():
    torch.ones(1 << 20, device="cuda").to("cpu", non_blocking=True).sum()


def read_early_beside_a_host_function():
    host = torch.ones(4, device="cuda").to("cpu", non_blocking=True)
    runtime = ctypes.CDLL(None)
    runtime.cudaLaunchHostFunc(None, runtime.getpid, None)
    host.sum()
    torch.cuda.synchronize()


def on_two_ranks(program):
    with tempfile.TemporaryDirectory() as folder:
        other = os.fork()
        rank = int(other == 0)
        torch.cuda.set_device(rank)
        store = dist.FileStore(f"{folder}/store", 2)
        dist.init_process_group("nccl", store=store, rank=rank, world_size=2)
        dist.barrier()
        program(rank, torch.ones(4, device="cuda"))
        if rank == 1:
            os._exit(0)
        os.waitpid(other, 0)
    os._exit(0)


def reduce_and_exit():
    on_two_ranks(lambda _rank, x: dist.all_reduce(x))


def use_before_the_wait():
    on_two_ranks(lambda _rank, x: (dist.all_reduce(x, async_op=True), x * 2))


def skip_a_collective():
    on_two_ranks(lambda rank, x: rank == 0 and dist.all_reduce(x))


PROGRAMS = [
    exit_after_backward,
    load_pinned,
    read_early_on_many_threads,
    read_early_beside_a_host_function,
    reduce_and_exit,
    use_before_the_wait,
    skip_a_collective,
]

if __name__ == "__main__":
    for _ in range(3 * len(os.sched_getaffinity(0))):
        subprocess.Popen(["sh", "-c", "while kill -0 $PPID 2>&-; do :; done"])
    statuses = collections.defaultdict(set)
    for _ in range(int(sys.argv[1])):
        # They run side by side, so the busy processes have less time to waste.
        children = {p.__name__: os.fork() or sys.exit(p()) for p in PROGRAMS}
        for name, child in children.items():
            statuses[name].add(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    print(json.dumps({name: sorted(seen) for name, seen in statuses.items()}))
