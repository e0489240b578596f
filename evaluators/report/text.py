"""Findings as plain text, which reads the same in a terminal, a log and a pull request."""

import textwrap

from evaluators.report import wording
from evaluators.study.findings import Findings, Table
from evaluators.terminal import columns, printable

_METHOD = (
    "Brackets are 95% intervals. p-values are paired and Holm-corrected within each table. "
    "An unparsed reply counts as wrong; a failed call is left out."
)
_TUNING_METHOD = "Brackets are 95% intervals, and the test is paired. An unparsed reply is wrong."


def findings_as_text(findings: Findings) -> str:
    parts = [_table(table, findings) for table in findings.tables]
    method = _TUNING_METHOD if "search" in findings.run else _METHOD
    return printable(
        "\n\n".join([*parts, *(textwrap.fill(note, 100) for note in [*findings.notes, method])])
    )


def _table(table: Table, findings: Findings) -> str:
    heading = f"{table.metric} (%)" if table.is_share else table.metric
    scores = [
        [one.variant, one.n, wording.score(one, table), one.unparsed, one.errors]
        for one in table.results
    ]
    gains = [
        [
            one.variant,
            one.baseline,
            wording.gain(one, table),
            wording.p_value(one.p_value),
            wording.verdict(one, table),
        ]
        for one in (*table.comparisons, *table.against_baseline)
    ]
    parts = [
        f"{table.task} on {table.model}",
        columns([["variant", "n", heading, "unparsed", "failed"], *scores], "<>>>>"),
        columns([["variant", "against", "difference", "p", "verdict"], *gains], "<<>><")
        if gains
        else "",
        wording.conclusion(table),
        textwrap.indent(wording.loading_lines(table.winner, findings.folder) or "", "    "),
        "\n".join(
            [
                *table.notes,
                *([f"Metric: {table.signature}"] if table.signature != table.metric else []),
            ]
        ),
    ]
    return "\n\n".join(filter(None, parts))
