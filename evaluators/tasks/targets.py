"""From a column of targets to the task's kind of answer, and to each row's right answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from typing import Any, NamedTuple

from ensprompt_chains import AnswerKind, InputError, extract_answer, unify_labels
from ensprompt_chains.answers.kinds import ANSWER_KINDS
from ensprompt_chains.answers.objects import read_object, read_tool_calls, to_json
from ensprompt_chains.answers.schemas import JsonSchema, Schema
from ensprompt_chains.classification.label_sets import separator_of
from ensprompt_chains.classification.separators import is_named, split
from ensprompt_chains.files.messages import read_message, role_of, tool_calls_in
from ensprompt_chains.files.typos import typo_warnings
from ensprompt_chains.files.values import written_in
from ensprompt_chains.prompts.values import plain_json
from evaluators.metrics.named import load_metric
from evaluators.tasks.answer_kinds import infer_kind, rating_values
from evaluators.tasks.options import TaskOptions
from evaluators.tasks.schemas import schema_for, schema_summary
from evaluators.tasks.structures import structured_kind

_RATING_NAMES = {"rating", "score", "stars", "grade"}
_LABELS_SHOWN, _SCHEMA_SHOWN = 12, 300


class Target(NamedTuple):
    """One row's answer."""

    #: As the row shows it when it is an example: text, or an object that appears as JSON.
    shown: Any
    #: Each right answer, as text.
    accepted: tuple[str, ...]
    #: As a user's metric gets it, if that is not as text.
    given: Any = None


@dataclass(frozen=True)
class Answers:
    kind: AnswerKind | None
    targets: list[Target]
    labels: tuple[str, ...] = ()
    schema: JsonSchema | None = None
    column: str = field(default="", kw_only=True)
    warnings: Sequence[str] = field(default=(), kw_only=True)

    def canonical(self, text: str) -> str:
        """A right answer as `extract_answer` would give it."""
        if self.kind in (None, "text", "code", "label") or ANSWER_KINDS[self.kind].from_value:
            return text
        if (target := extract_answer(text, self.kind)) is None:
            raise _unreadable(text, self.column, self.kind)
        return target

    def __str__(self) -> str:
        details = ""
        if self.schema is not None:
            details = schema_summary(self.schema)
            if len(details) > _SCHEMA_SHOWN:
                details = details[:_SCHEMA_SHOWN].rpartition(", ")[0] + ", ...} (see the recipe)"
        elif self.kind == "rating":
            details = f"{self.labels[0]} to {self.labels[-1]}"
        elif self.kind in ("label", "label_set"):
            more = len(self.labels) - _LABELS_SHOWN
            details = ", ".join(self.labels[:_LABELS_SHOWN]) + f" and {more} more" * (more > 0)
        return (
            self.column
            + f", read as {self.kind}" * bool(self.kind)
            + f": {details}" * bool(details)
        )


def settle_answers(
    given: Sequence[Any],
    questions: Sequence[object],
    known: Sequence[Any],
    column: str,
    options: TaskOptions,
) -> Answers:
    """`known` are the answers of a prompt's own examples, which are labels too."""
    values = list(map(_plain, given))
    kind = options.kind or ("object" if options.json_schema is not None else None)
    is_read = not any(load_metric(one).takes_whole_reply for one in options.metrics[:1])
    if kind in ("object", "tool_calls", "label_set") or (kind is None and is_read):
        values = _with_json_read(values, column, is_certain=kind is not None)
    # An answer that recurs only with its own question is no sign of a label.
    distinct = list({question: i for i, question in enumerate(questions)}.values())
    if kind is None and is_read:
        kind = structured_kind([values[i] for i in distinct], column)
    if kind != "object":
        options.refuse("json_schema", because=f"the answers are read as {kind}")
    if kind == "label_set":
        return _label_sets(values, questions, known, column)
    if kind in ("object", "tool_calls"):
        targets = [_structure(one, kind, column) for one in values]
        is_held = kind == "object" and not options.cot  # Reasoning comes before the object.
        schema = schema_for([t.given for t in targets], options.json_schema) if is_held else None
        if schema and options.json_schema is not None:
            targets = _with_defaults(targets, schema)
        return Answers(kind, targets, schema=schema, column=column)
    targets = [_one_of(value, column) for value in values]
    if kind is None and is_read:
        kind = _inferred([targets[i].shown for i in distinct], column, options)
        others = (text for one in targets for text in one.accepted[1:])
        if kind != "label" and any(extract_answer(text, kind) is None for text in others):
            kind = "text"  # As for ["1969", "the summer of the moon landing"].
    return _with_labels(kind, targets, list(map(str, known)), column)


def _plain(value: Any) -> Any:
    """Messages give way to the reply in them, and other objects to JSON's types."""
    if isinstance(value, str):
        return value.strip()
    turns = value if isinstance(value, list) else [value]
    if turns and all(map(role_of, turns)):
        replies = [one for one in map(read_message, turns) if one.role == "assistant"]
        if replies:
            return replies[0].calls or replies[0].text
    is_object = hasattr(value, "model_dump") or is_dataclass(value)
    is_structure = is_object or isinstance(value, Mapping | list | tuple | set)
    return plain_json(value) if is_structure else value


def _with_json_read(values: list[Any], column: str, *, is_certain: bool) -> list[Any]:
    """Targets that are JSON text, as in a chat log, as the values that they spell."""
    read = [one if not isinstance(one, str) else _json_in(one) for one in values]
    texts = [one for one in read if isinstance(one, str)]
    if is_certain or not texts or any(map(tool_calls_in, read)):
        return read
    if len(texts) <= len(values) / 10 and any(isinstance(one, dict) for one in read):
        raise InputError(
            f"The answers in {column!r} are JSON, except for {len(texts)} such as "
            f"{texts[0]!r:.80}. Correct those, or pass --kind text to match every answer as typed."
        )
    return values


def _json_in(text: str) -> Any:
    bare = extract_answer(text, "text") or "" if text.startswith("```") else text
    value = written_in(bare)
    return text if value is None else value


def _structure(value: Any, kind: AnswerKind, column: str) -> Target:
    if kind == "tool_calls" and isinstance(value, str):
        return Target(value, ("[]",), [])
    canonical = read_tool_calls(value) if kind == "tool_calls" else read_object(value)
    if canonical is None or isinstance(value, str):
        raise _unreadable(value, column, kind)
    value = tool_calls_in(value) if kind == "tool_calls" else value
    return Target(value, (canonical,), value)


def _with_defaults(targets: list[Target], schema: JsonSchema) -> list[Target]:
    """A validated object has its schema's defaults, and a chain's plain JSON may not."""
    complete = Schema(schema).validator()
    whole = [complete(one.given) for one in targets]
    return [
        Target(one.shown, (to_json(value, sort_keys=True), *one.accepted), value)
        for one, value in zip(targets, whole, strict=True)
    ]


def _label_sets(
    values: Sequence[Any], questions: Sequence[object], known: Sequence[Any], column: str
) -> Answers:
    if odd := [one for one in values if isinstance(one, dict)]:
        raise _unreadable(odd[0], column, "label_set")
    texts = [str(one) for one in (*values, *known) if not isinstance(one, list)]
    separator = separator_of(texts, column)
    lists = [
        list(map(str, one)) if isinstance(one, list) else split(str(one), separator)
        for one in (*values, *known)
    ]
    unified = iter(unify_labels(label for one in lists for label in one))
    lists = [[next(unified) for _ in one] for one in lists]
    labels = tuple(sorted({label for one in lists for label in one}))
    if not labels:
        raise InputError(f"The column {column!r} has no labels. Name another with --target.")
    sets = [sorted(set(one)) for one in lists[: len(values)]]
    if max(map(len, sets)) == 1:  # A row for each label of a question.
        together: dict[object, set[str]] = {}
        for question, one in zip(questions, sets, strict=True):
            together.setdefault(question, set()).update(one)
        sets = [sorted(together[question]) for question in questions]
    show = ANSWER_KINDS["label_set"].show
    targets = [Target(show(one), (to_json(one),), one) for one in sets]
    return Answers("label_set", targets, labels, column=column)


def _one_of(value: Any, column: str) -> Target:
    """A single answer, or a list of which any is right."""
    listed = value if isinstance(value, list) else [value]
    texts = [to_json(one) if isinstance(one, dict | list) else str(one).strip() for one in listed]
    if not texts or not all(texts):
        raise InputError(
            f"The column {column!r} holds {value!r:.60}. Give each row at least one answer, or "
            "pass --kind label_set if a row may have no label."
        )
    return Target(texts[0], tuple(texts), None if isinstance(value, str | dict) else value)


def _inferred(texts: list[str], column: str, options: TaskOptions) -> AnswerKind:
    try:
        kind = infer_kind(texts)
    except InputError:
        if any(map(callable, options.metrics[:1])):  # It can judge unclear answers as they are.
            return "text"
        raise
    is_numeric = kind in ("number", "label") and all(
        text.lstrip("-").replace(".", "", 1).isdecimal() for text in texts
    )
    if not is_numeric:
        return kind
    scale = rating_values(texts)
    is_rated = len(scale) > 2 and (is_named(column, _RATING_NAMES) or scale == tuple("12345"))
    return "rating" if is_rated or "mae" in options.metrics else kind


def _with_labels(
    kind: AnswerKind | None, targets: list[Target], known: list[str], column: str
) -> Answers:
    """For a closed set, its labels, to which the targets are respelled."""
    texts = [text for target in targets for text in target.accepted]
    answers = Answers(kind, targets, column=column)
    if kind == "number":
        return Answers(kind, targets, rating_values(texts), column=column)
    if kind == "rating":
        scale = sorted(set(map(answers.canonical, set(texts))), key=float)
        return Answers(kind, targets, tuple(scale), column=column)
    if kind not in ("label", "yes_no"):
        return answers
    unified = unify_labels([*texts, *known])
    spelled = dict(zip(texts, unified, strict=False))
    targets = [
        Target(spelled[one.shown], tuple(spelled[text] for text in one.accepted), one.given)
        for one in targets
    ]
    labels = sorted(set(unified), reverse=kind == "yes_no")
    return Answers(kind, targets, tuple(labels), column=column, warnings=typo_warnings(unified))


def _unreadable(value: Any, column: str, kind: AnswerKind) -> InputError:
    return InputError(
        f"The answer {value!r:.100} in the column {column!r} cannot be read as {kind}. "
        "Correct it, or choose another kind of answer with --kind."
    )
