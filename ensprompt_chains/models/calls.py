"""Makes many calls to a model. One that fails does not lose the others' replies."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from langchain_core.runnables import ensure_config

from ensprompt_chains.concurrency import map_concurrently
from ensprompt_chains.errors import ModelUnavailableError
from ensprompt_chains.models.faults import fault_of, is_failed_call, is_fatal

T = TypeVar("T")
Item = TypeVar("Item")

_DEFAULT_CONCURRENCY = 8
# The model's client has already retried each of them.
_MAX_SERVICE_FAULTS_IN_A_ROW = 3


def map_calls(
    call: Callable[[Item], T],
    items: Sequence[Item],
    model: Any,
    *,
    can_overlap: Callable[[], bool] = lambda: True,
) -> list[T | Exception]:
    """Each call's result, or the error that it failed with. Any other exception is raised.

    Calls overlap as far as the caller's config, or else the model, allows. Once the service is
    down, the remaining items get a fatal error and are not sent.
    """
    outage: Exception | None = None
    service_faults = 0

    def attempt(item: Item) -> T | Exception:
        nonlocal outage, service_faults
        if outage is not None:
            return outage
        try:
            result = call(item)
        except Exception as error:
            if not is_failed_call(error):
                raise
            service_faults = service_faults + 1 if fault_of(error) == "service" else 0
            if is_fatal(error):
                outage = error
            elif service_faults >= _MAX_SERVICE_FAULTS_IN_A_ROW:
                outage = ModelUnavailableError("The model's server keeps failing. Try again later.")
            return error
        service_faults = 0
        return result

    results: list[T | Exception] = []
    while len(results) < len(items) and not can_overlap():
        results.append(attempt(items[len(results)]))
    own = getattr(model, "max_concurrency", None) or _DEFAULT_CONCURRENCY
    limit = ensure_config().get("max_concurrency") or own
    return results + map_concurrently(attempt, items[len(results) :], limit=limit)
