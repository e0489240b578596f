"""Tells an example that answers the question from a prompt that only repeats the question."""

import re
from collections.abc import Collection, Iterable, Sequence

from ensprompt_chains.selectors.fields import names_an_answer
from evaluators.execution.prompt_text import NEXT_TURN

_MAX_GAP = 40  # Characters: room for a field's name and its punctuation.
_MAX_REASONING = 4000
# What stands around a whole field, and not around the same words inside a longer one.
_OPENS_FIELD = re.compile(r"""(?:\A|[\n\t:=>|]|(?<!\w)["'`*(\[“«•]|(?:\A|\n) ?-|\d[.)]) ?\Z""")
_CLOSES_FIELD = re.compile(r""" ?(?:\Z|[\n\t"'`<=|→*:”»]|->)|[,;]? \w+ ?[:=]""")
_ONLY_A_SEPARATOR = re.compile(r"[^\w.?!]*[^\w.?! ] ?(?:is )?")
_CLOSES_RECORD = re.compile(r"""["'}]|\n\n""")
_OPENS_VALUE = r"[^\w ] ?(?:is )?"
_CLOSES_VALUE = r"(?![ '-]?\w|[.,/]\d)"
_CLOSES_LINE = r"""(?=[.。)\]}"'`*]* ?(?:\Z|\n|<|, ?["']))"""
_NEXT_IN_LIST = r"\W{1,6}(?:or |and |\w[.)] )?"


class LeakSearch:
    """Looks for one item. All texts are folded."""

    def __init__(
        self, fields: Sequence[str], answers: Collection[str], labels: Iterable[str], column: str
    ) -> None:
        self._question = re.compile(f"(?s:.{{0,{_MAX_GAP}}}?)".join(map(re.escape, fields)))
        self._answer = any_word(answers)
        self._other_labels = set(labels).difference(answers)
        self._column = column

    def finds_answer(self, text: str) -> bool:
        """Whether the question is there twice, and once with its answer."""
        mentions = list(self._question.finditer(text))
        if len(mentions) < 2:
            return False
        # The last one is taken to be asked: "Q: " is its lead, and "A:" its cue.
        lead = _line_before(text, mentions[-1].start())
        tail = text[mentions[-1].end() :]
        cue = tail.removesuffix(NEXT_TURN).strip() or tail.strip()
        for mention in mentions:
            start, end = mention.span()
            before = text[max(start - _MAX_GAP, 0) : start]
            if not _OPENS_FIELD.search(before) and _line_before(text, start) != lead:
                continue
            after = text[end : end + _MAX_REASONING].partition(mention[0])[0]
            if lead.strip():  # It opens the next example too.
                after = example = after.partition(f"\n{lead}")[0]
            else:
                example = after.partition("\n\n")[0]
            if self._is_next_field(after, cue) or self._follows_reasoning(example, cue):
                return True
            ends_record = mention is not mentions[-1] and _CLOSES_RECORD.match(text, end)
            if ends_record and self._is_previous_field(before, cue):
                return True
        return False

    def _is_next_field(self, after: str, cue: str) -> bool:
        """As in `question<TAB>answer`, or a line `Team: answer` under the question."""
        gap = f"(?s:.{{0,{_MAX_GAP}}}?){_OPENS_VALUE}"
        found = re.match(f"({gap})({self._answer}){_CLOSES_VALUE}", after)
        if not found or self._is_listed(after, *found.span(2), since=0):
            return False
        if _ONLY_A_SEPARATOR.fullmatch(found[1]):
            return True
        # Retrieved context may well state a free answer, under a name such as "Author".
        is_answer = bool(self._other_labels) or self._names_the_answer(found[1], cue)
        is_one_example = "\n\n" not in found[1].strip() and found[1].count(":") < 3
        return is_answer and is_one_example and bool(_CLOSES_FIELD.match(after))

    def _follows_reasoning(self, example: str, cue: str) -> bool:
        """As in `A: Two and two make four. So it is 4.`"""
        if cue and example.lstrip().startswith(cue):
            lead_up = f"\\s*{re.escape(cue)}(?s:.*?)"
        elif _CLOSES_FIELD.match(example):
            lead_up = r"\s*(?:.+\n)*?.*?answer is \(?"
        else:
            return False
        found = re.match(f"{lead_up}({self._answer}){_CLOSES_LINE}", example)
        if not found:
            return False
        line_start = example.rfind("\n", 0, found.start(1)) + 1
        return not self._is_listed(example, *found.span(1), since=line_start)

    def _is_previous_field(self, before: str, cue: str) -> bool:
        """As in a Document's repr, which puts the metadata first."""
        record = before.rpartition("\n\n")[2]
        found = re.search(rf"""(\w+["']? ?[:=]) ?["']?({self._answer})""", record)
        if not found or self._is_listed(record, *found.span(2), since=0):
            return False
        return self._names_the_answer(found[1], cue)

    def _names_the_answer(self, name: str, cue: str) -> bool:
        words = re.findall(r"\w+", name)
        known = {"ai", self._column, *re.findall(r"(\w+):", cue)[-1:]}
        return any(word in known or names_an_answer(word) for word in words)

    def _is_listed(self, text: str, start: int, end: int, *, since: int) -> bool:
        """Whether the answer is one in a list of the labels, which gives nothing away."""
        other = any_word(self._other_labels)
        return bool(
            re.search(other, text[since:start])
            or re.search(rf"{other}{_NEXT_IN_LIST}\Z", text[:start])
            or re.match(f"{_NEXT_IN_LIST}{other}", text[end:])
        )


def any_word(words: Iterable[str]) -> str:
    """A pattern for any of these, unless it is part of a longer word."""
    return rf"(?<!\w)(?:{'|'.join(map(re.escape, words)) or '(?!)'})(?!\w)"


def _line_before(text: str, position: int) -> str:
    return text[max(position - _MAX_REASONING, 0) : position].rpartition("\n")[2]
