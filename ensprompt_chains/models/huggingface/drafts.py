"""Guesses how a reply goes on from its own text and its prompt's (prompt lookup decoding).

Few-shot replies repeat much of their examples and question. One forward pass checks all the
guessed tokens, and a wrong guess changes nothing.
"""

from collections import defaultdict
from collections.abc import Sequence

MAX_DRAFT = 16
# After a match of this many tokens, the token that followed it is right about half of the time.
_EVEN_MATCH = 2
# A longer match tells no more.
_MAX_MATCH = 32

#: Where earlier occurrences of the text's ending stop, and how many tokens of each match.
_Matches = dict[int, int]


class Drafter:
    """Follows a list of tokens as it grows."""

    def __init__(self, tokens: Sequence[int]) -> None:
        self._tokens = tokens
        self._ends: defaultdict[int, list[int]] = defaultdict(list)
        self._matches: _Matches = {}
        self._seen = 0

    def draft(self, limit: int, min_chance: float) -> list[int]:
        """The likeliest next tokens, for as long as all are right with at least this chance."""
        self._catch_up()
        matches = self._matches
        draft: list[int] = []
        chance = 1.0
        while len(draft) < min(limit, MAX_DRAFT):
            votes: defaultdict[int, float] = defaultdict(float)
            # Latest first, so that a tie goes to the most recent.
            for end, length in reversed(matches.items()):
                votes[self._token_at(end, draft)] += length**3
            if not votes:
                break
            token = max(votes, key=votes.__getitem__)
            matches = {
                end + 1: min(length + 1, _MAX_MATCH)
                for end, length in matches.items()
                if self._token_at(end, draft) == token
            }
            longest = max(matches.values()) - 1
            chance *= votes[token] / sum(votes.values()) * longest / (longest + _EVEN_MATCH)
            if chance < min_chance:
                break
            draft.append(token)
        return draft

    def _token_at(self, position: int, draft: Sequence[int]) -> int:
        known = len(self._tokens)
        return self._tokens[position] if position < known else draft[position - known]

    def _catch_up(self) -> None:
        count = len(self._tokens)
        for position in range(self._seen, count):
            ends = self._ends[self._tokens[position]]
            if count - position <= _MAX_MATCH:
                before = self._matches.get
                self._matches = {end: min(before(end - 1, 0) + 1, _MAX_MATCH) for end in ends}
            ends.append(position + 1)
        self._seen = count
