"""A local model as a LangChain LLM."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypeVar

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import BaseMessage
from langchain_core.outputs import Generation, GenerationChunk, LLMResult
from langchain_core.prompt_values import PromptValue, StringPromptValue
from langchain_core.runnables import Runnable, RunnableConfig, get_config_list
from langchain_huggingface import HuggingFacePipeline
from pydantic import PrivateAttr

from ensprompt_chains.answers.finish_reasons import CutOffText, finish_reason
from ensprompt_chains.answers.schema_parser import SchemaParser
from ensprompt_chains.answers.schemas import Schema, SchemaLike
from ensprompt_chains.concurrency import call_sync_or_async, raise_if_cancelled, run_in_thread
from ensprompt_chains.errors import InputError, ModelUnavailableError, counted
from ensprompt_chains.models.backend import DEFAULT_MAX_TOKENS, LabelScores
from ensprompt_chains.models.huggingface.checkpoint import Checkpoint
from ensprompt_chains.models.huggingface.encoding import Choices, EncodedPrompt, Encoder, Templated
from ensprompt_chains.models.huggingface.sequence import Settings, TokenSequence
from ensprompt_chains.models.huggingface.weights import Weights

AnyGeneration = TypeVar("AnyGeneration", bound=Generation)
Configs = RunnableConfig | list[RunnableConfig] | None

PROMPTS_PER_TRIE = 64
RUN_OPTIONS = ("stop", "callbacks", "tags", "metadata", "run_name", "run_id")


class LocalModel(HuggingFacePipeline):
    """A `HuggingFacePipeline` that returns the reply alone, obeys stops and shares work."""

    max_tokens: int = DEFAULT_MAX_TOKENS
    temperature: float = 0
    seed: int = 0
    chat: bool = False
    """Whether a string is sent as a user message. Messages always use the chat template."""
    chat_template_kwargs: dict[str, Any] | None = None
    json_schema: str | None = None
    """A JSON schema, as text, that each reply is held to."""
    allow_empty: bool = True
    """Whether an end token may come before the reply's first word."""

    _weights: Weights = PrivateAttr()

    @classmethod
    def unloaded(cls, name: str, *, chat: bool = False, **options: Any) -> Self:
        """A model with its options, configuration and tokenizer checked, but no weights yet."""
        model = cls(model_id=name, chat=chat)
        settings = {key: value for key, value in options.items() if key in Settings.OPTIONS}
        vars(model).update(model._settings(settings))
        model._weights = Weights(Checkpoint(name, **options))
        model.count_prompt_tokens("")  # With `chat`, a missing template fails now.
        return model

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        vars(self).update(self._settings({"pipeline_kwargs": self.pipeline_kwargs}))
        self._weights = Weights(None, vars(self).pop("pipeline"))

    def __getattr__(self, name: str) -> Any:
        # `pipeline` is a field of the base class, and so cannot be a property.
        if name != "pipeline":
            return super().__getattr__(name)  # type: ignore[misc]
        self.weights.load(keep=True)
        return self.weights.pipeline

    @property
    def weights(self) -> Weights:
        return self._weights

    @property
    def encoder(self) -> Encoder:
        return Encoder(self.weights.tokenizer, self.chat, self.chat_template_kwargs or {})

    @property
    def max_prompt_tokens(self) -> int | None:
        """The longest prompt that leaves room for `max_tokens`; None if there is no limit."""
        context = self.weights.context_length
        return context and context - self.max_tokens

    def count_prompt_tokens(self, prompt: LanguageModelInput) -> int:
        """The prompt's length as it is fed, with template and special tokens."""
        return len(self.encoder.encode(self.render(prompt)).ids)

    def render(self, prompt: LanguageModelInput) -> str:
        """The prompt's text as it is fed, after any chat template."""
        return self.encoder.render(self._convert_input(prompt).to_string())

    def encode_prompt(self, text: str) -> EncodedPrompt:
        """The tokens as fed, with their spans in `text`. Added tokens have empty spans."""
        return self.encoder.encode_message(text) if self.chat else self.encoder.encode(text)

    def get_token_ids(self, text: str) -> list[int]:
        return self.encoder.encode(text, special_tokens=False).ids

    def score(
        self,
        prompts: Sequence[LanguageModelInput],
        continuations: Sequence[Sequence[str]],
        *,
        depths: Sequence[float] = (),
    ) -> list[LabelScores]:
        """The log-probability of each prompt's continuations; see `Backend.score`."""
        if len(prompts) != len(continuations) or any(isinstance(c, str) for c in continuations):
            raise InputError("Give a list of continuations for each prompt.")
        if not all(0 < depth <= 1 for depth in depths):
            raise InputError(f"depths={depths!r}: give shares of the layers, above 0 and up to 1.")
        self.weights.notice_changes()
        texts = [self.render(prompt) for prompt in prompts]
        scores: dict[int, LabelScores] = {}
        # Sorted, prompts that begin alike fall into the same trie.
        order = sorted(range(len(texts)), key=texts.__getitem__)
        for needs_head in (True, False):
            rows = [row for row in order if bool(continuations[row]) == needs_head]
            for start in range(0, len(rows), PROMPTS_PER_TRIE):
                group = rows[start : start + PROMPTS_PER_TRIE]
                choices = [self._choices(texts[row], continuations[row]) for row in group]
                scores.update(
                    zip(group, self.weights.scheduler().scorer.score(choices, depths), strict=True)
                )
        return [scores[row] for row in range(len(texts))]

    def with_structured_output(self, schema: SchemaLike, **kwargs: Any) -> Runnable[Any, Any]:
        """The model held to a schema while it decodes, and a parser that gives the object."""
        if kwargs.get("include_raw"):
            raise InputError("A local model has no include_raw. Read the reply with a callback.")
        checked = Schema.of(schema)
        return self.bind(json_schema=json.dumps(checked.json_schema)) | SchemaParser(
            answer_schema=checked
        )

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """A copy that shares the weights, and has a call's options as its own."""
        settings = {name: value for name, value in options.items() if name not in RUN_OPTIONS}
        return self.model_copy(update=dict(self._settings(settings)))

    def get_num_tokens_from_messages(
        self, messages: list[BaseMessage], tools: Sequence[Any] | None = None
    ) -> int:
        return self.count_prompt_tokens(messages)

    def batch(
        self,
        inputs: list[LanguageModelInput],
        config: Configs = None,
        *,
        return_exceptions: bool = False,
        **kwargs: Any,
    ) -> list[str]:
        """With `return_exceptions`, only the inputs at fault fail. `BaseLLM` fails them all."""
        configs = get_config_list(config, len(inputs))
        options = {"return_exceptions": return_exceptions, **kwargs}
        blocking, awaitable = partial(super().batch, **options), partial(super().abatch, **options)

        def run(rows: Sequence[int]) -> dict[int, Any]:
            arguments = [inputs[row] for row in rows], [configs[row] for row in rows]
            return dict(zip(rows, call_sync_or_async(blocking, awaitable, *arguments), strict=True))

        rows = range(len(inputs))
        valid = [row for row in rows if not return_exceptions or self._accepts(inputs[row], kwargs)]
        results = run(valid)
        # Run alone, an input gets its own exception, and its callbacks hear of it.
        for row in rows:
            if row not in results or (len(valid) > 1 and _may_be_anothers_fault(results[row])):
                results |= run([row])
        return [results[row] for row in rows]

    async def abatch(
        self, inputs: list[LanguageModelInput], config: Configs = None, **kwargs: Any
    ) -> list[str]:
        return await run_in_thread(partial(self.batch, inputs, config, **kwargs))

    # LangChain builds its cache key from the model's fields, so a call's options go into a copy.
    def generate(self, prompts: list[str], *args: Any, **kwargs: Any) -> LLMResult:
        model, run_options = self._for_call(kwargs)
        return _mark_cut_offs(super(LocalModel, model).generate(prompts, *args, **run_options))

    async def agenerate(self, prompts: list[str], *args: Any, **kwargs: Any) -> LLMResult:
        model, run_options = self._for_call(kwargs)
        result = await super(LocalModel, model).agenerate(prompts, *args, **run_options)
        return _mark_cut_offs(result)

    async def _agenerate(
        self,
        prompts: list[str],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> LLMResult:
        return await run_in_thread(partial(self._generate, prompts, stop, **kwargs))

    def _generate(
        self,
        prompts: list[str],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> LLMResult:
        sequences = self.with_options(kwargs)._sequences(prompts, stop)
        self.weights.scheduler().finish(sequences)
        raise_if_cancelled()
        return LLMResult(
            generations=[[Generation(text=one.text, generation_info=one.info)] for one in sequences]
        )

    def _stream(
        self,
        prompt: str,
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[GenerationChunk]:
        (sequence,), sent = self._for_call(kwargs)[0]._sequences([prompt], stop), 0
        for _ in self.weights.scheduler().run([sequence]):
            info = sequence.info if sequence.finish_reason else None
            chunk = GenerationChunk(text=sequence.text[sent:], generation_info=info)
            sent += len(chunk.text)
            if chunk.text or info:
                if run_manager:
                    run_manager.on_llm_new_token(chunk.text, chunk=chunk)
                yield _mark_cut_off(chunk)
        raise_if_cancelled()

    @property
    def _identifying_params(self) -> Mapping[str, Any]:
        if checkpoint := self.weights.checkpoint:
            weights = checkpoint.identity()
        else:
            weights = {"weights": self.weights.fingerprint, "dtype": str(self.pipeline.model.dtype)}
        return {"model_id": self.model_id, "chat": self.chat, **weights, **dict(self._settings({}))}

    def _settings(self, options: Mapping[str, Any]) -> Settings:
        own = {name: getattr(self, name) for name in Settings.model_fields}
        return Settings.of(**{**own, **options})

    def _for_call(self, kwargs: Mapping[str, Any]) -> tuple[Self, dict[str, Any]]:
        self.weights.notice_changes()
        return self.with_options(kwargs), {key: kwargs[key] for key in RUN_OPTIONS if key in kwargs}

    def _convert_input(self, model_input: LanguageModelInput) -> PromptValue:
        if not isinstance(model_input, Templated):
            value = super()._convert_input(model_input)
            if isinstance(value, StringPromptValue):
                return value
            model_input = self.encoder.apply_template(value.to_messages())
        return StringPromptValue.model_construct(
            text=model_input
        )  # Validation would make it plain.

    def _accepts(self, prompt: LanguageModelInput, options: Mapping[str, Any]) -> bool:
        """Whether the input passes the checks that need no generating."""
        try:
            self.with_options(options)._prompt_ids(prompt)
        except (TypeError, ValueError, NotImplementedError):
            return False
        return True

    def _prompt_ids(self, prompt: LanguageModelInput) -> list[int]:
        ids = self.encoder.encode(self.render(prompt)).ids
        if not ids:
            raise InputError("The prompt is empty.")
        if (context := self.weights.context_length) and len(ids) + self.max_tokens > context:
            raise InputError(
                f"The prompt has {counted(len(ids), 'token')} and the reply may take "
                f"{self.max_tokens:,}, but {self.model_id} holds {context:,} in all. Shorten the "
                "prompt or lower max_tokens."
            )
        return ids

    def _choices(self, text: str, continuations: Sequence[str]) -> Choices:
        choices = self.encoder.encode_choices(text, continuations)
        if (context := self.weights.context_length) and choices.longest > context:
            raise InputError(
                f"The prompt and its longest continuation have {choices.longest:,} tokens, but "
                f"{self.model_id} holds {context:,}. Shorten the prompt."
            )
        return choices

    def _sequences(self, prompts: Sequence[str], stop: list[str] | None) -> list[TokenSequence]:
        encoded = [self._prompt_ids(prompt) for prompt in prompts]
        start = partial(
            TokenSequence,
            settings=self._settings({}),
            stops=[stop] if isinstance(stop, str) else stop or [],
            tokenizer=self.weights.tokenizer,
            end_tokens=self.weights.end_tokens(),
        )
        return [start(ids) for ids in encoded]


def _mark_cut_off(generation: AnyGeneration) -> AnyGeneration:
    if finish_reason(generation.generation_info or {}) == "length":
        generation.text = CutOffText(generation.text)
    return generation


def _mark_cut_offs(result: LLMResult) -> LLMResult:
    """After the cache, which may keep only plain text and the finish reason."""
    for (generation,) in result.generations:
        _mark_cut_off(generation)
    return result


def _may_be_anothers_fault(result: object) -> bool:
    return isinstance(result, Exception) and not isinstance(result, ModelUnavailableError)
