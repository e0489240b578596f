"""Accuracy and unparsed shares of extract_answer on published replies, and how its time grows.

Usage: python benchmarks/extraction.py COMPLETIONS_FOLDER [--show COLUMN] [--cut] [--scaling]

The folder holds JSON Lines files whose rows have `answer_type`, `completion` and `gold`, and
may have `choices`, `publisher_answer` and `publisher_correct`.
"""

import argparse
import json
import random
import re
import time
from collections import Counter
from pathlib import Path
from typing import Any

from ensprompt_chains import AnswerKind, extract_answer
from ensprompt_chains.answers.finish_reasons import CutOffText

COLUMNS = ("replies", "right", "unparsed", "publisher read", "missed", "different")
ANNOUNCES = re.compile(r"answer is|\\boxed|^A:", re.M)
KINDS: tuple[AnswerKind, ...] = ("choice", "number", "yes_no", "date", "label", "text", "code")
REPEATED = (
    "1",
    " ",
    "\n",
    "answer is ",
    "\\boxed{",
    "not valid ",
    "(a) ",
    "1,000 ",
    "**",
    "<<",
    "`",
    "7/10 ",
    "valid, ",
)


def judge(row: dict[str, Any]) -> dict[str, bool]:
    """The columns that a row counts towards."""
    ours, gold, theirs = (
        extract_answer(row.get(field) or "", row["answer_type"], row.get("choices"))
        for field in ("completion", "gold", "publisher_answer")
    )
    right = ours is not None and ours == gold
    publisher_read = theirs is not None or bool(row.get("publisher_correct"))
    agree = theirs in (None, ours) and row.get("publisher_correct", right) == right
    announced = bool(ANNOUNCES.search(row["completion"]))
    return {
        "replies": True,
        "right": right,
        "unparsed": ours is None,
        "publisher read": publisher_read,
        "missed": publisher_read and ours is None,
        "announced": announced,
        "announced and unparsed": announced and ours is None,
        "different": ours is not None and not agree,
    }


def print_line(name: str, counts: Counter[str]) -> None:
    cells = "".join(f"{counts[column]:>{len(column) + 2}}" for column in COLUMNS)
    print(f"{name:<60}{counts['right'] / counts['replies']:>9.1%}{cells}")


def print_table(paths: list[Path], show: str | None) -> None:
    print(f"{'file':<60} accuracy  " + "  ".join(COLUMNS))
    total = Counter[str]()
    for path in paths:
        counts = Counter[str]()
        for number, line in enumerate(path.read_bytes().splitlines(), start=1):
            row = json.loads(line)
            marks = judge(row)
            counts.update(mark for mark, applies in marks.items() if applies)
            if show and marks[show]:
                print(f"{path.name}:{number}: {row['completion']!r}")
        print_line(path.stem, counts)
        total += counts
    print_line("all", total)
    print()
    for group, part, whole in (
        ("all replies", "unparsed", "replies"),
        ("replies that a publisher read", "missed", "publisher read"),
        ('replies with "answer is", a box or "A:"', "announced and unparsed", "announced"),
    ):
        share = total[part] / max(total[whole], 1)
        print(f"Unparsed among {group}: {total[part]} of {total[whole]}, {share:.2%}")


def print_cut_replies(paths: list[Path]) -> None:
    """Cuts each reply at a random place, and counts the answers that the whole one lacks."""
    places, counts = random.Random(0), Counter[str]()
    for line in (line for path in paths for line in path.read_bytes().splitlines()):
        row = json.loads(line)
        text = row["completion"]
        cut = text[: places.randrange(len(text) or 1)]
        whole, unaware, aware = (
            extract_answer(one, row["answer_type"], row.get("choices"))
            for one in (text, cut, CutOffText(cut))
        )
        counts["read as if finished, another answer"] += unaware not in (None, whole)
        counts["read as cut off, another answer"] += aware not in (None, whole)
        counts["read as cut off, the same answer"] += aware is not None and aware == whole
    print("\nReplies cut at a random place")
    for outcome, count in counts.items():
        print(f"{outcome}: {count}")


def slowest_kind(reply: str) -> float:
    seconds = []
    for kind in KINDS:
        start = time.process_time()
        extract_answer(reply, kind, ["valid", "invalid"])
        seconds.append(time.process_time() - start)
    return max(seconds)


def print_scaling() -> None:
    print("\nrepeated text    1 MB, slowest kind   against 0.25 MB (linear is 4)")
    for unit in REPEATED:
        small, large = (slowest_kind(f"x {unit * (n // len(unit))} x") for n in (250_000, 10**6))
        print(f"{unit!r:<16} {large:>16.2f} s {large / small:>10.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--show", choices=["unparsed", "missed", "different"], help="print rows")
    parser.add_argument("--cut", action="store_true", help="also read replies that are cut short")
    parser.add_argument("--scaling", action="store_true", help="also time long, repetitive replies")
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.glob("*.jsonl"))
    if not paths:
        parser.error(f"{arguments.folder} holds no .jsonl files")
    print_table(paths, arguments.show)
    if arguments.cut:
        print_cut_replies(paths)
    if arguments.scaling:
        print_scaling()


if __name__ == "__main__":
    main()
