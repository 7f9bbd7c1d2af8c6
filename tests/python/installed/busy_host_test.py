"""A verdict is the same on a busy host. .ci/full sets BUSY_RUNS to 20."""

import json
import os
from pathlib import Path

VERDICTS = Path(__file__).parent.parent / "programs/verdicts.py"


def test_each_program_has_one_status(run):
    runs = os.environ.get("BUSY_RUNS", "1")
    finished = run("accel-simulate", "cuda=2", "--", "python", VERDICTS, runs)
    assert json.loads(finished.stdout) == {
        "exit_after_backward": [0],
        "load_pinned": [0],
        "read_early_on_many_threads": [66],
        "read_early_beside_a_host_function": [66],
        "reduce_and_exit": [0],
        "use_before_the_wait": [66],
        "skip_a_collective": [66],
    }, finished.stderr


def test_autograds_thread_may_want_python_while_it_ends(run_python):
    # It is made to let go of the backward pass last, and slowly. Python 3.13.8 and later would
    # survive that without the simulator's help.
    source = """
        import contextvars, os, pathlib, time
        class Slow(float):
            def __del__(self, sleep=time.sleep):
                sleep(self)
        until_the_end = Slow(1)
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        weight = torch.ones(4, device="cuda", requires_grad=True)
        weight.sum().backward()
        for thread in pathlib.Path("/proc/self/task").iterdir():
            if (thread / "comm").read_text().startswith("pt_autograd"):
                os.sched_setscheduler(int(thread.name), os.SCHED_IDLE, os.sched_param(0))
        held = contextvars.ContextVar("held")
        token = held.set(Slow(0.5))
        (weight * weight).sum().backward()
        held.reset(token)
        time.sleep(0.05)
    """
    finished = run_python(source, TORCH_AUTOGRAD_SHUTDOWN_WAIT_LIMIT="1")
    assert (finished.returncode, finished.stderr) == (0, "")
