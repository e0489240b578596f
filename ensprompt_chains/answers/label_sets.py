"""Answers that are a set of labels, such as `anger; fear`."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile

from .labels import LabelFinder
from .sentences import split_sentences, strip_markup

SEPARATORS = (";", "|", ",")

_SEPARATOR = re.compile(r"[;|,\n，、；]")
_BULLET = re.compile(r"\s*+(?:[-*•]|\d++[.)])\s++")
_JSON_LIST = re.compile(r'\[\s*+(?:"(?:[^"\\]|\\.)*+"\s*+,?\s*+)*+\]')
_NONE = re.compile(
    r"\W*+(?:none|no labels?|nothing)(?: of (?:these|them|the \w+))?(?: appl\w+)?\W*+"
)
_CONJUNCTION = re.compile(r"(?:^| )(?:and|&|\+) ")
_INTERJECTION = re.compile(r"sure|ok(?:ay)?|well|yes|so|therefore|thus|overall|here|however", re.I)
_MAX_WORDS = 3  # Of an unknown label. More are a remark.
_PUNCTUATION = " \t\r\"'`[]().!"


class LabelSetReader:
    """Reads the labels that a reply lists. One that is not known stays, and makes the set wrong."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._known = {_folded(label): label for label in labels}
        self._finder = LabelFinder({label: label for label in labels})

    def spelled(self, label: str) -> str:
        return self._known.get(_folded(label), label.strip())

    def read(self, text: str, *, cut_off: bool = False) -> set[str] | None:
        if listed := _JSON_LIST.search(text):
            with suppress(ValueError):
                return set(map(self.spelled, json.loads(listed[0])))
        answer, rest = _answer_lines(text)
        if cut_off and not rest:  # More labels may have been coming.
            return None
        for items in ([answer], *map(answer.split, SEPARATORS)):
            if all(_folded(item) in self._known for item in items):
                return set(map(self.spelled, items))
        if _NONE.fullmatch(answer.casefold()):
            return set()
        for part in (answer, *([] if cut_off else [text])):
            if not (found := set(self._labels_in(part))).isdisjoint(self._known.values()):
                return found
        return None

    def _labels_in(self, text: str) -> Iterator[str]:
        text = strip_markup(text)
        sentences = list(split_sentences(text))
        for sentence in [one for one in sentences if one.announced][-1:] or sentences:
            mentions = list(self._finder.find(sentence.text))
            yield from {one.value for one in mentions if not one.negated} - {
                one.value for one in mentions if one.negated
            }
            if mentions:
                # Labels are masked before the split, since they may hold a separator themselves.
                masked = list(sentence.text)
                for one in mentions:
                    masked[one.start : one.end] = "\0" * (one.end - one.start)
                yield from _unknown_items("".join(masked))
            elif len(sentence.text.split()) <= _MAX_WORDS and sentence.ending.strip(" ") in "\n":
                yield from _unknown_items(sentence.text)


def _unknown_items(masked: str) -> Iterator[str]:
    for part in _SEPARATOR.split(re.sub(r"\([^()]*+\)", "", masked).rpartition(":")[2]):
        for item in _CONJUNCTION.split(part):
            item = item.strip(_PUNCTUATION)
            is_short = 0 < len(item.split()) <= _MAX_WORDS
            if is_short and "\0" not in item and not _INTERJECTION.fullmatch(item):
                yield item


def _answer_lines(text: str) -> tuple[str, str]:
    """A reply's first paragraph, without bullets or the line that introduces it, and the rest."""
    lines = text.strip(" ").splitlines(keepends=True)
    while lines and (not lines[0].strip() or lines[0].rstrip(" \r\n*").endswith(":")):
        lines.pop(0)
    kept = list(takewhile(str.strip, lines))
    items = (_BULLET.sub("", line, count=1) if _BULLET.match(line) else line for line in kept)
    return "".join(items).strip(), "".join(lines[len(kept) :])


def _folded(label: str) -> str:
    return " ".join(label.casefold().split())


def joined(labels: Sequence[str]) -> str:
    """Labels as a prompt shows them, with a separator that none of them holds."""
    free = (one for one in SEPARATORS if not any(one in label for label in labels))
    separator = next(free, None)
    if separator is None or not labels:
        return json.dumps(list(labels), ensure_ascii=False)
    return f"{separator} ".join(labels)
