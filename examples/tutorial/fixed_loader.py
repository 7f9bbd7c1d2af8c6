from collections.abc import Iterable, Iterator

import torch


def to_gpu(batches: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """Uploads pinned batches on a side stream, so that copies overlap compute."""
    copy_stream = torch.cuda.Stream()
    for batch in batches:
        with torch.cuda.stream(copy_stream):
            on_gpu = batch.to("cuda", non_blocking=True)
        torch.cuda.current_stream().wait_stream(copy_stream)
        on_gpu.record_stream(torch.cuda.current_stream())
        yield on_gpu
