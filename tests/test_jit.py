"""A person at a terminal is told when our code is compiled, and only then."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("numba")

PROGRAM = """
import sys
import numba
from ensprompt_chains.jit import compiled

def double(x):
    return 2 * x

def triple(x):
    return 3 * x

sys.stderr.isatty = lambda: sys.argv[1] == "terminal"
numba.njit(lambda: 0)()  # The app's own.
double.__module__ = triple.__module__ = "ensprompt_chains.jit"
compiled()(double)(1), compiled()(triple)(1)
"""


def test_compiling_is_announced_once(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)

    def notices(output, cache):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / cache)}
        command = [sys.executable, program, output]
        done = subprocess.run(command, env=environment, capture_output=True, check=True)
        return sum(b"Compiling" in line for line in done.stderr.split(b"\n"))

    assert [notices("terminal", "a"), notices("terminal", "a"), notices("log", "b")] == [1, 0, 0]
