"""A prompt, a model and a parser, fitted to one another."""

from collections.abc import Sequence
from typing import Any

from langchain_core.prompts import BaseChatPromptTemplate
from langchain_core.runnables import Runnable, RunnableSequence

from ensprompt_chains.answers import AnswerKind, extract_answer
from ensprompt_chains.answers.output_parser import ReplyParser
from ensprompt_chains.answers.schema_parser import SchemaParser
from ensprompt_chains.answers.schemas import Schema, SchemaLike
from ensprompt_chains.errors import InputError
from ensprompt_chains.models.registry import backend_for, load_model, split_at_model
from ensprompt_chains.prompts.ensemble import with_token_budget
from ensprompt_chains.prompts.labels import with_labels
from ensprompt_chains.prompts.stops import answer_cue, answer_sentences, stop_strings


def few_shot_chain(
    prompt: Runnable[Any, Any],
    model: Runnable[Any, Any] | str,
    *,
    kind: AnswerKind | None = None,
    choices: Sequence[str] | None = None,
    stop: Sequence[str] | None = None,
    schema: SchemaLike | None = None,
) -> RunnableSequence[Any, Any]:
    """`prompt | model | parser`, returning the answer without an echo or a made-up next example.

    With `kind`, it returns `extract_answer` of that text. With `schema`, a pydantic class or a
    JSON schema, it returns a validated object or raises `OutputParserException`. `stop` replaces
    the stop strings that are worked out from the prompt.
    """
    if kind is not None:
        extract_answer("", kind, choices)  # A wrong kind fails now, not after the first call.
    if schema is not None and (choices or kind not in (None, "object")):
        raise InputError("A schema says what the answer is. Leave out `kind` and `choices`.")
    checked = None if schema is None else Schema.of(schema)
    if isinstance(model, str):
        model = load_model(model)
    before, model, after = split_at_model(model)
    backend = backend_for(model)
    continues_text = backend.continues_text(chat_prompt=isinstance(prompt, BaseChatPromptTemplate))

    cue, sentences = answer_cue(prompt), None
    if stop is None:
        stop = stop_strings(prompt, continues_text=continues_text)
        sentences = answer_sentences(prompt, cue)
    stop = (stop,) if isinstance(stop, str) else tuple(stop)
    parser = ReplyParser(
        stop=stop,
        cue=cue,
        answer_sentences=sentences,
        skip_preamble=not continues_text and "\n" in stop,
        kind=kind,
        choices=None if choices is None else tuple(choices),
    )
    if checked:
        parser = SchemaParser(stop=stop, answer_schema=checked)
        stop = ()  # One could fall inside the object.
        # Steps after the model, as those of `with_structured_output`, expect its own replies.
        model = model if after else backend.with_schema(checked.json_schema) or model
    # Stops only save work; the parser cuts in any case.
    if options := backend.call_options(stop, continues_text=continues_text):
        model = model.bind(**options)
    prompt = with_labels(prompt, choices or ())
    prompt = with_token_budget(prompt, backend.max_prompt_tokens, backend.count_tokens)
    return RunnableSequence(prompt, *before, model, *after, parser, name="few_shot_chain")
