"""A child stays simulated however it is started, or the run says that it did not."""

import pytest

START = """
    import os, subprocess, sys
    RACE = "import torch; device = 0 if torch.accelerator.is_available() else 'cpu';"
    RACE += "torch.ones(9, device=device).to('cpu', non_blocking=True).sum()"
    WORDS = [sys.executable, "-c", RACE]
    torch.ones(1, device=0)
"""


@pytest.mark.parametrize(
    ("spec", "start"),
    [
        ("mps=1", "subprocess.call(WORDS, env={**os.environ, 'PYTHONPATH': 'src'})"),
        ("mps=1", "subprocess.call([sys.executable, '-I', '-c', RACE])"),
        ("mlu=1", "subprocess.call([*WORDS[:2], 'import torch_mlu;' + RACE], env={})"),
        ("cuda=1", "os.waitpid(os.posix_spawn(WORDS[0], WORDS, {}), 0)[1] >> 8"),
        ("cuda=1", "os.environ.clear() or os.system(f'{WORDS[0]} -c \"{RACE}\"') >> 8"),
    ],
)
def test_a_child_with_an_environment_of_its_own_is_checked(run_python, spec, start):
    finished = run_python(f"{START}    print({start})", spec=spec)
    assert (finished.returncode, finished.stdout) == (66, "66\n"), finished.stderr


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--require_device"], 125)])
def test_a_child_that_escapes_is_named(run_python, flags, status):
    # Like a static launcher, this goes around the preloaded library.
    source = """
    import ctypes
    words = (ctypes.c_char_p * 4)(sys.executable.encode(), b"-c", b"import torch")
    ctypes.CDLL("libc.so.6").execve(words[0], words, (ctypes.c_char_p * 1)())
    """
    finished = run_python(START + source, *flags)
    assert finished.returncode == status
    assert "loaded LibTorch without the simulator" in finished.stderr


def test_a_torch_that_loads_no_back_ends_is_not_taken_for_simulated(run_python):
    finished = run_python(
        "\ntorch.ones(1, device='mps')",
        "--require_device",
        spec="mps=1",
        TORCH_DEVICE_BACKEND_AUTOLOAD="0",
    )
    assert finished.returncode == 125
    assert "leave TORCH_DEVICE_BACKEND_AUTOLOAD unset" in finished.stderr
