"""COMET. Its library pins old numpy and transformers, so it runs in an environment of its own."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
import warnings
import weakref
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import numpy as np

from ensprompt_chains.errors import InputError, ModelError, require
from ensprompt_chains.paths import cache_folder, user_path
from evaluators.metrics.base import Array, Metric, Prediction
from evaluators.metrics.comet.worker import REPLY_MARK

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(?<!\.ckpt)")
PYTHON_VARIABLE = "ENSPROMPT_COMET_PYTHON"
COMET_RELEASE = "2.2.7"
TESTED_TORCH = "2.13.0"
# COMET's dependencies import pkg_resources, which later setuptools lack.
REQUIREMENTS = (f"unbabel-comet=={COMET_RELEASE}", "setuptools<81")
_BY_HAND = (
    "install unbabel-comet under Python 3.11 or 3.12 yourself "
    f"and set {PYTHON_VARIABLE} to that interpreter"
)


class _Segment(NamedTuple):
    src: str
    mt: str
    ref: str


class Comet(Metric):
    """COMET (Rei et al. 2020) times 100, from a hub name, a folder or a .ckpt file.

    `python` names an interpreter that has unbabel-comet; without it, one is set up on first use.
    """

    name = "comet"

    def __init__(
        self, checkpoint: str | Path = "Unbabel/wmt20-comet-da", *, python: str | Path | None = None
    ) -> None:
        self.checkpoint = checkpoint
        self.python = python
        self._signature = ""
        self._scores: dict[_Segment, float] = {}
        self._worker: Worker | None = None
        self._lock = threading.Lock()

    @property
    def signature(self) -> str:
        if not self._signature:
            self.prepare()
        return self._signature

    def prepare(self) -> None:
        with self._lock:
            self._running_worker()

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def statistics(self, predictions: Sequence[Prediction]) -> Array:
        segments = [_segment(prediction) for prediction in predictions]
        with self._lock:
            if any(s not in self._scores for s in segments):
                worker = self._running_worker()
                new = [s for s in dict.fromkeys(segments) if s not in self._scores]
                _check_lengths(worker, new)
                reply = worker.ask(action="score", segments=[s._asdict() for s in new])
                self._scores.update(zip(new, reply["scores"], strict=True))
            return np.array([100 * self._scores[s] for s in segments]).reshape(-1, 1)

    def _running_worker(self) -> "Worker":
        if self._worker and self._worker.is_open:
            return self._worker
        checkpoint, is_local = _locate(self.checkpoint)
        python = self.python or os.environ.get(PYTHON_VARIABLE) or comet_python()
        note = "" if is_local else " (the first use downloads it)"
        print(f"Loading the COMET checkpoint {checkpoint}{note}", file=sys.stderr)
        worker = Worker(os.path.expanduser(python))  # noqa: PTH111 (Path would drop a leading ./)
        loaded = worker.ask(action="load", checkpoint=checkpoint, is_local=is_local)
        with Path(loaded["file"]).open("rb") as weights:
            digest = hashlib.file_digest(weights, "sha256").hexdigest()[:12]
        signature = (
            f"{self.name}|model:{Path(checkpoint).name if is_local else checkpoint}"
            f"|sha256:{digest}|scale:100|version:{loaded['version']}"
        )
        if signature != self._signature:  # The file may have changed since the last worker.
            self._signature, self._scores = signature, {}
        self._worker = worker
        return worker


def _locate(checkpoint: str | Path) -> tuple[str, bool]:
    """The checkpoint's absolute path or full hub name, and whether it is a path."""
    path = user_path(checkpoint)
    if checkpoint and path.exists():
        return str(path.absolute()), True
    if isinstance(checkpoint, str) and _HUB_NAME.fullmatch(checkpoint):
        return checkpoint if "/" in checkpoint else f"Unbabel/{checkpoint}", False
    raise ModelError(
        f"There is no COMET checkpoint at {str(checkpoint)!r}. Give a folder, a .ckpt file "
        "or a hub name such as Unbabel/wmt20-comet-da."
    )


def _segment(prediction: Prediction) -> _Segment:
    if len(prediction.references) != 1:
        raise InputError(
            f"COMET takes one reference, but {prediction.source[:60]!r} has "
            f"{len(prediction.references)}. Score against each in turn."
        )
    return _Segment(prediction.source, prediction.answer or "", prediction.references[0])


def _check_lengths(worker: "Worker", segments: list[_Segment]) -> None:
    """COMET cuts long text without a word. Refuse an item too long to judge; report a runaway."""

    def cut(candidates: list[_Segment]) -> list[_Segment]:
        reply = worker.ask(action="fit", segments=[s._asdict() for s in candidates])
        return [s for s, fits in zip(candidates, reply["fits"], strict=True) if not fits]

    if not (overlong := cut(segments)):
        return
    # The item is at fault, not the answer, if a perfect answer would be cut as well.
    if items := cut([segment._replace(mt=segment.ref) for segment in overlong]):
        raise InputError(
            f"COMET reads about 500 tokens, and would ignore the end of {len(items)} item(s), the "
            f"first being {items[0].src[:60]!r}. Split them into sentences, or use chrF or BLEU."
        )
    warnings.warn(
        f"{len(overlong)} answer(s) run past the 500 or so tokens that COMET reads and are scored "
        f"on their start, the first being that to {overlong[0].src[:60]!r}.",
        stacklevel=3,
    )


class Worker:
    """A process that runs worker.py and answers one request at a time."""

    def __init__(self, python: str) -> None:
        self._python = python
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the process)
        try:
            self._process = subprocess.Popen(
                # -E hides PYTHONPATH, which may hold the very packages that COMET clashes with.
                [python, "-E", Path(__file__).with_name("worker.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
            )
        except OSError as error:
            self._log.close()
            raise ModelError(
                f"Cannot start COMET's interpreter {python}: {error.strerror}. "
                "Name the python executable of an environment that has unbabel-comet."
            ) from error
        self.close = weakref.finalize(self, _stop, self._process, self._log)

    @property
    def is_open(self) -> bool:
        return self.close.alive

    def ask(self, **request: Any) -> dict[str, Any]:
        """The worker's reply. Any failure closes it, lest a late reply answer the next request."""
        try:
            reply = self._exchange(request)
            if "error" in reply:
                raise ModelError(reply["error"])
        except BaseException:
            self.close()
            raise
        return reply

    def _exchange(self, request: dict[str, Any]) -> dict[str, Any]:
        requests, replies = cast("list[IO[bytes]]", [self._process.stdin, self._process.stdout])
        with suppress(OSError):  # A dead worker is reported below, with its last output.
            requests.write(json.dumps(request).encode() + b"\n")
            requests.flush()
        for line in replies:
            # An interpreter or its wrapper may print before the worker has claimed the pipe.
            if line.startswith(REPLY_MARK):
                return dict(json.loads(line.removeprefix(REPLY_MARK)))
        status = self._process.wait()
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 1000))
        raise ModelError(
            f"The COMET process ({self._python}) stopped with status {status}. If the system "
            "killed it, free some memory or choose a smaller checkpoint. Its last output:\n"
            + self._log.read().decode(errors="replace")
        )


def _stop(process: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
    # Leaving the block closes the pipes and reaps the process.
    with suppress(OSError), log, process:
        process.kill()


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
