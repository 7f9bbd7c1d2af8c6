"""pytest's option and marker. .ci/python runs this with --accel=cuda=2."""

import pytest
import torch


def race():
    x = torch.ones(4, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        x.zero_()


def test_the_option_gives_the_machine():
    assert torch.cuda.device_count() == 2


@pytest.mark.expect_hazard("stream-race")
def test_the_marker_takes_a_kind():
    race()


@pytest.mark.expect_hazard
def test_the_marker_needs_no_kind():
    race()
