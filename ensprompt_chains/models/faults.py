"""Whose fault a failed call is, whichever provider's client raised the error."""

from typing import Literal

from langchain_core.exceptions import OutputParserException
from pydantic import ValidationError

from ensprompt_chains.errors import CutOffError, ModelUnavailableError, ServiceError
from ensprompt_chains.models.secrets import without_secrets

#: Only `service` says nothing about the chain. `rejected` is any other failure that it can cause.
Fault = Literal["service", "cut_off", "unparsed", "rejected"]


def fault_of(error: Exception) -> Fault:
    if isinstance(error, CutOffError):
        return "cut_off"
    if isinstance(error, OutputParserException | ValidationError):
        return "unparsed"
    is_service = isinstance(error, ServiceError | TimeoutError | ConnectionError)
    return "service" if is_service else "rejected"


def raise_if_fatal(error: Exception, model: object) -> None:
    """Stop at a fault that every further call would meet too."""
    if isinstance(error, ModelUnavailableError):
        raise error
    if (
        getattr(error, "status_code", None) in (401, 402, 404)
        or getattr(error, "code", None) == "insufficient_quota"
    ):
        raise ModelUnavailableError(
            f"The key, model or quota was refused: {without_secrets(str(error), model)[:300]}"
        ) from None
