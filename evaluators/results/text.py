"""Results in words and figures, the same in the terminal and in the HTML report."""

from pathlib import Path

from evaluators.results.costs import MEASURES
from evaluators.results.statistics import PairedComparison
from evaluators.results.tables import Comparison, MeanGain, Result, Table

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


def measures(table: Table) -> dict[str, str]:
    """The costs that some variant has, with their headings."""
    return {
        measure: heading
        for measure, heading in MEASURES.items()
        if any(getattr(one, measure) is not None for one in table.results)
    }


def interval(low: float, high: float, *, is_share: bool, signed: bool = False) -> str:
    ends = (figure(end, is_share=is_share, signed=signed) for end in (low, high))
    return f"[{', '.join(ends)}]"


def score(result: Result, table: Table) -> str:
    if result.score is None or result.low is None or result.high is None:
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


def conclusion(table: Table) -> str:
    """One sentence on what to use."""
    winner, baseline = table.winner, table.results[0]
    if table.is_inconclusive:
        return "No verdict: the service failed on too many items. Run again to ask for them."
    if table.advice is None:
        only = next((one for one in table.results if one.n), None)
        if only is None or len(table.results) > 1:
            return "There is nothing to compare yet."
        return f"{only.name} scores {score(only, table)}: {table.metric} on {only.n:,} items."
    if winner is baseline and table.advice.likely_gain:
        return f"Keep {winner.name}: no variant was shown to be better."
    said = f"{'Keep' if winner is baseline else 'Use'} {winner.name}: its {table.metric} is "
    said += score(winner, table)
    if over := table.winner_against_baseline:
        said += f", {gain(over, table)} against {over.against}"
    return said + "."


def certainty(table: Table) -> str:
    """How sure the advice is, and what would settle it."""
    if (advice := table.advice) is None:
        return ""
    if likely := advice.likely_gain:
        size = figure(likely.gain, is_share=table.is_share)
        said = f"{likely.variant} did better by {size}, and is truly better with a chance of "
        said += f"{chance(likely.probability)}."
    else:
        said = f"The chance that it is the best of these is {chance(advice.probability_best)}."
    if advice.is_settled:
        return said
    if advice.more_items is None:
        return f"{said} The leaders are too close for more items to matter."
    return f"{said} About {advice.more_items:,} more items would settle it."


def saving(table: Table) -> str:
    """The cheapest variant that is as good as the best, within the margin."""
    if (cheapest := table.cheapest) is None:
        return ""
    margin = f"{figure(cheapest.margin, is_share=table.is_share)} points of the best"
    if cheapest.name is None:
        return f"No variant is shown to be within {margin}. Add items, or widen --margin."
    price = f"{cost(table.result(cheapest.name), cheapest.measure)} {MEASURES[cheapest.measure]}"
    return f"The cheapest that is shown to be within {margin} is {cheapest.name} ({price})."


def without_a_model(table: Table) -> str:
    """Says so if no variant is shown to beat the examples alone."""
    tests = table.against_examples
    if not tests or table.is_inconclusive or any(one.verdict == "better" for one in tests):
        return ""
    alone = table.result(tests[0].against)
    beats = "beats" if examples_lead(table) else "is shown to beat"
    said = f"No model {beats} the examples alone, which score {score(alone, table)} with no calls."
    if examples_lead(table) and not any(one.is_classifier for one in table.results):
        return f"{said} To combine the two, add --classifier."
    return said


def examples_lead(table: Table) -> Result | None:
    """The examples alone, if no variant scored better."""
    sign, tests = -1 if table.is_loss else 1, table.against_examples
    is_ahead = tests and all(sign * one.difference <= 0 for one in tests)
    return table.result(tests[0].against) if is_ahead else None


def advice(table: Table, folder: Path | None) -> list[tuple[str, str]]:
    """The paragraphs that lead a table, each with the Python that loads what it advises."""
    paragraphs = [
        (
            " ".join(filter(None, [conclusion(table), certainty(table), saving(table)])),
            "" if table.is_inconclusive else loading_lines(table.winner, folder),
        )
    ]
    if said := without_a_model(table):
        alone = examples_lead(table)
        paragraphs.append((said, loading_lines(alone, folder, "None") if alone else ""))
    return paragraphs


def loading_lines(result: Result, folder: Path | None, model: str = "model") -> str:
    """The Python that loads a variant in an app, if its recipe was saved."""
    if folder is None or result.recipe is None or not result.n:
        return ""
    path, own = (folder / result.recipe).as_posix(), ", prompt=your_prompt" * result.needs_prompt
    lines = f"from ensprompt_chains import load_chain\nchain = load_chain({path!r}, {model}{own})"
    return lines + "  # chain.invoke(text).label" * result.is_classifier
