"""Infers from a target column what kind of answer a task wants."""

import re
from collections.abc import Sequence
from statistics import median

from ensprompt_chains import AnswerKind, InputError, extract_answer
from ensprompt_chains.answers.code import targets_are_code
from ensprompt_chains.classification.separators import coverage
from ensprompt_chains.selectors.holdout import comparable

_NUMBER = re.compile(r"[-+]?[$€£]?(?!0\d)(\d+|\d{1,3}(,\d{3})+)(\.\d+|/\d+)?%?")
_DIGITS = re.compile(r"[-+$€£%\d.,/]+")
_NUMERIC_DATE = re.compile(r"\d\d?[-./](?P<second>\d\d?)[-./]\d{4}")
_LETTER = re.compile(r"\(?[a-j]\)?")
_MAX_DATE_LENGTH = len("September 30th, 2021")
_MAX_LABELS = 1000
_MAX_NUMERIC_LABELS = 10
_MAX_RATING = 100
# Answers are labels if this share of the rows have one that recurs. Short answers need less.
_MIN_COVERAGE, _MIN_COVERAGE_IF_SHORT = 0.9, 0.3
_MAX_SHORT_LENGTH = 60


def infer_kind(targets: Sequence[str]) -> AnswerKind:
    folded = list(map(comparable, targets))
    values, known = set(folded), coverage(folded)
    if values <= {"yes", "no"} or values <= {"true", "false"}:
        return "yes_no"
    if all(map(_LETTER.fullmatch, values)):
        return "choice"
    if all(map(_NUMBER.fullmatch, values)):
        is_scale = len(values) <= min(_MAX_NUMERIC_LABELS, len(targets) / 4) and all(
            map(str.isdigit, values)
        )
        # Codes such as 1.1 and 1.10 are one number, but two labels.
        numbers = {extract_answer(one, "number") for one in values}
        return "label" if is_scale or (known > 0.5 and len(numbers) < len(values)) else "number"
    dates = map(_NUMERIC_DATE.fullmatch, values)
    if all(date and int(date["second"]) <= 12 for date in dates):
        raise InputError(
            f"Answers such as {targets[0]!r} may put the day first. Write them as YYYY-MM-DD, "
            "or pass --kind date if the month is first, or --kind text to match them as typed."
        )
    if all(len(value) <= _MAX_DATE_LENGTH and extract_answer(value, "date") for value in values):
        return "date"
    is_closed = known >= _MIN_COVERAGE and len(values) <= _MAX_LABELS
    # Labels may look like code, as `getWeather` does, but no two of them differ in case alone.
    if targets_are_code(targets) and not (is_closed and len(set(targets)) == len(values)):
        return "code"
    odd = [one for one in targets if not _DIGITS.fullmatch(one)]
    if odd and len(odd) <= len(targets) / 10 and not is_closed:
        raise InputError(
            f"The answers are numbers, except for {len(odd)} such as {odd[0]!r}. Correct those, "
            "or pass --kind text to match every answer as typed."
        )
    is_short = median(map(len, folded)) <= _MAX_SHORT_LENGTH and len(values) <= _MAX_LABELS
    return "label" if is_closed or (is_short and known >= _MIN_COVERAGE_IF_SHORT) else "text"


def rating_values(targets: Sequence[str]) -> tuple[str, ...]:
    """The values of numbers that could be ratings, by which "7/10" is 7 and not 0.7."""
    numbers = {float(extract_answer(one, "number") or "nan") for one in set(targets)}
    is_scale = all(0 <= one <= _MAX_RATING and round(one, 1) == one for one in numbers)
    return tuple(f"{one:g}" for one in sorted(numbers)) if is_scale else ()
