"""Asks an OpenAI-compatible server for as much as it will say about each label."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ensprompt_chains.answers import extract_answer
from ensprompt_chains.models.backend import Model, unwrap
from ensprompt_chains.models.calls import map_calls
from ensprompt_chains.models.faults import fault_of, is_refusal, is_too_long
from ensprompt_chains.models.openai.clients import client_of, host_of
from ensprompt_chains.models.openai.logprobs import label_log_probabilities
from ensprompt_chains.models.scoring import Question, Reply, answer_text, call, smoothed

Scores = NDArray[np.float64]


class _Features(NamedTuple):
    top_logprobs: int
    constrained: bool = False


#: What to try, the most informative first. Several services list at most five tokens.
_FEATURES = (_Features(20, constrained=True), _Features(20), _Features(5), _Features(0))
_ABOUT_FEATURES = re.compile(r"log.?prob|grammar|structured_outputs", re.I)
#: What the server behind each client accepts, by the model's name and whether it thinks.
_accepted: WeakKeyDictionary[Any, dict[tuple[str, bool], _Features]] = WeakKeyDictionary()


class LogprobScorer:
    def __init__(self, runnable: Model, *, thinks: bool) -> None:
        self.runnable, self.thinks = runnable, thinks
        self.model, self.options = unwrap(runnable)
        self.accepted = _accepted.setdefault(client_of(self.model), {})
        self.key = (self.options.get("model", self.model.model_name), thinks)

    def score(self, questions: Sequence[Question]) -> list[Scores | Exception]:
        """Calls go one at a time until one shows what the server accepts."""
        return map_calls(
            self._score, questions, self.model, can_overlap=lambda: self.key in self.accepted
        )

    def _score(self, question: Question) -> Scores:
        _, labels = question
        return _read(self._negotiate(question), labels) if labels else np.zeros(0)

    def _negotiate(self, question: Question) -> Reply:
        """Asks for less until a request passes. If none does, the fault is not the features'."""
        known = self.accepted.get(self.key)
        *richer, plainest = [known] if known else self._candidates()
        for features in richer:
            try:
                return self._ask(question, features)
            except Exception as error:
                if not _may_be_about_features(error):
                    raise
        return self._ask(question, plainest)

    def _candidates(self) -> list[_Features]:
        # A constraint would leave no room to think. OpenAI's one constraint is a JSON schema,
        # under which the reply no longer looks like the examples.
        is_free = self.thinks or host_of(self.model).endswith((".openai.com", ".azure.com"))
        return [one for one in _FEATURES if not (is_free and one.constrained)]

    def _ask(self, question: Question, features: _Features) -> Reply:
        prompt, labels = question
        reply = call(self.runnable, prompt, **self._request(labels, features))
        self.accepted[self.key] = features
        return reply

    def _request(self, labels: list[str], features: _Features) -> dict[str, Any]:
        request: dict[str, Any] = {}
        if features.top_logprobs:
            request |= {"logprobs": True, "top_logprobs": features.top_logprobs}
        if features.constrained:
            # llama.cpp reads the first and vLLM the second. Each ignores the other's.
            literals = (json.dumps(label, ensure_ascii=False) for label in labels)
            request["extra_body"] = {
                **(self.options.get("extra_body", self.model.extra_body) or {}),
                "grammar": f"root ::= {' | '.join(literals)}",
                "structured_outputs": {"choice": labels},
            }
        return request


def _may_be_about_features(error: Exception) -> bool:
    """OpenAI refuses log-probabilities with a 403, as a filter would, and some servers a 500."""
    has_other_cause = fault_of(error) == "service" or is_refusal(error) or is_too_long(error)
    return not has_other_cause or bool(_ABOUT_FEATURES.search(str(error)))


def _read(reply: Reply, labels: list[str]) -> Scores:
    answer = answer_text(reply)
    named = extract_answer(answer, "label", labels)
    # LangChain keeps the log-probabilities of a chat completion, but not of the Responses API.
    metadata = getattr(reply, "response_metadata", {})
    tokens = (metadata.get("logprobs") or {}).get("content")
    if tokens and answer.strip():
        scores = label_log_probabilities(tokens, labels, named, answer)
        if scores is not None:
            return scores
    return smoothed(labels, named)
