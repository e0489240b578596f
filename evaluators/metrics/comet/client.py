"""Our end of the pipes to the COMET worker."""

import json
import os
import subprocess
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

from ensprompt_chains.errors import ModelError
from evaluators.metrics.comet.worker import REPLY_MARK


class Worker:
    """A process that runs worker.py and answers one request at a time."""

    def __init__(self, python: str) -> None:
        self._python = python
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the process)
        try:
            self._process = subprocess.Popen(
                # -E hides PYTHONPATH, which may hold the very packages that COMET clashes with.
                [python, "-E", Path(__file__).with_name("worker.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
            )
        except OSError as error:
            self._log.close()
            raise ModelError(
                f"Cannot start COMET's interpreter {python}: {error.strerror}. "
                "Name the python executable of an environment that has unbabel-comet."
            ) from error
        self.close = weakref.finalize(self, _stop, self._process, self._log)

    @property
    def is_open(self) -> bool:
        return self.close.alive

    def ask(self, **request: Any) -> dict[str, Any]:
        """The worker's reply. Any failure closes it, lest a late reply answer the next request."""
        try:
            reply = self._exchange(request)
            if "error" in reply:
                raise ModelError(reply["error"])
        except BaseException:
            self.close()
            raise
        return reply

    def _exchange(self, request: dict[str, Any]) -> dict[str, Any]:
        requests, replies = cast("list[IO[bytes]]", [self._process.stdin, self._process.stdout])
        with suppress(OSError):  # A dead worker is reported below, with its last words.
            requests.write(json.dumps(request).encode() + b"\n")
            requests.flush()
        for line in replies:
            # An interpreter or its wrapper may print before the worker has claimed the pipe.
            if line.startswith(REPLY_MARK):
                return dict(json.loads(line.removeprefix(REPLY_MARK)))
        status = self._process.wait()
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 1000))
        raise ModelError(
            f"The COMET process ({self._python}) stopped with status {status}. If the system "
            "killed it, free some memory or choose a smaller checkpoint. Its last output:\n"
            + self._log.read().decode(errors="replace")
        )


def _stop(process: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
    # Leaving the block closes the pipes and reaps the process.
    with suppress(OSError), log, process:
        process.kill()
