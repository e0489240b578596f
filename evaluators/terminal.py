"""Plain text that is safe to print."""

import re
from collections.abc import Sequence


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


def printable(text: str) -> str:
    """Text without the control characters through which data could drive a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)
