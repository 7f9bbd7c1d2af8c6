"""Prints what each operator of op_db does besides computing, as JSON.

For a few samples and their gradients, that is the results' types and strides, the peak of memory,
and the waits that PyTorch flags. Run it on a GPU and under `accel-simulate cuda=1`, on one release
of torch. It takes the names of some operators, or none for all. It needs expecttest and numpy.
"""

import gc
import json
import random
import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

SAMPLES = 3


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [each for each in tree_leaves(value) if isinstance(each, torch.Tensor)]


def layout_of(tensor: torch.Tensor) -> str:
    """Sizes are left out, and so are dense strides, since both may follow from random values."""
    name = str(tensor.dtype).removeprefix("torch.")
    if not tensor.is_cuda:
        name += "@cpu"
    if tensor.layout != torch.strided or tensor.is_contiguous():
        return name
    return name + str(list(tensor.stride())).replace(" ", "")


def effects_of(call: Callable[[], Any]) -> tuple[Any, str]:
    # The first call may make a handle or a workspace that lasts.
    call()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            result = call()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits = any("called a synchronizing" in str(each.message) for each in caught)
    peak = torch.cuda.max_memory_allocated() - before
    layouts = ",".join(map(layout_of, tensors_in(result)[:4])) or "none"
    return result, f"{layouts} {peak} {'waits' if waits else 'queues'}"


def describe(op: Any, sample: Any) -> list[str]:
    inputs = tensors_in([sample.input, sample.args, sample.kwargs])
    inputs = [each for each in inputs if each.requires_grad]
    answers = []
    try:
        result, answer = effects_of(
            lambda: op(sample.input, *sample.args, **sample.kwargs)
        )
        answers.append(answer)
        outputs = [each for each in tensors_in(result) if each.requires_grad]
        if inputs and outputs:
            seeds = [torch.ones_like(each) for each in outputs]
            options = {"retain_graph": True, "allow_unused": True}
            answers.append(
                effects_of(
                    lambda: torch.autograd.grad(outputs, inputs, seeds, **options)
                )[1]
            )
    except (RuntimeError, TypeError, ValueError) as error:
        answers.append(f"raises {' '.join(str(error).split()[:6])}")
    return answers


def survey(op: Any, dtype: torch.dtype) -> list[list[str]]:
    torch.manual_seed(0)
    learns = op.supports_autograd and dtype in op.supported_backward_dtypes("cuda")
    try:
        samples = list(op.sample_inputs("cuda:0", dtype, requires_grad=learns))
    except RuntimeError as error:
        return [[f"raises {' '.join(str(error).split()[:6])}"]]
    chosen = random.Random(0).sample(samples, min(SAMPLES, len(samples)))
    return [describe(op, sample) for sample in chosen]


def main() -> None:
    warnings.simplefilter("ignore")
    # A collection in the middle of a call would lower its peak.
    gc.disable()
    # So would autograd's thread, if it freed something late.
    torch.autograd.set_multithreading_enabled(False)
    lines = []
    for op in op_db:
        if sys.argv[1:] and op.full_name not in sys.argv[1:]:
            continue
        for dtype in torch.float32, torch.bfloat16:
            if dtype in op.supported_dtypes("cuda"):
                name = f"{op.full_name} {str(dtype).removeprefix('torch.')}"
                lines.append(f"{json.dumps(name)}: {json.dumps(survey(op, dtype))}")
                gc.collect(0)
    print("{\n" + ",\n".join(lines) + "\n}")


if __name__ == "__main__":
    main()
