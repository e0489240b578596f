"""`ensprompt run`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ensprompt_chains.errors import InputError
from evaluators.cli.options import Json, MaxCalls, ModelArguments, Out, grouped
from evaluators.cli.output import interruptible, show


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
    with interruptible(None if dry_run else folder):
        from evaluators import dry_run as forecast
        from evaluators import load_study, run_study

        loaded = load_study(
            study,
            model=model.model,
            model_options=model.options(),
            limit=limit,
            data_dir=data_dir,
            examples=examples,
            metric=metric,
        )
        if dry_run:
            cost = forecast(loaded, folder, ray=address or ray)
            print(json.dumps(cost.to_dict(), indent=2) if as_json else cost)
        else:
            show(
                run_study(loaded, folder, max_calls=max_calls, ray=address or ray), as_json=as_json
            )
