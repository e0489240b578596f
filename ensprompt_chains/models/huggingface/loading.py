"""Loads a checkpoint's weights."""

from typing import Any

import transformers

from ensprompt_chains.errors import ModelError
from ensprompt_chains.models.huggingface.checkpoint import Checkpoint, reading
from ensprompt_chains.models.huggingface.model import LocalModel


def load_local(name: str, **options: Any) -> LocalModel:
    """Load a causal model from the hub or a folder, with the options of `Checkpoint.of`."""
    checkpoint = Checkpoint.of(name, **options)
    with reading(name):
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            checkpoint.source, output_loading_info=True, **checkpoint.loading
        )
        model, report = loaded
        if missing := report["missing_keys"]:
            raise ModelError(
                f"{name} lacks weights that generating needs, such as {min(missing)}. "
                "Use a checkpoint that was trained to continue text."
            )
        # Left alone, the pipeline would move a model that is on the CPU to a GPU.
        pinned = {} if getattr(model, "hf_device_map", None) else {"device": model.device}
        pipeline = transformers.pipeline(
            "text-generation", model, tokenizer=checkpoint.tokenizer, **pinned
        )
        settings = dict(checkpoint.settings)
        return LocalModel(pipeline=pipeline, model_id=name, chat=checkpoint.chat, **settings)
