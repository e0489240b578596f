"""A cell is a named chain on a task, split at its model so that replies can be stored."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import convert_to_messages
from langchain_core.prompt_values import PromptValue, StringPromptValue
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import Runnable, RunnableBinding, RunnableSequence

from ensprompt_chains import ClassificationChain, InputError, hold_out
from ensprompt_chains.answers.output_parser import ReplyParser
from ensprompt_chains.concurrency import map_concurrently
from ensprompt_chains.models.backend import Backend, Model
from ensprompt_chains.models.registry import backend_for, split_at_model
from ensprompt_chains.prompts.ensemble import EnsembleTemplate
from ensprompt_chains.prompts.stock import guard_examples
from ensprompt_chains.seeding import draw
from evaluators.execution.calls import Caller, Outcome, replay
from evaluators.execution.label_scores import LabelScorer, LabelTexts
from evaluators.execution.leaks import check_prompt, checking_prompts
from evaluators.metrics.named import load_metric
from evaluators.store.keys import ModelKey, ModelKeys, call_key, to_json
from evaluators.store.recipes import RecipeFiles
from evaluators.store.rows import Reply
from evaluators.tasks.task import Task, Variant

#: How many items a cell is asked before the next cell has its turn.
TURN = 64

#: The steps before a model, the model, and the steps after it.
Parts = tuple[list[Model], Model, list[Any]]


class Request(NamedTuple):
    """What the model is sent for one item, with what went into it."""

    position: int
    key: bytes
    value: Any
    text: str
    examples: Sequence[dict[str, Any]] = ()
    nouns: Sequence[str] = ()
    dropped: int = 0


@dataclass(eq=False)
class Cell:
    """The very chain that an app would run: the steps before its model, the model, and the rest.

    The steps around the model are run anew each time, so an edit to them always counts.
    """

    task: Task
    name: str
    chain: Model
    #: What results call the model. By default, its backend's name.
    model_name: str = ""
    #: Calls in flight, unless the model computes in this process.
    concurrency: int = 8
    variant: Variant | None = None
    #: Where in `recipes/` the variant is saved, if it is.
    recipe_name: str | None = None
    #: Whether it is no variant, but shows what the task scores without a model.
    is_reference: bool = False
    #: The recipe that results name in place of its own: the same chain, with more examples.
    shipped_as: str | None = None
    #: The store's ids, once a runner has added the cell.
    id: int = field(default=0, init=False)
    model_id: bytes = field(default=b"", init=False)

    def __post_init__(self) -> None:
        before, model, after = self._parts()
        # The parser is data, so it is stored, and a report can read the replies again.
        self.parser = after.pop() if after and _reads_as(after[-1], self.task) else ReplyParser()
        self.backend, self.model = backend_for(model), Caller(model)
        self.before = Caller(_joined(before)) if before else None
        self.after = Caller(_joined(after)) if after else None
        self.model_name = self.model_name or self.backend.name
        self.batch_size = self.backend.batch_size
        if self.backend.is_local:
            self.concurrency = 1
        self._label_texts = None
        if self.before and not self.after and load_metric(self.task.metric).needs_probabilities:
            self._label_texts = LabelTexts(self.task)
            self.model = Caller(LabelScorer(self.backend))

    def _parts(self) -> Parts:
        return _split(self.chain, self.task)

    def key(self, keys: ModelKeys) -> ModelKey:
        return keys.of(self.backend.runnable, self.parser.stop)

    def save_recipe(self, files: RecipeFiles) -> str | None:
        """The recipe's path within the run folder."""
        if self.variant is None or self.recipe_name is None:
            return None
        return files.save(self.variant, self.recipe_name)

    @property
    def calls_to_fit(self) -> int:
        """The calls that fitting its chain takes, whether or not they have been made."""
        return 0

    @property
    def calls_to_prepare(self) -> int:
        """The calls that `prepare` still has to make."""
        return 0

    def prepare(self) -> None:
        """Do what must come before the first item is asked."""

    @property
    def only_generates(self) -> bool:
        """Whether its requests are plain generation, which a Ray worker could serve."""
        return type(self) is Cell and self._label_texts is None

    @property
    def has_own_steps(self) -> bool:
        """Whether the chain is more than a template, a model and our parser."""
        before, after = (part and part.runnable for part in (self.before, self.after))
        return not (
            isinstance(before, BasePromptTemplate) and isinstance(after, ReplyParser | None)
        )

    @property
    def own_labels(self) -> tuple[str, ...]:
        """The labels that the chain was given, where a later step hands them on as text."""
        steps = self.chain.steps if isinstance(self.chain, RunnableSequence) else []
        for step in reversed(steps):
            if isinstance(step, ClassificationChain):
                return tuple(map(str, step.labels))
            if isinstance(step, ReplyParser) and step is not self.parser and step.kind == "label":
                return step.choices or ()
        return ()

    def requests(self, positions: Sequence[int]) -> list[Request | Reply]:
        """Each item's request, or the failure of the steps that make it."""
        if self.before is None:
            return [self._request(i, dict(self.task.items[i].inputs)) for i in positions]
        if not isinstance(template := self.before.runnable, EnsembleTemplate):
            return map_concurrently(self._run_steps_before, positions, self.concurrency)
        try:
            with hold_out(self.task.input_keys):
                renderings = template.render_batch([self.task.items[i].inputs for i in positions])
        except Exception:  # Such as a prompt that is too long. Each item now fails alone.
            return list(map(self._run_steps_before, positions))
        return [
            self._request(i, template.to_prompt_value(one), one.examples, one.nouns, one.dropped)
            for i, one in zip(positions, renderings, strict=True)
        ]

    def count_tokens(self, request: Request) -> int:
        return self.backend.count_tokens(request.value[0] if self._label_texts else request.value)

    def ask(self, requests: Sequence[Request]) -> list[Outcome]:
        values = [one.value for one in requests]
        if type(self.backend) is not Backend:
            return self.model.ask(values)
        with self._guarded(requests[0].position):  # Arbitrary code, which takes one at a time.
            return self.model.ask(values)

    def run_steps_after(self, position: int, reply: Reply) -> Outcome:
        assert self.after is not None
        output = replay(reply, as_message=isinstance(self.backend.model, BaseChatModel))
        with self._guarded(position):
            return self.after.ask([output])[0]

    def _run_steps_before(self, position: int) -> Request | Reply:
        assert self.before is not None
        inputs, trace = dict(self.task.items[position].inputs), _ExampleTrace()
        with self._guarded(
            position, sees_prompts=not isinstance(self.before.runnable, BasePromptTemplate)
        ):
            (value,) = self.before.batch([inputs], [trace])
            if isinstance(value, Exception):
                return self.before.failure(value)
            return self._request(position, value, *trace.seen)

    @contextmanager
    def _guarded(self, position: int, *, sees_prompts: bool = True) -> Iterator[None]:
        """A user's code may select examples, and call models, anywhere."""
        item = self.task.items[position]
        with (
            hold_out(self.task.input_keys, [item.inputs]),
            checking_prompts(self.task, item) if sees_prompts else nullcontext(),
        ):
            yield

    def _request(self, position: int, value: Any, *parts: Any) -> Request:
        check_prompt(self.task, self.task.items[position], value, *parts[:1])
        if isinstance(value, str | StringPromptValue):
            kind, text = "text", value if isinstance(value, str) else value.text
        elif isinstance(value, PromptValue | list):
            messages = value.to_messages() if isinstance(value, PromptValue) else value
            fields = [
                one.model_dump(exclude={"id"}, exclude_defaults=True) | {"type": one.type}
                for one in convert_to_messages(messages)
            ]
            kind, text = "chat", json.dumps(fields, ensure_ascii=False, default=str)
        else:  # Text may not tell two such inputs apart, so each item has a call of its own.
            kind, text = f"item {self.id} {position}", to_json(value)
        if self._label_texts:
            written = self._label_texts.of(self.task.items[position], value)
            kind, value = f"scores of {to_json(written)} after {kind}", (value, written)
        return Request(position, call_key(self.model_id, kind, text), value, text, *parts)


class _OwnClassifierCell(Cell):
    """A classifier holds each input out of its own examples, so it can take a batch."""

    chain: ClassificationChain

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.chain.batch_size > 1:
            self.batch_size, self.concurrency = self.chain.batch_size, 1

    def ask(self, requests: Sequence[Request]) -> list[Outcome]:
        if self.batch_size == 1:
            return super().ask(requests)
        with hold_out(self.task.input_keys):
            return self.model.ask([one.value for one in requests])


def chain_cell(task: Task, name: str, chain: object, *, concurrency: int = 8) -> Cell:
    """A user's own chain, as it is."""
    if not isinstance(chain, Runnable):
        raise InputError(
            f"The chain is a {type(chain).__name__}. Give a Runnable, such as a RunnableLambda."
        )
    if isinstance(chain, ClassificationChain):
        return _OwnClassifierCell(task, name, chain, concurrency=concurrency)
    return Cell(task, name, guard_examples(chain), concurrency=concurrency)


def in_turns(cells: Sequence[Cell], size: int = TURN) -> Iterator[tuple[Cell, list[int]]]:
    """All items, a few from each cell in turn, so that a run cut short still compares.

    They come in a seeded order, as the first rows of a sorted file are no fair sample.
    """
    counts = {len(cell.task.items) for cell in cells}
    orders = {count: draw(count, count, seed=0, text="turns") for count in counts}
    for start in range(0, max(counts), size):
        for cell in cells:
            if positions := orders[len(cell.task.items)][start : start + size]:
                yield cell, positions


def _split(chain: Model, task: Task) -> Parts:
    """If the chain has no single model, all between its prompt and parser counts as one."""
    if type(chain) is RunnableBinding and not chain.kwargs and not chain.config_factories:
        before, model, after = _split(chain.bound, task)
        return (
            [step.with_config(chain.config) for step in before],
            model.with_config(chain.config),
            [one if _reads_as(one, task) else one.with_config(chain.config) for one in after],
        )
    before, model, after = split_at_model(chain)
    if model is not chain or not isinstance(chain, RunnableSequence):
        return before, model, after
    steps = chain.steps
    start = int(isinstance(steps[0], BasePromptTemplate))
    end = len(steps) - (len(steps) > start + 1 and _reads_as(steps[-1], task))
    return steps[:start], _joined(steps[start:end]), steps[end:]


def _reads_as(step: Model, task: Task) -> bool:
    """Whether this is our parser, reading no other kind of answer than the task's."""
    return (
        type(step) is ReplyParser
        and step.kind in (None, task.kind)
        and (step.choices is None or set(step.choices) == set(task.labels or ()))
    )


def _joined(steps: Sequence[Model]) -> Model:
    return RunnableSequence(*steps) if steps[1:] else steps[0]


class _ExampleTrace(BaseCallbackHandler):
    """Inside a chat prompt or a chain, the few-shot part can be seen only through its trace."""

    run_inline = True
    seen: tuple[Any, ...] = ()

    def on_chain_start(self, serialized: Any, inputs: dict[str, Any], **kwargs: Any) -> None:
        if kwargs.get("name") == "few_shot_examples":
            self.seen = inputs["examples"], inputs["nouns"], inputs["dropped"]
