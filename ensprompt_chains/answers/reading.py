"""What one passage of a reply says about the answer."""

import re
from itertools import pairwise
from typing import NamedTuple

from .reply import Finder, Mention, Passage

_ALTERNATIVE = re.compile(r"""["']?(?:,? (?:or|and) | ?/ ?)["'$]?""")
_LEADS = re.compile(r"\W*+(?:(?:an?|the) )?(?:\w++\W*+)?", re.I)
_NO_WORDS = re.compile(r"\W*+")
_PAUSE = re.compile(r"(?<=\))|(?: \w+)?\W*+$|[\"'*]?(?:[,.:;!)]| ?[-–—(] ?| because| since)")
_DECLINE = re.compile(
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


class Reading(NamedTuple):
    """A passage with the answers that it puts forward and those that it rules out."""

    passage: Passage
    asserted: list[Mention]
    denied: set[str]

    @classmethod
    def of(cls, passage: Passage, find: Finder) -> "Reading":
        """Read a passage. A question asserts nothing, and nor does "yes or no"."""
        if passage.text.endswith("?") and not passage.announced:
            return cls(passage, [], set())
        mentions = list(find(passage.text))
        asserted = [mention for mention in mentions if not mention.denied]
        undecided: set[Mention] = set()
        for later, earlier in pairwise(reversed(asserted)):
            gap = passage.text[earlier.end : later.start]
            listed = _ALTERNATIVE.fullmatch(gap) or (gap == ", " and later in undecided)
            if listed and earlier.value != later.value:
                undecided |= {earlier, later}
        return cls(
            passage,
            [mention for mention in asserted if mention not in undecided],
            {mention.value for mention in mentions if mention.denied},
        )

    def opening(self) -> Mention | None:
        """The answer that the passage starts with, as in "Yes, a frog could"."""
        if self.passage.announced or len({m.value for m in self.asserted}) != 1:
            return None
        text, first = self.passage.text, self.asserted[0]
        opens = _NO_WORDS.fullmatch(text, 0, first.start) and _PAUSE.match(text, first.end)
        return first if opens else None

    def statement(self) -> str | None:
        """The answer right after an announcement, give or take a word such as "about"."""
        if not (self.passage.announced and self.asserted):
            return None
        first = self.asserted[0]
        return first.value if _LEADS.fullmatch(self.passage.text, 0, first.start) else None

    def declines(self) -> bool:
        """Whether the passage says that there is no answer to give."""
        refusal = _DECLINE.search(self.passage.text)
        if not refusal or " but " in self.passage.text[refusal.end() :]:
            return False
        # "Cannot be determined" may be one of the options.
        return not any(m.start <= refusal.start() < m.end for m in self.asserted)

    def concludes(self) -> bool:
        """Whether the passage sums up, with words such as "therefore" or "the best fit"."""
        return self.passage.announced or bool(_CONCLUSION.search(self.passage.text))

    def puts(self, mention: Mention, *, after: re.Pattern[str]) -> bool:
        """Whether a mention closely follows certain words."""
        return bool(after.search(self.passage.text, max(0, mention.start - 40), mention.start))
