"""Runs a model on Ray workers. The store, and all that is written to it, stays in this process."""

import logging
import os
import socket
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pkgutil import resolve_name
from queue import Empty, SimpleQueue
from threading import Lock
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import ray
from langchain_core.runnables import RunnableBinding
from ray.exceptions import OutOfMemoryError, RayActorError, RayTaskError

from ensprompt_chains import InputError, ModelError
from ensprompt_chains.models.backend import Model
from ensprompt_chains.models.secrets import secrets_of
from evaluators.execution.calls import Caller, Outcome
from evaluators.execution.cells import Cell, Request
from evaluators.execution.dispatch import Executor

_SECONDS_TO_START = 120
_MAX_DEATHS = 4
_ENVIRONMENT = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
# Ray has no public option for either of these.
_PRIVATE_OVERRIDES: dict[tuple[str, str], object] = {
    # Read from the environment at import, which may have been before ours was set.
    ("ray._private.ray_constants", "ENABLE_RAY_CLUSTER"): False,
    # Even without a dashboard or usage statistics, this process probes cloud metadata hosts.
    ("ray._private.node:Node", "start_api_server"): lambda *args, **kwargs: None,
}


@contextmanager
def connect(address: str | None) -> Iterator[None]:
    """Join the cluster at an address, or start one here. A caller's own connection is kept."""
    if ray.is_initialized():
        yield
        return
    quiet: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
    try:
        if address is None:
            with loopback_only():
                ray.init("local", include_dashboard=False, **quiet)
        else:
            if address != "auto":  # Ray would keep trying a dead address for many minutes.
                url = urlsplit(address if "://" in address else f"//{address}")
                socket.create_connection((url.hostname, url.port or 0), timeout=10).close()
            ray.init(address, **quiet)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot join Ray at {address or 'this machine'}. Give the HOST:PORT that "
            f"`ray start --head` printed. The cause: {error}"
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def loopback_only() -> Iterator[None]:
    """Keeps a cluster that is started within it off the network."""
    with ExitStack() as undo:
        for name, value in _ENVIRONMENT.items():
            if name in os.environ:
                undo.callback(os.environ.update, {name: os.environ[name]})
            undo.callback(os.environ.pop, name)
            os.environ[name] = value
        for owner, name, replacement in _private_overrides():
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, replacement)
        yield


@cache
def _private_overrides() -> list[tuple[Any, str, object]]:
    """Those that this release of Ray has a place for."""
    found = []
    for (path, name), replacement in _PRIVATE_OVERRIDES.items():
        try:
            getattr(owner := resolve_name(path), name)
            found.append((owner, name, replacement))
        except (ImportError, AttributeError):
            warnings.warn(
                f"Ray has no {name}, so it starts with its own network settings.", stacklevel=1
            )
    return found


class _Shares(NamedTuple):
    """How many workers there are, and what each gets."""

    workers: int
    cpus: float
    gpus: int


def _shares() -> _Shares:
    """A worker per GPU. Without GPUs, one per machine, or two if there is only one machine."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    if with_gpus := [node for node in nodes if node.get("GPU", 0) >= 1]:
        cpus = min(node.get("CPU", 0) // node["GPU"] for node in with_gpus)
        return _Shares(sum(int(node["GPU"]) for node in with_gpus), cpus, 1)
    sizes = [node["CPU"] for node in nodes if node.get("CPU")]
    if not sizes:
        raise InputError("The Ray cluster has no CPUs or GPUs to work with. Start its workers.")
    if len(sizes) == 1:
        return _Shares(2, sizes[0] // 2 or sizes[0] / 2, 0)
    return _Shares(len(sizes), min(sizes), 0)


def device() -> str:
    """The workers' kind of device, which may not be this machine's."""
    return "cuda" if _shares().gpus else "cpu"


def executor(cell: Cell) -> Executor:
    """Ray workers where they can serve. A hosted model is called here, so its key stays here."""
    is_hosted = not cell.backend.is_local and secrets_of(cell.backend.runnable)
    return Workers(cell) if cell.only_generates and not is_hosted else Executor(cell)


def _without_options(model: Model) -> Model:
    """Cells differ in what they bind to their model, so that goes with each batch."""
    return model.model_copy(update={"kwargs": {}}) if isinstance(model, RunnableBinding) else model


class Replica:
    """One worker's copy of the model. It loads the weights on its first call."""

    def __init__(self, model: Model) -> None:
        self.model = Caller(model)

    def ask(self, prompts: Sequence[Any], options: dict[str, Any]) -> list[Outcome]:
        return self.model.ask(prompts, **options)


class Workers(Executor):
    """Hands each batch, whose prompts share a prefix, whole to whichever replica is free."""

    def __init__(self, cell: Cell) -> None:
        super().__init__(cell)
        self.concurrency, cpus, gpus = _shares()
        self._replica: Any = ray.remote(num_cpus=cpus, num_gpus=gpus)(Replica)
        try:
            self._model = ray.put(_without_options(cell.backend.runnable))
        except TypeError:
            raise InputError(
                f"{cell.model_name} cannot be pickled for Ray's workers. Give the model by "
                "name, or run without Ray."
            ) from None
        self._alive: list[Any] = []
        self._idle: SimpleQueue[Any] = SimpleQueue()
        self._lock = Lock()

    def ask(self, cell: Cell, requests: Sequence[Request]) -> list[Outcome]:
        self._replenish()
        prompts = [request.value for request in requests]
        for _ in range(_MAX_DEATHS):
            worker = self._next_idle()
            try:
                outcomes: list[Outcome] = ray.get(worker.ask.remote(prompts, cell.backend.options))
            except RayTaskError as error:
                raise error.cause from None
            except (RayActorError, OutOfMemoryError) as error:
                self._replenish(dead=worker)
                cause = str(error).strip().rpartition("\n")[2]
            else:
                self._idle.put(worker)
                return outcomes
        raise ModelError(
            f"{_MAX_DEATHS} Ray workers died on one batch. Check that each machine has this "
            f"package and enough memory, and run again. Ray said: {cause}"
        )

    def close(self) -> None:
        """Free the workers' memory and GPUs for the next model."""
        with self._lock:
            self.concurrency = 0
            while self._alive:
                ray.kill(self._alive.pop())

    def _next_idle(self) -> Any:
        with suppress(Empty):
            return self._idle.get(timeout=_SECONDS_TO_START)
        print("Waiting for room for a Ray worker; see `ray status`.", file=sys.stderr)
        return self._idle.get()

    def _replenish(self, dead: Any = None) -> None:
        with self._lock:
            if dead in self._alive:
                self._alive.remove(dead)
                ray.kill(dead)
            while len(self._alive) < self.concurrency:
                self._start()

    def _start(self) -> None:
        """A new worker gets work once it is up, so a lost machine holds up no batch."""
        worker = self._replica.remote(self._model)
        self._alive.append(worker)
        worker.__ray_ready__.remote().future().add_done_callback(lambda _: self._idle.put(worker))
