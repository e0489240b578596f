"""Formats and layouts as data, one renderer, and the templates over it."""

from ensprompt_chains.prompts.chat import convert
from ensprompt_chains.prompts.stock import few_shot_parts

__all__ = ["convert", "few_shot_parts"]
