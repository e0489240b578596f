"""Small conversions that the page's templates call."""

from base64 import b64encode
from collections.abc import Collection, Sequence
from pathlib import Path

from evaluators.results import text
from evaluators.results.tables import Comparison, Table


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def named(names: Sequence[str], noun: str) -> str:
    """The name, if there is only one; else how many there are."""
    return names[0] if len(names) == 1 else counted(len(names), noun)


def share(count: int, total: int) -> str:
    """A percentage that never rounds a few down to none."""
    if not count:
        return "0"
    return "<0.1%" if count / total < 0.001 else f"{count / total:.1%}"


def extent(values: Collection[float], table: Table) -> str:
    """From the lowest value to the highest."""
    ends = (min(values), max(values)) if values else ()
    return " to ".join(dict.fromkeys(text.figure(end, is_share=table.is_share) for end in ends))


def whisker_positions(comparison: Comparison, table: Table) -> list[str]:
    """Zero, then the low end, the gain and the high end, on the axis that a table's rows share."""
    ends = [0, *(end for one in table.comparisons for end in (one.low, one.high))]
    start, length = min(ends), max(ends) - min(ends)
    points = (0, comparison.low, comparison.difference, comparison.high)
    return [f"{(point - start) / length if length else 0.5:.1%}" for point in points]


def data_url(svg: Path) -> str:
    return f"data:image/svg+xml;base64,{b64encode(svg.read_bytes()).decode()}"
