"""The list of commands."""

import typer

from evaluators.cli.audit_command import audit
from evaluators.cli.check_command import check
from evaluators.cli.options import Command
from evaluators.cli.run_commands import compare, report, run, tune
from evaluators.cli.tool_commands import attention, index, prompt

app = typer.Typer(
    help="Find out whether a few-shot format helps on your model and data.",
    no_args_is_help=True,
    add_completion=False,
    # Typer's own tracebacks can show local variables, API keys among them.
    pretty_exceptions_enable=False,
)
for command in (compare, tune, check, audit, prompt, run, report, attention, index):
    app.command(cls=Command, no_args_is_help=True)(command)
