"""FloatTensor and its like, which older code makes and converts tensors with."""

from typing import Any

import torch

from accel_vendors.native import VENDOR


class _TensorType(type):
    dtype: torch.dtype

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.type() == cls.__name__

    def __call__(cls, *arguments: Any, device: Any = None) -> torch.Tensor:
        options: Any = {
            "dtype": cls.dtype,
            "device": VENDOR if device is None else device,
        }
        if all(isinstance(size, int) for size in arguments):
            return torch.empty(arguments or (0,), **options)
        (source,) = arguments
        if isinstance(source, torch.Size):
            return torch.empty(source, **options)
        if not isinstance(source, torch.Tensor):
            return torch.tensor(source, **options)
        if not isinstance(source, cls):
            raise TypeError(f"expected a {cls.__name__}, not a {source.type()}")
        return source.view_as(source)


def _type_like(name: str) -> type:
    on_cpu = getattr(torch, name)
    fields = {"dtype": on_cpu.dtype, "layout": on_cpu.layout, f"is_{VENDOR}": True}
    # Tensor.type goes by this name.
    return _TensorType(
        f"torch.{VENDOR}.{name}", (), {**fields, "is_cuda": False, "is_sparse": False}
    )


ELEMENTS = [
    "BFloat16",
    "Bool",
    "Byte",
    "Char",
    "Double",
    "Float",
    "Half",
    "Int",
    "Long",
    "Short",
]
TENSOR_TYPES = {f"{name}Tensor": _type_like(f"{name}Tensor") for name in ELEMENTS}
