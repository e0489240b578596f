"""Finds examples that are probably mislabelled, and duplicates that disagree."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from langchain_core.embeddings import Embeddings

from ensprompt_chains.classification.evidence import Evidence, embedded, embedded_labels
from ensprompt_chains.classification.labelled import Source, read_labelled
from ensprompt_chains.classification.rows import (
    Key,
    Matrix,
    Row,
    Vector,
    example_rows,
    input_row,
    labels_of,
    partition,
)
from ensprompt_chains.classification.stacking import combine, fit_weights, select
from ensprompt_chains.selectors.base import Example
from ensprompt_chains.selectors.embedding import load_embeddings

_PRIOR_ERROR_RATE = 0.08  # On the high side: a missed error costs more than a needless look.
_ROUNDS = 3
_MAX_ROWS_COMPARED = 6000


@dataclass(frozen=True, slots=True)
class Suspect:
    """An example whose label the other examples speak against."""

    #: Where it is among the examples, counting from 0.
    position: int
    example: Example
    label: str
    suggested: str
    #: The probability that `label` is wrong.
    probability: float


@dataclass(frozen=True, slots=True)
class Conflict:
    """Examples with the same input, but for case and spacing, and different labels."""

    text: str
    positions: tuple[int, ...]
    #: The label at each position.
    labels: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Audit:
    #: The likeliest error first.
    suspects: list[Suspect]
    conflicts: list[Conflict]


def audit_examples(
    examples: Source,
    *,
    input_keys: Sequence[str] | None = None,
    target: str | None = None,
    embeddings: Embeddings | str | None = None,
) -> Audit:
    """Classify each example by the others, with no language model, and list those that disagree."""
    examples, input_keys, target, _ = read_labelled(examples, input_keys, target, "label")
    rows = example_rows(examples, input_keys, target)
    positions: dict[Key, list[int]] = defaultdict(list)
    for position, example in enumerate(examples):
        positions[input_row(example, input_keys).key].append(position)
    conflicts = [
        Conflict(row.text, tuple(positions[row.key]), row.labels)
        for row in rows
        if len(set(row.labels)) > 1
    ]
    if isinstance(embeddings, str):
        embeddings = load_embeddings(embeddings)
    labels = labels_of(rows)
    names = embedded_labels(labels, embeddings, {})
    suspects = []
    for part in partition(embedded(rows, embeddings), _MAX_ROWS_COMPARED):
        for row, probabilities in zip(
            part, _held_out_probabilities(part, labels, names), strict=True
        ):
            wrong = dict(
                zip(labels, _probability_of_error(probabilities, len(labels)).tolist(), strict=True)
            )
            likeliest = labels[probabilities.argmax()]
            suspects += [
                Suspect(position, examples[position], label, likeliest, wrong[label])
                for position, label in zip(positions[row.key], row.labels, strict=True)
                if wrong[label] > 0.5
            ]
    return Audit(sorted(suspects, key=lambda one: (-one.probability, one.position)), conflicts)


def _held_out_probabilities(
    rows: Sequence[Row], labels: Sequence[str], names: Mapping[str, Vector]
) -> Matrix:
    """Each round learns from the rows that the one before did not suspect."""
    answers = np.searchsorted(labels, [row.label for row in rows])
    trusted = np.ones(len(rows), dtype=bool)
    for _ in range(_ROUNDS):
        kept = [row for row, is_trusted in zip(rows, trusted, strict=True) if is_trusted]
        evidence = Evidence.fit(kept, names, labels=labels)
        signals = evidence.from_examples(rows, [[row.key] for row in rows])
        weights = fit_weights(select(signals, trusted), answers[trusted], labels)
        probabilities = combine(weights, signals, labels)
        before = trusted
        trusted = (
            _probability_of_error(probabilities[np.arange(len(rows)), answers], len(labels)) <= 0.5
        )
        if np.array_equal(trusted, before):
            break
    return probabilities


def _probability_of_error(probability: Matrix, labels: int) -> Matrix:
    """That a label of this probability is wrong: Bayes' rule, with uniform label noise."""
    slipped = _PRIOR_ERROR_RATE * (1 - probability) / (labels - 1)
    return slipped / (slipped + (1 - _PRIOR_ERROR_RATE) * probability)
