"""The SQLite file in a run folder. `schema.sql` describes it."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from ensprompt_chains import InputError
from ensprompt_chains.errors import require
from evaluators.study.engine import Reply
from evaluators.study.identity import digest
from evaluators.tasks.task import Item

VERSION = 1
FILE_NAME = "store.sqlite"
_APPLICATION_ID = int.from_bytes(b"ENSP")

_json = json.JSONEncoder(default=str).encode


class NotBegunError(InputError):
    """The store was made, but its first run ended before it had entered anything."""

    def __init__(self) -> None:
        super().__init__("The run stopped before it began. Start it again.")


class StoredCell(NamedTuple):
    """A cell, with what is known of it, its task and its model."""

    id: int
    task_id: bytes
    info: dict[str, Any]
    task: dict[str, Any]
    model: dict[str, Any]


class Trial(NamedTuple):
    """One item in one cell. With neither `reply` nor `error`, its call is still to be made."""

    position: int
    prompt: str | None
    reply: str | None
    error: str | None
    input_tokens: int | None
    output_tokens: int | None
    examples: str
    nouns: str
    dropped: int
    answer: str | None
    score: float | None
    statistics: bytes | None
    call: bytes | None


@contextmanager
def open_store(folder: Path | None, *, to_run: bool) -> Iterator["Store"]:
    """The folder's store, or a temporary one. Only one process at a time can open it `to_run`."""
    path = None if folder is None else folder / FILE_NAME
    if path and not to_run and not path.is_file():
        raise InputError(
            f"{folder} is no run folder: it has no {FILE_NAME}. Give the --out of a run."
        )
    try:
        with ExitStack() as stack:
            if path and to_run:
                stack.enter_context(_only_run_in(path.parent))
            # SQLite keeps a nameless database in a temporary file, not in memory.
            database = stack.enter_context(closing(sqlite3.connect(path or "", timeout=60)))
            _prepare(database, path, to_run=to_run)
            yield Store(database)
            database.commit()  # After a fault, what is half written is rolled back instead.
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            remedy = "Restore it from a copy, or use another folder."
        else:
            remedy = (
                "Check the free disk space and permissions, and run again; the replies are kept."
            )
        raise InputError(f"Cannot use {path or 'a temporary store'}: {error}. {remedy}") from None


@contextmanager
def _only_run_in(folder: Path) -> Iterator[None]:
    require("eval", "filelock")
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / ".lock", timeout=0))
        except Timeout:
            raise InputError(
                f"Another run is using {folder}. Wait for it, or use another folder."
            ) from None
        yield


def _prepare(database: sqlite3.Connection, path: Path | None, *, to_run: bool) -> None:
    def ask(query: str) -> Any:
        return database.execute(query).fetchone()[0]

    if not ask("SELECT count(*) FROM sqlite_master"):
        if path and not to_run:
            raise NotBegunError
        schema = files(__package__).joinpath("schema.sql").read_text(encoding="ascii")
        database.executescript(
            f"PRAGMA journal_mode = WAL; BEGIN; {schema} PRAGMA application_id = {_APPLICATION_ID};"
            f"PRAGMA user_version = {VERSION}; COMMIT;"
        )
    if ask("PRAGMA application_id") != _APPLICATION_ID:
        raise InputError(f"{path} was not written by ensprompt. Use another folder.")
    if (found := ask("PRAGMA user_version")) != VERSION:
        raise InputError(f"{path} is a version {found} store. Upgrade ensprompt-chains to read it.")
    # With a write-ahead log this survives a killed process, and a power cut costs only the tail.
    database.execute("PRAGMA synchronous = NORMAL")
    database.execute("PRAGMA cache_size = -65536")  # 64 MB: the index of two million calls.


class Store:
    """Every query, in one place. Writes last once `commit` is called."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._run = database.execute
        self._run_many = database.executemany

    def commit(self) -> None:
        self._database.commit()

    def add_run(self, info: Mapping[str, Any]) -> None:
        self._run("INSERT INTO runs (info) VALUES (?)", [_json(info)])
        self.commit()

    def runs(self) -> Iterator[dict[str, Any]]:
        """The latest first."""
        rows = self._run("SELECT info FROM runs ORDER BY id DESC").fetchall()
        return (json.loads(info) for (info,) in rows)

    def last_run(self) -> dict[str, Any]:
        for run in self.runs():
            return run
        raise NotBegunError

    def add_task(self, info: Mapping[str, Any], items: Sequence[Item]) -> bytes:
        task = digest(info)
        if self._run("INSERT OR IGNORE INTO tasks VALUES (?, ?)", [task, _json(info)]).rowcount:
            rows = (
                (task, i, _json(x.inputs), _json(x.target), _json(x.choices))
                for i, x in enumerate(items)
            )
            self._run_many("INSERT INTO items VALUES (?, ?, ?, ?, ?)", rows)
        return task

    def items(self, task: bytes) -> list[Item]:
        rows = self._run(
            "SELECT inputs, target, choices FROM items WHERE task = ? ORDER BY position", [task]
        )
        return [Item(*map(json.loads, row)) for row in rows]

    def add_cell(
        self, task: bytes, model: bytes, model_info: Mapping[str, Any], info: Mapping[str, Any]
    ) -> int:
        self._run("INSERT OR IGNORE INTO models VALUES (?, ?)", [model, _json(model_info)])
        fingerprint = digest(task.hex(), model.hex(), info)
        self._run(
            "INSERT OR IGNORE INTO cells VALUES (NULL, ?, ?, ?, ?)",
            [fingerprint, task, model, _json(info)],
        )
        return int(
            self._run("SELECT id FROM cells WHERE fingerprint = ?", [fingerprint]).fetchone()[0]
        )

    def cell(self, cell: int) -> StoredCell:
        task, *infos = self._run(
            "SELECT cells.task, cells.info, tasks.info, models.info FROM cells"
            " JOIN tasks ON tasks.id = task JOIN models ON models.id = model WHERE cells.id = ?",
            [cell],
        ).fetchone()
        return StoredCell(cell, task, *map(json.loads, infos))

    def forget_trials(self, cell: int) -> None:
        """The replies stay, and are found again for each prompt that is still the same."""
        self._run("DELETE FROM trials WHERE cell = ?", [cell])

    def forget_failures(self, cell: int, positions: range) -> None:
        self._run(
            "DELETE FROM calls WHERE reply IS NULL AND key IN"
            " (SELECT call FROM trials WHERE cell = ? AND position BETWEEN ? AND ?)",
            [cell, positions[0], positions[-1]],
        )
        self.commit()

    def add_trial(
        self,
        cell: int,
        position: int,
        call: bytes | None,
        *,
        examples: Iterable[Mapping[str, Any]] = (),
        nouns: Sequence[str] = (),
        dropped: int = 0,
        error: str | None = None,
    ) -> None:
        rows = [(xxh3_64_intdigest(text.encode()) >> 1, text) for text in map(_json, examples)]
        self._run_many("INSERT OR IGNORE INTO examples VALUES (?, ?)", rows)
        self._run(
            "INSERT INTO trials VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE SET"
            " call = ?3, examples = ?4, nouns = ?5, dropped = ?6, error = ?7 WHERE call IS NOT ?3",
            [cell, position, call, str([row[0] for row in rows]), _json(nouns), dropped, error],
        )

    def trials(
        self,
        cell: int,
        positions: range = range(2**62),
        *,
        metric: str = "",
        with_prompts: bool = False,
    ) -> list[Trial]:
        """With the answers and scores that are stored under the name `metric`."""
        rows = self._run(
            f"SELECT trials.position, {'prompt' if with_prompts else 'NULL'}, reply,"
            " coalesce(trials.error, calls.error), input_tokens, output_tokens, examples, nouns,"
            " dropped, answer, score, statistics, call FROM trials LEFT JOIN calls ON key = call"
            " LEFT JOIN scores ON reply IS NOT NULL AND metric = ?2"
            " AND (scores.cell, scores.position) = (trials.cell, trials.position)"
            " WHERE trials.cell = ?1 AND trials.position BETWEEN ?3 AND ?4 ORDER BY 1",
            [cell, metric, positions[0], positions[-1]],
        )
        return list(map(Trial._make, rows))

    def trial(self, cell: int, position: int, metric: str) -> Trial | None:
        found = self.trials(cell, range(position, position + 1), metric=metric, with_prompts=True)
        return next(iter(found), None)

    def examples(self, trial: Trial) -> list[dict[str, Any]]:
        query = "SELECT fields FROM examples WHERE id = ?"
        return [json.loads(self._run(query, [i]).fetchone()[0]) for i in json.loads(trial.examples)]

    def set_scores(
        self, cell: int, metric: str, rows: Iterable[tuple[int, str | None, float, bytes]]
    ) -> None:
        """Each row is a position, its answer, its score and its statistics."""
        self._run_many(
            "INSERT OR REPLACE INTO scores VALUES (?, ?, ?, ?, ?, ?)",
            ((cell, metric, *row) for row in rows),
        )
        self.commit()

    def outcome(self, call: bytes) -> bool | None:
        """True if the call has a reply, False if it failed, and None if it was never made."""
        row = self._run("SELECT reply IS NOT NULL FROM calls WHERE key = ?", [call]).fetchone()
        return None if row is None else bool(row[0])

    def add_call(self, call: bytes, model: bytes, prompt: str, reply: Reply) -> None:
        # Half of a surrogate pair, which JSON can carry, is no UTF-8.
        row = [
            x.encode(errors="replace").decode() if isinstance(x, str) else x
            for x in (prompt, *reply)
        ]
        self._run(
            "INSERT INTO calls VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE SET"
            " reply = ?4, error = ?5, input_tokens = ?6, output_tokens = ?7 WHERE reply IS NULL",
            [call, model, *row],
        )
