from collections.abc import Iterable
from typing import Any

import torch

from accel_vendors.native import default_generators, machine
from accel_vendors.plug_in.devices import existing_index_of
from accel_vendors.plug_in.start import _lazy_call, _lazy_init

__all__ = [
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]


def _generator(device: Any = None) -> torch.Generator:
    generator: torch.Generator = machine.generator(existing_index_of(device))
    return generator


def get_rng_state(device: Any = None) -> torch.Tensor:
    return _generator(device).get_state()


def get_rng_state_all() -> list[torch.Tensor]:
    _lazy_init()
    return [generator.get_state() for generator in default_generators()]


def set_rng_state(new_state: torch.Tensor, device: Any = None) -> None:
    state = new_state.clone(memory_format=torch.contiguous_format)
    _lazy_call(lambda: _generator(device).set_state(state))


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def manual_seed(seed: int) -> None:
    number = int(seed)
    _lazy_call(lambda: _generator().manual_seed(number))


def manual_seed_all(seed: int) -> None:
    number = int(seed)
    _lazy_call(lambda: [each.manual_seed(number) for each in default_generators()])


def seed() -> None:
    manual_seed(torch.Generator().seed())


def seed_all() -> None:
    manual_seed_all(torch.Generator().seed())


def initial_seed() -> int:
    return int(_generator().initial_seed())
