"""Examples drawn at random."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ensprompt_chains.seeding import draw
from ensprompt_chains.selectors.pooled import PoolSelector


class RandomExampleSelector(PoolSelector):
    """Draws `k` examples for each input, or with `fixed=True` one set for all inputs.

    The same seed and input give the same examples in any order, thread or process.
    """

    def __init__(
        self,
        examples: Iterable[Mapping[str, Any]],
        *,
        k: int = 4,
        input_keys: Sequence[str] | None = None,
        seed: int = 0,
        fixed: bool = False,
        spread: bool | str = False,
    ) -> None:
        super().__init__(examples, k=k, input_keys=input_keys, spread=spread)
        self.seed = seed
        self.fixed = fixed

    def query_text(self, inputs: Mapping[str, Any]) -> str:
        return "" if self.fixed else super().query_text(inputs)

    def _rank(self, queries: Sequence[str], depth: int) -> list[list[int]]:
        order = self.pool.order
        drawn = (draw(depth, len(order), seed=self.seed, text=f"examples\0{q}") for q in queries)
        return [list(order.ids_at(positions)) for positions in drawn]
