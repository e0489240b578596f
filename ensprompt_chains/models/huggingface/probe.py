"""Tries a fast path on a few tokens. A model takes it only if it agrees with the stock code."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from ensprompt_chains.models.huggingface.kv_cache import RowCache, Shared
from ensprompt_chains.models.huggingface.passes import Decoder, Outputs, Pass, Request

_TEXTS = (0, 1, 2, 3), (0, 1, 4, 5), (0, 6, 6, 2)
# The same texts in one pass, after their first token. The first two are branches of one row.
_TOKENS = np.array([1, 2, 3, 4, 5, 6, 6, 2])
_ROWS = np.array([0, 0, 0, 0, 0, 1, 1, 1])
_COLUMNS = np.array([1, 2, 3, 4, 5, 1, 2, 3])
_POSITIONS = np.array([0, 1, 2, 3, 2, 3])
_VISIBLE = np.arange(6) <= _COLUMNS[:, None]
_VISIBLE[3:5, 2:4] = False  # The second branch does not see the first.
_LAST_TOKENS = np.array([2, 4, 7])
# A token in the middle of the first branch differs.
_OTHER_TOKENS = np.array([1, 6, 3, 4, 5, 6, 6, 2])
# Routing to experts can round the other branch differently, but only by a little.
_MAX_LEAK = 0.1


def agrees(fast_path: Callable[[], torch.Tensor], expected: torch.Tensor) -> bool:
    """Whether a fast path runs, and gives what the stock code gave but for rounding."""
    tolerance = max(1e-3, 16 * torch.finfo(expected.dtype).eps) * float(expected.abs().max())
    return _holds(lambda: torch.allclose(fast_path(), expected, rtol=0, atol=tolerance))


def probe_texts(vocabulary_size: int) -> list[list[int]]:
    """Ordinary tokens: after special ones, half precision can give any numbers at all."""
    return [[token + min(vocabulary_size // 4, 1000) for token in text] for text in _TEXTS]


class Probe:
    """Architectures differ in what they do between cache and attention, so each is tried."""

    def __init__(
        self, texts: list[list[int]], expected: torch.Tensor, samples: Sequence[torch.Tensor]
    ) -> None:
        """`expected` has the stock code's logits after each of the `probe_texts`."""
        self._first_token, self._expected, self._samples = texts[0][0], expected, samples

    def gives_logits(self, decoder: Decoder, *, shared: bool = False) -> bool:
        """With `shared`, the first token is a shared prefix, and not a copy in each row."""
        return agrees(lambda: self._feed(decoder, shared=shared).logits, self._expected)

    def obeys_mask(self, decoder: Decoder) -> bool:
        """Whether a change to one branch leaves the other alone.

        In half precision, the tolerance of `gives_logits` is wide enough to hide such a leak.
        """

        def check() -> bool:
            before, after = (self._feed(decoder, one).logits for one in (_TOKENS, _OTHER_TOKENS))
            change, leak, _ = (after - before).float().norm(dim=1).tolist()
            return bool(leak <= _MAX_LEAK * change)

        return _holds(check)

    def gives_states(self, decoder: Decoder, layers: Sequence[int]) -> bool:
        """Whether these layers can be watched, and have a vector for each token."""

        def check() -> bool:
            outputs = self._feed(decoder, request=Request(logits=False, layers=layers))
            return torch.stack([one.cpu() for one in outputs.states]).shape[1:-1] == (len(_TEXTS),)

        return _holds(check)

    def _feed(
        self,
        decoder: Decoder,
        tokens: np.ndarray = _TOKENS,
        *,
        shared: bool = False,
        request: Request = Request(),  # noqa: B008 (immutable)
    ) -> Outputs:
        cache = RowCache(self._samples, 2, len(_POSITIONS), keys_by_feature=decoder.keys_by_feature)
        first = RowCache(self._samples, 1, 1, keys_by_feature=decoder.keys_by_feature)
        decoder.feed(Pass.appending([[self._first_token]], [0], [1]), first, None, Request())
        for row in () if shared else range(cache.rows):
            cache.copy_in(row, first.prefix(0, [self._first_token]), 1)
        offset = int(shared)
        batch = Pass(
            tokens=tokens + self._first_token,
            rows=_ROWS,
            columns=_COLUMNS - offset,
            positions=_POSITIONS[offset:],
            visible=_VISIBLE[:, offset:].copy(),
            wanted=_LAST_TOKENS,
        )
        return decoder.feed(batch, cache, Shared(first, 1) if shared else None, request)


@torch.inference_mode()
def _holds(check: Callable[[], bool]) -> bool:
    try:
        return check()
    except Exception:  # A private API, or a rare architecture, can fail in any way.
        return False
