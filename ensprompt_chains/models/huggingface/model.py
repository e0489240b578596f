"""The LangChain face of a local model."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import torch
from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import BaseMessage
from langchain_core.outputs import Generation, GenerationChunk, LLMResult
from langchain_core.prompt_values import PromptValue, StringPromptValue
from langchain_huggingface import HuggingFacePipeline
from pydantic import PrivateAttr

from ensprompt_chains.errors import InputError
from ensprompt_chains.models.backend import DEFAULT_MAX_TOKENS
from ensprompt_chains.models.huggingface.checkpoint import context_of
from ensprompt_chains.models.huggingface.encoding import (
    EncodedPrompt,
    apply_template,
    encode,
    encode_message,
    token_ids,
)
from ensprompt_chains.models.huggingface.isolation import IsolatingLLM
from ensprompt_chains.models.huggingface.reply import Reply
from ensprompt_chains.models.huggingface.scheduler import Scheduler
from ensprompt_chains.models.huggingface.settings import Settings

RUN_OPTIONS = ("stop", "callbacks", "tags", "metadata", "run_name", "run_id")


class LocalModel(IsolatingLLM, HuggingFacePipeline):
    """A `HuggingFacePipeline` that returns the reply alone, obeys stops and shares work."""

    max_tokens: int = DEFAULT_MAX_TOKENS
    temperature: float = 0
    seed: int = 0
    chat: bool = False
    """Whether a string is sent as a user message. Messages always use the chat template."""

    _scheduler: Scheduler = PrivateAttr()
    _weights: str = PrivateAttr()

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        settings = self._settings({"pipeline_kwargs": self.pipeline_kwargs})
        vars(self).update(settings)
        self._scheduler = Scheduler(self.pipeline.model)
        self._weights = _fingerprint(self.pipeline.model)

    @property
    def max_prompt_tokens(self) -> int | None:
        """The longest prompt that leaves room for `max_tokens`; None if there is no limit."""
        return None if self._context is None else self._context - self.max_tokens

    def count_prompt_tokens(self, prompt: LanguageModelInput) -> int:
        """The prompt's length as it is fed, with template and special tokens."""
        return len(token_ids(self.pipeline.tokenizer, self._convert_input(prompt), chat=self.chat))

    def encode_prompt(self, text: str) -> EncodedPrompt:
        """The tokens as fed, with their spans in `text`. Added tokens have empty spans."""
        return (encode_message if self.chat else encode)(self.pipeline.tokenizer, text)

    def get_token_ids(self, text: str) -> list[int]:
        return list(self.pipeline.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def get_num_tokens_from_messages(
        self, messages: list[BaseMessage], tools: Sequence[Any] | None = None
    ) -> int:
        return self.count_prompt_tokens(messages)

    # LangChain builds its cache key from the model's fields, so a call's options go into a copy.
    def generate(self, prompts: list[str], *args: Any, **kwargs: Any) -> LLMResult:
        model, run_options = self._for_call(kwargs)
        return super(LocalModel, model).generate(prompts, *args, **run_options)

    async def agenerate(self, prompts: list[str], *args: Any, **kwargs: Any) -> LLMResult:
        model, run_options = self._for_call(kwargs)
        return await super(LocalModel, model).agenerate(prompts, *args, **run_options)

    def _generate(
        self,
        prompts: list[str],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> LLMResult:
        replies = [self._begin(prompt, stop, self._settings(kwargs)) for prompt in prompts]
        self._scheduler.finish(replies)
        return LLMResult(
            generations=[[Generation(text=r.text, generation_info=r.info)] for r in replies]
        )

    def _stream(
        self,
        prompt: str,
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[GenerationChunk]:
        reply, sent = self._begin(prompt, stop, self._settings(kwargs)), 0
        for _ in self._scheduler.run([reply]):
            info = reply.info if reply.finish_reason else None
            chunk = GenerationChunk(text=reply.text[sent:], generation_info=info)
            sent += len(chunk.text)
            if chunk.text or info:
                if run_manager:
                    run_manager.on_llm_new_token(chunk.text, chunk=chunk)
                yield chunk

    @property
    def _identifying_params(self) -> Mapping[str, Any]:
        return {
            "model_id": self.model_id,
            "weights": self._weights,
            "dtype": str(self.pipeline.model.dtype),
            "chat": self.chat,
            **dict(self._settings({})),
        }

    @property
    def _context(self) -> int | None:
        return context_of(self.pipeline.model.config)

    def _settings(self, options: Mapping[str, Any]) -> Settings:
        own = {name: getattr(self, name) for name in Settings.model_fields}
        return Settings.of(**{**own, **options})

    def _for_call(self, kwargs: Mapping[str, Any]) -> tuple[Self, dict[str, Any]]:
        options = dict(kwargs)
        run_options = {name: options.pop(name) for name in RUN_OPTIONS if name in options}
        return self.model_copy(update=dict(self._settings(options))), run_options

    def _convert_input(self, model_input: LanguageModelInput) -> PromptValue:
        value = super()._convert_input(model_input)
        if isinstance(value, StringPromptValue):
            return value
        return apply_template(self.pipeline.tokenizer, value.to_messages()).as_prompt_value()

    def _accepts(self, prompt: LanguageModelInput, options: Mapping[str, Any]) -> bool:
        try:
            model, _ = self._for_call(options)
            self._begin(self._convert_input(prompt).to_string(), None, model._settings({}))
        except (TypeError, ValueError, NotImplementedError):
            return False
        return True

    def _begin(self, prompt: str, stop: list[str] | None, settings: Settings) -> Reply:
        tokenizer = self.pipeline.tokenizer
        ids = token_ids(tokenizer, prompt, chat=self.chat)
        if not ids:
            raise InputError("The prompt is empty.")
        if self._context is not None and len(ids) + settings.max_tokens > self._context:
            raise InputError(
                f"The prompt has {len(ids):,} tokens and the reply may take "
                f"{settings.max_tokens:,}, but {self.model_id} holds {self._context:,} in all. "
                "Shorten the prompt or lower max_tokens."
            )
        ends = self.pipeline.model.generation_config.eos_token_id
        return Reply(
            ids,
            settings=settings,
            stops=[stop] if isinstance(stop, str) else stop or [],
            tokenizer=tokenizer,
            end_tokens={tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])},
        )


def _fingerprint(model: torch.nn.Module) -> str:
    """Tells apart checkpoints of one name, such as a folder before and after more training."""
    samples = [
        weight.flatten()[:: weight.numel() // 16 + 1].tolist()
        for weight in model.parameters()
        if type(weight) is torch.nn.Parameter and not weight.is_meta
    ]
    return hashlib.sha256(repr(samples).encode()).hexdigest()[:16]
