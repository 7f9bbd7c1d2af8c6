"""Trains on two ranks through another package's launcher, and compares that with one CPU.

accel-simulate cuda=2 -- python launchers.py lightning
accel-simulate cuda=2 -- python launchers.py fabric
accel-simulate cuda=2 -- python launchers.py ray
accel-simulate cuda=2 -- torchrun --nproc-per-node=2 launchers.py fsdp1
accel-simulate cuda=2 -- accelerate launch --multi_gpu launchers.py accelerate

Each launcher finds the devices by itself. accelerate also runs on xpu=2, mlu=2 and musa=2.
Lightning has no accelerator for MUSA, so on musa=2 it gets that of examples/python.
"""

import importlib
import sys
import tempfile
from pathlib import Path

import torch

RANKS, STEPS, ROWS = 2, 4, 8


def make_model() -> torch.nn.Module:
    torch.manual_seed(0)
    return torch.nn.Sequential(
        torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1)
    )


def make_loader(ranks: int) -> torch.utils.data.DataLoader[tuple[torch.Tensor, ...]]:
    rows = torch.randn(STEPS * ROWS, 4, generator=torch.Generator().manual_seed(1))
    return torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(rows), ROWS // ranks
    )


def make_optimizer(model: torch.nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), lr=0.1)


def loss_of(model: torch.nn.Module, rows: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.mse_loss(model(rows), rows.sum(1, keepdim=True))


def train(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    loader: torch.utils.data.DataLoader[tuple[torch.Tensor, ...]],
) -> None:
    for (rows,) in loader:
        optimizer.zero_grad()
        torch.autograd.backward(loss_of(model, rows))
        optimizer.step()


def check(model: torch.nn.Module) -> None:
    distributed = torch.distributed
    assert distributed.get_backend() in ("nccl", "xccl", "cncl", "mccl")
    assert distributed.get_world_size() == RANKS
    expected = make_model()
    train(expected, make_optimizer(expected), make_loader(1))
    torch.testing.assert_close(
        list(model.parameters()), list(expected.parameters()), check_device=False
    )
    print(f"rank {distributed.get_rank()} agrees with the CPU")


def with_accelerate() -> None:
    import accelerate

    model = make_model()
    accelerator = accelerate.Accelerator()
    train(*accelerator.prepare(model, make_optimizer(model), make_loader(RANKS)))
    check(model)
    accelerator.end_training()


def with_lightning() -> None:
    import lightning

    class Module(lightning.LightningModule):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = make_model()

        def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
            return loss_of(self.model, batch[0])

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return make_optimizer(self.model)

        # Lightning's own sampler would shuffle.
        def train_dataloader(self) -> object:
            rows = make_loader(1).dataset
            sampler = torch.utils.data.DistributedSampler[int](rows, shuffle=False)
            return torch.utils.data.DataLoader(rows, ROWS // RANKS, sampler=sampler)

    module = Module()
    options = {}
    if hasattr(torch, "musa"):
        sys.path.append(str(Path(__file__).parents[2] / "examples/python"))
        options = importlib.import_module("lightning_musa").trainer_options()
    lightning.Trainer(max_epochs=1, barebones=True, **options).fit(module)
    check(module)


def with_fabric() -> None:
    import lightning

    fabric = lightning.Fabric()
    fabric.launch()
    model = make_model()
    wrapped, optimizer = fabric.setup(model, make_optimizer(model))
    for (rows,) in make_loader(1):
        optimizer.zero_grad()
        fabric.backward(
            loss_of(wrapped, fabric.to_device(rows[fabric.global_rank :: RANKS]))
        )
        optimizer.step()
    check(model)


def with_fsdp1() -> None:
    """It clears the gradients between the two passes, as Lightning does."""
    from torch.distributed.fsdp import FullyShardedDataParallel

    torch.distributed.init_process_group("nccl")
    torch.cuda.set_device(rank := torch.distributed.get_rank())
    model = FullyShardedDataParallel(
        make_model().cuda(), auto_wrap_policy=lambda **_: True, use_orig_params=True
    )
    optimizer = make_optimizer(model)
    for (rows,) in make_loader(1):
        loss = loss_of(model, rows[rank::RANKS].cuda())
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
    with FullyShardedDataParallel.summon_full_params(model):
        check(model)
    torch.distributed.destroy_process_group()


def with_ray() -> None:
    import ray.train.torch

    def work() -> None:
        model = ray.train.torch.prepare_model(make_model())
        loader = ray.train.torch.prepare_data_loader(make_loader(RANKS))
        train(model, make_optimizer(model), loader)
        check(model)

    ray.init(num_cpus=4, include_dashboard=False, _node_ip_address="127.0.0.1")
    scaling = ray.train.ScalingConfig(num_workers=RANKS, use_gpu=True)
    with tempfile.TemporaryDirectory() as folder:
        run = ray.train.RunConfig(storage_path=folder)
        ray.train.torch.TorchTrainer(work, scaling_config=scaling, run_config=run).fit()


if __name__ == "__main__":
    globals()[f"with_{sys.argv[1]}"]()
