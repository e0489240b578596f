"""The commands that run a model into a run folder, and `report`, which reads one."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import evaluators
from ensprompt_chains.errors import InputError
from evaluators.cli.options import (
    ExampleCount,
    Json,
    MaxCalls,
    ModelArguments,
    Out,
    TaskArguments,
    grouped,
)


@grouped
def compare(
    task: TaskArguments,
    model: ModelArguments,
    formats: Annotated[list[str] | None, Option(help="By default vanilla,err.")] = None,
    selectors: Annotated[
        list[str] | None,
        Option(help="fixed, random, bm25, polynomial, coverage, embedding, or two joined by +."),
    ] = None,
    k: ExampleCount = 4,
    seeds: Annotated[list[str] | None, Option(help="Seeds to average over, such as 0,1,2.")] = None,
    out: Out = None,
    max_calls: MaxCalls = None,
    as_json: Json = False,
) -> None:
    """Compare formats and selectors with Vanilla on one task."""
    names = model.names()
    with _interruptible(out):
        findings = evaluators.compare(
            model=names,
            model_options=model.options(),
            formats=formats or ("vanilla", "err"),
            selectors=selectors or (),
            k=k,
            seeds=seeds,  # type: ignore[arg-type]  # The study splits and checks them.
            out=out,
            max_calls=max_calls,
            **task.options(),
        )
        _show(findings, as_json=as_json)


def _search(*names: str, help: str) -> Any:
    return Option(*names, help=help, rich_help_panel="Search")


@grouped
def tune(
    task: TaskArguments,
    model: ModelArguments,
    budget: Annotated[int, Option(help="The most calls to the model. 1000 is a good start.")],
    formats: Annotated[list[str] | None, _search(help="By default vanilla,err,err-fixed.")] = None,
    selectors: Annotated[list[str] | None, _search(help="By default fixed,random,bm25.")] = None,
    k: Annotated[
        list[str] | None, _search("--k", "-k", help="Examples per prompt; by default 2,4,8.")
    ] = None,
    seeds: Annotated[
        list[str] | None, _search(help="Seeds of fixed examples and nouns; by default 0,1,2.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="The run folder; by default runs/tune-TASK. Resumes.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Search for the best prompt within a budget, and test it on unseen items."""
    name, *others = model.names()
    if others:
        raise InputError("tune searches on one model. Run it once for each, or use compare.")
    lists: dict[str, Any] = {"formats": formats, "selectors": selectors, "k": k, "seeds": seeds}
    with _interruptible(out or Path("runs", "tune-*")):
        tuning = evaluators.tune(
            model=name,
            model_options=model.options(),
            budget=budget,
            out=out,
            **lists,
            **task.options(),
        )
    _show(tuning, as_json=as_json)


@grouped
def run(
    study: Annotated[
        str,
        Argument(help="A TOML file, or paper/NAME: translation, ablation, qa-small or qa-gpt."),
    ],
    model: ModelArguments,
    out: Out = None,
    limit: Annotated[
        int | None, Option(min=1, help="Test on at most this many items a task.")
    ] = None,
    data_dir: Annotated[
        Path | None, Option(help="The paper's data, in place of a download.")
    ] = None,
    examples: Annotated[
        str | None, Option(help="Every task's pool: a file, or a folder of corpora.")
    ] = None,
    metric: Annotated[str | None, Option(help="Every task's metric.")] = None,
    max_calls: MaxCalls = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only count the calls and tokens still to pay for.")
    ] = False,
    ray: Annotated[
        bool, Option("--ray", help="Run local models on Ray: at ADDRESS, or else on this machine.")
    ] = False,
    # Typer has no options whose value may be left out.
    address: Annotated[
        str | None, Argument(help="After --ray: a cluster's HOST:PORT, or auto.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run a study, or go on with it. The options override the file; --out defaults to runs/NAME."""
    if address and not ray:
        raise InputError(f"Give one study at a time. If {address} is a Ray cluster, add --ray.")
    folder = out or Path("runs", Path(study).stem)
    with _interruptible(None if dry_run else folder):
        loaded = evaluators.load_study(
            study,
            model=model.models,
            model_options=model.options(),
            limit=limit,
            data_dir=data_dir,
            examples=examples,
            metric=metric,
        )
        if dry_run:
            cost = evaluators.dry_run(loaded, folder, ray=address or ray)
            print(json.dumps(cost.to_dict(), indent=2) if as_json else cost)
        else:
            findings = evaluators.run_study(loaded, folder, max_calls=max_calls, ray=address or ray)
            _show(findings, as_json=as_json)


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
    from evaluators.report.export import export_csv, export_jsonl

    findings = evaluators.load_findings(folder, metric=metric, run=run)
    if csv:
        export_csv(findings, csv)
    if jsonl:
        export_jsonl(findings, jsonl)
    evaluators.write_report(findings)
    _show(findings, as_json=as_json)


def _show(findings: "evaluators.Findings", *, as_json: bool) -> None:
    print(json.dumps(findings.to_dict(), indent=2) if as_json else findings, flush=True)
    if findings.folder is not None:
        print(
            f"\nReport: {findings.folder / 'report.html'}",
            file=sys.stderr if as_json else sys.stdout,
        )


@contextmanager
def _interruptible(folder: Path | None) -> Iterator[None]:
    """Ends the command at Ctrl-C with a word on how to go on, and no traceback."""
    try:
        yield
    except KeyboardInterrupt:
        kept = f" The replies so far are in {folder}. Run the same command to go on."
        print(f"\nInterrupted.{kept if folder else ''}", file=sys.stderr)
        raise Exit(130) from None
