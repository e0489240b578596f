"""Label scores from a model's reply, for models whose probabilities are out of reach."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from langchain_core.messages import BaseMessage
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable
from numpy.typing import NDArray

from ensprompt_chains.answers import cleaning, extract_answer
from ensprompt_chains.answers.finish_reasons import is_cut_off, reply_text
from ensprompt_chains.concurrency import call_sync_or_async
from ensprompt_chains.errors import InputError

Reply = str | BaseMessage
Question = tuple[PromptValue, list[str]]

#: The probability that is spread over all labels when a reply names one.
SMOOTHING = 0.1


def questions(
    prompts: Sequence[PromptValue], continuations: Sequence[Sequence[str]]
) -> list[Question]:
    """Each prompt with its labels, as a reply of its own would spell them."""
    if len(prompts) != len(continuations):
        raise InputError("Give each prompt its own list of continuations.")
    labels = ([text.strip() for text in texts] for texts in continuations)
    return list(zip(prompts, labels, strict=True))


def call(model: Runnable[Any, Any], prompt: PromptValue, **options: Any) -> Reply:
    invoke, ainvoke = partial(model.invoke, **options), partial(model.ainvoke, **options)
    reply = call_sync_or_async(invoke, ainvoke, prompt)
    return reply if isinstance(reply, str | BaseMessage) else str(reply)


def score_by_reply(
    model: Runnable[Any, Any], question: Question, *, continues_text: bool
) -> NDArray[np.float64]:
    prompt, labels = question
    if not labels:
        return np.zeros(0)
    text = _reply_to(prompt, model, continues_text=continues_text)
    return smoothed(labels, extract_answer(text, "label", labels))


def score_set_by_reply(
    model: Runnable[Any, Any], question: Question, *, continues_text: bool
) -> NDArray[np.float64]:
    """The log-probability that each label applies, from whether the reply lists it."""
    prompt, labels = question
    text = _reply_to(prompt, model, continues_text=continues_text)
    named = json.loads(extract_answer(text, "label_set", labels) or "[]")
    return np.log(
        [1 - SMOOTHING if label in named else SMOOTHING / len(labels) for label in labels]
    )


def _reply_to(prompt: PromptValue, model: Runnable[Any, Any], *, continues_text: bool) -> str:
    text = answer_text(call(model, prompt))
    if continues_text:  # It goes on to make up further examples.
        text = text.lstrip().partition("\n")[0]
    return text


def answer_text(reply: Reply) -> str:
    """What follows the thinking. Raises if the model refused, or never got that far."""
    return cleaning.strip_thinking(cleaning.Reply(reply_text(reply), is_cut_off(reply))).text


def smoothed(labels: Sequence[str], named: str | None) -> NDArray[np.float64]:
    """Log-probabilities that favour the label named, or none."""
    is_named = np.array([label == named for label in labels])
    weights = (1 - SMOOTHING) * is_named + SMOOTHING / len(labels)
    return np.asarray(np.log(weights / weights.sum()))
