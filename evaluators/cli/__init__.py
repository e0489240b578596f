"""The `ensprompt` command. A command imports its machinery only once its arguments are read."""

import io
import sys

from ensprompt_chains.errors import EnspromptError, require
from evaluators.terminal import printable

__all__ = ["main"]


def main() -> None:
    # Redirected output on Windows has a legacy encoding, which lacks most letters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        require("eval", "typer")
        from evaluators.cli.app import app

        app()
    except EnspromptError as error:
        sys.exit(printable(f"Error: {error}"))
    except OSError as error:
        sys.exit(
            printable(f"Error: {error}. Check the path, its permissions and the free disk space.")
        )
