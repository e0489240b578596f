"""Results in words and figures, the same in the terminal and in the HTML report."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from evaluators.results.tables import Comparison, Result, Table
from evaluators.terminal import columns, printable

_COUNTS = {"unparsed": "unparsed", "cut_off": "cut off", "rejected": "rejected", "errors": "failed"}
_METHOD = (
    "Brackets are 95% intervals. p-values are paired and Holm-corrected within each table. "
    "Unparsed, cut-off and rejected replies count as wrong."
)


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
    return f"{comparison.verdict} (smallest detectable: {smallest})"


def conclusion(table: Table) -> str:
    """One sentence on what to use."""
    best = table.winning
    if table.is_inconclusive:
        return "No verdict: the service failed on too many items. Run again to ask for them."
    if len(table.results) == 1 and (only := table.results[0]).n:
        return f"{only.variant} scores {score(only, table)}: {table.metric} on {only.n:,} items."
    if not table.comparisons:
        return "There is nothing to compare yet."
    if best is None:
        return f"Keep {table.winner.variant}: no variant was shown to be better."
    size = gain(best, table)
    return f"Use {best.variant}: it has the largest gain shown over {best.baseline}, {size}."


def loading_lines(table: Table, folder: Path | None) -> str:
    """The Python that loads the winner in an app, if its recipe was saved."""
    result = table.winner
    if folder is None or result.recipe is None or table.is_inconclusive:
        return ""
    path, own = (folder / result.recipe).as_posix(), ", prompt=your_prompt" * result.needs_prompt
    return f"from ensprompt_chains import load_chain\nchain = load_chain({path!r}, model{own})"


def tables_as_text(tables: Sequence[Table], folder: Path | None, notes: Sequence[str]) -> str:
    """Plain text, which reads the same in a terminal, a log and a pull request."""
    parts = [_as_text(table, folder) for table in tables]
    return printable("\n\n".join([*parts, *(textwrap.fill(one, 100) for one in [*notes, _METHOD])]))


def _as_text(table: Table, folder: Path | None) -> str:
    heading = f"{table.metric} (%)" if table.is_share else table.metric
    counts = {
        title: values
        for name, title in _COUNTS.items()
        if any(values := [getattr(one, name) for one in table.results]) or name == "unparsed"
    }
    scores = [
        [one.variant, one.n, score(one, table), *own]
        for one, *own in zip(table.results, *counts.values(), strict=True)
    ]
    gains = [
        [one.variant, one.baseline, gain(one, table), p_value(one.p_value), verdict(one, table)]
        for one in (*table.comparisons, *table.against_baseline)
    ]
    signature = [f"Metric: {table.signature}"] * (table.signature != table.metric)
    parts = [
        f"{table.task} on {table.model}",
        columns([["variant", "n", heading, *counts], *scores], "<>>" + ">" * len(counts)),
        gains and columns([["variant", "against", "difference", "p", "verdict"], *gains], "<<>><"),
        conclusion(table),
        textwrap.indent(loading_lines(table, folder), "    "),
        "\n".join([*table.notes, *signature]),
    ]
    return "\n\n".join(str(part) for part in parts if part)
