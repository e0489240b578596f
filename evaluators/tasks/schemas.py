"""The JSON schema of a task whose answers are objects."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ensprompt_chains import InputError
from ensprompt_chains.answers.objects import to_json
from ensprompt_chains.answers.schemas import JsonSchema, Schema, SchemaLike

# An object with more names than this is taken for a map, whose keys are data.
_MAX_PROPERTIES = 200
_LITERAL = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?|true|false", re.IGNORECASE | re.ASCII)
_TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
}


def schema_for(targets: Sequence[Any], given: SchemaLike | str | None) -> JsonSchema:
    """The given schema, which every target must fit, or else the narrowest of plain types."""
    if given is None:
        return Schema.of(_inferred(targets)).json_schema
    schema = Schema(Schema.of(_read(given)).json_schema)
    check = schema.validator()
    for target in targets:
        try:
            check(target)
        except ValueError as error:
            raise InputError(
                f"The answer {to_json(target):.100} does not fit the schema, so no reply could be "
                f"right. {str(error).partition('. ')[2]}. Correct one of them."
            ) from None
    return schema.json_schema


def with_types(objects: Sequence[Any], given: SchemaLike | str | None) -> list[Any]:
    """Cells as the numbers or booleans that a whole column spells, unless the schema wants text."""
    fields = {} if given is None else Schema.of(_read(given)).json_schema.get("properties", {})
    kept = {name for name, one in fields.items() if "string" in schema_summary(one)} | {
        name
        for one in objects
        if isinstance(one, dict)
        for name, cell in one.items()
        if not (isinstance(cell, str) and _LITERAL.fullmatch(cell))
    }
    return [
        {name: cell if name in kept else json.loads(cell.lower()) for name, cell in one.items()}
        if isinstance(one, dict)
        else one
        for one in objects
    ]


def _read(given: Any) -> Any:
    if not isinstance(given, str | os.PathLike):
        return given
    try:
        return json.loads(Path(given).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read the schema {given}: {error}. Give a JSON file.") from None


def _inferred(values: Sequence[Any]) -> JsonSchema:
    seen = set(map(type, values))
    if float in seen:
        seen.discard(int)
    if seen <= {type(None)}:  # Nothing shows what belongs here.
        return {}
    types = [name for kind, name in _TYPES.items() if kind in seen]
    schema: JsonSchema = {"type": types if types[1:] else types[0]}
    if list in seen:
        schema["items"] = _inferred([x for one in values if isinstance(one, list) for x in one])
    if dict in seen:
        schema |= _fields([one for one in values if isinstance(one, dict)])
    return schema


def _fields(objects: Sequence[dict[str, Any]]) -> JsonSchema:
    fields: dict[str, list[Any]] = {}
    for one in objects:
        for name, value in one.items():
            fields.setdefault(name, []).append(value)
    if len(fields) > _MAX_PROPERTIES:
        return {"additionalProperties": _inferred([x for one in fields.values() for x in one])}
    required = [
        name
        for name, values in fields.items()
        if len(values) == len(objects) and None not in values
    ]
    return {
        # Structured output spells an absent field as null.
        "properties": {
            name: _inferred(values if name in required else [*values, None])
            for name, values in fields.items()
        },
        "required": required,
        "additionalProperties": False,
    }


def schema_summary(schema: Any) -> str:
    """A schema in brief, such as `{city: string, days?: integer}`."""
    if not isinstance(schema, dict):
        return "any"
    if "properties" in schema:
        fields = (
            f"{name}{'?' * (name not in schema.get('required', ()))}: {schema_summary(one)}"
            for name, one in schema["properties"].items()
        )
        return f"{{{', '.join(fields)}}}"
    if "items" in schema:
        return f"[{schema_summary(schema['items'])}]"
    types = schema.get("type", "object" if "$ref" in schema else [])
    names = [
        *([types] if isinstance(types, str) else types),
        *map(schema_summary, schema.get("anyOf", ())),
    ]
    return "|".join(name for name in names if name != "null") or "any"
