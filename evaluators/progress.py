"""Progress on standard error, shown only at a terminal or in a notebook."""

from typing import Any

from ensprompt_chains.errors import require


def progress_bar(title: str, total: int, *, unit: str = " replies", delay: float = 0) -> Any:
    require("eval", "tqdm")
    from tqdm.auto import tqdm

    return tqdm(
        desc=title,
        total=total,
        unit=unit,
        unit_scale=unit == "B",
        delay=delay,
        leave=False,
        disable=None,
    )
