"""Models give the CPU's values. The plug-in also fails any of these that reports a hazard."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

FUSED = [
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.CUDNN_ATTENTION,
]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def outputs_and_gradients(function, inputs, device):
    inputs = [
        x.to(device, copy=True).requires_grad_(x.is_floating_point()) for x in inputs
    ]
    parameters = []
    if isinstance(function, nn.Module):
        function = copy.deepcopy(function).to(device)
        parameters = list(function.parameters())
    outputs = [
        x
        for x in tree_leaves(function(*inputs))
        if torch.is_tensor(x) and x.requires_grad
    ]
    sum(x.sin().sum() for x in outputs).backward()
    return outputs + [x.grad for x in inputs + parameters if x.grad is not None]


def assert_same_as_cpu(function, *inputs):
    actual, expected = (
        outputs_and_gradients(function, inputs, d) for d in ["cuda:1", "cpu"]
    )
    assert {x.device for x in actual} == {torch.device("cuda:1")}
    assert_close(actual, expected, check_device=False, rtol=1e-4, atol=1e-4)


class Packed(nn.LSTM):
    def forward(self, x):
        return super().forward(pack_padded_sequence(x, [2, 2, 1, 1]))


MODULES = {
    "convolution": lambda: nn.Sequential(
        nn.Conv1d(4, 4, 3), nn.BatchNorm1d(4), nn.MaxPool1d(2)
    ),
    "depthwise": lambda: nn.Conv1d(4, 4, 3, groups=4),
    "batch norm in eval": lambda: nn.BatchNorm1d(4).eval(),
    "norms": lambda: nn.Sequential(
        nn.RMSNorm(8), nn.GroupNorm(2, 4), nn.RMSNorm([4, 8])
    ),
    "lstm": lambda: nn.LSTM(8, 6, num_layers=2, bidirectional=True, proj_size=3),
    "packed lstm": lambda: Packed(8, 6),
    "gru": lambda: nn.GRU(8, 6, batch_first=True),
    "rnn": lambda: nn.RNN(8, 6, bias=False),
    "transformer": lambda: nn.TransformerEncoderLayer(
        8, 2, 16, dropout=0, batch_first=True
    ),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", MODULES)
def test_module(name):
    assert_same_as_cpu(MODULES[name](), torch.randn(2, 4, 8))


def test_an_rnn_drops_the_same_values_in_both_passes():
    rnn = nn.GRU(2, 3, num_layers=3, dropout=0.5).double().cuda()
    x = torch.randn(2, 1, 2, dtype=torch.double, device="cuda", requires_grad=True)

    def seeded(x):
        torch.cuda.manual_seed(1)
        return rnn(x)[0]

    assert torch.autograd.gradcheck(seeded, x)
    assert not rnn(x)[0].equal(rnn(x)[0])


def test_an_rnn_has_no_backward_pass_in_eval_mode():
    output, _ = nn.LSTM(2, 2).cuda().eval()(torch.ones(1, 2, device="cuda"))
    with pytest.raises(RuntimeError, match="only be called in training mode"):
        output.sum().backward()


def test_the_steps_of_sync_batch_norm_add_up_to_batch_norm():
    norm, x, grad = (
        nn.BatchNorm2d(3),
        torch.randn(5, 3, 2, 2, requires_grad=True),
        torch.randn(5, 3, 2, 2),
    )
    nn.init.normal_(norm.weight)
    gpu = copy.deepcopy(norm).cuda().requires_grad_(False)
    output = norm(x)
    output.backward(grad)

    whole, grad, counts = (
        x.detach().cuda(),
        grad.cuda(),
        torch.tensor([8.0, 12.0], device="cuda"),
    )
    ranks = [torch.batch_norm_stats(part, gpu.eps) for part in whole.split([2, 3])]
    running = [gpu.running_mean, gpu.running_var]
    stats = torch.batch_norm_gather_stats_with_counts(
        whole,
        *map(torch.stack, zip(*ranks, strict=True)),
        *running,
        gpu.momentum,
        gpu.eps,
        counts,
    )
    sums = torch.batch_norm_backward_reduce(
        grad, whole, *stats, gpu.weight, True, True, True
    )
    actual = [
        torch.batch_norm_elemt(whole, gpu.weight, gpu.bias, *stats, gpu.eps),
        torch.batch_norm_backward_elemt(
            grad, whole, *stats, gpu.weight, *sums[:2], counts.int()
        ),
    ]
    expected = [
        output,
        x.grad,
        norm.weight.grad,
        norm.bias.grad,
        norm.running_mean,
        norm.running_var,
    ]
    assert_close([*actual, *sums[2:], *running], expected, check_device=False)


def test_types_that_only_cuda_takes():
    assert torch.tensor([0, 1, 1], device="cuda").histc(2, 0, 1).tolist() == [1, 2]
    pooled = F.avg_pool3d(
        torch.ones(1, 2, 2, 2, device="cuda", dtype=torch.bfloat16), 2
    )
    assert (pooled.dtype, pooled.item()) == (torch.bfloat16, 1)


def test_ctc():
    def loss(scores, targets):
        return F.ctc_loss(scores.log_softmax(2), targets, [6, 6], [3, 2])

    assert_same_as_cpu(loss, torch.randn(6, 2, 5), torch.randint(1, 5, (2, 3)))


def test_grid_sample():
    def sample(image, grid):
        return F.grid_sample(image, grid, align_corners=True)

    assert_same_as_cpu(sample, torch.randn(1, 2, 4, 4), torch.rand(1, 3, 3, 2))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_encoder_with_padding_takes_its_nested_path():
    encoder = nn.TransformerEncoder(MODULES["transformer"](), 2).eval()
    x, padding = torch.randn(2, 4, 8), torch.tensor([[0, 0, 0, 1], [0, 0, 1, 1]]).bool()
    with torch.no_grad():
        expected = encoder(x, src_key_padding_mask=padding)
        actual = encoder.cuda()(x.cuda(), src_key_padding_mask=padding.cuda())
    assert_close(actual.cpu(), expected)


def test_attention_with_a_learned_bias_and_a_masked_row():
    bias = torch.randn(1, 2, 5, 7)
    bias[..., 0, :] = -torch.inf
    inputs = [torch.randn(3, 2, length, 8) for length in (5, 7, 7)]
    assert_same_as_cpu(F.scaled_dot_product_attention, *inputs, bias)


def test_attention_on_a_batch_that_takes_several_pieces():
    inputs = [torch.randn(5, 2, 1024, 8) for _ in range(3)]
    assert_same_as_cpu(F.scaled_dot_product_attention, *inputs)


def test_dropout_that_runs_out_of_memory_draws_no_numbers():
    # The output is larger than any segment so far.
    x = torch.ones(1, device="cuda").expand(1 << 28)
    state = torch.cuda.get_rng_state()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.0)
    try:
        with pytest.raises(torch.OutOfMemoryError):
            F.dropout(x)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.get_rng_state().equal(state)


@pytest.mark.parametrize("backend", FUSED)
def test_fused_attention(backend):
    shares_keys = backend != SDPBackend.EFFICIENT_ATTENTION
    inputs = [
        torch.randn(2, heads, 64, 16).half()
        for heads in (4, *[2 if shares_keys else 4] * 2)
    ]

    def attend(*qkv):
        return F.scaled_dot_product_attention(
            *qkv, is_causal=True, enable_gqa=shares_keys
        )

    with sdpa_kernel(backend):
        actual = outputs_and_gradients(attend, inputs, "cuda")
    expected = outputs_and_gradients(attend, [x.float() for x in inputs], "cpu")
    assert_close(
        actual, expected, check_device=False, check_dtype=False, rtol=0.01, atol=0.01
    )


def test_flash_attention_lines_up_the_last_query_and_key():
    q, k, v = (torch.randn(1, 2, length, 16).half() for length in (3, 9, 9))
    actual = F.scaled_dot_product_attention(
        q.cuda(), k.cuda(), v.cuda(), causal_lower_right(3, 9)
    )
    expected = F.scaled_dot_product_attention(q, k, v, torch.ones(3, 9).tril(6).bool())
    assert_close(actual.cpu(), expected, rtol=0.01, atol=0.01)


def test_attention_drops_the_same_weights_in_both_passes():
    q, k = (torch.randn(1, 1, 16, 16, device="cuda") for _ in range(2))
    # With these values, the output is the weights and their gradient is the weights' transpose.
    v = torch.eye(16, device="cuda")[None, None].requires_grad_()
    weights = F.scaled_dot_product_attention(q, k, v, dropout_p=0.5)
    weights.backward(v.detach())
    assert 64 < (weights == 0).sum() < 192
    assert_close(v.grad, weights.detach().mT)


def test_attention_takes_no_memory_for_its_scores():
    q, k, v = (
        torch.randn(1, 2, 2048, 16, device="cuda", requires_grad=True) for _ in range(3)
    )
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    F.scaled_dot_product_attention(q, k, v, dropout_p=0.1).sum().backward()
    # The output, three gradients and scratch. The scores would take 128 times the query's size.
    assert torch.cuda.max_memory_allocated() - before < 12 * q.nbytes


def trained(model, inputs, make_optimizer, device):
    model = copy.deepcopy(model).to(device)
    optimizer = make_optimizer(model.parameters())
    for _ in range(3):
        optimizer.zero_grad()
        model(inputs.to(device)).square().mean().backward()
        optimizer.step()
    return list(model.parameters())


@pytest.mark.parametrize("kind", ["foreach", "fused"])
@pytest.mark.parametrize("optimizer", [torch.optim.AdamW, torch.optim.SGD])
def test_optimizer(optimizer, kind):
    model, inputs = nn.Linear(8, 4), torch.randn(5, 8)
    actual = trained(
        model, inputs, lambda p: optimizer(p, lr=0.1, **{kind: True}), "cuda"
    )
    expected = trained(model, inputs, lambda p: optimizer(p, lr=0.1), "cpu")
    assert_close(actual, expected, check_device=False)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize(
    "optimizer", [torch.optim.SparseAdam, torch.optim.Adagrad, torch.optim.SGD]
)
@pytest.mark.parametrize("embedding", [nn.Embedding, nn.EmbeddingBag])
def test_sparse_gradients(embedding, optimizer):
    model, ids = embedding(10, 4, sparse=True), torch.tensor([[1, 2, 2], [7, 1, 3]])
    actual, expected = (
        trained(model, ids, lambda p: optimizer(p, lr=0.1), d) for d in ["cuda", "cpu"]
    )
    assert actual[0].grad.is_sparse
    assert_close(actual, expected, check_device=False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("product", "shapes"),
    [
        (torch.mm, [(8, 512), (512, 8)]),
        (torch.baddbmm, [(2, 8, 8), (2, 8, 512), (2, 512, 8)]),
        (F.conv2d, [(1, 64, 5, 5), (2, 64, 3, 3), (2,)]),
    ],
)
def test_half_precision_products_are_rounded_once(product, shapes, dtype):
    operands = [torch.randn(shape).to(dtype) for shape in shapes]
    expected = product(*(x.float() for x in operands)).to(dtype)
    first, *rest = (x.cuda() for x in operands)
    assert_close(product(first, *rest).cpu(), expected, rtol=0, atol=0)
    with pytest.raises(RuntimeError):
        product(first, *(x.float() for x in rest))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_and_the_gradient_scaler(dtype):
    model = nn.Sequential(
        MODULES["transformer"](), nn.RMSNorm(8), nn.Linear(8, 3)
    ).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, fused=True)
    scaler = torch.amp.GradScaler(init_scale=2.0**24)
    x, labels = (
        torch.randn(2, 4, 8, device="cuda"),
        torch.randint(3, (8,), device="cuda"),
    )
    losses = []
    for _ in range(30):
        with torch.autocast("cuda", dtype):
            scores = model(x)
            losses.append(F.cross_entropy(scores.flatten(0, 1), labels))
        optimizer.zero_grad()
        scaler.scale(losses[-1]).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (scores.dtype, losses[0].dtype) == (dtype, torch.float32)
    assert losses[-1] < losses[0] / 2
    assert (scaler.get_scale() < 2**24) == (dtype == torch.float16)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_dropout(reentrant):
    x = torch.ones(64, device="cuda", requires_grad=True)
    y = checkpoint(F.dropout, x, use_reentrant=reentrant)
    y.sum().backward()
    assert y.unique().tolist() == [0, 2]
    assert x.grad.equal(y)


@pytest.mark.parametrize(
    ("kind", "bytes_on_h100"),
    [(nn.RNN, 19865856), (nn.LSTM, 72294656), (nn.GRU, 85401856)],
)
def test_a_recurrent_layer_keeps_cudnns_reserve(kind, bytes_on_h100):
    layers = kind(256, 512, 2, dropout=0.1, device="cuda")
    output = layers(torch.ones(100, 32, 256, device="cuda"))[0]
    assert output.grad_fn._saved_result3.nbytes == pytest.approx(
        bytes_on_h100, rel=2e-3
    )
