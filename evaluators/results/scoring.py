"""The one path from a stored reply to its answer and its score. No model is needed."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from ensprompt_chains import Decision, EnspromptError, InputError
from ensprompt_chains.answers.finish_reasons import reaches_the_cut
from ensprompt_chains.answers.kinds import ANSWER_KINDS
from ensprompt_chains.answers.labels import loose_spelling
from ensprompt_chains.answers.output_parser import ReplyParser
from evaluators.metrics.base import Array, Metric, Prediction
from evaluators.metrics.named import is_custom
from evaluators.results.statistics import Aggregate
from evaluators.results.structured import structured_answer
from evaluators.store.database import Store
from evaluators.store.keys import to_json
from evaluators.store.rows import StoredCell, TaskRow, Trial
from evaluators.tasks.task import Item


class Usage(NamedTuple):
    """What one item took. None where that is not known."""

    input_tokens: int | None
    output_tokens: int | None
    seconds: float | None


@dataclass(frozen=True)
class ScoredCell:
    """A cell's statistics: a row per item, NaN where it was not asked or the service failed."""

    cell: StoredCell
    statistics: Array
    #: By position. None where the chain gave no answer.
    answers: dict[int, Any]
    errors: dict[int, str]
    #: By the names of `Result`'s fields.
    counts: Counter[str]
    has_replies: bool
    #: The first error of each kind of fault.
    first_errors: dict[str, str]
    #: The first reply in which no answer was found.
    first_unparsed: str | None
    #: By position and label, where the chain gives them.
    probabilities: dict[int, dict[str, float]]
    #: By position, for the calls that got a reply.
    usage: dict[int, Usage]
    #: False for a classifier that decided every item from its examples.
    called_model: bool

    @property
    def first_error(self) -> str | None:
        return next(iter(self.errors.values()), None)

    def item_scores(self, aggregate: Aggregate) -> dict[int, float]:
        """By position, for the items that have an outcome."""
        scored = sorted(self.answers)
        values = np.ravel(aggregate(self.statistics[scored], 1)).tolist() if scored else []
        return dict(zip(scored, values, strict=True))


@dataclass(frozen=True)
class Scorer:
    store: Store
    metric: Metric
    #: The metric's name in the store.
    name: str
    #: This run's outputs that are objects, by their call's key or else by cell and position.
    objects: Mapping[Any, Any] = field(default_factory=dict)

    def score(
        self,
        cell: StoredCell,
        items: Sequence[Item],
        stored_as: str,
        positions: range | None = None,
    ) -> ScoredCell:
        """Read and score a cell's replies, or those at some positions."""
        positions = positions or range(len(items))
        trials = self.store.trials(cell.id, positions, metric=stored_as)
        reader, counts = _Reader(cell, self.metric), Counter[str]()
        answers: dict[int, Any] = {}
        probabilities: dict[int, dict[str, float]] = {}
        first_unparsed = None
        for trial in trials:
            outcome: str | None = trial.fault
            is_finished = trial.output is not None or not cell.row.has_steps_after
            if outcome is None and trial.reply is not None and is_finished:
                output = self._output(cell, trial)
                answers[trial.position], outcome = reader.read(trial, output, items[trial.position])
                if own := reader.probabilities(output, items[trial.position]):
                    probabilities[trial.position] = own
            elif outcome not in (None, "service"):  # What the chain did wrong counts against it.
                answers[trial.position] = None
            if outcome == "unparsed" and first_unparsed is None:
                first_unparsed = trial.reply
            counts["errors" if outcome == "service" else outcome or "answered"] += 1
        if reader.unreadable and not counts["answered"]:
            raise InputError(
                f"The chain returns a {reader.unreadable}, not an answer. Pick the answer out, as "
                'with chain.pick("answer"), or pass a function as the metric.'
            )
        counts.update(
            pending=len(positions) - len(answers) - counts["errors"],
            shortened=sum(trial.dropped > 0 for trial in trials),
            input_tokens=sum(trial.input_tokens or 0 for trial in trials),
            output_tokens=sum(trial.output_tokens or 0 for trial in trials),
        )
        scored = [trial for trial in trials if trial.position in answers]
        return ScoredCell(
            cell,
            self._statistics(cell, items, scored, answers, probabilities, stored_as),
            answers,
            errors={trial.position: trial.error for trial in trials if trial.error is not None},
            counts=counts,
            has_replies=any(one.reply is not None or one.fault == "unparsed" for one in trials),
            first_errors={one.fault: one.error or "" for one in reversed(trials) if one.fault},
            first_unparsed=first_unparsed,
            probabilities=probabilities,
            usage={
                one.position: Usage(one.input_tokens, one.output_tokens, one.seconds)
                for one in trials
                if one.reply is not None
            },
            called_model=any(one.called_model for one in trials),
        )

    def _output(self, cell: StoredCell, trial: Trial) -> Any:
        encoded = trial.output or trial.value
        if encoded is None and cell.task.kind == "tool_calls" and (calls := self._calls(trial)):
            return calls
        stored = trial.reply if encoded is None else json.loads(encoded)
        live = stored if isinstance(stored, str) else self.objects.get(trial.call, stored)
        return self.objects.get((cell.id, trial.position), live)

    def _calls(self, trial: Trial) -> Any:
        """The tool calls of a message that has text too."""
        reply = self.store.reply(trial.call) if trial.call else None
        return json.loads(reply.message).get("tool_calls") if reply and reply.message else None

    def _raw(self, trial: Trial) -> Any:
        if trial.value is None:
            return trial.reply
        return self.objects.get(trial.call, json.loads(trial.value))

    def _statistics(
        self,
        cell: StoredCell,
        items: Sequence[Item],
        trials: Sequence[Trial],
        answers: Mapping[int, Any],
        probabilities: Mapping[int, Mapping[str, float]],
        stored_as: str,
    ) -> Array:
        shown = {
            i: one if isinstance(one, str | None) else to_json(one) for i, one in answers.items()
        }
        rows = {
            trial.position: np.frombuffer(trial.statistics, "<f8")
            for trial in trials
            if trial.statistics and self._can_reuse(trial, shown[trial.position])
        }
        if new := {one.position: one for one in trials if one.position not in rows}:
            predictions = [
                Prediction(
                    source="\n".join(map(str, items[i].inputs.values())),
                    answer=answers[i],
                    target=items[i].accepted,
                    kind=cell.task.kind,
                    given_target=items[i].given_target,
                    failed=trial.fault is not None,
                    labels=_labels(cell.task),
                    probabilities=probabilities.get(i),
                    inputs=items[i].inputs,
                    raw=self._raw(trial),
                )
                for i, trial in new.items()
            ]
            computed = self._computed(predictions)
            scores = np.nan_to_num(self.metric.aggregate(computed, 1), neginf=0).tolist()
            stored = zip(new, map(shown.get, new), scores, map(bytes, computed), strict=True)
            self.store.set_scores(cell.id, stored_as, stored)
            rows.update(zip(new, computed, strict=True))
        statistics = np.full((len(items), max(map(len, rows.values()), default=1)), np.nan)
        if rows:
            statistics[list(rows)] = list(rows.values())
        return statistics

    def _computed(self, predictions: Sequence[Prediction]) -> Array:
        try:
            return self.metric.statistics(predictions).astype("<f8")
        except EnspromptError:
            raise
        except Exception as error:
            raise InputError(
                f"The metric {self.metric.name} raised {error!r:.200} on the items that begin with "
                f"{predictions[0].source!r:.80}. Correct it; a run folder keeps its replies."
            ) from error

    def _can_reuse(self, trial: Trial, answer: str | None) -> bool:
        if self.metric.can_score:  # A user's own may have changed under its name.
            return not is_custom(self.name) and trial.answer == answer
        # Without the metric only a mean can be taken, so each statistic must be the item's score.
        statistics = np.frombuffer(trial.statistics or b"", "<f8").tolist()
        return statistics in ([trial.score], [-np.inf])


def _labels(task: TaskRow) -> Sequence[str]:
    return ("no", "yes") if task.kind == "yes_no" else task.labels or ()


def _as_decision(output: Any) -> Decision | None:
    """A classifier's output, which the store gives back as a dict."""
    if isinstance(output, dict) and output.keys() == {one.name for one in fields(Decision)}:
        return Decision(**output)
    return output if isinstance(output, Decision) else None


def _labels_of(decision: Decision) -> tuple[str, ...]:
    return tuple(sorted(map(str, decision.probabilities)))


def _may_be_partial(output: Any, trial: Trial) -> bool:
    """The user's own steps may have taken a whole answer out of a reply that was cut off."""
    if output is None or trial.output is None:
        return True
    return reaches_the_cut(json.loads(trial.output), trial.reply or "")


def with_worst_scores(statistics: Sequence[Array]) -> list[Array]:
    """A user's function cannot score a failure, which gets zero or the lowest score below that."""
    worst = min(float(np.min(one, where=np.isfinite(one), initial=0)) for one in statistics)
    return [np.where(np.isneginf(one), worst, one) for one in statistics]


class _Reader:
    """Reads a cell's outputs with its chain's parser, as the task's kind of answer."""

    def __init__(self, cell: StoredCell, metric: Metric) -> None:
        self._cell, self._takes_objects = cell, metric.takes_objects
        #: The type of an output in which no answer could be found.
        self.unreadable: str | None = None
        self._parser = lru_cache(maxsize=1)(self._new_parser)
        self._canonical = lru_cache(maxsize=1)(self._spellings)

    def read(self, trial: Trial, output: Any, item: Item) -> tuple[Any, str | None]:
        """The answer, and `cut_off`, `unparsed` or `abstained` if it is incomplete or missing."""
        if (decision := _as_decision(output)) and decision.label is None:
            return None, "abstained"
        own_labels = _labels_of(decision) if decision else self._cell.row.own_labels
        is_partial = bool(trial.cut_off) and _may_be_partial(output, trial)
        if not isinstance(output, str | None):
            # A decision of our own classifier is not what the user's function was written for.
            is_ours = self._cell.row.is_reference or self._cell.row.recipe is not None
            is_structured = ANSWER_KINDS[self._cell.task.kind or "text"].from_value is not None
            if is_partial and (self._takes_objects or is_structured):
                return None, "cut_off"
            if self._takes_objects and not (is_ours and decision):
                return output, None
            if decision:
                output = decision.label
            if is_structured and output is not None:
                answer = structured_answer(output, self._cell.task, item)
                return answer, None if answer else "unparsed"
            output = self._answer_in(output, item)
        parser = self._parser(tuple(item.choices or ()), own_labels)
        answer, cut_off = parser.read(output or "", cut_off=is_partial)
        return answer or None, "cut_off" if cut_off else None if answer else "unparsed"

    def probabilities(self, output: Any, item: Item) -> dict[str, float]:
        """By the labels as the targets spell them. Empty but for a decision on one label."""
        found: dict[str, float] = defaultdict(float)
        if (decision := _as_decision(output)) and decision.likeliest_set is None:
            spelled = self._canonical(tuple(item.choices or ()), _labels_of(decision))
            for label, probability in decision.probabilities.items():
                found[spelled[str(label)]] += probability
        return dict(found)

    def _spellings(self, choices: tuple[str, ...], own_labels: tuple[str, ...]) -> dict[str, str]:
        parser = self._parser(choices, own_labels)
        return {label: parser.read(label).answer or label for label in own_labels}

    def _new_parser(self, choices: tuple[str, ...], own_labels: tuple[str, ...]) -> ReplyParser:
        task = self._cell.task
        labels = task.labels
        if labels and task.kind == "label":
            # Or the chain's "refund status", if no item has it, would be read as "refund".
            known = set(map(loose_spelling, labels))
            labels = (*labels, *(one for one in own_labels if loose_spelling(one) not in known))
        return ReplyParser(
            **dict(self._cell.row.parser),
            kind=task.kind,
            choices=choices or labels,
            field=task.answer_column or "",
        )

    def _answer_in(self, output: Any, item: Item) -> str | None:
        """The text of a number, or of an object's field: the target's, or else its only one."""
        value: Any = output.model_dump(mode="json") if isinstance(output, BaseModel) else output
        if is_dataclass(value) and not isinstance(value, type):
            value = asdict(value)
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
            value = value[0].get("args", value)  # One tool call.
        if isinstance(value, dict):
            own = [one for name, one in value.items() if name not in item.inputs]
            only = own[0] if len(own) == 1 else value
            value = value.get(self._cell.task.answer_column or "", only)
        if isinstance(value, str | int | float | None):
            return None if value is None else str(value)
        self.unreadable = type(output).__name__
        return None
