"""The schema of an answer: a class that pydantic can validate, or a JSON schema."""

import json
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, Self
from urllib.parse import unquote

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import WithDefaultSchema

from ..errors import InputError, explain_invalid

JsonSchema = dict[str, Any]
SchemaLike = type | Mapping[str, Any]

# docs/limits.md lists these with the other limits.
MAX_SCHEMA_DEPTH = 20
MAX_SCHEMA_FIELDS = 1_000
_TOO_DEEP = f"The schema is nested over {MAX_SCHEMA_DEPTH} levels deep. Flatten it."

#: Keywords that describe a value, and rule none out.
ANNOTATIONS = frozenset(
    {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"}
    | {"$schema", "$comment", "$defs", "definitions", "discriminator"}
)
_NAMED_SUBSCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_SUBSCHEMAS = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
)
# Keywords whose subschemas describe the same value as their parent, and not a field or an item.
_SAME_VALUE = ("anyOf", "oneOf", "allOf", "not", "if", "then", "else", "dependentSchemas")


class _WithEmptyDefaults(GenerateJsonSchema):
    """Also states the default of a field such as `Field(default_factory=list)`."""

    def get_default_value(self, schema: WithDefaultSchema) -> Any:
        factory: Any = schema.get("default_factory")
        return factory() if factory in (list, dict, set) else super().get_default_value(schema)


@dataclass(frozen=True)
class Schema:
    """A checked schema. It holds only data and the user's class, so it can be pickled."""

    json_schema: JsonSchema
    #: The class of the answers; None for plain dicts and lists.
    answer_type: type | None = None

    @classmethod
    def of(cls, schema: SchemaLike) -> Self:
        is_class = isinstance(schema, type)
        if not is_class and not isinstance(schema, Mapping):
            raise InputError(
                f"The schema is a {type(schema).__name__}. Give a pydantic class, or a JSON schema "
                "as a dict."
            )
        try:
            plain = (
                TypeAdapter(schema).json_schema(schema_generator=_WithEmptyDefaults)
                if isinstance(schema, type)
                else dict(schema)
            )
            _check_size(plain)
            plain = json.loads(json.dumps(plain, allow_nan=False))
        except InputError:
            raise
        except RecursionError:
            raise InputError(_TOO_DEEP) from None
        except (PydanticUserError, TypeError, ValueError) as error:
            raise InputError(f"The schema cannot be written as JSON: {error}") from None
        _check_meaning(plain)
        if "$ref" in plain and plain.keys() <= {"$ref", *ANNOTATIONS}:  # As for a recursive class.
            plain = {**resolve(plain.pop("$ref"), plain), **plain}
        return cls(plain, schema if isinstance(schema, type) else None)

    def validator(self) -> Callable[[Any], Any]:
        """A function from a JSON value to the answer. It raises a ValueError that says why not."""
        if self.answer_type is not None:
            adapter: TypeAdapter[Any] = TypeAdapter(self.answer_type)

            def as_instance(value: Any) -> Any:
                try:
                    return adapter.validate_json(json.dumps(value))
                except ValidationError as error:
                    raise explain_invalid("The reply", error) from None

            return as_instance

        from jsonschema.exceptions import best_match
        from referencing import Registry

        # With a registry of its own, it fetches nothing.
        checker = _validator_class(self.json_schema)(self.json_schema, registry=Registry())

        def as_data(value: Any) -> Any:
            if fault := best_match(checker.iter_errors(value)):
                raise ValueError(f"The reply is not valid. {fault.json_path}: {fault.message:.300}")
            return _with_defaults(value, self.json_schema, self.json_schema)

        return as_data


def _with_defaults(value: Any, schema: Any, root: JsonSchema) -> Any:
    """A valid value with the default of each field that it leaves out, as a class would give it."""
    if not isinstance(schema, dict) or not isinstance(value, dict | list):
        return value
    if "$ref" in schema:
        return _with_defaults(value, resolve(schema["$ref"], root), root)
    branches = [one for one in schema.get("anyOf", ()) if one != {"type": "null"}]
    if len(branches) == 1:
        return _with_defaults(value, branches[0], root)
    if isinstance(value, list):
        return [_with_defaults(one, schema.get("items"), root) for one in value]
    fields = schema.get("properties", {})
    filled = {
        name: _with_defaults(one, fields.get(name, schema.get("additionalProperties")), root)
        for name, one in value.items()
    }
    return filled | {
        name: deepcopy(one["default"])
        for name, one in fields.items()
        if name not in value and isinstance(one, dict) and one.get("default") is not None
    }


def subschemas(schema: Any) -> Iterator[JsonSchema]:
    """A schema and all those written inside it. References are not followed."""
    if isinstance(schema, dict):
        yield schema
        for child in _children(schema):
            yield from subschemas(child)


def is_object(schema: JsonSchema) -> bool:
    kind = schema.get("type", "object" if "properties" in schema else None)
    return "object" in (kind if isinstance(kind, list) else [kind])


def names_its_fields(schema: JsonSchema) -> bool:
    """Whether an object is a record, and not a map whose keys the model chooses."""
    is_open = schema.get("additionalProperties", False) is not False
    is_complete = set(schema.get("required", ())) <= set(schema.get("properties", ()))
    return "properties" in schema and is_complete and not is_open


def resolve(reference: str, root: JsonSchema) -> Any:
    """What a `$ref` such as `#/$defs/Item` points to."""
    start, *path = unquote(reference).split("/")
    found: Any = root if start == "#" else None
    for step in path:
        parts = dict(enumerate(found)) if isinstance(found, list) else found
        named = {str(key): one for key, one in parts.items()} if isinstance(parts, dict) else {}
        found = named.get(step.replace("~1", "/").replace("~0", "~"))
    if not isinstance(found, dict):
        raise InputError(
            f"The schema refers to {reference!r}, which is not part of it. Put that schema under "
            '"$defs", and refer to it as "#/$defs/NAME".'
        )
    return found


def _children(schema: JsonSchema) -> Iterator[Any]:
    for keyword, value in schema.items():
        if keyword in _NAMED_SUBSCHEMAS and isinstance(value, dict):
            yield from value.values()
        elif keyword in _SUBSCHEMAS:
            yield from value if isinstance(value, list) else [value]


def _check_size(schema: JsonSchema) -> None:
    level, fields = [schema], 0
    for _ in range(MAX_SCHEMA_DEPTH):
        fields += sum(len(one.get("properties") or ()) for one in level)
        if fields > MAX_SCHEMA_FIELDS:
            raise InputError(
                f"The schema has over {MAX_SCHEMA_FIELDS:,} fields. Ask for fewer in each call."
            )
        level = [child for one in level for child in _children(one) if isinstance(child, dict)]
    if level:
        raise InputError(_TOO_DEEP)


def _check_meaning(schema: JsonSchema) -> None:
    from jsonschema import SchemaError

    validator = _validator_class(schema)
    try:
        validator.check_schema(schema)
    except SchemaError as error:
        raise InputError(
            f"The schema is not valid. {error.json_path}: {error.message:.300}"
        ) from None
    # JSON Schema ignores unknown keywords, so {"city": "string"} would accept any reply.
    is_composed = "type" not in schema and schema.keys() & {"$ref", "anyOf", "oneOf", "allOf"}
    if not (is_composed or is_object(schema) or "array" in schema.get("type", ())):
        raise InputError(
            'The schema does not describe an object or a list. Give one such as {"type": '
            '"object", "properties": {"city": {"type": "string"}}}.'
        )
    _check_references(schema)


def _check_references(root: JsonSchema) -> None:
    """Each must resolve. A loop must pass through a field or an item, or validation never ends."""
    leads_to: dict[int, list[int]] = {}
    references: dict[int, str] = {}
    pending = [root]
    while pending:
        schema = pending.pop()
        if not isinstance(schema, dict) or id(schema) in leads_to:
            continue
        same_value = list(_children({key: schema[key] for key in _SAME_VALUE if key in schema}))
        if "$ref" in schema:
            references[id(schema)] = reference = str(schema["$ref"])
            same_value.append(resolve(reference, root))
        leads_to[id(schema)] = list(map(id, same_value))
        pending += [*same_value, *_children(schema)]
    try:
        TopologicalSorter(leads_to).prepare()
    except CycleError as error:
        reference = next(references[one] for one in error.args[1] if one in references)
        raise InputError(
            f"The schema's reference {reference!r} leads only back to itself. A schema may refer "
            'to itself from a field or an item: put the reference under "properties" or "items".'
        ) from None


def _validator_class(schema: JsonSchema) -> Any:
    from jsonschema import Draft202012Validator, validators

    return validators.validator_for(schema, default=Draft202012Validator)
