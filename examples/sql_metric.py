"""A metric of your own: a query is right if it returns the same rows as the target's.

SQL_DATABASE=geography.sqlite ensprompt compare test.csv --examples pool.csv \
    --metric examples/sql_metric.py:same_rows --metric accuracy --model ...
"""

import os
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

MAX_STEPS, MAX_ROWS = 20_000_000, 100_000  # A model's query may never end.
READING = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}


def rows_of(query: str) -> Counter[tuple[object, ...]] | None:
    """The query's rows in any order, or None if it does not run or does more than read."""
    address = Path(os.environ["SQL_DATABASE"]).resolve().as_uri() + "?mode=ro"
    with closing(sqlite3.connect(address, uri=True)) as database:
        # Even a read-only connection could write other files, through ATTACH or VACUUM INTO.
        database.set_authorizer(
            lambda action, *_: sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY
        )
        database.set_progress_handler(lambda: 1, MAX_STEPS)
        try:
            cursor = database.execute(query)
            return Counter(cursor.fetchmany(MAX_ROWS)) if cursor.description else None
        except (sqlite3.Error, ValueError):
            return None


def same_rows(answer: str, target: str) -> bool:
    wanted = rows_of(target)
    return answer == target if wanted is None else rows_of(answer) == wanted
