"""Prints CUDA's answers to questions about errors, waits, memory and kernels, as JSON.

h100/ has a real GPU's output, and hardware_test.py holds the simulator to it.
"""

import ctypes
import json
import re
import warnings
from ctypes import byref, c_float, c_int, c_size_t, c_void_p

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

OBSERVATIONS = {}
MIB = 1 << 20
LONG_SLEEP = 400_000_000
PLACE_ATTRIBUTES = {33, 34, 50, 85, 130, 131, 134, 140}
TF32_SHAPES = [
    (1, 64, 64),
    (64, 64, 1),
    (1, 1024, 1024),
    (1024, 1024, 1),
    (1, 64, 1),
    (64, 1, 64),
]
TF32_SHAPES += [(2, 64, 64), (8, 8, 8), (64, 64, 64), (63, 65, 67), (512, 512, 512)]
DRAWS = {
    "uniform": lambda x: x.uniform_(-0.3, 1.7),
    "normal": lambda x: x.normal_(1, 2),
    "exponential": lambda x: x.exponential_(0.5),
    "bernoulli": lambda x: x.bernoulli_(0.4),
    "small integers": lambda x: x.random_(-100, 100),
    "large integers": lambda x: x.random_(1 << 40),
}


def observation(function):
    OBSERVATIONS[function.__name__] = function
    return function


def observe(name):
    torch.cuda.synchronize()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.manual_seed(0)
    return json.loads(json.dumps(OBSERVATIONS[name]()))


def runtime():
    """CUDA's runtime, as a library that is linked to it would find it."""
    return ctypes.CDLL(None)


def on_gpu(*sizes, **options):
    return torch.ones(*sizes, device="cuda", **options)


def error_of(action, words=5):
    """The exception's type, and the start of its message."""
    try:
        action()
    except (RuntimeError, TypeError) as error:
        return [type(error).__name__, " ".join(str(error).split()[:words])]
    return None


def pointer(tensor):
    return c_void_p(tensor.data_ptr())


@observation
def device_errors():
    cuda, number = runtime(), c_int()
    least, most = c_int(), c_int()
    cuda.cudaDeviceGetStreamPriorityRange(byref(least), byref(most))
    return {
        "set absent device": cuda.cudaSetDevice(63),
        "peek": cuda.cudaPeekAtLastError(),
        "peek again": cuda.cudaPeekAtLastError(),
        "last error": cuda.cudaGetLastError(),
        "last error again": cuda.cudaGetLastError(),
        "attribute of absent device": cuda.cudaDeviceGetAttribute(
            byref(number), 16, 63
        ),
        "absent attribute": cuda.cudaDeviceGetAttribute(byref(number), 9999, 0),
        "count into null": cuda.cudaGetDeviceCount(None),
        "own peer": [cuda.cudaDeviceCanAccessPeer(byref(number), 0, 0), number.value],
        "enable own peer": cuda.cudaDeviceEnablePeerAccess(0, 0),
        "priorities": [least.value, most.value],
        "cleared": cuda.cudaGetLastError(),
    }


@observation
def device_attributes():
    """By their numbers in cudaDeviceAttr. Those of the card's place in its host are left out."""
    cuda, value = runtime(), c_int()
    answers = {
        number: value.value
        for number in range(1, 150)
        if number not in PLACE_ATTRIBUTES
        and cuda.cudaDeviceGetAttribute(byref(value), number, 0) == 0
    }
    cuda.cudaGetLastError()
    return answers


@observation
def device_properties():
    properties = torch.cuda.get_device_properties(0)
    return {
        name: getattr(properties, name)
        for name in dir(properties)
        if not name.startswith(("_", "pci_", "uuid"))
    }


@observation
def error_texts():
    cuda = runtime()
    cuda.cudaGetErrorName.restype = cuda.cudaGetErrorString.restype = ctypes.c_char_p
    return {
        code: [
            cuda.cudaGetErrorName(code).decode(),
            cuda.cudaGetErrorString(code).decode(),
        ]
        for code in [
            0,
            1,
            2,
            3,
            21,
            46,
            100,
            101,
            400,
            600,
            700,
            704,
            705,
            712,
            713,
            12345,
        ]
    }


@observation
def memory_errors():
    cuda, memory, host = runtime(), c_void_p(1), (ctypes.c_char * 8192)()
    size = c_size_t(4096)
    answers = {
        "allocate nothing": [cuda.cudaMalloc(byref(memory), c_size_t(0)), memory.value],
        "allocate too much": cuda.cudaMalloc(byref(memory), c_size_t(1 << 46)),
        "free null": cuda.cudaFree(None),
        "free host memory": cuda.cudaFree(host),
        "allocate": [cuda.cudaMalloc(byref(memory), size), memory.value % 512],
        "free inside": cuda.cudaFree(c_void_p(memory.value + 512)),
        "copy": cuda.cudaMemcpy(memory, host, size, 1),
        "copy past the end": cuda.cudaMemcpy(memory, host, c_size_t(4097), 1),
        "copy nothing": cuda.cudaMemcpy(None, None, c_size_t(0), 1),
        "copy to null": cuda.cudaMemcpy(None, host, size, 1),
        "copy by address": cuda.cudaMemcpy(host, memory, size, 4),
        "copy of no kind": cuda.cudaMemcpy(host, memory, size, 7),
        "upload that is a download": cuda.cudaMemcpy(host, memory, size, 1),
        "download that is an upload": cuda.cudaMemcpy(memory, host, size, 2),
        "device copy that is an upload": cuda.cudaMemcpy(memory, host, size, 3),
        "set past the end": cuda.cudaMemset(memory, 0, c_size_t(4097)),
        "set host memory": cuda.cudaMemset(host, 0, size),
        "free": cuda.cudaFree(memory),
        "free again": cuda.cudaFree(memory),
        "free pageable as pinned": cuda.cudaFreeHost(host),
        "unregister first": cuda.cudaHostUnregister(host),
        "register": cuda.cudaHostRegister(host, size, 0),
        "register again": cuda.cudaHostRegister(host, size, 0),
        "unregister": cuda.cudaHostUnregister(host),
    }
    cuda.cudaGetLastError()
    return answers


@observation
def other_allocators():
    cuda, size = runtime(), c_size_t(64)
    managed, pinned, kept, freed = (c_void_p(1) for _ in range(4))
    nothing = c_size_t(0)
    answers = {
        "no managed memory": [
            cuda.cudaMallocManaged(byref(managed), nothing, 1),
            managed.value,
        ],
        "no pinned memory": [cuda.cudaMallocHost(byref(pinned), nothing), pinned.value],
        "nothing from the pool": [
            cuda.cudaMallocAsync(byref(kept), nothing, None),
            kept.value,
        ],
        "allocate": [
            cuda.cudaMallocAsync(byref(each), size, None) for each in (kept, freed)
        ],
        "free": cuda.cudaFreeAsync(freed, None),
        "set what is kept": cuda.cudaMemset(kept, 0, size),
        "set what is freed": cuda.cudaMemset(freed, 0, size),
        "copy what is freed": cuda.cudaMemcpy(kept, freed, size, 3),
        "free at once": cuda.cudaFree(kept),
        "free null": cuda.cudaFreeAsync(None, None),
        "synchronize": cuda.cudaDeviceSynchronize(),
        "disable own peer": cuda.cudaDeviceDisablePeerAccess(0),
    }
    cuda.cudaGetLastError()
    return answers


@observation
def pointer_attributes():
    def ask(tensor):
        attributes = (c_int * 64)()
        code = runtime().cudaPointerGetAttributes(attributes, pointer(tensor))
        return [
            code,
            attributes[0],
            attributes[1],
            attributes[2] != 0,
            attributes[4] != 0,
        ]

    return [ask(x[1:]) for x in [torch.ones(4), torch.ones(4).pin_memory(), on_gpu(4)]]


@observation
def event_errors():
    cuda, milliseconds = runtime(), c_float()
    start, end, untimed = c_void_p(), c_void_p(), c_void_p()
    cuda.cudaEventCreate(byref(start))
    cuda.cudaEventCreate(byref(end))
    cuda.cudaEventCreateWithFlags(byref(untimed), 2)

    def elapsed(first, second):
        return cuda.cudaEventElapsedTime(byref(milliseconds), first, second)

    answers = {
        "query unrecorded": cuda.cudaEventQuery(start),
        "wait for unrecorded": cuda.cudaStreamWaitEvent(None, start, 0),
        "synchronize unrecorded": cuda.cudaEventSynchronize(start),
        "time unrecorded": elapsed(start, end),
        "bad flags": cuda.cudaEventCreateWithFlags(byref(c_void_p()), 64),
        "shared but timed": cuda.cudaEventCreateWithFlags(byref(c_void_p()), 4),
        "query null": cuda.cudaEventQuery(None),
    }
    cuda.cudaGetLastError()
    cuda.cudaEventRecord(start, None)
    torch.cuda._sleep(LONG_SLEEP)
    cuda.cudaEventRecord(end, None)
    cuda.cudaEventRecord(untimed, None)
    answers["query early"] = [cuda.cudaEventQuery(end), cuda.cudaStreamQuery(None)]
    answers["last error after it"] = cuda.cudaGetLastError()
    answers["time early"] = elapsed(start, end)
    cuda.cudaDeviceSynchronize()
    answers["time"] = [elapsed(start, end), 100 < milliseconds.value < 400]
    answers["time backwards"] = [elapsed(end, start), milliseconds.value < 0]
    answers["time untimed"] = elapsed(start, untimed)
    cuda.cudaGetLastError()
    return answers


def waits_for(stream, action):
    """Whether the action makes the host wait for work that is queued on the stream."""
    # The first call may load a kernel or grow a cache, and wait only for that.
    action()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(LONG_SLEEP)
    event = stream.record_event()
    action()
    waited = event.query()
    torch.cuda.synchronize()
    return waited


@observation
def waits_in_the_runtime():
    cuda, size = runtime(), c_size_t(4096)
    x, y, pageable, pinned = (
        on_gpu(1024),
        on_gpu(1024),
        torch.ones(1024),
        torch.ones(1024).pin_memory(),
    )

    def copy(target, source):
        return lambda: cuda.cudaMemcpy(pointer(target), pointer(source), size, 4)

    def copy_async(target, source):
        return lambda: cuda.cudaMemcpyAsync(
            pointer(target), pointer(source), size, 4, None
        )

    def allocate_and_free(allocate, free):
        memory = c_void_p()
        allocate(byref(memory), size)
        free(memory)

    def register_and_unregister():
        cuda.cudaHostRegister(pointer(pageable), size, 0)
        cuda.cudaHostUnregister(pointer(pageable))

    actions = {
        "pageable upload": copy(x, pageable),
        "pinned upload": copy(x, pinned),
        "download": copy(pageable, x),
        "device copy": copy(x, y),
        "async pageable upload": copy_async(x, pageable),
        "async pinned upload": copy_async(x, pinned),
        "async pageable download": copy_async(pageable, x),
        "async pinned download": copy_async(pinned, x),
        "memset": lambda: cuda.cudaMemset(pointer(x), 0, size),
        "free": lambda: allocate_and_free(cuda.cudaMalloc, cuda.cudaFree),
        "free pinned": lambda: allocate_and_free(
            cuda.cudaMallocHost, cuda.cudaFreeHost
        ),
        "unregister": register_and_unregister,
    }
    streams = [torch.cuda.default_stream(), torch.cuda.Stream()]
    return {
        name: [waits_for(s, action) for s in streams]
        for name, action in actions.items()
    }


@observation
def blocking_streams():
    def orders(flags):
        handle = c_void_p()
        runtime().cudaStreamCreateWithFlags(byref(handle), flags)
        own, default = (
            torch.cuda.ExternalStream(handle.value),
            torch.cuda.default_stream(),
        )
        x = on_gpu(1)

        def use(stream):
            with torch.cuda.stream(stream):
                x.item()

        return [
            waits_for(own, lambda: use(default)),
            waits_for(default, lambda: use(own)),
            waits_for(own, default.synchronize),
        ]

    return {"blocking": orders(0), "non-blocking": orders(1)}


@observation
def waits_in_operators():
    x, mask, index = (
        on_gpu(8, 8),
        on_gpu(8, 8, dtype=torch.bool),
        torch.arange(4, device="cuda"),
    )
    host, pinned, eye = (
        torch.ones(8, 8),
        torch.ones(8, 8).pin_memory(),
        torch.eye(8, device="cuda"),
    )
    actions = {
        "add": lambda: x + 1,
        "item": lambda: x[0, 0].item(),
        "cpu": x.cpu,
        "cuda": host.cuda,
        "cuda, non-blocking": lambda: pinned.cuda(non_blocking=True),
        "cpu, non-blocking": lambda: x.to("cpu", non_blocking=True),
        "tensor": lambda: torch.tensor([1.0], device="cuda"),
        "nonzero": x.nonzero,
        "unique": x.unique,
        "equal": lambda: x.equal(eye),
        "index by mask": lambda: x[mask],
        "index": lambda: x[index],
        "index by list": lambda: x[[0, 1]],
        "fill by mask": lambda: x.__setitem__(mask, 1.0),
        "masked_select": lambda: x.masked_select(mask),
        "repeat_interleave": lambda: index.repeat_interleave(index),
        "repeat_interleave, sized": lambda: index.repeat_interleave(
            index, output_size=6
        ),
        "sort": x.sort,
        "inverse": eye.inverse,
        "one_hot": lambda: F.one_hot(index),
        "one_hot, sized": lambda: F.one_hot(index, 4),
        "cross_entropy": lambda: F.cross_entropy(x[:4], index),
        "multinomial": lambda: x.multinomial(1),
    }

    def is_flagged(action):
        torch.cuda.set_sync_debug_mode("error")
        error = error_of(action)
        torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
        return error is not None

    default = torch.cuda.default_stream()
    return {name: [waits_for(default, a), is_flagged(a)] for name, a in actions.items()}


@observation
def refusals():
    x, whole = on_gpu(2, 2), on_gpu(2, 2, dtype=torch.int64)
    return {
        "mixed devices": error_of(lambda: x + torch.ones(2, 2), 9)[0],
        "CPU scalar": error_of(lambda: x + torch.tensor(1.0)),
        "CPU generator": error_of(lambda: x.normal_(generator=torch.Generator()), 10),
        "device generator": error_of(
            lambda: torch.randn(2, generator=torch.Generator("cuda")), 10
        ),
        "numpy": error_of(x.numpy),
        "integer matmul": error_of(lambda: whole @ whole),
        "absent device": error_of(lambda: x.to("cuda:63")),
        "out of memory": error_of(lambda: torch.empty(1 << 44, device="cuda"), 9),
        "pin device memory": error_of(x.pin_memory),
    }


@observation
def allocator_statistics():
    side, kept, steps = torch.cuda.Stream(), [], []
    start = torch.cuda.memory_stats()

    def note():
        now = torch.cuda.memory_stats()
        names = [
            "allocated_bytes",
            "reserved_bytes",
            "active_bytes",
            "allocation",
            "segment",
        ]
        steps.append(
            [now[f"{n}.all.current"] - start[f"{n}.all.current"] for n in names]
        )

    for count in [1, 1000, MIB // 4, MIB // 4 + 1, 3 * MIB]:
        kept.append(on_gpu(count) * 2)
        note()
    kept[-1].record_stream(side)
    with torch.cuda.stream(side):
        torch.cuda._sleep(LONG_SLEEP)
    address = kept.pop().data_ptr()
    note()
    kept += [torch.empty(3 * MIB, device="cuda") for _ in range(2)]
    steps.append(address in [x.data_ptr() for x in kept])
    side.synchronize()
    steps.append(torch.empty(3 * MIB, device="cuda").data_ptr() == address)
    kept.clear()
    torch.cuda.empty_cache()
    note()
    return steps


@observation
def generator_state():
    torch.cuda.manual_seed(1 << 40)
    state = torch.cuda.get_rng_state()
    first = torch.rand(4, device="cuda")
    offset = torch.cuda.default_generators[0].get_offset()
    second = torch.rand(4, device="cuda")
    torch.cuda.set_rng_state(state)
    again = torch.rand(4, device="cuda")
    return [state.tolist(), offset, first.equal(again), first.equal(second)]


@observation
def random_numbers():
    """A few elements of each draw. Logarithms and sines are compared to three places."""

    def sample(draw, dtype, *sizes):
        torch.manual_seed((1 << 40) + 42)
        torch.rand(5, device="cuda")
        x = torch.empty(sizes, dtype=dtype, device="cuda").t()
        x = DRAWS[draw](x).flatten().cpu()
        x = torch.view_as_real(x).flatten() if x.is_complex() else x
        numbers = x[:: len(x) // 5].tolist()
        return (
            [round(n, 3) for n in numbers]
            if draw in ("normal", "exponential")
            else numbers
        )

    reals = [torch.float32, torch.bfloat16, torch.float64]
    types = {
        "uniform": [*reals, torch.complex64],
        "normal": [*reals, torch.complex64],
        "exponential": reals,
        "bernoulli": [torch.float32, torch.float64, torch.bool],
        "small integers": [torch.int8, torch.int64],
        "large integers": [torch.int64],
    }
    return {
        f"{draw}, {dtype}, {sizes}": sample(draw, dtype, *sizes)
        for draw in DRAWS
        for dtype in types[draw]
        for sizes in [(2, 3), (1201, 1301)]
    }


@observation
def tf32_products():
    """Whether a product rounds its factors, by its batch, rows, depth and columns."""

    def rounds(batch, rows, depth, columns, with_bias=False):
        a, b = on_gpu(batch, rows, depth) + 2**-12, on_gpu(batch, depth, columns)
        if with_bias:
            product = F.linear(a[0], b[0].t().contiguous(), 0 * on_gpu(columns))
        else:
            product = a @ b if batch > 1 else a[0] @ b[0]
        return product.max().item() == depth

    torch.set_float32_matmul_precision("high")
    answers = {
        f"{kind}, {rows}x{depth}x{columns}": rounds(
            batch, rows, depth, columns, kind == "linear"
        )
        for kind, batch in [("mm", 1), ("linear", 1), ("bmm", 4)]
        for rows, depth, columns in TF32_SHAPES
    }
    torch.set_float32_matmul_precision("highest")
    return answers


@observation
def attention_on_masked_rows():
    """What a query gets if all its keys have one very low bias, and the values' gradient."""

    def describe(backend, dtype, bias):
        q, k = (on_gpu(1, 1, 8, 8, dtype=dtype) for _ in range(2))
        v = on_gpu(1, 1, 8, 8, dtype=dtype, requires_grad=True)
        with sdpa_kernel(getattr(SDPBackend, backend)):
            out = F.scaled_dot_product_attention(
                q, k, v, torch.full_like(q[0, 0], bias)
            )
        out.sum().backward()
        return [f"{x.mean().item():.2f}" for x in (out, v.grad)]

    return {
        f"{backend}, {dtype}, {bias:.1e}": describe(backend, dtype, bias)
        for backend in ["EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH"]
        for dtype in [torch.float32, torch.bfloat16, torch.float16]
        for least in [torch.finfo(dtype).min]
        for bias in [-torch.inf, least, least * 0.75, least / 2, max(least, -1e9), -1e4]
        if (backend, dtype) != ("CUDNN_ATTENTION", torch.float32)
    }


@observation
def attention():
    def describe(dtype, **options):
        q, k, v = (
            on_gpu(2, 4, 1024, 64, dtype=dtype, requires_grad=True) for _ in range(3)
        )
        before = torch.cuda.memory_allocated()
        out = F.scaled_dot_product_attention(q, k, v, **options)
        kept = torch.cuda.memory_allocated() - before
        return [type(out.grad_fn).__name__, out.stride(), round(kept / out.nbytes, 1)]

    answers = {
        "float32": describe(torch.float32),
        "float32, dropout": describe(torch.float32, dropout_p=0.1),
        "float16": describe(torch.float16, is_causal=True),
        "float64": describe(torch.float64)[0],
    }
    for backend in ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"]:
        with sdpa_kernel(getattr(SDPBackend, backend)):
            answers[backend] = describe(torch.bfloat16)
    return answers


@observation
def autocast_types():
    x = on_gpu(2, 4, 8)
    modules = [
        nn.Linear(8, 8),
        nn.Conv1d(4, 4, 1),
        nn.LayerNorm(8),
        nn.BatchNorm1d(4),
        nn.Softmax(-1),
    ]
    modules += [nn.LSTM(8, 8), nn.GRU(8, 8), nn.RNN(8, 8)]
    answers = {}
    for module in modules:
        with torch.autocast("cuda"):
            out = module.cuda()(x)
        answers[type(module).__name__] = str(
            (out[0] if isinstance(out, tuple) else out).dtype
        )
    return answers


@observation
def libraries():
    weights = list(nn.LSTM(8, 8, num_layers=2).cuda().parameters())
    return {
        "cudnn": torch.backends.cudnn.is_available(),
        "bfloat16": torch.cuda.is_bf16_supported(),
        "flat LSTM weights": [weight.storage_offset() for weight in weights],
        "priorities": torch.cuda.Stream.priority_range(),
        "uuid": bool(
            re.fullmatch(
                r"[0-9a-f-]{36}", str(torch.cuda.get_device_properties(0).uuid)
            )
        ),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps({name: observe(name) for name in OBSERVATIONS}, indent=1))
