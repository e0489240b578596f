"""COMET as a metric."""

import hashlib
import os
import re
import sys
import threading
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ensprompt_chains.errors import InputError, ModelError
from evaluators.metrics.base import Array, Metric, Prediction
from evaluators.metrics.comet.client import Worker
from evaluators.metrics.comet.environment import PYTHON_VARIABLE, comet_python

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(?<!\.ckpt)")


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

    def _running_worker(self) -> Worker:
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
    path = Path(checkpoint).expanduser()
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


def _check_lengths(worker: Worker, segments: list[_Segment]) -> None:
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
