"""`ensprompt prompt`."""

from typing import Annotated

from typer import Option

from ensprompt_chains.errors import InputError
from evaluators.cli.options import ExampleCount, TaskArguments, grouped


@grouped
def prompt(
    task: TaskArguments,
    format: Annotated[str, Option(help="The format.")] = "err",
    selector: Annotated[
        str | None, Option(help="The selector; by default the task's first.")
    ] = None,
    k: ExampleCount = 4,
    item: Annotated[int, Option(min=0, help="Which test item, counted from 0.")] = 0,
    text: Annotated[
        list[str] | None, Option(help="Your own input instead; one per input column.")
    ] = None,
) -> None:
    """Print the exact prompt for one input. No model is called."""
    from ensprompt_chains import hold_out
    from evaluators import load_task

    loaded = load_task(**task.options())
    template = loaded.prompt(format, selector, k=k, seed=task.seed)
    if item >= len(loaded.items):
        raise InputError(f"There is no item {item}. Choose from 0 to {len(loaded.items) - 1}.")
    inputs = loaded.items[item].inputs
    if not text:
        with hold_out(loaded.input_keys):
            print(template.format(**inputs))
    elif len(text) == len(inputs):
        print(template.format(**dict(zip(inputs, text, strict=True))))
    else:
        raise InputError(f"Give --text once for each of {list(inputs)}, in that order.")
