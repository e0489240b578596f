"""Errors that a user can act on. Each message gives the cause and the remedy."""

from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from pydantic import BaseModel, ValidationError

T = TypeVar("T")
M = TypeVar("M", bound="BaseModel")

# docs/limits.md lists these with the other limits.
MAX_CHARACTERS = 10_000_000
MAX_EXAMPLES = 50_000_000


class EnspromptError(Exception):
    """The base of our errors. The command line prints these without a traceback."""


class InputError(EnspromptError, ValueError):
    """An argument, an example or a file is wrong."""


class MissingExtraError(EnspromptError, ImportError):
    """A feature needs a package that is not installed."""


class ModelError(EnspromptError, RuntimeError):
    """A model cannot be loaded, or a call to it failed."""


class CutOffError(ModelError):
    """A reply reached the token limit before it began its answer."""


class RefusalError(ModelError):
    """The model, or a filter in front of it, refused one prompt."""


class ServiceError(ModelError):
    """A call failed whatever its prompt: a timeout, a rate limit or a fault of the server."""


class ModelUnavailableError(ModelError):
    """Every call will fail like this one: a bad key, an unknown model, no quota or no server."""


def require(extra: str, *modules: str) -> None:
    """Raise unless the modules that an extra brings are installed. Imports none of them."""
    for module in modules:
        if find_spec(module) is None:
            raise MissingExtraError(
                f'{module} is not installed. Run: pip install "ensprompt-chains[{extra}]"'
            )


def check_text(length: int, what: str) -> None:
    """Refuse a field, a line or a query that is past the limit."""
    if length > MAX_CHARACTERS:
        raise InputError(f"{what} has over {MAX_CHARACTERS:,} characters. Shorten or split it.")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def unknown(what: str, name: object, valid: Iterable[object]) -> InputError:
    """The error for a name that is not among the valid ones."""
    return InputError(f"Unknown {what} {name!r}. Choose from: {', '.join(map(str, valid))}.")


def look_up(what: str, name: str, table: Mapping[str, T]) -> T:
    """`table[name]`, or an error that lists the table's names."""
    if name not in table:
        raise unknown(what, name, table)
    return table[name]


def given(options: Mapping[str, T | None]) -> dict[str, T]:
    """The options without those that are None, which stands for the default."""
    return {name: value for name, value in options.items() if value is not None}


def listed(option: Any) -> list[Any]:
    """The values of an option that takes one, several or None."""
    if isinstance(option, list | tuple):
        return list(option)
    return [] if option is None else [option]


def validated(what: str, model: type[M], fields: Mapping[str, object]) -> M:
    """A pydantic model from a user's values, or an error that names the wrong ones."""
    from pydantic import ValidationError

    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise explain_invalid(what, error) from None


def explain_invalid(what: str, error: "ValidationError") -> InputError:
    """Pydantic's report as short sentences, without the values, which may be secrets."""
    faults = [
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].removeprefix('Value error, ')}"
        for fault in error.errors()[:5]
    ]
    return InputError(f"{what} is not valid. {'; '.join(one.lstrip(': ') for one in faults)}")
