"""Generates and trains with the pretrained distilgpt2, and compares that with the CPU.

Run it under `accel-simulate`, on one device of any vendor. Each library must find that device by
itself. It needs transformers, accelerate and lightning, and downloads the model.
"""

import tempfile
from typing import Any

import accelerate
import lightning
import torch
import transformers

MODEL = "distilbert/distilgpt2"
PROMPT = "The quickest way to find a race between two streams is"
STEPS = 3


def load() -> Any:
    """With no dropout, since the two devices draw different numbers."""
    options = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL, **options)


def generate(_ids: torch.Tensor, device: str) -> Any:
    pipeline = transformers.pipeline(
        "text-generation", MODEL, device="cpu" if device == "cpu" else None
    )
    assert pipeline.model.device.type == device
    (result,) = pipeline(
        PROMPT, max_new_tokens=40, do_sample=False, return_tensors=True
    )
    return result["generated_token_ids"]


def losses_under_accelerate(ids: torch.Tensor, device: str) -> list[float]:
    # It would keep the device that it chose first.
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerator = accelerate.Accelerator(cpu=device == "cpu")
    model = load()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(ids))
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    losses = []
    for _ in range(STEPS):
        for (batch,) in loader:
            losses.append(model(batch, labels=batch).loss)
            optimizer.zero_grad()
            accelerator.backward(losses[-1])
            optimizer.step()
    assert losses[0].device.type == device
    return [loss.item() for loss in losses]


def losses_under_trainer(ids: torch.Tensor, device: str) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=STEPS,
            logging_steps=1,
            use_cpu=device == "cpu",
            save_strategy="no",
        )
        data: Any = [{"input_ids": ids[0], "labels": ids[0]}] * 2
        trainer = transformers.Trainer(load(), arguments, train_dataset=data)
        trainer.train()
    assert trainer.args.device.type == device
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


class LanguageModel(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = load().train()
        self.losses: list[torch.Tensor] = []

    def training_step(self, ids: torch.Tensor) -> Any:
        loss = self.model(ids, labels=ids).loss
        self.losses.append(loss.detach())
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=5e-5)


def losses_under_lightning(ids: torch.Tensor, device: str) -> list[float]:
    model = LanguageModel()
    trainer = lightning.Trainer(
        accelerator=device, devices=1, max_steps=STEPS, barebones=True
    )
    trainer.fit(model, torch.utils.data.DataLoader([ids[0]] * STEPS, pin_memory=True))  # type: ignore[arg-type]
    assert model.losses[0].device.type == device
    return [loss.item() for loss in model.losses]


def main() -> None:
    ids = transformers.AutoTokenizer.from_pretrained(MODEL)(
        PROMPT, return_tensors="pt"
    ).input_ids
    device = torch.accelerator.current_accelerator()
    assert device is not None, "run this under accel-simulate"
    runs = [generate, losses_under_accelerate, losses_under_trainer]
    # Lightning has no accelerator for the other vendors.
    if device.type in ("cuda", "mps"):
        runs.append(losses_under_lightning)
    for run in runs:
        actual, expected = run(ids, device.type), run(ids, "cpu")
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=0)
        print(f"{run.__name__} agrees: {actual}")


if __name__ == "__main__":
    main()
