"""What a variant takes in tokens, time and money, and which of those its rivals share."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median

from evaluators.results.scoring import ScoredCell
from evaluators.results.tables import Result

#: The fields of `Result` that can stand for a cost, with their headings.
MEASURES = {
    "tokens_per_call": "tokens an item",
    "seconds_per_call": "seconds an item",
    "cost_per_1000_calls": "cost per 1,000",
}
# Times vary with the load on a machine or a server, so only one that is this much longer differs.
_SLOWER_FACTOR, _SLOWER_SECONDS = 1.5, 0.05


def usage(
    seeds: Sequence[ScoredCell], price: tuple[float, float] | None
) -> dict[str, float | None]:
    """A result's `MEASURES`. `price` is for a million input and output tokens."""
    calls = [one for cell in seeds for one in cell.usage.values()]
    times = [one.seconds for one in calls if one.seconds is not None]
    found: dict[str, float | None] = dict.fromkeys(MEASURES)
    found["seconds_per_call"] = median(times) if times else None
    is_free = bool(calls) and not any(cell.called_model for cell in seeds)
    if is_free or any(one.input_tokens for one in calls):
        sent = fmean(one.input_tokens or 0 for one in calls)
        received = fmean(one.output_tokens or 0 for one in calls)
        found["tokens_per_call"] = sent + received
        found["cost_per_1000_calls"] = price and (sent * price[0] + received * price[1]) / 1000
    return found


def common_measure(results: Sequence[Result]) -> str:
    """Money if all have a price. Else tokens, which compare only within a model. Else time."""
    if all(one.cost_per_1000_calls is not None for one in results):
        return "cost_per_1000_calls"
    has_tokens = all(one.tokens_per_call is not None for one in results)
    if has_tokens and len({one.model for one in results}) == 1:
        return "tokens_per_call"
    return "seconds_per_call"


def costs(results: Sequence[Result], measure: str) -> dict[str, float]:
    """By name. Times that are close are made equal, so that noise decides nothing."""
    known = {one.name: cost for one in results if (cost := getattr(one, measure)) is not None}
    if measure == "seconds_per_call":
        for faster, name in pairwise(sorted(known, key=known.__getitem__)):
            if known[name] <= _SLOWER_FACTOR * known[faster] + _SLOWER_SECONDS:
                known[name] = known[faster]
    return known
