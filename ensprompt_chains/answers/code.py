"""Tells code from prose, and compares code."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress

_SQL = r"""(?-i:SELECT\s|INSERT[ ]INTO|DELETE[ ]FROM|(?:CREATE|ALTER|DROP)[ ](?:TABLE|INDEX|VIEW))
    | select\s.{0,2000}?\bfrom\s+(?!(?:the|an?|your)\s)\S+
        (?:\s*(?:[;,)]|\Z)|\s+(?:\w+\s+)?(?:as|where|join|group|order|limit)\b)
    | with\s+\w+\s+as\s*\( | insert\s+into\s+\S+\s*(?:\(|values|select) | update\s+\S+\s+set\s
    | (?:delete\s+from|(?:create|drop)\s+table)\s+\w+\s*(?:[;(]|where)"""
_PROGRAMS = """apt apt-get awk aws brew cd chgrp chmod chown cp curl df docker du gcc git grep gzip
    kubectl ln ls mkdir mv npm pip ps pwd rm rmdir rsync scp sed ssh sudo systemctl unzip wc wget
    xargs"""
# Also English words, so that "cat food" is prose and "cat README" is not.
_WORD_PROGRAMS = "cat cut diff echo export find head kill less make man python sort tail tar touch"
_STARTS_AS_SQL = re.compile(_SQL, re.I | re.S | re.X)
_SYNTAX = re.compile(
    rf"""\A(?:{"|".join(_PROGRAMS.split())})(?:[ ]|\Z)
      | \A(?:{"|".join(_WORD_PROGRAMS.split())})[ ].*?(?:[A-Z_*$"/]|\.\w)
      | \A[a-z][\w.-]*+[ ](?:\S++[ ]){{0,8}}--?[A-Za-z]       # A command with an option.
      | [ ](?:&&|\|\||2?>>|2>)[ ] | \A[a-z].*?[ ]\|[ ][a-z] | \$[{{(A-Z_]
      | (?<!\S)(?:~|\.\.?)?/[\w.]++/ | (?<!\S)(?:~|\.\.?)/\w | \w:// | \b[A-Z]:\\
      | \A[\[{{]\s*+["\[{{] | </\w++> | \((?:\w*+:[A-Z]\w*+)[ )]    # JSON, XML, Cypher.
      | \w\((?!e?s\))[^()\n]*+\)(?![ ][a-z]) | \w\[[^\[\]\n]*+\](?![ ][a-z]|\.?\Z(?<=\.))
      | ==|!=|=>|:=|\+= | \A[A-Za-z_][\w.]*+[ ]?=[ ]?\S
      | ^(?:import[ ][\w.]++$|from[ ][\w.]++[ ]import[ ]|\#include|(?:const|let|var)[ ]\w++[ ]=)
      | \A\^ | \\[dwsbDWS](?![a-z]) | \[\^?\w-\w | \.[*+] | \(\?[:i=!<]    # Regular expressions.
      | \A[a-z]{{2,}}+(?:[A-Z][a-z]++)++\Z | \A(?:```|~~~)""",
    re.M | re.X,
)
_QUOTED = r"""'[^'\n]*+'|"(?:\\.|[^"\\\n])*+\""""
_SQL_TOKEN = re.compile(rf"{_QUOTED}|\w++|[<>=!|]++|\S")
_WORD = re.compile(rf"^[ \t]++(?=\S)|(?:{_QUOTED}|\S)++|\n", re.M)


def is_code(text: str) -> bool:
    """Whether a text has the syntax of SQL, a shell command, JSON, a regex or a program."""
    text = text.strip()
    return bool(_STARTS_AS_SQL.match(text) or _SYNTAX.search(text))


def targets_are_code(targets: Iterable[object]) -> bool:
    """Whether a task's answers are code. Short ones, such as `date`, need not all show it."""
    marks = [is_code(str(target)) for target in targets]
    return 2 * sum(marks) > len(marks)


def same_code(answer: str, target: str) -> bool:
    """Equal apart from layout. Case, indentation and quoted text count."""
    return _tokens(answer.strip()) == _tokens(target.strip())


def _tokens(code: str) -> list[str]:
    if code.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return [json.dumps(json.loads(code), sort_keys=True)]
    if _STARTS_AS_SQL.match(code):
        return _SQL_TOKEN.findall(code.removesuffix(";"))
    return _WORD.findall("\n".join(line for line in code.splitlines() if line.strip()))
