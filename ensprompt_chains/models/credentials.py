"""Which key a server may get.

The environment's credentials go only to their provider over HTTPS, or to a server that the
environment names. Options may come from someone else's study file, so they cannot widen that.
"""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import SecretStr

from ensprompt_chains.errors import InputError

KEYS_VARIABLE = "ENSPROMPT_API_KEYS"
#: For a client that would otherwise look for a key in the environment.
PLACEHOLDER_KEY = "unused"
HOW_TO_GIVE_A_KEY = (
    f"A server of your own gets only the key given for it: set {KEYS_VARIABLE} to "
    "'BASE_URL=KEY', or pass api_key."
)

_ADDRESS_NAME = re.compile(r"(^|_)(base_?url|url|uri|base|endpoint|host|server|client_options)$")
_TRANSPORT_NAME = re.compile(r"prox(y|ies)$|^(verify|ssl|mounts|uds)")
# Clients put these into a host name.
_REGION_NAME = re.compile(r"location|region(_name)?")
# An address in these is told to the model, and gets no key.
_CONTENT_NAME = re.compile(r"mcp_servers|tools|(request_)?metadata|response_format|.*schema|format")


class Servers(NamedTuple):
    """The servers that the environment's credentials are meant for."""

    #: A pattern of the provider's own host names.
    hosts: str | None = None
    #: The variables that can name another server, in the order that the client reads them.
    variables: tuple[str, ...] = ()

    @classmethod
    def by_convention(cls, provider: str) -> "Servers":
        endings = ("API_BASE", "BASE_URL", "API_URL", "ENDPOINT", "HOST")
        stems = dict.fromkeys([provider.upper(), provider.upper().removesuffix("AI")])
        return cls(None, tuple(f"{stem}_{ending}" for stem in stems for ending in endings))

    @property
    def named(self) -> list[str]:
        return [address for name in self.variables if (address := os.environ.get(name))]

    def is_official(self, address: str) -> bool:
        # A pattern for the whole address, as clients differ in how they parse an odd one.
        return bool(self.hosts and re.fullmatch(rf"https://({self.hosts})(:443)?(/.*)?", address))

    def receive(self, options: Mapping[str, Any]) -> bool:
        """Whether a call with these options reaches one of them, and no one else."""
        named = set(map(_normalized, self.named))
        addresses = _addresses(options)
        return not _can_be_intercepted(options, addresses or self.named) and all(
            self.is_official(address) or _normalized(address) in named for address in addresses
        )


def bound_key(options: Mapping[str, Any]) -> str | None:
    """The key that the user has bound to the one address that these options name."""
    addresses = _addresses(options)
    if len(set(addresses)) != 1 or _can_be_intercepted(options, addresses):
        return None
    pairs = [entry.partition("=") for entry in os.environ.get(KEYS_VARIABLE, "").split()]
    if not all(key and "://" in address for address, _, key in pairs):
        raise InputError(
            f"{KEYS_VARIABLE} must look like 'http://localhost:8000/v1=KEY', with spaces between "
            "several."
        )
    return {_normalized(address): key for address, _, key in pairs}.get(_normalized(addresses[0]))


def pop_key(options: dict[str, Any]) -> Any:
    """The given key, under any of its names. Clients take a blank one to mean the environment's."""
    given = [options.pop(name) for name in list(options) if re.fullmatch(r"(\w+_)?api_key", name)]
    texts = (key.get_secret_value() if isinstance(key, SecretStr) else key for key in given)
    return next(filter(None, (key.strip() if isinstance(key, str) else key for key in texts)), None)


def custom_header_names(variable: str) -> list[str]:
    """The headers that a client adds from a variable of `Name: value` lines."""
    lines = os.environ.get(variable, "").split("\n")
    return [line.partition(":")[0].strip() for line in lines if ":" in line]


def _addresses(options: Mapping[str, Any]) -> list[str]:
    return [
        value
        for name, value in _flattened(options)
        if isinstance(value, str) and value and _ADDRESS_NAME.search(name)
    ]


def _can_be_intercepted(options: Mapping[str, Any], addresses: list[str]) -> bool:
    is_encrypted = all(address.startswith("https://") for address in addresses)
    return any(
        # The client's own proxy option tunnels HTTPS, and the certificate is still checked.
        (_TRANSPORT_NAME.search(name) and not (is_encrypted and name.endswith("_proxy")))
        or (_REGION_NAME.fullmatch(name) and not re.fullmatch(r"[\w-]*", str(value)))
        for name, value in _flattened(options)
        if value is not None
    )


def _flattened(options: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    for given, value in options.items():
        name = str(given).lower().replace("-", "_")
        if not _CONTENT_NAME.fullmatch(name):
            yield name, value
            if isinstance(value, Mapping):
                yield from _flattened(value)


def _normalized(address: str) -> str:
    """The path counts, since a gateway can serve many accounts on one host."""
    return (address if "://" in address else f"http://{address}").rstrip("/")
