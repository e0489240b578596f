"""Sets apart what a reply says about its answer: a confidence, a runner-up, a reason, a source."""

import json
import re
from typing import Any

from .cleaning import Reply, first_code_block
from .sentences import strip_markup

_ASIDE_NAME = re.compile(
    r"""confidence.* | certainty | runnerup | alternatives? | second(?:best|choice) | sources?
      | citations? | reason(?:s|ing)? | rationale | explanation | justification | notes?""",
    re.X,
)
_FIELD_LINE = re.compile(r"[- ]*+([^\W\d][\w -]{0,30}): ++(\S.*)")
_DEGREE = r"(?:[\d.]{0,6}\d(?:[ ]?%|/\d+)?|(?:very[ ])?(?:high|medium|low)\b)"
_CONFIDENCE = re.compile(
    rf"""(?:^|[(\[,;|–—-]|(?<=\.[ ]))[ ]?(?:confidence|certainty)(?:[ _](?:score|level))?
            (?:[ ]?[:=])?[ ]?{_DEGREE}[)\]]?(?=[.,;]?[ ]*+$|\.[ ]|,[ ])
      | (?:[(\[]|\bwith[ ]|\bI(?:'m|[ ]am)[ ])\d[\d.]{{0,5}}[ ]?%[ ]
            (?:confiden(?:ce|t)|certain(?:ty)?|sure)\b(?![ ](?:interval|level))[)\]]?""",
    re.I | re.M | re.X,
)
_CITATION = re.compile(
    r"(?<!\bis)(?<!\bare)(?<!\bbe)(?<=[\w.%)])(?: ?\[\^?\d{1,3}(?:[,-] ?\d{1,3})*+\])++(?=[ .,;]|$)"
)
_DIGIT = re.compile(r"\d")


def answer_field(reply: Reply, name: str) -> Reply:
    """Of a reply made of fields, the one of this name, or else the only one that is no aside."""
    fields = {} if reply.cut_off else _fields(reply)
    others = [key for key in fields if not _ASIDE_NAME.fullmatch(key)]
    if _key(name) in fields:
        others = [_key(name)]
    # A flag means nothing without its name, as in {"valid": false}.
    if len(others) != 1 or not isinstance(value := fields[others[0]], str | None):
        return reply
    return Reply("" if value is None else f"Answer: {value}")


def without_asides(text: str) -> str:
    """Plain text without the 95 of "104 (confidence: 95%)" or the 1 of "104 [1]"."""
    rest = _CONFIDENCE.sub("", text).strip()
    # The question may have asked for a confidence.
    if _CONFIDENCE.match(text) and not _DIGIT.search(rest):
        return text
    return "\n".join(map(_without_citations, rest.split("\n")))


def _without_citations(line: str) -> str:
    """A bracketed number that follows no other may be the answer."""
    first = _DIGIT.search(line)
    return line[: first.start()] + _CITATION.sub("", line[first.start() :]) if first else line


def _fields(reply: Reply) -> dict[str, Any]:
    """Those of a JSON object, or of several lines that each read `Name: value`."""
    block = first_code_block(reply)
    try:
        record = json.loads((block.code if block else reply).text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        record = None
    if isinstance(record, dict):
        return {_key(name): value for name, value in record.items()}
    lines = list(filter(str.strip, reply.text.splitlines()))
    if len(lines) < 2 or not all(": " in line or ":*" in line for line in lines):
        return {}
    found = map(_FIELD_LINE.fullmatch, map(strip_markup, lines))
    fields = {_key(one[1]): one[2] for one in found if one}
    return fields if len(fields) == len(lines) else {}


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
