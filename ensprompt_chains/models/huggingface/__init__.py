"""Hugging Face models that run in this process. Importing this needs the `local` extra."""

from ensprompt_chains.models.huggingface.checkpoint import Checkpoint, context_of
from ensprompt_chains.models.huggingface.encoding import token_ids
from ensprompt_chains.models.huggingface.loading import load_local
from ensprompt_chains.models.huggingface.model import LocalModel

__all__ = ["Checkpoint", "LocalModel", "context_of", "load_local", "token_ids"]
