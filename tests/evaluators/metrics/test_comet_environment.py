"""The set-up, with the real venv and pip but empty stand-ins for the large packages."""

import os
import subprocess
import sys
import zipfile
from importlib import metadata

import pytest

from ensprompt_chains.errors import ModelError
from evaluators.metrics.comet import comet_python

pytestmark = pytest.mark.skipif(
    sys.version_info >= (3, 13) or os.name == "nt", reason="needs Python 3.11 or 3.12, and bin/"
)


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    """An empty folder that is pip's only source."""
    folder = tmp_path / "wheels"
    folder.mkdir()
    monkeypatch.setenv("ENSPROMPT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    return folder


def add_wheel(folder, name, version):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        info = f"{name}-{version}.dist-info"
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.mark.slow
def test_a_failed_set_up_gives_pips_reason_and_a_way_out(wheels):
    with pytest.raises(ModelError, match=r"(?s)No matching.*unbabel-comet.*ENSPROMPT_COMET_PYTHON"):
        comet_python()


@pytest.mark.slow
def test_two_processes_redo_an_interrupted_set_up_once(wheels, tmp_path, capsys):
    torch = metadata.version("torch").partition("+")[0]
    for name, version in [("unbabel_comet", "2.2.7"), ("setuptools", "80.0"), ("torch", torch)]:
        add_wheel(wheels, name, version)
    # What a set-up leaves when it is killed: an interpreter, and not all of the packages.
    folder = tmp_path / "cache"
    interrupted = subprocess.run(
        [sys.executable, "-c", INTERRUPTED_SET_UP], capture_output=True, text=True
    )
    assert interrupted.returncode == 9
    assert list(folder.glob("*/bin/python"))

    command = [sys.executable, "-c", "from evaluators.metrics.comet import *; comet_python()"]
    processes = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    messages = "".join(process.communicate()[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0]
    assert messages.count("Installing") == 1

    installed = comet_python().parents[1].glob("lib/*/site-packages/*.dist-info")
    assert f"torch-{torch}.dist-info" in [path.name for path in installed]
    assert capsys.readouterr().err == ""


INTERRUPTED_SET_UP = """
import os, subprocess
from evaluators.metrics.comet import comet_python

run = subprocess.run
subprocess.run = lambda command, **options: (run([*command, "--without-pip"]), os._exit(9))
comet_python()
"""
