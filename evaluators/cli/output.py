"""How a command that runs a model ends: with its findings and report, or at Ctrl-C."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from typer import Exit

if TYPE_CHECKING:
    from evaluators.results.findings import Findings


def show(findings: "Findings", *, as_json: bool) -> None:
    print(json.dumps(findings.to_dict(), indent=2) if as_json else findings, flush=True)
    if findings.folder is not None:
        print(
            f"\nReport: {findings.folder / 'report.html'}",
            file=sys.stderr if as_json else sys.stdout,
        )


@contextmanager
def interruptible(folder: Path | None) -> Iterator[None]:
    """Ends the command at Ctrl-C with a word on how to go on, and no traceback."""
    try:
        yield
    except KeyboardInterrupt:
        kept = f" The replies so far are in {folder}. Run the same command to go on."
        print(f"\nInterrupted.{kept if folder else ''}", file=sys.stderr)
        raise Exit(130) from None
