"""Asks the model: its score for each shortlisted label and, if it is local, its hidden states."""

import hashlib
import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
from langchain_core.prompt_values import PromptValue, StringPromptValue
from langchain_core.prompts import BasePromptTemplate

from ensprompt_chains.classification.evidence import DEPTHS, Evidence, Without
from ensprompt_chains.classification.label_sets import members
from ensprompt_chains.classification.prompting import as_shot, fixed_shots
from ensprompt_chains.classification.rows import Key, Matrix, Row, labels_of, stratified
from ensprompt_chains.classification.settings import CANDIDATES, ClassifierSettings, FittedModel
from ensprompt_chains.errors import InputError
from ensprompt_chains.models.backend import Backend, LabelScores, Outcomes
from ensprompt_chains.prompts.ensemble import with_token_budget
from ensprompt_chains.prompts.layout import as_variables, variable_for
from ensprompt_chains.prompts.stock import guard_examples
from ensprompt_chains.selectors.base import Example
from ensprompt_chains.selectors.holdout import hold_out

Prompt = BasePromptTemplate[Any]

_NEAREST_SHOTS = 8
_MAX_LISTED_LABELS = 200


@dataclass(frozen=True)
class _Limits:
    """Calls in fitting, and how many labels are scored if there are more than `labels`."""

    calls: int
    labels: int
    shortlist: int


# A local model's calls are free, but it computes each label's tokens.
_LOCAL, _HOSTED = _Limits(1000, 10, 5), _Limits(200, 20, 20)


@dataclass(frozen=True)
class Scorer:
    backend: Backend
    settings: ClassifierSettings
    #: Makes the prompt template that shows, or selects from, some examples.
    build: Callable[[list[Example]], Prompt]
    #: The rows to build it from, unless each input is shown its nearest.
    shots: Sequence[Row] = ()
    #: The labels that a fixed prompt lists. They stay as they are, for hidden states to compare.
    listed: Sequence[str] = ()

    @property
    def mode(self) -> Literal["fixed", "nearest", "selection"]:
        """Fixed examples are computed once, and let hidden states vary with the input alone."""
        if self.settings.shots == "auto":
            return "fixed" if self.backend.is_local else "nearest"
        return "selection" if self.settings.shots == "prompt" else self.settings.shots

    @property
    def model(self) -> FittedModel:
        identity = dict(self.backend.identity() or {})
        identity.pop("max_tokens", None)  # It changes no score.
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode())
        return FittedModel(
            name=self.backend.name, fingerprint=digest.hexdigest()[:16] if identity else None
        )

    def over(self, rows: Sequence[Row]) -> Self:
        """A copy whose prompt draws on these examples."""
        if self.mode == "fixed":
            return replace(
                self, shots=fixed_shots(rows, self.settings.seed), listed=labels_of(rows)
            )
        return replace(self, shots=rows if self.mode == "selection" else ())

    def rows_to_ask(self, rows: Sequence[Row]) -> tuple[list[Row], bool]:
        """The examples to calibrate on, and whether their hidden states may be learned from.

        Leaving an example out of a fixed prompt marks the hidden state with its label. So those
        that are always shown are asked about only if there are no others.
        """
        ordered = stratified(rows, self.settings.seed)
        budget = self.settings.max_calls or self._limits.calls
        if self.mode == "nearest":
            return ordered[:budget], self.backend.is_local
        if self.mode == "fixed":
            shown = {row.key for row in self.shots}
        else:
            first, last = (self._render(self._template, ordered[i]).to_string() for i in (0, -1))
            shown = {row.key for row in rows if row.text in first and row.text in last}
        if others := [row for row in ordered if row.key not in shown]:
            return others[:budget], self.backend.is_local
        if removable := [row for row in ordered[:budget] if self._can_hold_out(row)]:
            return removable, False
        raise InputError(
            "The prompt spells out every example, so none is left to calibrate the model on. "
            "Give more examples, or show them through a few-shot template."
        )

    def ask(
        self,
        inputs: Sequence[Row],
        evidence: Evidence,
        probabilities: Matrix,
        without: Without,
        *,
        hidden_states: bool,
    ) -> list[Row | Exception]:
        """Each input with the model's answer, or else why there is none.

        The labels are shortlisted by their `probabilities` from the examples.
        """
        labels, limits = evidence.labels, self._limits
        count = len(labels) if len(labels) <= limits.labels else limits.shortlist
        best = np.sort(np.argsort(-probabilities, axis=1, kind="stable")[:, :count], axis=1)
        shortlists = [[labels[i] for i in row] for row in best]
        outcomes: dict[int, Row | Exception] = {}
        prompts: dict[int, PromptValue] = {}
        for i, (row, out) in enumerate(zip(inputs, without, strict=True)):
            template = self._template_for(row, evidence, out)
            try:
                prompts[i] = self._render(template, row, shortlists[i])
            except InputError as error:  # Such as an input that is too long even with no example.
                outcomes[i] = error
        score = self.backend.score_set if evidence.has_sets else self.backend.score
        answers = self._score_each(
            partial(score, depths=DEPTHS if hidden_states else ()),
            list(prompts.values()),
            [shortlists[i] for i in prompts],
        )
        for i, one in zip(prompts, answers, strict=True):
            outcomes[i] = _answered(inputs[i], shortlists[i], one)
        return [outcomes[i] for i in range(len(inputs))]

    def _score_each(
        self, score: Callable[..., Outcomes], prompts: list[PromptValue], labels: list[list[str]]
    ) -> Outcomes:
        """A local model refuses a whole batch for one prompt that is too long."""
        try:
            return score(prompts, list(map(continuations, prompts, labels))) if prompts else []
        except InputError as error:
            if not self.backend.is_local:
                raise
            if len(prompts) == 1:
                return [error]
        pairs = zip(prompts, labels, strict=True)
        return [self._score_each(score, [prompt], [own])[0] for prompt, own in pairs]

    @property
    def _limits(self) -> _Limits:
        return _LOCAL if self.backend.is_local else _HOSTED

    @cached_property
    def _template(self) -> Prompt:
        return self._showing(self.shots)

    def _template_for(self, row: Row, evidence: Evidence, without: Collection[Key]) -> Prompt:
        if self.mode != "nearest":
            return self._template
        return self._showing(evidence.nearest(row, _NEAREST_SHOTS, without)[::-1])

    def _showing(self, rows: Sequence[Row]) -> Prompt:
        template = self.build([as_shot(row, self.settings.target) for row in rows])
        template = with_token_budget(
            template, self.backend.max_prompt_tokens, self.backend.count_tokens
        )
        guarded: Prompt = guard_examples(template)
        return guarded

    def _render(self, template: Prompt, row: Row, shortlist: Sequence[str] = ()) -> PromptValue:
        values = as_variables(row.example)
        values.pop(variable_for(self.settings.target), None)
        unfilled = set(template.input_variables) - {*values, CANDIDATES}
        if len(unfilled) == len(self.settings.input_keys) == 1:
            # Prompts often call the input one thing in the examples and another in the suffix.
            values[unfilled.pop()] = row.example[self.settings.input_keys[0]]
        if unfilled:
            raise InputError(
                f"The prompt needs {sorted(unfilled)}, and the input has {sorted(values)}. "
                "Give the examples and inputs those fields, or fill them in with prompt.partial()."
            )
        if CANDIDATES in template.input_variables:
            values[CANDIDATES] = ", ".join(self._candidates(shortlist))
        return template.format_prompt(**values)

    def _candidates(self, shortlist: Sequence[str]) -> Sequence[str]:
        if self.mode != "fixed":
            return shortlist
        if len(self.listed) <= _MAX_LISTED_LABELS:
            return self.listed
        return [*sorted({one for row in self.shots for one in members(row.label)}), "etc"]

    def _can_hold_out(self, row: Row) -> bool:
        whole = self._render(self._template, row)
        with hold_out(self.settings.input_keys):
            return self._render(self._template, row) != whole


def _answered(
    row: Row, shortlist: Sequence[str], answer: LabelScores | Exception
) -> Row | Exception:
    if isinstance(answer, Exception):
        return answer
    scores, states = answer
    return replace(
        row,
        label_scores=dict(zip(shortlist, map(float, scores), strict=True)),
        hidden_state=None if states is None else np.asarray(states, np.float32),
    )


def continuations(prompt: PromptValue, labels: Sequence[str]) -> list[str]:
    """The labels as they would follow the prompt. One that begins another needs its line's end."""
    is_mid_line = isinstance(prompt, StringPromptValue) and prompt.text[-1:].strip()
    return [
        (" " if is_mid_line else "")
        + label
        + ("\n" if sum(other.startswith(label) for other in labels) > 1 else "")
        for label in labels
    ]
