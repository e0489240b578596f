"""Whether the quotes in a TSV file wrap cells, as spreadsheets write them, or are just text."""

import re
from codecs import BOM_UTF8
from collections import Counter

from ..errors import InputError

# A whole cell in quotes, or else a stray quote with the rest of its cell.
_QUOTE = re.compile(rb'"(?:(?<![^\t\n]")(?P<cell>(?:[^"]++|"")*+)"(?![^\t\n])|[^\t\n]*)')
_TABBED_LINE = re.compile(rb"^[^\t\n]*+\t.*", re.MULTILINE)
_FIRST_LINE = re.compile(rb".+")


def is_quoted(content: bytes) -> bool:
    """Weigh every quote in the file. Raises if the two readings differ in rows and both fit."""
    content = content.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    header = _TABBED_LINE.search(content) or _FIRST_LINE.search(content)
    if not header or b'"' not in content:
        return False
    tabs = header[0].count(b"\t")

    seen: Counter[str] = Counter()
    doubtful_at = None
    for quote in _QUOTE.finditer(content):
        cell = quote["cell"]
        if cell is None:
            seen["stray"] += 1
        elif header.start() <= quote.start() < header.end():
            return True
        elif b"\n" in cell or b"\t" in cell:
            if not _could_be_rows(quote, tabs):
                return True
            doubtful_at = doubtful_at or quote.end()
        elif not cell or b'""' in cell:
            seen["escaped"] += 1
        else:
            seen["wrapped"] += 1
            seen["needless"] += b"," not in cell
            seen["commas"] += cell.count(b",")

    if seen["stray"] > seen["escaped"]:
        return False
    if seen["escaped"] and not (doubtful_at and seen["stray"]):
        return True
    if doubtful_at:
        line = content.count(b"\n", 0, doubtful_at) + 1
        raise InputError(
            f"The quote on line {line} may be text, or may close a cell that holds tabs or line "
            "breaks. Save the file as CSV or JSONL, where quotes have one meaning."
        )
    # Excel also wraps a cell for its commas, but then it wraps every such cell and no other.
    return not seen["needless"] and seen["commas"] == content.count(b",")


def _could_be_rows(quote: re.Match[bytes], tabs: int) -> bool:
    """Whether the lines that a quoted cell touches also make sense with the quotes as text."""
    content = quote.string
    start = content.rfind(b"\n", 0, quote.start()) + 1
    end = content.find(b"\n", quote.end())
    counts = [line.count(b"\t") for line in content[start : end if end > 0 else None].split(b"\n")]
    if counts[0] == counts[-1] == tabs:
        return True
    return b"\t" in quote["cell"] and 0 < counts[0] <= tabs and 0 < counts[-1] <= tabs
