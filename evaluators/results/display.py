"""What is shown of a run, as blocks that a terminal and a notebook each draw their own way."""

import textwrap
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

from evaluators.results import text
from evaluators.results.other_text import field_rows, other_cells, other_headings
from evaluators.results.tables import MeanGain, Table
from evaluators.terminal import columns, printable

_MAX_FIELDS = 12
_COUNTS = {
    "unparsed": "unparsed",
    "abstained": "abstained",
    "cut_off": "cut off",
    "rejected": "rejected",
    "errors": "failed",
}


class Grid(NamedTuple):
    #: The header comes first.
    rows: Sequence[Sequence[object]]
    #: A `<` or `>` for each column.
    align: str


class Code(NamedTuple):
    lines: str


class Title(NamedTuple):
    line: str


Block = str | Title | Code | Grid


def blocks(
    tables: Sequence[Table], means: Sequence[MeanGain], folder: Path | None, notes: Sequence[str]
) -> Iterator[Block]:
    """For each table the advice, the way to load it, the figures, and then the notes."""
    for table in tables:
        yield Title(f"{table.task} on {table.model}")
        for said, lines in text.advice(table, folder):
            yield said
            if lines:
                yield Code(lines)
        yield _scores(table)
        if table.comparisons:
            yield _gains(table)
        if rows := field_rows(table, limit=_MAX_FIELDS):
            yield Grid(rows, "<" + ">" * (len(rows[0]) - 1))
        signature = [f"Metric: {table.signature}"] * (table.signature != table.metric)
        if own := [*table.notes, *signature]:
            yield "\n".join(own)
    if means:
        yield Title("Mean gain over the tasks")
        yield mean_grid(means)
    yield from [*notes, text.METHOD]


def as_text(shown: Iterator[Block]) -> str:
    """Plain text, which reads the same in a terminal, a log and a pull request."""

    def drawn(block: Block) -> str:
        match block:
            case Grid(rows, align):
                return columns(rows, align)
            case Code(lines):
                return textwrap.indent(lines, "    ")
            case Title(line):
                return line
        wrapper = textwrap.TextWrapper(100, break_long_words=False, break_on_hyphens=False)
        return "\n".join(map(wrapper.fill, block.split("\n")))

    return printable("\n\n".join(map(drawn, shown)))


def as_html(shown: Iterator[Block]) -> str:
    """Bare tags, which take the notebook's own style."""

    def row(cells: Sequence[object], align: str, tag: str) -> str:
        sides = ("left" if side == "<" else "right" for side in align)
        return "<tr>{}</tr>".format(
            "".join(
                f'<{tag} style="text-align: {side}">{escape(str(cell))}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )
        )

    def drawn(block: Block) -> str:
        match block:
            case Grid(rows, align):
                body = "".join(row(one, align, "td") for one in rows[1:])
                head = row(rows[0], align, "th")
                return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
            case Code(lines):
                return f"<pre>{escape(lines)}</pre>"
            case Title(line):
                return f"<h4>{escape(line)}</h4>"
        return "<p>{}</p>".format(escape(block).replace("\n", "<br>"))

    # The classes keep MathJax from reading "$5 or $6" as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(drawn, shown))}</div>'


def mean_grid(means: Sequence[MeanGain]) -> Grid:
    header = ["model", "variant", "against", "tasks", "metric", "difference", "p", "verdict"]
    rows = [
        [
            one.model,
            one.name,
            one.against,
            len(one.tasks),
            one.metric,
            text.gain(one, one),
            text.p_value(one.p_value),
            one.verdict,
        ]
        for one in means
    ]
    return Grid([header, *rows], "<<<><>><")


def _scores(table: Table) -> Grid:
    results, measures = [*table.results, *table.references], text.measures(table)
    counts = {
        name: title
        for name, title in _COUNTS.items()
        if any(getattr(one, name) for one in results) or name == "unparsed"
    }
    header = ["variant", "n", text.heading(table), *other_headings(table)]
    header += [*counts.values(), *measures.values()]
    rows = [
        [
            one.name if one in table.results else f"({one.name})",
            one.n,
            text.score(one, table),
            *other_cells(one, table),
            *(getattr(one, name) for name in counts),
            *(text.cost(one, name) if one in table.results else "-" for name in measures),
        ]
        for one in results
    ]
    return Grid([header, *rows], "<" + ">" * (len(header) - 1))


def _gains(table: Table) -> Grid:
    rows = [
        [
            one.name,
            one.against,
            text.gain(one, table),
            text.p_value(one.p_value),
            text.verdict(one, table),
        ]
        for one in (*table.comparisons, *table.against_baseline)
    ]
    return Grid([["variant", "against", "difference", "p", "verdict"], *rows], "<<>><")
