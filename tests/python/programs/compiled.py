"""compiled.py NAME: a use of torch.compile, held to the eager result."""

import copy
import sys

import pytest
import torch
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.jit._script import script
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.testing import assert_close


def has_inductor_run():
    return bool(torch._dynamo.utils.counters["inductor"])


def training():
    eager = nn.Sequential(
        nn.Embedding(50, 24), nn.LayerNorm(24), nn.GELU(), nn.Linear(24, 50)
    ).cuda()
    model = copy.deepcopy(eager)
    compiled = torch.compile(model, dynamic=True)
    for length in 7, 33:
        tokens = torch.randint(50, (length,), device="cuda")
        for each in eager, compiled:
            nn.functional.cross_entropy(each(tokens), tokens).backward()
    assert_close(*([p.grad for p in each.parameters()] for each in (model, eager)))
    assert has_inductor_run()


def graphs():
    # PyTorch's own TestCase calls this.
    torch.compiler.set_stance("default")
    double = torch.compile(lambda x: x * 2, mode="reduce-overhead")
    results = []
    for i in range(4):
        results.append(double(torch.full((3,), float(i), device="cuda")))
        assert results[-1].tolist() == [2 * i] * 3
    with pytest.raises(RuntimeError, match="overwritten by a subsequent run"):
        results[0].sum()


def graph_trees():
    """Inputs are copied into the graphs' pool, and a new branch rebuilds the pool's blocks."""
    first, left, right = (
        torch.compile(function, mode="reduce-overhead")
        for function in (lambda x: x * 2, lambda x, y: x + y, lambda x, y: x - y)
    )
    for i, second in enumerate([left] * 3 + [right] * 3 + [left, right]):
        torch.compiler.cudagraph_mark_step_begin()
        x = torch.full((3,), float(i), device="cuda")
        doubled = first(x)
        assert second(doubled, x).tolist() == [3 * i if second is left else i] * 3
        assert doubled.tolist() == [2 * i] * 3


def tuning():
    x = torch.randn(32, 32, device="cuda", dtype=torch.half)
    options = {"max_autotune": True, "max_autotune_gemm_backends": "TRITON"}
    product = torch.compile(lambda x: (x @ x).relu(), options=options)
    assert_close(product(x), (x @ x).relu(), atol=1e-2, rtol=1e-2)


def attention():
    mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, 128, 128)
    q = torch.randn(1, 2, 128, 32, device="cuda", dtype=torch.half, requires_grad=True)
    ours = torch.compile(flex_attention)(q, q, q, block_mask=mask)
    fused = nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)
    results = [(each, *torch.autograd.grad(each.sum(), q)) for each in (ours, fused)]
    assert_close(*results, atol=2e-2, rtol=2e-2)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = torch.compile(flex_attention)(q, q, q, block_mask=mask)
    graph.replay()
    assert_close(replayed, ours)


def fuser():
    def function(x):
        return torch.relu(x * 2 + 1) * x + torch.sigmoid(x)

    scripted, x = script(function), torch.randn(100, device="cuda")
    for _ in range(3):
        assert_close(scripted(x), function(x))
    assert "TensorExprGroup" in str(torch._C._last_executed_optimized_graph())


class Mixed(nn.Module):
    """Its operators take each kind of argument through AOTInductor's C functions."""

    def __init__(self):
        super().__init__()
        self.convolution, self.linear = nn.Conv2d(2, 2, 3, padding=1), nn.Linear(8, 8)

    def forward(self, x):
        y = self.linear(self.convolution(x)).relu()
        z = nn.functional.scaled_dot_product_attention(y, y, y, scale=0.5)
        return z.topk(2)[0], y.cummax(-1)[0], torch.histc(y, 4, 0.0, 2.0)


def exported():
    model, x = Mixed().cuda(), torch.randn(1, 2, 8, 8, device="cuda")
    package = torch._inductor.aoti_compile_and_package(torch.export.export(model, (x,)))
    assert_close(torch._inductor.aoti_load_package(package)(x), model(x))


class Layer(nn.Linear):
    """Beneath a wrapper, Dynamo passes over a forward that is PyTorch's own."""

    def forward(self, x):
        return nn.functional.linear(x, self.weight, self.bias).tanh()


def distributed():
    torch.distributed.init_process_group("nccl")
    rank = torch.distributed.get_rank()
    torch.cuda.set_device(rank)
    whole = Layer(8, 8).cuda()
    batches = torch.randn(2, 3, 8).cuda()
    replicated = nn.parallel.DistributedDataParallel(copy.deepcopy(whole))
    sharded = copy.deepcopy(whole)
    sharded.compile()
    fully_shard(sharded)
    whole(batches).mean().backward()
    for model in torch.compile(replicated), sharded:
        torch._dynamo.reset()
        torch._dynamo.utils.counters.clear()
        model(batches[rank]).mean().backward()
        assert has_inductor_run()
    assert_close(replicated.module.weight.grad, whole.weight.grad)
    assert_close(sharded.weight.grad.full_tensor(), whole.weight.grad)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[sys.argv[1]]()
