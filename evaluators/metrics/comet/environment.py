"""The virtual environment that holds unbabel-comet."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from ensprompt_chains.errors import ModelError, require
from ensprompt_chains.paths import cache_folder

PYTHON_VARIABLE = "ENSPROMPT_COMET_PYTHON"
COMET_RELEASE = "2.2.7"
TESTED_TORCH = "2.13.0"
# COMET's dependencies import pkg_resources, which later setuptools lack.
REQUIREMENTS = (f"unbabel-comet=={COMET_RELEASE}", "setuptools<81")
_BY_HAND = (
    "install unbabel-comet under Python 3.11 or 3.12 yourself "
    f"and set {PYTHON_VARIABLE} to that interpreter"
)


def comet_python() -> Path:
    """The interpreter of our COMET environment, which the first call installs."""
    require("comet", "filelock")
    from filelock import FileLock

    torch = _torch_release()
    platform = f"py{sysconfig.get_python_version()}-{sysconfig.get_platform()}"
    folder = cache_folder() / f"comet{COMET_RELEASE}-torch{torch}-{platform}"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    # Written last, so that an interrupted set-up is never taken for a finished one.
    receipt = folder / "installed.txt"

    def is_installed() -> bool:
        return receipt.exists() and python.exists()

    if is_installed():
        return python
    if sys.version_info >= (3, 13):  # COMET needs numpy 1, which has no wheels for it.
        raise ModelError(f"COMET cannot be installed under this Python. Please {_BY_HAND}.")
    print(f"Setting up COMET in {folder}. This happens once and takes minutes.", file=sys.stderr)
    requirements = [*REQUIREMENTS, f"torch=={torch}"]
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not is_installed():
                print(f"Installing {', '.join(requirements)}", file=sys.stderr)
                _install(folder, python, requirements)
                receipt.write_text("\n".join(requirements), encoding="utf-8")
    except OSError as error:
        raise ModelError(
            f"Cannot set up COMET in {folder}:\n{error}\nFix that and run again, or {_BY_HAND}."
        ) from error
    return python


def _torch_release() -> str:
    """The release installed beside us, which suits this machine and which pip may have cached."""
    with suppress(metadata.PackageNotFoundError):
        release = re.match(r"(\d+)\.(\d+)\.\d+(?=\+|$)", metadata.version("torch"))
        if release and (int(release[1]), int(release[2])) >= (2, 6):
            return release[0]
    return TESTED_TORCH


def _install(folder: Path, python: Path, requirements: list[str]) -> None:
    # -I hides PYTHONPATH, whose packages pip would count as installed.
    for command in (
        [sys.executable, "-I", "-m", "venv", "--clear", str(folder)],
        [str(python), "-I", "-m", "pip", "install", "--quiet", *requirements],
    ):
        step = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if step.returncode:
            shutil.rmtree(folder, ignore_errors=True)
            raise OSError("\n".join((step.stdout + step.stderr).splitlines()[-12:]))
