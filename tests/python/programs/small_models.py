"""Trains small models on the accelerator, and prints each one's peaks."""

import gc

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

DEVICE = torch.accelerator.current_accelerator()
VOCABULARY, WIDTH = 500, 64


class Decoder(nn.Module):
    def __init__(self, recomputes=False):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.norm = nn.RMSNorm(WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 4, 256, batch_first=True)
        self.head = nn.Linear(WIDTH, VOCABULARY)
        self.recomputes = recomputes

    def forward(self):
        ids = torch.arange(4 * 32, device=DEVICE).view(4, 32)
        x = self.norm(self.embed(ids))
        x = (
            checkpoint(self.layer, x, use_reentrant=False)
            if self.recomputes
            else self.layer(x)
        )
        counts = ids % 3 > 0
        return functional.cross_entropy(self.head(x)[counts], ids[counts])


class Convolutions(nn.Sequential):
    def __init__(self):
        super().__init__(
            *[nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)],
            *[nn.Conv2d(16, 8, 3), nn.GroupNorm(2, 8), nn.AdaptiveAvgPool2d(2)],
        )

    def forward(self):
        return super().forward(torch.randn(4, 3, 32, 32).to(DEVICE)).mean()


class Recurrence(nn.LSTM):
    def __init__(self):
        super().__init__(WIDTH, WIDTH, 2)

    def forward(self):
        return super().forward(torch.ones(5, 4, WIDTH, device=DEVICE))[0].sum()


def train(model, half_type=None, **options):
    optimizer = torch.optim.AdamW(model.to(DEVICE).parameters(), **options)
    scaler = torch.amp.GradScaler(DEVICE.type, 1, enabled=half_type == torch.float16)
    for _ in range(2):
        with torch.autocast(DEVICE.type, half_type, enabled=bool(half_type)):
            loss = model()
        assert loss.isfinite()
        scaler.scale(loss).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


JOBS = {
    "decoder": lambda: train(Decoder()),
    "recomputed": lambda: train(Decoder(recomputes=True), foreach=False),
    "bfloat16": lambda: train(Decoder(), torch.bfloat16, fused=True),
    "float16": lambda: train(Decoder(), torch.float16),
    "convolutions": lambda: train(Convolutions()),
    "recurrence": lambda: train(Recurrence()),
}

for name, job in JOBS.items():
    job()
    stats = torch.accelerator.memory_stats()
    print(
        name, *[stats[f"{kind}_bytes.all.peak"] for kind in ["allocated", "reserved"]]
    )
    gc.collect()
    torch.accelerator.empty_cache()
    torch.accelerator.reset_peak_memory_stats()
