"""Runs a model on Ray workers. The store, and all that is written to it, stays in this process."""

import logging
import os
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from threading import Lock
from typing import Any, NamedTuple
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from langchain_core.prompt_values import PromptValue
from ray.exceptions import OutOfMemoryError, RayActorError, RayTaskError

from ensprompt_chains import InputError, ModelError
from evaluators.study.engine import Engine, Reply, Request
from evaluators.study.spec import ModelOptions

_SECONDS_TO_START = 120
_MAX_DEATHS = 4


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
    """Keeps a new cluster off the network, for which Ray has no public option."""
    with (
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even without a dashboard or usage statistics, this process probes cloud metadata hosts.
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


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


def for_workers(options: ModelOptions) -> ModelOptions:
    """The model's options with the workers' kind of device, which may not be this machine's."""
    if not options.is_local or "device_map" in options.options:
        return options
    device = {"device": "cuda" if _shares().gpus else "cpu"}
    return options.model_copy(update={"options": device | options.options})


class Replica:
    """One worker's copy of the engine. It loads the weights on its first call."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def ask(self, request: Request, prompts: Sequence[PromptValue]) -> list[Reply]:
        return self.engine.ask(request, prompts)


class Workers:
    """Hands each batch, whose prompts share a prefix, whole to whichever replica is free."""

    def __init__(self, engine: Engine) -> None:
        self.concurrency, cpus, gpus = _shares()
        self._replica: Any = ray.remote(num_cpus=cpus, num_gpus=gpus)(Replica)
        try:
            self._engine = ray.put(engine)
        except TypeError:
            raise InputError(
                f"{engine.options.label} cannot be pickled for Ray's workers. Give the model by "
                "name, or run without Ray."
            ) from None
        self._alive: list[Any] = []
        self._idle: SimpleQueue[Any] = SimpleQueue()
        self._lock = Lock()

    def ask(self, request: Request, prompts: Sequence[PromptValue]) -> list[Reply]:
        self._replenish()
        for _ in range(_MAX_DEATHS):
            worker = self._next_idle()
            try:
                replies: list[Reply] = ray.get(worker.ask.remote(request, prompts))
            except RayTaskError as error:
                raise error.cause from None
            except (RayActorError, OutOfMemoryError) as error:
                self._replenish(dead=worker)
                last_words = str(error).strip().rpartition("\n")[2]
            else:
                self._idle.put(worker)
                return replies
        raise ModelError(
            f"{_MAX_DEATHS} Ray workers died on one batch. Check that each machine has this "
            f"package and enough memory, and run again. Ray said: {last_words}"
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
        worker = self._replica.remote(self._engine)
        self._alive.append(worker)
        worker.__ray_ready__.remote().future().add_done_callback(lambda _: self._idle.put(worker))
