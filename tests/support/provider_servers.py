"""Loopback servers that speak each provider's own API, for its real client package.

    with PROVIDERS["anthropic"]() as server:
        server.isolate(monkeypatch)
        server.respond = lambda prompt: Reply("It is", "length")
        compare("demo", server.spec, model_options=server.options)

`respond(prompt)` returns text, a `Reply`, `server.fault(NAME)` or a `Raw`.
"""

import json
import os
import struct
from base64 import b64encode
from contextlib import suppress
from functools import cache
from typing import ClassVar, NamedTuple
from zlib import crc32

from scripted_server import Raw, ScriptedServer, completion, error

from ensprompt_chains import load_model

with suppress(ImportError):  # Each Bedrock client would parse megabytes of the same JSON.
    from botocore.loaders import JSONFileLoader

    JSONFileLoader.load_file = staticmethod(cache(JSONFileLoader().load_file))

KEY = "k3y-for-the-test-server"
_PREFIXES = ("OPENAI_", "AZURE_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "AWS_", "OLLAMA_")
_STATUSES = {"key": 401, "model": 404, "busy": 429, "broken": 500, "too long": 400}
_SOON = {"retry-after-ms": 1}


class Reply(NamedTuple):
    text: str
    #: "stop", "length" or "refusal".
    ending: str = "stop"


def events(*items, named=False):
    lines = [
        (f"event: {item['type']}\n" if named else "") + f"data: {json.dumps(item)}\n\n"
        for item in items
    ]
    return Raw(200, "".join(lines).encode(), {"content-type": "text/event-stream"})


class ProviderServer(ScriptedServer):
    prefix: str
    name = "m"
    #: The provider's word for each of `Reply`'s endings.
    endings: ClassVar[dict]
    #: The variables that hold the provider's key, and that name its server.
    key_variable: str
    address_variable: str

    def __init__(self, respond=lambda prompt: "ok"):
        super().__init__(respond)
        self.root = self.url.removesuffix("/v1")

    @staticmethod
    def isolate(monkeypatch):
        """Keeps the developer's own keys, and the machine's cloud identity, out of the test."""
        for name in list(os.environ):
            if name.startswith((*_PREFIXES, "ENSPROMPT_API_KEYS", "LANGSMITH_GATEWAY")):
                monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
            monkeypatch.setenv(name, os.devnull)

    @property
    def spec(self):
        return f"{self.prefix}:{self.name}"

    @property
    def address(self):
        return self.root

    @property
    def settings(self):
        """The options other than the address and the key. Each call is tried once."""
        return {"max_retries": 0}

    @property
    def credentials(self):
        return {"api_key": KEY}

    @property
    def options(self):
        return {"base_url": self.address} | self.settings | self.credentials

    def load(self, name=None, **options):
        return load_model(f"{self.prefix}:{name or self.name}", **self.options | options)

    @property
    def sent(self):
        """The last request's token limit and temperature."""
        request = self.requests[-1]
        limit = request.get("max_tokens", request.get("max_completion_tokens"))
        return limit, request.get("temperature")

    def answer(self, path, request):
        reply = self.respond(self.prompt_of(request))
        if isinstance(reply, Raw):
            return reply
        text, ending = Reply(reply) if isinstance(reply, str) else reply
        streams = request.get("stream") or "stream" in path.lower()
        return (self.stream if streams else self.reply)(text, self.endings[ending])


class OpenAIServer(ProviderServer):
    prefix, key_variable, address_variable = "openai", "OPENAI_API_KEY", "OPENAI_BASE_URL"
    endings: ClassVar = {"stop": "stop", "length": "length", "refusal": "content_filter"}

    @property
    def address(self):
        return self.url

    def reply(self, text, ending):
        return completion(text, ending)

    def stream(self, text, ending):
        choices = [{"delta": {"role": "assistant", "content": piece}} for piece in text]
        choices.append({"delta": {"role": "assistant"}, "finish_reason": ending})
        return events(*({"choices": [{"index": 0, **one}]} for one in choices))

    def fault(self, name):
        if name == "quota":
            return error(429, "insufficient_quota")
        code = "context_length_exceeded" if name == "too long" else None
        return error(_STATUSES[name], code, **_SOON)


class AzureServer(OpenAIServer):
    prefix, key_variable = "azure_openai", "AZURE_OPENAI_API_KEY"
    address_variable = "AZURE_OPENAI_ENDPOINT"

    @property
    def address(self):
        return self.root

    @property
    def settings(self):
        return {"max_retries": 0, "api_version": "2024-10-21"}


class AnthropicServer(ProviderServer):
    prefix, key_variable, address_variable = "anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"
    name = "claude-haiku-4-5"
    endings: ClassVar = {"stop": "end_turn", "length": "max_tokens", "refusal": "refusal"}

    def reply(self, text, ending):
        content = [{"type": "text", "text": text}] if text else []
        message = {"id": "1", "type": "message", "role": "assistant", "model": self.name}
        usage = {"input_tokens": 50, "output_tokens": 2}
        return Raw(200, message | {"content": content, "stop_reason": ending, "usage": usage})

    def stream(self, text, ending):
        start = self.reply("", None).body
        deltas = [{"type": "text_delta", "text": piece} for piece in text]
        block = {"type": "text", "text": ""}
        return events(
            {"type": "message_start", "message": start},
            {"type": "content_block_start", "index": 0, "content_block": block},
            *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": ending}, "usage": start["usage"]},
            {"type": "message_stop"},
            named=True,
        )

    def fault(self, name):
        status, kind, message = {
            "key": (401, "authentication_error", "invalid x-api-key"),
            "model": (404, "not_found_error", "model: m"),
            "quota": (400, "invalid_request_error", "Your credit balance is too low to access it."),
            "busy": (429, "rate_limit_error", "This request would exceed the rate limit."),
            "broken": (529, "overloaded_error", "Overloaded"),
            "too long": (400, "invalid_request_error", "prompt is too long: 9 tokens > 8 maximum"),
        }[name]
        return Raw(status, {"type": "error", "error": {"type": kind, "message": message}}, _SOON)


class GeminiServer(ProviderServer):
    prefix, key_variable = "google_genai", "GOOGLE_API_KEY"
    address_variable, name = "GOOGLE_GEMINI_BASE_URL", "gemini-2.0-flash"
    endings: ClassVar = {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}

    @property
    def settings(self):
        return {"max_retries": 1}  # It counts attempts.

    @property
    def sent(self):
        config = self.requests[-1]["generationConfig"]
        return config.get("maxOutputTokens"), config.get("temperature")

    def prompt_of(self, request):
        return request["contents"][-1]["parts"][0]["text"]

    def reply(self, text, ending):
        content = {"content": {"role": "model", "parts": [{"text": text}]}} if text else {}
        usage = {"promptTokenCount": 50, "candidatesTokenCount": 2, "totalTokenCount": 52}
        candidate = content | ({"finishReason": ending} if ending else {})
        return Raw(200, {"candidates": [candidate], "usageMetadata": usage})

    def stream(self, text, ending):
        return events(
            *(self.reply(piece, None).body for piece in text), self.reply("", ending).body
        )

    def fault(self, name):
        exceeded = "You exceeded your current quota, please check your plan and billing details."
        status, word, message = {
            "key": (400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
            "model": (404, "NOT_FOUND", "models/m is not found for API version v1beta"),
            "quota": (429, "RESOURCE_EXHAUSTED", exceeded),
            "busy": (429, "RESOURCE_EXHAUSTED", exceeded),
            "broken": (503, "UNAVAILABLE", "The model is overloaded."),
            "too long": (400, "INVALID_ARGUMENT", "exceeds the maximum number of tokens allowed"),
        }[name]
        period = "Day" if name == "quota" else "Minute"
        details = [{"violations": [{"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel"}]}]
        body = {"code": status, "message": message, "status": word}
        return Raw(status, {"error": body | ({"details": details} if status == 429 else {})})


class BedrockServer(ProviderServer):
    prefix, key_variable = "bedrock_converse", "AWS_ACCESS_KEY_ID"
    address_variable, name = "AWS_ENDPOINT_URL", "us.amazon.nova-lite-v1:0"
    endings: ClassVar = {
        "stop": "end_turn",
        "length": "max_tokens",
        "refusal": "guardrail_intervened",
    }
    _usage: ClassVar = {"inputTokens": 50, "outputTokens": 2, "totalTokens": 52}

    @property
    def settings(self):
        return {"max_retries": 0, "region_name": "us-east-1"}

    @property
    def credentials(self):
        return {"aws_access_key_id": KEY, "aws_secret_access_key": "s3cret-for-the-test-server"}

    @property
    def sent(self):
        config = self.requests[-1].get("inferenceConfig", {})
        return config.get("maxTokens"), config.get("temperature")

    def prompt_of(self, request):
        return request["messages"][-1]["content"][0]["text"]

    def reply(self, text, ending):
        message = {"role": "assistant", "content": [{"text": text}] if text else []}
        body = {"output": {"message": message}, "stopReason": ending, "usage": self._usage}
        return Raw(200, body | {"metrics": {"latencyMs": 1}})

    def stream(self, text, ending):
        deltas = [{"contentBlockIndex": 0, "delta": {"text": piece}} for piece in text]
        frames = [
            self.frame("messageStart", {"role": "assistant"}),
            *(self.frame("contentBlockDelta", delta) for delta in deltas),
            self.frame("messageStop", {"stopReason": ending}),
            self.frame("metadata", {"usage": self._usage, "metrics": {"latencyMs": 1}}),
        ]
        return Raw(200, b"".join(frames), {"content-type": "application/vnd.amazon.eventstream"})

    @staticmethod
    def frame(name, body, kind="event"):
        """One message of AWS's binary event stream."""
        fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
        headers = b"".join(
            bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
            for key, value in fields.items()
        )
        payload = json.dumps(body).encode()
        prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        message = prelude + struct.pack(">I", crc32(prelude)) + headers + payload
        return message + struct.pack(">I", crc32(message))

    def fault(self, name):
        status, kind, message = {
            "key": (403, "UnrecognizedClient", "The security token included is invalid."),
            "model": (400, "Validation", "The provided model identifier is invalid."),
            "quota": (403, "AccessDenied", "You don't have access to the model."),
            "busy": (429, "Throttling", "Too many requests, please wait before trying again."),
            "broken": (424, "ModelError", "The model failed."),
            "too long": (400, "Validation", "Input is too long for requested model."),
        }[name]
        return Raw(status, {"message": message}, {"x-amzn-errortype": f"{kind}Exception"})


class BedrockInvokeServer(BedrockServer):
    """The older API, which takes each maker's own request."""

    prefix, name = "bedrock", "us.anthropic.claude-haiku-4-5-20251001-v1:0"
    endings, sent, reply = AnthropicServer.endings, ProviderServer.sent, AnthropicServer.reply
    prompt_of = ProviderServer.prompt_of

    def stream(self, text, ending):
        lines = AnthropicServer.stream(self, text, ending).body.splitlines()
        chunks = [b64encode(line[6:]).decode() for line in lines if line.startswith(b"data: ")]
        return Raw(200, b"".join(self.frame("chunk", {"bytes": chunk}) for chunk in chunks))


class OllamaServer(ProviderServer):
    prefix, key_variable, address_variable = "ollama", "OLLAMA_API_KEY", "OLLAMA_HOST"
    endings: ClassVar = {"stop": "stop", "length": "length"}

    @property
    def settings(self):
        return {}

    @property
    def sent(self):
        options = self.requests[-1]["options"]
        return options.get("num_predict"), options.get("temperature")

    def stream(self, text, ending):
        last = {"done": True, "done_reason": ending, "prompt_eval_count": 50, "eval_count": 2}
        lines = [
            {"model": self.name, "message": {"role": "assistant", "content": piece}} | rest
            for piece, rest in [*((piece, {"done": False}) for piece in text), ("", last)]
        ]
        return Raw(200, "".join(f"{json.dumps(line)}\n" for line in lines).encode())

    def fault(self, name):
        message = "the input length exceeds the context length" if name == "too long" else name
        return Raw((_STATUSES | {"quota": 402})[name], {"error": message})


PROVIDERS = {
    server.prefix: server
    for server in (
        *(OpenAIServer, AzureServer, AnthropicServer, GeminiServer),
        *(BedrockServer, BedrockInvokeServer, OllamaServer),
    )
}
