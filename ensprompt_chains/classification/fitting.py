"""Fits a classifier. Each example is scored as an input would be, without its own row."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from langchain_core.embeddings import Embeddings
from tqdm.auto import tqdm

from ensprompt_chains.classification.calibration import Stack, fit_stack
from ensprompt_chains.classification.evidence import Evidence, embedded, embedded_labels
from ensprompt_chains.classification.predictions import predict
from ensprompt_chains.classification.rows import Key, Matrix, Row, Vector, labels_of, stratified
from ensprompt_chains.classification.scorer import Scorer
from ensprompt_chains.classification.stacking import Signals, select
from ensprompt_chains.concurrency import raise_if_cancelled
from ensprompt_chains.errors import ModelError
from ensprompt_chains.models.faults import describe, fault_of, is_fatal
from ensprompt_chains.selectors.holdout import hold_out

_MAX_CALIBRATION_ROWS = 2000
# However many other prompts the model rejects, this many answers can set its weight.
_ENOUGH_ANSWERS = 30
_ROWS_PER_STEP = {"Embedding": 256, "Asking the model": 32}


@dataclass(frozen=True)
class Fit:
    evidence: Evidence
    alone: Stack
    with_model: Stack | None


def fit(
    rows: Sequence[Row],
    embeddings: Embeddings | None,
    scorer: Scorer | None,
    seed: int,
    label_vectors: Mapping[str, Vector] | None = None,
) -> Fit:
    """Every call that fitting makes is made here. Embeddings that are known are kept."""
    label_vectors = embedded_labels(labels_of(rows), embeddings, label_vectors or {})
    rows = [replace(row, label_scores=None, hidden_state=None) for row in rows]
    if embeddings is not None:
        rows = [row for step in _steps(rows, "Embedding") for row in embedded(step, embeddings)]
    evidence = Evidence.fit(rows, label_vectors)
    alone = calibrate(evidence, seed)
    if scorer is None:
        return alone

    chosen, hidden_states = scorer.rows_to_ask(rows)
    signals = evidence.from_examples(chosen, _own_rows(chosen))
    probabilities = predict(alone.alone.weights, signals, evidence.labels).probabilities
    outcomes = _ask(scorer, chosen, evidence, probabilities, hidden_states=hidden_states)
    _check_failures(outcomes, len(chosen), scorer)
    asked = [one for one in outcomes if isinstance(one, Row)]
    evidence = evidence.with_answers(asked)
    is_answered = np.array([evidence.rows[row.key].label_scores is not None for row in chosen])
    with_model = _with_model(evidence, asked, select(signals, is_answered), alone.alone)
    return Fit(evidence, alone.alone, with_model)


def _ask(
    scorer: Scorer,
    rows: Sequence[Row],
    evidence: Evidence,
    probabilities: Matrix,
    *,
    hidden_states: bool,
) -> list[Row | Exception]:
    """The outcome of each row, up to the step that shows further calls to be of no use."""
    outcomes: list[Row | Exception] = []
    with hold_out(scorer.settings.input_keys):
        for step in _steps(rows, "Asking the model"):
            part = probabilities[len(outcomes) : len(outcomes) + len(step)]
            outcomes += scorer.ask(
                step, evidence, part, _own_rows(step), hidden_states=hidden_states
            )
            failures = [one for one in outcomes if isinstance(one, Exception)]
            if len(failures) == len(outcomes) or any(map(is_fatal, failures)):
                break
    return outcomes


def _check_failures(outcomes: Sequence[Row | Exception], planned: int, scorer: Scorer) -> None:
    """Warn of the examples that have no answer, or raise if too few have one."""
    failures = [one for one in outcomes if isinstance(one, Exception)]
    if not failures:
        return
    answered = len(outcomes) - len(failures)
    outage = next((one for one in failures if fault_of(one) == "service"), None)
    # Rejected prompts would be rejected again, but a service that failed may do better later.
    needed = planned / 2 if outage else min(planned / 2, _ENOUGH_ANSWERS)
    reason = outage or failures[0]
    if answered < needed and (outage or not answered):
        raise reason
    summary = f"The model gave no answer for {planned - answered} of {planned} examples"
    said = f"One call failed with: {describe(reason, scorer.backend.runnable)}"
    if answered < needed:
        raise ModelError(
            f"{summary}, which leaves too few to calibrate it. Use another model, or None to "
            f"decide from the examples alone. {said}"
        )
    warnings.warn(f"{summary}, so it is calibrated on the other {answered}. {said}", stacklevel=2)


def calibrate(evidence: Evidence, seed: int) -> Fit:
    """Fit the weights to what the rows hold already."""
    rows, labels = list(evidence.rows.values()), evidence.labels
    sample = stratified(rows, seed)[:_MAX_CALIBRATION_ROWS]
    alone = fit_stack(evidence.from_examples(sample, _own_rows(sample)), sample, labels)
    if not (asked := [row for row in rows if row.label_scores is not None]):
        return Fit(evidence, alone, None)
    signals = evidence.from_examples(asked, _own_rows(asked))
    return Fit(evidence, alone, _with_model(evidence, asked, signals, alone))


def _with_model(evidence: Evidence, asked: Sequence[Row], signals: Signals, alone: Stack) -> Stack:
    every = {**signals, **evidence.from_model(asked, _own_rows(asked))}
    labels = evidence.labels
    return fit_stack(every, asked, labels, predict(alone.weights, signals, labels))


def _own_rows(rows: Sequence[Row]) -> list[list[Key]]:
    return [[row.key] for row in rows]


def _steps(rows: Sequence[Row], title: str) -> Iterator[Sequence[Row]]:
    """The rows a few at a time, under a progress bar at a terminal or in a notebook."""
    size = _ROWS_PER_STEP[title]
    with tqdm(
        desc=title, total=len(rows), unit=" examples", delay=1, leave=False, disable=None
    ) as progress:
        for start in range(0, len(rows), size):
            raise_if_cancelled()
            yield (step := rows[start : start + size])
            progress.update(len(step))
