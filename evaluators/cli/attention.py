"""`ensprompt attention`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from ensprompt_chains.errors import InputError
from evaluators.cli.options import ExampleCount, Json, TaskArguments, grouped


@grouped
def attention(
    task: TaskArguments,
    model: Annotated[str, Option(help="huggingface:NAME_OR_FOLDER.")],
    formats: Annotated[
        str, Option(help="Two-noun formats, separated by commas.")
    ] = "word-syntax,err",
    selector: Annotated[
        str | None, Option(help="The selector; by default the task's first.")
    ] = None,
    k: ExampleCount = 4,
    plot: Annotated[Path, Option(help="Where to save the per-layer plot.")] = Path("attention.png"),
    as_json: Json = False,
) -> None:
    """Measure how much a local model attends to the nouns in the headings."""
    if plot.suffix not in (".png", ".svg", ".pdf"):
        raise InputError(
            f"Cannot save a plot as {plot.name}. End its name with .png, .svg or .pdf."
        )
    from evaluators import analyze_attention

    names = [name.strip() for name in formats.split(",")]
    result = analyze_attention(model=model, formats=names, selector=selector, k=k, **task.options())
    print(json.dumps(result.table, indent=2) if as_json else f"{result}\nPlot: {plot}")
    result.plot(plot)
