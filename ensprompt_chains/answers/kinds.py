"""The kinds of answer: how each is parsed, asked for and compared with its target."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from ..errors import InputError, unknown
from .asides import answer_field
from .cleaning import Reply, clean_reply, first_code_block
from .code import is_code, same_code
from .final_answer import final_answer
from .finish_reasons import is_cut_off
from .label_sets import LabelSetReader, joined
from .labels import LabelFinder, OptionFinder
from .mentions import Finder
from .numbers import find_dates, find_numbers
from .objects import comparable_json, read_object, read_tool_calls, to_json
from .ratings import RatingFinder, scale_values

AnswerKind = Literal[
    "choice", "number", "yes_no", "date", "label", "text", "code",
    "rating", "label_set", "object", "tool_calls",
]  # fmt: skip
Choices = tuple[str, ...]

#: The kinds that a single field of a reply can hold. Text and code may be whole records.
_ONE_VALUE = ("choice", "number", "yes_no", "date", "label")
_YES_NO = LabelFinder({"yes": "yes", "true": "yes", "no": "no", "false": "no"})
_INLINE_CODE = re.compile(r"(?P<before>[A-Z][a-z][^`\n]*+)?`(?P<code>[^`\n]++)`\.?")
_CODE_PREAMBLE = re.compile(r"\A(?:Sure|Certainly|Here|The|You|Use|Run)\b[\w ,.!']*+:\s+")


class ParsedReply(NamedTuple):
    answer: str | None
    #: Whether the token limit ended the reply before its answer was complete.
    cut_off: bool


def _same_prose(answer: Any, target: Any) -> bool:
    """Equal apart from case, spacing, Unicode form and a final full stop."""
    texts = (unicodedata.normalize("NFKC", str(one)).casefold() for one in (answer, target))
    return answer is not None and len({" ".join(t.split()).removesuffix(".") for t in texts}) == 1


def _same_code(answer: Any, target: Any) -> bool:
    return answer is not None and same_code(str(answer), _unfenced(Reply(str(target))).text)


def _same_text(answer: Any, target: Any) -> bool:
    is_prose = not is_code(str(target)) and not is_code(str(answer))
    return _same_prose(answer, target) if is_prose else _same_code(answer, target)


def _same_object(answer: str, target: str) -> bool:
    return bool(comparable_json(json.loads(answer)) == comparable_json(json.loads(target)))


def _same_items(answer: str, target: str) -> bool:
    """Equal lists, apart from their order."""
    first, second = (Counter(map(comparable_json, json.loads(one))) for one in (answer, target))
    return first == second


def _show_json(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value)


def _show_labels(value: Any) -> str:
    return value if isinstance(value, str) else joined(list(map(str, value)))


class Kind(NamedTuple):
    #: From a cleaned reply and the choices to a canonical answer.
    parse: Callable[[Reply, Choices], ParsedReply]
    #: From the labels to the words that complete "Read the input and ...".
    instruction: Callable[[Sequence[str]], str]
    #: Whether an answer is right, given its target.
    matches: Callable[[Any, Any], bool] = _same_prose
    #: From a target, as the user's data has it, to its text in a prompt.
    show: Callable[[Any], str] = str
    #: For a kind whose answers are lists or dicts, from one to its canonical form, which is JSON.
    from_value: Callable[[Any, Choices], str | None] | None = None

    def value(self, answer: str | None) -> Any:
        """A canonical answer as a chain returns it."""
        return json.loads(answer) if self.from_value and answer is not None else answer


def _pick(reply: Reply, find: Finder, *, closed: bool) -> ParsedReply:
    return _parsed(final_answer(reply.text, find, closed=closed, cut_off=reply.cut_off), reply)


_option_finder = lru_cache(maxsize=256)(OptionFinder)


@lru_cache(maxsize=256)
def _label_finder(labels: Choices) -> Finder:
    find = LabelFinder({label: label for label in labels}).find
    return RatingFinder(find, values).find if (values := scale_values(labels)) else find


@lru_cache(maxsize=256)
def _number_finder(known_values: Choices) -> Finder:
    return RatingFinder(find_numbers, scale_values(known_values)).find


def _parse_choice(reply: Reply, options: Choices) -> ParsedReply:
    finder = _option_finder(options)
    if not reply.cut_off and reply.text in finder.by_text:
        return ParsedReply(finder.by_text[reply.text], cut_off=False)
    return _pick(reply, finder.find, closed=True)


def _parse_label(reply: Reply, labels: Choices) -> ParsedReply:
    if not labels:
        raise InputError("Reading a label needs the labels. Pass them as choices=[...].")
    if not reply.cut_off and reply.text and reply.text in labels:
        return ParsedReply(reply.text, cut_off=False)
    parsed = _pick(reply, _label_finder(labels), closed=True)
    if parsed.answer and "," in parsed.answer:  # "a, b, c" is not the label "a, b".
        listed = _label_set_reader(labels).read(reply.text.partition("\n")[0]) or set()
        if not listed.issubset(labels):
            return ParsedReply(None, cut_off=False)
    return parsed


def _unfenced(reply: Reply) -> Reply:
    """A reply's only block of code, if the prose before it just introduces it."""
    block = first_code_block(reply)
    if block and not first_code_block(Reply(block.after)):
        is_introduced = block.before.endswith(":") and "\n" not in block.before
        return block.code if is_introduced or not block.before else reply
    inline = _INLINE_CODE.fullmatch(reply.text.rstrip())
    return Reply(inline["code"]) if inline and not inline["before"] else reply


def _parse_text(reply: Reply, _: Choices) -> ParsedReply:
    text, cut_off = _unfenced(reply)
    return ParsedReply(text.rstrip() or None, cut_off)


def _parse_code(reply: Reply, _: Choices) -> ParsedReply:
    inline = _INLINE_CODE.fullmatch(reply.text.rstrip())
    if block := first_code_block(reply):
        # If the prompt opened the fence, the code comes before the one in the reply.
        is_closing = is_code(block.before) and not block.before.endswith((":", "."))
        reply = Reply(block.before) if is_closing else block.code
    elif inline and not is_code(f"{inline['before'] or ''}name"):
        reply = Reply(inline["code"])
    return ParsedReply(_CODE_PREAMBLE.sub("", reply.text).rstrip() or None, reply.cut_off)


def _parse_rating(reply: Reply, scale: Choices) -> ParsedReply:
    parsed, values = _pick(reply, _number_finder(scale), closed=False), scale_values(scale)
    is_off_scale = (
        parsed.answer and values and not min(values) <= float(parsed.answer) <= max(values)
    )
    return ParsedReply(None, cut_off=False) if is_off_scale else parsed


def _ask_for_rating(scale: Sequence[str]) -> str:
    values = scale_values(scale)
    return "answer with a rating" + (f" from {min(values):g} to {max(values):g}" if values else "")


_label_set_reader = lru_cache(maxsize=256)(LabelSetReader)


def _parse_label_set(reply: Reply, labels: Choices) -> ParsedReply:
    if not labels:
        raise InputError("Reading a set of labels needs the labels. Pass them as choices=[...].")
    found = _label_set_reader(labels).read(reply.text, cut_off=reply.cut_off)
    return _parsed(None if found is None else to_json(sorted(found)), reply)


def _label_set_of(value: Any, labels: Choices) -> str | None:
    if not isinstance(value, list | tuple | set | frozenset):
        return None
    return to_json(sorted({_label_set_reader(labels).spelled(str(one)) for one in value}))


def _parse_tool_calls(reply: Reply, _: Choices) -> ParsedReply:
    calls = read_tool_calls(reply.text) if reply.text else None
    return _parsed(None if reply.cut_off and calls == "[]" else calls, reply)


def _parsed(answer: str | None, reply: Reply) -> ParsedReply:
    return ParsedReply(answer, reply.cut_off and answer is None)


ANSWER_KINDS: dict[AnswerKind, Kind] = {
    "choice": Kind(_parse_choice, lambda _: "answer with the letter of the correct option"),
    "number": Kind(
        lambda reply, values: _pick(reply, _number_finder(values), closed=False),
        lambda _: "answer with a number",
    ),
    "yes_no": Kind(
        lambda reply, _: _pick(reply, _YES_NO.find, closed=True),
        lambda labels: f"answer {' or '.join(labels or ('yes', 'no'))}",
    ),
    "date": Kind(
        lambda reply, _: _pick(reply, find_dates, closed=False),
        lambda _: "answer with a date",
    ),
    "label": Kind(_parse_label, lambda labels: f"answer with one of: {', '.join(labels)}"),
    "text": Kind(_parse_text, lambda _: "give your answer", _same_text),
    "code": Kind(_parse_code, lambda _: "give your answer as code only", _same_code),
    "rating": Kind(_parse_rating, _ask_for_rating),
    "label_set": Kind(
        _parse_label_set,
        lambda labels: f"answer with all that apply of: {joined(labels)}",
        _same_items,
        _show_labels,
        _label_set_of,
    ),
    "object": Kind(
        lambda reply, _: _parsed(read_object(reply.text), reply),
        lambda _: "answer with JSON only",
        _same_object,
        _show_json,
        lambda value, _: read_object(value),
    ),
    "tool_calls": Kind(
        _parse_tool_calls,
        lambda _: "answer with the tool calls to make",
        _same_items,
        _show_json,
        lambda value, _: read_tool_calls(value),
    ),
}


def parse_reply(reply: Reply, kind: AnswerKind, choices: Choices, field: str = "") -> ParsedReply:
    is_a_choice = kind in ("label", "choice") and reply.text in choices  # Even if it looks odd.
    if not is_a_choice:
        reply = clean_reply(reply)
        reply = answer_field(reply, field) if kind in _ONE_VALUE else reply
    return ANSWER_KINDS[kind].parse(reply, choices)


def extract_answer(text: str, kind: AnswerKind, choices: Sequence[str] | None = None) -> str | None:
    """The answer that a reply gives, in canonical form, or None if it gives none.

    `choices` are the labels of a `label` or `label_set`, the option texts of a `choice` in order,
    or the values that a `number` or `rating` takes. The canonical form of a list or dict is JSON.
    """
    if kind not in tuple(ANSWER_KINDS):
        raise unknown("kind of answer", kind, ANSWER_KINDS)
    if not isinstance(text, str):
        raise InputError(
            f"The reply must be a string, not {type(text).__name__}. For a message, pass its .text."
        )
    listed = () if choices is None else tuple(choices)
    if isinstance(choices, str) or not all(isinstance(choice, str) for choice in listed):
        raise InputError('choices must be a list of strings, such as ["valid", "invalid"].')
    return parse_reply(Reply(text, is_cut_off(text)), kind, listed).answer
