"""From scored cells to a table of results and paired comparisons."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from evaluators.metrics.base import Array, Metric
from evaluators.results.scoring import ScoredCell, with_worst_scores
from evaluators.results.statistics import ALPHA, estimate, holm, paired_comparison
from evaluators.results.tables import Comparison, Result, Subject, Table, Verdict
from evaluators.tasks.task import Item

#: Past this share of the items, faults of the service could have decided the outcome.
MAX_LEFT_OUT = 0.1

_NOTES = {
    "errors": "The service failed on {count} calls. Their items are left out for every variant, "
    "until another run asks for them. The first: {service}",
    "rejected": "{count} calls were refused or raised an error, and count as wrong. "
    "The first: {rejected}",
    "cut_off": "{count} replies were cut off before their answer was complete. "
    "Raise the limit with --max-tokens (in Python, `max_tokens`).",
    "pending": "{count} replies have not been asked for yet.",
    "shortened": "{count} prompts lost their weakest examples to fit the model's context.",
}
_COUNTS = ("unparsed", *_NOTES, "input_tokens", "output_tokens")


def tabulate(
    cells: Sequence[ScoredCell],
    items: Sequence[Item],
    metric: Metric,
    signature: str,
    stored_as: str,
) -> Table:
    """The table for one task and model."""
    seeds: dict[str, list[tuple[ScoredCell, Array]]] = {}
    for one, rows in zip(cells, with_worst_scores([one.statistics for one in cells]), strict=True):
        seeds.setdefault(one.cell.row.variant.name, []).append((one, rows))
    # Seeds repeat the same items, so they are averaged per item and do not multiply n.
    means = {
        name: np.mean(np.broadcast_arrays(*(rows for _, rows in group)), axis=0)
        for name, group in seeds.items()
    }
    # All variants are scored on the same items, so that a difference is that of their scores.
    begun = {name: rows for name, rows in means.items() if not np.isnan(rows[:, 0]).all()}
    shared = np.flatnonzero(~np.isnan(sum(rows[:, 0] for rows in begun.values() or means.values())))
    statistics = {name: rows[shared] for name, rows in begun.items() if len(shared)}
    numbers: dict[tuple[str, ...], int] = {}
    questions = (items[i].question(cells[0].cell.task.input_keys) for i in shared.tolist())
    clusters = [numbers.setdefault(question, len(numbers)) for question in questions]
    lost = {i for one in cells for i in one.errors if i not in one.answers}
    is_inconclusive = len(lost) > MAX_LEFT_OUT * (len(lost) + len(shared))

    results = [
        _result(
            [one for one, _ in group],
            metric,
            **_scores(statistics.get(name), group, shared, clusters, metric),
        )
        for name, group in seeds.items()
    ]
    tested = _comparisons(results, statistics, clusters, metric, len(items), is_inconclusive)
    nearest = {one.variant: _nearest_vanilla(one, results) for one in results}
    comparisons = [one for one in tested if one.baseline == nearest[one.variant]]
    return Table(
        task=results[0].task,
        model=results[0].model,
        metric=metric.name,
        signature=signature,
        stored_as=stored_as,
        is_inconclusive=is_inconclusive,
        is_share=metric.is_share,
        is_translation=cells[0].cell.task.target_language is not None,
        results=results,
        comparisons=comparisons,
        against_baseline=[one for one in tested if one not in comparisons],
        notes=_notes(cells, repeats=len(shared) - len(numbers)),
    )


def _scores(
    statistics: Array | None,
    seeds: Sequence[tuple[ScoredCell, Array]],
    shared: Any,
    clusters: Sequence[int],
    metric: Metric,
) -> dict[str, Any]:
    if statistics is None:
        return {"n": 0, "score": None, "low": None, "high": None, "seed_scores": {}}
    by_seed = {
        one.cell.row.variant.seed: float(metric.aggregate(rows[shared].sum(0), len(shared)))
        for one, rows in seeds
    }
    interval = estimate(statistics, aggregate=metric.aggregate, clusters=clusters)
    return {"n": len(shared), "seed_scores": by_seed, **interval._asdict()}


def _result(seeds: Sequence[ScoredCell], metric: Metric, **scores: Any) -> Result:
    task, row = seeds[0].cell.task, seeds[0].cell.row
    reading = {"kind": task.kind, "choices": task.labels and list(task.labels)}
    scores |= {name: sum(one.counts[name] for one in seeds) for name in _COUNTS}
    return Result(
        task=task.name,
        model=row.model,
        metric=metric.name,
        variant=row.variant.name,
        format=row.variant.format,
        selector=row.variant.selector,
        cot=row.variant.cot,
        recipe=row.recipe_file,
        needs_prompt=row.needs_prompt,
        reading={name: value for name, value in reading.items() if value not in (None, "text")},
        cells=tuple(one.cell.id for one in seeds),
        **scores,
    )


def _notes(cells: Sequence[ScoredCell], *, repeats: int) -> list[str]:
    counts = sum((one.counts for one in cells), Counter[str]())
    first = {fault: text for one in reversed(cells) for fault, text in one.first_errors.items()}
    notes = [
        text.format(count=counts[name], **first) for name, text in _NOTES.items() if counts[name]
    ]
    if "unparsed" in first:
        notes.append(f"The chain's own parser refused some replies. The first: {first['unparsed']}")
    if repeats:
        notes.append(f"{repeats} items repeat an earlier question. They widen the intervals.")
    return [*dict.fromkeys(note for one in cells for note in one.cell.task.notes), *notes]


def _nearest_vanilla(result: Result, results: Sequence[Result]) -> str:
    """Vanilla with the same examples, so that a difference is the format's alone."""
    alike = (
        one.variant
        for one in results
        if one.format == "vanilla" != result.format
        and (one.selector, one.cot) == (result.selector, result.cot)
    )
    return next(alike, results[0].variant)


def _comparisons(
    results: Sequence[Result],
    statistics: Mapping[str, Array],
    clusters: Sequence[int],
    metric: Metric,
    size: int,
    is_inconclusive: bool,
) -> list[Comparison]:
    """Each variant against its nearest Vanilla and the baseline, Holm-corrected together."""
    pairs = [
        (result, baseline)
        for result in results[1:]
        for baseline in dict.fromkeys([_nearest_vanilla(result, results), results[0].variant])
        if result.variant in statistics and baseline in statistics
    ]
    tests = [
        paired_comparison(
            statistics[baseline],
            statistics[result.variant],
            aggregate=metric.aggregate,
            alpha=ALPHA / len(pairs),  # Holm's strictest level, which a lone difference must reach.
            clusters=clusters,
        )
        for result, baseline in pairs
    ]
    corrected = holm([test.p_value for test in tests])
    return [
        Comparison(
            **{one.name: getattr(result, one.name) for one in fields(Subject)},
            **vars(replace(test, p_value=p_value)),
            baseline=baseline,
            left_out=size - test.n,
            uncorrected_p_value=test.p_value,
            verdict="inconclusive" if is_inconclusive else _verdict(test.difference, p_value),
        )
        for (result, baseline), test, p_value in zip(pairs, tests, corrected, strict=True)
    ]


def _verdict(difference: float, p_value: float) -> Verdict:
    if p_value > ALPHA:
        return "no detectable difference"
    return "better" if difference > 0 else "worse"
