"""The metrics that a user can name, and those of one run. A new one is a row in `METRICS`."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any

from ensprompt_chains.errors import InputError, look_up
from evaluators.importing import import_object
from evaluators.metrics.base import Accuracy, Array, FunctionMetric, Metric, MetricLike, Prediction
from evaluators.metrics.comet import Comet
from evaluators.metrics.labels import Brier, LogLoss, MacroF1
from evaluators.metrics.overlap import MicroF1
from evaluators.metrics.ratings import MeanAbsoluteError
from evaluators.metrics.surface import BLEU, ChrF

# (what follows a colon in the name, the target language) -> the metric
METRICS: dict[str, Callable[[str, str | None], Metric]] = {
    "accuracy": lambda *_: Accuracy(),
    "macro_f1": lambda *_: MacroF1(),
    "brier": lambda *_: Brier(),
    "log_loss": lambda *_: LogLoss(),
    "field_f1": lambda *_: MicroF1("field_f1"),
    "micro_f1": lambda *_: MicroF1(),
    "mae": lambda *_: MeanAbsoluteError(),
    "chrf": lambda *_: ChrF(),
    "bleu": lambda _, language: BLEU(language),
    "comet": lambda checkpoint, _: Comet(checkpoint) if checkpoint else Comet(),
}


def load_metric(metric: MetricLike, *, language: str | None = None) -> Metric:
    """A metric from its name, such as `chrf` or `comet:CHECKPOINT`, or from a function."""
    if isinstance(metric, Metric):
        return metric
    if callable(metric):
        return FunctionMetric(metric)
    if not isinstance(metric, str):
        raise InputError(f"The metric is a {type(metric).__name__}. Give a name or a function.")
    if names_code(metric):
        raise InputError(f"The metric {metric!r} names code. In Python, pass the function itself.")
    name, _, argument = metric.partition(":")
    return look_up("metric", name.lower(), METRICS)(argument, language)


def names_code(metric: object) -> bool:
    """Whether a metric is named as `module:function` or `file.py:function`."""
    name, colon, _ = metric.partition(":") if isinstance(metric, str) else ("", "", "")
    return bool(colon) and name.lower() not in METRICS


def import_metrics(names: Sequence[Any] | None) -> list[Any] | None:
    """The metrics, with each that names code imported. Only for names that the user trusts."""
    return [import_object(name) if names_code(name) else name for name in names or ()] or None


def is_custom(name: str) -> bool:
    """Whether a stored name is that of a user's own metric."""
    return name.startswith("custom:")


class Metrics(ExitStack):
    """A run's metrics under their stored names, so that one COMET worker serves every task."""

    def __init__(self) -> None:
        super().__init__()
        self._loaded: dict[tuple[str, str | None], Metric] = {}
        self._custom: dict[str, MetricLike] = {}

    def add(self, given: MetricLike, language: str | None) -> str:
        """Make a metric ready, and return the name to store it under."""
        metric = load_metric(given, language=language)
        name = given if isinstance(given, str) else self._name_for(given, metric)
        self._keep(name, language, lambda: metric).prepare()
        return name

    def get(self, name: str, language: str | None) -> Metric:
        if is_custom(name):
            return self._keep(name, language, lambda: _StoredOnly(name))
        return self._keep(name, language, lambda: load_metric(name, language=language))

    def _name_for(self, given: MetricLike, metric: Metric) -> str:
        """Two tasks' functions may share a name, as all lambdas do."""
        name = f"custom:{metric.name}"
        while self._custom.setdefault(name, given) is not given:
            name += "'"
        return name

    def _keep(self, name: str, language: str | None, load: Callable[[], Metric]) -> Metric:
        key = name, None if name.lower().startswith(("comet", "custom:")) else language
        if key not in self._loaded:
            self._loaded[key] = self.enter_context(closing(load()))
        return self._loaded[key]


class _StoredOnly(Metric):
    """Stands for a user's function, of which only the scores were stored."""

    takes_objects, can_score = True, False

    def __init__(self, name: str) -> None:
        self.name = name.removeprefix("custom:")

    def statistics(self, predictions: Sequence[Prediction]) -> Array:
        raise InputError(
            f"Some replies need scoring by your own metric {self.name!r}. Pass it to "
            f"`load_findings`, or name one of: {', '.join(METRICS)}."
        )
