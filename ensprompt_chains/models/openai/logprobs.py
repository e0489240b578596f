"""Label probabilities from the top log-probabilities along one reply.

The labels form a trie, and the reply is one path through it. At each token, the labels still in
play share the probability that reached it, by the alternatives that could spell them. Labels that
leave the path together share alike. Tokens after the last fork do not count, so a label's length
costs it nothing, and it makes no difference whether a server renormalises under a constraint.
"""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensprompt_chains.models.scoring import SMOOTHING

#: An entry of the API's `logprobs.content`.
Token = Mapping[str, Any]

_MARKUP = b" \t\r\n*`\"':"
_WORD_CHARACTER = re.compile(rb"[\w\x80-\xff]")
_MIN_PROBABILITY = 1e-9


def label_log_probabilities(
    tokens: Sequence[Token], labels: Sequence[str], named: str | None, answer: str
) -> NDArray[np.float64] | None:
    """None if the tokens never spell the label that the reply's `answer` has `named`."""
    spellings = _Spellings(labels)
    start = _label_start(tokens, answer, spellings.of(named) if named else None)
    if start is None:
        return None
    probabilities = np.full(len(labels), 1 / len(labels))
    live, text = list(range(len(labels))), b""
    for token in tokens[start:]:
        probabilities[live] = probabilities[live].sum() * _shares(token, text, live, spellings)
        text += _bytes(token) or b"\n"
        live = spellings.matching(text, live)
        if len(live) < 2:
            break
    else:  # The reply's end is not among the tokens. It tells "card" from "card arrival".
        ended = np.isin(live, spellings.matching(text + b"\n", live))
        weights = (1 - SMOOTHING) * ended + SMOOTHING / len(live)
        probabilities[live] = probabilities[live].sum() * weights / weights.sum()
    return np.asarray(np.log(np.maximum(probabilities, _MIN_PROBABILITY)))


class _Spellings:
    """Each label as given and in the usual other cases, in bytes, as a token can split a letter."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = list(labels)
        taken = set(labels)
        self.forms = [
            [
                one.encode()
                for one in {label} | {label.lower(), label.capitalize(), label.upper()} - taken
            ]
            for label in labels
        ]
        self.markup = bytes(set(_MARKUP) - {label.encode()[0] for label in labels if label})

    def of(self, label: str) -> list[bytes]:
        return self.forms[self.labels.index(label)]

    def matching(self, text: bytes, among: list[int]) -> list[int]:
        """The labels that the text begins, or else the longest one that it has completed."""
        text = text.lstrip(self.markup)
        if begun := [i for i in among if any(form.startswith(text) for form in self.forms[i])]:
            return begun
        completed = [
            (len(form), i)
            for i in among
            for form in self.forms[i]
            if text.startswith(form) and not _WORD_CHARACTER.match(text, len(form))
        ]
        return [i for length, i in completed if length == max(completed)[0]]


def _shares(
    token: Token, text: bytes, live: list[int], spellings: _Spellings
) -> NDArray[np.float64]:
    """How the probability that reached this token divides among the live labels."""
    listed = list(token.get("top_logprobs") or ())
    if _bytes(token) not in map(_bytes, listed):
        listed.append(token)
    # JSON has no minus infinity, so servers write null or -9999.
    chances = np.exp([-np.inf if one["logprob"] is None else one["logprob"] for one in listed])
    mass = dict.fromkeys(live, 0.0)
    for one, chance in zip(listed, chances, strict=True):
        # A token without text ends the reply. Markup that was not chosen says nothing of a label.
        extended = text + (_bytes(one) or b"\n")
        if extended.lstrip(spellings.markup) or _bytes(one) == _bytes(token):
            matching = spellings.matching(extended, live)
            for i in matching:
                mass[i] += chance / len(matching)
    shares = np.array(list(mass.values()))
    if unlisted := np.count_nonzero(shares == 0):
        # Each is less likely than any token listed, and together they fit in what is left.
        bound = min(chances.min(), (1 - chances.sum()) / unlisted)
        shares[shares == 0] = max(bound / 2, _MIN_PROBABILITY)
    return np.asarray(shares / shares.sum())


def _label_start(tokens: Sequence[Token], answer: str, forms: list[bytes] | None) -> int | None:
    """The token in which the named label begins or, if none is named, the answer does."""
    pieces = list(map(_bytes, tokens))
    text = b"".join(pieces)
    # Some servers list the thinking's tokens too.
    offset = max(text.rfind(answer.encode(errors="replace").strip()), 0) if answer else 0
    if forms:
        pattern = rb"(?<![\w\x80-\xff])(%b)(?![\w\x80-\xff])" % b"|".join(map(re.escape, forms))
        starts = [found.start() for found in re.compile(pattern).finditer(text, offset)]
        if not starts:
            return None
        opens_with_it = not text[offset : starts[0]].strip(_MARKUP)
        offset = offset if opens_with_it else starts[-1]
    return bisect_right(list(accumulate(map(len, pieces))), offset)


def _bytes(token: Token) -> bytes:
    return bytes(token.get("bytes") or token["token"].encode(errors="replace"))
