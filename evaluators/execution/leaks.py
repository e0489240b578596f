"""Notices a prompt that shows a test item with its answer, where it could not be held out."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from json import loads
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import convert_to_messages
from langchain_core.prompt_values import PromptValue, StringPromptValue
from langchain_core.tracers.context import register_configure_hook

from ensprompt_chains import InputError
from ensprompt_chains.selectors.fields import as_text
from evaluators.tasks.task import Item, Task

_NEAR = 40  # Characters: room for a field's name and its punctuation.
_REASONING = 4000
_ESCAPES = re.compile(r"""(?:\\u[0-9a-fA-F]{4}|\\["'nt])+""")
# What stands around a whole field, and not around the same words inside a longer one.
_OPENS = re.compile(r"""(?:\A|[\n\t:="'`>|*-]|\d[.)]) ?\Z""")
_CLOSES = re.compile(r""" ?(?:\Z|[\n\t"'`<=|→*:]|->)|,? \w+ ?[:=]""")
_BEFORE_ANSWER = rf""".{{0,{_NEAR}}}?[\n\t:=>→|"'(*] ?|.*?answer is \(?"""
_ENDS_LINE = r"""(?=[.)\]}"'`*]* ?(?:\Z|\n|<|, ?["']))"""


def check_prompt(task: Task, item: Item, prompt: object, examples: Iterable[Any] = ()) -> None:
    """Raise if the prompt holds the item twice, once as an example with its answer.

    `examples` are those that the prompt is known to show, and that merely resemble the item.
    """
    asked = (_folded(as_text(item.inputs.get(key, ""))).strip() for key in task.input_keys)
    fields = [field for field in asked if field]
    text = _folded(_text_of(prompt))
    if not fields or any(text.count(field) < 2 for field in fields):
        return
    longest = max(fields, key=len)
    for value in (_folded(as_text(one)).strip() for row in examples for one in row.values()):
        if longest in value and value not in fields:
            text = text.replace(value, "…")
    if _shows_answer(text, fields, item, task.labels if task.kind == "label" else None):
        raise InputError(
            f"The model was shown a test item together with its answer: {longest!r:.80}. A score "
            "would only measure copying. Remove the test items from the chain's examples, or "
            "select examples with one of our selectors, which hold each item out."
        )


def _shows_answer(
    text: str, fields: Sequence[str], item: Item, labels: Sequence[str] | None
) -> bool:
    question = re.compile(f"(?s:.{{0,{_NEAR}}}?)".join(map(re.escape, fields)))
    found = list(question.finditer(text))
    spellings = {_folded(str(one)) for one in (item.target, item.given_target) if one is not None}
    answer = _any_word(spellings)
    others = _any_word({_folded(label) for label in labels or ()} - spellings)
    cue = found and text[found[-1].end() :].strip()[:2]
    for match in found if found[1:] else ():
        start, end = match.span()
        if not _OPENS.search(text[max(start - 4, 0) : start]) or not _CLOSES.match(text, end):
            continue
        after = text[end : end + _REASONING].partition(match[0])[0].partition("\n\n")[0]
        # Reasoning may come between, if the example goes on as the question does.
        follows_cue = cue and after.lstrip().startswith(cue)
        lead = f".{{0,{_REASONING}}}?" if follows_cue else _BEFORE_ANSWER
        stated = re.match(f"(?s:{lead}){answer}{_ENDS_LINE}", after)
        line = stated and stated[0].rpartition("\n")[2]
        if stated and not re.search(others, line or ""):  # A list of the labels is no answer.
            return True
        # Some layouts, such as a Document's repr, put the answer first.
        before = text[max(start - _NEAR, 0) : start].rpartition("\n\n")[2]
        is_example = match is not found[-1] and not re.search(others, before + after[:_NEAR])
        if is_example and re.search(f"""[:=] ?["']?{answer}""", before):
            return True
    return False


def _any_word(words: Iterable[str]) -> str:
    return rf"(?<!\w)(?:{'|'.join(map(re.escape, words)) or '(?!)'})(?!\w)"


def _text_of(prompt: object) -> str:
    if isinstance(prompt, StringPromptValue):
        return prompt.text
    messages = prompt.to_messages() if isinstance(prompt, PromptValue) else prompt
    if not isinstance(messages, list):
        return messages if isinstance(messages, str) else ""
    turns = (
        f"\nAI: {one.text}" if one.type == "ai" else f"\n\n{one.text}"
        for one in convert_to_messages(messages)
    )
    return "".join(turns) + "\nAI:"


def _folded(text: str) -> str:
    """Without the differences of case, spacing, Unicode form and JSON's escapes."""
    text = unicodedata.normalize("NFKC", _ESCAPES.sub(_unescaped, text) if "\\" in text else text)
    return re.sub(" {2,}", " ", text.casefold())


def _unescaped(escapes: re.Match[str]) -> str:
    with suppress(ValueError):
        return str(loads('"{}"'.format(escapes[0].replace("\\'", "'"))))
    return escapes[0]


class _Observer(BaseCallbackHandler):
    """Sees what models are sent from inside a user's code, in whichever thread that runs."""

    run_inline = True

    def __init__(self) -> None:
        #: For each call in progress: its task, its item and the leaks seen.
        self.watched: dict[int, tuple[Task, Item, list[InputError]]] = {}

    def get(self) -> "_Observer | None":
        """LangChain asks this before every run. A context variable would miss plain threads."""
        return self if self.watched else None

    def on_llm_start(self, serialized: Any, prompts: list[Any], **kwargs: Any) -> None:
        for task, item, leaks in list(self.watched.values()):
            try:
                for prompt in prompts:
                    check_prompt(task, item, prompt)
            except InputError as leak:
                leaks.append(leak)

    def on_chat_model_start(self, serialized: Any, messages: Any, **kwargs: Any) -> None:
        self.on_llm_start(serialized, messages)

    def on_chain_start(self, serialized: Any, inputs: Mapping[str, Any], **kwargs: Any) -> None:
        self.on_chain_end(inputs)  # The model may be a plain function.

    def on_chain_end(self, outputs: Any, **kwargs: Any) -> None:
        if isinstance(outputs, PromptValue | str):
            self.on_llm_start(None, [outputs])


_observer = _Observer()
register_configure_hook(_observer, inheritable=True)  # type: ignore[arg-type]


@contextmanager
def checking_prompts(task: Task, item: Item) -> Iterator[None]:
    """Raise at the end if any model was sent a prompt that `check_prompt` refuses."""
    leaks: list[InputError] = []
    _observer.watched[id(leaks)] = task, item, leaks
    try:
        yield
    finally:
        del _observer.watched[id(leaks)]
    if leaks:
        raise leaks[0]
