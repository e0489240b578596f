"""Whose fault a failed call is, whichever provider's client raised the error."""

import json
from typing import Literal

from langchain_core.exceptions import ContextOverflowError, OutputParserException
from pydantic import ValidationError

from ensprompt_chains.errors import (
    CutOffError,
    ModelError,
    ModelUnavailableError,
    RefusalError,
    ServiceError,
)
from ensprompt_chains.models.client_errors import (
    Cause,
    causes,
    diagnose,
    is_from_a_model,
    says_too_long,
    server_message,
)
from ensprompt_chains.models.credentials import HOW_TO_GIVE_A_KEY
from ensprompt_chains.models.secrets import without_secrets

#: Only `service` says nothing about the chain. `rejected` is any other failure that it can cause.
Fault = Literal["service", "cut_off", "unparsed", "rejected"]

#: The faults that every further call would meet too.
_FATAL: dict[Cause | None, str] = {
    "unreachable": "Cannot reach {server}. Check that it is running, and the base URL.",
    "key": f"{{Server}} refused the API key, or got none. Check it. {HOW_TO_GIVE_A_KEY}",
    "access": "{Server} refused this key or its access to the model: {said}",
    "model": "{Server} does not serve {model}; it may be retired or misspelled, or the base URL "
    "may lack its /v1. It said: {said}",
    "quota": "The account has no quota left on {server}. Check its billing. It said: {said}",
    "option": "{Server} refuses a setting for {model}. Load it with temperature=1, or with "
    "reasoning_effort if it is a reasoning model under another name. It said: {said}",
}


class _TooLongError(ModelError, ContextOverflowError):
    """LangChain's summarizing middleware looks for the second class."""


def fault_of(error: Exception) -> Fault:
    for one in causes(error):
        if isinstance(one, CutOffError) or type(one).__name__ == "LengthFinishReasonError":
            return "cut_off"
        if isinstance(one, ServiceError | ModelUnavailableError):
            return "service"
        if isinstance(one, OutputParserException | ValidationError):
            return "unparsed"
    cause = _cause_in_chain(error)
    if cause is None and any(isinstance(one, json.JSONDecodeError) for one in causes(error)):
        return "unparsed"
    return "rejected" if cause in (None, "prompt", "filter") else "service"


def is_refusal(error: Exception) -> bool:
    """Whether the model or a filter refused the prompt. The second class is LangChain's."""
    is_ours = any(isinstance(one, RefusalError) for one in causes(error))
    return is_ours or type(error).__name__ == "ModelRefusalError" or diagnose(error) == "filter"


def is_unanswered(error: Exception) -> bool:
    """Whether the model gave no answer to a sound request: it refused, or ran out of tokens."""
    return is_refusal(error) or fault_of(error) == "cut_off"


def is_too_long(error: Exception) -> bool:
    return isinstance(error, ContextOverflowError) or says_too_long(error)


def is_failed_call(error: Exception) -> bool:
    """Whether a model or its server failed, as opposed to the code around it."""
    is_known = isinstance(error, ModelError | ContextOverflowError) or is_unanswered(error)
    return is_known or diagnose(error) is not None


def is_fatal(error: Exception) -> bool:
    """Whether every further call would fail too."""
    is_ours = any(isinstance(one, ModelUnavailableError) for one in causes(error))
    return is_ours or _cause_in_chain(error) in _FATAL


def raise_if_fatal(error: Exception, model: object) -> None:
    """Stop at a fault that every further call would meet too."""
    for one in causes(error):
        if isinstance(one, ModelUnavailableError):
            raise one
    if not is_fatal(error):
        return
    if is_from_a_model(error):
        raise explain(error, model) from None  # The original may quote the key.
    said = _shown(f"{type(error).__name__}: {error}", model)
    raise ModelUnavailableError(
        "A step of the chain, such as a retriever or tool, cannot use a service that it calls. "
        f"Check that service's address, key and quota. The step raised {said}"
    ) from None


def explain(
    error: Exception, model: object, *, host: str | None = None, name: str | None = None
) -> ModelError:
    """A client's error in our words, without the model's secrets."""
    cause = diagnose(error)
    server = f"the server at {host}" if host else "the model's server"
    said = _shown(server_message(error), model)
    if cause in _FATAL:
        words = {"server": server, "Server": f"T{server[1:]}", "said": said}
        words["model"] = f"the model {name!r}" if name else "the model"
        return ModelUnavailableError(_FATAL[cause].format_map(words))
    if cause == "filter":
        return RefusalError(f"A content filter on {server} blocked the call: {said}")
    kind = _TooLongError if is_too_long(error) else ModelError
    return (ServiceError if cause == "service" else kind)(f"The call to {server} failed: {said}")


def describe(error: Exception, model: object) -> str:
    """Any error in one short line, without the model's secrets."""
    return _shown(server_message(error), model)


def _cause_in_chain(error: Exception) -> Cause | None:
    cause = diagnose(error)
    # To a retriever or tool, "not found" is about one input, and the next may be found.
    return "prompt" if cause == "model" and not is_from_a_model(error) else cause


def _shown(message: str, model: object) -> str:
    return " ".join(without_secrets(message, model).split())[:300]
