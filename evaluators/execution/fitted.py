"""Cells whose chain is fitted to the task's examples: the classifier, and the reference rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from langchain_core.runnables import RunnableLambda

from ensprompt_chains import (
    ClassificationChain,
    Decision,
    InputError,
    Recipe,
    load_chain,
)
from ensprompt_chains.classification.limits import past_limit
from ensprompt_chains.classification.prompting import default_layout
from ensprompt_chains.classification.settings import ClassifierSettings
from ensprompt_chains.models.backend import Model
from ensprompt_chains.models.registry import split_at_model
from ensprompt_chains.seeding import draw
from evaluators.execution.calls import Caller, Outcome
from evaluators.execution.cells import TURN, Cell, Parts, Request
from evaluators.store.keys import ModelKey, ModelKeys, call_key, digest, digest_of_rows, to_json
from evaluators.store.recipes import RecipeFiles
from evaluators.store.rows import Reply
from evaluators.tasks.embeddings import choose_embeddings
from evaluators.tasks.task import Task, Variant, question_of

CLASSIFIER, EXAMPLES_ALONE, MAJORITY = "classifier", "examples alone", "majority label"
NO_MODEL = "no model"
MIN_CALLS_TO_FIT = 10

_FOLDS = 5
# Examples that are test items too are dropped, up to this share. Past it, the fit is by folds.
_MAX_DROPPED_SHARE = 0.1
# Embedding a large pool for a reference row alone could take far longer than the study.
_MAX_REFERENCE_EXAMPLES = 5000


@dataclass(eq=False)
class ClassifierCell(Cell):
    """`chain` is the model, around which a classifier is fitted when it is first needed.

    It is never fitted on an item that it is asked. Where the items are most of the examples,
    each is asked of a classifier that was fitted without its fold.
    """

    _fitted: list[Caller] = field(default_factory=list, init=False)
    _path: Path | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._model = None if self.is_reference else self.chain
        if self.is_reference:
            self.batch_size, self.concurrency = TURN, 1

    def _parts(self) -> Parts:
        """The classifier runs any steps around the model, so the cell has none."""
        return [], split_at_model(self.chain)[1], []

    def key(self, keys: ModelKeys) -> ModelKey:
        model = keys.of(self._model).settings if self._model else {"provider": NO_MODEL}
        fitting = digest(self._recipe, [digest_of_rows(rows) for rows in self._training_sets])
        return ModelKey(self.backend.runnable, model | {"classifier": fitting.hex()})

    def save_recipe(self, files: RecipeFiles) -> str | None:
        return self.keep_fits_in(files.folder)  # It is written once it is fitted.

    def keep_fits_in(self, run_folder: Path | None) -> str | None:
        """Returns the recipe's path there. It is named by its key, as its replies are."""
        folder = "references" if self.is_reference else "recipes/classifiers"
        name = f"{folder}/{self.model_id.hex()[:12]}.json"
        self._path = run_folder and run_folder / name
        return name if self._path else None

    def within_budget(self, calls: int | None) -> Self:
        """This cell, or a copy whose fits share these calls if they would take more."""
        if calls is None:
            return self
        assert self.variant is not None
        is_folded = len(self._training_sets) > 1
        largest = self.variant.examples if is_folded else self._training_sets[0]
        each = max(calls // (_FOLDS + 1) if is_folded else calls, MIN_CALLS_TO_FIT)
        if ClassificationChain.calls_to_fit(self._recipe, largest, self._model) <= each:
            return self
        note = (
            f"Because of the limit, each fit of the classifier takes only {each:,} calls, which "
            "may cost accuracy. --classifier fits it in full (in Python, `classifier=True`)."
        )
        if note not in self.task.notes:
            self.task.notes.append(note)
        return replace(self, variant=with_max_calls(self.variant, each))

    @property
    def calls_to_fit(self) -> int:
        return sum(self._calls)

    @property
    def calls_to_prepare(self) -> int:
        if self._fitted:
            return 0
        fits = zip(self._fits, self._calls, strict=True)
        return sum(calls for (_, path), calls in fits if not (path and path.exists()))

    def prepare(self) -> None:
        if self._fitted:
            return
        chains: list[Model] = []
        for rows, path in self._fits:
            if path and path.exists():
                chains.append(load_chain(path, self._model))
            else:
                chains.append(fitted := ClassificationChain.fit(self._recipe, rows, self._model))
                if path:
                    fitted.save(path)
        self._fitted = list(map(Caller, chains))

    @property
    def has_own_steps(self) -> bool:
        return False

    def requests(self, positions: Sequence[int]) -> list[Request | Reply]:
        inputs = {i: self.task.items[i].inputs for i in positions}
        return [
            Request(i, call_key(self.model_id, "inputs", to_json(one)), one, to_json(one))
            for i, one in inputs.items()
        ]

    def ask(self, requests: Sequence[Request]) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        for fold in range(len(self._training_sets)):
            own = [one for one in requests if self._fold_of(one.value) == fold]
            asked = self._fitted[fold].ask([one.value for one in own]) if own else []
            outcomes |= zip((one.position for one in own), asked, strict=True)
        return [outcomes[one.position] for one in requests]

    @property
    def _recipe(self) -> Recipe:
        assert self.variant is not None
        return self.variant.recipe

    @property
    def _fits(self) -> list[tuple[Sequence[Any], Path | None]]:
        """The examples of each fit, and its file. The one to ship comes last."""
        if len(self._training_sets) == 1:
            return [(self._training_sets[0], self._path)]
        assert self.variant is not None
        if (path := self._path) is None:
            return [(rows, None) for rows in self._training_sets]
        folds = (path.parent / "folds" / f"{path.stem}-{fold}.json" for fold in range(_FOLDS))
        return [*zip(self._training_sets, folds, strict=True), (list(self.variant.examples), path)]

    @cached_property
    def _calls(self) -> list[int]:
        """Of each fit."""
        count = partial(ClassificationChain.calls_to_fit, self._recipe, model=self._model)
        return [count(rows) if self._model else 0 for rows, _ in self._fits]

    @cached_property
    def _folds(self) -> dict[tuple[str, ...], int]:
        """Each test question's fold. Dealt by label, so that every fold has them all."""
        ordered = sorted(self.task.items, key=lambda item: item.target)
        questions = dict.fromkeys(item.question(self.task.input_keys) for item in ordered)
        return {question: place % _FOLDS for place, question in enumerate(questions)}

    @cached_property
    def _training_sets(self) -> list[list[Any]]:
        assert self.variant is not None
        rows = list(self.variant.examples)
        folds = [self._folds.get(question_of(row, self.task.input_keys)) for row in rows]
        if len(rows) - folds.count(None) <= _MAX_DROPPED_SHARE * len(rows):
            return [[row for row, fold in zip(rows, folds, strict=True) if fold is None]]
        return [
            [row for row, fold in zip(rows, folds, strict=True) if fold != left_out]
            for left_out in range(_FOLDS)
        ]

    def _fold_of(self, inputs: dict[str, Any]) -> int:
        return self._folds[question_of(inputs, self.task.input_keys)] % len(self._training_sets)


def can_classify(task: Task) -> bool:
    """Whether the task has labels, and examples of them that repeat."""
    if task.label_kind is None or task.recipe.cot:
        return False
    known = [label for answer in task.example_answers for label in task.labels_in(answer)]
    return 1 < len(set(known)) < len(known) and not _past_limit(task)


def _past_limit(task: Task) -> str | None:
    answers = map(task.labels_in, set(task.example_answers))
    return past_limit(answers, are_sets=task.label_kind == "label_set")


def classifier_variant(task: Task, *, seed: int = 0, name: str = CLASSIFIER) -> Variant:
    key, kind = task.answer_key, task.label_kind
    if kind and (reason := _past_limit(task)):
        raise InputError(reason)
    if key is None or kind is None or not can_classify(task):
        raise InputError(
            f"The classifier needs examples with a closed set of labels and no CoT, which "
            f"{task.name} does not have. Leave it out, or pass --kind label."
        )
    settings = ClassifierSettings(
        input_keys=task.input_keys, target=key, kind=kind, embeddings=_embeddings(task), seed=seed
    )
    layout = default_layout(task.input_keys, key, task.instruction, kind)
    recipe = Recipe(format="vanilla", selection=None, layout=layout, classifier=settings, seed=seed)
    return Variant(name, recipe, task.for_classifier(task.labelled_examples), CLASSIFIER)


def with_max_calls(variant: Variant, max_calls: int) -> Variant:
    """A classifier's variant, with a bound on the calls of each fit."""
    assert variant.recipe.classifier is not None
    settings = variant.recipe.classifier.model_copy(update={"max_calls": max_calls})
    return variant._replace(recipe=variant.recipe.model_copy(update={"classifier": settings}))


def classifier_cell(
    task: Task, variant: Variant, model: Model, model_name: str, concurrency: int = 1
) -> ClassifierCell:
    return ClassifierCell(
        task,
        variant.name,
        model,
        model_name,
        concurrency,
        variant,
        is_reference=model_name == NO_MODEL,
    )


def reference_cells(task: Task, *, beside_classifier: bool) -> list[Cell]:
    """What a label task scores with no model. A user's own metric may need more than a label."""
    if task.label_kind is None or not task.has_built_in_metrics:
        return []
    majority = _majority(task)
    cells: list[Cell] = [
        _ConstantCell(
            task, MAJORITY, RunnableLambda(lambda _: majority), NO_MODEL, is_reference=True
        )
    ]
    if can_classify(task):
        variant = classifier_variant(task, name=EXAMPLES_ALONE)
        if not beside_classifier and len(variant.examples) > _MAX_REFERENCE_EXAMPLES:
            variant = _on_a_sample(variant, task)
        cells.append(classifier_cell(task, variant, RunnableLambda(str), NO_MODEL))
    elif reason := _past_limit(task):
        task.notes.append(f"No classifier is fitted. {reason}")
    return cells


def _on_a_sample(variant: Variant, task: Task) -> Variant:
    """Some of its examples, among them one of each label."""
    examples, answers = list(variant.examples), task.example_answers
    one_each = {label: i for i, answer in enumerate(answers) for label in task.labels_in(answer)}
    drawn = draw(_MAX_REFERENCE_EXAMPLES, len(examples), seed=0, text=EXAMPLES_ALONE)
    kept = list(dict.fromkeys([*one_each.values(), *drawn]))[:_MAX_REFERENCE_EXAMPLES]
    task.notes.append(
        f'"{EXAMPLES_ALONE}" is fitted on {len(kept):,} of the {len(examples):,} examples. '
        "It uses them all when the classifier is compared too."
    )
    return variant._replace(examples=[examples[i] for i in sorted(kept)])


def _majority(task: Task) -> Decision:
    counts = Counter(task.example_answers or [item.target for item in task.items])
    shares = {answer: count / counts.total() for answer, count in counts.most_common()}
    answer, share = next(iter(shares.items()))
    if task.has_labels:
        return Decision(answer, share, shares, used_model=False)
    labels = task.labels_in(answer)
    return Decision(labels, share, {}, used_model=False, likeliest_set=labels)


class _ConstantCell(Cell):
    """One call serves every item."""

    def key(self, keys: ModelKeys) -> ModelKey:
        return ModelKey(
            self.chain, {"provider": NO_MODEL, "constant": to_json(self.chain.invoke(0))}
        )

    def requests(self, positions: Sequence[int]) -> list[Request | Reply]:
        return [Request(i, call_key(self.model_id, "constant", ""), 0, "") for i in positions]


def _embeddings(task: Task) -> str | None:
    texts = (" ".join(question_of(row, task.input_keys)) for row in task.labelled_examples)
    name, note = choose_embeddings(task.selection.embeddings, texts)
    if note and note not in task.notes:
        task.notes.append(note)
    return name
