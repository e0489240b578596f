"""`ensprompt report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evaluators.cli.options import Json
from evaluators.cli.output import show


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="The --out of a run.")],
    metric: Annotated[
        str | None, Option(help="Score by accuracy, chrf, bleu, comet or comet:CHECKPOINT instead.")
    ] = None,
    run: Annotated[
        int | None, Option(help="Which of the folder's runs, from 1; by default the latest.")
    ] = None,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Export every reply, for a spreadsheet.")
    ] = None,
    jsonl: Annotated[
        Path | None, Option(metavar="FILE", help="Export every reply, with its text unchanged.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Score a run's stored replies again and write its report. No model is loaded."""
    from evaluators import load_findings, write_report
    from evaluators.report.export import export_csv, export_jsonl

    findings = load_findings(folder, metric=metric, run=run)
    if csv:
        export_csv(findings, csv)
    if jsonl:
        export_jsonl(findings, jsonl)
    write_report(findings)
    show(findings, as_json=as_json)
