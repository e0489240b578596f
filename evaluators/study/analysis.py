"""From scored cells to a table of results and paired comparisons."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from evaluators.metrics.base import Array, Metric
from evaluators.statistics import ALPHA, holm, paired_comparison
from evaluators.study.findings import Comparison, Result, Table, Verdict
from evaluators.study.scoring import ScoredCell
from evaluators.tasks.task import Item, Variant

_COUNTS = ("unparsed", "errors", "pending", "shortened", "input_tokens", "output_tokens")


def tabulate(
    cells: Sequence[ScoredCell],
    items: Sequence[Item],
    metric: Metric,
    signature: str,
    stored_as: str,
) -> Table:
    """The table for one task and model."""
    seeds: dict[str, list[ScoredCell]] = {}
    for one in cells:
        seeds.setdefault(Variant(**one.cell.info["variant"]).label, []).append(one)
    # Seeds repeat the same items, so they are averaged per item and do not multiply n.
    statistics = {
        label: np.mean(np.broadcast_arrays(*(one.statistics for one in group)), axis=0)
        for label, group in seeds.items()
    }
    results = [_result(group, statistics[label], items, metric) for label, group in seeds.items()]
    # A repeated item is no further evidence.
    distinct = list({item.identity: position for position, item in enumerate(items)}.values())
    tested = _comparisons(results, {k: rows[distinct] for k, rows in statistics.items()}, metric)
    nearest = {one.variant: _nearest_vanilla(one, results) for one in results}
    comparisons = [one for one in tested if one.baseline == nearest[one.variant]]

    notes = list(dict.fromkeys(note for one in cells for note in one.cell.task["notes"]))
    if repeats := len(items) - len(distinct):
        notes.append(f"{repeats} items repeat an earlier one, and count once in the paired tests.")
    first = next((one.first_error for one in cells if one.first_error), None)
    if failed := sum(one.failed_as_wrong for one in cells):
        notes.append(f"{failed} of the challenger's calls failed, and count as unparsed: {first}")
    if errors := sum(result.errors for result in results):
        notes.append(
            f"{errors} calls failed, and their items are left out of the score and of both "
            f"sides of a difference. The first: {first}"
        )
    if pending := sum(result.pending for result in results):
        notes.append(f"{pending} replies have not been asked for yet.")
    if shortened := sum(result.shortened for result in results):
        notes.append(f"{shortened} prompts lost their weakest examples to fit the model's context.")
    return Table(
        task=results[0].task,
        model=results[0].model,
        metric=metric.name,
        signature=signature,
        stored_as=stored_as,
        first_error=first,
        is_share=metric.is_share,
        is_translation=cells[0].cell.task["target_language"] is not None,
        results=results,
        comparisons=comparisons,
        against_baseline=[one for one in tested if one not in comparisons],
        notes=notes,
    )


def _verdict(difference: float, p_value: float) -> Verdict:
    if p_value > ALPHA:
        return "no detectable difference"
    return "better" if difference > 0 else "worse"


def _result(
    seeds: Sequence[ScoredCell], statistics: Array, items: Sequence[Item], metric: Metric
) -> Result:
    cell = seeds[0].cell
    variant = Variant(**cell.info["variant"])
    reading = {"kind": cell.task["kind"], "choices": cell.task["labels"]}
    answered = ~np.isnan(statistics[:, 0])
    return Result.of(
        statistics[answered],
        metric,
        list(compress(items, answered)),
        task=cell.task["name"],
        model=cell.info["model"],
        variant=variant.label,
        format=variant.format,
        selector=variant.selector,
        cot=variant.cot,
        seed_scores={
            one.cell.info["variant"]["seed"]: float(
                metric.aggregate(one.statistics[answered].sum(0), answered.sum())
            )
            for one in seeds
            if answered.any()
        },
        recipe=cell.info["recipe_file"],
        needs_prompt=cell.info["needs_prompt"],
        reading={name: value for name, value in reading.items() if value not in (None, "text")},
        cells=tuple(one.cell.id for one in seeds),
        **{name: sum(getattr(one, name) for one in seeds) for name in _COUNTS},
    )


def _nearest_vanilla(result: Result, results: Sequence[Result]) -> str:
    """Vanilla with the same examples, so that a difference is the format's alone."""
    alike = Variant("vanilla", result.selector, cot=result.cot).label
    was_run = result.format != "vanilla" and any(one.variant == alike for one in results)
    return alike if was_run else results[0].variant


def _comparisons(
    results: Sequence[Result], statistics: dict[str, Array], metric: Metric
) -> list[Comparison]:
    """Each variant against its nearest Vanilla and against the baseline, as one Holm family."""
    pairs = [
        (result, baseline)
        for result in results[1:]
        for baseline in dict.fromkeys([_nearest_vanilla(result, results), results[0].variant])
    ]
    tests = []
    for result, baseline in pairs:
        before, after = statistics[baseline], statistics[result.variant]
        both = ~np.isnan(before[:, 0] + after[:, 0])
        if both.any():
            # Holm's strictest level: what a lone difference among these comparisons must reach.
            alpha = ALPHA / len(pairs)
            test = paired_comparison(
                before[both], after[both], aggregate=metric.aggregate, alpha=alpha
            )
            tests.append((result, baseline, len(both) - test.n, test))
    return [
        Comparison(
            task=result.task,
            model=result.model,
            variant=result.variant,
            format=result.format,
            selector=result.selector,
            cot=result.cot,
            baseline=baseline,
            n=test.n,
            left_out=left_out,
            difference=test.difference,
            low=test.low,
            high=test.high,
            p_value=p_value,
            uncorrected_p_value=test.p_value,
            test=test.test,
            verdict=_verdict(test.difference, p_value),
            detectable=test.detectable,
        )
        for (result, baseline, left_out, test), p_value in zip(
            tests, holm([one[-1].p_value for one in tests]), strict=True
        )
    ]
