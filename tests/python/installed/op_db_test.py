"""PyTorch's own samples give the CPU's results. .ci/full sets OP_DB_SAMPLE to 0, for all."""

import ast
import os
from pathlib import Path

OP_DB = Path(__file__).parents[2] / "conformance/op_db.py"
SAMPLE = os.environ.get("OP_DB_SAMPLE", "40")


def test_each_operator_agrees_or_fails_by_name(run):
    command = ["python", OP_DB, f"--sample={SAMPLE}"]
    finished = run("accel-simulate", "cuda=2", "--", *command)
    summary = finished.stdout.splitlines()[-1]
    counts = ast.literal_eval(summary[summary.index("{") :])
    assert "DIFFERS" not in counts, finished.stdout
    assert counts["agrees"] >= 0.85 * sum(counts.values()), finished.stdout
    # A refusal, which the script catches, fails the run.
    assert finished.returncode == (125 if "was refused" in finished.stderr else 0)
