"""Progress bars, and plain text that is safe to print."""

import re
from collections.abc import Sequence
from typing import Any

from ensprompt_chains.errors import require


def progress_bar(title: str, total: int, *, unit: str = " replies", delay: float = 0) -> Any:
    """On standard error, shown only at a terminal or in a notebook."""
    require("eval", "tqdm")
    from tqdm.auto import tqdm

    return tqdm(
        desc=printable(title),
        total=total,
        unit=unit,
        unit_scale=unit == "B",
        delay=delay,
        leave=False,
        disable=None,
    )


def columns(rows: Sequence[Sequence[object]], align: str) -> str:
    """Rows under their header, each column aligned as its `<` or `>` says."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths, strict=True)
        ).rstrip()
        for row in cells
    )


def excerpt(text: str) -> str:
    """As much of a text as fits in a line."""
    return text if len(text) <= 80 else f"{text[:77]}..."


def printable(text: str) -> str:
    """Text with the control characters, through which data could drive a terminal, spelled out."""
    controls = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
    return re.sub(controls, lambda found: found[0].encode("unicode_escape").decode(), text)
