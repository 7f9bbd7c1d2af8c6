"""Runs other people's packages where they use streams or non-blocking copies.

    accel-simulate cuda=1 -- python packages.py NAME

With no NAME, it lists the scenarios. Install the package that a name starts with. The
transformers and diffusers scenarios also need accelerate. Models are tiny and random,
so nothing is downloaded. Exit status 66 means a hazard.
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

STEPS = 3
WIDTH = 64


def mlp() -> Any:
    from torch import nn

    layers = [m for _ in range(6) for m in (nn.Linear(WIDTH, WIDTH), nn.GELU())]
    return nn.Sequential(*layers)


def batches() -> Any:
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    data = TensorDataset(torch.randn(48, WIDTH), torch.randn(48, WIDTH))
    return DataLoader(data, batch_size=8, pin_memory=True)


def llama() -> Any:
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=128,
        hidden_size=WIDTH,
        intermediate_size=128,
        num_hidden_layers=3,
        num_attention_heads=4,
        eos_token_id=None,
    )
    return transformers.LlamaForCausalLM(config).eval()


def train(model: Any, optimizer: Any, loader: Any, accumulate: int = 1) -> None:
    """Reads no loss, since that wait could hide a race."""
    for step, (x, y) in enumerate(loader, 1):
        x, y = x.cuda(non_blocking=True), y.cuda(non_blocking=True)
        (model(x) - y).square().mean().backward()
        if step % accumulate == 0:
            optimizer.step()
            optimizer.zero_grad()


def diffusers_offload(level: str, disk: bool = False, **options: bool) -> None:
    import torch
    from diffusers import SD3Transformer2DModel
    from diffusers.hooks import apply_group_offloading

    model = SD3Transformer2DModel(
        sample_size=8,
        in_channels=4,
        num_layers=3,
        attention_head_dim=8,
        num_attention_heads=2,
        joint_attention_dim=16,
        caption_projection_dim=16,
        pooled_projection_dim=16,
        pos_embed_max_size=8,
    ).eval()
    shapes = (1, 4, 8, 8), (1, 4, 16), (1, 16), (1,)
    inputs = [torch.randn(shape) for shape in shapes]
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        expected = model(*inputs).sample
        apply_group_offloading(
            model,
            onload_device=torch.device("cuda"),
            offload_type=f"{level}_level",
            num_blocks_per_group=1 if level == "block" else None,
            offload_to_disk_path=folder if disk else None,
            use_stream=True,
            **options,
        )
        # The first pass learns the order of the layers. Later passes prefetch.
        inputs = [x.cuda() for x in inputs]
        outputs = [model(*inputs).sample for _ in range(STEPS)]
    for output in outputs:
        torch.testing.assert_close(output.cpu(), expected, atol=1e-4, rtol=1e-4)


def transformers_cache(cache: str, beams: int = 1) -> None:
    import torch

    model = llama().cuda()
    ids = torch.randint(128, (1, 8), device="cuda")
    generate = partial(model.generate, ids, max_new_tokens=6, num_beams=beams)
    tokens = generate(cache_implementation=cache, disable_compile=True)
    assert torch.equal(tokens, generate())


def accelerate_offload() -> None:
    import accelerate
    import torch

    device = torch.device("cuda:0")
    by_layer = accelerate.cpu_offload(mlp(), device)
    first, hook = accelerate.cpu_offload_with_hook(mlp(), device)
    second, hook = accelerate.cpu_offload_with_hook(mlp(), device, hook)
    with torch.no_grad():
        for x, _ in batches():
            second(first(by_layer(x)))
            hook.offload()


def accelerate_loader() -> None:
    import accelerate
    import torch

    config = accelerate.DataLoaderConfiguration(non_blocking=True)
    accelerator = accelerate.Accelerator(dataloader_config=config)
    model = mlp()
    optimizer = torch.optim.AdamW(model.parameters())
    train(*accelerator.prepare(model, optimizer, batches()))


def torchao_optimizer(accumulate: int = 1, **options: bool) -> None:
    from torchao.optim import CPUOffloadOptimizer

    model = mlp().cuda()
    optimizer = CPUOffloadOptimizer(model.parameters(), **options)
    train(model, optimizer, batches(), accumulate)


def torchtune_activations(**options: bool) -> None:
    import torch
    from torchtune.models.llama2 import llama2
    from torchtune.training import OffloadActivations

    model = llama2(128, 2, 4, 4, WIDTH, max_seq_len=32).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    ids = torch.randint(128, (2, 32), device="cuda")
    offloading = OffloadActivations(**options)
    for _ in range(STEPS):
        with offloading:
            logits = model(ids)
        torch.nn.functional.cross_entropy(logits.transpose(1, 2), ids).backward()
        optimizer.step()
        optimizer.zero_grad()


def timm_loader() -> None:
    import torch
    from timm.data.loader import PrefetchLoader
    from torch.utils.data import DataLoader, TensorDataset

    images = torch.randint(256, (48, 3, 16, 16), dtype=torch.uint8)
    data = TensorDataset(images, torch.randn(48, 4, 1, 1))
    loader = PrefetchLoader(DataLoader(data, 8, pin_memory=True), re_prob=0.5)
    model = torch.nn.Conv2d(3, 4, 16).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(STEPS):
        train(model, optimizer, loader)


def lightning_trainer() -> None:
    import lightning
    import torch

    class Module(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.net = mlp()

        def training_step(self, batch: Any) -> Any:
            loss = (self.net(batch[0]) - batch[1]).square().mean()
            self.log("loss", loss, on_epoch=True)
            return loss

        def configure_optimizers(self) -> Any:
            return torch.optim.AdamW(self.parameters())

    with tempfile.TemporaryDirectory() as folder:
        trainer = lightning.Trainer(
            accelerator="cuda", devices=1, max_epochs=2, default_root_dir=folder
        )
        trainer.fit(Module(), batches())


def ray_loader() -> None:
    """Uses the class behind prepare_data_loader, so that no cluster starts."""
    import torch
    from ray.train.torch.train_loop_utils import _WrappedDataLoader

    loader = _WrappedDataLoader(batches(), torch.device("cuda:0"), auto_transfer=True)
    model = mlp().cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(STEPS):
        train(model, optimizer, loader)


def transformers_batching(overlaps: bool) -> None:
    import transformers

    batching = transformers.ContinuousBatchingConfig(
        num_blocks=16,
        max_batch_tokens=64,
        use_cuda_graph=True,
        use_async_batching=overlaps,
    )
    llama().cuda().generate_batch(
        [[1, 5, 6, 7], [1, 9]],
        transformers.GenerationConfig(max_new_tokens=STEPS, eos_token_id=0),
        continuous_batching_config=batching,
    )


def torch_stager() -> None:
    """Prints the step whose weights each checkpoint holds. The sleep stands for a step's work."""
    import torch
    from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

    weights = torch.zeros(WIDTH, device="cuda")
    stagers = [
        DefaultStager(StagingOptions(use_shared_memory=False)) for _ in range(STEPS)
    ]
    for step, stager in enumerate(stagers, 1):
        torch.cuda._sleep(200_000_000)
        weights.fill_(step)
        saved: Any = stager.stage({"weights": weights})
        print(f"step {step} saved those of step {saved.result()['weights'][0]:.0f}")
        torch.cuda.synchronize()


def torch_zero() -> None:
    """Prints the momentum that each checkpoint holds. It should be the number of the step."""
    import io

    import torch
    from torch.distributed.optim import ZeroRedundancyOptimizer

    torch.distributed.init_process_group(
        "nccl", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    weights = torch.zeros(WIDTH, device="cuda", requires_grad=True)
    optimizer = ZeroRedundancyOptimizer([weights], torch.optim.SGD, lr=1, momentum=1)
    weights.grad = torch.ones_like(weights)
    for step in range(1, STEPS + 1):
        optimizer.step()
        optimizer.consolidate_state_dict()
        torch.save(optimizer.state_dict(), file := io.BytesIO())
        saved = torch.load(io.BytesIO(file.getvalue()))["state"][0]
        print(f"step {step} saved {saved['momentum_buffer'][0]:.0f}")
        torch.cuda.synchronize()
    torch.distributed.destroy_process_group()


SCENARIOS: dict[str, Callable[[], None]] = {
    **{
        f"diffusers_{level}{source}{record}": partial(
            diffusers_offload,
            level,
            disk=source == "_disk",
            low_cpu_mem_usage=source == "_low_memory",
            record_stream=bool(record),
        )
        for level in ("leaf", "block")
        for source in ("", "_low_memory", "_disk")
        for record in ("", "_record")
    },
    "transformers_dynamic": partial(transformers_cache, "offloaded"),
    "transformers_dynamic_beams": partial(transformers_cache, "offloaded", 2),
    "transformers_static": partial(transformers_cache, "offloaded_static"),
    "transformers_static_beams": partial(transformers_cache, "offloaded_static", 2),
    "transformers_batching": partial(transformers_batching, overlaps=False),
    "transformers_async_batching": partial(transformers_batching, overlaps=True),
    "torch_stager": torch_stager,
    "torch_zero": torch_zero,
    "accelerate_offload": accelerate_offload,
    "accelerate_loader": accelerate_loader,
    "torchao_optimizer": torchao_optimizer,
    "torchao_gradients": partial(torchao_optimizer, offload_gradients=True),
    "torchao_accumulation": partial(torchao_optimizer, accumulate=2),
    "torchtune_streams": torchtune_activations,
    "torchtune_one_stream": partial(torchtune_activations, use_streams=False),
    "timm_loader": timm_loader,
    "lightning_trainer": lightning_trainer,
    "ray_loader": ray_loader,
}


def main() -> None:
    if len(sys.argv) == 1:
        print("\n".join(SCENARIOS))
    elif len(sys.argv) == 2 and sys.argv[1] in SCENARIOS:
        SCENARIOS[sys.argv[1]]()
    else:
        sys.exit("Give one scenario's name, or none to list them.")


if __name__ == "__main__":
    main()
