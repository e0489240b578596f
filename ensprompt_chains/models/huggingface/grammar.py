"""A JSON schema as a grammar for llguidance, with an object's keys in any order.

llguidance's own compiler fixes the order, so a model that follows its examples would lose each
key that it passed. Objects, and what holds them, are written here; it compiles all the rest.
"""

import json
from typing import Any

from ensprompt_chains.answers.schemas import (
    ANNOTATIONS,
    JsonSchema,
    is_object,
    names_its_fields,
    resolve,
    subschemas,
)

#: A rule's parameter has a bit for each key that has been written.
MAX_UNORDERED_FIELDS = 64
# Any usual spacing and indentation, but no endless run of it.
_SPACE = r" | ?(\r?\n){1,2}[ \t]{0,80}"
# What it cannot enforce, such as `uniqueItems`, is left to the validator.
_OPTIONS = {
    "lenient": True,
    "coerce_one_of": True,
    "whitespace_pattern": _SPACE,
    "json_allow_general_unicode_escapes": True,
}


def lark_grammar(schema: JsonSchema) -> str:
    writer = _Writer(schema)
    start = f"start: SPACE? {writer.rule_for(schema)}"
    return "\n".join([start, f"SPACE: /{_SPACE}/", *writer.rules])


class _Writer:
    def __init__(self, root: JsonSchema) -> None:
        self.root = root
        self.rules: list[str] = []
        self._names: dict[str, str] = {}

    def rule_for(self, schema: Any) -> str:
        """The name of the rule that matches a schema's values. Equal schemas share one."""
        if isinstance(schema, dict):
            schema = {key: one for key, one in schema.items() if key not in ANNOTATIONS}
        text = json.dumps(schema)
        if text not in self._names:
            name = self._names[text] = f"value{len(self._names)}"
            self.rules.append(f"{name}: {self._body(schema, name)}")
        return self._names[text]

    def _body(self, schema: Any, name: str) -> str:
        if not any(is_object(one) or "$ref" in one for one in subschemas(schema)):
            return self._compiled(schema)
        keywords, kind = schema.keys() - {"type"}, schema.get("type")
        if schema.keys() == {"$ref"}:
            return self.rule_for(resolve(schema["$ref"], self.root))
        if schema.keys() in ({"anyOf"}, {"oneOf"}):
            return " | ".join(map(self.rule_for, *schema.values()))
        if isinstance(kind, list):
            return " | ".join(self.rule_for(schema | {"type": one}) for one in kind)
        if kind == "array" and "items" in keywords <= {"items", "minItems", "maxItems"}:
            return self._array(schema)
        if (
            is_object(schema)
            and keywords <= {"properties", "required", "additionalProperties"}
            and names_its_fields(schema)
        ):
            if 0 < len(schema["properties"]) <= MAX_UNORDERED_FIELDS:
                return self._object(schema, name)
            schema = schema | {"type": "object", "additionalProperties": False}
        return self._compiled(schema)

    def _array(self, schema: JsonSchema) -> str:
        low, high = schema.get("minItems", 0), schema.get("maxItems")
        item = f"{self.rule_for(schema['items'])} SPACE?"
        times = f"{{{max(low - 1, 0)},{'' if high is None else high - 1}}}"
        items = item if high == 1 else f'{item} ("," SPACE? {item}){times}'
        return f'"[" SPACE? {"" if high == 0 else items if low else f"({items})?"} "]"'

    def _object(self, schema: JsonSchema, name: str) -> str:
        required = list(schema.get("required", ()))
        allowed = [key for key, one in schema["properties"].items() if one is not False]
        keys = list(dict.fromkeys([*required, *allowed]))
        members = [
            f'{_literal(key)} SPACE? ":" SPACE? {self.rule_for(schema["properties"][key])} SPACE? '
            f"{name}_rest::set_bit({bit}) %if bit_clear({bit})"
            for bit, key in enumerate(keys)
        ]
        is_whole = f" %if is_ones([0:{len(required)}])" if required else ""
        has_room = f"not(is_ones([0:{len(keys)}]))"
        self.rules += [
            f"{name}_member::_ : " + "\n  | ".join(members),
            f'{name}_rest::_ : "," SPACE? {name}_member::_ %if {has_room}\n  | "}}"{is_whole}',
        ]
        return f'"{{" SPACE? {name}_member::0x0' + ("" if required else ' | "{" SPACE? "}"')

    def _compiled(self, schema: Any) -> str:
        whole = {**(schema if isinstance(schema, dict) else {}), "x-guidance": _OPTIONS}
        if any("$ref" in one for one in subschemas(schema)):
            whole = json.loads(json.dumps(whole | {"$defs": {"root": self.root}}))
            for one in subschemas(whole):
                if "$ref" in one:
                    one["$ref"] = one["$ref"].replace("#", "#/$defs/root", 1)
        return f"%json {json.dumps(whole)}"


def _literal(key: str) -> str:
    """A Lark string that matches the key as JSON writes it."""
    return json.dumps(json.dumps(key, ensure_ascii=False), ensure_ascii=False)
