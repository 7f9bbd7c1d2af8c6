"""One AdamW step of Llama 2's 7-billion-parameter model. It needs transformers.

accel-simulate --values=off cuda=1 -- python llama.py
accel-simulate --values=off cuda=8 -- torchrun --nproc-per-node=8 llama.py
"""

import os

import torch
from torch import distributed
from transformers import AutoModelForCausalLM, LlamaConfig

IS_SHARDED = "RANK" in os.environ
TOKENS = 2048

torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
config = LlamaConfig(use_cache=False)
# The host's memory is real, so the model is made on the device.
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    ids = torch.randint(config.vocab_size, (1, TOKENS))

if IS_SHARDED:
    from torch.distributed.fsdp import fully_shard

    distributed.init_process_group("nccl")
    for module in [*model.model.layers, model]:
        fully_shard(module)

optimizer = torch.optim.AdamW(model.parameters())
model(ids, labels=ids).loss.backward()
optimizer.step()

if IS_SHARDED:
    distributed.destroy_process_group()
