"""chrF and BLEU, through sacrebleu.

sacrebleu has no public way to per-segment statistics, so this calls the two underscored methods
that its own significance tests use.
"""

import re
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np

from ensprompt_chains.errors import InputError, MissingExtraError, require
from evaluators.metrics.base import Array, Metric, Prediction

if TYPE_CHECKING:
    from sacrebleu.metrics.base import Metric as Scorer

# The languages, by ISO 639 code, for which splitting at spaces does not find words.
_TOKENIZERS = {
    **dict.fromkeys(["zh", "zho", "cmn", "yue"], "zh"),
    **dict.fromkeys(["ja", "jpn"], "ja-mecab"),
    **dict.fromkeys(["ko", "kor"], "ko-mecab"),
    **dict.fromkeys(["bo", "bod", "km", "khm", "lo", "lao", "my", "mya", "th", "tha"], "char"),
}


class _SurfaceMetric(Metric):
    _width: int

    @abstractmethod
    def _load(self) -> "Scorer": ...

    @cached_property
    def _scorer(self) -> "Scorer":
        require("eval", "sacrebleu")
        scorer = self._load()
        scorer.num_refs = 1  # Signatures need it, and scoring corrects it.
        return scorer

    @property
    def signature(self) -> str:
        """sacrebleu's signature; `nrefs` is that of the predictions scored last."""
        return f"{self.name}|{self._scorer.get_signature()}"

    @property
    def bounds(self) -> tuple[float, float]:
        return 0, 100

    def prepare(self) -> None:
        _ = self._scorer

    def statistics(self, predictions: Sequence[Prediction]) -> Array:
        if not predictions:
            return np.empty((0, self._width))
        for prediction in predictions:
            if not prediction.references:
                raise InputError(f"{self.name} needs a reference for {prediction.source[:60]!r}.")
        answers = [prediction.answer or "" for prediction in predictions]
        # sacrebleu takes a stream per reference, with None where an item has fewer.
        streams = list(zip_longest(*(prediction.references for prediction in predictions)))
        return np.array(self._scorer._extract_corpus_statistics(answers, streams), dtype=np.float64)

    def aggregate(self, totals: Array, count: int) -> Array:
        rows = totals.reshape(-1, self._width).tolist()
        scores = [self._scorer._compute_score_from_stats(row).score for row in rows]
        return np.reshape(scores, totals.shape[:-1])


class ChrF(_SurfaceMetric):
    """The character n-gram F-score (Popović 2015), from 0 to 100."""

    name = "chrf"
    _width = 18  # Answer, reference and matching n-grams, for n from 1 to 6.

    def _load(self) -> "Scorer":
        from sacrebleu.metrics import chrf

        return chrf.CHRF()


class BLEU(_SurfaceMetric):
    """Corpus BLEU (Papineni et al. 2002), from 0 to 100, tokenized as the language needs."""

    name = "bleu"
    _width = 10  # The two lengths, then matching and total n-grams, for n from 1 to 4.

    def __init__(self, target_language: str | None = None) -> None:
        self.target_language = target_language

    def _load(self) -> "Scorer":
        from sacrebleu.metrics import bleu

        language = re.split("[-_]", self.target_language or "")[0].lower()
        tokenizer = _TOKENIZERS.get(language, "13a")
        try:
            return bleu.BLEU(tokenize=tokenizer)
        except RuntimeError as error:
            extra = tokenizer.removesuffix("-mecab")
            raise MissingExtraError(
                f'BLEU for {language!r} needs MeCab. Run: pip install "sacrebleu[{extra}]"'
            ) from error
