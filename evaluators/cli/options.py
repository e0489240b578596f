"""Options that several commands share, declared once."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from ensprompt_chains.errors import InputError, given


def _task(*names: str, help: str, **settings: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="Task", **settings)


def _model(*names: str, help: str, **settings: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="Model", **settings)


_KINDS = "choice, number, yes_no, date, label, text, code, rating, label_set, object or tool_calls."
METRICS_HELP = (
    "accuracy, macro_f1, micro_f1, field_f1, mae, brier, log_loss, chrf, bleu, comet[:CHECKPOINT], "
    "module:function or file.py:function. Repeatable; the first decides."
)

ExampleCount = Annotated[int, Option("--k", "-k", min=1, help="Examples per prompt.")]
Out = Annotated[Path | None, Option(help="A folder for replies, recipes and the report. Resumes.")]
MaxCalls = Annotated[int | None, Option(min=0, help="Stop after this many calls to the model.")]
Json = Annotated[bool, Option("--json", help="Print only JSON.")]


@dataclass
class TaskArguments:
    """The arguments of `load_task`."""

    data: Annotated[
        str,
        Argument(
            metavar="TASK_OR_FILE",
            help="A file, hf:NAME, demo, a benchmark such as csqa, or a direction such as de-en.",
        ),
    ]
    inputs: Annotated[list[str] | None, _task("--input", help="An input column. Repeatable.")] = (
        None
    )
    target: Annotated[str | None, _task(help="The column with the right answer.")] = None
    examples: Annotated[
        list[str] | None,
        _task(help="The pool; else other rows. Translation needs one, or two aligned files."),
    ] = None
    halve: Annotated[
        bool | None, _task(help="Keep half the rows as examples; by default, of over 200 rows.")
    ] = None
    instructions: Annotated[
        list[str] | None,
        _task(
            "--instruction", help="The text that opens the prompt. To compare several: LABEL=TEXT."
        ),
    ] = None
    choices: Annotated[str | None, _task(help="The column that lists the options.")] = None
    kind: Annotated[str | None, _task(help=_KINDS)] = None
    schema: Annotated[Path | None, _task(help="The answers' JSON schema; else inferred.")] = None
    rationale: Annotated[str | None, _task(help="The column of reasoning, for --cot.")] = None
    cot: Annotated[bool | None, _task("--cot/--no-cot", help="Show reasoning in the examples.")] = (
        None
    )
    metric: Annotated[list[str] | None, _task(help=METRICS_HELP)] = None
    limit: Annotated[int | None, _task(min=1, help="Test on at most this many items.")] = None
    seed: Annotated[int, _task(help="Decides the split, random examples and nouns.")] = 0
    data_dir: Annotated[Path | None, _task(help="The paper's data, in place of a download.")] = None
    translate: Annotated[str | None, _task(help="The direction of your files, such as de-en.")] = (
        None
    )
    references: Annotated[
        Path | None, _task(help="Translations aligned by line with the file.")
    ] = None
    layout: Annotated[str | None, _task(help="For translation: alpaca or xglm.")] = None
    language: Annotated[str | None, _task(help="The inputs' ISO code, for syntax selectors.")] = (
        None
    )
    embeddings: Annotated[
        str | None, _task(help="For the classifier and the embedding selector, or none.")
    ] = None

    def options(self, *, compares_instructions: bool = False) -> dict[str, Any]:
        from evaluators.metrics.named import import_metrics

        examples, options = self.examples, dict(vars(self))
        texts = options.pop("instructions") or [None]
        if len(texts) == 1:
            options["instruction"] = texts[0]
        elif compares_instructions:
            options["instructions"] = labelled(
                "--instruction", texts, default=lambda number, _: f"instruction{number}"
            )
        else:
            raise InputError(f"--instruction is given {len(texts)} times. It takes one value here.")
        return options | {
            "inputs": self.inputs or None,
            "metric": import_metrics(self.metric),
            "examples": examples[0] if examples and len(examples) == 1 else examples or None,
        }


@dataclass
class ModelArguments:
    """A model's name and settings."""

    models: Annotated[
        list[str] | None,
        _model(
            "--model",
            help="huggingface:NAME_OR_FOLDER or openai:NAME. Repeatable. LABEL=MODEL names it.",
        ),
    ] = None
    base_url: Annotated[
        str | None,
        _model(help="A server's address. Give its key in ENSPROMPT_API_KEYS, as ADDRESS=KEY."),
    ] = None
    chat: Annotated[bool, _model("--chat", help="Use a local model's chat template.")] = False
    dtype: Annotated[str | None, _model(help="A local model's precision, such as bfloat16.")] = None
    max_tokens: Annotated[int | None, _model(min=1, help="The longest reply.")] = None
    temperature: Annotated[float | None, _model(min=0, help="0, for greedy, unless given.")] = None
    concurrency: Annotated[
        int | None, _model(min=1, help="Calls in flight to a server; 8 by default.")
    ] = None
    timeout: Annotated[
        float | None, _model(min=0, help="Seconds to wait for a server's reply.")
    ] = None

    def names(self) -> list[str]:
        if not self.models:
            raise InputError(
                "Name a model, such as --model huggingface:HuggingFaceTB/SmolLM2-135M-Instruct."
            )
        return self.models

    def by_label(self) -> dict[str, str]:
        return labelled("--model", self.names(), default=lambda _, model: model)

    def options(self) -> dict[str, Any]:
        return given(vars(self) | {"models": None, "chat": self.chat or None})


def labelled(
    option: str, values: Sequence[str], *, default: Callable[[int, str], str]
) -> dict[str, str]:
    """The values of a repeated option, each by the word before its `=` or else by a default."""
    found: dict[str, str] = {}
    for number, value in enumerate(values, 1):
        parts = re.fullmatch(r"([\w.-]+)=(.+)", value, re.DOTALL)
        label, value = parts.groups() if parts else (default(number, value), value)
        if label in found:
            raise InputError(f"{option} is given twice as {label!r}. Name each: LABEL=VALUE.")
        found[label] = value
    return found


class Command(TyperCommand):
    """Never drops a value silently, as the last of a repeated option would the others."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        args = [
            part
            for one in args
            for part in (one.split("=", 1) if one.startswith("--ray=") else [one])
        ]
        for parameter, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1 and not parameter.multiple and not getattr(parameter, "is_flag", False):
                raise InputError(f"{parameter.opts[0]} is given {count} times. It takes one value.")
        return super().parse_args(ctx, args)


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Spread a command's dataclass parameters into options, as Typer cannot."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {
        one.name: one.annotation for one in own if is_dataclass(one.annotation)
    }

    @wraps(command)
    def gather(**values: Any) -> None:
        built = {
            name: group(**{field.name: values.pop(field.name) for field in fields(group)})
            for name, group in groups.items()
        }
        command(**built, **values)

    spread = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for one in own
        for parameter in (
            inspect.signature(one.annotation).parameters.values() if one.name in groups else [one]
        )
    ]
    gather.__signature__ = inspect.Signature(spread)  # type: ignore[attr-defined]
    gather.__annotations__ = {one.name: one.annotation for one in spread}
    return gather
