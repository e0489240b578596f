"""Which of the answers that a reply mentions is the one that it gives."""

import re
from collections.abc import Sequence

from .reading import Reading
from .reply import Finder, passages, plain

_LIST_ITEM = re.compile(r"^[-#*( ]*+([ab12])[.)]", re.I | re.M)
_LINE_END = re.compile(r"[^\w\n]*+(?:\n|$)")
_CORRECTION = re.compile(r"\b(?:wait|actually|correction|final answer)\b|\\boxed", re.I)
_CIRCUMSTANCE = re.compile(r"\b(?:in|for|after|over|during|every)(?: the| all)?(?: last| next)? \Z")
_COPULA = re.compile(r"(?:\b(?:is|was|are|as)|'s|:)(?: not| an?| the| \w+ly)* [\"']?\Z")
_REASON = re.compile(r"\b(?:because|since)\b[^,]*\Z")
_BOLD = re.compile(r"\*\*([^*\n]++)\*\*")


def verdict(reply: str, find: Finder, *, closed: bool) -> str | None:
    """The answer of a reply. `closed` says that answers come from a fixed set."""
    text = plain(reply)
    readings = [Reading.of(passage, find) for passage in passages(text)]
    opening = readings[0].opening() if readings and not _opens_a_list(text) else None
    # A model that continues a raw prompt answers on the first line, then rambles.
    if opening and _LINE_END.match(text, opening.end) and not _CORRECTION.search(text):
        return opening.value

    stated, standing = _follow(readings)
    if stated:
        return stated
    conclusions = [reading for reading in readings if reading.concludes()]
    # "16 eggs." may be the first step of a sum, while "Yes." is the answer.
    is_first_step = not closed and any(reading.asserted for reading in conclusions)
    if opening and not is_first_step and all(opening.value not in r.denied for r in conclusions):
        return opening.value
    bold = {m.value for span in _BOLD.findall(reply) for m in find(plain(span)) if m.start < 2}
    return _agreed(standing, bold) if closed else _last(standing, bold)


def _follow(readings: Sequence[Reading]) -> tuple[str | None, list[Reading]]:
    """The last announced answer, and the other readings that still stand at the end."""
    stated, declined = None, False
    standing: list[Reading] = []
    for reading in readings:
        passage = reading.passage
        if passage.conditional and (stated or declined):
            continue
        if stated in reading.denied:
            stated = None
        if answer := reading.statement():
            stated = answer
        elif reading.declines():
            standing, declined = [], True
        elif passage.announced:  # Reasoning that came before "the answer is unknown" is void.
            standing = [reading]
        else:
            standing.append(reading)
    return stated, _without_retractions(standing)


def _opens_a_list(text: str) -> bool:
    markers = "".join(_LIST_ITEM.findall(text)[:2]).lower()
    return markers in ("ab", "12") and bool(_LIST_ITEM.match(text))


def _without_retractions(readings: Sequence[Reading]) -> list[Reading]:
    """The readings that still assert something, less what they or later ones deny."""
    kept, denied = [], set[str]()
    for reading in reversed(readings):
        denied |= reading.denied
        if asserted := [mention for mention in reading.asserted if mention.value not in denied]:
            kept.append(reading._replace(asserted=asserted))
    return kept[::-1]


def _agreed(readings: Sequence[Reading], bold: set[str]) -> str | None:
    """The one answer that the strongest kind of evidence points to."""
    conclusion = [reading for reading in readings if reading.concludes()][-1:]
    for scope in (conclusion, readings):
        mentioned = {m.value for reading in scope for m in reading.asserted}
        predicated = {m.value for r in scope for m in r.asserted if r.puts(m, after=_COPULA)}
        claimed = {m.value for r in scope for m in r.asserted if not r.puts(m, after=_REASON)}
        for values in (mentioned, mentioned & bold, claimed, predicated):
            if len(values) == 1:
                return values.pop()
    return None


def _last(readings: Sequence[Reading], bold: set[str]) -> str | None:
    """The result that the working ends on: 18, and not 7, in "she makes 18 in 7 days"."""
    if not readings:
        return None
    last = readings[-1]
    return max(
        last.asserted,
        key=lambda m: (m.value in bold, not last.puts(m, after=_CIRCUMSTANCE), m.start),
    ).value
