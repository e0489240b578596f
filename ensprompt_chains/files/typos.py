"""Notices a label that may be a slip of the keys. Only the user can tell, so none is changed."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches

_MIN_USES = 5
_MIN_SIMILARITY = 0.85
# More lone labels than this are the data's nature, and would take long to compare.
_MAX_LONE_LABELS = 50


def typo_warnings(labels: Iterable[str]) -> list[str]:
    """A sentence for each label that stands once, and is nearly a common one."""
    counts = Counter(labels)
    lone = [label for label, count in counts.items() if count == 1]
    common = {_plain(label): label for label, count in counts.items() if count >= _MIN_USES}
    return [
        f"The label {label!r} is on one row only. If it means {common[near]!r}, correct it."
        for label in (lone if len(lone) <= _MAX_LONE_LABELS else ())
        for near in get_close_matches(_plain(label), common, 1, _MIN_SIMILARITY)
        if re.findall(r"\d+", label) == re.findall(r"\d+", near)  # "level 2" is no "level 1".
    ]


def _plain(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold()
