"""The OpenAI client inside a LangChain model."""

from typing import Any


def client_of(model: Any, *, sync: bool = False) -> Any:
    """Every model has the async one. Some integrations keep only its `completions` resource."""
    if sync:
        return model.root_client or model.client._client
    return model.root_async_client or model.async_client._client


def host_of(model: Any) -> str:
    return str(client_of(model).base_url.host)
