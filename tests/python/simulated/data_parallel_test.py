"""Several devices in one process, which PyTorch joins with NCCL."""

import copy

import torch
from torch import nn
from torch.cuda import comm, nccl


def test_comm_broadcasts_and_reduces():
    x = torch.arange(4.0, device="cuda")
    copies = comm.broadcast(x, [0, 1])
    assert nccl.is_available(copies)
    assert [copy.device.index for copy in copies] == [0, 1]
    assert comm.reduce_add(copies, 1).tolist() == [0, 2, 4, 6]


def test_data_parallel_gives_the_cpus_gradients():
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
    spread, x = nn.DataParallel(copy.deepcopy(model).cuda()), torch.randn(6, 4)
    for _ in range(3):
        model(x).sum().backward()
        spread(x.cuda()).sum().backward()
    torch.testing.assert_close(
        [parameter.grad.cpu() for parameter in spread.parameters()],
        [parameter.grad for parameter in model.parameters()],
    )
