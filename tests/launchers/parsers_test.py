"""Wherever Lightning's or PyTorch's parser accepts an input, accel's agrees."""

import contextlib
import json
import os
import random
import subprocess
from unittest import mock

import torch
from lightning.fabric.utilities import device_parser
from lightning.fabric.utilities.exceptions import MisconfigurationException

DEVICES = 8
UUIDS = [f"GPU-a{i // 2}{i}-f" for i in range(DEVICES)]


def inputs(pieces):
    rng = random.Random(1)
    texts = {"".join(rng.choices(pieces, k=rng.randint(1, 7))) for _ in range(50_000)}
    return sorted(texts)


def answers(kind, texts):
    lines = subprocess.check_output(
        ["bazel-bin/tests/launchers/answers", kind],
        input="\n".join(texts) + "\n",
        text=True,
    ).splitlines()
    return dict(zip(texts, map(json.loads, lines), strict=True))


def test_specs_agree_with_lightning(monkeypatch):
    gpus = list(range(DEVICES))
    monkeypatch.setattr(device_parser, "_get_all_available_gpus", lambda **_: gpus)
    pieces = [*"01234567, -+_", *(f"{i}," for i in [*range(DEVICES)] * 3), "-1", "[]"]
    theirs = {}
    for text in inputs(pieces):
        with contextlib.suppress(ValueError, TypeError, MisconfigurationException):
            theirs[text] = device_parser._parse_gpu_ids(text, include_cuda=True)
    assert len(theirs) > 2000
    for text, ours in answers("spec", list(theirs)).items():
        # The two deliberate differences; None is Lightning's "no device".
        refused = theirs[text] is None or "_" in text
        assert ours == (None if refused else theirs[text]), repr(text)


def physical_devices_by_pytorch():
    visible = torch.cuda._parse_visible_devices()
    if visible and isinstance(visible[0], str):
        return torch.cuda._transform_uuid_to_ordinals(visible, UUIDS)
    return visible[: next((i for i, n in enumerate(visible) if n >= DEVICES), None)]


def parse_with_mask(text):
    with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=text):
        return physical_devices_by_pytorch()


def test_masks_agree_with_pytorch():
    pieces = [*"01235789", *",,,,,,", " ", "-", "+", "x", ".", "GPU-a1", *UUIDS[:3]]
    theirs = {}
    for text in inputs(pieces):
        # A lone sign crashes PyTorch's parser.
        with contextlib.suppress(ValueError, IndexError):
            theirs[text] = parse_with_mask(text)
    assert len(theirs) > 2000
    for text, ours in answers("mask", list(theirs)).items():
        if ours != theirs[text]:
            # The deliberate difference: what follows the end of the list is not read.
            entries = text.split(",")
            assert theirs[text] == [], repr(text)
            assert ours == parse_with_mask(",".join(entries[: len(ours) + 1])), repr(
                text
            )
