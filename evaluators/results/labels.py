"""One variant's answers on a label task, by label and by confidence."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from evaluators.metrics.labels import MacroF1, macro_f1
from evaluators.metrics.overlap import PartScore, scores_from_counts

_BINS = 10


class CalibrationBin(NamedTuple):
    confidence: float
    accuracy: float
    items: int


@dataclass(frozen=True)
class LabelOutcomes:
    """Each item's position, target and answer, and the probabilities where there are any."""

    positions: Sequence[int]
    targets: Sequence[str]
    answers: Sequence[str | None]
    probabilities: Sequence[Mapping[str, float] | None]

    @property
    def by_label(self) -> list[PartScore]:
        """The weakest first."""
        scores = scores_from_counts(*self._counts())
        return sorted(scores, key=lambda one: (one.f1, one.name))

    @property
    def confusions(self) -> list[tuple[tuple[str, str | None], int]]:
        """Each target and wrong answer with its count, the commonest first."""
        pairs = zip(self.targets, self.answers, strict=True)
        return Counter(pair for pair in pairs if pair[0] != pair[1]).most_common()

    @property
    def errors(self) -> dict[str, list[tuple[int, str | None]]]:
        """The position and answer of each wrong item, by its target."""
        found: dict[str, list[tuple[int, str | None]]] = {}
        for position, target, answer in zip(
            self.positions, self.targets, self.answers, strict=True
        ):
            if answer != target:
                found.setdefault(target, []).append((position, answer))
        return dict(sorted(found.items(), key=lambda one: -len(one[1])))

    @property
    def has_probabilities(self) -> bool:
        return any(self.probabilities)

    @property
    def calibration(self) -> list[CalibrationBin]:
        """The likeliest label's accuracy, in bins of confidence of equal width."""
        confidence, right = self._by_confidence()
        bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
        return [
            CalibrationBin(float(confidence[own].mean()), float(right[own].mean()), int(own.sum()))
            for own in (bins == one for one in np.unique(bins))
        ]

    @property
    def accuracy_by_coverage(self) -> list[tuple[float, float]]:
        """For each threshold of confidence, the share of items answered and their accuracy."""
        confidence, right = self._by_confidence()
        counts = np.flatnonzero(np.append(np.diff(confidence) != 0, True)) + 1
        return list(zip(counts / len(right), right.cumsum()[counts - 1] / counts, strict=True))

    @property
    def scores(self) -> dict[str, float]:
        right, given, wanted = self._counts()
        counts = np.array([(right[label], seen) for label, seen in (given + wanted).items()])
        scores = {
            "accuracy": right.total() / wanted.total(),
            MacroF1.name: float(macro_f1(*counts.T)),
        }
        if self.has_probabilities:
            bins = self.calibration
            gaps = [abs(one.confidence - one.accuracy) for one in bins]
            scores["calibration_error"] = fmean(gaps, [one.items for one in bins])
        return scores

    def _counts(self) -> tuple[Counter[str], Counter[str], Counter[str]]:
        """How often each label was right, an answer, and a target."""
        right = Counter(a for a, b in zip(self.targets, self.answers, strict=True) if a == b)
        return right, Counter(filter(None, self.answers)), Counter(self.targets)

    def _by_confidence(self) -> tuple[np.ndarray, np.ndarray]:
        """The surest first."""
        rows = [
            (max(one.values()), max(one, key=one.__getitem__) == target)
            for one, target in zip(self.probabilities, self.targets, strict=True)
            if one
        ]
        confidence, right = np.array(sorted(rows, key=lambda row: -row[0])).T
        return confidence, right
