import torch
from loader import to_gpu


def test_every_batch_arrives():
    batches = [torch.full((512, 512), float(i)).pin_memory() for i in range(4)]
    means = []
    for x in to_gpu(batches):
        hidden = torch.relu(x)
        means.append(hidden.mean())
    assert [mean.item() for mean in means] == [0, 1, 2, 3]
