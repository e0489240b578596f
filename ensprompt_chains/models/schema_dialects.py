"""The parts of JSON Schema that providers take. A reply is still validated against the whole."""

import re
from copy import deepcopy
from typing import Any

from ensprompt_chains.answers.schemas import JsonSchema, is_object, names_its_fields, subschemas

# OpenAI's strict mode, as its guide to structured outputs gives it.
_STRICT_KEYWORDS = frozenset(
    {"type", "title", "description", "enum", "const", "anyOf", "$ref", "$defs", "properties"}
    | {"required", "additionalProperties", "items", "minItems", "maxItems", "pattern", "format"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
)
_STRICT_FORMATS = frozenset(
    {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
)
_MAX_STRICT_DEPTH = 10
_MAX_ENUM_VALUES = 1_000
_MAX_CHARACTERS = 120_000
_LARGE_ENUM, _MAX_LARGE_ENUM_CHARACTERS = 250, 15_000

_BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems"),
)


def closed(schema: JsonSchema) -> JsonSchema | None:
    """The schema with no room for unnamed fields; None if it needs some, or is not an object."""
    schema = deepcopy(schema)
    objects = list(filter(is_object, subschemas(schema)))
    if not is_object(schema) or not all(map(names_its_fields, objects)):
        return None
    for one in objects:
        one.setdefault("type", "object")
        one["additionalProperties"] = False
    return schema


def with_bounds_described(schema: JsonSchema) -> JsonSchema:
    """Bedrock refuses bounds on numbers, texts and lists, so they move to the descriptions."""
    schema = deepcopy(schema)
    for one in subschemas(schema):
        if bounds := [f"{name}: {one.pop(name)}" for name in _BOUNDS if name in one]:
            one["description"] = f"{one.get('description', '')} ({', '.join(bounds)})".lstrip()
    return schema


def response_format(schema: JsonSchema) -> dict[str, Any]:
    """OpenAI's form. Strict mode writes every field, so it is used only if all are required."""
    strict = closed(schema)
    if strict and not (all(map(_is_strict, subschemas(strict))) and _fits_strict_mode(strict)):
        strict = None
    name = re.sub(r"[^\w-]", "_", schema.get("title") or "answer", flags=re.A)[:64]
    fields = {"name": name, "schema": strict or schema, "strict": bool(strict)}
    return {"type": "json_schema", "json_schema": fields}


def _is_strict(schema: JsonSchema) -> bool:
    return (
        schema.keys() <= _STRICT_KEYWORDS
        and ("format" not in schema or schema["format"] in _STRICT_FORMATS)
        and set(schema.get("required", ())) == set(schema.get("properties", ()))
        and (len(schema) == 1 if "$ref" in schema else bool(schema.keys() & {"type", "anyOf"}))
    )


def _fits_strict_mode(schema: JsonSchema) -> bool:
    """Its limit of 5,000 fields is above our own."""
    parts = list(subschemas(schema))
    enums = [one["enum"] for one in parts if "enum" in one]
    names = [name for one in parts for key in ("properties", "$defs") for name in one.get(key, ())]
    constants = [one["const"] for one in parts if "const" in one]
    return (
        "anyOf" not in schema
        and _depth(schema) <= _MAX_STRICT_DEPTH
        and sum(map(len, enums)) <= _MAX_ENUM_VALUES
        and sum(map(_characters, [names, constants, *enums])) <= _MAX_CHARACTERS
        and all(
            len(one) <= _LARGE_ENUM or _characters(one) <= _MAX_LARGE_ENUM_CHARACTERS
            for one in enums
        )
    )


def _depth(schema: Any) -> int:
    """Of objects within objects. References are not followed, as they may be recursive."""
    if not isinstance(schema, dict):
        return 0
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), schema.get("items")]
    return is_object(schema) + max(map(_depth, inner))


def _characters(values: list[Any]) -> int:
    return sum(len(str(one)) for one in values)
