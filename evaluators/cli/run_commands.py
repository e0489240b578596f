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
    METRICS_HELP,
    Json,
    MaxCalls,
    ModelArguments,
    Out,
    TaskArguments,
    grouped,
    labelled,
)

_Margin = Annotated[
    float | None, Option(min=0, help="The loss that a cheaper variant may cost; 0.02 by default.")
]


@grouped
def compare(
    task: TaskArguments,
    model: ModelArguments,
    formats: Annotated[list[str] | None, Option(help="By default vanilla,err.")] = None,
    selectors: Annotated[
        list[str] | None,
        Option(help="fixed, random, bm25, polynomial, coverage, embedding, or two joined by +."),
    ] = None,
    k: Annotated[
        list[str] | None, Option("--k", "-k", help="Examples per prompt: 4, or several, as in 2,8.")
    ] = None,
    classifier: Annotated[
        bool | None,
        Option(help="Try the classifier too; by default, on your data if no variants are named."),
    ] = None,
    chains: Annotated[
        list[str] | None,
        Option("--chain", help="A whole chain, as LABEL=app.py:chain. The first is the baseline."),
    ] = None,
    seeds: Annotated[list[str] | None, Option(help="Seeds to average over, such as 0,1,2.")] = None,
    prices: Annotated[
        list[str] | None,
        Option("--price", help="Of a million input and output tokens: LABEL=0.15,0.6. Repeatable."),
    ] = None,
    margin: _Margin = None,
    out: Out = None,
    max_calls: MaxCalls = None,
    as_json: Json = False,
) -> None:
    """Compare formats, selectors, instructions, models or chains on one task, and advise."""
    own = labelled("--chain", chains or (), default=lambda _, reference: reference)
    models = model.by_label() if model.models or not own else {}
    names = [*own, *models]  # A price without a label is that of the model in its place.
    priced = labelled("--price", prices or (), default=lambda n, _: "".join(names[n - 1 : n]))
    lists: dict[str, Any] = {  # The study splits and checks them.
        "k": k or 4,
        "seeds": seeds,
        "prices": {name: price.split(",") for name, price in priced.items()},
    }
    with _interruptible(out):
        findings = evaluators.compare(
            model=models,
            model_options=model.options(),
            chains=own,
            formats=formats or None,
            selectors=selectors or (),
            classifier=classifier,
            margin=margin,
            out=out,
            max_calls=max_calls,
            **lists,
            **task.options(compares_instructions=True),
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
    selectors: Annotated[
        list[str] | None,
        _search(help="By default fixed,random,bm25 and, if installed, embedding,bm25+embedding."),
    ] = None,
    k: Annotated[
        list[str] | None, _search("--k", "-k", help="Examples per prompt; by default 2,4,8,16,32.")
    ] = None,
    seeds: Annotated[
        list[str] | None, _search(help="Seeds of fixed examples and nouns; by default 0,1,2.")
    ] = None,
    classifier: Annotated[
        bool | None,
        _search(help="Try the classifier too; by default, if no formats or selectors are named."),
    ] = None,
    margin: _Margin = None,
    out: Annotated[
        Path | None, Option(help="The run folder; by default runs/tune-TASK. Resumes.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Search for the best chain within a budget, and test it on unseen items."""
    lists: dict[str, Any] = {"formats": formats, "selectors": selectors, "k": k, "seeds": seeds}
    with _interruptible(out or Path("runs", "tune-*")):
        tuning = evaluators.tune(
            model=model.by_label(),
            model_options=model.options(),
            budget=budget,
            classifier=classifier,
            margin=margin,
            out=out,
            **lists,
            **task.options(compares_instructions=True),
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
    metric: Annotated[list[str] | None, Option(help="Every task's metric. Repeatable.")] = None,
    allow_code: Annotated[
        bool, Option("--allow-code", help="Let the file import its module:function metrics.")
    ] = False,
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
    from evaluators.metrics.named import import_metrics

    if address and not ray:
        raise InputError(f"Give one study at a time. If {address} is a Ray cluster, add --ray.")
    folder = out or Path("runs", Path(study).stem)
    with _interruptible(None if dry_run else folder):
        loaded = evaluators.load_study(
            study,
            model=model.by_label() if model.models else None,
            model_options=model.options(),
            limit=limit,
            data_dir=data_dir,
            examples=examples,
            metric=import_metrics(metric),
            allow_code=allow_code,
        )
        if dry_run:
            cost = evaluators.dry_run(loaded, folder, ray=address or ray)
            print(json.dumps(cost.to_dict(), indent=2) if as_json else cost)
        else:
            findings = evaluators.run_study(loaded, folder, max_calls=max_calls, ray=address or ray)
            _show(findings, as_json=as_json)


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="The --out of a run.")],
    metric: Annotated[list[str] | None, Option(help=f"Score by {METRICS_HELP}")] = None,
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
    from evaluators.metrics.named import import_metrics
    from evaluators.report.export import export_csv, export_jsonl

    findings = evaluators.load_findings(folder, metric=import_metrics(metric), run=run)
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
