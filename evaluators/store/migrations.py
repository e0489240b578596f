"""Opens the stores of earlier releases. A migration is one transaction, so a kill loses nothing."""

import json
import re
import sqlite3
from typing import Any

from ensprompt_chains.models.registry import backend_for
from ensprompt_chains.models.secrets import is_secret
from evaluators.store.keys import ModelKey, Settings, digest

_TO_VERSION_2 = (
    "ALTER TABLE items ADD given_target TEXT",
    "ALTER TABLE models ADD fingerprint BLOB",
    "ALTER TABLE calls ADD fault TEXT",
    "ALTER TABLE calls ADD cut_off INTEGER",
    "ALTER TABLE calls ADD value TEXT",
    "ALTER TABLE calls ADD message TEXT",
    "ALTER TABLE calls ADD seconds REAL",
    "ALTER TABLE trials ADD fault TEXT",
    "ALTER TABLE trials ADD output TEXT",
    # Version 1 did not record whose fault an error was. It left the item out, except where `tune`
    # had marked the cell. Its scores stay as they were until the call is made again.
    "UPDATE calls SET fault = 'service' WHERE error IS NOT NULL",
    "UPDATE calls SET fault = 'rejected' WHERE error IS NOT NULL AND key IN (SELECT call FROM"
    " trials JOIN cells ON id = cell WHERE json_extract(info, '$.failing_is_wrong'))",
    "UPDATE trials SET fault = 'rejected' WHERE error IS NOT NULL",  # The prompt was too long.
    "PRAGMA user_version = 2",
)
_FLOAT32 = ("float32", "torch.float32", "None")
_PLAIN = (str, int, float, list, tuple, dict)
_API_KEY = re.compile(r".*api_key|token")
# Version 1 keyed on these too, though they cannot change a reply.
_INCIDENTAL = re.compile(
    r"class|name|stream.*|disable_streaming|require_finish_signal|output_version|"
    r"use_previous_response_id|openai_organization"
)


def migrate(database: sqlite3.Connection) -> None:
    def version() -> int:
        return int(database.execute("PRAGMA user_version").fetchone()[0])

    if version() != 1:
        return
    with database:
        database.execute("BEGIN IMMEDIATE")
        if version() != 1:  # Another process was quicker.
            return
        for statement in _TO_VERSION_2:
            database.execute(statement)
        for cell, text in database.execute("SELECT id, info FROM cells").fetchall():
            info = json.loads(text)
            variant = info["variant"]
            usual = f"{variant['format']}/{variant['selector']}" + "/cot" * variant["cot"]
            variant["name"] = variant["name"] or usual
            database.execute("UPDATE cells SET info = ? WHERE id = ?", [json.dumps(info), cell])


def is_version_1_model(model_id: bytes, stored: Settings, key: ModelKey) -> bool:
    """Whether a model that version 1 stored is the one that has this key now.

    Its id is a digest of all its fields, of which the store holds those that are no secret. So
    it can be given a fingerprint only when it is used again: with the live model's values in
    place of the stored ones, the digest must still be its id. Fields that an upgrade has added
    since then are not among the stored ones, and have no part.
    """
    if not key.is_known or "instance" in stored:
        return False
    live = _version_1_settings(key, stored)
    # These two change only blank replies, which are asked for again.
    live.pop("allow_empty", None)
    if (options := live.get("pipeline_kwargs") or {}).get("min_new_tokens") == 1:
        live["pipeline_kwargs"] = {n: v for n, v in options.items() if n != "min_new_tokens"}
    required = {name for name in live if name in key.settings or is_secret(name)}
    rebuilt = {
        name: stored[name] if name in stored and _INCIDENTAL.fullmatch(name) else live.get(name)
        for name in stored.keys() | required
    }
    return bool(live) and "fallbacks" not in key.settings and digest(rebuilt) == model_id


def stops_of_version_1(key: ModelKey) -> list[str]:
    """The stop strings that version 1 sent to a completion server, and that are no longer sent.

    It stored one such model for each set of them, so those models share no fingerprint.
    """
    backend = backend_for(key.model)
    was_sent = backend.continues_text(chat_prompt=False) and not backend.is_local
    worded = [stop for stop in key.stops if stop.strip()][:4]
    return worded if was_sent and "stop" not in key.settings else []


def _version_1_settings(key: ModelKey, stored: Settings) -> Settings:
    if stored["class"] == "Outline":  # A local model by name, whose settings were explicit already.
        settings = {name: value for name, value in key.settings.items() if name != "provider"}
        if settings.get("device") == "cpu" and "dtype" not in settings:  # float32, named or not.
            settings |= {n: v for n, v in stored.items() if "dtype" in n and v in _FLOAT32}
        return settings
    backend = backend_for(key.model)
    is_openai = key.settings.get("provider") == "openai"
    if type(backend.model).__name__ != stored["class"] and not is_openai:
        return {}
    settings = _version_1_fields(backend.model)
    if stored["class"] == "LocalModel":
        if backend.model.weights.checkpoint:  # It is given by name now, and must not be loaded.
            return {}
        # The pipeline's digest covers the weights, of which "weights" was a sample.
        settings["pipeline"] = _version_1_pipeline_digest(backend.model.pipeline)
        settings["weights"] = stored.get("weights")
    if stops := stops_of_version_1(key):
        settings["stop"] = stops
    if base_url := key.settings.get("openai_api_base"):
        settings["openai_api_base"] = base_url
    return settings | {name: key.settings[name] for name in backend.options.keys() & key.settings}


def _version_1_fields(model: Any) -> Settings:
    fields = {name: value for name, value in model if name not in ("metadata", "tags", "profile")}
    if hasattr(pipeline := fields.get("pipeline"), "tokenizer"):
        fields["pipeline"] = _version_1_pipeline_digest(pipeline)
    return {
        name: value
        for layer in (fields, model._identifying_params)
        for name, value in layer.items()
        if isinstance(value, _PLAIN) and not _API_KEY.fullmatch(name)
    }


def _version_1_pipeline_digest(pipeline: Any) -> str:
    import torch
    from xxhash import xxh3_128

    model, tokenizer = pipeline.model, pipeline.tokenizer
    settings = [
        model.config.to_json_string(),
        model.generation_config,
        [one for one in vars(pipeline).values() if isinstance(one, dict | str)],
        sorted(tokenizer.get_vocab().items()),
        tokenizer.special_tokens_map,
        tokenizer.chat_template,
    ]
    hasher = xxh3_128(ascii(settings).encode())
    for tensor in model.state_dict().values():
        if isinstance(tensor, torch.Tensor) and not tensor.is_meta:
            hasher.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return hasher.hexdigest()
