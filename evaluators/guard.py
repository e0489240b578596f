"""A CI check that a chain is no worse than it was when its baseline was saved."""

import os
from collections.abc import Sequence

import numpy as np

from ensprompt_chains.paths import user_path
from evaluators.evaluation import Evaluation
from evaluators.metrics.base import Array, Metric
from evaluators.results.baseline import Baseline
from evaluators.results.regression import RegressionTest, regression_test
from evaluators.results.scoring import with_worst_scores
from evaluators.results.text import figure, interval
from evaluators.tasks.task import question_numbers
from evaluators.terminal import excerpt, printable

_MAX_LISTED = 20


class RegressionError(AssertionError):
    """The chain is shown to be worse than its baseline."""


class InconclusiveError(AssertionError):
    """The chain is shown neither to be worse nor to be within the margin."""


def assert_not_worse(
    evaluation: Evaluation, path: str | os.PathLike[str], margin: float = 0.02
) -> str:
    """Pass if no item got worse than in the saved evaluation, or any drop is within the margin.

    `margin` is in the metric's units. Returns a summary, or raises `RegressionError` or
    `InconclusiveError`. Other data or another metric than the baseline's is an `InputError`.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    outcomes = evaluation.outcomes
    saved = Baseline.read(user_path(path)).paired_with(outcomes)
    answered = np.flatnonzero(~np.isnan(outcomes.statistics).any(1))
    before, after = _with_failures_scored(saved, outcomes.statistics)
    items = [outcomes.items[i] for i in answered.tolist()]
    test = regression_test(
        before[answered],
        after[answered],
        margin,
        aggregate=outcomes.metric.merit,
        clusters=question_numbers(items, outcomes.input_keys),
    )
    faults = len(saved) - len(answered)
    is_share = outcomes.metric.is_share
    lines = [
        _conclusion(test, figure(margin, is_share=is_share) + " points" * is_share, faults),
        _scores(test, outcomes.metric),
        *_broken_items(evaluation, answered[test.broken].tolist()),
        *evaluation.notes,
    ]
    message = printable("\n".join(lines))
    if test.verdict == "worse":
        raise RegressionError(message)
    if test.verdict == "unclear" or faults:
        raise InconclusiveError(message)
    return message


def _with_failures_scored(*statistics: Array) -> list[Array]:
    """A failure gets the lowest score of either run, and never ties with a perfect one."""
    scored = with_worst_scores(statistics)
    if np.nanmax(scored) > np.nanmin(scored):
        return scored
    return [rows - np.isneginf(raw) for rows, raw in zip(scored, statistics, strict=True)]


def _conclusion(test: RegressionTest, margin: str, faults: int) -> str:
    if test.verdict == "worse":
        return f"Worse: the drop is real, and not shown to be within the margin of {margin}."
    if faults:
        return f"Unclear: the service failed on {faults:,} items. Run the check again."
    if test.verdict == "pass":
        within = f"any drop is shown to be within the margin of {margin}"
        return f"Passed: {within if test.broken else 'no item got worse'}."
    remedy = (
        f"About {test.more_items:,} more items would decide it."
        if test.more_items
        else "No practical number of items would decide it; widen the margin."
    )
    return (
        f"Unclear: a drop is not shown, nor is one beyond the margin of {margin} ruled out. "
        f"{remedy} To accept the change, save the baseline again."
    )


def _scores(test: RegressionTest, metric: Metric) -> str:
    sign, is_share = -1 if metric.is_loss else 1, metric.is_share
    old, new = (figure(sign * one, is_share=is_share) for one in (test.baseline_score, test.score))
    change = figure(sign * (test.score - test.baseline_score), is_share=is_share, signed=True)
    low, high = sorted([sign * test.low, sign * test.high])
    bounds = interval(low, high, is_share=is_share, signed=True)
    return (
        f"{metric.name} went from {old} to {new}, {change} {bounds}. "
        f"Of {test.n:,} items, {len(test.broken):,} got worse and {test.improved:,} better."
    )


def _broken_items(evaluation: Evaluation, positions: Sequence[int]) -> list[str]:
    lines = ["Those that got worse, numbered from 0:"] if positions else []
    for i in positions[:_MAX_LISTED]:
        item = evaluation.outcomes.items[i]
        question = " | ".join(map(str, item.inputs.values()))
        lines.append(
            f"  item {i}: {_quoted(question)}: "
            f"expected {_quoted(item.target)}, got {_quoted(evaluation.answers[i])}"
        )
    if rest := positions[_MAX_LISTED:]:
        lines.append(f"  and items {', '.join(map(str, sorted(rest)))}")
    return lines


def _quoted(value: object) -> str:
    value = excerpt(value) if isinstance(value, str) else value
    return "no answer" if value is None else f"{value!r:.100}"
