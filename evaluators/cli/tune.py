"""`ensprompt tune`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from evaluators.cli.options import Json, ModelArguments, TaskArguments, grouped
from evaluators.cli.output import interruptible, show


def _search(*names: str, help: str) -> Any:
    return Option(*names, help=help, rich_help_panel="Search")


@grouped
def tune(
    task: TaskArguments,
    model: ModelArguments,
    budget: Annotated[int, Option(help="The most calls to the model. 1000 is a good start.")],
    formats: Annotated[str | None, _search(help="By default vanilla,err,err-fixed.")] = None,
    selectors: Annotated[str | None, _search(help="By default fixed,random,bm25.")] = None,
    k: Annotated[
        str | None, _search("--k", "-k", help="Examples per prompt; by default 2,4,8.")
    ] = None,
    seeds: Annotated[
        str | None, _search(help="Seeds of fixed examples and nouns; by default 0,1,2.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="The run folder; by default runs/tune-TASK. Resumes.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Search for the best prompt within a budget, and test it on unseen items."""
    name = model.name()
    lists: dict[str, Any] = {"formats": formats, "selectors": selectors, "k": k, "seeds": seeds}
    with interruptible(out or Path("runs", "tune-*")):
        import evaluators

        tuning = evaluators.tune(
            model=name,
            model_options=model.options(),
            budget=budget,
            out=out,
            **lists,
            **task.options(),
        )
    show(tuning, as_json=as_json)
