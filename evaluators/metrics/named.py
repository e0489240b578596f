"""The metrics that a user can name. A new one is a row in `METRICS`."""

from collections.abc import Callable

import evaluators
from ensprompt_chains.errors import look_up
from evaluators.metrics.accuracy import Accuracy, FunctionMetric, ScoreFunction
from evaluators.metrics.base import Metric

# (what follows a colon in the name, the target language) -> the metric
METRICS: dict[str, Callable[[str, str | None], Metric]] = {
    "accuracy": lambda *_: Accuracy(),
    "chrf": lambda *_: evaluators.ChrF(),
    "bleu": lambda _, language: evaluators.BLEU(language),
    "comet": lambda checkpoint, _: (
        evaluators.Comet(checkpoint) if checkpoint else evaluators.Comet()
    ),
}


def load_metric(metric: str | Metric | ScoreFunction, *, language: str | None = None) -> Metric:
    """A metric from its name, such as `chrf` or `comet:CHECKPOINT`, or from a function."""
    if isinstance(metric, Metric):
        return metric
    if callable(metric):
        return FunctionMetric(metric)
    name, _, argument = metric.partition(":")
    return look_up("metric", name.lower(), METRICS)(argument, language)
