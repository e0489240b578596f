"""`ensprompt compare`."""

from typing import Annotated

from typer import Option

from evaluators.cli.options import (
    ExampleCount,
    Json,
    MaxCalls,
    ModelArguments,
    Out,
    TaskArguments,
    grouped,
)
from evaluators.cli.output import interruptible, show


@grouped
def compare(
    task: TaskArguments,
    model: ModelArguments,
    formats: Annotated[str, Option(help="Formats, separated by commas.")] = "vanilla,err",
    selectors: Annotated[
        str | None,
        Option(help="fixed, random, bm25, polynomial, coverage, embedding, or two joined by +."),
    ] = None,
    k: ExampleCount = 4,
    seeds: Annotated[str | None, Option(help="Seeds to average over, such as 0,1,2.")] = None,
    out: Out = None,
    max_calls: MaxCalls = None,
    as_json: Json = False,
) -> None:
    """Compare formats and selectors with Vanilla on one task and model."""
    name = model.name()
    with interruptible(out):
        import evaluators

        findings = evaluators.compare(
            model=name,
            model_options=model.options(),
            formats=formats,
            selectors=selectors or (),
            k=k,
            seeds=seeds,  # type: ignore[arg-type]  # The study splits and checks them.
            out=out,
            max_calls=max_calls,
            **task.options(),
        )
        show(findings, as_json=as_json)
