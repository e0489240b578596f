import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "benchmarks/gpu.py"


@pytest.mark.slow
def test_without_a_gpu_the_command_runs_tiny_and_says_so(tmp_path):
    file = tmp_path / "figures.json"
    done = subprocess.run(
        [sys.executable, SCRIPT, "--json", file],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "HF_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=300,
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert "ratios mean nothing" in done.stdout
    report = json.loads(file.read_text())
    assert (report["device"], report["tests"]) == ("cpu", "not run")
    scoring, *generation = report["results"].values()
    assert scoring["difference"] < 0.1
    assert len(generation) == 3
    for work in generation:
        assert work["draftable"] == 0
        assert list(work["peers"]) == ["pipeline", "continuous batching"]
        assert all(peer["agrees"] and peer["ratio"] > 0 for peer in work["peers"].values())
