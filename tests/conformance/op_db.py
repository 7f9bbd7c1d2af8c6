"""Runs every float32 sample of PyTorch's op_db on cuda:0, and compares it with the CPU.

Run it under accel-simulate, with the names of some operators, with --sample=COUNT for a seeded
choice, or with neither for all. It needs the packages expecttest and numpy.
"""

import argparse
import collections
import random
import re
import sys
import warnings
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

AGREES = "agrees"
AGREES_IN_SHAPE = "random or uninitialised, and agrees in shape and type"
FAILS_BY_NAME = "fails by name"
DIFFERS = "DIFFERS"
NAMED_FAILURE = "is not simulated|is not implemented on the CPU|Could not run 'aten::.*CUDA' backend"


class DrawWatch(TorchDispatchMode):
    """Notes whether any operator drew random numbers."""

    has_drawn = False

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        before = torch.get_rng_state()
        result = op(*args, **(kwargs or {}))
        self.has_drawn |= not before.equal(torch.get_rng_state())
        return result


def on_cpu(value: Any) -> Any:
    if (
        isinstance(value, torch.Tensor)
        and value.is_cuda
        and value.layout == torch.strided
    ):
        # The whole storage goes, since as_strided and its like look outside the tensor.
        copy = torch.empty(0, dtype=value.dtype)
        copy.set_(
            value.untyped_storage().cpu(),
            value.storage_offset(),
            value.shape,
            value.stride(),
        )
        return copy.conj() if value.is_conj() else copy
    if isinstance(value, torch.Tensor):
        return value.cpu()
    if isinstance(value, str | torch.device) and str(value).startswith("cuda"):
        return "cpu"
    return value


def compare(op: Any, sample: Any) -> str:
    arguments = ((sample.input, *sample.args), sample.kwargs)
    args, kwargs = tree_map(on_cpu, arguments)
    spare_args, spare_kwargs = tree_map(on_cpu, arguments)
    actual = tree_leaves(op(*arguments[0], **arguments[1]))
    expected = tree_leaves(op(*args, **kwargs))
    with DrawWatch() as watch:
        op(*spare_args, **spare_kwargs)
    if watch.has_drawn or "empty" in op.name or op.name.startswith("resize"):
        forms = [
            [(x.shape, x.dtype) for x in leaves if torch.is_tensor(x)]
            for leaves in (actual, expected)
        ]
        assert forms[0] == forms[1], forms
        return AGREES_IN_SHAPE
    torch.testing.assert_close(actual, expected, check_device=False, equal_nan=True)
    return AGREES


def judge(op: Any) -> tuple[str, str]:
    try:
        outcomes = {
            compare(op, sample) for sample in op.sample_inputs("cuda:0", torch.float32)
        }
    except (AssertionError, RuntimeError, TypeError, ValueError, IndexError) as error:
        text = " ".join(str(error).split())
        return FAILS_BY_NAME if re.search(NAMED_FAILURE, text) else DIFFERS, text[:200]
    return (
        AGREES_IN_SHAPE if AGREES_IN_SHAPE in outcomes else AGREES
    ) if outcomes else "has no samples", ""


def main() -> int:
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    parser.add_argument("--sample", type=int)
    arguments = parser.parse_args()
    ops = [
        op
        for op in op_db
        if torch.float32 in op.supported_dtypes("cuda")
        and op.name in (arguments.names or [op.name])
    ]
    if arguments.sample:
        ops = random.Random(0).sample(ops, arguments.sample)
    counts: collections.Counter[str] = collections.Counter()
    for op in ops:
        outcome, detail = judge(op)
        counts[outcome] += 1
        if outcome != AGREES:
            print(op.full_name, outcome, detail, sep=": ", flush=True)
    print(f"torch {torch.__version__}, {counts.total()} operators: {dict(counts)}")
    return 1 if counts[DIFFERS] else 0


if __name__ == "__main__":
    sys.exit(main())
