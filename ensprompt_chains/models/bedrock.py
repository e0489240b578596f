"""The backend of Amazon Bedrock, through its Converse API or its older one."""

import json
from collections.abc import Mapping
from typing import Any

from ensprompt_chains.answers.schemas import JsonSchema
from ensprompt_chains.errors import InputError
from ensprompt_chains.models.anthropic import ClaudeBackend
from ensprompt_chains.models.backend import Model
from ensprompt_chains.models.credentials import PLACEHOLDER_KEY, Servers
from ensprompt_chains.models.langchain import Options
from ensprompt_chains.models.schema_dialects import closed, with_bounds_described

_KEY_PAIR = ("aws_access_key_id", "aws_secret_access_key")


class BedrockBackend(ClaudeBackend):
    servers = Servers(
        r"bedrock-runtime(-fips)?\.[a-z]{2}(-[a-z]+)+-\d\.amazonaws\.com",
        ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL"),
    )
    incidental = (
        *("endpoint_url", "region_name", "config", "credentials_profile_name", "request_metadata"),
        # The client works these out from the model's name.
        *("provider", "supports_tool_choice_values", "beta_use_converse_api"),
    )

    @classmethod
    def _build(cls, provider: str, name: str, options: Options) -> Model:
        renamed = {{"base_url": "endpoint_url"}.get(key, key): options[key] for key in options}
        return super()._build(provider, name, renamed)

    @classmethod
    def _build_isolated(cls, provider: str, name: str, options: Options) -> Model:
        # ChatBedrock looks up an inference profile with a second client, which we cannot set up.
        looks_up = provider == "bedrock" and "application-inference-profile" in name
        if looks_up or options.get("credentials_profile_name"):
            raise InputError(
                "A profile would send this machine's AWS credentials to the server in the "
                "options. Name that server in AWS_ENDPOINT_URL_BEDROCK_RUNTIME."
            )
        own: Options = dict.fromkeys([*_KEY_PAIR, "aws_session_token"]) | {"api_key": ""} | options
        if not own["api_key"]:
            own |= {key: own[key] or PLACEHOLDER_KEY for key in _KEY_PAIR}
            own["config"] = _signing(own.get("config"))
        return cls._build(provider, name, own)

    def _defaults(self, max_tokens: int | None) -> Options:
        # boto3's clients are slow to build, so the final model takes these over.
        clients = {name: getattr(self.model, name) for name in ("client", "bedrock_client")}
        return super()._defaults(max_tokens) | clients

    @property
    def _thinking(self) -> Mapping[str, Any]:
        fields = self._setting("additional_model_request_fields") or {}
        return fields.get("thinking") or fields.get("reasoningConfig") or super()._thinking

    def _schema_options(self, schema: JsonSchema) -> Options:
        has_option = "output_config" in type(self.model).model_fields  # Only Converse does.
        if not (has_option and self._profile.get("structured_output")):
            return {}
        if (record := closed(schema)) is None:
            return {}
        named = {"name": "answer", "schema": json.dumps(with_bounds_described(record))}
        text_format = {"type": "json_schema", "structure": {"jsonSchema": named}}
        # This replaces the model's own `output_config`, which may set its effort.
        return {"output_config": (self.model.output_config or {}) | {"textFormat": text_format}}

    def _server(self) -> Options:
        uses_converse = getattr(self.model, "beta_use_converse_api", True)
        return {
            "provider": "bedrock_converse" if uses_converse else "bedrock",
            "server": self.model.client.meta.endpoint_url.rstrip("/"),
        }


def _signing(config: Any) -> Any:
    """Unless told how to sign, boto3 prefers the environment's bearer token to a key pair."""
    from botocore.config import Config

    signing = Config(signature_version="v4")
    return config.merge(signing) if isinstance(config, Config) else signing
