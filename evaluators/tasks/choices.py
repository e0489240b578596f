"""Multiple choice whose options are in a column, with the answer as an index, a letter or text."""

from collections.abc import Callable, Sequence
from string import ascii_uppercase
from typing import Any

from ensprompt_chains import InputError
from ensprompt_chains.answers.options import option_texts
from ensprompt_chains.selectors.holdout import comparable

COLUMN_NAMES = ("choices", "options", "endings", "alternatives", "candidates")


def _index(answer: str, indices: range) -> int | None:
    return _position(answer.removesuffix(".0"), indices)  # As pandas writes a whole number.


def _position(answer: str, spellings: Sequence[object]) -> int | None:
    spelled = list(map(str, spellings))
    if answer not in spelled:  # Two options may differ in case alone.
        answer, spelled = comparable(answer), list(map(comparable, spelled))
    return spelled.index(answer) if answer in spelled else None


#: From an answer and its options to the position that it names, the likeliest way first.
_READINGS: dict[str, Callable[[str, Sequence[str]], int | None]] = {
    "its text": _position,
    "a letter": lambda answer, of: _position(answer.strip("()."), ascii_uppercase[: len(of)]),
    "an index from 0": lambda answer, of: _index(answer, range(len(of))),
    "an index from 1": lambda answer, of: _index(answer, range(1, len(of) + 1)),
}


def as_letters(
    answers: Sequence[str], options: Sequence[Any], column: str
) -> tuple[list[str], str]:
    """Each answer's letter, and how they were named. All must name their option in one way."""
    texts = list(map(option_texts, options))
    positions = {way: list(map(read, answers, texts)) for way, read in _READINGS.items()}
    way = min(positions, key=lambda way: positions[way].count(None))
    if None in positions[way]:
        row = positions[way].index(None)
        raise InputError(
            f"The answer {answers[row]!r:.60} names none of the {column} {list(texts[row])!r:.100} "
            f"by {way}. Correct it, or pass --kind text if the answers are not among them."
        )
    for other in ("an index from 0", "an index from 1") if way == "its text" else ():
        if None not in positions[other] and positions[other] != positions[way]:
            raise InputError(
                f"An answer such as {answers[0]!r} could be an option's text or {other}. "
                "Write the answers as letters."
            )
    return [ascii_uppercase[position or 0] for position in positions[way]], way
