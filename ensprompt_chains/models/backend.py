"""The one interface to a model: what it can do, and who it is."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.configurable import DynamicRunnable, RunnableConfigurableAlternatives
from numpy.typing import NDArray

from ensprompt_chains.models.calls import map_calls
from ensprompt_chains.models.scoring import questions, score_by_reply, score_set_by_reply

Model = Runnable[Any, Any]

DEFAULT_MAX_TOKENS = 256
_BYTES_PER_TOKEN = 4


class LabelScores(NamedTuple):
    """What a model makes of one prompt."""

    #: One for each continuation, summed over its tokens.
    log_probabilities: NDArray[Any]
    #: Depths by features, at the prompt's last token. None if none was asked for or can be had.
    hidden_states: NDArray[Any] | None


#: For each prompt, its scores or the error that its call failed with.
Outcomes = Sequence[LabelScores | Exception]


def without_hidden_states(results: Sequence[NDArray[Any] | Exception]) -> Outcomes:
    return [one if isinstance(one, Exception) else LabelScores(one, None) for one in results]


def unwrap(model: Any) -> tuple[Any, dict[str, Any]]:
    """The model under any `bind`, retry, fallback or configurable, and the options bound to it."""
    options: dict[str, Any] = {}
    while True:
        if isinstance(model, RunnableBindingBase):
            options, model = {**model.kwargs, **options}, model.bound
        elif isinstance(model, RunnableWithFallbacks):
            model = model.runnable
        elif isinstance(model, DynamicRunnable):
            model = model.default
        else:
            return model, options


def may_switch_model(model: Any) -> bool:
    """Whether another model may get a call, with options that only the first understands."""
    while isinstance(model, RunnableBindingBase):
        model = model.bound
    return isinstance(model, RunnableWithFallbacks | RunnableConfigurableAlternatives)


class Backend:
    """Any Runnable as a model. A subclass, listed in `BACKENDS`, knows more about one family."""

    #: Whether it computes in this process, and so takes one batch at a time.
    is_local = False
    #: How many prompts are worth sending together.
    batch_size = 1
    #: Whether `count_tokens` is exact.
    has_tokenizer = False

    def __init__(self, runnable: Model) -> None:
        self.runnable = runnable
        self.model, self.options = unwrap(runnable)

    @classmethod
    def create(cls, provider: str, name: str, *, max_tokens: int | None, **options: Any) -> Model:
        """The model called `provider:name`. Its options are checked, but no weights are loaded."""
        raise NotImplementedError

    @property
    def name(self) -> str:
        """What results call the model."""
        return type(self.model).__name__

    def identity(self) -> Mapping[str, Any] | None:
        """All that can change a reply besides the prompt and bound options; None if unknown."""
        return None

    @property
    def max_tokens(self) -> int | None:
        """The longest reply, if the model states a limit."""
        return None

    def with_max_tokens(self, max_tokens: int) -> Model:
        """A model from `create`, with the reply length that a task needs."""
        return self.runnable

    @property
    def samples(self) -> bool:
        """Whether it is known, or likely, to give other replies to the same prompt."""
        return False

    def continues_text(self, *, chat_prompt: bool) -> bool:
        """Whether it continues the prompt, as opposed to answering it in a turn of its own."""
        return False

    def call_options(self, stops: Sequence[str], *, continues_text: bool) -> dict[str, Any]:
        """What to bind so that it returns the reply alone and, if it can, ends at the stops."""
        return {}

    def with_schema(self, schema: dict[str, Any]) -> Model | None:
        """The model, held or asked to reply with JSON of this schema; None if it cannot be."""
        return None

    @property
    def max_prompt_tokens(self) -> int | None:
        """The longest prompt that leaves room for the reply, if that is known."""
        return None

    def count_tokens(self, prompt: Any) -> int:
        """The length of a string, messages or a prompt value, as the model is fed it."""
        text = prompt.to_string() if isinstance(prompt, PromptValue) else str(prompt)
        return len(text.encode(errors="replace")) // _BYTES_PER_TOKEN

    def score(
        self,
        prompts: Sequence[PromptValue],
        continuations: Sequence[Sequence[str]],
        *,
        depths: Sequence[float] = (),
    ) -> Outcomes:
        """Score each prompt's continuations, given with any leading space and terminator.

        `depths` are shares of the layers. With no continuations, only hidden states are computed.
        A failed call to a server is returned, not raised, as the other calls are paid for.
        """
        continues_text = self.continues_text(chat_prompt=False)
        read = partial(score_by_reply, self.runnable, continues_text=continues_text)
        return without_hidden_states(map_calls(read, questions(prompts, continuations), self.model))

    def score_set(
        self,
        prompts: Sequence[PromptValue],
        continuations: Sequence[Sequence[str]],
        *,
        depths: Sequence[float] = (),
    ) -> Outcomes:
        """As `score`, where the answer may list any number of the continuations."""
        continues_text = self.continues_text(chat_prompt=False)
        read = partial(score_set_by_reply, self.runnable, continues_text=continues_text)
        return without_hidden_states(map_calls(read, questions(prompts, continuations), self.model))

    def load(self, *, keep: bool = False) -> None:
        """Load the weights now. With `keep` they are the user's to change, and are never freed."""

    def check_connection(self) -> None:
        """Raise if the model's server cannot be reached. Costs no tokens."""

    def release(self) -> None:
        """Free weights that the next call can load again."""
