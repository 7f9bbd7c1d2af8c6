import platform
from pathlib import Path

import pytest
import torch

RELEASE = int(torch.__version__.split(".")[1])
pytestmark = pytest.mark.skipif(
    not torch.backends.mps.is_available(), reason="this is not MPS"
)


def test_it_passes_for_a_mac():
    assert (platform.processor(), platform.mac_ver()[0]) == ("arm", "26.0")
    assert torch.backends.mps.is_built()
    assert torch.backends.mps.is_macos_or_newer(14, 4)
    assert not torch.backends.mps.is_macos_or_newer(27, 0)
    assert torch.backends.mps.get_name() == "Simulated Apple GPU"


def test_it_lacks_what_this_release_lacks():
    assert hasattr(torch.mps, "Stream") == (RELEASE >= 15)
    for name in "get_device_properties", "max_memory_allocated", "set_device":
        assert not hasattr(torch.mps, name)
    x = torch.ones(128, device="mps")
    if RELEASE >= 13:
        assert torch.accelerator.max_memory_allocated() >= x.nbytes
    else:
        with pytest.raises(RuntimeError):
            torch.accelerator.max_memory_allocated()
    with pytest.raises(RuntimeError, match="synchronizing streams"):
        torch.accelerator.current_stream().synchronize()


def test_memory_is_counted():
    before = torch.mps.current_allocated_memory()
    x = torch.ones(1024, device="mps")
    assert torch.mps.current_allocated_memory() == before + x.nbytes
    assert torch.mps.driver_allocated_memory() >= 8 << 20


def test_float64_is_refused():
    with pytest.raises(TypeError, match="the MPS framework doesn't support float64"):
        torch.ones(1, device="mps").double()


@pytest.mark.skipif(RELEASE < 12, reason="MPS lists its types from torch 2.12")
def test_it_lists_the_types_that_torchs_header_does():
    header = Path(torch.__file__).parent / "include/ATen/mps/MPSGuardImpl.h"
    types = torch.accelerator.get_device_capability()["supported_dtypes"]
    assert len(types) == header.read_text().count("<< kIndex_")
    assert torch.bfloat16 in types
    assert not types & {torch.float64, torch.float8_e5m2, torch.qint8}


def test_it_is_too_late_to_turn_on_the_fallback(monkeypatch):
    monkeypatch.setenv("PYTORCH_ENABLE_MPS_FALLBACK", "1")
    with pytest.raises(
        NotImplementedError, match="not currently implemented for the MPS"
    ):
        torch.special.ndtri(torch.ones(1, device="mps"))


@pytest.mark.expect_hazard("freed-source")
def test_an_upload_needs_its_source_until_it_is_done():
    torch.ones(4).to("mps", non_blocking=True)
