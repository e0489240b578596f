"""The store's rows. Those that are pydantic models are JSON in their table's `info` column."""

import json
from typing import Any, NamedTuple

from pydantic import BaseModel

from ensprompt_chains import AnswerKind
from ensprompt_chains.models.faults import Fault


class Search(BaseModel, frozen=True):
    """What `tune` did. It holds no scores: the best of many is biased upwards."""

    winner: str
    #: The winner's recipe, within the run folder.
    recipe: str
    #: For each round, how many candidates ran, and on how many new items.
    rounds: list[tuple[int, int]]
    candidates: int
    #: The candidates that ran. The others were judged by their traits alone.
    tried: int
    budget: int
    #: What the fits, the search and the confirmation took, in earlier runs too.
    calls: int
    #: Those of the calls that fitted a classifier.
    fitting_calls: int = 0
    confirmation_items: int
    #: Those that were set aside to confirm, and that the budget did not reach.
    unused_items: int = 0
    #: The budget that pays for one confirmation item, with the other steps' shares.
    budget_per_item: int = 0
    #: How many other candidates have won earlier searches in this folder.
    earlier_winners: int


class Reporting(BaseModel, frozen=True):
    """The settings that shape a run's tables, and change none of its calls."""

    #: Whether a task's models share one table.
    compare_models: bool = False
    #: For a million input and output tokens, by the name of a model or a chain.
    prices: dict[str, tuple[float, float]] = {}
    #: The loss that a cheaper variant may cost. By default, two points of a percentage.
    margin: float | None = None
    #: Whether a classifier may be advised, though none is among the variants.
    allows_classifier: bool = False


class RunRow(BaseModel, frozen=True):
    title: str
    started: str
    versions: dict[str, str]
    #: Each task's metric signature, by the task's name.
    signatures: dict[str, str]
    #: The stored names of the metrics after each task's first.
    other_metrics: dict[str, list[str]] = {}
    cells: list[int]
    notes: list[str]
    search: Search | None = None
    reporting: Reporting = Reporting()


class TaskRow(BaseModel, frozen=True):
    name: str
    size: int
    kind: AnswerKind | None
    labels: tuple[str, ...] | None
    answer_column: str | None = None
    #: The inputs that make two items the same question; by default, all.
    input_keys: tuple[str, ...] = ()
    target_language: str | None
    notes: list[str]
    items_digest: str
    pool_digest: str


class VariantRow(BaseModel, frozen=True):
    """A chain that is no recipe has only a name."""

    name: str
    format: str = ""
    selector: str = ""
    k: int | None = None
    cot: bool = False
    #: Its name, where the study has several.
    instruction: str = ""
    seed: int = 0


class ParserRow(BaseModel, frozen=True):
    """Where the chain's `ReplyParser` ends a reply."""

    stop: tuple[str, ...] = ()
    cue: str = ""
    answer_sentences: int | None = None
    skip_preamble: bool = False


class CellRow(BaseModel, frozen=True):
    variant: VariantRow
    model: str
    metric: str
    parser: ParserRow
    recipe: dict[str, Any] | None = None
    recipe_file: str | None = None
    needs_prompt: bool = False
    is_reference: bool = False
    #: The calls that fitting its classifier takes. The store holds none of them.
    calls_to_fit: int = 0
    #: Whether the user's own steps follow the model, so that its reply is not yet the output.
    has_steps_after: bool = False
    #: The labels that the user's chain chooses from. The task may lack some.
    own_labels: tuple[str, ...] = ()
    #: A digest of the variant's examples or, where code makes the prompts, unique to the run.
    revision: str = ""


class StoredCell(NamedTuple):
    """A cell with its task, and its model's settings."""

    id: int
    task_id: bytes
    row: CellRow
    task: TaskRow
    model: dict[str, Any]


class Reply(NamedTuple):
    """What came of one call: a raw reply, or else an error."""

    text: str | None
    error: str | None = None
    fault: Fault | None = None
    #: Whether the token limit ended it.
    cut_off: bool | None = False
    #: As JSON: an output that is not text, such as tool calls.
    value: str | None = None
    #: As JSON: the rest of a chat model's message, for the chain's later steps.
    message: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    #: How long it took. A batch's time is shared among its calls.
    seconds: float | None = None

    def is_outdated(self, *, is_local: bool) -> bool:
        """Whether it is from a version 1 store, which had no `cut_off`, and must be asked again.

        That version did not say whose fault an error was, and let a local model end at once.
        """
        is_blank = is_local and not (self.text or "").strip()
        return self.cut_off is None and (self.error is not None or is_blank)


class Trial(NamedTuple):
    """One item in one cell. With neither `reply` nor `error`, its call is still to be made."""

    position: int
    call: bytes | None
    prompt: str | None
    reply: str | None
    #: As JSON: what the user's steps after the model returned.
    output: str | None
    #: As JSON: the model's own output, where that is not text.
    value: str | None
    cut_off: bool | None
    error: str | None
    fault: Fault | None
    input_tokens: int | None
    output_tokens: int | None
    seconds: float | None
    examples: str
    nouns: str
    dropped: int
    answer: str | None
    score: float | None
    statistics: bytes | None

    @property
    def called_model(self) -> bool:
        """A failed call counts. A classifier may decide without one."""
        if self.call is None or (self.reply is None and self.error is None):
            return False
        output = json.loads(self.value or "{}")
        return not isinstance(output, dict) or output.get("used_model") is not False
