"""The list of commands."""

import typer

from evaluators.cli.attention import attention
from evaluators.cli.compare import compare
from evaluators.cli.index import index
from evaluators.cli.prompt import prompt
from evaluators.cli.report import report
from evaluators.cli.run import run
from evaluators.cli.tune import tune

app = typer.Typer(
    help="Find out whether a few-shot format helps on your model and data.",
    no_args_is_help=True,
    add_completion=False,
    # Typer's own tracebacks can show local variables, API keys among them.
    pretty_exceptions_enable=False,
)
for command in (compare, tune, prompt, run, report, attention, index):
    app.command(no_args_is_help=True)(command)
