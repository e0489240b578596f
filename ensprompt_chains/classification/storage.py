"""What a recipe's JSON is too small for: vectors, the model's answers and the heads' solutions."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from ensprompt_chains.classification.classifier import Classifier
from ensprompt_chains.classification.evidence import Evidence
from ensprompt_chains.classification.fitting import Fit, Stack
from ensprompt_chains.classification.rows import Row, labels_of
from ensprompt_chains.classification.settings import Calibration
from ensprompt_chains.classification.thresholds import HeldOut
from ensprompt_chains.errors import InputError

_SOLUTION = "solution of "


def write_arrays(classifier: Classifier, path: Path) -> None:
    fitted, evidence, scorer = classifier.fitted, classifier.evidence, classifier.scorer
    rows = list(evidence.rows.values())
    shots = {row.key: i for i, row in enumerate(rows)}
    index = {
        "examples": _digest(rows),
        "label_scores": [row.label_scores for row in rows],
        "has_hidden_state": [row.hidden_state is not None for row in rows],
        "shots": [shots[row.key] for row in scorer.shots] if scorer else [],
        "listed": list(scorer.listed) if scorer else [],
    }
    arrays: dict[str, Any] = {
        "index": np.frombuffer(json.dumps(index).encode(), dtype=np.uint8),
        "embeddings": [row.embedding for row in rows if row.embedding is not None],
        "label names": list(evidence.label_vectors.values()),
        "hidden states": [row.hidden_state for row in rows if row.hidden_state is not None],
        "held out alone": fitted.alone.held_out,
        "held out with model": fitted.with_model.held_out if fitted.with_model else [],
    }
    arrays |= {_SOLUTION + name: head.solution for name, head in evidence.heads.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.partial")
    with unfinished.open("wb") as file:
        np.savez(file, **arrays)
    unfinished.replace(path)


def read_arrays(
    path: Path, rows: Sequence[Row], calibration: Calibration
) -> tuple[Fit, list[Row], list[str]]:
    """The fit, and the rows and labels that the prompt was built from."""
    try:
        with path.open("rb") as file:
            arrays = dict(np.load(file, allow_pickle=False))
        index = json.loads(arrays["index"].tobytes())
    except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
        raise InputError(
            f"Cannot read the classifier's arrays in {path}: {error}. Copy them with the recipe."
        ) from None
    if index["examples"] != _digest(rows):
        raise InputError(
            f"The recipe's examples have changed since {path.name} was written. "
            "Pass refit=True to fit the classifier to them."
        )
    embeddings, states = iter(arrays["embeddings"]), iter(arrays["hidden states"])
    rows = [
        replace(
            row,
            embedding=next(embeddings, None),
            label_scores=scores,
            hidden_state=next(states) if has_state else None,
        )
        for row, scores, has_state in zip(
            rows, index["label_scores"], index["has_hidden_state"], strict=True
        )
    ]
    evidence = Evidence.fit(
        rows,
        dict(zip(labels_of(rows), arrays["label names"], strict=False)),
        {k.removeprefix(_SOLUTION): one for k, one in arrays.items() if k.startswith(_SOLUTION)},
    )
    alone = Stack(calibration.examples_alone, HeldOut(*arrays["held out alone"]))
    with_model = None
    if calibration.with_model:
        with_model = Stack(calibration.with_model, HeldOut(*arrays["held out with model"]))
    return Fit(evidence, alone, with_model), [rows[i] for i in index["shots"]], index["listed"]


def _digest(rows: Sequence[Row]) -> str:
    return hashlib.sha256(json.dumps([(row.key, row.labels) for row in rows]).encode()).hexdigest()
