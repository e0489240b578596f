"""A classification chain as one of LangChain's decision models."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.runnables import Runnable
from pydantic import ConfigDict

from ensprompt_chains.classification.decision import Decision
from ensprompt_chains.errors import InputError, MissingExtraError

try:
    from langchain_core import decisions
except ImportError:
    raise MissingExtraError(
        'Decision models need a newer LangChain. Run: pip install "langchain-core>=1.9"'
    ) from None

_TRUTH = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}


class DecisionModel(decisions.BaseDecisionModel):
    """Answers from the examples, so a question's instructions and descriptions are not read."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    chain: Runnable[Any, Decision]

    @property
    def _provider(self) -> str:
        return "ensprompt_chains"

    def _classify(
        self, state: decisions.State, questions: dict[str, decisions.Question]
    ) -> decisions.ClassifierResponse:
        decision = self.chain.invoke(_as_input(state))
        probabilities = {str(label): one for label, one in decision.probabilities.items()}
        answers = {name: _answer(question, probabilities) for name, question in questions.items()}
        return decisions.ClassifierResponse(model=self.model, answers=answers)


def _as_input(state: Any) -> Any:
    """Text, or a dict of fields. A conversation stands for its latest human message."""
    if isinstance(state, Mapping):
        return {key: _as_input(value) for key, value in state.items()}
    if isinstance(state, Sequence) and not isinstance(state, str):
        human = [one for one in state if isinstance(one, HumanMessage)]
        return "\n".join(str(_as_input(one)) for one in human[-1:] or state)
    return str(state.text) if isinstance(state, BaseMessage) else state


def _answer(question: decisions.Question, probabilities: dict[str, float]) -> decisions.Answer:
    labels = sorted(probabilities)
    if isinstance(question, decisions.Choice):
        if unknown := sorted(question.criteria.keys() - labels):
            raise InputError(
                f"No example has the label {unknown}. Add some, or offer only {labels}."
            )
        total = sum(probabilities[label] for label in question.criteria)
        offered = {label: probabilities[label] / total for label in question.criteria}
        choice = max(offered, key=offered.__getitem__)
        return decisions.ChoiceAnswer(
            type="choice", choice=choice, probabilities=offered, confidence=offered[choice]
        )
    truth = {_TRUTH.get(label.casefold()): label for label in labels}
    if isinstance(question, decisions.Noul) and len(labels) == 2 and truth.keys() == {True, False}:
        return decisions.NoulAnswer(type="noul", noul=probabilities[truth[True]])
    raise InputError(
        f"A classifier with the labels {labels} cannot answer a {type(question).__name__}. "
        "Ask a Choice among its labels, or a Noul if they are yes and no."
    )
