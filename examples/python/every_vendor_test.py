"""One test file for five vendors. A process has one, so run it once for each:

for machine in cuda=1 xpu=1 mps=1 mlu=1 musa=1; do pytest --accel=$machine every_vendor_test.py; done
"""

import copy

import pytest
import torch

DEVICE = torch.accelerator.current_accelerator(check_available=True)
if DEVICE is None:
    pytest.skip("there is no accelerator; pass --accel", allow_module_level=True)


def fails_on_mps(error):
    return pytest.mark.xfail(DEVICE.type == "mps", reason="", raises=error, strict=True)


def train(model, device, half_type=None):
    batch = torch.linspace(-1, 1, 32).view(8, 4).to(device)
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=0.05)
    for _ in range(5):
        with torch.autocast(batch.device.type, half_type, enabled=bool(half_type)):
            loss = (model(batch) - 1).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


@pytest.mark.parametrize(
    ("half_type", "tolerance"),
    [(None, 1e-5), (torch.float16, 0.02), (torch.bfloat16, 0.1)],
    ids=str,
)
def test_training_gives_the_cpus_loss(half_type, tolerance):
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(4, 16), torch.nn.GELU(), torch.nn.Linear(16, 1)
    )
    expected = train(copy.deepcopy(model), "cpu")
    assert train(model, DEVICE, half_type) == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize(
    "total_type",
    [torch.float32, pytest.param(torch.float64, marks=fails_on_mps(TypeError))],
    ids=str,
)
def test_a_running_total_of_losses(total_type):
    total = torch.zeros((), dtype=total_type, device=DEVICE)
    for loss in torch.full((4,), 0.25, device=DEVICE):
        total += loss
    assert total.item() == 1


@fails_on_mps(AttributeError)
def test_sizing_a_batch_as_one_would_on_cuda():
    properties = torch.get_device_module(DEVICE).get_device_properties(0)
    assert properties.total_memory > 1 << 30


@pytest.mark.expect_hazard("host-read")
def test_reading_a_download_before_it_has_arrived():
    torch.ones(4, device=DEVICE).to("cpu", non_blocking=True).sum()
