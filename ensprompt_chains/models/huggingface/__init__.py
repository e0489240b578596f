"""Hugging Face models that run in this process. Importing this needs the `local` extra."""

from ensprompt_chains.models.huggingface.model import LocalModel

__all__ = ["LocalModel"]
