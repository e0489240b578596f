"""A fitted classifier. It never changes: an edit gives a new one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from langchain_core.embeddings import Embeddings

from ensprompt_chains.classification.decision import Decision
from ensprompt_chains.classification.evidence import Evidence, embedded
from ensprompt_chains.classification.fitting import Fit, calibrate, fit
from ensprompt_chains.classification.label_sets import LabelSet
from ensprompt_chains.classification.predictions import Predictions, predict
from ensprompt_chains.classification.rows import Indices, Key, Matrix, Row
from ensprompt_chains.classification.scorer import Scorer
from ensprompt_chains.classification.settings import ClassifierSettings
from ensprompt_chains.classification.stacking import select
from ensprompt_chains.classification.thresholds import HeldOut
from ensprompt_chains.models.faults import is_unanswered
from ensprompt_chains.selectors.holdout import hold_out, own_row

_MAX_NEAR_DUPLICATES = 20
_MAX_EDITED_SHARE = 0.1  # Past this, the weights are fitted again.


@dataclass(frozen=True)
class Classifier:
    settings: ClassifierSettings
    fitted: Fit
    embeddings: Embeddings | None
    scorer: Scorer | None
    #: Edits since the weights were fitted.
    edits: int = 0

    @classmethod
    def fit(
        cls,
        rows: Sequence[Row],
        settings: ClassifierSettings,
        embeddings: Embeddings | None,
        scorer: Scorer | None,
    ) -> Self:
        scorer = scorer and scorer.over(rows)
        return cls(settings, fit(rows, embeddings, scorer, settings.seed), embeddings, scorer)

    @property
    def evidence(self) -> Evidence:
        return self.fitted.evidence

    @cached_property
    def label_values(self) -> dict[str, Any]:
        """Each label as the examples give it, which may be as a number."""
        target = self.settings.target
        values: dict[str, Any] = {}
        for row in self.evidence.rows.values():
            for label, example in zip(row.labels, row.examples, strict=True):
                values |= label.values if isinstance(label, LabelSet) else {label: example[target]}
        return {key: key if isinstance(values[key], str) else values[key] for key in sorted(values)}

    @property
    def held_out(self) -> HeldOut:
        return (self.fitted.with_model or self.fitted.alone).held_out

    @cached_property
    def skip_threshold(self) -> float:
        if self.scorer is None:
            return 0.0
        skips = self.settings.skip_sure
        if skips is None:
            skips = not self.scorer.backend.is_local
        return self.held_out.skip_threshold() if skips else np.inf

    @cached_property
    def abstain_threshold(self) -> float:
        accuracy = self.settings.accuracy
        return self.held_out.abstain_threshold(accuracy, self.skip_threshold) if accuracy else 0.0

    def decide(self, inputs: Sequence[Row]) -> list[Decision]:
        evidence, fitted, labels = self.evidence, self.fitted, self.evidence.labels
        inputs = embedded(inputs, self.embeddings)
        without = [self._held_out_rows(row) for row in inputs]
        same = [
            None if row.key in out else evidence.rows.get(row.key)
            for row, out in zip(inputs, without, strict=True)
        ]
        signals = evidence.from_examples(inputs, without)
        predicted = predict(fitted.alone.weights, signals, labels)
        unsure = (predicted.confidence < self.skip_threshold) & [row is None for row in same]
        used_model = np.zeros(len(inputs), dtype=bool)
        if self.scorer and fitted.with_model and unsure.any():
            answered = self._answers(inputs, np.flatnonzero(unsure), predicted, without)
            used_model[list(answered)] = True
            if answered:
                said = evidence.from_model(list(answered.values()), [without[i] for i in answered])
                signals = select(signals, used_model) | said
                predicted.update(used_model, predict(fitted.with_model.weights, signals, labels))
        for i, row in enumerate(same):
            if row is not None:
                predicted.follow(i, row, labels)
        return [self._decision(predicted, i, bool(used)) for i, used in enumerate(used_model)]

    def edited(self, key: Key, row: Row | None) -> Self:
        """A copy with the row of this key replaced, added or, for None, removed."""
        if row is not None:
            row = self._with_vectors(row)
        evidence = self.evidence.edited(key, row, self.embeddings)
        rows, scorer = list(evidence.rows.values()), self.scorer
        if scorer and scorer.mode == "selection":
            scorer = scorer.over(rows)
        elif scorer and any(shot.key == key for shot in scorer.shots):
            # The fixed prompt must change, and with it all that the model said.
            scorer = scorer.over(rows)
            fitted = fit(rows, self.embeddings, scorer, self.settings.seed, evidence.label_vectors)
            return replace(self, fitted=fitted, scorer=scorer, edits=0)
        fitted = replace(self.fitted, evidence=evidence)
        edited = replace(self, fitted=fitted, scorer=scorer, edits=self.edits + 1)
        return edited.recalibrated() if edited.edits > _MAX_EDITED_SHARE * len(rows) else edited

    def recalibrated(self) -> Self:
        """With weights fitted to the examples as they are now. It calls no model."""
        if not self.edits:
            return self
        evidence = Evidence.fit(list(self.evidence.rows.values()), self.evidence.label_vectors)
        fitted = calibrate(evidence, self.settings.seed)
        if self.scorer and not fitted.with_model:  # Every example that it was asked about is gone.
            fitted = replace(fitted, with_model=self.fitted.with_model)
        return replace(self, fitted=fitted, edits=0)

    def without_model(self) -> Self:
        fitted = Fit(self.evidence.without_answers(), self.fitted.alone, None)
        return replace(self, fitted=fitted, scorer=None)

    def _with_vectors(self, row: Row) -> Row:
        if old := self.evidence.rows.get(row.key):
            return replace(old, examples=row.examples, labels=row.labels)
        [row] = embedded([row], self.embeddings)
        if self.scorer is None or not self.evidence.has_hidden_states:
            return row
        signals = self.evidence.from_examples([row], [()])
        predicted = predict(self.fitted.alone.weights, signals, self.evidence.labels)
        with hold_out(self.settings.input_keys):
            [asked] = self._ask([row], predicted.probabilities, [[]])
        return row if isinstance(asked, Exception) else asked

    def _answers(
        self, inputs: list[Row], unsure: Indices, predicted: Predictions, without: list[list[Key]]
    ) -> dict[int, Row]:
        """By position. An input that the model refuses is left to the examples.

        Any other failure is raised: it may hit every input, and the caller can mend it.
        """
        outcomes = self._ask(
            [inputs[i] for i in unsure],
            predicted.probabilities[unsure],
            [without[i] for i in unsure],
        )
        for one in outcomes:
            if isinstance(one, Exception) and not is_unanswered(one):
                raise one
        pairs = zip(unsure.tolist(), outcomes, strict=True)
        return {i: one for i, one in pairs if isinstance(one, Row)}

    def _ask(
        self, inputs: list[Row], probabilities: Matrix, without: list[list[Key]]
    ) -> list[Row | Exception]:
        assert self.scorer is not None
        wanted = self.evidence.has_hidden_states
        return self.scorer.ask(inputs, self.evidence, probabilities, without, hidden_states=wanted)

    def _held_out_rows(self, row: Row) -> list[Key]:
        """Within `hold_out`, the input's own rows, even if a chain has edited it on the way."""
        is_own = own_row(row.example)
        if is_own is None:
            return []
        near = self.evidence.heads["words"].nearest(row, _MAX_NEAR_DUPLICATES)
        found = {one.key for one in near if any(map(is_own, one.examples))}
        return sorted(found | ({row.key} & self.evidence.rows.keys()))

    def _decision(self, predicted: Predictions, i: int, used_model: bool) -> Decision:
        values, probabilities = list(self.label_values.values()), predicted.probabilities[i]
        order = np.argsort(-probabilities, kind="stable")
        ranked = {values[j]: float(probabilities[j]) for j in order}
        confidence = float(predicted.confidence[i])
        answers = confidence >= self.abstain_threshold
        if not self.evidence.has_sets:
            return Decision(values[order[0]] if answers else None, confidence, ranked, used_model)
        chosen = [values[j] for j in order if predicted.chosen[i, j]]
        return Decision(chosen if answers else None, confidence, ranked, used_model, chosen)
