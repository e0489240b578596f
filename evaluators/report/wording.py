"""Results in words and figures, the same in the terminal and in the HTML report."""

from pathlib import Path

from evaluators.study.findings import Comparison, Result, Table


def figure(value: float, *, is_share: bool, signed: bool = False) -> str:
    """Accuracy in percent, and other metrics on their own scale."""
    digits = 1 if is_share else 2
    return f"{value * (100 if is_share else 1):{'+' if signed else ''}z.{digits}f}"


def interval(low: float, high: float, *, is_share: bool, signed: bool = False) -> str:
    ends = (figure(end, is_share=is_share, signed=signed) for end in (low, high))
    return f"[{', '.join(ends)}]"


def score(result: Result, table: Table) -> str:
    if result.score is None or result.low is None or result.high is None:
        return "none"
    share = table.is_share
    bounds = interval(result.low, result.high, is_share=share)
    return f"{figure(result.score, is_share=share)} {bounds}"


def gain(comparison: Comparison, table: Table) -> str:
    difference = figure(comparison.difference, is_share=table.is_share, signed=True)
    bounds = interval(comparison.low, comparison.high, is_share=table.is_share, signed=True)
    return f"{difference} {bounds}"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def verdict(comparison: Comparison, table: Table) -> str:
    """The verdict; with no difference, also the smallest one that the items could show."""
    if comparison.verdict != "no detectable difference":
        return comparison.verdict
    if comparison.low == comparison.high == 0:
        return f"{comparison.verdict} (identical scores)"
    if comparison.detectable is None:
        return f"{comparison.verdict} (too few items or changes to show any)"
    smallest = figure(comparison.detectable, is_share=table.is_share)
    return f"{comparison.verdict} ({comparison.n} items could show {smallest})"


def conclusion(table: Table) -> str:
    """One sentence on what to use."""
    best = table.winning
    if not table.comparisons:
        return "There is nothing to compare yet."
    if best is None:
        return f"Keep {table.winner.variant}: no variant was shown to be better."
    size = gain(best, table)
    return f"Use {best.variant}: it has the largest gain shown over {best.baseline}, {size}."


def loading_lines(result: Result, folder: Path | None) -> str | None:
    """The Python that loads a variant in an app, if its recipe was saved."""
    if folder is None or result.recipe is None:
        return None
    path, own = (folder / result.recipe).as_posix(), ", prompt=your_prompt" * result.needs_prompt
    reading = "".join(f", {name}={value!r}" for name, value in result.reading.items())
    return (
        "from ensprompt_chains import few_shot_chain, load_recipe\n"
        f"prompt = load_recipe({path!r}{own})\n"
        f"chain = few_shot_chain(prompt, model{reading})"
    )
