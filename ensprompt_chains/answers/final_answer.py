"""Picks a reply's final answer from all the candidates that it mentions."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from .mentions import Finder, Mention
from .sentences import Sentence, split_sentences, strip_markup

_ALTERNATIVE = re.compile(r"""["']?(?:,? (?:or|and) | ?/ ?)["'$]?""")
_LEAD_IN = re.compile(r"\W*+(?:(?:an?|the) )?(?:\w++\W*+)?", re.I)
_NO_WORDS = re.compile(r"\W*+")
_PAUSE = re.compile(r"(?<=\))|(?: \w+)?\W*+$|[\"'*]?(?:[,.:;!)]| ?[-–—(] ?| because| since)")
_ABSTENTION = re.compile(
    r"""(?:cannot|can't|impossible[ ]to|not[ ]possible[ ]to|unable[ ]to)[ ](?:\w+[ ])?
            (?:determine|answer)
      | \b(?:answer|it)[ ](?:\w+[ ])?depends?[ ]on | not[ ]enough[ ]information
      | (?:none|not[ ]one)[ ]of[ ]the[ ](?:\w+[ ])?(?:choices|options)""",
    re.I | re.X,
)
_CONCLUSION = re.compile(
    r"""\A(?:so|therefore|thus|hence|overall|conclusion|in[ ](?:conclusion|summary))\b
      | \b(?:best|correct|closest|most[ ]\w+)[ ](?:answer|choice|option|fit|match)\b
      | [ ]is[ ](?:correct|(?:the|our)[ ](?:answer|best|closest))\b""",
    re.I | re.X,
)
_LIST_ITEM = re.compile(r"^[-#*( ]*+([ab12])[.)]", re.I | re.M)
_LINE_END = re.compile(r"[^\w\n]*+(?:\n|$)")
_CORRECTION = re.compile(r"\b(?:wait|actually|correction|final answer)\b|\\boxed", re.I)
_TIME_PREPOSITION = re.compile(
    r"\b(?:in|for|after|over|during|every)(?: the| all)?(?: last| next)? \Z"
)
_COPULA = re.compile(r"(?:\b(?:is|was|are|as)|'s|:)(?: not| an?| the| \w+ly)* [\"']?\Z")
_REASON = re.compile(r"\b(?:because|since)\b[^,]*\Z")
_BOLD = re.compile(r"\*\*([^*\n]++)\*\*")


class Claim(NamedTuple):
    """A sentence with the answers that it asserts and those that it negates."""

    sentence: Sentence
    asserted: list[Mention]
    negated: set[str]

    @classmethod
    def of(cls, sentence: Sentence, find: Finder) -> "Claim":
        """Read a sentence. A question asserts nothing, and nor does "yes or no"."""
        if sentence.text.endswith("?") and not sentence.announced:
            return cls(sentence, [], set())
        mentions = list(find(sentence.text))
        asserted = [mention for mention in mentions if not mention.negated]
        undecided: set[Mention] = set()
        for later, earlier in pairwise(reversed(asserted)):
            gap = sentence.text[earlier.end : later.start]
            listed = _ALTERNATIVE.fullmatch(gap) or (gap == ", " and later in undecided)
            if listed and earlier.value != later.value:
                undecided |= {earlier, later}
        return cls(
            sentence,
            [mention for mention in asserted if mention not in undecided],
            {mention.value for mention in mentions if mention.negated},
        )

    def opening_answer(self) -> Mention | None:
        """The answer that the sentence starts with, as in "Yes, a frog could"."""
        if self.sentence.announced or len({m.value for m in self.asserted}) != 1:
            return None
        text, first = self.sentence.text, self.asserted[0]
        opens = _NO_WORDS.fullmatch(text, 0, first.start) and _PAUSE.match(text, first.end)
        return first if opens else None

    def announced_answer(self) -> str | None:
        """The answer right after an announcement, give or take a word such as "about"."""
        if not (self.sentence.announced and self.asserted):
            return None
        first = self.asserted[0]
        return first.value if _LEAD_IN.fullmatch(self.sentence.text, 0, first.start) else None

    def abstains(self) -> bool:
        """Whether the sentence says that there is no answer to give."""
        refusal = _ABSTENTION.search(self.sentence.text)
        if not refusal or " but " in self.sentence.text[refusal.end() :]:
            return False
        # "Cannot be determined" may be one of the options.
        return not any(m.start <= refusal.start() < m.end for m in self.asserted)

    def concludes(self) -> bool:
        """Whether the sentence sums up, with words such as "therefore" or "the best fit"."""
        return self.sentence.announced or bool(_CONCLUSION.search(self.sentence.text))

    def has_before(self, mention: Mention, words: re.Pattern[str]) -> bool:
        """Whether a mention closely follows certain words."""
        return bool(words.search(self.sentence.text, max(0, mention.start - 40), mention.start))


def final_answer(reply: str, find: Finder, *, closed: bool) -> str | None:
    """The answer of a reply. `closed` says that answers come from a fixed set."""
    text = strip_markup(reply)
    claims = [Claim.of(sentence, find) for sentence in split_sentences(text)]
    opening = claims[0].opening_answer() if claims and not _opens_a_list(text) else None
    # A model that continues a raw prompt answers on the first line, then rambles.
    if opening and _LINE_END.match(text, opening.end) and not _CORRECTION.search(text):
        return opening.value

    stated, remaining = _last_announced(claims)
    if stated:
        return stated
    conclusions = [claim for claim in claims if claim.concludes()]
    # "16 eggs." may be the first step of a sum, while "Yes." is the answer.
    is_first_step = not closed and any(claim.asserted for claim in conclusions)
    if opening and not is_first_step and all(opening.value not in c.negated for c in conclusions):
        return opening.value
    bold = {m.value for b in _BOLD.findall(reply) for m in find(strip_markup(b)) if m.start < 2}
    return _best_supported(remaining, bold) if closed else _last_result(remaining, bold)


def _last_announced(claims: Sequence[Claim]) -> tuple[str | None, list[Claim]]:
    """The last announced answer, and the other claims that are not withdrawn later."""
    stated, abstained = None, False
    remaining: list[Claim] = []
    for claim in claims:
        sentence = claim.sentence
        if sentence.conditional and (stated or abstained):
            continue
        if stated in claim.negated:
            stated = None
        if answer := claim.announced_answer():
            stated = answer
        elif claim.abstains():
            remaining, abstained = [], True
        elif sentence.announced:  # "The answer is unknown" cancels the working before it.
            remaining = [claim]
        else:
            remaining.append(claim)
    return stated, _without_retractions(remaining)


def _opens_a_list(text: str) -> bool:
    markers = "".join(_LIST_ITEM.findall(text)[:2]).lower()
    return markers in ("ab", "12") and bool(_LIST_ITEM.match(text))


def _without_retractions(claims: Sequence[Claim]) -> list[Claim]:
    """The claims that still assert something, less what they or later ones deny."""
    kept, negated = [], set[str]()
    for claim in reversed(claims):
        negated |= claim.negated
        if asserted := [mention for mention in claim.asserted if mention.value not in negated]:
            kept.append(claim._replace(asserted=asserted))
    return kept[::-1]


def _best_supported(claims: Sequence[Claim], bold: set[str]) -> str | None:
    """The one answer that the strongest kind of evidence points to."""
    conclusion = [claim for claim in claims if claim.concludes()][-1:]
    for scope in (conclusion, claims):
        mentioned = {m.value for claim in scope for m in claim.asserted}
        predicated = {m.value for c in scope for m in c.asserted if c.has_before(m, _COPULA)}
        claimed = {m.value for c in scope for m in c.asserted if not c.has_before(m, _REASON)}
        for values in (mentioned, mentioned & bold, claimed, predicated):
            if len(values) == 1:
                return values.pop()
    return None


def _last_result(claims: Sequence[Claim], bold: set[str]) -> str | None:
    """The result that the working ends on: 18, and not 7, in "she makes 18 in 7 days"."""
    if not claims:
        return None
    last = claims[-1]
    return max(
        last.asserted,
        key=lambda m: (m.value in bold, not last.has_before(m, _TIME_PREPOSITION), m.start),
    ).value
