"""Which variant to use. Advice asks what is likely, where a test asks what has been shown."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from ensprompt_chains import InputError
from evaluators.metrics.base import Array
from evaluators.results.differences import Sample
from evaluators.results.posterior import Posterior
from evaluators.results.statistics import ALPHA, MAX_ITEMS, Aggregate, mean


@dataclass(frozen=True)
class LikelyGain:
    """A variant that scored higher than the advised one, but was not shown to be better."""

    variant: str
    gain: float
    #: The probability that it is truly better than the advised one.
    probability: float


@dataclass(frozen=True)
class Advice:
    variant: str
    #: The probability that no other variant is truly better.
    probability_best: float
    #: The other variant that is likeliest to be the best. None if there is no other.
    runner_up: str | None
    #: How far it is expected to fall short of the truly best, in the metric's units.
    expected_loss: float
    #: Whether that probability is at least 95%.
    is_settled: bool
    #: How many more items would settle it, or show the likely gain, if the gaps stay as they
    #: are. None if it is settled, or if the leaders are too close for any practical number.
    more_items: int | None
    #: Only with an incumbent.
    likely_gain: LikelyGain | None


def advise(
    statistics: Mapping[str, Array],
    costs: Mapping[str, float],
    *,
    incumbent: str | None = None,
    shown_better: Collection[str] = (),
    aggregate: Aggregate = mean,
    clusters: ArrayLike | None = None,
) -> Advice:
    """The variant with the highest score; among equals the cheapest, and then the first.

    An `incumbent` stays, unless the verdicts have some variants `shown_better` than it.
    """
    names = list(statistics)
    sample = Sample.of(statistics.values(), aggregate, clusters)
    ranking = _ranking(sample, [costs.get(name, math.inf) for name in names])
    leader = advised = ranking[0]
    if incumbent is not None:
        advised = next((i for i in ranking if names[i] in shown_better), names.index(incumbent))

    posterior = Posterior(sample, leader)
    truths = posterior.draws()
    probability = _probability_best(truths, advised)
    is_settled = probability >= 1 - ALPHA
    likely_gain = None
    if (lead := sample.difference(advised, leader)).statistic() > 1e-6:
        is_better = truths[leader] > truths[advised]
        likely_gain = LikelyGain(names[leader], lead.value, float(is_better.mean()))
        critical = float(special.ndtri(1 - ALPHA / 2 / (len(names) - 1)))
        growth = lead.growth_to_significance(critical)
    else:
        growth = 1 if is_settled else _growth_to_settle(posterior, advised, MAX_ITEMS / sample.n)
    others = (i for i in ranking if i != advised)
    runner_up = max(others, key=partial(_probability_best, truths), default=None)
    return Advice(
        variant=names[advised],
        runner_up=None if runner_up is None else names[runner_up],
        probability_best=probability,
        expected_loss=float(np.mean(truths.max(0) - truths[advised])),
        is_settled=is_settled,
        more_items=None if is_settled else more_items(sample.n, growth),
        likely_gain=likely_gain,
    )


def cheapest_within(
    statistics: Mapping[str, Array],
    costs: Mapping[str, float],
    margin: float,
    *,
    aggregate: Aggregate = mean,
    clusters: ArrayLike | None = None,
) -> str | None:
    """The cheapest variant that is shown to be less than `margin` below the truly best.

    The best is not known, so a variant must be non-inferior to every other. None if none is,
    not even the one with the highest score.
    """
    check_margin(margin)
    names = list(statistics)
    sample = Sample.of(statistics.values(), aggregate, clusters)
    prices = [costs.get(name, math.inf) for name in names]
    ranking = _ranking(sample, prices)
    # All but the best could pass wrongly. Passing against every rival needs no correction.
    critical = float(special.ndtri(1 - ALPHA / max(len(names) - 1, 2)))
    for candidate in sorted(ranking, key=prices.__getitem__):
        rivals = (sample.difference(i, candidate) for i in ranking if i != candidate)
        if all(one.worst_case(critical) > -margin for one in rivals):
            return names[candidate]
    return None


def check_margin(margin: float) -> None:
    if not 0 <= margin < math.inf:
        raise InputError(
            f"The margin is {margin}. Give the drop that you would accept, in the metric's "
            "units: 0.02 is two points of accuracy."
        )


def more_items(n: int, growth: float) -> int | None:
    """The items to add for `growth` times as many, rounded up to two digits as it is a guess."""
    if n * growth > MAX_ITEMS:
        return None
    more = max(math.ceil(n * (growth - 1)), 1)
    unit: int = 10 ** max(len(str(more)) - 2, 0)
    return math.ceil(more / unit) * unit


def _ranking(sample: Sample, costs: list[float]) -> list[int]:
    # Equal scores can differ in their last digits, by the order in which they were summed.
    return sorted(range(len(costs)), key=lambda i: (-float(f"{sample.scores[i]:.12g}"), costs[i]))


def _probability_best(truths: Array, variant: int) -> float:
    return float(np.mean(truths[variant] >= truths.max(0)))


def _growth_to_settle(posterior: Posterior, advised: int, max_growth: float) -> float:
    """How many times these items would settle it, if the observed gaps stay as they are."""

    def surplus(log_growth: float) -> float:
        return _probability_best(posterior.draws(math.exp(log_growth)), advised) - (1 - ALPHA)

    if max_growth <= 1 or surplus(math.log(max_growth)) < 0:
        return math.inf
    return math.exp(optimize.brentq(surplus, 0, math.log(max_growth), xtol=0.01))
