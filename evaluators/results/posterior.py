"""What the variants' true scores are likely to be, from a hierarchical normal model.

The true scores scatter around a common mean, with a spread that is itself uncertain. The highest of
several near-equal scores is mostly luck, so the closer they lie, the more their gaps are shrunk.

Each gap is measured against how much its two variants disagree (Zellner's g-prior). Otherwise a few
prompts that give the same answers would argue away the clear lead of one that is unlike them.
"""

import numpy as np
from scipy import linalg, special

from evaluators.metrics.base import Array
from evaluators.results.differences import Sample

_DRAWS = 10_000
# The spread has a wide half-Cauchy prior, with this median in standard deviations of an item's
# gain. A narrower one understates clear leads, and a wider one overstates those of near equals.
_MEDIAN_SPREAD = 0.45
# Equal steps in its logarithm, far enough up for gaps that leave no doubt.
_SPREADS = _MEDIAN_SPREAD * np.geomspace(1e-3, 1e3, 200)
_LOG_PRIOR = np.log(_SPREADS / (_MEDIAN_SPREAD**2 + _SPREADS**2))


class Posterior:
    """Its draws use the same random numbers each time, so they change smoothly with the items."""

    def __init__(self, sample: Sample, leader: int) -> None:
        count, clusters = sample.totals.shape
        residuals = sample.totals - np.outer(sample.scores, sample.sizes)
        # As Bonett and Price do, add a gain and a loss to each pair: few changes are no certainty.
        pairs = [sample.difference(leader, i) for i in range(count)]
        step = np.mean([one.step for one in pairs if one.changed] or [pairs[0].step]) or 1.0

        # Only differences matter. Along these axes, their errors and their priors are independent.
        contrasts = linalg.helmert(count)
        terms = contrasts @ np.hstack([residuals, step * np.eye(count)]) / sample.n
        variances, rotation = np.linalg.eigh(terms @ terms.T)
        self._axes, self._variances = contrasts.T @ rotation, variances[:, None]
        self._priors = sample.n * self._variances * _SPREADS**2
        self._observed = (self._axes.T @ sample.scores)[:, None]

        rng, freedom = np.random.default_rng(0), max(clusters - 1, 2)
        # Student's t, as the variances are estimates too.
        normal = self._axes.T @ rng.standard_normal((count, _DRAWS))
        self._errors = normal * np.sqrt(freedom / rng.chisquare(freedom, _DRAWS))

    def draws(self, growth: float = 1) -> Array:
        """True scores less their mean, variants x draws, given `growth` times these items."""
        variances = self._variances / growth
        totals = self._priors + variances
        log_likelihood = -(np.log(totals) + self._observed**2 / totals).sum(0) / 2
        cumulative = special.softmax(_LOG_PRIOR + log_likelihood).cumsum()
        counts = np.diff((cumulative * _DRAWS).round().astype(int), prepend=0)
        kept = self._priors / totals
        means, deviations = (
            np.repeat(one, counts, axis=1)
            for one in (kept * self._observed, np.sqrt(kept * variances))
        )
        return np.asarray(self._axes @ (means + deviations * self._errors))
