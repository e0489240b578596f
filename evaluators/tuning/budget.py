"""Divides the calls among the classifier's fits, the search and the confirmation."""

from typing import NamedTuple

from evaluators.tuning.race import Round, calls_in, schedule

#: Twelve calls confirm, on six items: fewer can never show a gain.
MIN_BUDGET = 36

_CONFIRMING_SHARE = 1 / 3
# The fit that is shipped gets the most, as only its calls make the user's chain more accurate.
_TRIAL_FITS_SHARE, _FINAL_FIT_SHARE = 0.1, 0.4
_MIN_CALLS_TO_FIT, _MAX_CALLS_TO_FIT = 10, 1000


class FitLimits(NamedTuple):
    """The most calls for each model's classifier in the search, and for the one that is shipped."""

    trial: int
    final: int


def fit_limits(budget: int, models: int, *, has_more_examples: bool) -> FitLimits | None:
    """None if the rest of the budget would be too small for a search."""
    final = min(int(budget * _FINAL_FIT_SHARE), _MAX_CALLS_TO_FIT)
    trial = min(max(int(budget * _TRIAL_FITS_SHARE) // models, _MIN_CALLS_TO_FIT), final)
    if budget - final - models * trial < MIN_BUDGET:
        return None
    # With nothing to add to its examples, a lone classifier is fitted once.
    is_refitted = has_more_examples or models > 1
    return FitLimits(trial, final) if is_refitted else FitLimits(trial + final, 0)


def search_rounds(calls: int, candidates: int, items: int, confirmation_items: int) -> list[Round]:
    """The search's part of these calls. It gets what the confirmation lacks the items for."""
    reserved = 2 * min(int(calls * _CONFIRMING_SHARE) // 2, confirmation_items)
    return schedule(candidates, items, calls - reserved)


def items_to_confirm(calls: int, rounds: list[Round]) -> int:
    """How many items the rest of these calls pays for."""
    return (calls - calls_in(rounds)) // 2
