"""Results in words and figures, the same in the terminal and in the HTML report."""

from pathlib import Path
from typing import NamedTuple

from evaluators.results.costs import MEASURES, costs
from evaluators.results.statistics import PairedComparison
from evaluators.results.tables import Comparison, MeanGain, Result, Table

_COUNTS = {
    "unparsed": "unparsed",
    "abstained": "abstained",
    "cut_off": "cut off",
    "rejected": "rejected",
    "errors": "failed",
}
METHOD = (
    "Brackets are 95% intervals. Differences are paired, and their intervals and p-values allow "
    "for all of a table's comparisons. Unparsed, cut-off and rejected replies count as wrong."
)


def figure(value: float, *, is_share: bool, signed: bool = False) -> str:
    """Accuracy in percent, and other metrics on their own scale."""
    digits = 1 if is_share else 2
    return f"{value * (100 if is_share else 1):{'+' if signed else ''}z.{digits}f}"


def chance(probability: float) -> str:
    """A simulation shows no certainty."""
    return "over 99%" if probability > 0.99 else f"{probability:.0%}"


def cost(result: Result, measure: str) -> str:
    if (value := getattr(result, measure)) is None:
        return "-"
    return f"{value:,.0f}" if value >= 100 or measure == "tokens_per_call" else f"{value:.3f}"


def counts(table: Table) -> dict[str, str]:
    """The kinds of failure that some variant has, with their headings."""
    return {
        count: heading
        for count, heading in _COUNTS.items()
        if any(getattr(one, count) for one in table.results) or count == "unparsed"
    }


def measures(table: Table) -> dict[str, str]:
    """The costs that some variant has, with their headings."""
    return {
        measure: heading
        for measure, heading in MEASURES.items()
        if any(getattr(one, measure) is not None for one in table.results)
    }


def interval(low: float | None, high: float | None, *, is_share: bool, signed: bool = False) -> str:
    # Scores that never vary prove no certainty. The tolerance is for rounding error.
    if low is None or high is None or abs(high - low) < 1e-9:
        return "[no interval]"
    ends = (figure(end, is_share=is_share, signed=signed) for end in (low, high))
    return f"[{', '.join(ends)}]"


def score(result: Result, table: Table) -> str:
    if result.score is None:
        return "none"
    share = table.is_share
    bounds = interval(result.low, result.high, is_share=share)
    return f"{figure(result.score, is_share=share)} {bounds}"


def heading(table: Table) -> str:
    return table.metric + " (%)" * table.is_share + " (lower is better)" * table.is_loss


def gain(comparison: PairedComparison, table: Table | MeanGain) -> str:
    difference = figure(comparison.difference, is_share=table.is_share, signed=True)
    bounds = interval(comparison.low, comparison.high, is_share=table.is_share, signed=True)
    return f"{difference} {bounds}"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def verdict(comparison: Comparison, table: Table) -> str:
    """The verdict; with no difference, also the smallest one that the items could show."""
    if comparison.verdict != "no detectable difference":
        return comparison.verdict
    statistics = table.outcomes.statistics
    if (statistics[comparison.name] == statistics[comparison.against]).all():
        return f"{comparison.verdict} (identical scores)"
    if comparison.detectable is None:
        return f"{comparison.verdict} (too few items or changes to show any)"
    smallest = figure(comparison.detectable, is_share=table.is_share)
    return f"{comparison.verdict} (smallest detectable: {smallest})"


class Paragraph(NamedTuple):
    """A piece of advice: what to do, why, and the Python that loads what it names."""

    headline: str
    reason: str = ""
    lines: str = ""

    def __str__(self) -> str:
        return f"{self.headline}: {self.reason}" if self.reason else self.headline


def advice(table: Table, folder: Path | None) -> list[Paragraph]:
    """The paragraphs that lead a table. Only the first advises."""
    headline, reason = _conclusion(table)
    reason = " ".join(filter(None, [reason, _certainty(table), _saving(table)]))
    if table.is_inconclusive:
        return [Paragraph(headline, reason)]
    best = Paragraph(headline, reason, _loading_lines(table, folder))
    tests = table.against_examples
    if not tests or table.winner in table.references or any(t.verdict == "better" for t in tests):
        return [best]
    scored = f"they score {score(table.result(tests[0].against), table)} with no calls."
    sign = -1 if table.is_loss else 1
    if not table.allows_classifier and all(sign * one.difference <= 0 for one in tests):
        scored += (
            " If a classifier would do in place of a prompt, pass --classifier "
            "(in Python, `classifier=True`)."
        )
    return [best, Paragraph("No model is shown to beat the examples alone", scored)]


def _conclusion(table: Table) -> tuple[str, str]:
    winner, baseline = table.winner, table.results[0]
    if table.is_inconclusive:
        return "No verdict", "the service failed on too many items. Run again to ask for them."
    if table.advice is None:
        if not baseline.n or len(table.results) > 1:
            return "There is nothing to compare yet.", ""
        headline = f"{baseline.name} scores {score(baseline, table)}"
        return headline, f"{table.metric} on {baseline.n:,} items."
    if winner is baseline and table.advice.likely_gain:
        return f"Keep {winner.name}", "no variant was shown to be better."
    reason = f"its {table.metric} is {score(winner, table)}"
    if over := table.winner_against_baseline:
        reason += f", {gain(over, table)} against {over.against}"
        reason += "" if table.winning else ", which is no proof of a gain"
    if winner in table.references:
        return f"Use the {winner.name}, with no model", f"{reason}."
    return f"{'Keep' if winner is baseline else 'Use'} {winner.name}", f"{reason}."


def _certainty(table: Table) -> str:
    """How sure the advice is, and what would settle it."""
    if (advice := table.advice) is None:
        return ""
    if likely := advice.likely_gain:
        size = figure(likely.gain, is_share=table.is_share)
        said = f"{likely.variant} did better by {size}, and is truly better with a chance of "
        said += f"{chance(likely.probability)}."
    else:
        rivals = "best variant" if table.references and not table.allows_classifier else "best"
        said = f"On these items alone, its chance of being the {rivals} is "
        said += f"{chance(advice.probability_best)}."
    if advice.is_settled:
        return said
    if advice.more_items is None:
        rival = likely.variant if likely else advice.runner_up
        return f"{said} It is too close to call between {advice.variant} and {rival}."
    said += f" About {advice.more_items:,} more items would settle it, if the gap holds."
    if (search := table.search) is None or not search.budget_per_item:
        return said
    if advice.more_items > search.unused_items:
        return f"{said} That takes more rows: {search.unused_items:,} are left to confirm on."
    budget = search.budget_per_item * (search.confirmation_items + advice.more_items)
    return f"{said} The data has them, and a budget of {budget:,} would reach them."


def _saving(table: Table) -> str:
    """The cheapest variant that is as good as the best, within the margin."""
    if (cheapest := table.cheapest) is None:
        return ""
    margin = f"{figure(cheapest.margin, is_share=table.is_share)} points of the best"
    if cheapest.name is None:
        known = costs(table.results, cheapest.measure)
        if known.get(table.winner.name) == min(known.values()):
            return ""
        return f"No cheaper variant is shown to be within {margin}."
    price = f"{cost(table.result(cheapest.name), cheapest.measure)} {MEASURES[cheapest.measure]}"
    return f"The cheapest that is shown to be within {margin} is {cheapest.name} ({price})."


def _loading_lines(table: Table, folder: Path | None) -> str:
    """Empty unless the winner's recipe was saved."""
    result = table.winner
    if folder is None or result.recipe is None or not result.n:
        return ""
    model = "model" if result in table.results else "None"
    path, own = (folder / result.recipe).as_posix(), ", prompt=your_prompt" * result.needs_prompt
    lines = [
        "from ensprompt_chains import load_chain",
        f"chain = load_chain({path!r}, {model}{own})",
    ]
    if model == "model" and result.model != table.model:
        lines.insert(1, f"# The model is {result.model!r}.")
    if result.is_classifier:
        lines.append("# chain.invoke(text).label is its answer.")
    return "\n".join(lines)
