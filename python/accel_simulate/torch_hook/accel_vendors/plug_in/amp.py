"""The vendors' older spellings of torch.amp."""

import functools
from typing import Any

import torch

from accel_vendors.native import VENDOR

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]

custom_fwd = functools.partial(torch.amp.custom_fwd, device_type=VENDOR)
custom_bwd = functools.partial(torch.amp.custom_bwd, device_type=VENDOR)


class autocast(torch.amp.autocast_mode.autocast):
    def __init__(
        self,
        enabled: bool = True,
        dtype: torch.dtype = torch.float16,
        cache_enabled: bool = True,
    ) -> None:
        super().__init__(VENDOR, dtype, enabled, cache_enabled)


class GradScaler(torch.amp.grad_scaler.GradScaler):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(VENDOR, *arguments, **keywords)
