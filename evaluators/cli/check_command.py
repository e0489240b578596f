"""`check` guards an app's chain in CI."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import evaluators
from evaluators.cli.options import Out, TaskArguments, grouped
from evaluators.importing import import_object
from evaluators.terminal import printable

WORSE, UNCLEAR = 1, 3  # Typer exits with 2 for a wrong argument.


@grouped
def check(
    chain: Annotated[str, Argument(help="Your Runnable, as file.py:name or module:name.")],
    task: TaskArguments,
    against: Annotated[Path, Option(metavar="FILE", help="The baseline, which --update writes.")],
    margin: Annotated[
        float, Option(min=0, help="The drop to accept, in the metric's units: 0.02 is 2% accuracy.")
    ] = 0.02,
    update: Annotated[
        bool, Option("--update", help="Save this chain's scores as the baseline.")
    ] = False,
    out: Out = None,
    concurrency: Annotated[int, Option(min=1, help="Calls in flight.")] = 8,
) -> None:
    """Check that a chain is no worse than its baseline. Exits with 1 if worse, 3 if unclear."""
    from evaluators.results.baseline import Baseline
    from evaluators.tasks.loading import task_for
    from evaluators.tasks.options import TaskOptions

    runnable = import_object(chain)
    loaded = task_for([runnable], TaskOptions.of(**task.options()), needs_pool=False)
    if not update:  # Before any call is paid for.
        Baseline.read(against).check_items(loaded.items)
    evaluation = evaluators.evaluate(runnable, loaded, out=out, concurrency=concurrency)
    if update:
        evaluation.save(against)
        print(printable("\n".join([_saved(evaluation, against), *evaluation.notes])))
        return
    try:
        print(evaluators.assert_not_worse(evaluation, against, margin))
    except (evaluators.RegressionError, evaluators.InconclusiveError) as error:
        print(error)
        raise Exit(WORSE if isinstance(error, evaluators.RegressionError) else UNCLEAR) from None


def _saved(evaluation: "evaluators.Evaluation", path: Path) -> str:
    from evaluators.results.text import figure

    score = figure(evaluation.score or 0, is_share=evaluation.outcomes.metric.is_share)
    return f"Saved {path}: {evaluation.metric} {score} on {evaluation.n:,} items. Commit it."
