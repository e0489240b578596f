"""Finds the first of several answers, in a reply that writes the prompt's cue before each."""

import re
from itertools import pairwise

# Two words and a stop, so that neither "Rome." nor "1." counts.
_SENTENCE_END = re.compile(r"""\w,?[ ]\S*?[\w%)"'*][.!?]["')*]*+(?!\S)|。""")


def count_sentences(text: str) -> int:
    return len(_SENTENCE_END.findall(text))


def cue_lines(cue: str) -> tuple[str, ...]:
    """How a line that repeats the cue begins."""
    return f"\n{cue}", f"\n**{cue}**"


def first_answer_end(text: str, cue: str, answer_sentences: int) -> int | None:
    """Where a second answer begins, if one does. Text before a lone cue may be reasoning."""
    cues = list(re.finditer("|".join(map(re.escape, cue_lines(cue))), f"\n{text}"))
    if len(cues) < 2:
        return None
    # The newline that was added moves each match by one.
    starts = [0, *(one.end() - 1 for one in cues)]
    ends = [*(max(one.start() - 1, 0) for one in cues), len(text)]
    parts = [text[start:end].strip() for start, end in zip(starts, ends, strict=True)]
    for end, (part, following) in zip(ends, pairwise(parts), strict=False):
        if part and not _is_reasoning(part, min(answer_sentences, count_sentences(following))):
            return end
    return None


def _is_reasoning(part: str, max_sentences: int) -> bool:
    """Whether it leads up to what follows, or is wordier than an answer."""
    is_unfinished = part.endswith((":", "...", "…", "=")) or part.count("```") % 2 == 1
    return is_unfinished or count_sentences(part) > max_sentences
