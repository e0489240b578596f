"""Picks a reply's final answer from all the candidates that it mentions."""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from .asides import without_asides
from .mentions import Finder, Mention
from .sentences import Sentence, split_sentences, strip_markup

_ALTERNATIVE = re.compile(r"""["']?(?:,? (?:or|and) | ?/ ?)["'$]?""")
_SEPARATOR = r"""["']?(?: ?[,;|&+/] ?| )(?:(?:or|and) )?["']?"""
# Between two labels of a list. Other items, which are not labels, may lie between them.
_LIST_GAP = re.compile(rf"""(?:["']?, ?["']?(?!not )\w+(?: \w+)?(?=["']?,)){{0,3}}{_SEPARATOR}""")
_LIST_END = re.compile(r"""["')\]]*+ ?(?:[,;.}(]|$|because|since)""")
_BULLET = re.compile(r"\W*+(?:\d+[.)] )?")
# After an answer, this shows that no operator, digit or alternative was still to come.
_ANSWER_END = re.compile(
    r"""[%"')]*+(?:[ ](?!(?:or|and|x|times|plus|minus)\b)[^\W\d]++){0,3}?[%"')]*+
        (?:[}<!。]|\.?[ ]*\n|\.[ ]|[,;]?[ ](?:because|since|as)\b
          |(?:[,;:][ ]|[ ]?[-–—(][ ]?)(?!or\b|and\b)"?[^\W\d]++[ '"])""",
    re.X,
)
_ENDS_SENTENCE = re.compile(r"(?:\n|\*\*|\. ) *+\Z")
_GOES_ON = re.compile(r" (?!because|since)\w")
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
    def of(cls, sentence: Sentence, find: Finder, *, closed: bool) -> "Claim":
        """Read a sentence. A question asserts nothing, and nor does a list: "yes or no"."""
        if sentence.text.endswith("?") and not sentence.announced:
            return cls(sentence, [], set())
        mentions = list(find(sentence.text))
        asserted = [mention for mention in mentions if not mention.negated]
        undecided: set[Mention] = set()
        for later, earlier in pairwise(reversed(asserted)):
            if earlier.value == later.value and later not in undecided:
                continue
            gap = sentence.text[earlier.end : later.start]
            continues = later in undecided
            # Working puts numbers side by side, so theirs is a list only where it is announced.
            ends = (closed or sentence.announced) and _LIST_END.match(sentence.text, later.end)
            is_gap = _LIST_GAP.fullmatch(gap) if closed else gap in (", ", "; ")
            if _ALTERNATIVE.fullmatch(gap) or (is_gap and (continues or ends)):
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

    def announced_answer(self) -> Mention | None:
        """The answer right after an announcement, give or take a word such as "about"."""
        if not (self.sentence.announced and self.asserted):
            return None
        first = self.asserted[0]
        return first if _LEAD_IN.fullmatch(self.sentence.text, 0, first.start) else None

    def bare_answer(self) -> str | None:
        """The answer of a line that holds nothing else, as an item of a list does."""
        if len(self.asserted) != 1:
            return None
        text, (only,) = self.sentence.text, self.asserted
        is_bare = _BULLET.fullmatch(text, 0, only.start) and not text[only.end :].strip(",;\"'")
        return only.value if is_bare else None

    def is_complete(self, answer: Mention, *, closed: bool) -> bool:
        """Whether a cut-off reply got to the end of this answer."""
        after = self.sentence.text[answer.end :] + self.sentence.ending
        if not after.strip(" .\"')"):
            # After a number, a full stop may be a decimal point.
            return not answer.may_continue or after not in (("",) if closed else ("", "."))
        return bool(_ANSWER_END.match(after) or (closed and "\n" in after))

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


def final_answer(reply: str, find: Finder, *, closed: bool, cut_off: bool) -> str | None:
    """The answer of a reply. `closed` says that answers come from a fixed set."""
    text = strip_markup(reply) if cut_off else without_asides(strip_markup(reply))
    if cut_off and _ENDS_SENTENCE.search(reply):
        text += "\n"  # Stripping has removed the sign that the last sentence is whole.
    claims = [Claim.of(sentence, find, closed=closed) for sentence in split_sentences(text)]
    if closed:
        claims = _without_lists(claims)
    opening = claims[0].opening_answer() if claims and not _opens_a_list(text) else None
    if opening and cut_off and not claims[0].is_complete(opening, closed=closed):
        opening = None
    is_first_line = opening and _LINE_END.match(text, opening.end)
    # A model that continues a raw prompt answers on the first line, then rambles.
    if opening and is_first_line and not _CORRECTION.search(text):
        return opening.value
    if cut_off:
        # "Yes, it could" is an answer. "16 eggs. She" and "(a) is tempting" start the working.
        stands = opening and (is_first_line or (closed and not _GOES_ON.match(text, opening.end)))
        opened = opening.value if opening and stands else None
        return _stated_before_cut(claims, opened, closed=closed)

    stated, remaining = _last_announced(claims)
    if stated:
        return stated
    conclusions = [claim for claim in claims if claim.concludes()]
    # "16 eggs." may be the first step of a sum, while "Yes." is the answer.
    is_first_step = not closed and any(claim.asserted for claim in conclusions)
    if opening and not is_first_step and all(opening.value not in c.negated for c in conclusions):
        return opening.value
    remaining = _only_ratings(remaining) or remaining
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
            stated = answer.value
        elif claim.abstains():
            remaining, abstained = [], True
        elif sentence.announced:  # "The answer is unknown" cancels the working before it.
            remaining = [claim]
        else:
            remaining.append(claim)
    return stated, _without_retractions(remaining)


def _stated_before_cut(claims: Sequence[Claim], opening: str | None, *, closed: bool) -> str | None:
    """The last answer that was announced in full, or else the opening one. Working never counts."""
    stated = opening
    for claim in claims:
        if stated in claim.negated:
            stated = None
        answer = claim.announced_answer() or next((m for m in claim.asserted if m.is_rating), None)
        if not answer or claim.sentence.conditional:
            continue
        if claim.is_complete(answer, closed=closed):
            stated = answer.value
        elif stated and not stated.startswith(answer.value):  # A correction, not a repeat.
            stated = None
    return stated


def _without_lists(claims: Sequence[Claim]) -> list[Claim]:
    """The claims, less any run of lines that each name another answer and nothing else."""
    kept = []
    for is_bare, group in groupby(claims, key=lambda claim: claim.bare_answer() is not None):
        run = list(group)
        is_list = is_bare and 1 < len(run) == len({claim.bare_answer() for claim in run})
        kept += [claim._replace(asserted=[]) for claim in run] if is_list else run
    return kept


def _only_ratings(claims: Sequence[Claim]) -> list[Claim]:
    """From the last conclusion on, the 7 of "7/10, though 2 scenes drag" and its like."""
    last = max((i for i, claim in enumerate(claims) if claim.concludes()), default=0)
    rated = (c._replace(asserted=[m for m in c.asserted if m.is_rating]) for c in claims[last:])
    return [claim for claim in rated if claim.asserted]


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
