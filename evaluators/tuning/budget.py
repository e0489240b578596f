"""Divides the calls among the classifier's fits, the search and the confirmation."""

import math
from typing import NamedTuple

from evaluators.execution.fitted import MIN_CALLS_TO_FIT
from evaluators.tuning.race import Round, schedule

#: Twelve calls confirm, on six items: fewer can never show a gain.
MIN_BUDGET = 36

# Half of the items confirm, and on fewer than 25 only a gain of 25 points or more could show.
# A budget that could not pay for that many needs fewer.
_MIN_ITEMS, _ENOUGH_ITEMS = 24, 50
_CONFIRMING_SHARE = 1 / 3
# The fit that is shipped gets the most, as only its calls make the user's chain more accurate.
_TRIAL_FITS_SHARE, _FINAL_FIT_SHARE = 0.1, 0.4
_MAX_CALLS_TO_FIT = 1000
# Each instruction on each model, where the user lists several, gets this many before that fit.
_CALLS_PER_LISTED = 60
# More candidates on the same few items would only give luck more chances to win.
_MAX_CALLS_PER_ITEM = 16


class FitLimits(NamedTuple):
    """The most calls for each model's classifier in the search, and for the one that is shipped."""

    trial: int
    final: int


def items_needed(budget: int) -> int:
    """The fewest that this budget is worth spending on."""
    return min(max(int(budget * _CONFIRMING_SHARE), _MIN_ITEMS), _ENOUGH_ITEMS)


def fit_limits(
    budget: int, models: int, instructions: int, *, has_more_examples: bool
) -> FitLimits | None:
    """None if the rest of the budget would be too small for a search."""
    final = min(int(budget * _FINAL_FIT_SHARE), _MAX_CALLS_TO_FIT)
    trial = min(max(int(budget * _TRIAL_FITS_SHARE) // models, MIN_CALLS_TO_FIT), final)
    if (listed := models * instructions) > 1:
        final = min(final, max(budget - models * trial - listed * _CALLS_PER_LISTED, trial))
    if budget - final - models * trial < MIN_BUDGET:
        return None
    # With nothing to add to its examples, a lone classifier is fitted once.
    is_refitted = has_more_examples or models > 1
    return FitLimits(trial, final) if is_refitted else FitLimits(trial + final, 0)


def search_rounds(calls: int, candidates: int, items: int, confirmation_items: int) -> list[Round]:
    """The search's part of these calls. If the confirmation runs out of items, it gets more."""
    reserved = 2 * min(int(calls * _CONFIRMING_SHARE) // 2, confirmation_items)
    return schedule(candidates, items, min(calls - reserved, _MAX_CALLS_PER_ITEM * items))


def budget_per_item(limits: FitLimits | None, *, classifier_won: bool) -> int:
    """The total budget that pays for one confirmation item, if this kind of candidate wins."""
    fitting = 0.0
    if limits:
        fitting = _TRIAL_FITS_SHARE + _FINAL_FIT_SHARE * (classifier_won or not limits.final)
    return math.ceil(2 / _CONFIRMING_SHARE / (1 - fitting))
