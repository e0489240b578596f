"""Infers from a target column what kind of answer a task wants."""

import re
from collections.abc import Sequence

from ensprompt_chains import AnswerKind, InputError, extract_answer
from ensprompt_chains.selectors.holdout import comparable

_NUMBER = re.compile(r"[-+]?[$€£]?(?!0\d)(\d+|\d{1,3}(,\d{3})+)(\.\d+|/\d+)?%?")
_DIGITS = re.compile(r"[-+$€£%\d.,/]+")
_NUMERIC_DATE = re.compile(r"\d\d?[-./](?P<second>\d\d?)[-./]\d{4}")
_LETTER = re.compile(r"\(?[a-j]\)?")
_LONGEST_LABEL = 60
_LONGEST_DATE = len("September 30th, 2021")
_MAX_LABELS = 500
_MAX_NUMERIC_LABELS = 10


def infer_kind(targets: Sequence[str]) -> AnswerKind:
    values = set(map(comparable, targets))
    # A label recurs. On a small sheet, that is all one can ask.
    recurs = len(values) <= len(targets) * (0.5 if len(targets) > 20 else 0.75)
    if values <= {"yes", "no"} or values <= {"true", "false"}:
        return "yes_no"
    if all(map(_LETTER.fullmatch, values)):
        return "choice"
    if all(map(_NUMBER.fullmatch, values)):
        is_scale = len(values) <= min(_MAX_NUMERIC_LABELS, len(targets) / 4) and all(
            map(str.isdigit, values)
        )
        # Codes such as 1.1 and 1.10 are one number, but two labels.
        are_codes = recurs and len({extract_answer(one, "number") for one in values}) < len(values)
        return "label" if is_scale or are_codes else "number"
    dates = map(_NUMERIC_DATE.fullmatch, values)
    if all(date and int(date["second"]) <= 12 for date in dates):
        raise InputError(
            f"Answers such as {targets[0]!r} may put the day first. Write them as YYYY-MM-DD, "
            "or pass --kind date if the month is first, or --kind text to match them as typed."
        )
    if all(len(value) <= _LONGEST_DATE and extract_answer(value, "date") for value in values):
        return "date"
    if recurs and len(values) <= _MAX_LABELS and max(map(len, values)) <= _LONGEST_LABEL:
        return "label"
    odd = [one for one in targets if not _DIGITS.fullmatch(one)]
    if odd and len(odd) <= len(targets) / 10:
        raise InputError(
            f"The answers are numbers, except for {len(odd)} such as {odd[0]!r}. Correct those, "
            "or pass --kind text to match every answer as typed."
        )
    return "text"
