"""Which variant to use. Advice asks what is likely, where a test asks what has been shown."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ensprompt_chains import InputError
from evaluators.metrics.base import Array
from evaluators.results.differences import Sample, normal_draws
from evaluators.results.family import max_t
from evaluators.results.statistics import ALPHA, MAX_ITEMS, Aggregate, mean

_DRAWS = 10_000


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
    shown_better: Collection[str] | None = None,
    aggregate: Aggregate = mean,
    clusters: ArrayLike | None = None,
) -> Advice:
    """The variant with the highest score; among equals the cheapest, and then the first.

    An `incumbent` stays until another is shown to be better. A caller that has tested that
    already names those in `shown_better`, so that the advice agrees with its verdicts.
    """
    names = list(statistics)
    sample = Sample.of(statistics.values(), aggregate, clusters)
    ranking = _ranking(sample, [costs.get(name, math.inf) for name in names])
    leader = advised = ranking[0]
    if incumbent is not None:
        own = names.index(incumbent)
        if shown_better is None:
            shown_better = [names[i] for i in _shown_better(sample, own)]
        advised = next((i for i in ranking if names[i] in shown_better), own)

    errors = _posterior_errors(sample, leader)
    gaps = np.array(sample.scores) - sample.scores[advised]
    leads = gaps[:, None] + errors - errors[advised]
    losses = leads.max(0)
    probability = float(np.mean(losses <= 0))
    is_settled = probability >= 1 - ALPHA
    likely_gain = None
    if (lead := sample.difference(advised, leader)).statistic() > 1e-6:
        likely_gain = LikelyGain(
            names[leader], float(gaps[leader]), float(np.mean(leads[leader] > 0))
        )
        critical = float(special.ndtri(1 - ALPHA / 2 / (len(names) - 1)))
        growth = lead.growth_to_significance(critical)
    else:
        growth = _growth_to_settle(gaps, errors, advised)
    return Advice(
        variant=names[advised],
        probability_best=probability,
        expected_loss=float(losses.mean()),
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


def _shown_better(sample: Sample, incumbent: int) -> list[int]:
    others = [i for i in range(len(sample.scores)) if i != incumbent]
    tests = max_t(sample, [(incumbent, i) for i in others])
    return [i for i, test in zip(others, tests, strict=True) if test.low > 0]


def _posterior_errors(sample: Sample, leader: int) -> Array:
    """Draws of true less observed scores, from a multivariate t with a flat prior."""
    rng = np.random.default_rng(0)
    residuals = sample.totals - np.outer(sample.scores, sample.sizes)
    # As Bonett and Price do, add a gain and a loss to each pair: few changes are no certainty.
    steps = [sample.difference(leader, i) for i in range(len(sample.scores))]
    step = np.mean([one.step for one in steps if one.changed] or [steps[0].step])
    terms = np.hstack([residuals - residuals[leader], step * np.eye(len(steps))])
    freedom = max(len(sample.sizes) - 1, 2)
    spread = np.sqrt(freedom / rng.chisquare(freedom, _DRAWS))
    return np.asarray(normal_draws(terms, _DRAWS, rng) * spread / sample.n)


def _growth_to_settle(gaps: Array, errors: Array, advised: int) -> float:
    """Errors shrink with the root of the items, until few draws overturn the lead."""
    rivals = np.arange(len(gaps)) != advised
    if not rivals.any() or gaps[rivals].max() >= 0:
        return math.inf
    ratios = (errors[rivals] - errors[advised]) / -gaps[rivals, None]
    return float(np.quantile(ratios.max(0), 1 - ALPHA)) ** 2
