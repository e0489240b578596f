"""Saves and restores a fit. Vectors and the model's answers go in a file beside the recipe."""

import hashlib
import json
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from langchain_core.embeddings import Embeddings

from ensprompt_chains.classification.calibration import Stack
from ensprompt_chains.classification.classifier import Classifier
from ensprompt_chains.classification.evidence import Evidence, embed
from ensprompt_chains.classification.fitting import Fit
from ensprompt_chains.classification.rows import Row, labels_of
from ensprompt_chains.classification.scorer import Scorer
from ensprompt_chains.classification.settings import Calibration, ClassifierSettings, FittedModel
from ensprompt_chains.classification.thresholds import HeldOut
from ensprompt_chains.errors import InputError
from ensprompt_chains.paths import replacing

_SOLUTION = "solution of "


def store(classifier: Classifier, folder: Path) -> ClassifierSettings:
    """Write the arrays, and return the recipe's `classifier` section."""
    fitted = classifier.fitted
    calibration = Calibration(
        examples_alone=fitted.alone.weights,
        with_model=fitted.with_model.weights if fitted.with_model else None,
        model=classifier.scorer.model if classifier.scorer else None,
        arrays=_write_arrays(classifier, folder),
    )
    return classifier.settings.model_copy(update={"calibration": calibration})


def restore(
    folder: Path,
    rows: Sequence[Row],
    settings: ClassifierSettings,
    embeddings: Embeddings | None,
    scorer: Scorer | None,
) -> Classifier:
    """The classifier that `store` wrote, if these are the models that it was fitted on."""
    calibration = settings.calibration
    assert calibration is not None
    fitted, shots, listed = _read_arrays(folder / calibration.arrays, rows, calibration)
    if "embeddings" not in fitted.evidence.heads:
        embeddings = None
    else:
        _check_embeddings(embeddings, next(iter(fitted.evidence.rows.values())))
    if scorer is None or calibration.model is None:
        return Classifier(settings, fitted, embeddings, None).without_model()
    _check_model(calibration.model, scorer.model)
    return Classifier(settings, fitted, embeddings, replace(scorer, shots=shots, listed=listed))


def _check_model(fitted: FittedModel, given: FittedModel) -> None:
    is_identical = fitted.fingerprint == given.fingerprint
    if fitted.name != given.name and not (is_identical and given.fingerprint):
        raise InputError(
            f"This classifier was fitted on {fitted.name}, and its probabilities would be wrong "
            f"for {given.name}. Pass that model, refit=True to fit it to this one, or None to "
            "decide from the examples alone."
        )
    if not is_identical:
        warnings.warn(
            f"This classifier was fitted on {fitted.name} with other weights or settings. "
            "If it is not the same model, pass refit=True.",
            stacklevel=5,
        )


def _check_embeddings(embeddings: Embeddings | None, row: Row) -> None:
    if embeddings is None:
        raise InputError(
            "This classifier was fitted with an Embeddings object, which a recipe cannot hold. "
            "Pass it again, as embeddings=your_embeddings."
        )
    old, [new] = np.asarray(row.embedding), embed(embeddings, [row.text])
    if old.shape != new.shape or np.linalg.norm(new - old) > 0.1 * np.linalg.norm(old):
        raise InputError(
            "This classifier was fitted with other embeddings. Pass those, or refit=True."
        )


def _write_arrays(classifier: Classifier, folder: Path) -> str:
    """Returns the file's name. As a pool's does, it comes from the content."""
    fitted, evidence, scorer = classifier.fitted, classifier.evidence, classifier.scorer
    rows = list(evidence.rows.values())
    positions = {row.key: i for i, row in enumerate(rows)}
    index = {
        "examples": _digest(rows),
        "label_scores": [row.label_scores for row in rows],
        "has_hidden_state": [row.hidden_state is not None for row in rows],
        "shots": [positions[row.key] for row in scorer.shots] if scorer else [],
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
    digest = hashlib.blake2b(digest_size=6)
    for array in arrays.values():
        digest.update(np.ascontiguousarray(array).data)
    file_name = f"{digest.hexdigest()}.arrays.npz"
    with replacing(folder / file_name) as file:
        np.savez(file, **arrays)
    return file_name


def _read_arrays(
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
