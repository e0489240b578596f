"""Has a model score a task's labels after a prompt, for metrics that need probabilities."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from os.path import commonprefix
from string import ascii_uppercase
from typing import Any

from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable
from scipy.special import softmax

from ensprompt_chains import Decision, InputError, Layout
from ensprompt_chains.classification.scorer import continuations
from ensprompt_chains.models.backend import Backend
from evaluators.tasks.task import Item, Task

_Question = tuple[PromptValue, dict[str, str]]

_SAMPLE_SIZE = 2000


class LabelTexts:
    """Each possible answer as the task's examples write it, such as " The answer is (b)"."""

    def __init__(self, task: Task) -> None:
        if task.kind not in ("label", "yes_no", "choice") or task.recipe.cot:
            raise InputError(
                f"Probabilities need a closed set of answers and no CoT, which {task.name} does "
                "not have. Use another metric."
            )
        key, rows = task.answer_key or "", islice(task.labelled_examples, _SAMPLE_SIZE)
        answers = [*(one.target for one in task.items), *(task.labels or ())]
        self._written = {one: one for one in answers}
        self._written |= {task.canonical(row[key]): str(row[key]) for row in rows if key in row}
        if task.kind == "yes_no":
            self._written = {"yes": "yes", "no": "no"} | self._written
        self._is_bracketed = any(one.startswith("(") for one in self._written.values())
        self._is_choice, self._lead = task.kind == "choice", ""
        if isinstance(layout := task.recipe.layout, Layout):
            shared = commonprefix([layout.example, layout.suffix])  # noqa: RUF071 (not paths)
            after_cue = layout.example.removeprefix(shared)
            lead, found, _ = after_cue.partition(f"{{{key}}}")
            self._lead = lead.lstrip() if found and "{" not in lead else ""

    def of(self, item: Item, prompt: PromptValue) -> dict[str, str]:
        """The text that would follow the prompt, by canonical answer."""
        answers = sorted(ascii_uppercase[: len(item.choices)] if item.choices else self._written)
        written = [
            f"({one.lower()})"
            if self._is_choice and self._is_bracketed
            else self._written.get(one, one)
            for one in answers
        ]
        texts = continuations(prompt, [self._lead + one for one in written])
        return dict(zip(answers, texts, strict=True))


class LabelScorer(Runnable[_Question, Decision]):
    """From a prompt and its written answers to the model's own, uncalibrated probabilities."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def invoke(self, input: _Question, config: Any = None, **kwargs: Any) -> Decision:
        return self._call_with_config(lambda one: self._decide([one])[0], input, config)

    def batch(self, inputs: list[_Question], config: Any = None, **kwargs: Any) -> list[Decision]:
        if len(inputs) > 1:
            with suppress(InputError):  # One prompt is too long. Each now fails alone.
                return self._decide(inputs)
        return super().batch(inputs, config, **kwargs)

    def _decide(self, inputs: Sequence[_Question]) -> list[Decision]:
        prompts = [prompt for prompt, _ in inputs]
        scores = self.backend.score(prompts, [list(written.values()) for _, written in inputs])
        decisions = []
        for (_, written), one in zip(inputs, scores, strict=True):
            if isinstance(one, Exception):
                raise one
            probabilities = zip(written, softmax(one.log_probabilities).tolist(), strict=True)
            ranked = dict(sorted(probabilities, key=lambda pair: -pair[1]))
            decisions.append(Decision(*next(iter(ranked.items())), ranked, used_model=True))
        return decisions
