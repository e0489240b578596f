"""What the examples say of an input, as one table of scores for each signal.

A signal is one way to score the labels: by words, embeddings, label names, the model's label
scores, or its hidden states. A head is the ridge regression behind a signal that is learned.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from langchain_core.embeddings import Embeddings

from ensprompt_chains.classification.kernels import Kernel, VectorKernel, WordKernel
from ensprompt_chains.classification.label_sets import LabelSet
from ensprompt_chains.classification.ridge import RidgeHead
from ensprompt_chains.classification.rows import Key, Matrix, Row, Vector, labels_of, shuffled
from ensprompt_chains.errors import ModelError

#: Where hidden states are taken, as shares of the model's layers.
DEPTHS = (0.5, 0.6, 0.7, 0.8, 1.0)
# Which depth tells the labels apart depends on the task, so each has a head and a weight.
_LAYERS = {"middle layers": slice(0, 2), "late layers": slice(2, 4), "last layer": slice(4, 5)}
_MAX_SAMPLE = 5000  # Rows from which a kernel takes its IDFs, means and variances.
_MIN_LOG_PROBABILITY = -12.0

#: For each input, the examples that must not count.
Without = Sequence[Collection[Key]]


def embed(embeddings: Embeddings, texts: Sequence[str]) -> Vector:
    """Inputs are embedded as the examples are, since they are texts of the same kind."""
    vectors = np.array(embeddings.embed_documents(list(texts)), dtype=np.float32)
    if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
        raise ModelError(f"{type(embeddings).__name__} did not give a finite vector for each text.")
    return vectors


def embedded(rows: Sequence[Row], embeddings: Embeddings | None) -> list[Row]:
    """The rows with their embeddings. Those that have one keep it."""
    texts = [row.text for row in rows if row.embedding is None]
    if embeddings is None or not texts:
        return list(rows)
    vectors = iter(embed(embeddings, texts))
    return [replace(row, embedding=next(vectors)) if row.embedding is None else row for row in rows]


def embedded_labels(
    labels: Sequence[str], embeddings: Embeddings | None, known: Mapping[str, Vector]
) -> dict[str, Vector]:
    if embeddings is None:
        return {}
    if new := [label for label in labels if label not in known]:
        vectors = embed(embeddings, [label.replace("_", " ") for label in new])
        known = {**known, **dict(zip(new, vectors, strict=True))}
    return {label: known[label] for label in labels}


@dataclass(frozen=True)
class Evidence:
    """The rows, and a ridge head on each way of comparing them."""

    rows: Mapping[Key, Row]
    labels: Sequence[str]
    label_vectors: Mapping[str, Vector]
    heads: Mapping[str, RidgeHead]

    @classmethod
    def fit(
        cls,
        rows: Sequence[Row],
        label_vectors: Mapping[str, Vector],
        solutions: Mapping[str, Matrix] | None = None,
        *,
        labels: Sequence[str] = (),
    ) -> Self:
        heads = _heads(("words", "embeddings", *_LAYERS), rows, solutions or {})
        return cls({row.key: row for row in rows}, labels or labels_of(rows), label_vectors, heads)

    @property
    def has_hidden_states(self) -> bool:
        return self.heads.keys() >= _LAYERS.keys()

    @property
    def has_sets(self) -> bool:
        return isinstance(next(iter(self.rows.values())).label, LabelSet)

    def with_answers(self, asked: Sequence[Row]) -> Self:
        """A copy that holds what the model said of these rows."""
        rows = {**self.rows, **{row.key: row for row in asked}}
        return replace(self, rows=rows, heads={**self.heads, **_heads(_LAYERS, asked, {})})

    def without_answers(self) -> Self:
        rows = {
            k: replace(row, label_scores=None, hidden_state=None) for k, row in self.rows.items()
        }
        heads = {name: head for name, head in self.heads.items() if name not in _LAYERS}
        return replace(self, rows=rows, heads=heads)

    def edited(self, key: Key, row: Row | None, embeddings: Embeddings | None) -> Self:
        """A copy with the row of this key replaced, added or, for None, removed."""
        rows = dict(self.rows)
        if row is None:
            del rows[key]
        else:
            rows[key] = row
        labels = labels_of(rows.values())
        heads = {
            name: head.edited(key, row if row and _has(row, name) else None)
            for name, head in self.heads.items()
        }
        vectors = embedded_labels(labels, embeddings, self.label_vectors)
        return type(self)(rows, labels, vectors, heads)

    def from_examples(self, inputs: Sequence[Row], without: Without) -> dict[str, Matrix]:
        signals = {"words": self.heads["words"].scores(inputs, self.labels, without)}
        if head := self.heads.get("embeddings"):
            assert isinstance(head.kernel, VectorKernel)
            names = head.kernel.standardize(np.stack([self.label_vectors[k] for k in self.labels]))
            signals["embeddings"] = head.scores(inputs, self.labels, without)
            signals["label names"] = (head.kernel.features(inputs) @ names.T).astype(np.float64)
        return signals

    def from_model(self, inputs: Sequence[Row], without: Without) -> dict[str, Matrix]:
        """For inputs that the model was asked about."""
        signals = {"label scores": np.array([self._label_scores(row) for row in inputs])}
        for name in _LAYERS:
            if head := self.heads.get(name):
                signals[name] = head.scores(inputs, self.labels, without)
        return signals

    def nearest(self, row: Row, count: int, without: Collection[Key] = ()) -> list[Row]:
        return self.heads.get("embeddings", self.heads["words"]).nearest(row, count, without)

    def _label_scores(self, row: Row) -> Matrix:
        """Relative to the best label. One that was not shortlisted counts as the worst that was."""
        scores = np.array([(row.label_scores or {}).get(label, np.nan) for label in self.labels])
        if not np.isfinite(scores).any():
            return np.zeros(len(scores))
        best = 0 if self.has_sets else np.nanmax(scores)  # Even the best may not be in the set.
        relative: Matrix = (scores - best).clip(min=_MIN_LOG_PROBABILITY)
        relative[np.isnan(relative)] = np.nanmin(relative)
        return relative


def _heads(
    names: Iterable[str], rows: Sequence[Row], solutions: Mapping[str, Matrix]
) -> dict[str, RidgeHead]:
    heads = {}
    for name in names:
        if known := [row for row in rows if _has(row, name)]:
            kernel, penalty = _kernel(name, shuffled(known, 0)[:_MAX_SAMPLE])
            heads[name] = RidgeHead.fit(known, kernel, penalty, solutions.get(name))
    return heads


def _has(row: Row, head: str) -> bool:
    if head in _LAYERS:
        return row.hidden_state is not None
    return head == "words" or row.embedding is not None


def _kernel(head: str, sample: Sequence[Row]) -> tuple[Kernel, float]:
    """A head's kernel and ridge penalty, chosen on BANKING77, TREC, SST-2 and RTE."""
    if head == "words":
        return WordKernel(sample), 0.4
    if head == "embeddings":
        return VectorKernel(sample, "embedding", gamma=1.5), 0.15
    return VectorKernel(sample, "hidden_state", _LAYERS[head], gamma=0.75), 0.2
