"""Removes what surrounds an answer: thinking, an echo, a preamble, a made-up next example."""

import re
from dataclasses import dataclass

# How each family of models opens and closes its thinking.
_THINKING = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "seed:think")},
    "[THINK]": "[/THINK]",  # Mistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis": "<|channel|>final<|message|>",  # gpt-oss
    "analysisWe ": "assistantfinal",  # gpt-oss, decoded without special tokens
}
_OPENING = re.compile(rf"\s*+(?:\w++: *+)?({'|'.join(map(re.escape, _THINKING))})")
_MARK = re.compile("|".join(map(re.escape, [*_THINKING, *_THINKING.values()])))
_NEXT_EXAMPLE = re.compile(
    r"""\n[ ]*+(?:Q(?:uestion)?(?:[ ]?\d+)?:|Human:
                 |Examples[ ]with[ ]\w+[ ][\w-]+:|Consider[ ]the[ ]following[ ]\w+\.)
      | \n\r?\n(?:Input|Statement|Problem|User):
      | (?<=[.!?])[ ]Q:""",
    re.X,
)
_LEAD_IN = re.compile(r".*:|(?:\w+[,!.] )?(?i:let's|let us|let me|to|we need) [^.\n]*\.")
_PREAMBLE = re.compile(r".*:\**|(sure|certainly|of course)[!.]", re.I)


def answer_start(text: str) -> int | None:
    """Where the text after the thinking starts: 0 if there is none, None while it is open."""
    start = 0
    while opening := _OPENING.match(text, start):
        closing = _THINKING[opening[1]]
        if (end := text.find(closing, opening.end())) < 0:
            return None
        start = end + len(closing)
    # A chat template may hold the opening mark, so that the reply has only the closing one.
    if not start and (mark := _MARK.search(text)) and mark[0] not in _THINKING:
        return mark.end()
    return start


def strip_thinking(text: str) -> str:
    start = answer_start(text)
    return "" if start is None else text[start:].lstrip() if start else text


def clean_reply(text: str) -> str:
    """Cleans a reply to an unknown prompt, by the usual headers of a next example."""
    text = strip_thinking(text)
    header = _NEXT_EXAMPLE.search(text)
    # After "Let's see:", a header restates the question that was asked.
    if header and _LEAD_IN.fullmatch(text[: header.start()].strip()):
        header = _NEXT_EXAMPLE.search(text, header.end())
    return text[: header.start() if header else None].strip()


@dataclass(frozen=True)
class Cleaner:
    """Cleans replies to a known prompt. `ReplyParser` describes the fields."""

    stop: tuple[str, ...]
    cue: str
    skip_preamble: bool

    def clean(self, text: str) -> str:
        text = strip_thinking(text)
        # A reply may open with a newline, so only stops with words in them can match there.
        for stop in self.stop:
            text = text.partition(stop)[0] if stop.strip() else text
        text = text.lstrip()
        first, _, rest = text.partition("\n")
        is_echo = first.startswith(self._input_labels) and self._strip_cue(rest) != rest.lstrip()
        is_preamble = self.skip_preamble and _PREAMBLE.fullmatch(first.rstrip()) and rest.strip()
        text = self._strip_cue(rest if is_echo or is_preamble else text)
        for stop in self.stop:
            text = text.partition(stop)[0]
        return text.rstrip()

    def stable_prefix(self, text: str) -> str:
        """The part of an unfinished reply's cleaned text that more text cannot change."""
        ends = (*self.stop, *_THINKING.values())
        begun = (n for end in ends for n in range(1, len(end)) if text.endswith(end[:n]))
        certain = text[: len(text) - max(begun, default=0)]
        start = strip_thinking(certain).lstrip()
        dropped = (self.cue, f"**{self.cue}**", *self._input_labels)
        if self.skip_preamble or start.startswith(self._input_labels):
            return ""
        if any(one.startswith(start) for one in dropped) or any(
            mark.startswith(self._strip_cue(start)) for mark in _THINKING
        ):
            return ""
        # What may begin a stop may also end one, as in "###".
        return min(self.clean(certain), self.clean(text), key=len)

    @property
    def _input_labels(self) -> tuple[str, ...]:
        return tuple(stop.strip() for stop in self.stop if stop.endswith(":"))

    def _strip_cue(self, text: str) -> str:
        text = text.lstrip()
        return text.removeprefix(f"**{self.cue}**" if text.startswith("*") else self.cue).lstrip()
