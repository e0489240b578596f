"""The options that can be set on a model and overridden in a call."""

from typing import Any, Self

from pydantic import BaseModel, NonNegativeFloat, PositiveInt, ValidationError

from ensprompt_chains.errors import InputError, unknown


class Settings(BaseModel, frozen=True, allow_inf_nan=False):
    """How a reply is generated. At temperature 0 it is greedy and the seed has no effect."""

    max_tokens: PositiveInt
    temperature: NonNegativeFloat
    seed: int

    @classmethod
    def of(cls, **options: Any) -> Self:
        """Check the options, which may also be spelled as `HuggingFacePipeline` spells them."""
        options |= options.pop("pipeline_kwargs", None) or {}
        if "max_new_tokens" in options:
            options["max_tokens"] = options.pop("max_new_tokens")
        for name in options:
            if name not in cls.model_fields:
                raise unknown("generation option", name, cls.model_fields)
        try:
            return cls(**options)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"{fault['loc'][0]}={fault['input']!r}: {fault['msg']}.") from None
