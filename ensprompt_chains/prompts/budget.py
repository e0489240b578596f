"""Drops the weakest examples until a prompt fits a number of tokens."""

from bisect import bisect_right
from collections.abc import Callable

from ensprompt_chains.errors import InputError, counted
from ensprompt_chains.prompts.formats import strongest
from ensprompt_chains.prompts.renderer import Rendering
from ensprompt_chains.selectors.base import Example


def within_budget(
    lay_out: Callable[[list[Example]], Rendering],
    examples: list[Example],
    budget: int,
    count_tokens: Callable[[Rendering], int],
) -> Rendering:
    """The layout of as many examples as fit."""
    if count_tokens(whole := lay_out(examples)) <= budget:
        return whole

    def tokens_with(kept: int) -> int:
        return count_tokens(lay_out(strongest(examples, kept)))

    kept = bisect_right(range(len(examples)), budget, key=tokens_with) - 1
    if kept < 0:
        raise InputError(
            f"Without any example the prompt has {counted(tokens_with(0), 'token')}, and the "
            f"limit is {budget:,}. Shorten the input, or use a model with a longer context."
        )
    return lay_out(strongest(examples, kept))._replace(dropped=len(examples) - kept)
